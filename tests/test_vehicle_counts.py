import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from flights import dji, write_photo
from geopandas.testing import assert_geodataframe_equal
from pyproj import Proj
from scenes import CRS, LEFT, TOP
from streets import PIXEL, ROADS_AT_M, TRANSFORM, plain_street, road, write_street

import tiledroads

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
IMAGE, TRUTH = plain_street()
LATER = IMAGE.copy()
LATER[:, 320:] = 125  # The five cars of the southern road have left.
CAMERA = Proj(CRS)(LEFT + 40, TOP - 40, inverse=True)
GRID_NORTH = Proj(CRS).get_factors(*CAMERA).meridian_convergence
ZONES = gpd.GeoDataFrame(
    {"name": ["=North", "South", "Far"]},
    geometry=[shapely.box(LEFT + 1, TOP - y - 30, LEFT + 79, TOP - y) for y in (5, 45, 500)],
    crs=CRS,
)


def photograph(path, image=IMAGE, turns=0, pitch=-90, position=CAMERA, **tags):
    """From above the street's middle, by a drone that has turned right so many quarters."""
    shown = np.rot90(image.transpose(1, 2, 0), turns)
    xmp = dji(yaw=90 * turns + GRID_NORTH, pitch=pitch)
    return write_photo(path, shown, xmp, position, **tags)


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flight")
    photograph(folder / "a.JPG", DateTimeOriginal="2026:05:04 09:00:00")
    photograph(folder / "b.JPG", LATER, 1, orientation=6, DateTimeOriginal="2026:05:04 10:00:00")
    photograph(folder / "c.JPG", pitch=-40)
    return folder


def test_each_photograph_is_placed_and_counted_by_itself(flight, run):
    outputs = "-o", "v.gpkg", "--counts", "counts.csv", "--report", "v.html"
    code, out, error = run("vehicles", flight, *outputs)
    assert code == 0 and "orthomosaic" in out and "c.JPG is oblique" in error
    counts = pd.read_csv("counts.csv")
    assert counts.frame.tolist() == ["a.JPG", "b.JPG", "c.JPG"] and "oblique" in counts.left_out[2]
    assert counts.time[:2].tolist() == ["2026-05-04T09:00:00", "2026-05-04T10:00:00"]
    assert counts.vehicles.fillna(-1).tolist() == [15, 10, -1]
    assert np.allclose(counts.observed_m2[:2], 6400, 0.02)
    cars = gpd.read_file("v.gpkg", layer="vehicles")
    assert cars.crs == CRS and cars.vehicle_id.tolist() == list(range(25))
    for name, truth in (("a.JPG", TRUTH), ("b.JPG", TRUTH[:10])):
        assert tiledroads.score(cars[cars.frame == name], truth, min_iou=0.6).f1 == 1
    assert np.allclose(gpd.read_file("v.gpkg", layer="frames").area, 6400, 0.01)
    assert "2026-05-04T10:00:00" in Path("v.html").read_text()


def test_a_frame_gives_the_same_alone_and_in_any_tiles(flight):
    whole, tiled = (tiledroads.vehicles(flight, tile_size=size).vehicles for size in (None, 192))
    assert_geodataframe_equal(tiled, whole)
    alone, among = tiledroads.vehicles(flight / "b.JPG").vehicles, whole[whole.frame == "b.JPG"]
    assert tiledroads.score(alone, among, min_iou=0.9).f1 == 1


def test_an_oblique_photograph_is_refused_with_the_cause(flight, run):
    code, _, error = run("vehicles", flight / "c.JPG", "-o", "v.gpkg")
    assert code == 2 and "50 degrees from straight down" in error
    assert len(tiledroads.vehicles(flight / "c.JPG", max_tilt=60)) == 15
    assert "orthomosaic" in run("vehicles", flight, "-o", "v.gpkg", "--frames", "mosaic")[2]


