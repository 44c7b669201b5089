"""Undeclared no-data: the flat black or white collar round many orthophotos."""

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, bounds

_SIDE = 33
_FRINGE = 3  # Compression smears the collar's edge.
REACH = _SIDE + _FRINGE + 2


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


def _is_flat(image: Bytes) -> Bools:
    return np.asarray((image.min(axis=0) >= 250) | (image.max(axis=0) <= 3))


def _square(side: int) -> Bytes:
    return np.ones((side, side), np.uint8)
