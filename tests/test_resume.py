"""No finished work is lost, and none is mixed with other work."""

import os
import signal
import sys
from pathlib import Path

import geopandas as gpd
import pytest
from scenes import TRANSFORM, assert_same, maze, write
from servers import process, wait_until

import tiledroads
from tiledroads.engine import checkpoints

OPTIONS = {"evidence": "mask", "tile_size": 64}
TILES, TILES_IN_REGION = 16 * 16, 16


@pytest.fixture
def scene(tmp_path):
    """Four files, which make 4 x 4 regions."""
    (folder := tmp_path / "scene").mkdir()
    for top in (0, 512):
        for left in (0, 512):
            corner = TRANSFORM @ TRANSFORM.translation(left, top)
            write(
                folder / f"{top}-{left}.tif", maze(1024)[top:, left:][:512, :512], transform=corner
            )
    return folder


def extract(*arguments, stop_after=None, **options):
    """The network, and how many tiles had to be run for it."""
    totals = []

    def progress(done, total):
        totals.append(total)
        if stop_after and done >= stop_after:
            raise KeyboardInterrupt

    return tiledroads.extract(*arguments, progress=progress, **OPTIONS | options), totals[0]


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_command_carries_on(tmp_path, how, code):
    path, work, output = (
        write(tmp_path / "a.tif", maze(2560)),
        tmp_path / "work",
        tmp_path / "a.gpkg",
    )
    command = sys.executable, "-m", "tiledroads", "extract", path, "-o", output, "--work-dir", work
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with process(*command, "--evidence", "mask", "--tile-size", 128, **restore) as running:
        wait_until(lambda: len(list(work.glob("*/region-*.npz"))) >= 3)
        running.send_signal(how)
        assert running.wait() == code
    assert sorted(tmp_path.iterdir()) == [path, work]
    finished = len(list(work.glob("*/region-*.npz")))
    roads, tiles = extract(path, output, work_dir=work, tile_size=128)
    assert 0 < tiles == (25 - finished) * TILES_IN_REGION
    assert_same(tiledroads.extract(path, evidence="mask"), roads)


def test_other_options_start_afresh_and_keep_the_old_work(scene, tmp_path, caplog):
    work = tmp_path / "work"
    first, _ = extract(scene, work_dir=work)
    changed, tiles = extract(scene, work_dir=work, morphology="open:5")
    assert (tiles, "other options" in caplog.text) == (TILES, True)
    assert changed.summary() != first.summary()
    assert extract(scene, work_dir=work, workers=1, crs=4326)[1] == 0


def test_another_model_starts_afresh(town_file, tmp_path):
    from tiledroads.kernels.shape_model import SHIPPED

    model, options = tmp_path / "a.onnx", {"evidence": "auto", "tile_size": 2048}
    model.write_bytes(SHIPPED.read_bytes())
    first, _ = extract(town_file, work_dir=tmp_path, **options)
    again, tiles = extract(town_file, work_dir=tmp_path, model=model, **options)
    assert tiles == 0
    assert_same(first, again)
    model.write_bytes(SHIPPED.read_bytes().replace(b"heading.bias", b"HEADING.BIAS"))
    assert extract(town_file, work_dir=tmp_path, model=model, **options)[1] == 1


def test_a_replaced_file_redoes_only_the_regions_near_it(scene, tmp_path):
    extract(scene, work_dir=tmp_path / "work")
    write(scene / "0-0.tif", maze(512, seed=5))
    roads, tiles = extract(scene, work_dir=tmp_path / "work")
    assert tiles == 9 * TILES_IN_REGION
    assert_same(tiledroads.extract(scene, evidence="mask"), roads)


def test_a_damaged_checkpoint_is_redone(scene, tmp_path):
    first, _ = extract(scene, work_dir=tmp_path / "work")
    os.truncate(next(tmp_path.glob("work/*/region-*.npz")), 100)
    os.truncate(next(tmp_path.glob("work/*/fit.npz")), 0)
    roads, tiles = extract(scene, work_dir=tmp_path / "work")
    assert tiles == TILES_IN_REGION
    assert_same(first, roads)


def test_a_long_run_has_checkpoints_until_its_output_is_whole(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LONG_RUN_PIXELS", 1000)
    output = tmp_path / "roads.gpkg"
    with pytest.raises(KeyboardInterrupt):
        extract(scene, output, stop_after=5 * TILES_IN_REGION)
    assert extract(scene, output)[1] == TILES - 5 * TILES_IN_REGION
    assert sorted(tmp_path.iterdir()) == [output, scene]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [(Path.unlink, "No such file"), (lambda p: os.truncate(p, 9999), "truncated")],
)
def test_a_source_harmed_during_the_run(scene, tmp_path, harm, cause):
    output = tmp_path / "roads.gpkg"
    old, _ = extract(scene, output)

    def progress(done, total):
        if not done:
            harm(scene / "512-512.tif")

    with pytest.raises(tiledroads.TiledroadsError, match=rf"512-512\.tif.*{cause}"):
        tiledroads.extract(scene, output, overwrite=True, progress=progress, **OPTIONS)
    assert len(gpd.read_file(output, layer="edges")) == len(old.edges)


@pytest.mark.parametrize(
    "name", ["a.gpkg", "a.parquet", "a.geojson", "a.fgb", "a.shp", "a.graphml", "a.tif"]
)
def test_a_full_disk_is_named_and_harms_no_old_output(scene, tmp_path, name):
    resource = pytest.importorskip("resource")
    (output := tmp_path / name).write_text("old")
    role, limits = (
        "mask" if name == "a.tif" else "output",
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        with pytest.raises(tiledroads.TiledroadsError, match=f"{name}.*free space"):
            tiledroads.extract(scene, **{role: output}, overwrite=True, evidence="mask")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_text() == "old"
    assert set(tmp_path.iterdir()) == {output, scene}
