"""Chains: the runs of edges between the junctions and dead ends of a graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Floats, Ints, sum_by
from tiledroads.kernels.graphs import components


@dataclass(frozen=True)
class Chains:
    """Every edge once, as a step from `tail` to `head`, in order along chain after chain."""

    edge: Ints
    tail: Ints
    head: Ints
    chain: Ints
    first: Ints
    """Each chain's first step."""
    last: Ints

    def __len__(self) -> int:
        return len(self.first)

    @property
    def ends(self) -> Ints:
        return np.column_stack([self.tail[self.first], self.head[self.last]])

    def total(self, per_edge: NDArray[Any]) -> Floats:
        return sum_by(self.chain, per_edge[self.edge], len(self))

    def vertices(self) -> tuple[Ints, Ints]:
        """The nodes along all chains, both ends included, and the chain of each."""
        return (
            np.insert(self.head, self.first, self.tail[self.first]),
            np.insert(self.chain, self.first, self.chain[self.first]),
        )


def trace(edges: Ints, count: int, stops: Bools | None = None) -> Chains:
    """Split a graph into chains, also at `stops`. A ring with no end starts at its lowest node."""
    tail, head = edges.ravel(), edges[:, ::-1].ravel()  # Step s and step s ^ 1 are opposites.
    steps = np.arange(len(tail))
    degree = np.bincount(tail, minlength=count)
    passes = degree == 2 if stops is None else (degree == 2) & ~stops
    component = components(edges, count)
    lowest = np.unique(component, return_index=True)[1]
    passes[lowest[np.bincount(component, ~passes) == 0]] = False

    # Of the two steps that leave a node, the sum less one gives the other.
    leaving = np.bincount(tail, steps, count).astype(np.int64)
    start = np.where(passes[tail], (leaving[tail] - steps) ^ 1, steps)
    place = (start != steps).astype(np.int64)
    while ((further := start[start]) != start).any():
        place, start = place + place[start], further

    forward = np.flatnonzero(start < start[steps ^ 1])
    forward = forward[np.argsort(start[forward] * len(steps) + place[forward])]
    opens = place[forward] == 0
    first = np.flatnonzero(opens)
    last = np.append(first, len(forward))[1:] - 1
    return Chains(forward // 2, tail[forward], head[forward], np.cumsum(opens) - 1, first, last)