def test_pictures_with_no_position_stand_upright_and_keep_their_folders(tmp_path):
    for folder, orientation in (("100", 1), ("101", 8)):
        (tmp_path / folder).mkdir()
        write_photo(tmp_path / folder / "a.jpg", IMAGE.transpose(1, 2, 0), orientation=orientation)
    cars = tiledroads.vehicles(tmp_path / "*" / "a.jpg", pixel_size=PIXEL).vehicles
    assert cars.crs is None and cars.frame.unique().tolist() == ["100/a.jpg", "101/a.jpg"]
    for _, seen in cars.groupby("frame"):
        placed = seen.translate(LEFT, TOP - 80).set_crs(CRS)
        assert tiledroads.score(placed, TRUTH, min_iou=0.6).f1 == 1


def test_a_photograph_with_no_fix_does_not_cost_the_others_their_place(flight, tmp_path):
    lost = photograph(tmp_path / "lost.jpg", position=None)
    traffic = tiledroads.vehicles([flight / "a.JPG", lost])
    assert traffic.vehicles.crs == CRS and "no position" in traffic.totals["left_out"]["lost.jpg"]


def test_rasters_of_one_place_are_frames_and_adjoining_ones_a_mosaic(tmp_path):
    paths = [write_street(tmp_path / f"{n}.tif", image) for n, image in enumerate((IMAGE, LATER))]
    frames = tiledroads.vehicles(paths)
    assert frames.counts.vehicles.tolist() == [15, 10]
    first = frames.vehicles[frames.vehicles.frame == "0.tif"]
    assert tiledroads.score(first, tiledroads.vehicles(paths[0]), min_iou=0.9).f1 == 1
    assert len(tiledroads.vehicles(paths, frames="mosaic")) == 10
    beside = type(TRANSFORM)(PIXEL, 0, LEFT + 80, 0, -PIXEL, TOP)
    joined = tiledroads.vehicles([paths[0], write_street(paths[1], LATER, transform=beside)])
    assert joined.frames is None and joined.counts.vehicles.tolist() == [25]


def test_zones_get_counts_and_density(tmp_path, run):
    street = write_street(tmp_path / "street.tif", IMAGE)
    ZONES.to_crs(4326).to_file("zones.geojson")
    options = "--zones", "zones.geojson", "--report", "v.html", "--json"
    assert json.loads(run("vehicles", street, "-o", "v.gpkg", *options)[1])["zones"] == 3
    zones = gpd.read_file("v.gpkg", layer="zones")
    assert zones.vehicles.tolist() == zones.car.tolist() == [10, 5, 0]
    assert np.allclose(zones.vehicles_per_ha, [42.7, 21.4, np.nan], 0.01, equal_nan=True)
    assert run("vehicles", street, "-o", "v.csv", "--zones", "zones.geojson")[0] == 0
    assert pd.read_csv("v.csv").name.tolist() == ["'=North", "South", "Far"]


def test_zones_roads_and_areas_hold_in_every_frame(flight):
    roads = gpd.GeoSeries(list(map(road, ROADS_AT_M)), crs=CRS)
    traffic = tiledroads.vehicles(flight, zones=ZONES, roads=roads)
    assert traffic.counts[["name", "frame", "vehicles"]].fillna("").to_numpy().tolist() == [
        ["=North", "a.JPG", 10],
        ["South", "a.JPG", 5],
        ["=North", "b.JPG", 10],
        ["South", "b.JPG", 0],
        ["Far", "", 0],
    ]
    assert np.allclose(traffic.edges.vehicles_per_km, [125, 31.25], 0.02)
    assert tiledroads.vehicles(flight, aoi=ZONES[1:2]).frames.vehicles.tolist() == [5, 0]
    assert tiledroads.vehicles(flight, exclude=ZONES[:1]).frames.vehicles.tolist() == [5, 0]


def test_a_resumed_flight_takes_in_a_new_frame(flight, tmp_path):
    assert len(tiledroads.vehicles(flight / "b.JPG", work_dir=tmp_path)) == 10
    assert tiledroads.vehicles(flight, work_dir=tmp_path).frames.vehicles.tolist() == [15, 10]
