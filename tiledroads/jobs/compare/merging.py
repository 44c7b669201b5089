"""Where the new roads join the existing network, and the one graph that they make with it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from tiledroads.assess.measured import (
    LineIndex,
    MeasuredLines,
    divided,
    first_and_last,
    lengths,
    ranges_near,
)
from tiledroads.assess.noding import TOUCH_M, Edges
from tiledroads.jobs.compare.blocks import Block, Blocks, Roads, Square, lines_by_block, run_tasks
from tiledroads.jobs.compare.changes import Changes
from tiledroads.jobs.compare.inputs import RoadLayer
from tiledroads.jobs.compare.offset import Offset
from tiledroads.jobs.compare.stored import joined
from tiledroads.kernels.arrays import Bools, Floats, Ints, argmin_by, norm, unit
from tiledroads.kernels.graphs import components

_SAME_JUNCTION_M = 4.0
_HEADING_M = 10.0
_NO_BEND_M = 1.0
_RAMP_SINE = np.sin(np.radians(40))
_BEYOND_TOLERANCE = 1.5  # A match ends at the tolerance, so the road that leaves it starts there.
_LONGEST_GAP_M = 35.0  # Matching finds the longer ones.
_ON_ROAD_M = 6.0
_SAME_ROAD_M = 3.0
_PARALLEL_COSINE = np.cos(np.radians(35))


@dataclass(frozen=True)
class Candidates:
    """The stretches that could be merged, and where each would join EXISTING."""

    added: Edges
    """Ranges on NEW."""
    is_on_match: Bools
    """For each node of those, whether NEW goes on from it along a mapped road."""
    closes_gap: Bools
    """Which stretches close a short gap in EXISTING."""
    moved: MeasuredLines
    """A line for each stretch, with the offset removed."""
    node: Ints
    """The nodes of `added` that join EXISTING..."""
    target: Floats
    """...and the measure on EXISTING at which each does."""
    crossing: Floats
    """The measures on `moved` at which it crosses EXISTING on the level..."""
    crossed: Floats
    """...and the measure on EXISTING of each such crossroads."""


@dataclass(frozen=True)
class Merged:
    """One graph. The nodes of EXISTING come first, in their order."""

    old: Edges
    """Ranges on EXISTING."""
    new: Edges
    """Ranges on `moved`."""
    moved: MeasuredLines
    """As in `Candidates`."""
    anchors: Floats
    """The measure on EXISTING of each node, or NaN if only new roads meet there."""
    new_places: Floats
    """(new edge, 2 ends, 2): where its nodes are in the plane."""
    former: Ints
    """For each node of EXISTING, the node that it has become, or -1 if no edge had it."""

    def new_lines(self, batch: slice) -> tuple[Floats, Ints]:
        """As `MeasuredLines.cut`, for new edges that are bent at their ends to their nodes."""
        edges = self.new[batch]
        places = self.new_places[batch]
        gap = norm(places - self.moved.at(edges.ranges))
        trim = np.minimum(np.maximum(2 * gap, 0.5), lengths(edges.ranges)[:, None] / 3)
        points, edge = self.moved.cut(edges.ranges + trim * [1, -1])
        tips = first_and_last(edge)
        where = (tips + np.array([0, 1])).ravel()
        is_kept = np.ones(len(edge), bool)
        is_kept[tips] = (gap > _NO_BEND_M) | (edges.ends[:, :1] == edges.ends[:, 1:])
        is_kept = np.insert(is_kept, where, True)
        return (
            np.insert(points, where, places.reshape(-1, 2), axis=0)[is_kept],
            np.insert(edge, where, edge[tips.ravel()])[is_kept],
        )


def find_candidates(blocks: Blocks, changes: Changes, tolerance: float) -> Candidates:
    """The added stretches and those that close gaps, with where each would join EXISTING."""
    new, found, offset = blocks.new.layer, changes.added, changes.offset
    points, stretch = new.lines.cut(found.ranges)
    moved = MeasuredLines.of(offset.moved(points), stretch)
    del points, stretch
    levels = new.levels[new.lines.line_at(found.ranges[:, 0])]
    by_block = lines_by_block(moved, blocks.new.partition.halo)

    def task(block: Block) -> tuple[Block, _Added, Offset]:
        near = by_block.get(block.square.corner, np.empty(0, int))
        edges = found[near]
        added = _Added(moved.some(near), edges, levels[near], changes.is_on_match[edges.ends])
        return block, added, offset.around(block.square)

    find = partial(_find_joins, tolerance=tolerance)
    nothing = _Joins(np.empty((0, 2)), np.empty((0, 2)), np.empty((0, 4)))
    joins = nothing, *run_tasks(blocks.engine, find, map(task, blocks))
    # In order, so that nothing shows the blocks.
    links, crossings, gaps = (
        rows[np.lexsort(rows.T[::-1])] for rows in map(np.vstack, zip(*joins, strict=True))
    )
    gap_ends = found.node_count + np.arange(2 * len(gaps)).reshape(-1, 2)
    added = Edges(np.vstack([found.ranges, gaps[:, :2]]), np.vstack([found.ends, gap_ends]))
    points, stretch = new.lines.cut(gaps[:, :2])
    closing = MeasuredLines.of(offset.moved(points), stretch, after=moved if len(found) else None)
    return Candidates(
        added,
        np.append(changes.is_on_match, np.ones(gap_ends.size, bool)),
        np.arange(len(added)) >= len(found),
        joined([moved, closing]),
        np.append(links[:, 0].astype(int), gap_ends),
        np.append(links[:, 1], gaps[:, 2:]),
        crossings[:, 0],
        crossings[:, 1],
    )


def merge(
    old: RoadLayer, edges: Edges, found: Candidates, chosen: Bools, tolerance: float
) -> Merged:
    """EXISTING, with its `edges`, and the `chosen` stretches as one graph."""
    moved, added = found.moved, replace(found.added, ranges=found.moved.ranges)[chosen]
    links, crosses = np.isin(found.node, added.ends), chosen[moved.line_at(found.crossing)]
    # Nodes are numbered in three runs: those of EXISTING, those of NEW, and the crossings.
    first_new = edges.node_count
    extra = first_new + added.node_count + np.arange(crosses.sum())
    count = first_new + added.node_count + len(extra)
    joints = np.append(first_new + found.node[links], extra)
    kept, old_links = edges.with_nodes(
        np.append(found.target[links], found.crossed[crosses]), joints
    )
    added = Edges(added.ranges, added.ends + first_new)
    built, new_links = added.with_nodes(found.crossing[crosses], extra)
    same = components(np.vstack([old_links, new_links]), count).astype(np.int32)
    is_loop = same[built.ends[:, 0]] == same[built.ends[:, 1]]
    built = built[~is_loop | (lengths(built.ranges) > 2 * tolerance)]

    is_used = np.zeros(count, bool)
    is_used[same[kept.ends]] = is_used[same[built.ends]] = True
    number = np.where(is_used, is_used.cumsum(dtype=np.int32) - 1, -1)[same]
    kept, built = Edges(kept.ranges, number[kept.ends]), Edges(built.ranges, number[built.ends])
    anchors = np.full(is_used.sum(), np.nan)
    anchors[kept.ends] = kept.ranges
    nodes, tip, node = np.unique(built.ends, return_index=True, return_inverse=True)
    places, is_mapped = moved.at(built.ranges.ravel()[tip]), np.isfinite(anchors[nodes])
    places[is_mapped] = old.lines.at(anchors[nodes[is_mapped]])
    return Merged(kept, built, moved, anchors, places[node.reshape(-1, 2)], number[:first_new])


class _Added(NamedTuple):
    """The added stretches that come near a block."""

    moved: MeasuredLines
    """A line for each, with the offset removed."""
    edges: Edges
    """Ranges on NEW."""
    levels: Ints
    is_on_match: Bools
    """(stretch, 2): whether NEW goes on from that end along a mapped road."""


class _Joins(NamedTuple):
    """Where the added stretches join EXISTING within a block."""

    links: Floats
    """(link, 2): a node of the stretches, and the measure on EXISTING that it joins."""
    crossings: Floats
    """(crossing, 2): a measure on the moved stretches, and the one on EXISTING that it crosses."""
    gaps: Floats
    """(gap, 4): a range on NEW, and the two measures on EXISTING that its ends join."""


def _find_joins(task: tuple[Block, _Added, Offset], tolerance: float) -> _Joins:
    (square, new, old), added, offset = task
    gaps = _gaps(square, new, old, added.edges.ranges, offset)
    moved = added.moved
    if not moved.count:
        return _Joins(np.empty((0, 2)), np.empty((0, 2)), gaps)
    nodes, first, ends = np.unique(added.edges.ends, return_index=True, return_inverse=True)
    stretches = Edges(moved.ranges, ends.reshape(-1, 2))
    mapped = _Mapped(old, moved, _BEYOND_TOLERANCE * tolerance)
    is_on_match = added.is_on_match.ravel()[first]
    node, target = mapped.links(stretches, is_on_match, added.levels, tolerance)
    crossing, crossed = mapped.crossings(stretches.ranges[added.levels == 0])
    # A line that overshoots the road it ends on does not cross it as well. It does cross the
    # other carriageway.
    joins_at = np.full(len(nodes), np.nan, complex)
    joins_at[node] = old.lines.at(target) @ [1, 1j]
    on, along = moved.line_at(crossing), old.lines.direction_at(crossed)
    way = joins_at[stretches.ends[on]] - (old.lines.at(crossed) @ [1, 1j])[:, None]
    is_same = abs((way * along.conj()[:, None]).imag) < _SAME_JUNCTION_M
    is_open = ~(is_same & (abs(stretches.ranges[on] - crossing[:, None]) < tolerance)).any(axis=1)
    # The imagery may show that a mapped road is on a bridge here, though the map does not say so.
    off_ground = LineIndex(new.lines, new.lines.ranges[new.levels != 0])
    which, above = off_ground.near(offset.moved(moved.at(crossing), -1), _ON_ROAD_M)
    is_open[which[_are_parallel(new.lines.direction_at(above), along[which])]] = False
    is_open &= square.owns(old.lines.at(crossed))
    is_owned = square.owns(old.lines.at(target))
    links = np.column_stack([nodes[node], target])[is_owned]
    return _Joins(links, np.column_stack([crossing, crossed])[is_open], gaps)


class _Mapped:
    """Where the lines `moved` can join EXISTING."""

    def __init__(self, layer: Roads, moved: MeasuredLines, reach: float) -> None:
        self._layer, self._lines, self._edges, self._moved = layer, layer.lines, layer.edges, moved
        self._is_level = layer.levels == 0
        steps = moved.at(divided(moved.ranges, 2 * reach, 1000)[0].mean(axis=1))
        near = ranges_near(layer.lines, layer.lines.ranges, steps, 2 * reach)
        self._index = LineIndex(layer.lines, near)

    def links(
        self, added: Edges, is_on_match: Bools, levels: Ints, tolerance: float
    ) -> tuple[Ints, Floats]:
        """The nodes of the `added` stretches, with these `levels`, that join it, and where."""
        nodes, tip, degree = np.unique(added.ends, return_index=True, return_counts=True)
        leaves = is_on_match[nodes]
        is_loose = leaves | (degree == 1)
        nodes, tip, degree, leaves = (values[is_loose] for values in (nodes, tip, degree, leaves))
        start, heading = _tips(self._moved, added.ranges, tip)

        which, target = self._index.near(start, _BEYOND_TOLERANCE * tolerance)
        way = self._lines.at(target) - start[which]
        gap = norm(way)
        # A dead end joins a road that it points at, and not one that it lies beside.
        points_at = ((way * heading[which]).sum(axis=1) > gap / 2) & (gap <= tolerance)
        is_path = self._layer.is_path[self._lines.line_at(target)]
        fits = leaves[which] | points_at | (gap < _SAME_JUNCTION_M)
        # A pavement that is nearer than the road must not take the junction.
        fits = np.flatnonzero(fits & ~(is_path & np.isin(which, which[fits & ~is_path])))
        fits = fits[np.lexsort((target[fits], gap[fits], which[fits]))]
        which, line = which[fits], self._lines.line_at(target[fits])
        target, at_node = _to_node(self._edges, target[fits])
        # From above, a road under a bridge or over a motorway looks like a crossroads.
        is_motorway = self._layer.is_motorway[line]
        is_level = self._is_level[line] & (leaves[which] | (levels[tip[which] // 2] == 0))
        is_open = np.where(degree[which] > 1, is_level & ~is_motorway, is_level | at_node)
        # Only a ramp joins a motorway on its way, and at a slant.
        slant = abs((heading[which] @ [1, 1j] * self._lines.direction_at(target).conj()).imag)
        is_open &= ~is_motorway | (slant < _RAMP_SINE)
        is_open &= self._is_with_first(which, target)
        return nodes[which[is_open]], target[is_open]

    def crossings(self, ranges: Floats) -> tuple[Floats, Floats]:
        """Where these ranges of `moved` cross it on the ground: the measures on them, and on it."""
        crossed, crossing = self._index.crossings(LineIndex(self._moved, ranges))
        is_open = (self._is_level & ~self._layer.is_motorway)[self._lines.line_at(crossed)]
        order = np.flatnonzero(is_open)[np.lexsort((crossed[is_open], crossing[is_open]))]
        crossing, crossed = crossing[order], _to_node(self._edges, crossed[order])[0]
        kept = self._is_with_first(np.cumsum(np.diff(crossing, prepend=-1) > TOUCH_M), crossed)
        return crossing[kept], crossed[kept]

    def _is_with_first(self, group: Ints, measures: Floats) -> Bools:
        """Which lie where the first of their group does, as the two ways of a street may."""
        first = group.searchsorted(group)
        places, is_level = self._lines.at(measures), self._is_level[self._lines.line_at(measures)]
        return np.asarray((norm(places - places[first]) <= TOUCH_M) & (is_level == is_level[first]))


def _gaps(square: Square, new: Roads, old: Roads, added: Floats, offset: Offset) -> Floats:
    """The short gaps in EXISTING that NEW runs through, which matching takes for noise.

    `added` are the ranges on NEW that matching did find. Returns the block's `_Joins.gaps`.
    """
    new_edges, ends = new.edges, _gaps_in(square, old)
    if not len(ends) or not len(new_edges):
        return np.empty((0, 4))
    places = offset.moved(old.lines.at(ends).reshape(-1, 2), -1).reshape(-1, 2, 2)
    middle, step = places.mean(axis=1), (places[:, 1] - places[:, 0]) @ [1, 1j]
    size = abs(step)
    index = LineIndex(new.lines, ranges_near(new.lines, new_edges.ranges, middle, _ON_ROAD_M))
    gap, measure = index.near(middle, _ON_ROAD_M)
    turn = new.lines.direction_at(measure, _SAME_JUNCTION_M) * (step / size).conj()[gap]
    fits = np.flatnonzero(abs(turn.real) > _PARALLEL_COSINE)
    fits = fits[argmin_by(gap[fits], norm(new.lines.at(measure[fits]) - middle[gap[fits]]))]

    # NEW must not stop there too, and matching must not have found the gap already.
    stops = new_edges.ranges.ravel()[_dead_ends(new_edges)]
    found = divided(added, _ON_ROAD_M)[0].mean(axis=1)
    found = found[new.lines.holds(found)]
    distance = KDTree(new.lines.at(np.append(stops, found))).query(middle[gap[fits]])[0]
    fits = fits[distance > size[gap[fits]] / 2 + _SAME_JUNCTION_M]
    gap, measure, is_forward = gap[fits], measure[fits], turn.real[fits] > 0
    limits = new_edges.ranges[new_edges.ranges[:, 0].searchsorted(measure, "right") - 1]
    ranges = (measure[:, None] + np.outer(size[gap], [-0.5, 0.5])).clip(
        limits[:, :1], limits[:, 1:]
    )
    targets = np.where(is_forward[:, None], ends[gap], ends[gap, ::-1])
    return np.hstack([ranges, targets])[lengths(ranges) > 2 * TOUCH_M]


def _gaps_in(square: Square, layer: Roads) -> Floats:
    """(gap, 2) measures: a dead end, and the nearest place on another road that is ahead of it.

    These are the gaps whose middles are in the square.
    """
    lines, edges = layer.lines, layer.edges
    is_road = ~layer.is_path[lines.line_at(edges.ranges[:, 0])]
    roads = edges[is_road]
    tip = _dead_ends(roads)
    away = lines.at(roads.ranges.ravel()[tip]) @ [1, 1j] - square.centre
    # Further out, a line only seems to end, since the block lacks the next one.
    tip = tip[np.maximum(abs(away.real), abs(away.imag)) < square.reach]
    if not len(tip):
        return np.empty((0, 2))
    start, heading = _tips(lines, roads.ranges, tip)
    index = LineIndex(lines, ranges_near(lines, roads.ranges, start, _LONGEST_GAP_M))
    which, target = index.near(start, _LONGEST_GAP_M)
    source, way = roads.ranges.ravel()[tip[which]], lines.at(target) - start[which]
    fits = (way * heading[which]).sum(axis=1) > _PARALLEL_COSINE * norm(way)
    # A way that ends on another is no dead end on the ground, even if they share no node.
    fits &= ~np.isin(
        which,
        which[
            (norm(way) <= TOUCH_M)
            & (abs(target - source) > 2 * TOUCH_M)
            & (layer.levels[lines.line_at(target)] == layer.levels[lines.line_at(source)])
        ],
    )
    line = lines.line_at(target)
    target, at_node = _to_node(edges, target)
    is_end = np.isin(target, roads.ranges.ravel()[tip])
    is_level = (layer.levels[line] == 0) & (layer.levels[lines.line_at(source)] == 0)
    fits &= is_end | ((is_level | at_node) & ~layer.is_motorway[line])
    fits &= norm(lines.at(target) - start[which]) > 2 * TOUCH_M
    fits = np.flatnonzero(fits)[argmin_by(which[fits], norm(way[fits]))]
    # Two dead ends that face each other are one gap.
    gaps = np.unique(np.sort(np.column_stack([source[fits], target[fits]])), axis=0)
    places = lines.at(gaps)
    middle, step = places.mean(axis=1), (places[:, 1] - places[:, 0]) @ [1, 1j]
    # Nor is it a gap if a mapped road already runs there.
    gap, measure = index.near(middle, _SAME_ROAD_M)
    is_along = _are_parallel(lines.direction_at(measure), step[gap] / abs(step[gap]))
    is_along &= norm(lines.at(measure) - middle[gap]) < abs(step[gap]) / 4
    return np.asarray(gaps[square.owns(middle) & ~np.isin(np.arange(len(gaps)), gap[is_along])])


def _dead_ends(edges: Edges) -> Ints:
    """The ends, numbered two to an edge, that no other of these edges shares."""
    return np.flatnonzero(~pd.Index(edges.ends.ravel()).duplicated(keep=False))


def _tips(lines: MeasuredLines, ranges: Floats, tip: Ints) -> tuple[Floats, Floats]:
    """Where some ends of the ranges are, numbered two to a range, and the way that each points."""
    measure = ranges.ravel()[tip]
    inward = np.minimum(lengths(ranges[tip // 2]), _HEADING_M) * np.where(tip % 2, -1, 1)
    return lines.at(measure), unit(lines.at(measure) - lines.at(measure + inward))


def _are_parallel(one: Floats, other: Floats) -> Bools:
    return np.asarray(abs((one * other.conj()).real) > _PARALLEL_COSINE)


def _to_node(edges: Edges, measures: Floats) -> tuple[Floats, Bools]:
    """The measures, moved to the end of their edge if that is near, and which of them were."""
    start, end = edges.ranges[edges.ranges[:, 0].searchsorted(measures, "right") - 1].T
    nearer = np.where(measures - start < end - measures, start, end)
    is_near = abs(nearer - measures) < _SAME_JUNCTION_M
    return np.where(is_near, nearer, measures), is_near
