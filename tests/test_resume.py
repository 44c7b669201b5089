"""No finished work is lost, and none is mixed with other work."""

import os
import signal
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio.shutil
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
    changed, tiles = extract(scene, work_dir=work, morphology="open:5", seed=1)
    assert (tiles, "other options" in caplog.text) == (TILES, True)
    assert changed.summary() != first.summary()
    assert extract(scene, work_dir=work, workers=1, crs=4326)[1] == 0


def test_another_model_starts_afresh(town_file, tmp_path):
    from tiledroads.kernels.shape_model import SHIPPED

    model, options = tmp_path / "a.onnx", {"evidence": "auto", "tile_size": 2048}
    model.write_bytes(SHIPPED["fast"].read_bytes())
    first, _ = extract(town_file, work_dir=tmp_path, **options)
    again, tiles = extract(town_file, work_dir=tmp_path, model=model, **options)
    assert tiles == 0
    assert_same(first, again)
    model.write_bytes(SHIPPED["fast"].read_bytes().replace(b"heading.bias", b"HEADING.BIAS"))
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


@pytest.mark.parametrize("suffix", ["gpkg", "parquet", "geojson", "fgb", "shp", "graphml", "tif"])
def test_a_disk_that_fills_early_or_late_harms_no_old_output(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    scene, output = write(tmp_path / "maze.tif", maze(700)), tmp_path / f"a.{suffix}"
    options = {"membership" if suffix == "tif" else "output": output, "overwrite": True}
    tiledroads.extract(scene, evidence="mask", **options)
    old = {path: path.read_bytes() for path in tmp_path.iterdir()}
    size = max(len(data) for path, data in old.items() if path != scene)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (size // 3, size - 3000, size - 20):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(tiledroads.TiledroadsError, match=f"a.{suffix}.*free space"):
                tiledroads.extract(scene, evidence="mask", **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert old == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_file_under_nested_vrts_is_watched(tmp_path):
    rasterio.shutil.copy(write(tmp_path / "a.tif", maze(128)), tmp_path / "a.vrt", "VRT")
    (tmp_path / "b.vrt").write_text((tmp_path / "a.vrt").read_text().replace("a.tif", "a.vrt"))
    assert [extract(tmp_path / "b.vrt", work_dir=tmp_path)[1] for _ in "ab"] == [4, 0]
    write(tmp_path / "a.tif", maze(128, seed=1))
    assert extract(tmp_path / "b.vrt", work_dir=tmp_path)[1] == 4


def test_a_fit_that_a_bad_file_spoilt_is_not_kept(tmp_path, town):
    image, east = town.image.astype("uint16") * 8, TRANSFORM @ TRANSFORM.translation(640, 0)
    noise = np.random.default_rng(0).integers(2**16, size=image.shape, dtype="uint16")
    paths = write(tmp_path / "a.tif", image), write(tmp_path / "b.tif", noise, transform=east)
    tiledroads.extract(paths, work_dir=tmp_path)
    write(paths[1], image, transform=east)
    assert_same(tiledroads.extract(paths), tiledroads.extract(paths, work_dir=tmp_path))
