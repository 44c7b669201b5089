"""A surface to draw the town on, in metres, with a height for whatever casts a shadow."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from tiledroads.demo.layout import Places
from tiledroads.kernels.arrays import Bytes, Floats, Ints

Colour = Sequence[float] | Floats

SUN = complex(0.55, 0.835)
"""The direction towards the sun. Rows run south, so this is south-east."""

_FINE = 2  # Colour is drawn at half a metre, so that edges come out as mixed pixels.
_SHIFT = 4  # OpenCV takes fractions of a pixel as this many low bits.


class Canvas:
    def __init__(self, ground: Floats) -> None:
        self.size = len(ground)
        self._colour = cv2.resize(ground.clip(0, 255).astype(np.uint8), None, fx=_FINE, fy=_FINE)
        self.height = np.zeros((self.size, self.size), np.float32)
        self.taken = np.zeros((self.size, self.size), np.uint8)
        """Not zero where a street, a building or water leaves no room for a house or a trunk."""

    def fill(self, outline: Places, colour: Colour) -> None:
        cv2.fillPoly(self._colour, [_fixed(outline, _FINE)], list(colour), shift=_SHIFT)

    def stroke(self, path: Places, width: float, colour: Colour) -> None:
        thickness = max(round(width * _FINE) - 1, 1)  # OpenCV draws about a pixel too wide.
        points = [_fixed(path, _FINE)]
        cv2.polylines(self._colour, points, False, list(colour), thickness, shift=_SHIFT)

    def claim(self, outline: Places, height: float = 0) -> None:
        points = [_fixed(outline, 1)]
        cv2.fillPoly(self.taken, points, [1], shift=_SHIFT)
        cv2.fillPoly(self.height, points, [height], shift=_SHIFT)

    def claim_along(self, path: Places, width: float) -> None:
        cv2.polylines(self.taken, [_fixed(path, 1)], False, [1], round(width), shift=_SHIFT)

    def is_free(self, places: Places) -> bool:
        rows = np.clip(places.imag.astype(int), 0, self.size - 1)
        columns = np.clip(places.real.astype(int), 0, self.size - 1)
        return not self.taken[rows, columns].any()

    def colour(self) -> Floats:
        """(row, column, RGB) at 1 m."""
        pixels = cv2.resize(self._colour, self.height.shape, interpolation=cv2.INTER_AREA)
        return pixels.astype(np.float32)


_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2


def rectangle(centre: complex, heading: complex, length: float, depth: float) -> Places:
    return np.asarray(centre + heading * (length * _CORNERS.real + 1j * depth * _CORNERS.imag))


def noise(size: int, grain: float, rng: Generator) -> Floats:
    """A smooth field with a spread of about 1, in patches about `grain` metres across."""
    cells = int(size / grain) + 2
    coarse = rng.standard_normal((cells, cells), np.float32)
    return np.asarray(cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC), np.float32)


def distance_to(mask: Bytes) -> Floats:
    return np.asarray(cv2.distanceTransform((mask == 0).view(np.uint8), cv2.DIST_L2, 5), np.float32)


def _fixed(places: Places, scale: int) -> Ints:
    """OpenCV's coordinates, which put pixel centres on whole numbers."""
    xy = np.ascontiguousarray(places).view(np.float64).reshape(-1, 2)
    return np.asarray(((xy * scale - 0.5) * 2**_SHIFT).round(), np.int32)
