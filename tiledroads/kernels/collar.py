"""Undeclared no-data: the flat black or white collar round many orthophotos."""

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes

_SIDE = 33
_FRINGE = 3  # Compression smears the collar's edge.
REACH = _SIDE + _FRINGE + 2


def without_collar(image: Bytes, valid: Bools) -> Bools:
    """`valid`, less the pure black or white that is wider than any road, or lines its border.

    A speck of no-data, such as a dead pixel, is not allowed to break a road.
    """
    probes = (_is_flat(image[:, ::8, ::8]) | ~valid[::8, ::8]).view(np.uint8)
    if not valid.all():
        valid = valid | (cv2.boxFilter(valid.view(np.uint8), -1, (5, 5), normalize=False) > 20)
    if not cv2.erode(probes, _square(_SIDE // 8)).any():
        return valid
    flat = _is_flat(image) & valid
    if not flat.any():
        return valid
    wide = cv2.morphologyEx((flat | ~valid).view(np.uint8), cv2.MORPH_OPEN, _square(_SIDE))
    return np.asarray(valid & (cv2.dilate(wide * flat, _square(2 * _FRINGE + 1)) == 0))


def _is_flat(image: Bytes) -> Bools:
    return np.asarray((image.min(axis=0) >= 250) | (image.max(axis=0) <= 3))


def _square(side: int) -> Bytes:
    return np.ones((side, side), np.uint8)
