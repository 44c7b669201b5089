"""--aoi and --exclude, from a street to the whole world."""

import json

import geopandas as gpd
import numpy as np
import pytest
import shapely
from rasterio import Affine
from scenes import CRS, LEFT, TOP, write

import tiledroads
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.options import SceneOptions

WORLD = shapely.box(-180, -90, 180, 90)
WEST = gpd.GeoSeries([shapely.box(LEFT, TOP - 100, LEFT + 25, TOP)], crs=CRS)


def share_left(path, **options):
    mosaic = Mosaic.open(path, SceneOptions(**options), None)
    return mosaic.values(mosaic.extent)[-1].sum() / 100**2


@pytest.fixture
def scene(tmp_path):
    return write(tmp_path / "a.tif", np.full((100, 100), 99, np.uint8))


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32633", Affine(1, 0, LEFT, 0, -1, TOP)),
        ("EPSG:32760", Affine(1, 0, 819_400, 0, -1, 8_118_000)),
        ("EPSG:3857", Affine(1, 0, -8e6, 0, -1, 5e6)),
        ("EPSG:3031", Affine(1, 0, 3e5, 0, -1, -1.3e6)),
        ("EPSG:4326", Affine(1e-5, 0, 179.9995, 0, -1e-5, -17)),
    ],
)
def test_areas_as_large_as_the_world(tmp_path, crs, transform):
    path = write(
        tmp_path / "a.tif", np.full((100, 100), 99, np.uint8), crs=crs, transform=transform
    )
    for aoi in (WORLD.bounds, (0, -90, 360, 90), gpd.GeoSeries([WORLD], crs=4326)):
        assert share_left(path, aoi=aoi) == 1
    assert share_left(path, exclude=gpd.GeoSeries([WORLD], crs=4326)) == 0
    middle = gpd.GeoSeries([shapely.Point(transform @ (50, 50))], crs=crs).to_crs(4326)[0]
    land = shapely.MultiPoint([(middle.x + turn, middle.y) for turn in (-360, 0, 360)]).buffer(1)
    assert share_left(path, exclude=gpd.GeoSeries([WORLD - land], crs=4326)) == 1


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 255), ("int16", -1), ("float32", np.nan)])
def test_the_no_data_of_a_mask_excludes_nothing(tmp_path, scene, dtype, nodata):
    mask = np.full((100, 100), nodata, dtype)
    mask[:25], mask[25:50] = 1, 0
    assert share_left(scene, exclude=write(tmp_path / "m.tif", mask, nodata=nodata)) == 0.75


@pytest.mark.parametrize("option", ["aoi", "exclude"])
def test_an_area_that_misses_says_why(tmp_path, scene, option):
    ring = WEST.to_crs(4326)[0].exterior.coords[:-1]
    (tmp_path / "open.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    for area, cause in (
        (WEST.to_crs(4326).transform(lambda xy: xy[:, ::-1]), "axes swapped"),
        (WEST.to_crs(3857).set_crs(None, allow_override=True), "no CRS"),
        (WEST.set_crs(4326, allow_override=True), "in degrees"),
    ):
        with pytest.raises(tiledroads.InputError, match=cause):
            share_left(scene, **{option: area})
    assert share_left(scene, **{option: tmp_path / "open.geojson"}) in (0.25, 0.75)


def test_an_exclusion_elsewhere_is_told_of(scene, caplog):
    assert share_left(scene, exclude=WEST) == 0.75
    assert share_left(scene, exclude=WEST.translate(50_000)) == 1
    assert "misses the imagery" in caplog.text
