"""The straight segments by which the two layers are compared within a block."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from tiledroads.assess.measured import divided, lengths, with_next
from tiledroads.jobs.compare.blocks import Roads, Square
from tiledroads.kernels.arrays import Bools, Floats, Ints, spans

Complex = NDArray[np.complexfloating[Any]]
"""Points or vectors as x + iy, which one multiplication turns."""

_SEGMENT_M = 40.0
_SIMPLIFY_M = 1.0  # Takes out the steps of pixels, which have no true direction.
_MOST_ANGLE = np.radians(30)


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


def halo_for(reach: float) -> float:
    """The metres that a block needs round it, if two drawings of a road can be `reach` apart."""
    # A match can be lost to a rival, so it depends on the neighbours of its neighbours.
    return 2 * (reach + 1.25 * _SEGMENT_M)


def segments_in(square: Square, roads: Roads) -> Segments:
    """The segments of the simplified edges whose middles are in the square or its halo."""
    if not len(ranges := roads.edges.ranges):
        return Segments(*(np.empty(0, kind) for kind in (complex, complex, float, bool, float)))
    lines = roads.lines.part(ranges)
    tolerance = np.minimum(lengths(ranges) / 20, _SIMPLIFY_M)
    kept = np.flatnonzero(_simplified(as_complex(lines.points), lines.tips, tolerance))
    steps = kept[with_next(np.flatnonzero(np.diff(lines.line[kept]) == 0))]
    parts, step = divided(lines.along[steps], _SEGMENT_M)
    start, end = (np.interp(at, lines.along, as_complex(lines.points)) for at in parts.T)
    line = roads.lines.line_at(ranges[:, 0])[lines.line[steps[step, 0]]]
    found = Segments(
        (start + end) / 2, end - start, parts[:, 0], roads.is_path[line], roads.width_m[line]
    )
    away = found.middle - square.centre
    return found[np.flatnonzero(np.maximum(abs(away.real), abs(away.imag)) <= square.reach)]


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


def as_complex(points: Floats) -> Complex:
    """(point, 2) places as x + iy."""
    return np.ascontiguousarray(points).view(complex).ravel()


def _simplified(points: Complex, tips: Ints, tolerance: Floats) -> Bools:
    """Which vertices Douglas and Peucker's method keeps, in lines that run between `tips`.

    All the lines are split together. Shapely would first need an object for each, which takes
    longer than the matching.
    """
    is_kept = np.zeros(len(points), bool)
    is_kept[tips] = True
    first, last = tips.T
    while (has_inner := last - first > 1).any():
        first, last, tolerance = first[has_inner], last[has_inner], tolerance[has_inner]
        counts = last - first - 1
        span, inner = spans(first + 1, counts)
        chord, place = (points[last] - points[first])[span], points[inner] - points[first][span]
        along = (place * chord.conj()).real / (chord.real**2 + chord.imag**2).clip(1e-18)
        off = place - along.clip(0, 1) * chord
        squared = off.real**2 + off.imag**2
        most = np.maximum.reduceat(squared, counts.cumsum() - counts)
        furthest = np.flatnonzero((squared == most[span]) & (most > tolerance**2)[span])
        furthest = furthest[np.diff(span[furthest], prepend=-1) != 0]
        split, middle = span[furthest], inner[furthest]
        is_kept[middle] = True
        first, last = np.append(first[split], middle), np.append(middle, last[split])
        tolerance = np.tile(tolerance[split], 2)
    return is_kept
