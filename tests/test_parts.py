"""Files that are put together from parts must be as good as those written in one go."""

import copy
import gc
import json
import os
import pickle
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from pyarrow import parquet
from pyproj import CRS
from rasterio.enums import Resampling
from rio_cogeo import cog_validate
from scenes import TRANSFORM, maze, write

import tiledroads
from tiledroads.engine.store import scratch_folder
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters import cog
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.vectors.layers import VectorLayer, table_of_points, write_layers
from tiledroads.geo.vectors.parts import Parts, encoded
from tiledroads.jobs.rasters import write_raster

GRID = Grid.with_corner(CRS(32633), (400_000, 5_000_000))


def test_parquet_parts_are_spliced_into_one_file(tmp_path):
    rng, stored = np.random.default_rng(0), {}
    for number, rows in enumerate([0, 3, 100_001, 0, 700, *[1] * 15]):
        points = rng.random((rows, 2)) + number
        table = table_of_points(points, part=np.full(rows, number), flag=points[:, 0] % 1 < 0.5)
        stored[str(number)] = encoded(table, as_parquet=number != 4)
    layer = VectorLayer("Point", GRID.crs, Parts(stored.__getitem__, list(stored)))
    write_layers(path := tmp_path / "a.parquet", {"points": layer}, {"made": "so"})
    assert gpd.read_parquet(path).equals(layer.to_frame())
    assert gpd.read_parquet(path, bbox=(4, 4, 5, 5)).part.tolist() == [4] * 700
    file = parquet.ParquetFile(path).metadata
    assert (file.num_rows, file.num_row_groups) == (100_719, 19)
    assert json.loads(file.metadata[b"tiledroads"]) == {"made": "so"}


@pytest.mark.parametrize("is_big", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "nodata", "count"),
    [
        ((1, 1), "uint8", None, 3),
        ((1104, 2304), "uint8", 255, 1),
        ((72, 8800), "float32", np.nan, 2),
    ],
)
def test_a_cog_from_squares_equals_gdals(
    tmp_path, monkeypatch, shape, dtype, nodata, count, is_big
):
    monkeypatch.setattr(cog, "_LARGEST_CLASSIC", 0 if is_big else 10**9)
    values = np.random.default_rng(0).integers(200, size=(count, *shape)).astype(dtype)
    if nodata:
        values[:, 3:41, 501:1500] = nodata
    box, path = Box(0, 0, *shape).moved(7, 9), tmp_path / "a.tif"
    write_raster(path, cog.Cog(GRID, box, dtype, nodata, count), lambda *_: [(box, values)])
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
    assert path.read_bytes()[2] == 42 + is_big
    with rasterio.open(path) as dataset:
        np.testing.assert_array_equal(dataset.read(), values)
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert dataset.transform == GRID.transform_of(box)
        assert len(dataset.overviews(1)) == {1: 0, 2304: 3, 8800: 5}[shape[1]]
    for level in range(3 if nodata else 0):  # The third comes from the second round of squares.
        with rasterio.open(path, overview_level=level) as dataset:
            found = dataset.read()
        with rasterio.open(write(tmp_path / "b.tif", values, nodata=nodata)) as finer:
            values = finer.read(out_shape=found.shape, resampling=Resampling.average)
        np.testing.assert_allclose(found, values, atol=1e-4)


def test_the_overviews_of_classes_hold_only_classes(tmp_path):
    legend = [Category(1, "Grass", (0, 200, 0)), Category(9, "Roof", (200, 0, 0))]
    box, values = Box(0, 0, 601, 1301), np.random.default_rng(0).choice([1, 9], (1, 601, 1301))
    classes = cog.Cog(GRID, box, "uint8", 0, legend=legend)
    write_raster(path := tmp_path / "a.tif", classes, lambda *_: [(box, values)])
    with rasterio.open(path, overview_level=1) as dataset:
        assert (dataset.shape, set(dataset.read().ravel())) == ((151, 326), {1, 9})
        assert dataset.colormap(1)[9] == (200, 0, 0, 255)


@pytest.mark.parametrize("tile_size", [192, 2048])
def test_the_ground_between_two_far_scenes_is_no_data(tmp_path, tile_size):
    far = TRANSFORM @ TRANSFORM.translation(7000, 1100)
    scenes = (
        write(tmp_path / "a.tif", maze(200)),
        write(tmp_path / "b.tif", maze(200), transform=far),
    )
    roads = tiledroads.extract(
        scenes, evidence="mask", mask=tmp_path / "m.tif", tile_size=tile_size
    )
    assert cog_validate(tmp_path / "m.tif", strict=True, quiet=True) == (True, [], [])
    with rasterio.open(tmp_path / "m.tif") as dataset:
        mask = dataset.read(1, masked=True)
    assert mask.count() == shapely.area(roads.coverage.geometry).sum() == 2 * 200**2
    assert mask[:200, :200].sum() == pytest.approx(mask[1100:, 7000:].sum()) != 0


def test_copies_of_a_result_outlast_its_temporary_parts(tmp_path):
    scene = write(tmp_path / "a.tif", maze(200))
    roads = tiledroads.extract(scene, evidence="mask", work_dir=tmp_path / "work")
    pickled, copied, edges = pickle.dumps(roads), copy.deepcopy(roads), roads.edges
    del roads
    gc.collect()
    assert len(edges) and pickle.loads(pickled).edges.equals(edges) and copied.edges.equals(edges)


def test_a_copy_of_a_scratch_folder_keeps_it():
    folder = scratch_folder()
    folder["part"] = b"roads"
    folder = copy.deepcopy(folder)
    gc.collect()
    assert folder["part"] == b"roads"


_FAILING_JOIN = """
from tiledroads.cli.main import main
from tiledroads.errors import TiledroadsError
from tiledroads.jobs.roads.join import Joiner

def fail(*arguments):
    raise TiledroadsError("The disk is full.")

Joiner.finish_block = fail
main()
"""


def test_a_failed_command_leaves_no_temporary_parts(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    arguments = [write(tmp_path / "a.tif", maze(200)), "-o", tmp_path / "a.gpkg"]
    arguments += ["--evidence", "mask", "--work-dir", tmp_path / "work"]
    done = subprocess.run(
        [sys.executable, "-c", _FAILING_JOIN, "extract", *arguments],
        env={**os.environ, "TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and "The disk is full." in done.stderr
    assert not list(scratch.iterdir())
