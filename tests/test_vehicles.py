import json
import os
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from rasterio import Affine
from scenes import CRS, LEFT, TOP, write_warped
from servers import dask_cluster
from streets import PIXEL, ROADS_AT_M, TRANSFORM, plain_street, road, write_street

import tiledroads
from tiledroads.jobs.vehicles.tile import VehicleTiles
from tiledroads.kernels import shape_model
from tiledroads.training.vehicles.drawn import draw_scene

IMAGE, TRUTH = plain_street()
FRAMES = Path(os.environ.get("TILEDROADS_DATA", Path(__file__).parents[2] / "shared"), "vehicles")


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    return write_street(tmp_path_factory.mktemp("street") / "street.tif", IMAGE)


@pytest.fixture(scope="module")
def found(street):
    return tiledroads.vehicles(street)


def assert_measured(vehicles, truth):
    pairs = vehicles.to_crs(CRS).sjoin_nearest(truth.set_geometry(truth.centroid))
    assert tiledroads.score(vehicles, truth, min_iou=0.6).f1 == 1
    assert np.abs(pairs.length_m_left - pairs.length_m_right).max() < 0.7
    assert np.abs((pairs.bearing_left - pairs.bearing_right + 90) % 180 - 90).max() < 10


def test_each_vehicle_is_found_and_measured(found):
    frame = found.vehicles
    assert_measured(frame, TRUTH)
    assert frame.crs == CRS and frame.is_valid.all() and frame.exterior.is_ccw.all()
    assert np.allclose(frame.area, frame.length_m * frame.width_m, atol=0.05)
    assert np.allclose(frame.centroid.get_coordinates(), frame[["centre_x", "centre_y"]], 0, 1e-3)
    assert frame.confidence.between(0.5, 1).all() and frame.bearing.between(0, 180, "left").all()
    assert found.totals["classes"] == {"car": 15, "van": 0, "heavy": 0} and found.edges is None


def test_the_fuzzy_method_picks_the_road_and_takes_the_operators_pick(tmp_path):
    image, truth = plain_street(drawn=False)
    path = write_street(tmp_path / "blocks.tif", image)
    result = tiledroads.vehicles(path, method="fuzzy")
    assert_measured(result.vehicles, truth)
    (picked,) = result.totals["road_clusters"]
    assert np.allclose(result.totals["clusters"][picked - 1]["colour"], 125, atol=6)
    grass = tiledroads.vehicles(path, method="fuzzy", road_clusters=picked - 1)
    assert tiledroads.score(grass, truth).recall < 0.2


@pytest.mark.parametrize("method", ["model", "fuzzy"])
def test_tiles_do_not_change_the_result(tmp_path, method):
    image = draw_scene(np.random.default_rng(4), [np.full((9, 9, 3), 110, np.uint8)])[0]
    path = write_street(tmp_path / "busy.tif", image.transpose(2, 0, 1))
    whole, *tiled = (
        tiledroads.vehicles(path, method=method, threshold=0.1, tile_size=size).vehicles
        for size in (None, 64, 192)
    )
    assert len(whole) > 10
    for frame in tiled:
        assert_geodataframe_equal(frame, whole)


@pytest.mark.parametrize(
    "image",
    [IMAGE.mean(axis=0).astype(np.uint8), IMAGE.astype(np.uint16) * 9, IMAGE[::-1]],
    ids=["grey", "16-bit", "bgr"],
)
def test_other_cameras(tmp_path, image):
    result = tiledroads.vehicles(write_street(tmp_path / "other.tif", image))
    assert tiledroads.score(result, TRUTH).f1 > 0.93


@pytest.mark.parametrize("method", ["model", "fuzzy"])
@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 0), ("uint8", 255), ("uint16", 65535)])
def test_vehicles_as_black_or_white_as_no_data_are_found(tmp_path, method, dtype, nodata):
    image, _ = plain_street(drawn=method == "model")
    top = np.iinfo(dtype).max
    image = (np.interp(image, [50, 180], [0, 1]) * top).astype(dtype)
    plain, declared = (
        tiledroads.vehicles(write_street(tmp_path / "a.tif", image, nodata=value), method=method)
        for value in (None, nodata)
    )
    assert len(plain) > 12 and tiledroads.score(declared, plain).f1 == 1


@pytest.mark.parametrize(("fill", "nodata"), [(0, None), (255, None), (0, 0), (255, 255)])
def test_a_collar_is_not_observed_and_takes_no_cluster(tmp_path, fill, nodata):
    image = plain_street(drawn=False)[0]
    image[..., round(40 / PIXEL) :] = fill
    path = write_street(tmp_path / "collar.tif", image, nodata=nodata)
    roads = gpd.GeoSeries([road(ROADS_AT_M[0])], crs=CRS)
    whole, tiled = (
        tiledroads.vehicles(path, method="fuzzy", roads=roads, tile_size=size)
        for size in (None, 64)
    )
    assert whole.totals == tiled.totals and abs(whole.totals["observed_km2"] - 0.0032) < 5e-5
    assert whole.edges[["vehicles", "observed_m"]].to_numpy().tolist() == [[5, 40]]
    assert [fill] * 3 not in [cluster["colour"] for cluster in whole.totals["clusters"]]


