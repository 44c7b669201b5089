"""Totals by zone: what lies in each polygon, in ground units."""

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from pyproj import Geod

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.layers import write_layers
from tiledroads.jobs.zones import Zones
from tiledroads.options import SceneOptions

WEST, NORTH, UTM = 500_000, 5_300_000, "EPSG:32632"
SCALE = 1 / 0.9996


def mosaic_at(path, crs=UTM, west=WEST, north=NORTH, size=1):
    place = rasterio.Affine(size, 0, west, 0, -size, north)
    with rasterio.open(path, "w", "GTiff", 100, 100, 1, crs, place, "uint8") as file:
        file.write(np.full((1, 100, 100), 9, np.uint8))
    return Mosaic.open(path, SceneOptions(), None)


@pytest.fixture
def mosaic(tmp_path):
    return mosaic_at(tmp_path / "scene.tif")


def strip(left, right):
    return shapely.box(WEST + left, NORTH - 100, WEST + right, NORTH)


def districts(*shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=UTM)


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
def test_each_kind_of_shape_is_summed_by_zone_and_category(mosaic, crs):
    zones = Zones.read(districts(strip(0, 40), strip(30, 200), strip(900, 950)).to_crs(crs), mosaic)
    points = np.array([(5, 5), (5, 35), (5, 70.0)])
    assert zones.counts(points, np.array([0, 1, 1]), 2).tolist() == [[1, 1], [0, 2], [0, 0]]
    line = shapely.linestrings([[(10, 20), (10, 90)]])
    assert zones.lengths(line)[:, 0] == pytest.approx(np.array([20, 60, 0]) * SCALE, abs=0.01)
    seen = zones.areas(shapely.box(0, 0, 100, 100))[:, 0]
    assert seen == pytest.approx(np.array([4000, 7000, 0]) * SCALE**2, rel=1e-4)
    halves = np.indices((100, 100))[0] // 50
    pixels = zones.pixel_areas(Box(0, 0, 100, 100), halves, 2)
    assert pixels == pytest.approx(np.column_stack([seen, seen]) / 2, rel=1e-4)
    table = zones.layer(seen, {}).to_frame()
    assert table["observed_share"].tolist() == pytest.approx([1, 70 / 170, 0], abs=1e-3)
    assert table.crs == UTM


def test_empty_batches_add_nothing(mosaic):
    zones = Zones.read(districts(strip(0, 40)), mosaic)
    nothing = np.array([], object)
    sums = zones.counts(np.zeros((0, 2))), zones.lengths(nothing), zones.areas(shapely.Polygon())
    assert [total.tolist() for total in sums] == [[[0]]] * 3


def test_what_lies_on_a_shared_border_counts_once(mosaic):
    zones = Zones.read(districts(strip(0, 40), strip(40, 100)), mosaic)
    assert zones.counts(np.array([(50, 40.0)])).sum() == 1
    assert zones.lengths(shapely.linestrings([[(10, 40), (90, 40)]])).sum() == pytest.approx(
        80 * SCALE, abs=0.01
    )


def test_a_zone_is_a_feature_even_if_invalid_or_in_parts(mosaic):
    corners = np.array([(0, 0), (20, -20), (20, 0), (0, -20)]) + np.array([WEST, NORTH])
    overlapping = shapely.MultiPolygon([strip(0, 20), strip(10, 30), strip(50, 60)])
    frame = districts(shapely.Polygon(corners), overlapping).set_axis([7, 7])
    seen = Zones.read(frame, mosaic).areas(shapely.box(0, 0, 100, 100))[:, 0]
    assert seen == pytest.approx(np.array([200, 4000]) * SCALE**2, rel=1e-4)


def test_own_columns_are_kept_beside_the_totals(mosaic, tmp_path):
    frame = districts(strip(0, 40), strip(40, 99), name=["Süd", None], Cars=[1, 2], fid=[5, 5])
    zones = Zones.read(frame, mosaic)
    layer = zones.layer(np.zeros(2), {"cars": np.array([3.0, np.nan])})
    write_layers(tmp_path / "out.gpkg", {"zones": layer}, {})
    table = gpd.read_file(tmp_path / "out.gpkg")
    assert table.iloc[0][["name", "zone_Cars", "zone_fid", "cars"]].tolist() == ["Süd", 1, 5, 3]
    assert table["cars"].isna().tolist() == [False, True]


def test_the_whole_world_is_a_zone_across_180_degrees(tmp_path):
    mosaic = mosaic_at(tmp_path / "fiji.tif", "EPSG:32760", 819_400, 8_118_000, 10)
    halves = [shapely.box(-180, -90, 180, 90), shapely.box(0, -90, 180, 90)]
    zones = Zones.read(gpd.GeoSeries(halves, crs=4326), mosaic)
    world, east = zones.areas(shapely.box(0, 0, 100, 100))[:, 0]
    assert world == pytest.approx(1e6, rel=0.005)
    assert 0 < east < 0.9 * world
    octant = abs(Geod(ellps="WGS84").polygon_area_perimeter([0, 90, 0], [0, 0, 90])[0])
    table = zones.layer(np.zeros(2), {}).to_frame()
    assert table["area_m2"].tolist() == pytest.approx([8 * octant, 4 * octant], rel=1e-3)


def test_zones_that_all_miss_are_refused(mosaic):
    with pytest.raises(InputError, match="miss the imagery"):
        Zones.read(districts(strip(900, 950)), mosaic)
