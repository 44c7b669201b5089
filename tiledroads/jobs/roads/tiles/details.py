"""What a model says besides the centreline, packed into one plane of bytes on the working grid.

Each is a logit in sixteenths, with 128 for 0. In every square of 4 x 4 pixels, the four even ones
hold the surface at 2 m, and the four odd ones hold the values of AT_4M.
"""

import cv2
import numpy as np
from scipy.special import expit

from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.shape_model import surface_of

AT_4M = {"deck": (1, 1), "upper": (1, 3), "motorway": (3, 1), "unpaved": (3, 3)}
_NEAREST = ((0, 0), (0, 4), (4, 0), (4, 4))
_FARTHEST_KERB = 11
"""From a centreline's band, in pixels of 2 m. Paving further off is a yard or a car park."""


def packed(details: Bytes) -> Bytes:
    """From the `details` of a `Prediction` to a plane of four times their side."""
    plane = np.zeros(np.multiply(details.shape[1:], 4), np.uint8)
    plane[::2, ::2] = surface_of(details)
    for values, (row, column) in zip(details[4:], AT_4M.values(), strict=True):
        plane[row::4, column::4] = values
    return plane


def surface(plane: Bytes, is_road: Bytes) -> Bytes:
    """1 where the ground is road surface. `is_road` is the band round the centrelines."""
    square = np.ones((2 * _FARTHEST_KERB + 1,) * 2, np.uint8)
    logits = plane[::2, ::2] * cv2.dilate(np.ascontiguousarray(is_road[::2, ::2]), square)
    doubled = cv2.resize(logits, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR_EXACT)
    return np.asarray((doubled > 128).view(np.uint8))


def at_points(plane: Bytes, points: Floats) -> dict[str, Floats]:
    """The probabilities at (row, column) points of the plane: the highest of the nearest four."""
    rows, columns = (np.rint(points / 4).astype(np.int64) * 4).T
    result = {}
    for name, (row, column) in AT_4M.items():
        nearest = [plane[rows + row - up, columns + column - back] for up, back in _NEAREST]
        result[name] = expit((np.max(nearest, axis=0) - 128.0) / 16)
    return result
