"""`change`: roads that were built or removed, and none that merely flickered."""

import json

import cv2
import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import Affine
from rasterio.features import rasterize
from scenes import LEFT, TOP, in_pixels, write, write_warped
from test_best_pixel import clouded

import tiledroads
from tiledroads.cli.main import run
from tiledroads.jobs.change.stretches import GONE, log_odds
from tiledroads.jobs.change.tiles import SAMPLE


def recoloured_and_blurred(image):
    colours = 255 * (image / 255) ** np.reshape([0.8, 1.0, 1.25], (3, 1, 1)) * 0.9 + 10
    return np.stack([cv2.GaussianBlur(band, (0, 0), 1.2) for band in colours]).astype(np.uint8)


def without(image, road):
    """With grass where the road was."""
    grass = np.reshape([96, 108, 70], (3, 1, 1)) + np.random.default_rng(0).normal(
        0, 6, image.shape
    )
    covered = rasterize([road.buffer(9, cap_style="flat")], image.shape[1:])
    return np.where(covered, grass, image).astype(np.uint8)


def moved_by(east, north):
    return Affine(1, 0, LEFT + east, 0, -1, TOP + north)


def metres(found):
    return found.changes.groupby("status").length_m.sum()


def share_of(road, found, status):
    lines = in_pixels(found.changes.query("status == @status"))
    return (road & lines.buffer(6).union_all()).length / road.length


@pytest.fixture(scope="module")
def streets(town):
    """The two longest streets of the grid that lie apart."""
    grid = [road for road, kind in zip(town.roads, town.kinds, strict=True) if kind == "grid"]
    grid.sort(key=lambda road: -road.length)
    return grid[0], next(road for road in grid if road.distance(grid[0]) > 60)


@pytest.fixture(scope="module")
def dates(town, streets, tmp_path_factory):
    """One street is built and one removed. The earlier date lies 3 m east and 2.5 m north."""
    folder = tmp_path_factory.mktemp("dates")
    earlier = recoloured_and_blurred(without(town.image, streets[0]))
    moved = moved_by(3, 2.5)
    return (
        write(folder / "before.tif", earlier, transform=moved),
        write(folder / "after.tif", without(town.image, streets[1])),
    )


@pytest.fixture(scope="module")
def found(dates):
    return tiledroads.change(*dates)


def test_a_built_road_is_new_and_a_removed_one_gone_and_nothing_else_changes(found, streets):
    assert share_of(streets[0], found, "new") > 0.85
    assert share_of(streets[1], found, "gone") > 0.85
    changed = found.changes.query("status in ['new', 'gone']")
    assert in_pixels(changed).within(shapely.union_all(streets).buffer(15)).all()
    assert changed.confidence.between(0.7, 1).all()
    assert metres(found)["unchanged"] > 3000


def test_the_shift_is_measured_and_the_lengths_are_those_of_the_lines(found):
    changes = found.changes
    assert changes.shift_east_m.median() == pytest.approx(3, abs=0.6)
    assert changes.shift_north_m.median() == pytest.approx(2.5, abs=0.6)
    assert changes.length_m.to_numpy() == pytest.approx(changes.length.to_numpy(), rel=1e-3)
    assert found.summary()["new_km"] == pytest.approx(metres(found)["new"] / 1000, abs=1e-3)


def test_the_tiling_and_a_resumed_run_change_nothing(found, dates, tmp_path):
    totals = []
    for _ in range(2):
        again = tiledroads.change(
            *dates, tile_size=384, work_dir=tmp_path, progress=lambda _, total: totals.append(total)
        )
        assert again.changes.equals(found.changes)
    assert totals[0] > 1
    assert totals[-1] == 0


def test_several_regions_change_nothing(found, dates, monkeypatch):
    monkeypatch.setattr("tiledroads.jobs.change.pipeline._REGION_SIDE", 384)
    assert tiledroads.change(*dates, tile_size=384).changes.equals(found.changes)


