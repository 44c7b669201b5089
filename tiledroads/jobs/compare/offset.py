"""The local offset between imagery and map.

Two parallel segments say how far apart the layers are across the road, and nothing along it. So
each pair votes for a line of shifts, and in each neighbourhood the shift with most votes wins. A
mean would be pulled aside by a parallel road that only one layer has.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from tiledroads.jobs.compare.segments import Complex, Segments, as_xy, side_by_side, tree_of
from tiledroads.jobs.compare.strings import batches
from tiledroads.kernels.arrays import Floats, Ints

_CELL_M = 250.0
_NEIGHBOURHOOD_M = 250.0  # The sigma of a Gaussian.
_DIRECTIONS = 32
_MOST_STEPS = 20
_AGREEMENT_M = 1.5
_SCENE_WEIGHT_M = 200.0  # The whole scene's vote counts as this much road nearby.
_RELUCTANCE = 0.01  # The share of its votes that a shift loses for each metre of its length.
_CELLS_AT_ONCE = 2000


@dataclass(frozen=True)
class Offset:
    """What to add to a place in NEW to reach the same place in EXISTING."""

    places: Complex
    shifts: Complex

    @classmethod
    def between(cls, new: Segments, existing: Segments, most: float) -> Self:
        if not (most and len(new) and len(existing)):
            return cls(np.zeros(1, complex), np.zeros(1, complex))
        cell, corners = pd.factorize(np.floor(as_xy(new.middle) / _CELL_M) @ [1, 1j])
        places = (corners + 0.5 + 0.5j) * _CELL_M
        steps = min(int(np.ceil(most)), _MOST_STEPS)
        bins = np.linspace(-most, most, 2 * steps + 1)
        shifts = (bins + 1j * bins[:, None]).ravel()
        shifts = shifts[abs(shifts) <= most]
        votes, support = _votes(new, existing, cell, bins), _support(bins, shifts)

        overall = votes.sum(axis=0) @ support
        overall *= _SCENE_WEIGHT_M / max(overall.max(), _SCENE_WEIGHT_M)
        keenness = 1 - _RELUCTANCE * abs(shifts) * min(_MOST_STEPS / most, 1)
        tree, best = tree_of(places), []
        for first in range(0, len(places), _CELLS_AT_ONCE):
            near = tree_of(places[first : first + _CELLS_AT_ONCE]).sparse_distance_matrix(
                tree, 2.5 * _NEIGHBOURHOOD_M, output_type="ndarray"
            )
            weight = _bell(near["v"] / _NEIGHBOURHOOD_M)
            shape = near["i"].max() + 1, len(places)
            nearby = (csr_array((weight, (near["i"], near["j"])), shape) @ votes).toarray()
            best.append(((nearby @ support + overall + 1e-3) * keenness).argmax(axis=1))
        return cls(places, shifts[np.concatenate(best)])

    def at(self, points: Complex) -> Complex:
        tree, found = tree_of(self.places), []
        neighbours = list(range(1, min(len(self.places), 4) + 1))
        for batch in batches(len(points)):
            distance, cell = tree.query(as_xy(points[batch]), neighbours)
            weight = 1 / (distance**2 + (_CELL_M / 4) ** 2)
            found.append((weight * self.shifts[cell]).sum(axis=1) / weight.sum(axis=1))
        return np.concatenate(found)

    def moved(self, points: Floats) -> Floats:
        return points + as_xy(self.at(points @ np.array([1, 1j])))

    @property
    def median_m(self) -> float:
        return float(np.median(abs(self.shifts)))


def _votes(new: Segments, existing: Segments, cell: Ints, bins: Floats) -> csr_array:
    """Metres of road in each cell, by direction and by the distance across to a parallel road."""
    shape = cell.max() + 1, _DIRECTIONS * len(bins)
    parts = [csr_array(shape, dtype=np.float32).tocoo()]
    for pairs in side_by_side(new, existing, bins[-1]):
        along, half = pairs.middle.real, abs(pairs.step.real) / 2
        low, high = np.maximum(along - half, -pairs.half), np.minimum(along + half, pairs.half)
        across = pairs.middle.imag + ((low + high) / 2 - along) * pairs.step.imag / pairs.step.real
        angle = np.angle(existing.step[pairs.theirs]) / np.pi
        turns, direction = np.divmod(np.rint(angle * _DIRECTIONS).astype(int), _DIRECTIONS)
        across *= np.where(turns % 2, 1, -1)  # Left is right on a line drawn the other way.
        place = np.rint((across - bins[0]) / (bins[1] - bins[0])).astype(int)
        keep = (high > low) & (place >= 0) & (place < len(bins))
        where = cell[pairs.mine[keep]], (direction * len(bins) + place)[keep]
        parts.append(csr_array(((high - low)[keep].astype(np.float32), where), shape).tocoo())
    metres, row, column = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("data", "row", "col")
    )
    return csr_array((metres, (row, column)), shape)


def _support(bins: Floats, shifts: Complex) -> Floats:
    """How well each kind of vote agrees with each shift."""
    across = (shifts * np.exp(-1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)[:, None]).imag
    miss = across[:, None] - bins[:, None]
    return _bell(miss / max(_AGREEMENT_M, bins[1] - bins[0])).reshape(-1, len(shifts))


def _bell(sigmas: Floats) -> Floats:
    # The far tail would be denormal numbers, which are very slow to multiply.
    return np.where(abs(sigmas) < 4, np.exp(-np.minimum(sigmas**2, 16) / 2), 0).astype(np.float32)
