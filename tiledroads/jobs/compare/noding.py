"""From lines to edges that run from junction to junction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from tiledroads.jobs.compare.index import LineIndex
from tiledroads.jobs.compare.inputs import Layer
from tiledroads.jobs.compare.strings import Strings, with_next
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm
from tiledroads.kernels.graphs import components

TOUCH_M = 0.05


@dataclass(frozen=True)
class Edges:
    ranges: Floats
    """In order along their `Strings`."""
    ends: Ints
    """(edge, 2) nodes."""

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, chosen: Bools | Ints | slice) -> "Edges":
        return Edges(self.ranges[chosen], self.ends[chosen])

    @property
    def node_count(self) -> int:
        return int(self.ends.max(initial=-1)) + 1


def edges_of(layer: Layer, *, join_crossings: bool) -> tuple[Edges, Ints | None]:
    """The layer's edges, and the ids of their nodes if it has its own."""
    strings = layer.strings
    if not join_crossings and (own := _own_nodes(layer)) is not None:
        ids, ends = np.unique(own, return_inverse=True)
        return Edges(strings.ranges, ends.reshape(-1, 2)), ids
    levels = layer.levels()
    vertex, node = _shared_vertices(strings, levels)
    measures, index = strings.along[vertex], LineIndex(strings)

    # An end that touches another line joins it, though that has no vertex there.
    loose = measures[np.bincount(node)[node] == 1]
    end, touched = index.near(strings.at(loose), TOUCH_M)
    pairs = np.column_stack([loose[end], touched])
    if join_crossings:
        pairs = np.vstack([pairs, np.column_stack(index.crossings(index))])
    level = levels[strings.line_at(pairs)]
    pairs = pairs[(level[:, 0] == level[:, 1]) & (abs(pairs[:, 0] - pairs[:, 1]) > 2 * TOUCH_M)]
    extra = len(strings.points) + np.arange(len(pairs)).repeat(2)
    stops = np.append(measures, pairs), np.append(node, extra)
    edges, same = between_stops(strings, *stops, np.arange(len(stops[0])) < len(node))
    return Edges(edges.ranges, same[edges.ends]), None


def between_stops(
    strings: Strings, measures: Floats, nodes: Ints, is_fixed: Bools
) -> tuple[Edges, Ints]:
    """Cut the lines at stops, which include their ends. Also gives the number of each node once
    those that fell together are one. A stop that is not fixed gives way to one that it touches.
    """
    order = np.lexsort((~is_fixed, measures))
    measures, nodes, is_fixed = measures[order], nodes[order], is_fixed[order]
    opens = np.diff(measures, prepend=-1) > TOUCH_M
    close = np.flatnonzero(~opens[1:] & ~(is_fixed[:-1] & is_fixed[1:]))
    same = components(nodes[with_next(close)], int(nodes.max(initial=-1)) + 1)
    huddle = np.cumsum(opens)
    kept = is_fixed | (opens & ~np.isin(huddle, huddle[is_fixed]))
    measures, nodes = measures[kept], nodes[kept]
    steps = with_next(np.flatnonzero(np.diff(strings.line_at(measures)) == 0))
    return Edges(measures[steps], nodes[steps]), same


def without_repeats(edges: Edges, strings: Strings) -> Edges:
    """One of the edges that have the same ends and the same middle."""
    middle = strings.at(edges.ranges.mean(axis=1)).round(1)
    keys = pd.DataFrame(np.hstack([np.sort(edges.ends), middle]))
    return edges[~keys.duplicated().to_numpy()]


def _own_nodes(layer: Layer) -> Ints | None:
    """In OSMnx's undirected graphs, it is `from` and `to` that follow the geometry."""
    own = _nodes_in(layer, ("u", "v"))
    is_graph = {"u", "v"} <= set(layer.attributes.column_names)
    return _nodes_in(layer, ("from", "to")) if own is None and is_graph else own


def _nodes_in(layer: Layer, names: tuple[str, str]) -> Ints | None:
    """These columns, if each number in them stands for one place."""
    table, strings = layer.attributes, layer.strings
    if not all(
        table.column_names.count(name) == 1
        and pa.types.is_integer(table[name].type)
        and not table[name].null_count
        for name in names
    ):
        return None
    ids = np.column_stack([table[name].to_numpy() for name in names]).astype(np.int64).ravel()
    _, first, node = np.unique(ids, return_index=True, return_inverse=True)
    points = strings.points[strings.tips.ravel()]
    return ids if (norm(points - points[first[node]]) <= TOUCH_M).all() else None


def _shared_vertices(strings: Strings, levels: Ints) -> tuple[Ints, Ints]:
    """The vertices at which lines end or meet, and the node of each."""
    place = pd.factorize(strings.points.round(3) @ [1, 1j])[0]
    on_level = pd.factorize(place * 16 + levels[strings.line])[0]
    # A bridge and the road under it both go on from a vertex that they share. At its ends, the
    # bridge does not.
    changes_level = np.zeros(len(place), bool)
    changes_level[place[_degree(on_level, strings.line)[on_level] == 1]] = True
    node = pd.factorize(np.where(changes_level[place], -1 - place, on_level))[0]

    is_junction = _degree(node, strings.line) > 2
    is_junction[node[strings.tips]] = True
    vertex = np.flatnonzero(is_junction[node])
    repeats = np.diff(strings.along[vertex], prepend=-1) == 0
    vertex = vertex[~repeats]
    return vertex, node[vertex]


def _degree(node: Ints, line: Ints) -> Ints:
    """How many neighbours each node has. A line that is drawn twice counts once."""
    steps = (line[:-1] == line[1:]) & (node[:-1] != node[1:])
    tail, head = node[:-1][steps], node[1:][steps]
    distinct = pd.unique(np.minimum(tail, head) * len(node) + np.maximum(tail, head))
    return np.bincount(np.concatenate(np.divmod(distinct, max(len(node), 1))), minlength=len(node))
