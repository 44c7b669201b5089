"""Short straight pieces of the edges, and the pairs of them that run side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from tiledroads.jobs.compare.strings import (
    Strings,
    batches,
    divided,
    lengths,
    linestrings,
    with_next,
)
from tiledroads.kernels.arrays import Floats, Ints

Complex = NDArray[np.complexfloating[Any]]

_LONGEST_M = 40.0
_SIMPLIFY_M = 1.0  # Takes out the steps of pixels, which have no true direction.
_MOST_ANGLE = np.radians(30)
_AT_ONCE = 20_000


@dataclass(frozen=True)
class Segments:
    """In order along the edges."""

    middle: Complex
    step: Complex
    """From the start to the end."""
    start: Floats
    """The measure of the start."""
    edge: Ints

    @classmethod
    def of(cls, strings: Strings, ranges: Floats) -> Self:
        parts = [_segments(strings, ranges[batch], batch.start) for batch in batches(len(ranges))]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.edge)


class Pairs(NamedTuple):
    """Segments `mine` as seen from `theirs`, which lie on the x axis with their middles at 0."""

    mine: Ints
    theirs: Ints
    middle: Complex
    step: Complex
    half: Floats
    """Half the length of theirs."""


def side_by_side(mine: Segments, theirs: Segments, reach: float) -> Iterator[Pairs]:
    """Batches of the pairs that are near to parallel, and may be within `reach` of each other."""
    if not len(mine) or not len(theirs):
        return
    targets, order = tree_of(theirs.middle), tree_of(mine.middle).indices
    radius = np.hypot(_LONGEST_M, reach + _LONGEST_M / 4)
    for first in range(0, len(mine), _AT_ONCE):
        batch = order[first : first + _AT_ONCE]  # In the tree's order, these lie together.
        near = tree_of(mine.middle[batch]).sparse_distance_matrix(
            targets, radius, output_type="ndarray"
        )
        one, other = batch[near["i"]], near["j"]
        axis = theirs.step[other]
        length = np.abs(axis).clip(1e-9)
        turn = axis.conj() / length
        middle, step = (mine.middle[one] - theirs.middle[other]) * turn, mine.step[one] * turn
        keep = abs(step.imag) < np.tan(_MOST_ANGLE) * abs(step.real)
        keep &= abs(middle.imag) <= reach + abs(step.imag) / 2
        yield Pairs(one[keep], other[keep], middle[keep], step[keep], length[keep] / 2)


def tree_of(points: Complex) -> KDTree:
    return KDTree(as_xy(points), balanced_tree=False, compact_nodes=False)


def as_xy(points: Complex) -> Floats:
    return np.ascontiguousarray(points).view(float).reshape(-1, 2)


def _segments(strings: Strings, ranges: Floats, first: int) -> tuple[NDArray[Any], ...]:
    measures, edge = strings.measures_in(ranges)
    # As a third coordinate, the measures of the vertices come through the simplification.
    lines = linestrings(np.column_stack([strings.at(measures), measures]), edge)
    tolerance = np.minimum(lengths(ranges) / 20, _SIMPLIFY_M)
    simple = shapely.simplify(lines, tolerance, preserve_topology=False)
    points, edge = shapely.get_coordinates(simple, include_z=True, return_index=True)
    steps = np.flatnonzero(np.diff(edge) == 0)
    parts, step = divided(points[:, 2][with_next(steps)], _LONGEST_M)
    start, end = (strings.at(parts) @ [1, 1j]).T
    return (start + end) / 2, end - start, parts[:, 0].copy(), edge[steps[step]] + first
