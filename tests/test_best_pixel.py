"""Cloud, shadow and masks, sources of any depth and exposure, and where each pixel came from."""

from datetime import UTC, datetime

import cv2
import geopandas as gpd
import numpy as np
import pystac
import pytest
import rasterio
import shapely
from rasterio import Affine
from scenes import CRS, LEFT, TOP, TRANSFORM, write

import tiledroads
from tiledroads.geo.box import Box
from tiledroads.geo.rasters import origins
from tiledroads.geo.rasters.compose import CLOUD
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.reader import Reader
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import SceneOptions

ROWS, COLUMNS = np.mgrid[:640, :640]
OPACITY = ((150 - np.hypot(ROWS - 250, 0.8 * (COLUMNS - 300))) / 25).clip(0, 1)
OPAQUE, WEST = OPACITY == 1, COLUMNS < 320


def opened(named, **options):
    return Mosaic.open(named, SceneOptions(**options), 1.0, screen=True)


def view_of(named, stretch=Stretch(), **options):  # noqa: B008
    mosaic = opened(named, **options)
    return mosaic.view(mosaic.extent, stretch)


def clouded(image, level=230):
    cloud = level + 8 * np.sin(ROWS / 40) + np.random.default_rng(0).normal(0, 1.5, ROWS.shape)
    return (image * (1 - OPACITY) + cloud.clip(0, 255) * OPACITY).astype(np.uint8)


@pytest.mark.parametrize("level", [200, 230, 300])
def test_cloud_with_nothing_beneath_is_not_observed(tmp_path, town, level):
    view = view_of(write(tmp_path / "a.tif", clouded(town.image, level)))
    assert not view.planes[3][OPAQUE].any()
    assert view.planes[3][OPACITY == 0].mean() > 0.98
    assert (view.hidden[OPAQUE] == CLOUD).mean() > 0.95


def test_cloud_in_16_bits(tmp_path, town):
    path = write(tmp_path / "a.tif", clouded(town.image).astype(np.uint16) * 9 + 150)
    assert not view_of(path, Stretch(0, 4080)).planes[3][OPAQUE].any()


@pytest.mark.parametrize("kind", ["roof", "blown-out roof", "snow", "sand", "haze"])
def test_what_is_pale_but_no_cloud_stays_observed(tmp_path, town, kind):
    image = town.image.copy()
    if "roof" in kind:
        image[:, 200:330, 250:440] = 238 if kind == "roof" else 255
    elif kind == "snow":
        is_green = cv2.medianBlur((image[1] > image[2].astype(int) + 12).astype(np.uint8), 5) > 0
        image[:, is_green] = 235
    elif kind == "sand":
        image = image * (1 - OPACITY) + np.reshape([225, 200, 160], (3, 1, 1)) * OPACITY
    else:
        image = 0.4 * image + 140
    assert view_of(write(tmp_path / "a.tif", image.astype(np.uint8))).planes[3].mean() > 0.99


@pytest.mark.parametrize(("level", "row"), [(255, 60), (0, 480)])
def test_wide_sand_or_water_that_saturates_is_no_collar(tmp_path, town, level, row):
    """Sand at the edge of the scene, or a lake amid it, and a true collar of the same colour."""
    rows, columns = np.mgrid[:960, :1280]
    out = np.hypot(rows - row, columns - 450)
    grain = np.random.default_rng(0).normal(0, 1, out.shape)
    fading = abs(level - ((out - 170) * (0.4 + 0.1 * grain)).clip(0))
    image = np.where(out < 260, fading, np.tile(town.image, (1, 2, 2))[:, :960])
    image[..., 1180:] = level
    seen = view_of(write(tmp_path / "a.tif", image.astype(np.uint8))).planes[3]
    assert seen[:, :1170].mean() > 0.99
    assert not seen[:, 1180:].any()


def test_the_source_beneath_fills_in_under_cloud_and_deep_shadow(tmp_path, town):
    shadow = np.roll(OPAQUE, (260, 150), (0, 1))
    newer = clouded(town.image * np.where(shadow, 0.2, 1))
    view = view_of([write(tmp_path / "a.tif", town.image), write(tmp_path / "b.tif", newer)])
    assert view.planes[3].all()
    assert (view.origin[OPAQUE | shadow] == 0).mean() > 0.99
    assert (view.origin[:60] == 1).all()
    assert np.abs(view.planes[:3] - town.image.astype(int)).mean() < 2


def test_the_source_beneath_is_read_only_where_it_is_wanted(tmp_path, town, monkeypatch):
    clear = np.tile(town.image, (1, 1, 6))
    newer = np.concatenate([clouded(town.image), clear[..., 640:]], axis=2)
    windows, read = [], Reader.read

    def spy(reader, window):
        windows.extend([window] * reader.source.path.endswith("a.tif"))
        return read(reader, window)

    monkeypatch.setattr(Reader, "read", spy)
    view_of([write(tmp_path / "a.tif", clear), write(tmp_path / "b.tif", newer)])
    assert 0 < max(window.right for window in windows) < 1800


