"""The two layers in square blocks, and the straight segments that are compared within a block.

What a segment matches depends only on what is near it. So a block, with a halo round it, is one
task for the engine, and the result is the same for any size of block.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from tiledroads.assess.measured import (
    MeasuredLines,
    batches,
    divided,
    first_and_last,
    lengths,
    linestrings,
    with_next,
)
from tiledroads.engine.run import Engine
from tiledroads.kernels.arrays import Bools, Floats, Ints

Complex = NDArray[np.complexfloating[Any]]
"""Points or vectors as x + iy, which one multiplication turns."""
Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_M = 4000.0
"""A multiple of the offset's cells, and at least `_PIECE_M` and two halos."""
_PIECE_M = 500.0
_MOST_PIECES = 10_000
_TASKS_AT_ONCE = 32
_SEGMENT_M = 40.0
_SIMPLIFY_M = 1.0  # Takes out the steps of pixels, which have no true direction.
_MOST_ANGLE = np.radians(30)


class Roads(NamedTuple):
    """Some edges of one layer, in order, with what matching needs to know of each."""

    lines: MeasuredLines
    ranges: Floats
    is_path: Bools
    """Whether it is a footway or the like, which cars cannot use."""
    width_m: Floats
    """0 if it is not known."""


@dataclass(frozen=True)
class Segments:
    """Straight pieces of up to 40 m, in order along the edges."""

    middle: Complex
    step: Complex
    """From the start to the end."""
    start: Floats
    """The measure of the start."""
    is_path: Bools
    width_m: Floats

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Any) -> "Segments":
        return Segments(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass(frozen=True)
class Block:
    """A square, and the whole edges of each layer that come near it."""

    corner: complex
    side: float
    halo: float
    new: Roads
    existing: Roads

    @property
    def centre(self) -> complex:
        return self.corner + self.side * (0.5 + 0.5j)

    @property
    def reach(self) -> float:
        """Metres from the centre to the outside of the halo."""
        return self.side / 2 + self.halo

    def segments(self) -> tuple[Segments, Segments]:
        """Those of NEW and of EXISTING that are in the block or its halo."""
        new, existing = (
            found[(abs(as_xy(found.middle - self.centre)) <= self.reach).all(axis=1)]
            for found in map(_segments, (self.new, self.existing))
        )
        return new, existing

    def owns(self, segments: Segments) -> Bools:
        """Which have their middle in this block. Each segment has one owner."""
        return np.asarray(_corners(as_xy(segments.middle), self.side) == self.corner)


class Blocks:
    """All the blocks that hold roads, and the engine that works on them."""

    def __init__(self, new: Roads, existing: Roads, reach: float, engine: Engine) -> None:
        """`reach` is how far apart, in metres, two drawings of one road can be."""
        # A match can be lost to a rival, so it depends on the neighbours of its neighbours.
        self._halo = 2 * (reach + 1.25 * _SEGMENT_M)
        self._layers, self._engine = (new, existing), engine
        self._members = [_edges_by_block(roads, self._halo) for roads in self._layers]

    def __iter__(self) -> Iterator[Block]:
        corners = {*self._members[0], *self._members[1]}
        for corner in sorted(corners, key=lambda corner: (corner.real, corner.imag)):
            new, existing = (
                _some(roads, members.get(corner, np.empty(0, int)))
                for roads, members in zip(self._layers, self._members, strict=True)
            )
            yield Block(corner, BLOCK_M, self._halo, new, existing)

    def map(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        return self.each(function, self)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Run on the engine, a few items at a time, so that they are never all in memory."""
        waiting = iter(items)
        while some := list(islice(waiting, _TASKS_AT_ONCE)):
            yield from self._engine.each(function, some)


class Pairs(NamedTuple):
    """Segments `mine` as seen from `theirs`, which lie on the x axis with their middles at 0."""

    mine: Ints
    theirs: Ints
    middle: Complex
    step: Complex
    half: Floats
    """Half the length of theirs."""


def parallel_pairs(new: Segments, existing: Segments, reach: float) -> tuple[Ints, Ints]:
    """The indices of the pairs that are near to parallel, and may be within `reach` metres.

    A road never pairs with a mapped path: a footway must not hide the road beside it.
    """
    radius = np.hypot(_SEGMENT_M, reach + _SEGMENT_M / 4)
    near = tree_of(new.middle).sparse_distance_matrix(
        tree_of(existing.middle), radius, output_type="ndarray"
    )
    one, other = near["i"], near["j"]
    turn = new.step[one] * existing.step[other].conj()
    keep = abs(turn.imag) < np.tan(_MOST_ANGLE) * abs(turn.real)
    one, other = one[keep], other[keep]
    keep = new.is_path[one] | ~existing.is_path[other]
    return one[keep], other[keep]


def side_by_side(mine: Segments, theirs: Segments, one: Ints, other: Ints, reach: float) -> Pairs:
    """Those of the pairs (`one` of mine, `other` of theirs) that are within `reach` sideways."""
    length = np.abs(theirs.step).clip(1e-9)
    turn = (theirs.step.conj() / length)[other]
    middle, step = (mine.middle[one] - theirs.middle[other]) * turn, mine.step[one] * turn
    keep = np.flatnonzero(abs(middle.imag) <= reach + abs(step.imag) / 2)
    return Pairs(one[keep], other[keep], middle[keep], step[keep], length[other[keep]] / 2)


def tree_of(points: Complex) -> KDTree:
    return KDTree(as_xy(points), balanced_tree=False, compact_nodes=False)


def as_xy(points: Complex) -> Floats:
    """The same points as a (point, 2) array."""
    return np.ascontiguousarray(points).view(float).reshape(-1, 2)


def _corners(points: Floats, side: float) -> Complex:
    return np.asarray((np.floor(points / side) * side + 0.0).view(complex).ravel())


def _edges_by_block(roads: Roads, halo: float) -> dict[complex, Ints]:
    """The edges that may reach each block or its halo, by the block's corner."""
    found: dict[complex, list[Ints]] = {}
    for batch in batches(len(roads.ranges)):
        pieces, edge = divided(roads.ranges[batch], _PIECE_M, _MOST_PIECES)
        middles = roads.lines.at(pieces.mean(axis=1))
        reach = np.minimum(lengths(pieces), _PIECE_M)[:, None] / 2 + halo
        sides = (-1, -1), (-1, 1), (1, -1), (1, 1)
        corner = np.concatenate([_corners(middles + reach * side, BLOCK_M) for side in sides])
        code, corners = pd.factorize(corner)
        keys = np.sort(pd.unique((code << 32) + np.tile(edge + batch.start, len(sides))))
        for first, last in first_and_last(keys >> 32).tolist():
            edges = (keys[first : last + 1] % 2**32).astype(np.int32)
            found.setdefault(complex(corners[keys[first] >> 32]), []).append(edges)
    return {corner: np.concatenate(edges) for corner, edges in found.items()}


def _some(roads: Roads, edges: Ints) -> Roads:
    ranges = roads.ranges[edges]
    return Roads(roads.lines.part(ranges), ranges, roads.is_path[edges], roads.width_m[edges])


def _segments(roads: Roads) -> Segments:
    """`roads` has a line for each edge."""
    lines = roads.lines
    # As a third coordinate, the measures of the vertices come through the simplification.
    whole = linestrings(np.column_stack([lines.points, lines.along]), lines.line)
    tolerance = np.minimum(lengths(roads.ranges) / 20, _SIMPLIFY_M)
    simple = shapely.simplify(whole, tolerance, preserve_topology=False)
    points, edge = shapely.get_coordinates(simple, include_z=True, return_index=True)
    steps = np.flatnonzero(np.diff(edge) == 0)
    parts, step = divided(points[:, 2][with_next(steps)], _SEGMENT_M)
    start, end = lines.at(parts).view(complex).reshape(-1, 2).T
    edge = edge[steps[step]]
    return Segments(
        (start + end) / 2, end - start, parts[:, 0], roads.is_path[edge], roads.width_m[edge]
    )
