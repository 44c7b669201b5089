import numpy as np
import pytest
import rasterio
from flights import attributes, dji, elements, write_photo
from PIL import Image, ImageOps
from pyproj import Geod, Transformer
from rasterio.transform import xy

from tiledroads.geo.rasters.photos import read_photo, time_taken

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
PLACE = -70.65123, -33.44567
SKYDIO = '<drone-skydio:CameraOrientationNED rdf:parseType="Resource">{}</drone-skydio:CameraOrientationNED>'  # noqa: E501
MAKERS = {
    "dji": dji(yaw=30),
    "dji, rolled over": dji(yaw=-150, roll=180),
    "dji, with a range finder": dji(20, 30)
    + attributes("drone-dji", LRFStatus="Normal", LRFTargetDistance=80),
    "parrot": elements("drone-parrot", CameraPitchDegree=-90, CameraYawDegree=30)
    + elements("Camera", AboveGroundAltitude="20971520/262144", Pitch=-90),
    "autel": attributes("Camera", Pitch="0.0", Yaw=30, Roll=0, AboveGroundAltitude=80),
    "skydio": elements("drone-skydio", Pitch=3, Yaw=99, RelativeAltitude=80)
    + SKYDIO.format(elements("drone-skydio", Roll=0, Pitch=-90, Yaw=30)),
}


@pytest.fixture
def read(tmp_path):
    def read(xmp="", position=PLACE, reader=read_photo, **tags):
        image = np.zeros((60, 80, 3), np.uint8)
        with rasterio.open(write_photo(tmp_path / "a.jpg", image, xmp, position, **tags)) as file:
            return reader(file)

    return read


def seen_from_camera(photo, column, row):
    """Bearing and metres to a stored pixel."""
    transform, crs = photo.placement()
    there = Transformer.from_crs(crs, 4326, always_xy=True).transform(
        *xy(transform, row, column, offset="ul")
    )
    return Geod(ellps="WGS84").inv(*PLACE, *there)[::2]


@pytest.mark.parametrize("maker", MAKERS)
def test_each_makers_tags_place_the_picture(read, maker):
    photo = read(MAKERS[maker])
    assert photo.problem(None) is None and photo.pixel_size == pytest.approx(0.125)
    assert seen_from_camera(photo, 40, 0) == pytest.approx((30, 3.75), abs=0.1)
    assert seen_from_camera(photo, 80, 30) == pytest.approx((120, 5), abs=0.1)


def test_a_slight_tilt_moves_the_picture_ahead(read):
    assert seen_from_camera(read(dji(yaw=90, pitch=-80)), 40, 30) == pytest.approx((90, 14.1), 0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_a_viewer_turns_it(tmp_path, orientation):
    image = np.zeros((64, 96, 3), np.uint8)
    image[8:16, 24:32] = 255
    path = write_photo(tmp_path / "a.jpg", image, orientation=orientation)
    with Image.open(path) as stored:
        assert np.allclose(ImageOps.exif_transpose(stored), image, atol=5)
    with rasterio.open(path) as file:
        row, column = np.argwhere(file.read(1) > 128).mean(axis=0) + 0.5
        transform, crs = read_photo(file).placement(0.5)
    assert crs is None and xy(transform, row, column, offset="ul") == (14, 26)


def test_a_resized_picture_has_larger_pixels(read):
    assert read(dji(), ExifImageWidth=160).pixel_size == pytest.approx(0.25)
    assert read(dji(), FocalLengthIn35mmFilm=24).pixel_size == pytest.approx(34.6 / 24)


@pytest.mark.parametrize(
    ("xmp", "tags", "cause"),
    [
        (dji(pitch=-45), {}, "oblique: the camera points 45 degrees"),
        (attributes("Camera", Pitch=0, Roll=40, AboveGroundAltitude=80), {}, "oblique"),
        (dji(height=-4), {}, "a height of -4.0 m"),
        (attributes("drone-dji", RelativeAltitude="1/0"), {}, "no height"),
        (dji(), {"FocalLength": None}, "no focal length"),
        (dji() + attributes("drone-dji", ImageSource="InfraredCamera"), {}, "thermal"),
    ],
)
def test_a_picture_that_cannot_be_used_says_why(read, xmp, tags, cause):
    assert cause in read(xmp, **tags).problem(None)


def test_no_satellite_fix_gives_no_place(read):
    assert read(dji(), position=(0, 0)).placement()[1] is None


def test_the_time_is_the_cameras(read):
    tags = {"DateTimeOriginal": "2026:05:04 09:08:07", "SubsecTimeOriginal": "25"}
    assert read(reader=time_taken, **tags) == "2026-05-04T09:08:07.250000"
    assert read(reader=time_taken, DateTimeOriginal="0000:00:00 00:00:00") is None
    assert read(reader=time_taken, OffsetTimeOriginal="+02:00", **tags).endswith("+02:00")
