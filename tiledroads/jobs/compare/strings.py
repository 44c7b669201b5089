"""Lines as plain arrays, on which one number names any place."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from tiledroads.assess.lines import Lines
from tiledroads.kernels.arrays import Floats, Ints, norm, spans

BATCH = 100_000
_GAP_M = 1.0


@dataclass(frozen=True)
class Strings:
    """Lines in a plane in metres, laid end to end with gaps between.

    A *measure* is a distance along them all, and a *range* is two measures on one line.
    """

    points: Floats
    along: Floats
    """The measure of each point."""
    line: Ints
    """The line of each point, from 0 up with none skipped."""

    @classmethod
    def of(cls, points: Floats, line: Ints) -> Self:
        steps = np.where(np.diff(line) == 0, norm(np.diff(points, axis=0)), _GAP_M)
        return cls(points, np.append(0.0, steps.cumsum())[: len(points)], line)

    @cached_property
    def tips(self) -> Ints:
        """The first and the last point of each line."""
        return first_and_last(self.line)

    @property
    def ranges(self) -> Floats:
        return self.along[self.tips]

    def line_at(self, measures: Floats) -> Ints:
        return self.line[self.along.searchsorted(measures, "right") - 1]

    def at(self, measures: Floats) -> Floats:
        before = self.along.searchsorted(measures, "right") - 1
        after = np.minimum(before + 1, len(self.along) - 1)
        step = np.maximum(self.along[after] - self.along[before], 1e-12)
        share = ((measures - self.along[before]) / step)[..., None]
        return np.asarray(self.points[before] + share * (self.points[after] - self.points[before]))

    def measures_in(self, ranges: Floats) -> tuple[Floats, Ints]:
        """The ends of each range with the vertices between them, and the range of each."""
        first = self.along.searchsorted(ranges[:, 0], "right") - 1
        last = np.maximum(self.along.searchsorted(ranges[:, 1], "left"), first + 1)
        owner, vertex = spans(first, last - first + 1)
        return self.along.take(vertex, mode="clip").clip(*ranges[owner].T), owner

    def cut(self, ranges: Floats) -> tuple[Floats, Ints]:
        measures, owner = self.measures_in(ranges)
        return self.at(measures), owner


def linestrings(points: Floats, owner: Ints) -> Lines:
    return np.asarray(shapely.linestrings(points, indices=owner) if len(owner) else [], object)


def first_and_last(group: Ints) -> Ints:
    """The (group, 2) indices at which each run of equal, non-negative numbers starts and ends."""
    first = np.flatnonzero(np.diff(group, prepend=-1))
    return np.column_stack([first, np.append(first, len(group))[1:] - 1])


def with_next(indices: Ints) -> Ints:
    return np.column_stack([indices, indices + 1])


def lengths(ranges: Floats) -> Floats:
    return ranges[:, 1] - ranges[:, 0]


def divided(ranges: Floats, longest: float, most: int | None = None) -> tuple[Floats, Ints]:
    """The ranges in up to `most` equal parts, and the range of each part."""
    counts = np.ceil(lengths(ranges) / longest).astype(np.int64).clip(1, most)
    owner, part = spans(np.zeros_like(counts), counts)
    share = with_next(part) / counts[owner, None]
    return (1 - share) * ranges[owner, :1] + share * ranges[owner, 1:], owner


def batches(count: int) -> list[slice]:
    """At least one, so that an empty result still has its shape."""
    return [slice(start, start + BATCH) for start in range(0, max(count, 1), BATCH)]