def test_metres_and_bearings_hold_in_degrees(tmp_path):
    path = write_warped(tmp_path / "degrees.tif", IMAGE, "EPSG:4326", source=TRANSFORM, fineness=2)
    frame = tiledroads.vehicles(path).vehicles
    assert frame.crs == "EPSG:4326"
    assert_measured(frame, TRUTH)


def test_a_plain_photo_needs_only_its_pixel_size(run):
    cv2.imwrite("photo.png", IMAGE[::-1].transpose(1, 2, 0))
    code, _, error = run("vehicles", "photo.png", "-o", "v.gpkg")
    assert code == 2 and "--pixel-size" in error
    assert run("vehicles", "photo.png", "-o", "v.gpkg", "--pixel-size", PIXEL)[0] == 0
    frame = gpd.read_file("v.gpkg", layer="vehicles")
    assert frame.crs is None
    assert np.allclose(np.sort(frame.bearing), np.sort(TRUTH.bearing), atol=10)


def test_an_area_of_interest_and_no_data_hold_no_vehicles(street, tmp_path, run):
    assert len(tiledroads.vehicles(street, aoi=(LEFT, TOP - 80, LEFT + 80, TOP - 40))) == 5
    blank = write_street(tmp_path / "blank.tif", IMAGE * 0, nodata=0)
    for method in ("model", "fuzzy"):
        options = "--method", method, "--report", f"{method}.html"
        code, out, _ = run("vehicles", blank, "-o", f"{method}.gpkg", *options)
        assert code == 0 and "no-data" in out
        assert pyogrio.read_info(f"{method}.gpkg", "vehicles")["geometry_type"] == "Polygon"


def test_roads_keep_and_count_what_is_near_them(street, run):
    north, south = ROADS_AT_M
    lines = [road(north, 0, 40), road(north, 40, 500), road(north + 900), road(south + 18)]
    columns = {"name": ["<b>West</b>", "East", "Far", None], "Vehicles": [1, 2, 3, 4]}
    gpd.GeoDataFrame(columns, geometry=lines, crs=CRS).to_crs(4326).to_file("roads.geojson")
    options = "--roads", "roads.geojson", "--report", "v.html", "--edges", "e.parquet", "--json"
    totals = json.loads(run("vehicles", street, "-o", "v.gpkg", *options)[1])
    assert (totals["vehicles"], totals["off_road"]) == (10, 5)
    edges = gpd.read_file("v.gpkg", layer="edges")
    assert edges.crs == CRS and edges.road_Vehicles.tolist() == [1, 2, 3, 4]
    assert (
        edges.vehicles.tolist() == gpd.read_parquet("e.parquet").vehicles.tolist() == [5, 5, 0, 0]
    )
    assert np.allclose(edges.vehicles_per_km, [125, 125, np.nan, 0], atol=2, equal_nan=True)
    cars = gpd.read_file("v.gpkg", layer="vehicles")
    assert (cars.edge_id == (cars.centre_x > LEFT + 40)).all()
    page = Path("v.html").read_text()
    assert "&lt;b&gt;West" in page and "<b>West" not in page
    TRUTH.to_file("truth.shp")
    assert json.loads(run("score", "v.gpkg", "truth.shp", "--json")[1])["matched"] == 10


def test_many_roads_are_measured_within_a_ragged_area(street):
    area = shapely.Point(LEFT + 40, TOP - 40).buffer(35) - road(40).buffer(5)
    ends = np.random.default_rng(0).uniform(0, 80, (400, 2, 2)) * [1, -1] + [LEFT, TOP]
    roads = gpd.GeoSeries(shapely.linestrings(ends), crs=CRS)
    observed = tiledroads.vehicles(street, roads=roads, aoi=area).edges.observed_m
    assert np.abs(observed - roads.intersection(area).length).mean() < 0.7


def test_a_road_drawn_in_both_directions_counts_once(street):
    line = shapely.LineString(
        [(LEFT + 1, TOP - 17.3), (LEFT + 31.7, TOP - 22), (LEFT + 79, TOP - 19)]
    )
    result = tiledroads.vehicles(street, roads=gpd.GeoSeries([line, line.reverse()], crs=CRS))
    assert result.edges.vehicles.tolist() == [10, 0] and result.totals["road_km"] == 0.078


def test_roads_that_have_no_place_in_the_projection_are_left_out(street, tmp_path):
    (near,) = gpd.GeoSeries([road(ROADS_AT_M[0])], crs=CRS).to_crs(4326)
    roads = gpd.GeoSeries([shapely.LineString([(105, 0), (106, 0)]), near], crs=4326)
    result = tiledroads.vehicles(street, roads=roads, edges=tmp_path / "edges.shp")
    assert result.edges.vehicles.tolist() == [10] and (result.vehicles.edge_id == 0).all()


def test_no_vehicles_are_still_scored_as_polygons(tmp_path):
    none = tiledroads.vehicles(write_street(tmp_path / "a.tif", IMAGE * 0), tmp_path / "v.gpkg")
    assert all(tiledroads.score(side, side).true == 0 for side in (none, tmp_path / "v.gpkg"))


def test_roads_may_be_an_extracted_network(street, tmp_path):
    mask = np.zeros((80, 80), np.uint8)
    mask[ROADS_AT_M[1] - 4 : ROADS_AT_M[1] + 4] = 255
    path = write_street(tmp_path / "mask.tif", mask, transform=Affine(1, 0, LEFT, 0, -1, TOP))
    network = tiledroads.extract(path, tmp_path / "roads.gpkg", evidence="mask")
    for roads in (network, tmp_path / "roads.gpkg"):
        edges = tiledroads.vehicles(street, roads=roads).edges
        assert edges.vehicles.tolist() == [5] and {"u", "v", "key"} < set(edges)


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet", ".geojson", ".fgb", ".shp"])
def test_formats(found, tmp_path, suffix):
    found.to_file(path := tmp_path / f"vehicles{suffix}")
    frame = gpd.read_parquet(path) if suffix == ".parquet" else gpd.read_file(path, layer=0)
    assert set(found.vehicles) <= set(frame) and tiledroads.score(path, found, min_iou=0.99).f1 == 1
    assert shapely.contains_xy(frame.geometry.to_numpy(), frame.centre_x, frame.centre_y).all()


def test_a_second_run_resumes(street, found, tmp_path, monkeypatch):
    tiledroads.vehicles(street, work_dir=tmp_path)
    monkeypatch.setattr(VehicleTiles, "__call__", lambda *_: 1 / 0)
    again = tiledroads.vehicles(street, work_dir=tmp_path)
    assert_geodataframe_equal(again.vehicles, found.vehicles)
    with pytest.raises(ZeroDivisionError):
        tiledroads.vehicles(street, work_dir=tmp_path, threshold=0.3)


def test_a_cluster_finds_the_same(street, found, tmp_path):
    with dask_cluster(tmp_path, 1) as (address, *_):
        there = tiledroads.vehicles(street, scheduler=address)
    assert_geodataframe_equal(there.vehicles, found.vehicles)


def test_a_dry_run_writes_nothing(street, run):
    size = json.loads(run("vehicles", street, "-o", "v.gpkg", "--dry-run", "--json")[1])
    assert size["resolution_m"] == 0.2 and size["tiles"] == 1 and not Path("v.gpkg").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--clusters", 5], "needs --method fuzzy"),
        (["--method", "fuzzy", "--road-clusters", 5], "from 1 to 4"),
        (["--model", shape_model.SHIPPED["fast"]], "no vehicle detector"),
        (["--resolution", 0.1], "from 0.15 to 0.25"),
        (["--edges", "e.gpkg"], "Give --roads"),
        (["--road-distance", 5], "Give --roads"),
        (["--roads", "far.gpkg"], "no line within 12 m"),
        (["--roads", "truth.gpkg"], "holds no lines"),
        (["--roads", "far.gpkg", "--edges", "far.gpkg", "--overwrite"], "is an input"),
        (["--report", "v.txt"], ".html"),
    ],
)
def test_refusals(street, run, arguments, cause):
    gpd.GeoSeries([road(5000)], crs=CRS).to_file("far.gpkg")
    TRUTH.to_file("truth.gpkg")
    code, _, error = run("vehicles", street, "-o", "v.gpkg", *arguments)
    assert code == 2 and cause in error and not Path("v.gpkg").exists()


def test_coarse_imagery_is_refused_with_its_pixel_size(town_file, run):
    code, _, error = run("vehicles", town_file, "-o", "v.gpkg")
    assert code == 2 and "pixels of 1.0 m" in error


@pytest.mark.skipif(not FRAMES.is_dir(), reason="TILEDROADS_DATA has no vehicle frames")
@pytest.mark.parametrize("name", ["minsk-sun-0", "munich-b-0"])
def test_the_shipped_detector_finds_the_vehicles_of_cities_that_it_never_saw(name):
    result = tiledroads.vehicles(FRAMES / f"{name}.tif")
    assert tiledroads.score(result, FRAMES / f"{name}.truth.geojson").f1 > 0.8
