"""Photographs: which way is up, how large a pixel is, and where they were taken.

All of it comes from the EXIF and XMP tags that cameras and drones write.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from pyproj import CRS, Geod
from rasterio import Affine

from tiledroads.geo.crs import WGS84, reproject

MAX_TILT = 15.0
"""Degrees from straight down."""

_LOWEST_M = 3
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_TO_UPRIGHT = {
    2: Affine(-1, 0, 1, 0, 1, 0),
    3: Affine(-1, 0, 1, 0, -1, 1),
    4: Affine(1, 0, 0, 0, -1, 1),
    5: Affine(0, 1, 0, 1, 0, 0),
    6: Affine(0, -1, 1, 1, 0, 0),
    7: Affine(0, -1, 1, -1, 0, 1),
    8: Affine(0, 1, 0, -1, 0, 1),
}
"""For each EXIF orientation, from the stored picture to the one shown, both as a unit square."""
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
"""In each unit of the sensor's resolution."""


@dataclass(frozen=True)
class Photo:
    """What the tags say of a picture that has no georeferencing. None is unknown."""

    shape: tuple[int, int]
    """Rows and columns, as stored."""
    orientation: int
    focal_length: float | None
    """In pixels."""
    height: float | None
    """Metres above the ground, or else above the place of take-off."""
    position: tuple[float, float] | None
    """Longitude and latitude of the camera."""
    heading: float | None
    """Where the top of the upright picture points, in degrees clockwise from north."""
    tilt: float | None
    """Degrees between the camera's axis and straight down."""
    lean: float
    """The part of the tilt that is towards the heading."""
    is_thermal: bool

    @property
    def pixel_size(self) -> float | None:
        """Ground metres in the middle of the picture, on level ground."""
        if not self.focal_length or self.height is None or self.height < _LOWEST_M:
            return None
        return float(self.height / self.focal_length / math.cos(self._lean) ** 1.5)

    @property
    def _lean(self) -> float:
        """In radians. No flat view is true beyond 30 degrees, so the tag is then passed over."""
        return math.radians(self.lean) if abs(self.lean) <= 30 else 0.0

    def problem(self, pixel_size: float | None, max_tilt: float = MAX_TILT) -> str | None:
        """Why it cannot be used, as the end of a sentence about it. `pixel_size` is the user's."""
        if self.is_thermal:
            return "is a thermal picture. Give the colour camera's."
        if self.tilt is not None and self.tilt > max_tilt + 0.5:
            return (
                f"is oblique: the camera points {self.tilt:.0f} degrees from straight down, and "
                f"the limit is {max_tilt:g}. Give pictures taken with the camera pointing down."
            )
        if pixel_size or self.pixel_size:
            return None
        cause = "its tags give no focal length and sensor size"
        if self.height is None:
            cause = "its tags give no height above the ground"
        elif self.height < _LOWEST_M:
            cause = f"its tags give a height of {self.height:.1f} m"
        return f"has no known scale: {cause}. Give --pixel-size in metres."

    def upright(self, pixel_size: float) -> Affine:
        """From stored pixels to metres from the bottom left corner of the picture as shown."""
        rows, columns = self.shape
        height, width = (columns, rows) if self.orientation > 4 else (rows, columns)
        to_metres = Affine(width, 0, 0, 0, -height, height)
        turn = _TO_UPRIGHT.get(self.orientation, Affine.identity())
        unit = _product(to_metres, turn, Affine.scale(1 / columns, 1 / rows))
        return Affine(*(round(value) * pixel_size for value in unit[:6]))

    def placement(self, pixel_size: float | None = None) -> tuple[Affine, CRS | None]:
        """A transform to its UTM zone; or, with no position or heading, `upright` and no CRS."""
        # One with no scale has a `problem`. Any size will do until that is reported.
        upright = self.upright(pixel_size or self.pixel_size or 0.1)
        if self.position is None or self.heading is None:
            return upright, None
        longitude, latitude = self.position
        zone = int((longitude + 180) // 6) % 60 + 1
        crs = CRS.from_epsg((32600 if latitude >= 0 else 32700) + zone)
        ahead = Geod(ellps="WGS84").fwd(longitude, latitude, self.heading, 1)[:2]
        camera, front = reproject(np.array([self.position, ahead]), WGS84, crs)
        east, north = front - camera
        x, y, _ = np.reshape(upright[:], (3, 3)) @ (self.shape[1] / 2, self.shape[0] / 2, 1)
        centred = Affine.translation(-x, (self.height or 0) * math.tan(self._lean) - y)
        on_map = Affine(north, east, camera[0], -east, north, camera[1])
        return _product(on_map, centred, upright), crs


def read_photo(dataset: Any) -> Photo:
    """From the tags of an open dataset, as DJI, Parrot, Autel, Skydio and Pix4D write them."""
    exif, xmp = _exif(dataset), "".join(dataset.tags(ns="xml:XMP").values())
    orientation = int(_number(exif, "Orientation") or 1)
    heading, tilt, lean = _attitude(exif, xmp, is_on_side=orientation > 4)
    has_range = _xmp_text(xmp, "LRFStatus") == "Normal"
    distance = _xmp_number(xmp, "LRFTargetDistance") if has_range else None
    height = _xmp_number(xmp, "AboveGroundAltitude", "RelativeAltitude")
    return Photo(
        dataset.shape,
        orientation if orientation in _TO_UPRIGHT else 1,
        _focal_length(exif, dataset.shape),
        distance * math.cos(math.radians(tilt or 0)) if distance else height,
        _position(exif, xmp),
        None if heading is None else heading % 360,
        tilt,
        lean,
        _xmp_text(xmp, "ImageSource") == "InfraredCamera",
    )


def time_taken(dataset: Any) -> str | None:
    """In ISO 8601, by the camera's clock. It has a UTC offset only if the tags give one."""
    exif = _exif(dataset) if dataset.transform.is_identity else dataset.tags()
    stamps = "EXIF_DateTimeOriginal", "EXIF_DateTime", "TIFFTAG_DATETIME"
    digits = re.findall(r"\d+", next((exif[key] for key in stamps if key in exif), ""))
    fraction = re.match(r"\d*", exif.get("EXIF_SubSecTime_Original", ""))
    offset = re.match(r"([-+]\d\d:\d\d)?", exif.get("EXIF_OffsetTimeOriginal", ""))
    assert fraction and offset  # Both match the empty text.
    try:
        stamp = "{}-{}-{}T{}:{}:{}".format(*digits)
        return datetime.fromisoformat(f"{stamp}.{fraction[0] or 0}{offset[0]}").isoformat()
    except (IndexError, ValueError):  # None, or the zeros of a clock that was never set.
        return None


def _product(*transforms: Affine) -> Affine:
    """The last is applied first. Versions of `affine` differ in their operator for this."""
    matrix = np.linalg.multi_dot([np.reshape(transform[:], (3, 3)) for transform in transforms])
    return Affine(*matrix[:2].ravel().tolist())


def _exif(dataset: Any) -> dict[str, str]:
    """GDAL keeps a TIFF's EXIF tags apart from its others."""
    return {**dataset.tags(), **dataset.tags(ns="EXIF")}


def _numbers(exif: Mapping[str, str], name: str) -> list[float]:
    return [float(text) for text in re.findall(_NUMBER, exif.get(f"EXIF_{name}", ""))]


def _number(exif: Mapping[str, str], name: str) -> float | None:
    return next(iter(_numbers(exif, name)), None)


def _xmp_text(xmp: str, name: str) -> str | None:
    """A property, written as an attribute or an element. Makers give it prefixes of their own."""
    found = re.search(rf"""\b{name}(?:\s*=\s*["']|>)\s*([^"'<\s][^"'<]*)""", xmp)
    return found[1].strip() if found else None


def _xmp_number(xmp: str, *names: str) -> float | None:
    """The first of these properties that holds a number or a fraction."""
    for name in names:
        found = re.fullmatch(rf"({_NUMBER})(?:/({_NUMBER}))?", _xmp_text(xmp, name) or "")
        divisor = float(found[2] or 1) if found else 0
        if found and divisor and math.isfinite(value := float(found[1]) / divisor):
            return value
    return None


def _attitude(
    exif: Mapping[str, str], xmp: str, *, is_on_side: bool
) -> tuple[float | None, float | None, float]:
    """The heading, tilt and lean of `Photo`."""
    skydio = xmp.partition(":CameraOrientationNED")[2]
    yaw, pitch, roll = (
        _xmp_number(skydio, f"drone-skydio:{axis}")
        if skydio
        else _xmp_number(xmp, f"Gimbal{axis}Degree", f"Camera{axis}Degree")
        for axis in ("Yaw", "Pitch", "Roll")
    )
    tilt, lean = None, 0.0
    if pitch is not None:  # A gimbal's pitch is from the horizon, and -90 is straight down.
        tilt, lean = abs(90 + pitch), 90 + pitch
        if yaw is not None and roll and not is_on_side:
            # Pointing down, a roll is a turn. DJI writes some as a yaw and a roll of 180.
            yaw, lean = yaw + roll, lean * math.cos(math.radians(roll))
    elif (pitch := _xmp_number(xmp, "Camera:Pitch")) is not None:  # Pix4D's: 0 is straight down.
        cosines = np.cos(np.radians([pitch, _xmp_number(xmp, "Camera:Roll") or 0]))
        tilt, lean = math.degrees(math.acos(cosines.prod())), pitch
    if yaw is None:
        yaw = _xmp_number(xmp, "Camera:Yaw", "FlightYawDegree", "DroneYawDegree")
    if yaw is None and tilt is not None:
        yaw = _number(exif, "GPSImgDirection")
    return yaw, tilt, lean


def _position(exif: Mapping[str, str], xmp: str) -> tuple[float, float] | None:
    """GDAL gives EXIF's minutes and seconds to six digits, so XMP's degrees come first."""
    longitude = _xmp_number(xmp, "GpsLongitude", "GpsLongtitude", "drone-dji:Longitude")  # Sic.
    latitude = _xmp_number(xmp, "GpsLatitude", "drone-dji:Latitude")
    if longitude is None or latitude is None:
        longitude, latitude = (
            sum(part / 60**power for power, part in enumerate(_numbers(exif, f"GPS{axis}")))
            * (-1 if exif.get(f"EXIF_GPS{axis}Ref", "").upper().startswith(("W", "S")) else 1)
            for axis in ("Longitude", "Latitude")
        )
    has_fix = (longitude or latitude) and abs(longitude) <= 180 and abs(latitude) < 90
    return (longitude, latitude) if has_fix else None


def _focal_length(exif: Mapping[str, str], shape: tuple[int, int]) -> float | None:
    """In the pixels of the file, which may have been resized since it was taken."""
    long, short = max(shape), min(shape)
    # An equivalent lens has the same diagonal. Wider formats are cut from sensors of 4 by 3.
    film_mm = 36 if abs(long / short - 1.5) < 0.05 else 34.6
    rounded = (_number(exif, "FocalLengthIn35mmFilm") or 0) * long / film_mm

    taken = max(_number(exif, "PixelXDimension") or 0, _number(exif, "PixelYDimension") or 0)
    unit = _MILLIMETRES.get(int(_number(exif, "FocalPlaneResolutionUnit") or 2), math.inf)
    per_mm = (_number(exif, "FocalPlaneXResolution") or 0) / unit * long / (taken or long)
    exact = (_number(exif, "FocalLength") or 0) * per_mm
    # Some programs that resize a picture leave the sensor's resolution as it was.
    length = rounded if rounded and not 0.85 < exact / rounded < 1.15 else exact
    return length * max(_number(exif, "DigitalZoomRatio") or 1, 1) if length > 0 else None
