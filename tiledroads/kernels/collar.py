"""Undeclared no-data: the flat black or white collar round many orthophotos."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Bytes, bounds

_SIDE = 33
_FRINGE = 3  # Compression smears the collar's edge.
REACH = _SIDE + _FRINGE + 2
"""Of `without_collar`."""
_RINGING = 24
"""Levels by which JPEG lifts black, or dims white, within a few pixels of an edge."""
_RINGING_REACH = 16
MOST_FRINGE = 12
SLIVER = 40
MOST_BLOWN_OUT = 200
_NEARLY_WHITE = 190
_RIM, _FADING = 4, 10
"""Pixels round a flat patch, and the levels within which they count as fading into it."""
FIND_REACH = 2 * _SIDE + _RINGING_REACH + SLIVER + MOST_FRINGE + 2


def without_collar(image: Bytes, valid: Bools) -> Bools:
    """`valid`, less the pure black or white that is wider than any road, or lines its border.

    A speck of no-data, such as a dead pixel, is not allowed to break a road.
    """
    probes = (_is_flat(image[:, ::8, ::8].copy()) | ~valid[::8, ::8]).view(np.uint8)
    if not valid.all():
        near, valid = bounds((~valid).view(np.uint8), 4), valid.copy()
        valid[near] |= cv2.boxFilter(valid[near].view(np.uint8), -1, (5, 5), normalize=False) > 20
    if not (suspects := np.asarray(cv2.erode(probes, _square(_SIDE // 8)), np.uint8)).any():
        return valid
    near = bounds(suspects, 2 * REACH, scale=8)
    flat = _is_flat(image[:, *near]) & valid[near]
    if not flat.any():
        return valid
    wide = cv2.morphologyEx((flat | ~valid[near]).view(np.uint8), cv2.MORPH_OPEN, _square(_SIDE))
    is_collar = np.zeros_like(valid)
    is_collar[near] = cv2.dilate(wide * flat, _square(2 * _FRINGE + 1)) > 0
    # The edge of `near` makes flat specks look wide.
    inner = bounds(suspects, REACH, scale=8)
    valid = valid.copy()
    valid[inner] &= ~is_collar[inner]
    return valid


def suspects(image: Bytes, valid: Bytes) -> Bytes:
    """One mark for every 8 pixels each way: where `find` may find something.

    The (band, row, column) image starts on a multiple of 8 pixels of the grid.
    """
    seen = valid[::8, ::8] > 0
    blank = (is_blank(image[:, ::8, ::8].copy()) | ~seen).view(np.uint8)
    near_blank = cv2.dilate(cv2.erode(blank, _square(3)), _square(11))
    return np.asarray(cv2.min(near_blank, cv2.dilate(seen.view(np.uint8), _square(11))), np.uint8)


def may_hold_one(image: Bytes, valid: Bools) -> bool:
    """A quick test on one band. In arrays that fail it, `find` finds only slivers at their rim."""
    blank = is_blank(image[len(image) // 2, None]) | ~valid
    return bool((_opened(blank) & valid).any())


def blown_out(image: Bytes, valid: Bools, found: Bools) -> Bools:
    """The parts of what `find` found that are overexposed ground, such as sand or a roof.

    They are white, at most `MOST_BLOWN_OUT` pixels across, and either lie amid imagery or fade
    into ground that is nearly as bright.
    """
    least, ground = image.min(axis=0), np.zeros_like(found)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((found & (least > 128)).view(np.uint8))
    for label, (left, top, width, height, _) in enumerate(boxes.tolist()[1:], 1):
        if max(width, height) <= MOST_BLOWN_OUT:
            near = np.s_[max(top - 6, 0) : top + height + 6, max(left - 6, 0) : left + width + 6]
            own = labels[near] == label
            ring = (cv2.dilate(own.view(np.uint8), _square(13)) > 0) & ~own
            beside = least[near][ring & valid[near]]
            if valid[near][ring].all() or (beside >= _NEARLY_WHITE).sum() > 0.5 * beside.size:
                ground[near] |= own
    return ground


def saturated(image: Bytes, valid: Bools, found: Bools) -> Bools:
    """The parts of what `find` found that are ground beyond the sensor's range, of any size.

    Bright sand and dark water fade into pure white or black, where a collar ends at a sharp edge.
    So each pixel is judged by the rims within `MOST_BLOWN_OUT` of it. A black collar may fade into
    a dark sea too, so black counts only if it is half as far inside the imagery.
    """
    ground, window = np.zeros_like(found), (2 * (MOST_BLOWN_OUT - _RIM) + 1,) * 2

    def count(mask: Bools) -> NDArray[Any]:
        border = cv2.BORDER_CONSTANT
        return cv2.boxFilter(
            mask.view(np.uint8), cv2.CV_32S, window, normalize=False, borderType=border
        )

    # Each pixel's levels from pure white, and from pure black.
    for away, is_white in ((255 - image.min(axis=0), True), (image.max(axis=0), False)):
        rim = grown(found & (away <= _RINGING), _RIM) & valid & ~found
        if not (fades := rim & (away <= _FADING)).any():
            continue
        if is_white:
            could_be_ground = image.max(axis=0) > _RINGING  # Not a black collar beside it.
        else:
            could_be_ground = (away < 128) & ~grown(~valid, MOST_BLOWN_OUT // 2)
        ground |= could_be_ground & (3 * count(fades) > count(rim))
    return found & ground


def is_blank(image: Bytes) -> Bools:
    """Black or white in all bands, give or take the ringing of JPEG."""
    return _is_flat(image, _RINGING)


def grown(mask: Bools, fringe: int) -> Bools:
    """With `fringe` pixels more on all sides."""
    return np.asarray(cv2.dilate(mask.view(np.uint8), _square(2 * fringe + 1)) > 0)


def find(image: Bytes, valid: Bools) -> Bools:
    """A source's collar, be it smeared by JPEG. It holds `FIND_REACH` pixels inside the arrays."""
    flat = _is_flat(image) & valid
    smeared = is_blank(image) & valid
    if not (loose := _opened(smeared | ~valid) & smeared).any():
        return loose
    wide = _opened(flat | ~valid).view(np.uint8)
    # Next to what is surely no imagery, it is enough that half of the pixels are flat.
    loose &= cv2.dilate(wide, _square(2 * _RINGING_REACH + 1)) > 0
    flats, all_loose = (
        cv2.boxFilter(mask.view(np.uint8), cv2.CV_16U, (17, 17), normalize=False)
        for mask in (loose & flat, loose)
    )
    found = (wide.view(bool) & flat) | (loose & (2 * flats >= all_loose))
    # A slanted collar runs out in a sliver along the edge, too thin to be flat once resampled.
    return np.asarray(found | (grown(found, SLIVER) & grown(~valid, 1) & valid))


def _opened(mask: Bools) -> Bools:
    """The parts that are wider than any road. Nothing is assumed beyond the array's edge."""
    side = _square(_SIDE)
    return np.asarray(
        cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, side, borderValue=0) > 0
    )


def _is_flat(image: Bytes, slack: int = 0) -> Bools:
    """Black or white in all bands."""
    return np.asarray((image.min(axis=0) >= 250 - slack) | (image.max(axis=0) <= 3 + slack))


def _square(side: int) -> Bytes:
    return np.ones((side, side), np.uint8)
