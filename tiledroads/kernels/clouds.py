"""Finding opaque cloud and its shadow in red, green and blue, and reading vendors' cloud masks.

Cloud is bright, grey and smooth, but so are snow, salt and white roofs. What sets it apart is its
rim: it fades out over many metres, where they end at sharp edges. Haze has no rim at all, and the
ground shows through it. So each smooth patch is judged by the rims and the ground round it.

The work is done on cells of about 4 m, in whole numbers, so that all tiles agree.
"""

import re
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Bytes, translate

CELL_M = 4
_CORE = 7
"""Side of the smallest cloud, in cells."""
_VOTE = 32
"""Cells each way over which rims and ground are counted."""
_MAJORITY = 16
_GROWTH = 12
_VEIL = 6
_SHADOW_DISTANCE = 64
REACH = _CORE + _VOTE + _MAJORITY + 2 * _GROWTH + 12
SHADOW_REACH = REACH + _SHADOW_DISTANCE
"""In cells."""

_PALE, _BRIGHT, _DARK, _BLACK = 0.55, 0.68, 0.22, 0.1
"""Shares of white."""
_SMOOTH = 0.035
"""The most by which a cloud's pixels stray from their neighbours, as a share of their value."""
_MOST_EDGE, _MOST_EDGE_OF_DROP = 0.075, 0.17
"""How far pixels on a cloud's rim stray from their neighbours: as a share of its brightness, and of
the drop in brightness across the rim."""
_MOST_GROUND = 0.8
"""The brightness of the ground round a cloud, as a share of the cloud's."""
_DETAIL = 5
"""Levels by which a road or a house still stands out under thick haze."""


def cell_side(resolution: float) -> int:
    """Pixels in a cell: a power of two, from 2 to 16."""
    return int(2 ** np.clip(np.round(np.log2(CELL_M / resolution)), 1, 4))


