"""Vehicles as the holes in a road mask: its closing less itself (Li 2008)."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tiledroads.kernels import morphology
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints, trim

LENGTH_M, WIDTH_M, ELONGATION = (2.5, 19.0), (1.3, 3.8), (1.4, 8.0)
_MARK_M, _CLOSING_M, _OPENING_M = 0.2, 1.8, 0.6
"""Radii. The first spans a lane mark and the second a bus; the third removes slivers."""
_VERGE_M = 1.2


@dataclass(frozen=True)
class Holes:
    """Finds vehicles in a mask of the road's colour, whose pixels are `resolution` metres."""

    resolution: float

    @property
    def reach(self) -> int:
        """How many pixels round a tile decide its vehicles."""
        return self._margin + self._longest

    def __call__(self, road: Bytes, valid: Bools) -> Floats:
        """From (row, column) masks to (vehicle, 6): a box of `kernels.boxes`, and a confidence.

        Vehicles within `reach` of the edge may be wrong.
        Confidence is the geometric mean of how well a hole fills its box and of the road round it.
        """
        before, closing, after = self._steps
        road = morphology.apply(road * valid, before)
        holes = morphology.apply(morphology.apply(road, closing) - road, after)
        holes = np.ascontiguousarray(trim(holes * valid, self._margin))
        _, labels, stats, _ = cv2.connectedComponentsWithStats(holes)
        least = 0.5 * LENGTH_M[0] * WIDTH_M[0] / self.resolution**2
        could_be = (stats[:, 2:4].max(axis=1) < self._longest) & (stats[:, 4] >= least)
        boxes = []
        for label in np.flatnonzero(could_be[1:]) + 1:
            left, top, wide, high, _ = stats[label]
            hole = labels[top : top + high, left : left + wide] == label
            box, corner = _box_round(hole), np.add((top, left), self._margin)
            box[:2] += corner
            verge = round(_VERGE_M / self.resolution)
            box[5] = math.sqrt(box[5] * _road_round(hole, road, corner, verge))
            boxes.append(box)
        found = np.reshape(boxes, (-1, 6))
        length, width = found[:, 2:4].T * self.resolution
        limits = (length, LENGTH_M), (width, WIDTH_M), (length / width, ELONGATION)
        return np.asarray(found[np.all([(a <= x) & (x <= b) for x, (a, b) in limits], axis=0)])

    @property
    def _steps(self) -> tuple[list[morphology.Step], ...]:
        mark, closing, opening = (
            max(round(metres / self.resolution), 1) for metres in (_MARK_M, _CLOSING_M, _OPENING_M)
        )
        return [("close", mark)], [("close", closing)], [("open", opening)]

    @property
    def _margin(self) -> int:
        """Pixels along the edge where the morphology would need what lies beyond it."""
        return sum(map(morphology.reach, self._steps))

    @property
    def _longest(self) -> int:
        return math.ceil((LENGTH_M[1] + 1) / self.resolution)


def _road_round(hole: Bools, road: Bytes, corner: Ints, verge: int) -> float:
    """The share of road in a ring, `verge` pixels wide, round a hole cut out at `corner`."""
    hole, (top, left) = np.pad(hole, verge), corner - verge
    ring = (cv2.dilate(hole.view(np.uint8), np.ones((2 * verge + 1,) * 2, np.uint8)) > 0) & ~hole
    return float(road[top:, left:][: len(ring), : ring.shape[1]][ring].mean())


def _box_round(hole: Bools) -> Floats:
    """The least turned rectangle round a hole, and the share of it that the hole fills."""
    (column, row), (first, second), degrees = cv2.minAreaRect(cv2.findNonZero(hole.view(np.uint8)))
    length, width = max(first, second) + 1, min(first, second) + 1
    # Sixteenths add exactly, so every tile puts the centre at the same place.
    centre = np.rint(16 * np.array([row, column])) / 16 + 0.5
    angle = math.radians(degrees + 90 * (second > first))
    return np.array([*centre, length, width, angle, min(hole.sum() / (length * width), 1)])
