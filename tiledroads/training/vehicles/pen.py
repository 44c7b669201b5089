"""Drawing in metres. A place is a complex number: across the picture, plus 1j times down it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bytes, Floats

PIXEL = 0.125
"""Metres. Scenes are kept finer than the detector's grid, so that a turned crop stays sharp."""

Places = NDArray[np.complexfloating[Any, Any]]
_RING = np.exp(2j * np.pi * (np.arange(20) + 0.5) / 20)


def slab(start: float, end: float, width: float, roundness: float = 0) -> Places:
    """An outline along the real axis: a rectangle at `roundness` 0, and an ellipse at 1."""
    along, across = (np.sign(part) * np.abs(part) ** roundness for part in (_RING.real, _RING.imag))
    return np.asarray((start + end + along * (end - start) + 1j * across * width) / 2)


@dataclass(frozen=True)
class Pen:
    """Draws in a frame of its own. What is high leans away from the camera."""

    image: Bytes
    lean: complex = 0
    origin: complex = 0
    heading: complex = 1

    def at(self, place: complex, turn: complex = 1) -> Self:
        return replace(self, origin=self.origin + place * self.heading, heading=self.heading * turn)

    def pixels(self, outline: Places, height: float = 0) -> Floats:
        """(column, row) pairs, with pixel centres on integers as OpenCV has them."""
        places = (self.origin + outline * self.heading + height * self.lean) / PIXEL
        return np.asarray(places.view(float).reshape(-1, 2) - 0.5)

    def fill(self, outline: Places, colour: Any, height: float = 0, foot: Any = None) -> None:
        """With `foot`, an (outline, height) pair, the walls between the two are filled as well."""
        points = self.pixels(outline, height)
        if foot:
            points = np.concatenate([points, self.pixels(*foot)])
        hull = cv2.convexHull((points * 16).astype(np.int32))
        cv2.fillConvexPoly(self.image, hull, (colour * np.ones(3)).tolist(), cv2.LINE_8, 4)

    def line(self, start: complex, end: complex, colour: Any, height: float = 0) -> None:
        ends = self.pixels(np.array([start, end], complex), height)
        first, last = (ends * 16).astype(int).tolist()
        cv2.line(self.image, first, last, (colour * np.ones(3)).tolist(), 1, cv2.LINE_AA, 4)


def any_heading(rng: np.random.Generator) -> complex:
    return complex(np.exp(2j * np.pi * rng.random()))


def grey(rng: np.random.Generator, low: float, high: float, tint: float = 0.03) -> Floats:
    return np.asarray(rng.uniform(low, high) * (1 + rng.normal(0, tint, 3)))


def noise(rng: np.random.Generator, side: int, grain: float) -> Floats:
    """A square of smooth noise, whose blobs are `grain` metres across."""
    cells = rng.standard_normal((int(side * PIXEL / grain) + 2,) * 2, np.float32)
    return np.asarray(cv2.resize(cells, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)