def test_ground_that_one_date_lacks_is_not_observed_whatever_its_crs(town, town_file, tmp_path):
    west = write_warped(tmp_path / "west.tif", town.image[:, :, :320], "EPSG:4326")
    found = tiledroads.change(before=west, after=town_file)
    changes = found.changes
    assert set(changes.status) == {"unchanged", "not_observed"}
    unseen, bounds = changes.status == "not_observed", in_pixels(changes).bounds
    assert bounds.maxx[~unseen].max() < 332
    assert changes.length_m[unseen & (bounds.maxx < 310)].sum() < 20
    assert changes.evidence_before[unseen].isna().all()
    assert found.summary()["observed_km2"] == pytest.approx(0.32 * 0.64, rel=0.03)


def test_a_road_under_cloud_is_not_observed_unless_a_clear_scene_lies_beneath(
    town, town_file, tmp_path
):
    cloudy = write(tmp_path / "cloudy.tif", clouded(town.image))
    found = tiledroads.change(before=town_file, after=cloudy)
    assert set(found.changes.status) == {"unchanged", "not_observed"}
    under = in_pixels(found.changes).intersection(shapely.Point(300, 250).buffer(115)).length
    assert under[found.changes.status == "not_observed"].sum() > 0.95 * under.sum() > 300
    filled = tiledroads.change(before=town_file, after=[town_file, cloudy])
    assert set(filled.changes.status) == {"unchanged"}


def test_a_road_whose_edges_stay_is_not_gone_where_all_the_ground_looks_different():
    samples = np.zeros(3, SAMPLE)
    samples["evidence"] = samples["evidence_beside"] = 250, 2
    samples["parallelism"][1], samples["evidence_beside"][2] = 70, 250
    assert (log_odds(samples, np.arange(3))[:, GONE] > 0).tolist() == [True, False, False]
    samples["similarity_around"] = 80
    assert (log_odds(samples, np.arange(3))[:, GONE] > 0).all()


def test_the_best_model_finds_the_same_changes(dates, streets):
    found = tiledroads.change(*dates, quality="best")
    assert share_of(streets[0], found, "new") > 0.8 and share_of(streets[1], found, "gone") > 0.8
    assert metres(found)["unchanged"] > 3000


def test_the_command_takes_several_sources_and_reports_each_change(
    found, dates, town, streets, tmp_path, capsys
):
    later = without(town.image, streets[1])
    halves = [
        write(
            tmp_path / f"{top}.tif",
            later[:, top : top + 320],
            transform=moved_by(0, -top),
        )
        for top in (0, 320)
    ]
    output, page = tmp_path / "changes.gpkg", tmp_path / "changes.html"
    words = ["change", "--before", dates[0], "--after", *halves, "-o", output, "--report", page]
    assert run([*map(str, words), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["new_km"] == found.summary()["new_km"]
    assert pyogrio.list_layers(output)[0, 0] == "changes"
    assert gpd.read_file(output, layer="changes").status.tolist() == found.changes.status.tolist()
    text = page.read_text()
    assert f"{metres(found)['new']:.0f} m new" in text
    assert f"{metres(found)['gone']:.0f} m gone" in text
    assert text.count('alt="Before"') == text.count('alt="After"') > 0


def test_imagery_without_roads_gives_an_empty_layer_and_a_page(tmp_path):
    sea = write(tmp_path / "sea.tif", np.full((3, 128, 128), 60, np.uint8))
    tiledroads.change(sea, sea, tmp_path / "none.gpkg", report=tmp_path / "none.html")
    changes = gpd.read_file(tmp_path / "none.gpkg", layer="changes")
    assert changes.empty
    assert {"status", "confidence", "length_m"} <= set(changes)
    assert "No road is new or gone" in (tmp_path / "none.html").read_text()


def test_dates_that_share_no_ground_are_refused(town, town_file, tmp_path):
    far = write(tmp_path / "far.tif", town.image, transform=moved_by(5000, 0))
    with pytest.raises(tiledroads.InputError, match="share no ground"):
        tiledroads.change(far, town_file, tmp_path / "changes.gpkg")
    assert not (tmp_path / "changes.gpkg").exists()
