"""What a model says besides the centreline, packed into one plane of bytes on the working grid.

Each is a logit in sixteenths, with 128 for 0. In every square of 4 x 4 pixels, the four even ones
hold the surface at 2 m, and the four odd ones hold the values of AT_4M. The others hold the image's
red (on even rows) and blue (on odd rows) at 2 m, since the model sees colours only relatively.
"""

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bytes, Floats, expit
from tiledroads.kernels.shape_model import surface_of

AT_4M = {"deck": (1, 1), "upper": (1, 3), "motorway": (3, 1), "unpaved": (3, 3)}
_NEAREST = ((0, 0), (0, 4), (4, 0), (4, 4))
_AROUND = np.array([[[0, -8, 8, 0, 0]], [[0, 0, 0, -8, 8]]])
_FARTHEST_KERB = 11
"""From a centreline's band, in pixels of 2 m. Paving further off is a yard or a car park."""
EARTH_LEVELS = 22
"""Red less blue, out of 255, from which a road is more likely earth than asphalt or concrete."""
SAND_LEVEL = 200
"""A road brighter than this may as well be sand as concrete."""
WIDEST_TRACK_PX = 10


def packed(details: Bytes, red: Bytes, blue: Bytes) -> Bytes:
    """From a `Prediction`'s details, and bands of four times their side, to a plane like those."""
    plane = np.zeros(np.multiply(details.shape[1:], 4), np.uint8)
    plane[::2, ::2] = surface_of(details)
    plane[::2, 1::2], plane[1::2, ::2] = red[::2, ::2], blue[::2, ::2]
    for values, (row, column) in zip(details[4:], AT_4M.values(), strict=True):
        plane[row::4, column::4] = values
    return plane


def surface(plane: Bytes, is_road: Bytes) -> Bytes:
    """1 where the ground is road surface. `is_road` is the band round the centrelines."""
    square = np.ones((2 * _FARTHEST_KERB + 1,) * 2, np.uint8)
    logits = plane[::2, ::2] * cv2.dilate(np.ascontiguousarray(is_road[::2, ::2]), square)
    doubled = cv2.resize(logits, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR_EXACT)
    return np.asarray((doubled > 128).view(np.uint8))


def at_points(plane: Bytes, points: Floats, widths: Floats) -> dict[str, Floats]:
    """The probabilities at (row, column) points of the plane: the highest of the nearest four.

    `widths` are those of the roads there, in pixels.
    """
    rows, columns = (np.rint(points / 4).astype(np.int64) * 4).T
    result = {}
    for name, (row, column) in AT_4M.items():
        nearest = [plane[rows + row - up, columns + column - back] for up, back in _NEAREST]
        result[name] = expit((np.max(nearest, axis=0) - 128.0) / 16)
    result["unpaved"] = np.maximum(result["unpaved"], _unpaved_by_colour(plane, points, widths))
    return result


def _unpaved_by_colour(plane: Bytes, points: Floats, widths: Floats) -> Floats:
    """Bare earth is yellow, brown or red. A wide road of that colour is more often just dusty."""
    rows, columns = (np.floor(points / 2 + 0.25).astype(np.int64) * 2).T[..., None] + _AROUND
    red, blue = plane[rows, columns + 1].astype(float), plane[rows + 1, columns]
    earth = expit(((red - blue)[:, 0] - EARTH_LEVELS) / 5)
    is_hidden = red[:, 0] < red[:, 1:].mean(axis=1) + 8  # Bare trees over a road are brown too.
    earth = np.where(is_hidden, np.minimum(earth, 0.3), earth)
    is_mute = (red == blue).all(axis=1) | (red[:, 0] > SAND_LEVEL)  # Grey imagery, or sand.
    earth = np.where(is_mute, np.maximum(earth, 0.5), earth)
    return np.asarray(earth * np.interp(widths / WIDEST_TRACK_PX, [0.9, 1.2], [1, 0.25]))
