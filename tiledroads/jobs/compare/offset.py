"""The local offset between imagery and map.

Two parallel segments say how far apart the layers are across the road, and nothing along it. So
each pair votes for a line of shifts, and in each neighbourhood the shift with most votes wins. A
mean would be pulled aside by a parallel road that only one layer has.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack
from scipy.spatial import KDTree

from tiledroads.assess.measured import batches
from tiledroads.jobs.compare.blocks import Block, Blocks, Square, run_tasks
from tiledroads.jobs.compare.segments import (
    Complex,
    as_complex,
    as_xy,
    parallel_pairs,
    segments_in,
    side_by_side,
    tree_of,
)
from tiledroads.kernels.arrays import Floats, Ints

_CELL_M = 250.0
_NEIGHBOURHOOD_M = 250.0  # The sigma of a Gaussian.
_DIRECTIONS = 32
_MOST_STEPS = 20
_AGREEMENT_M = 1.5
_SCENE_WEIGHT_M = 200.0  # The whole scene's vote counts as this much road nearby.
_RELUCTANCE = 0.01  # The share of its votes that a shift loses for each metre of its length.
_CELLS_AT_ONCE = 250
_ROUGH_M = _CELL_M / 2
_BLEND_M = 3 * _CELL_M


@dataclass(frozen=True)
class Offset:
    """What to add to a place in NEW to reach the same place in EXISTING. Points are x + iy."""

    places: Complex
    """The centres of the cells that hold roads of NEW."""
    shifts: Complex
    """Metres, for each cell."""

    @classmethod
    def between(cls, blocks: Blocks, most: float) -> Self:
        """Estimate it, up to `most` metres."""
        bins = np.linspace(-most, most, 2 * min(int(np.ceil(most)), _MOST_STEPS) + 1)
        counted = list(run_tasks(blocks.engine, partial(_votes, bins=bins), blocks)) if most else []
        if not sum(len(places) for places, _ in counted):
            return cls(np.zeros(1, complex), np.zeros(1, complex))
        places = np.concatenate([places for places, _ in counted])
        votes = csr_array(vstack([votes for _, votes in counted]))
        del counted
        shifts = (bins + 1j * bins[:, None]).ravel()
        shifts = shifts[abs(shifts) <= most]
        support = _support(bins, shifts)
        overall = votes.sum(axis=0) @ support
        overall *= _SCENE_WEIGHT_M / max(overall.max(), _SCENE_WEIGHT_M)
        keenness = 1 - _RELUCTANCE * abs(shifts) * min(_MOST_STEPS / most, 1)
        tree = tree_of(places)

        def votes_around(first: int) -> csr_array:
            near = tree_of(places[first : first + _CELLS_AT_ONCE]).sparse_distance_matrix(
                tree, 2.5 * _NEIGHBOURHOOD_M, output_type="ndarray"
            )
            weight, shape = _bell(near["v"] / _NEIGHBOURHOOD_M), (near["i"].max() + 1, len(places))
            return csr_array((weight, (near["i"], near["j"])), shape) @ votes

        choose = partial(_winners, support=support, overall=overall, keenness=keenness)
        best = run_tasks(
            blocks.engine, choose, map(votes_around, range(0, len(places), _CELLS_AT_ONCE))
        )
        order = np.argsort(places)  # Then nothing shows which block a cell came from.
        return cls(places[order], shifts[np.concatenate(list(best))][order])

    def at(self, points: Complex) -> Complex:
        """The shift at each point, blended from the nearest cells."""
        neighbours, found = list(range(1, min(len(self.places), 4) + 1)), []
        for batch in batches(len(points)):
            distance, cell = self._tree.query(as_xy(points[batch]), neighbours)
            weight = 1 / (distance**2 + (_CELL_M / 4) ** 2)
            weight[:, 1:] *= distance[:, 1:] < _BLEND_M
            found.append((weight * self.shifts[cell]).sum(axis=1) / weight.sum(axis=1))
        return np.concatenate(found)

    def roughly_at(self, points: Complex) -> Complex:
        """As `at`, but faster for many points: those that are close together share a shift."""
        code, cells = pd.factorize(as_complex(np.floor(as_xy(points) / _ROUGH_M)))
        return np.asarray(self.at((cells + 0.5 + 0.5j) * _ROUGH_M)[code])

    def moved(self, points: Floats, sign: int = 1) -> Floats:
        """(point, 2) places in NEW as places in EXISTING, or with a `sign` of -1 the other way."""
        return points + sign * as_xy(self.at(points @ np.array([1, 1j])))

    def around(self, square: Square) -> "Offset":
        """The same, but good only in and near this block, and small enough to send with it."""
        centre, reach = as_xy(np.array([square.centre]))[0], square.reach + _BLEND_M
        cells = self._tree.query_ball_point(centre, reach, p=np.inf, return_sorted=True) or [0]
        return Offset(self.places[cells], self.shifts[cells])

    @property
    def median_m(self) -> float:
        return float(np.median(abs(self.shifts)))

    @cached_property
    def _tree(self) -> KDTree:
        return tree_of(self.places)


def _votes(block: Block, bins: Floats) -> tuple[Complex, csr_array]:
    """The block's cells, and a row of votes for each.

    A row holds metres of road, by direction and by the distance across to a parallel road.
    """
    new, existing = (segments_in(block.square, roads) for roads in (block.new, block.existing))
    new = new[block.square.owns(as_xy(new.middle))]
    cell, corners = pd.factorize(np.floor(as_xy(new.middle) / _CELL_M) @ [1, 1j])
    pairs = side_by_side(new, existing, *parallel_pairs(new, existing, bins[-1]), bins[-1])
    along, half = pairs.middle.real, abs(pairs.step.real) / 2
    low, high = np.maximum(along - half, -pairs.half), np.minimum(along + half, pairs.half)
    across = pairs.middle.imag + ((low + high) / 2 - along) * pairs.step.imag / pairs.step.real
    angle = np.angle(existing.step[pairs.theirs]) / np.pi
    turns, direction = np.divmod(np.rint(angle * _DIRECTIONS).astype(int), _DIRECTIONS)
    across *= np.where(turns % 2, 1, -1)  # Left is right on a line drawn the other way.
    place = np.rint((across - bins[0]) / (bins[1] - bins[0])).astype(int)
    keep = (high > low) & (place >= 0) & (place < len(bins))
    where = cell[pairs.mine[keep]], (direction * len(bins) + place)[keep]
    shape = len(corners), _DIRECTIONS * len(bins)
    # Whole sixteenths of a metre add up to the same in any order.
    metres = (np.rint(16 * (high - low)[keep]) / 16).astype(np.float32)
    return (corners + 0.5 + 0.5j) * _CELL_M, csr_array((metres, where), shape)


def _winners(votes: csr_array, support: Floats, overall: Floats, keenness: Floats) -> Ints:
    """The index of the best shift for each row of votes."""
    kinds = np.unique(votes.indices)
    scores = votes[:, kinds].toarray() @ support[kinds] + overall + 1e-3
    return np.asarray((scores * keenness).argmax(axis=1))


def _support(bins: Floats, shifts: Complex) -> Floats:
    """How well each kind of vote agrees with each shift."""
    across = (shifts * np.exp(-1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)[:, None]).imag
    miss = across[:, None] - bins[:, None]
    return _bell(miss / max(_AGREEMENT_M, bins[1] - bins[0])).reshape(-1, len(shifts))


def _bell(sigmas: Floats) -> Floats:
    # The far tail would be denormal numbers, which are very slow to multiply.
    return np.where(abs(sigmas) < 4, np.exp(-np.minimum(sigmas**2, 16) / 2), 0).astype(np.float32)
