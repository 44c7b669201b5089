"""Noding: from lines to edges that run from junction to junction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tiledroads.assess.measured import HasMeasures, MeasuredLines, first_and_last, with_next
from tiledroads.kernels.arrays import Bools, Floats, Ints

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

    def with_nodes(self, measures: Floats, nodes: Ints) -> tuple["Edges", Ints]:
        """The edges, cut at `measures` by these new `nodes`. The edges must be in order.

        A cut that touches the end of an edge, or another cut, is not made. So this also returns
        the (link, 2) pairs of nodes that fell together, and are to be one.
        """
        order = np.argsort(measures, kind="stable")
        measures, nodes = measures[order], nodes[order].astype(self.ends.dtype)
        edge = self.ranges[:, 0].searchsorted(measures, "right") - 1
        to_ends = abs(self.ranges[edge] - measures[:, None])
        at_end = (to_ends <= TOUCH_M).any(axis=1)
        links = np.column_stack([nodes, self.ends[edge, to_ends.argmin(axis=1)]])[at_end]
        measures, nodes, edge = measures[~at_end], nodes[~at_end], edge[~at_end]
        is_made = np.diff(measures, prepend=-1) > TOUCH_M
        links = np.vstack([links, nodes[with_next(np.flatnonzero(~is_made) - 1)]])
        # A cut goes between the two ends of its edge twice: it ends one part, and starts the next.
        where = (2 * edge[is_made] + 1).repeat(2)
        ranges = np.insert(self.ranges.ravel(), where, measures[is_made].repeat(2))
        ends = np.insert(self.ends.ravel(), where, nodes[is_made].repeat(2))
        return Edges(ranges.reshape(-1, 2), ends.reshape(-1, 2)), links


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
    turns_back = ((node[2:] == node[:-2]) & (lines.line[2:] == lines.line[:-2])).any()
    if turns_back or not is_junction[np.bincount(node, minlength=len(node)) > 1].all():
        is_junction |= _degree(node, lines.line) != 2
    vertex = np.flatnonzero(is_junction[node])
    vertex = vertex[np.diff(lines.along[vertex], prepend=-1) != 0]
    return vertex, node[vertex]


def between_vertices(lines: MeasuredLines, vertex: Ints, node: Ints) -> Edges:
    """The edges between what `junction_vertices` gives."""
    steps = with_next(np.flatnonzero(np.diff(lines.line[vertex]) == 0))
    return Edges(lines.along[vertex[steps]], node[steps])


def with_twins(ends: Ints) -> Ints:
    """The indices of the (edge, 2) node pairs that occur more than once, either way round."""
    pair = (np.minimum(*ends.T).astype(np.int64) << 32) + np.maximum(*ends.T)
    ordered = np.sort(pair)
    return np.flatnonzero(pd.Index(pair, copy=False).isin(ordered[1:][ordered[1:] == ordered[:-1]]))


def without_repeats(edges: Edges, lines: HasMeasures) -> Edges:
    """One of the edges that have the same ends and the same middle."""
    twins, is_kept = with_twins(edges.ends), np.ones(len(edges), bool)
    middle = lines.at(edges.ranges[twins].mean(axis=1)).round(3)
    is_kept[twins] = ~pd.DataFrame(np.hstack([np.sort(edges.ends[twins]), middle])).duplicated()
    return edges if is_kept.all() else edges[is_kept]


def _degree(node: Ints, line: Ints) -> Ints:
    """How many neighbours each node has. A line that is drawn twice counts once."""
    steps = (line[:-1] == line[1:]) & (node[:-1] != node[1:])
    tail, head = node[:-1][steps], node[1:][steps]
    distinct = pd.unique(np.minimum(tail, head) * len(node) + np.maximum(tail, head))
    return np.bincount(np.concatenate(np.divmod(distinct, max(len(node), 1))), minlength=len(node))
