"""The whole scene's graph of active nodes, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tiledroads.jobs.roads.tile import Records
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm
from tiledroads.kernels.chains import Chains, trace


@dataclass(frozen=True)
class Graph:
    """Positions and lengths are in working pixels. Edges stay in Kruskal's order."""

    nodes: Records
    edges: Ints
    is_bridge: Bools
    """Edges drawn straight across a gap, where the ridge gave none."""
    resolution: float

    @cached_property
    def points(self) -> Floats:
        return np.ascontiguousarray(self.nodes["position"], float)

    @cached_property
    def lengths(self) -> Floats:
        return norm(self.points[self.edges[:, 0]] - self.points[self.edges[:, 1]])

    @cached_property
    def degree(self) -> Ints:
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    @cached_property
    def chains(self) -> Chains:
        return trace(self.edges, len(self.nodes))

    @cached_property
    def inferred(self) -> Floats:
        """The share of each edge that lies where the mask shows no road."""
        return np.where(self.is_bridge, 1.0, self.nodes["faint"][self.edges].mean(axis=1))

    @cached_property
    def evidence(self) -> Floats:
        return np.where(self.is_bridge, 0.0, self.nodes["evidence"][self.edges].mean(axis=1))

    def pixels(self, metres: float) -> float:
        return metres / self.resolution

    def keeping(self, kept: Bools) -> "Graph":
        if kept.all():
            return self
        return replace(self, edges=self.edges[kept], is_bridge=self.is_bridge[kept])

    def without_chains(self, dropped: Bools) -> "Graph":
        kept = np.ones(len(self.edges), bool)
        kept[self.chains.edge] = ~dropped[self.chains.chain]
        return self.keeping(kept)

    def with_bridges(self, bridges: Ints) -> "Graph":
        return replace(
            self,
            edges=np.concatenate([self.edges, bridges]),
            is_bridge=np.append(self.is_bridge, np.ones(len(bridges), bool)),
        )

    def moved(self, nodes: Ints, positions: Floats) -> "Graph":
        records = self.nodes.copy()
        records["position"][nodes] = positions
        return replace(self, nodes=records)
