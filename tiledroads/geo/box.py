"""Rectangles of pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tiledroads.kernels.arrays import Bools, Floats, Ints


class Box(NamedTuple):
    """Rows `top` up to `bottom` and columns `left` up to `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def corner(self) -> tuple[int, int]:
        return self.top, self.left

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    def holds(self, positions: Floats | Ints) -> Bools:
        """Which (row, column) positions lie in it."""
        rows, columns = positions.T
        within_rows = (rows >= self.top) & (rows < self.bottom)
        return np.asarray(within_rows & (columns >= self.left) & (columns < self.right))

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def moved(self, down: int, right: int) -> "Box":
        return Box(self.top + down, self.left + right, self.bottom + down, self.right + right)

    def __and__(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def __or__(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def snapped(self, side: int) -> "Box":
        """Grown to the next multiples of `side`."""
        top, left, bottom, right = self
        return Box(
            top - top % side, left - left % side, bottom + -bottom % side, right + -right % side
        )

    def split(self, side: int) -> Iterator["Box"]:
        """Squares from this box's corner on, in reading order; the last ones are cut short."""
        for top in range(self.top, self.bottom, side):
            for left in range(self.left, self.right, side):
                yield Box(top, left, top + side, left + side) & self

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Where this box lies in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )
