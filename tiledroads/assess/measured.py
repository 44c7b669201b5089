"""Linear referencing: lines as plain arrays, on which one number names any place.

All the lines of a layer are laid end to end, with a gap between each and the next. A *measure* is
a distance in metres along them, and a *range* is two measures on one line. So cutting a line, or
giving part of it a status, needs no new geometry.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from tiledroads.kernels.arrays import Bools, Floats, Ints, norm, spans

Lines = NDArray[Any]
"""Shapely LineStrings."""

BATCH = 25_000
_GAP_M = 1.0
_INDEXED_M = 500.0  # A long diagonal's bounding box would meet most of the network.
_MOST_PIECES = 100  # On the far side of the globe, the plane makes any line huge.


class HasMeasures(Protocol):
    """Lines that can say where a measure is, whether they are in memory or not."""

    def at(self, measures: Floats) -> Floats: ...

    def cut(self, ranges: Floats) -> tuple[Floats, Ints]: ...


@dataclass(frozen=True)
class MeasuredLines:
    """Lines in a plane in metres."""

    points: Floats
    """(vertex, 2) x and y."""
    along: Floats
    """The measure of each vertex."""
    line: Ints
    """The line of each vertex, from 0 up with none skipped."""

    @classmethod
    def of(cls, points: Floats, line: Ints, after: "MeasuredLines | None" = None) -> Self:
        """Measure the lines, from 0 or else on from the end of the lines that they come `after`."""
        start = 0.0 if after is None else after.along[-1] + _GAP_M
        steps = np.where(np.diff(line) == 0, norm(np.diff(points, axis=0)), _GAP_M)
        return cls(points, np.append(start, steps).cumsum()[: len(points)], line)

    @property
    def count(self) -> int:
        return int(self.line[-1]) + 1 if len(self.line) else 0

    @cached_property
    def tips(self) -> Ints:
        """(line, 2): the first and the last vertex of each line."""
        return first_and_last(self.line)

    @property
    def ranges(self) -> Floats:
        """(line, 2): the range of each whole line."""
        return self.along[self.tips]

    def line_at(self, measures: Floats) -> Ints:
        return self.line[self.along.searchsorted(measures, "right") - 1]

    def holds(self, measures: Floats) -> Bools:
        """Which measures are on one of these lines, which may be only some of a layer."""
        return np.asarray(self.ranges.ravel().searchsorted(measures) % 2 == 1)

    def at(self, measures: Floats) -> Floats:
        """The x and y of each measure, along a new last axis."""
        before = self.along.searchsorted(measures, "right") - 1
        after = np.minimum(before + 1, len(self.along) - 1)
        step = np.maximum(self.along[after] - self.along[before], 1e-12)
        share = ((measures - self.along[before]) / step)[..., None]
        start = self.points.take(before, axis=0)
        return np.asarray(start + share * (self.points.take(after, axis=0) - start))

    def direction_at(self, measures: Floats, reach: float = 1.0) -> NDArray[Any]:
        """The way that the line runs within `reach` of each measure, as x + iy of length 1."""
        limits = self.along[self.tips[self.line_at(measures)]]
        around = (measures[:, None] + [-reach, reach]).clip(limits[:, :1], limits[:, 1:])
        before, after = (self.at(around) @ [1, 1j]).T
        return np.asarray(np.exp(1j * np.angle(after - before)))

    def cut(self, ranges: Floats) -> tuple[Floats, Ints]:
        """The vertices of each range, ends included, and the range that each belongs to."""
        part = self.part(ranges)
        return part.points, part.line

    def some(self, lines: Ints) -> "MeasuredLines":
        """These whole lines, in order, with the measures that they have here."""
        first, last = self.tips[lines].T
        line, vertex = spans(first, last - first + 1)
        points = self.points.take(vertex, axis=0)
        return MeasuredLines(points, self.along[vertex], line.astype(np.int32))

    def part(self, ranges: Floats) -> "MeasuredLines":
        """A line for each range, with the measures that it has here."""
        first = self.along.searchsorted(ranges[:, 0], "right") - 1
        last = np.maximum(self.along.searchsorted(ranges[:, 1], "left"), first + 1)
        owner, vertex = spans(first, last - first + 1)
        points = self.points.take(vertex, axis=0, mode="clip")
        along, tips = self.along.take(vertex, mode="clip"), first_and_last(owner)
        is_between = along[tips] != ranges  # Most ranges end at vertices.
        tips, ends = tips[is_between], ranges[is_between]
        points[tips], along[tips] = self.at(ends), ends
        return MeasuredLines(points, along, owner)


class LineIndex:
    """Finds where some ranges of `lines` come near to points or cross lines. It gives measures."""

    def __init__(self, lines: MeasuredLines, ranges: Floats | None = None) -> None:
        whole = lines.ranges if ranges is None else ranges
        self._ranges = pieces = divided(whole, _INDEXED_M, _MOST_PIECES)[0]
        parts = [linestrings(*lines.cut(pieces[batch])) for batch in batches(len(pieces))]
        self._pieces = np.concatenate(parts)
        self._tree = shapely.STRtree(self._pieces)

    def near(self, points: Floats, reach: float) -> tuple[Ints, Floats]:
        """Pairs of a point and the nearest place on a line within `reach` of it."""
        places = np.asarray(shapely.points(points))
        point, piece = self._tree.query(places, "dwithin", reach)
        return point, self._measure(piece, places[point])

    def crossings(self, other: "LineIndex") -> tuple[Floats, Floats]:
        """Where the lines meet those of `other`: the measures on these, and on those."""
        theirs, mine = self._tree.query(other._pieces, "intersects")
        if other is self:
            mine, theirs = mine[mine < theirs], theirs[mine < theirs]
        met = shapely.intersection(self._pieces[mine], other._pieces[theirs])
        parts, pair = shapely.get_parts(met, return_index=True)
        is_point = (shapely.get_dimensions(parts) == 0) & ~shapely.is_empty(parts)
        places, pair = parts[is_point], pair[is_point]
        return self._measure(mine[pair], places), other._measure(theirs[pair], places)

    def _measure(self, piece: Ints, places: Lines) -> Floats:
        start, end = self._ranges[piece].T
        along = shapely.line_locate_point(self._pieces[piece], places)
        return np.asarray(np.minimum(start + along, end))


def ranges_near(lines: HasMeasures, ranges: Floats, points: Floats, reach: float = 1.0) -> Floats:
    """The parts of `ranges` that may be within `reach` of the points: all that an index needs."""
    if not len(points):
        return ranges[:0]
    tree, found = KDTree(points, balanced_tree=False), []
    for batch in batches(len(ranges)):
        pieces = divided(ranges[batch], _INDEXED_M, _MOST_PIECES)[0]
        furthest = reach + lengths(pieces) / 2
        middles = lines.at(pieces.mean(axis=1))
        distance = tree.query(middles, distance_upper_bound=furthest.max(initial=0))[0]
        found.append(pieces[distance <= furthest])
    return np.concatenate(found)


def linestrings(points: Floats, owner: Ints) -> Lines:
    """Shapely lines from what `MeasuredLines.cut` gives."""
    return np.asarray(shapely.linestrings(points, indices=owner) if len(owner) else [], object)


def first_and_last(group: Ints) -> Ints:
    """The (group, 2) indices at which each run of equal numbers starts and ends."""
    if not len(group):
        return np.empty((0, 2), np.int64)
    bounds = np.concatenate([[0], np.flatnonzero(group[1:] != group[:-1]) + 1, [len(group)]])
    return np.column_stack([bounds[:-1], bounds[1:] - 1])


def with_next(indices: Ints) -> Ints:
    """(index, 2): each index, and the one after it."""
    return np.column_stack([indices, indices + 1])


def lengths(ranges: Floats) -> Floats:
    return ranges[:, 1] - ranges[:, 0]


def divided(ranges: Floats, longest: float, most: int | Ints | None = None) -> tuple[Floats, Ints]:
    """The ranges in equal parts of at most `longest` (but no more than `most` parts), and
    the range of each part."""
    counts = np.ceil(lengths(ranges) / longest).astype(np.int64).clip(1, most)
    owner, part = spans(np.zeros_like(counts), counts)
    share = with_next(part) / counts[owner, None]
    return (1 - share) * ranges[owner, :1] + share * ranges[owner, 1:], owner


def batches(count: int) -> list[slice]:
    """Slices that cover `count` items. There is at least one, so that no result lacks a shape."""
    return [slice(start, start + BATCH) for start in range(0, max(count, 1), BATCH)]
