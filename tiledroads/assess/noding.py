"""Noding: from lines to edges that run from junction to junction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tiledroads.assess.measured import (
    LineIndex,
    MeasuredLines,
    first_and_last,
    ranges_near,
    with_next,
)
from tiledroads.kernels.arrays import Bools, Floats, Ints
from tiledroads.kernels.graphs import components

TOUCH_M = 0.05
"""Places that are this close are one."""


@dataclass(frozen=True)
class Edges:
    """A graph on `MeasuredLines`."""

    ranges: Floats
    """(edge, 2) measures."""
    ends: Ints
    """(edge, 2) nodes."""

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, chosen: Bools | Ints | slice) -> "Edges":
        return Edges(self.ranges[chosen], self.ends[chosen])

    @property
    def node_count(self) -> int:
        return int(self.ends.max(initial=-1)) + 1

    def cut_at(self, edge: Ints, start: Floats) -> "Edges":
        """Parts of the edges, with new nodes between them.

        Each part is given by its `edge` and the measure of its `start`, in order along the edges.
        """
        ranges = np.column_stack([start, np.roll(start, -1)])
        ends = self.node_count + with_next(np.arange(len(edge)))
        tips = first_and_last(edge)
        whole = self[edge[tips[:, 0]]]
        ranges[tips, [0, 1]], ends[tips, [0, 1]] = whole.ranges, whole.ends
        return Edges(ranges, ends)


def node_lines(lines: MeasuredLines, levels: Ints, *, join_crossings: bool) -> Edges:
    """Lines on one level join where they share a vertex, or where one ends on another.

    `levels` has one for each line, with 0 on the ground. With `join_crossings`, lines on one level
    also join where they merely cross.
    """
    vertex, node = junction_vertices(lines, nodes_by_position(lines, levels))
    measures = lines.along[vertex]
    loose = measures[np.bincount(node)[node] == 1]
    tips = lines.at(loose)
    index = LineIndex(lines, None if join_crossings else ranges_near(lines, lines.ranges, tips))
    end, touched = index.near(tips, TOUCH_M)
    pairs = np.column_stack([loose[end], touched])
    if join_crossings:
        pairs = np.vstack([pairs, np.column_stack(index.crossings(index))])
    level = levels[lines.line_at(pairs)]
    pairs = pairs[(level[:, 0] == level[:, 1]) & (abs(pairs[:, 0] - pairs[:, 1]) > 2 * TOUCH_M)]
    extra = len(lines.points) + np.arange(len(pairs)).repeat(2)
    stops = np.append(measures, pairs), np.append(node, extra)
    edges, same = cut_at_nodes(lines, *stops, np.arange(len(stops[0])) < len(node))
    return Edges(edges.ranges, same[edges.ends])


def nodes_by_position(lines: MeasuredLines, levels: Ints | None = None) -> Ints:
    """A number for each vertex, which it shares with those at the same millimetre and level."""
    place = pd.factorize(lines.points.round(3).view(complex).ravel())[0]
    if levels is None or not levels.any():
        return np.asarray(place)
    on_level = pd.factorize(place * 16 + levels[lines.line])[0]
    # A bridge and the road under it both go on from a vertex that they share. At its ends, the
    # bridge does not.
    changes_level = np.zeros(len(place), bool)
    changes_level[place[_degree(on_level, lines.line)[on_level] == 1]] = True
    return np.asarray(pd.factorize(np.where(changes_level[place], -1 - place, on_level))[0])


def junction_vertices(lines: MeasuredLines, node: Ints) -> tuple[Ints, Ints]:
    """The vertices at which lines end or meet, and the node of each. `node` has all vertices."""
    is_junction = np.zeros(len(node), bool)
    is_junction[node[lines.tips]] = True
    if not is_junction[np.bincount(node, minlength=len(node)) > 1].all():
        is_junction |= _degree(node, lines.line) != 2
    vertex = np.flatnonzero(is_junction[node])
    vertex = vertex[np.diff(lines.along[vertex], prepend=-1) != 0]
    return vertex, node[vertex]


def between_vertices(lines: MeasuredLines, vertex: Ints, node: Ints) -> Edges:
    """The edges between what `junction_vertices` gives."""
    steps = with_next(np.flatnonzero(np.diff(lines.line[vertex]) == 0))
    return Edges(lines.along[vertex[steps]], node[steps])


def cut_at_nodes(
    lines: MeasuredLines, measures: Floats, nodes: Ints, is_fixed: Bools
) -> tuple[Edges, Ints]:
    """Cut the lines at `measures`, which include their ends and have these `nodes`.

    A cut that is not fixed gives way to one that it touches. So this returns the edges, and the
    number of each node once those that fell together are one.
    """
    order = np.lexsort((~is_fixed, measures))
    measures, nodes, is_fixed = measures[order], nodes[order], is_fixed[order]
    opens = np.diff(measures, prepend=-1) > TOUCH_M
    close = np.flatnonzero(~opens[1:] & ~(is_fixed[:-1] & is_fixed[1:]))
    same = components(nodes[with_next(close)], int(nodes.max(initial=-1)) + 1)
    cluster = np.cumsum(opens)
    kept = is_fixed | (opens & ~np.isin(cluster, cluster[is_fixed]))
    measures, nodes = measures[kept], nodes[kept]
    steps = with_next(np.flatnonzero(np.diff(lines.line_at(measures)) == 0))
    return Edges(measures[steps], nodes[steps]), same


def without_repeats(edges: Edges, lines: MeasuredLines) -> Edges:
    """One of the edges that have the same ends and the same middle."""
    middle = lines.at(edges.ranges.mean(axis=1)).round(3)
    keys = pd.DataFrame(np.hstack([np.sort(edges.ends), middle]))
    return edges[~keys.duplicated().to_numpy()]


def _degree(node: Ints, line: Ints) -> Ints:
    """How many neighbours each node has. A line that is drawn twice counts once."""
    steps = (line[:-1] == line[1:]) & (node[:-1] != node[1:])
    tail, head = node[:-1][steps], node[1:][steps]
    distinct = pd.unique(np.minimum(tail, head) * len(node) + np.maximum(tail, head))
    return np.bincount(np.concatenate(np.divmod(distinct, max(len(node), 1))), minlength=len(node))
