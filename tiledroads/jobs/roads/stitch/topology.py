"""The whole network without its geometry: a few numbers for each piece of chain."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.kernels.arrays import Bools, Floats, Ints, sum_by
from tiledroads.kernels.graphs import Chains, components, parallel_keys, trace

SHORTEST_ISLAND_M = 50.0


@dataclass(frozen=True)
class Topology:
    """A piece is a whole edge of the network, or a part of one that crosses between blocks."""

    starts: Ints
    """Where each block's pieces begin."""
    is_whole: Bools
    is_part: Bools
    joined: Chains
    """Of the parts, in their order."""
    is_reversed: Bools
    """For each step of `joined`."""
    ends: Ints
    """Of the edges: the whole pieces, and then the joined ones."""
    keys: Ints
    component: Ints
    """Of each node, numbered from the largest."""
    places: Floats
    """Of the nodes that `ends` refers to."""
    degree: Ints

    @classmethod
    def of(cls, blocks: Iterable[Arrays], *, with_islands: bool) -> Self:
        blocks = list(blocks)
        sizes = [len(block["seen_m"]) for block in blocks]

        def column(name: str) -> Floats:
            return np.concatenate([block[name] for block in blocks])

        ids, first, ends = np.unique(column("ends"), return_index=True, return_inverse=True)
        places = column("end_positions").reshape(-1, 2)[first]
        kept = np.ones(len(ends), bool)
        if not with_islands:
            kept = _mainland(ends, len(ids), *map(column, ("seen_m", "is_sure", "leaves")))
        degree = np.bincount(ends[kept].ravel(), minlength=len(ids))
        is_part = kept & (degree[ends] == 2).any(axis=1)
        joints, parts = np.unique(ends[is_part], return_inverse=True)
        joined = trace(parts, len(joints), stops=degree[joints] != 2)
        is_whole = kept & ~is_part
        ends = np.concatenate([ends[is_whole], joints[joined.ends]])
        is_node = np.zeros(len(ids), bool)
        is_node[ends] = True
        ends = (np.cumsum(is_node) - 1)[ends]
        return cls(
            np.cumsum([0, *sizes]),
            is_whole,
            is_part,
            joined,
            joined.tail != parts[joined.edge, 0],
            ends,
            parallel_keys(ends),
            _by_size(components(ends, int(is_node.sum()))),
            places[is_node],
            degree[is_node],
        )


def _mainland(ends: Ints, count: int, seen_m: Floats, is_sure: Floats, leaves: Floats) -> Bools:
    """All but the islands that are short or never sure. One that runs off the imagery may be
    half as long."""
    island = components(ends, count)[ends[:, 0]]
    length = sum_by(island, seen_m, count) * np.where(sum_by(island, leaves, count) > 0, 2, 1)
    return np.asarray(
        ((length >= SHORTEST_ISLAND_M) & (sum_by(island, is_sure, count) > 0))[island]
    )


def _by_size(labels: Ints) -> Ints:
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
