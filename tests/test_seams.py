"""Fill never hides imagery or looks like a road, and roads cross narrow seams."""

import cv2
import numpy as np
import pytest
from rasterio import Affine
from scenes import TRANSFORM, draw, write

import tiledroads
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import SceneOptions


def opened(named, **options):
    return Mosaic.open(named, SceneOptions(**options), 1.0, screen=True)


def whole(mosaic):
    return mosaic.read(mosaic.extent, Stretch())


def strip(angle, width, side=640):
    rows, columns = np.mgrid[:side, :side] - side / 2
    return np.abs(rows * np.cos(angle) + columns * np.sin(angle)) < width / 2


@pytest.mark.parametrize("nodata", [0, None])
@pytest.mark.parametrize(("degrees", "width"), [(0, 1), (90, 4), (30, 4), (45, 7), (88, 2)])
def test_a_seam_is_painted_over_with_the_ground_beside_it(tmp_path, town, degrees, width, nodata):
    seam = strip(np.radians(degrees), width)
    planes = whole(opened(write(tmp_path / "a.tif", town.image.clip(1) * ~seam, nodata=nodata)))
    inner = np.s_[:, 30:-30, 30:-30]
    assert planes[inner][3].all()
    assert np.abs(planes[:3] - town.image.astype(int))[inner][:, seam[inner[1:]]].mean() < 20


def test_a_road_crosses_gaps_between_sheets_but_not_a_wide_one(tmp_path):
    road = draw([[(0, 100), (400, 160)]])
    for gap, pieces in ((1, 1), (8, 1), (30, 2)):
        west = write(tmp_path / "a.tif", road[:, : 200 - gap])
        east = write(
            tmp_path / "b.tif", road[:, 200:], transform=TRANSFORM @ Affine.translation(200, 0)
        )
        assert len(tiledroads.extract([west, east], evidence="mask").edges) == pieces


def test_a_narrow_excluded_strip_stays_excluded(tmp_path, town_file):
    seam = strip(0, 4)
    mosaic = opened(town_file, exclude=write(tmp_path / "x.tif", seam.astype(np.uint8)))
    np.testing.assert_array_equal(whole(mosaic)[3], ~seam)


def slanted_sheets(folder, image, colour, *, quality=None):
    """Two files whose collars lie over each other's imagery, from a sliver to a wide corner."""
    rows, columns = np.mgrid[:640, :640]
    is_west = columns < 320 + rows / 12
    for name, own, part in (("a", is_west, np.s_[:376]), ("b", ~is_west, np.s_[318:])):
        sheet = np.where(own, image, colour).astype(image.dtype)[..., part]
        if quality:
            data = cv2.imencode(
                ".jpg", sheet.transpose(1, 2, 0), [cv2.IMWRITE_JPEG_QUALITY, quality]
            )
            sheet = cv2.imdecode(data[1], 1).transpose(2, 0, 1)
        place = TRANSFORM @ Affine.translation(part.start or 0, 0)
        write(folder / f"{name}.tif", sheet, transform=place)
    return np.abs(columns - 320 - rows / 12) < 12


@pytest.mark.parametrize("quality", [None, 75])
@pytest.mark.parametrize("colour", [0, 255])
def test_collars_leave_no_line_between_sheets(tmp_path, town, colour, quality):
    seam = slanted_sheets(tmp_path, town.image, colour, quality=quality)[20:-20]
    planes = whole(opened(tmp_path))[:, 20:-20]
    assert planes[3][seam].mean() > 0.99
    assert (np.abs(planes[1] - town.image[1, 20:-20].astype(int))[seam] > 60).mean() < 0.02


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_collars_hide_nothing_from_the_class_jobs(tmp_path, town, dtype):
    image = town.image.clip(10).astype(dtype)
    slanted_sheets(tmp_path, image, 0)
    mosaic = Mosaic.open(tmp_path, SceneOptions(), None)
    np.testing.assert_array_equal(mosaic.values(mosaic.extent)[:3], image)


def test_any_box_reads_the_same(tmp_path, town):
    slanted_sheets(tmp_path, town.image * ~strip(0.4, 3), 255, quality=70)
    mosaic = opened(tmp_path)
    expected, rng = whole(mosaic), np.random.default_rng(0)
    for top, left in rng.integers(0, 540, (25, 2)).tolist():
        box = Box(top, left, top + 100, left + 100).moved(*mosaic.extent.corner)
        np.testing.assert_array_equal(
            mosaic.read(box, Stretch()), expected[:, *box.within(mosaic.extent)]
        )
