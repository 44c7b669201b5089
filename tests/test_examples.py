import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXPECTED = {
    "quick_start": r"f1=0\.9",
    "operator_workflow": r"Kappa 0\.[3-9]\d after\nOne tree over \d{4}",
    "own_probabilities": r"(completeness=0\.[7-9].*\n.*){2}",
    "land_cover": r"Buildings, Grass, Pavement, Special, Trees> held-out accuracy 0\.9",
    "streets_by_texture": r"f1=0\.[7-9]",
    "cluster": r"RoadNetwork: \d{3} edges",
    "stac": r"'observed_km2': 1\.[0-3].*2024-06-01",
    "vehicles": r"Found [4-6]\d of [4-6]\d",
    "routing": r"\d{4} m in \d{2,3} s\nWithin 90 s: \d\d",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("examples")


@pytest.mark.parametrize("name", EXPECTED)
def test_example(folder, name):
    command = sys.executable, ROOT / f"examples/{name}.py", folder
    assert re.search(EXPECTED[name], subprocess.check_output(command, text=True))


def test_the_option_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/make_options.py"], text=True)
    assert generated == (ROOT / "docs/options.md").read_text(), "Run: make docs"
