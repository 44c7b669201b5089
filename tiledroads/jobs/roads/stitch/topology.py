"""The whole network without its geometry: a few numbers for each piece of chain."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.jobs.roads.stitch.classes import Traits, classify, strokes
from tiledroads.jobs.roads.stitch.overpasses import layers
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
    is_border: Bools
    """Of each node: its road runs off the imagery there."""
    layer: Ints
    """Of each edge, as are the rest: 0, or the level of a bridge."""
    highway: Ints
    """Its place in `CLASSES`."""
    unpaved: Floats
    """The share of it that the model takes for unpaved, or NaN."""

    @classmethod
    def of(cls, blocks: Iterable[Arrays], *, with_islands: bool) -> Self:
        blocks = list(blocks)
        sizes = [len(block["seen_m"]) for block in blocks]

        def column(name: str) -> Floats:
            return np.concatenate([block[name] for block in blocks])

        ids, first, ends = np.unique(column("ends"), return_index=True, return_inverse=True)
        places = column("end_positions").reshape(-1, 2)[first]
        is_border = np.zeros(len(ids), bool)
        is_border[ends[column("leaves").astype(bool)]] = True
        upper, lower = _crossing_pieces(blocks, np.cumsum([0, *sizes]))
        kept = np.ones(len(ends), bool)
        if not with_islands:
            leaves = is_border[ends[:, 0]] | is_border[ends[:, 1]]
            kept = _mainland(ends, len(ids), column("seen_m"), column("is_sure"), leaves)
        degree = np.bincount(ends[kept].ravel(), minlength=len(ids))
        is_part = kept & (degree[ends] == 2).any(axis=1)
        joints, parts = np.unique(ends[is_part], return_inverse=True)
        joined = trace(parts, len(joints), stops=degree[joints] != 2)
        is_whole = kept & ~is_part
        ends = np.concatenate([ends[is_whole], joints[joined.ends]])
        is_reversed = joined.tail != parts[joined.edge, 0]
        edge = np.cumsum(is_whole) - 1
        edge[np.flatnonzero(is_part)[joined.edge]] = is_whole.sum() + joined.chain
        steps = np.column_stack([joined.first, joined.last])
        turned = column("headings")[is_part][joined.edge[steps], is_reversed[steps] ^ np.arange(2)]
        headings = np.concatenate([column("headings")[is_whole], turned])
        sums = sum_by(edge[kept], column("traits")[kept], len(ends))
        stroke = strokes(ends, headings)
        traits, of_stroke = Traits.of(sums), Traits.of(sum_by(stroke, sums, len(ends))[stroke])
        crosses = kept[upper] & kept[lower]
        is_node = np.zeros(len(ids), bool)
        is_node[ends] = True
        ends = (np.cumsum(is_node) - 1)[ends]
        degree, is_border = degree[is_node], is_border[is_node]
        return cls(
            np.cumsum([0, *sizes]),
            is_whole,
            is_part,
            joined,
            is_reversed,
            ends,
            parallel_keys(ends),
            _by_size(components(ends, int(is_node.sum()))),
            places[is_node],
            degree,
            is_border & (degree == 1),
            layers(edge[upper[crosses]], edge[lower[crosses]], len(ends)),
            classify(ends, traits, of_stroke, (degree == 1) & ~is_border),
            traits.unpaved,
        )


def _mainland(ends: Ints, count: int, seen_m: Floats, is_sure: Floats, leaves: Bools) -> Bools:
    """All but the islands that are short or never sure. One that runs off the imagery may be
    half as long."""
    island = components(ends, count)[ends[:, 0]]
    length = sum_by(island, seen_m, count) * np.where(sum_by(island, leaves, count) > 0, 2, 1)
    return np.asarray(
        ((length >= SHORTEST_ISLAND_M) & (sum_by(island, is_sure, count) > 0))[island]
    )


def _crossing_pieces(blocks: list[Arrays], starts: Ints) -> tuple[Ints, Ints]:
    """The upper and the lower piece of each overpass. The two may be of different blocks."""
    marks = np.concatenate(
        [block["crossings"] + [0, 0, start] for block, start in zip(blocks, starts, strict=False)]
    )
    upper, lower = marks[marks[:, 1] == 0], marks[marks[:, 1] == 1]
    _, above, below = np.intersect1d(upper[:, 0], lower[:, 0], return_indices=True)
    return upper[above, 2], lower[below, 2]


def _by_size(labels: Ints) -> Ints:
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
