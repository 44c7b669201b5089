"""Undeclared no-data: the flat black or white collar round many orthophotos."""

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes

_SIDE = 33
_FRINGE = 3  # Compression smears the collar's edge.
REACH = _SIDE + _FRINGE + 2


def without_collar(image: Bytes, valid: Bools) -> Bools:
    """`valid`, less the areas of pure black or white that are wider than any road.

    A speck of no-data, such as a dead pixel, is not allowed to break a road.
    """
    if not valid.all():
        valid = valid | (cv2.boxFilter(valid.view(np.uint8), -1, (5, 5), normalize=False) > 20)
    probes = _is_flat(image[:, ::8, ::8]) & valid[::8, ::8]
    if not cv2.erode(probes.view(np.uint8), np.ones((_SIDE // 8,) * 2, np.uint8)).any():
        return valid
    flat = (_is_flat(image) & valid).view(np.uint8)
    cores = cv2.erode(flat, np.ones((_SIDE, _SIDE), np.uint8))
    wider = _SIDE + 2 * _FRINGE
    return np.asarray(valid & (cv2.dilate(cores, np.ones((wider, wider), np.uint8)) == 0))


def _is_flat(image: Bytes) -> Bools:
    return np.asarray((image.min(axis=0) >= 250) | (image.max(axis=0) <= 3))
