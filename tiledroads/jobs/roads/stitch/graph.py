"""A graph of active nodes, as arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tiledroads.jobs.roads.tiles.nodes import Rows
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm, spans, unit
from tiledroads.kernels.graphs import Chains, trace


@dataclass(frozen=True)
class Graph:
    """Positions and lengths are in working pixels."""

    nodes: Rows
    points: Floats
    """Where the nodes are now."""
    edges: Ints
    is_bridge: Bools
    """Edges drawn straight across a gap, where the ridge gave none."""
    resolution: float
    crossings: Ints = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Pairs of edges that cross with no node, the upper first. Edges may not change after this."""

    @cached_property
    def lengths(self) -> Floats:
        return norm(self.between(*self.edges.T))

    @cached_property
    def degree(self) -> Ints:
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    @cached_property
    def chains(self) -> Chains:
        return trace(self.edges, len(self.nodes))

    @cached_property
    def inferred(self) -> Floats:
        """The share of each edge that lies where the mask shows no road."""
        share = self.mean_of_ends("faint")
        lengths = np.maximum(self.lengths[self.is_bridge], 1)
        share[self.is_bridge] = np.maximum(self.gaps(self.edges[self.is_bridge]), 1) / lengths
        return np.asarray(share)

    @cached_property
    def evidence(self) -> Floats:
        return np.where(self.is_bridge, 0.0, self.mean_of_ends("evidence"))

    def mean_of_ends(self, name: str) -> Floats:
        """For each edge, the mean of a field of its two nodes."""
        values = self.nodes[name].astype(float)
        return np.asarray((values[self.edges[:, 0]] + values[self.edges[:, 1]]) / 2)

    def along_chains(self, distance: float | Floats) -> Ints:
        """The first node at least this far from each chain's start, then from each chain's end."""
        chains = self.chains
        at_head = np.cumsum(np.rint(256 * self.lengths[chains.edge]))  # Exact, so blocks agree.
        at_tail = np.append(0, at_head)[:-1]
        onward, back = np.broadcast_to(np.rint(256 * distance), 2 * len(chains)).reshape(2, -1)
        ahead = np.searchsorted(at_head, at_tail[chains.first] + onward)
        behind = np.searchsorted(at_tail, at_head[chains.last] - back, side="right") - 1
        return np.append(
            chains.head[np.minimum(ahead, chains.last)],
            chains.tail[np.maximum(behind, chains.first)],
        )

    def steps_up_to(self, ends: Ints, nodes: Ints) -> tuple[Ints, Ints]:
        """The steps of `chains` between some of their ends and an inner node of the same chain.

        `ends` are numbered as in the result of `along_chains`. Returns, for each step, its place
        in `ends` and the step itself.
        """
        chains = self.chains
        arriving = np.zeros(len(self.nodes), np.int64)
        arriving[chains.head] = np.arange(len(chains.head))
        chain, is_start = ends % len(chains), ends < len(chains)
        first = np.where(is_start, chains.first[chain], arriving[nodes] + 1)
        last = np.where(is_start, arriving[nodes], chains.last[chain])
        return spans(first, last + 1 - first)

    def directions(self, distance: float) -> Floats:
        """In which each chain leaves its start, and then its end, measured over `distance`."""
        return unit(self.between(self.chains.ends.T.ravel(), self.along_chains(distance)))

    def ends_at_forks(self, forks: Ints) -> Ints:
        """The three ends of chains at each node of degree 3, numbered as by `along_chains`."""
        ends = self.chains.ends.T.ravel()
        by_node = np.argsort(ends, kind="stable")
        return np.asarray(by_node[np.searchsorted(ends[by_node], forks)[:, None] + np.arange(3)])

    def arms_beside(self, links: Ints, distance: float) -> Floats:
        """For chains between two forks, the `directions` of the other two roads at each fork.

        They have the shape (road, fork, link, 2).
        """
        if not len(links):
            return np.empty((2, 2, 0, 2))
        own = np.append(links, links + len(self.chains))
        arms = self.ends_at_forks(self.chains.ends[links].T.ravel())
        others = arms[arms != own[:, None]].reshape(-1, 2).T
        return np.asarray(self.directions(distance)[others].reshape(2, 2, -1, 2))

    def between(self, tails: Ints, heads: Ints) -> Floats:
        return self.points.take(heads, axis=0) - self.points.take(tails, axis=0)

    def gaps(self, pairs: Ints) -> Floats:
        """From mask to mask between pairs of nodes, which lie some way inside it."""
        apart = norm(self.between(*pairs.T))
        return np.asarray(apart - self.nodes["radius"][pairs].sum(axis=1))

    def pixels(self, metres: float) -> float:
        return metres / self.resolution

    def keeping(self, kept: Bools) -> "Graph":
        if kept.all():
            return self
        return replace(
            self, edges=self.edges.compress(kept, axis=0), is_bridge=self.is_bridge[kept]
        )

    def in_reading_order(self) -> "Graph":
        """Once Kruskal is done: neighbours then lie close in memory, which speeds up all else."""
        order = np.argsort(self.edges[:, 0], kind="stable")
        return replace(self, edges=self.edges.take(order, axis=0), is_bridge=self.is_bridge[order])

    def without_chains(self, dropped: Bools) -> "Graph":
        kept = np.ones(len(self.edges), bool)
        kept[self.chains.edge] = ~dropped[self.chains.chain]
        return self.keeping(kept)

    def with_edges(self, edges: Ints, *, are_bridges: bool = False) -> "Graph":
        return replace(
            self,
            edges=np.concatenate([self.edges, np.sort(edges, axis=1)]),
            is_bridge=np.append(self.is_bridge, np.full(len(edges), are_bridges)),
        )

    def moved(self, nodes: Ints, positions: Floats) -> "Graph":
        graph = replace(self, points=self.points.copy())
        graph.points[nodes] = positions
        for unchanged in {"chains", "degree"} & vars(self).keys():
            vars(graph)[unchanged] = vars(self)[unchanged]
        return graph