def find_cloud(image: Bytes, valid: Bytes, side: int, white: int) -> Bools | None:
    """Which cells of `side` pixels are opaque cloud, or None if none is.

    `image` is (3, row, column), and starts and ends on cells. `valid` is 0 where there is no
    imagery, and `white` is the value of a white roof.
    """
    fine = _shrunk(image[1], side // 2)
    green = _shrunk(fine, 2)
    is_pale = _eroded(green >= int(_PALE * white), _CORE)
    if not is_pale.any():
        return None
    # Few pale places are smooth too, so a clear scene costs little more than this test.
    most_detail = translate(green, (_SMOOTH * np.arange(256)).astype(np.uint8))
    if not (could_be := is_pale & _eroded(_detail(fine, 2, 2) <= most_detail, _CORE)).any():
        return None
    wanted = _dilated(is_pale, _CORE + 2 * _GROWTH + 2).view(np.uint8)
    cloud = np.zeros(green.shape, bool)
    # Patches that are too far apart to count for each other are judged apart.
    near = _dilated(could_be, 2 * (_VOTE + _CORE) + 1).view(np.uint8)
    for outline in cv2.findContours(near, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        cells = np.s_[top : top + height, left : left + width]
        pixels = tuple(slice(part.start * side, part.stop * side) for part in cells)
        measures = _measures(image[:, *pixels], wanted[cells], side)
        seen = _eroded(valid[pixels][side // 2 :: side, side // 2 :: side] > 0, 3)
        own = cv2.fillPoly(np.zeros(seen.shape, np.uint8), [outline], (1,), offset=(-left, -top))
        cloud[cells] |= _cloud(green[cells], measures, seen, white) & (own > 0)
    return cloud if cloud.any() else None


def _measures(image: Bytes, wanted: Bytes, side: int) -> Bytes:
    """Planes of each wanted cell's red, blue, detail and edges. The other cells are 0."""
    red, green, blue = image
    # Pixels of 2 m have little of the sensor's noise, and those of 1 m show sharp edges.
    details = _detail(green, side, 2), _detail(green, side, min(side, 4))
    measures = np.stack([_shrunk(red, side), _shrunk(blue, side), *details])
    return np.asarray(measures * _eroded(wanted.view(bool), 3))


def _cloud(green: Bytes, measures: Bytes, seen: Bools, white: int) -> Bools:
    red, blue, detail, edges = measures
    least, most = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    # Sand is yellow. Cloud is grey, blue in its own shade, or cream where it is brightest.
    brightest = most.astype(np.float32)
    is_blue_enough = (blue >= 0.95 * brightest) | (
        (blue >= 0.9 * brightest) & (least >= int(0.8 * white))
    )
    is_grey = seen & is_blue_enough & (least >= 0.8 * brightest)
    core = _opened(is_grey & (detail <= _SMOOTH * green) & (least >= _PALE * white), _CORE)
    cloud = _judged(core, green, detail, edges, seen, white) if core.any() else core
    if not cloud.any():
        return cloud
    # Once a cloud is found, its rougher and greyer parts belong to it, and so do small holes.
    wisps = _opened(is_grey & (detail <= 2 * _SMOOTH * green) & (least >= 0.8 * _PALE * white), 3)
    for _ in range(_GROWTH):
        cloud = _dilated(cloud, 3) & wisps
    return ~_dilated(~_dilated(cloud, _CORE + 2), _CORE)


def _judged(
    core: Bools, green: Bytes, detail: Bytes, edges: Bytes, seen: Bools, white: int
) -> Bools:
    """Which cells of the bright, grey and smooth `core` are cloud, by the rims and ground near."""

    def mean(values: Bytes, where: Bools) -> NDArray[Any]:
        return np.asarray(_count(values * where) / np.maximum(_count(where), 1))

    brightness, cores = mean(green, core), _count(core)
    rim = core & ~_eroded(core | ~seen, 3)
    beyond = seen & _dilated(core, 9) & ~_dilated(core, 3)
    edge = mean(np.asarray(cv2.dilate(edges * seen, _square(3)), np.uint8), rim)
    drop = brightness - mean(green, beyond)
    most_of_drop = np.where(cores < _VOTE**2 / 3, 0.8, 1) * _MOST_EDGE_OF_DROP  # Small needs more.
    fades_out = (edge <= _MOST_EDGE * brightness) & (edge <= most_of_drop * drop)
    stands_out = mean(green, seen & ~_dilated(core, 5)) <= _MOST_GROUND * brightness
    is_judged = (_count(rim) >= 2 * _CORE) & (_count(beyond) >= 4 * _CORE)
    # Deep inside a cloud there is no rim to judge by, and nothing shows through.
    shows = (
        _eroded(seen, 3)
        & (detail >= _DETAIL)
        & ~_dilated(green < 0.85 * cv2.dilate(green, _square(9)), 5)
    )
    is_overcast = (cores >= 2 * _VOTE**2) & (_count(shows) <= 0.002 * cores)
    is_overcast &= (brightness >= _BRIGHT * white) & (brightness < 254) & (~is_judged | fades_out)
    likely = core & ((is_judged & fades_out & stands_out) | is_overcast)
    return np.asarray(core & (2 * _count(likely, _MAJORITY) > _count(core, _MAJORITY)))


def _detail(band: Bytes, side: int, across: int) -> Bytes:
    """In each cell, seen as `across` pixels each way, the most that one strays from the next."""
    fine = _shrunk(band, side // across)
    stray = cv2.absdiff(fine, cv2.blur(fine, (3, 3)))
    return np.asarray(
        cv2.dilate(stray, _square(across), anchor=(0, 0))[::across, ::across], np.uint8
    )


def find_doubtful(image: Bytes, valid: Bytes, cloud: Bools | None, side: int, white: int) -> Bools:
    """The cells where another source would do better: a cloud's veil, and deep shadow."""
    brightest = np.max([_shrunk(band, side) for band in image], axis=0)
    brightest[_shrunk((valid > 0) * np.uint8(255), side) < 255] = 255
    shadow = _opened(brightest <= _BLACK * white, 2 * _CORE + 1)
    if cloud is None:
        return _dilated(shadow, _CORE)
    shadow |= _opened(brightest <= _DARK * white, _CORE) & _dilated(
        cloud, 2 * _SHADOW_DISTANCE - _CORE
    )
    return _dilated(shadow, _CORE) | _dilated(cloud, 2 * _VEIL + 1)


def read_mask(
    bands: NDArray[Any], kind: str, classes: tuple[tuple[int, str], ...] = ()
) -> tuple[Bools, Bools]:
    """Where a vendor's (band, row, column) mask marks cloud, and where shadow or thin cloud.

    `classes` are the values and their names, where the vendor lists them.
    """
    first = bands[0].astype(np.int64)
    if kind == "cloud" and classes:
        thin = [value for value, name in classes if re.search("shadow|cirrus|thin|haze", name)]
        named = [(value, name) for value, name in classes if "cloud" in name and value not in thin]
        thick = [value for value, name in named if not re.search("^no|free|clear", name)]
        return np.isin(first, thick), np.isin(first, thin)
    if kind == "udm2":  # Planet: clear, snow, shadow, light haze, heavy haze, cloud, ...
        return bands[5] > 0, (bands[2] > 0) | (bands[4] > 0)
    if kind == "scl":  # Sentinel-2: 3 is shadow, 8 and 9 are cloud, and 10 is cirrus.
        return np.isin(first, (8, 9)), np.isin(first, (3, 10))
    if kind == "qa_pixel":  # Landsat Collection 2: bit 1 is near cloud, 3 cloud and 4 shadow.
        return first & 0b1000 > 0, first & 0b10010 > 0
    if kind == "fmask":  # Harmonized Landsat and Sentinel-2: bit 1 is cloud, 2 near it, 3 shadow.
        return first & 0b10 > 0, first & 0b1100 > 0
    if kind == "udm":  # Planet's older mask: bit 1 is cloud.
        return first & 0b10 > 0, np.zeros(first.shape, bool)
    if kind == "cloud probability":  # In per cent.
        return first >= 60, first >= 30
    return np.asarray(bands[0] >= 0.5), np.zeros(first.shape, bool)


def _shrunk(plane: Bytes, factor: int) -> Bytes:
    """The means of squares of pixels, for a power of two. OpenCV is quickest at halving."""
    for _ in range(factor.bit_length() - 1):
        size = plane.shape[1] // 2, len(plane) // 2
        plane = np.asarray(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), np.uint8)
    return plane


def _count(cells: NDArray[Any], reach: int = _VOTE) -> NDArray[Any]:
    """The sum of the bytes or marks within `reach` cells."""
    window, border = (2 * reach + 1,) * 2, cv2.BORDER_CONSTANT
    return cv2.boxFilter(
        cells.view(np.uint8), cv2.CV_32S, window, normalize=False, borderType=border
    )


def _square(side: int) -> Bytes:
    return np.ones((side, side), np.uint8)


def _dilated(mask: Bools, side: int) -> Bools:
    return np.asarray(cv2.dilate(mask.view(np.uint8), _square(side)) > 0)


def _eroded(mask: Bools, side: int) -> Bools:
    return np.asarray(cv2.erode(mask.view(np.uint8), _square(side), borderValue=0) > 0)


def _opened(mask: Bools, side: int) -> Bools:
    return _dilated(_eroded(mask, side), side)
