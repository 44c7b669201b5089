"""The manual's code runs, and its generated pages and links are current."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio
from scenes import write

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True, **options)


def test_the_tutorial_runs_and_draws_its_pictures(tmp_path):
    printed = python(ROOT / "docs/make_tutorial.py", tmp_path)
    assert re.search(r"F1 (0\.9|1\.0)\d, APLS (0\.[7-9]|1).*to north in \d{2,3} s", printed, re.S)
    shown = re.findall(r"\(tutorial/(.*)\)", (ROOT / "docs/tutorial.md").read_text())
    assert sorted(path.name for path in tmp_path.iterdir()) == shown


def test_the_api_reference_is_current():
    assert python(ROOT / "docs/make_api.py") == (ROOT / "docs/api.md").read_text(), "Run: make docs"


def test_the_job_in_the_guide_for_contributors_works(tmp_path):
    shutil.copytree(ROOT / "tiledroads", tmp_path / "tiledroads")
    (tmp_path / "tiledroads/jobs/bright").mkdir()
    (tmp_path / "tiledroads/jobs/bright/__init__.py").touch()
    guide = (ROOT / "CONTRIBUTING.md").read_text()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", guide, re.S):
        with (tmp_path / name).open("a") as file:
            file.write(code)
    image = np.random.default_rng(0).integers(1, 255, (3, 300, 300), np.uint8)
    write(tmp_path / "a.tif", image)
    command = "-m tiledroads bright a.tif -o b.tif --level 150 --tile-size 64 --work-dir work"
    printed = python(*command.split(), cwd=tmp_path)
    expected = image.mean(axis=0) > 150
    assert f"{expected.sum():,} bright pixels" in printed
    with rasterio.open(tmp_path / "b.tif") as written:
        assert (written.read(1) == expected).all()


def test_links_lead_to_files():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