def udm2():
    bands = np.zeros((8, 640, 640), np.uint8)
    bands[0], bands[5] = ~WEST, WEST
    return bands


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("udm2", udm2()),
        ("SCL", np.where(WEST, 9, 4).astype(np.uint8)),
        ("QA_PIXEL", np.where(WEST, 22280, 21824).astype(np.uint16)),
        ("cloud_mask", WEST.astype(np.uint8)),
        ("cloud", (60 * WEST + ROWS // 25).astype(np.uint8)),
    ],
)
def test_a_mask_in_the_delivery_hides_its_own_image(tmp_path, town, name, mask):
    write(tmp_path / "2023_visual.tif", town.image)
    write(tmp_path / "2024_visual.tif", town.image)
    write(tmp_path / f"2024_{name}.tif", mask)
    view = view_of(tmp_path)
    np.testing.assert_array_equal(view.origin, ~WEST)
    assert view.planes[3].all()


def test_a_stac_items_cloud_mask_and_date(tmp_path, town_file):
    item = pystac.Item("may", None, None, datetime(2024, 5, 1, tzinfo=UTC), {})
    item.add_asset("visual", pystac.Asset(str(town_file), media_type=pystac.MediaType.COG))
    classes = [{"value": 1, "name": "clear"}, {"value": 2, "name": "cloud"}]
    mask = str(write(tmp_path / "m.tif", 1 + WEST.astype(np.uint8)))
    fields = {"classification:classes": classes}
    item.add_asset("m", pystac.Asset(mask, None, None, pystac.MediaType.COG, ["cloud"], fields))
    mosaic = opened(item)
    found = origins.Origins.of([origins.record(mosaic, view_of(item), mosaic.extent)])
    assert found.cloud_pixels == shapely.area(found.polygons).sum() == WEST.sum()
    assert (found.columns["source"].tolist(), found.columns["date"].tolist()) == (
        ["may"],
        ["2024-05-01"],
    )


@pytest.mark.parametrize("kind", ["polygons", "raster"])
def test_an_exclusion_tied_to_one_source(tmp_path, town, kind):
    paths = [write(tmp_path / f"{year}.tif", town.image) for year in (2023, 2024)]
    area = tmp_path / "west.gpkg"
    gpd.GeoSeries([shapely.box(LEFT, TOP - 640, LEFT + 320, TOP)], crs=CRS).to_file(area)
    area = area if kind == "polygons" else write(tmp_path / "west.tif", WEST.astype(np.uint8))
    np.testing.assert_array_equal(view_of(paths, exclude=f"2024.tif={area}").origin, ~WEST)
    with pytest.raises(tiledroads.InputError, match="no source"):
        opened(paths, exclude=f"2025.tif={area}")


def halves(folder, west, east):
    moved = TRANSFORM @ Affine.translation(320, 0)
    return write(folder / "a.tif", west[..., :320]), write(
        folder / "b.tif", east[..., 320:], transform=moved
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda image: (image * 0.4).astype(np.uint8),
        lambda image: (image * 0.5 + 120).astype(np.uint8),
        lambda image: image.astype(np.uint16) * 9 + 150,
        lambda image: image.astype(np.float32) / 900,
    ],
    ids=["dark", "hazy", "16 bits", "reflectance"],
)
def test_no_step_is_left_between_depths_and_exposures(tmp_path, town, change):
    paths = halves(tmp_path, town.image, change(town.image))
    with rasterio.open(paths[1], "r+") as dataset:
        dataset.update_tags(TIFFTAG_DATETIME="2021:07:04 10:00:00")
    image = view_of(paths).planes[:3].astype(int)
    assert abs((image[..., 320] - image[..., 319]).mean()) < 8
    assert np.corrcoef(image[1, :, 560:].ravel(), town.image[1, :, 560:].ravel())[0, 1] > 0.99
    np.testing.assert_array_equal(image[..., :100], town.image[..., :100])


def test_tiles_of_one_survey_stay_as_they_are(tmp_path, town):
    """Even where the image that they were cut from has a step of its own."""
    image = np.dstack([town.image[..., :320], town.image[..., 320:] // 2])
    np.testing.assert_array_equal(view_of(halves(tmp_path, image, image)).planes[:3], image)


def test_any_box_reads_the_same(tmp_path, town):
    older = halves(tmp_path, town.image // 2, town.image.astype(np.uint16) * 7)
    newer = np.tile(clouded(town.image), (1, 1, 2))
    for sources in ([*older, write(tmp_path / "c.tif", newer)], [tmp_path / "c.tif"]):
        mosaic = opened(sources)
        whole = mosaic.view(mosaic.extent, Stretch())
        for top, left in np.random.default_rng(0).integers(0, (560, 1200), (10, 2)).tolist():
            box = Box(top, left, top + 80, left + 80).moved(*mosaic.extent.corner)
            np.testing.assert_array_equal(mosaic.read(box, Stretch()), whole.cut(box).planes)


def test_lines_and_coverage_know_their_source_and_date(tmp_path, town):
    paths = halves(tmp_path, town.image, town.image)
    with rasterio.open(paths[1], "r+") as dataset:
        dataset.update_tags(TIFFTAG_DATETIME="2021:07:04 10:00:00")
    mosaic = opened(paths)
    records = [
        origins.record(mosaic, mosaic.view(core, Stretch()), core)
        for core in mosaic.extent.split(256)
    ]
    found = origins.Origins.of(records)
    assert shapely.area(found.polygons).tolist() == [320 * 640] * 2
    lines = shapely.linestrings(
        np.add([[(9, 0), (9, 400)], [(9, 300), (9, 641)]], mosaic.extent.corner)
    )
    columns = found.of_lines(lines)
    assert columns["source"].tolist() == ["a.tif", "b.tif"]
    assert columns["date"].tolist() == [None, "2021-07-04"]
