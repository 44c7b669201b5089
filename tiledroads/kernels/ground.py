"""Telling the ground from what stands on it, in a grid of the lowest laser echoes."""

import cv2
import numpy as np
from scipy import ndimage

from tiledroads.kernels.arrays import Bools, Floats

_FAR = np.float32(1e9)
_PIT_M = 1.5
_PIT_CELLS = 15
_ROUGHNESS_M, _SLOPE, _MOST_STEP_M = 0.15, 0.15, 1.8


def bare_ground(lowest: Floats, cell: float, window: float) -> Bools:
    """Which cells are ground, by a progressive morphological filter (Pingel et al. 2013).

    `lowest` is in metres, and NaN where there was no echo. `cell` is the side of a cell, and
    `window` that of the widest building, in metres. The surface is opened with ever larger squares.
    A hill loses a little at each step, but an object loses all of its height at one.
    """
    for _ in range(3):  # One pit can hide a shallower one beside it.
        lowest = np.where(_pits(lowest), np.nan, lowest)
    is_ground = np.isfinite(lowest)
    surface = np.where(is_ground, lowest, _FAR).astype(np.float32)
    is_void, before = ~is_ground, surface
    for radius in range(1, max(round(window / cell / 2), 1) + 1):
        square = np.ones((2 * radius + 1,) * 2, np.uint8)
        floors = cv2.erode(surface, square)
        # Only windows centred on data count: one that barely touches it would lie on a roof.
        floors[is_void] = -_FAR
        opened = np.asarray(cv2.dilate(floors, square), np.float32)
        step = min(_ROUGHNESS_M + _SLOPE * radius * cell, _MOST_STEP_M)
        is_ground &= before - opened <= step
        before = opened
    return np.asarray(is_ground)


def _pits(lowest: Floats) -> Bools:
    """False echoes from far below the ground: cells that nearly none nearby comes close to."""
    surface = np.where(np.isfinite(lowest), lowest, _FAR).astype(np.float32)
    near = cv2.erode(surface, np.ones((3, 3), np.uint8))
    is_pit = np.isfinite(lowest) & (surface == near)
    padded = np.pad(surface, _PIT_CELLS // 2, constant_values=_FAR)
    around = np.lib.stride_tricks.sliding_window_view(padded, (_PIT_CELLS,) * 2)[is_pit]
    fourth = np.partition(around.reshape(len(around), _PIT_CELLS**2), 3, axis=1)[:, 3]
    is_pit[is_pit] = (fourth < _FAR) & (fourth - surface[is_pit] > _PIT_M)
    return np.asarray(is_pit)


def from_nearest(planes: Floats, reach: float) -> Floats:
    """(plane, row, column) values with each NaN taken from the nearest cell within `reach`."""
    if (is_void := np.isnan(planes[0])).all():
        return planes
    distances, nearest = ndimage.distance_transform_edt(is_void, return_indices=True)
    return np.where(distances <= reach, planes[:, *nearest], np.float32(np.nan))
