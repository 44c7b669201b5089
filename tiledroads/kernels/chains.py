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
    start, place, in_rings = _walk_back(tail, passes)
    if len(in_rings):
        nodes, rings = np.unique(edges[in_rings // 2], return_inverse=True)
        passes[nodes[np.unique(components(rings, len(nodes)), return_index=True)[1]]] = False
        start, place, _ = _walk_back(tail, passes)

    forward = np.flatnonzero(start < start[steps ^ 1])
    sizes = np.bincount(start[forward], minlength=len(steps))
    forward[(np.cumsum(sizes) - sizes)[start[forward]] + place[forward]] = forward.copy()
    opens = place[forward] == 0
    first = np.flatnonzero(opens)
    last = np.append(first, len(forward))[1:] - 1
    return Chains(forward // 2, tail[forward], head[forward], np.cumsum(opens) - 1, first, last)


def _walk_back(tail: Ints, passes: Bools) -> tuple[Ints, Ints, Ints]:
    """Each step's first step and distance from it, by pointer jumping; and those that have none."""
    steps = np.arange(len(tail))
    # Of the two steps that leave a node, the sum less one gives the other.
    leaving = np.bincount(tail, steps, len(passes)).astype(np.int64)
    follows = passes[tail]
    start, place = np.where(follows, (leaving[tail] - steps) ^ 1, steps), follows.astype(np.int64)
    moving = np.flatnonzero(follows[start])
    while len(moving):
        back = start[moving]
        place[moving] += place[back]
        start[moving] = further = start[back]
        if (goes_on := follows[further]).all():
            break
        moving = moving[goes_on]
    return start, place, moving
