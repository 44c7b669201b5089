"""Snapping the new roads into the existing network."""

from dataclasses import dataclass

import numpy as np

from tiledroads.jobs.compare.changes import Changes
from tiledroads.jobs.compare.index import LineIndex
from tiledroads.jobs.compare.inputs import Layer
from tiledroads.jobs.compare.noding import TOUCH_M, Edges, between_stops
from tiledroads.jobs.compare.segments import Complex
from tiledroads.jobs.compare.strings import Strings, first_and_last, lengths
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm, unit
from tiledroads.kernels.graphs import components

_SAME_JUNCTION_M = 4.0
_HEADING_M = 10.0
_RAMP_SINE = np.sin(np.radians(40))
_BEYOND_TOLERANCE = 1.5  # A match ends at the tolerance, so the road that leaves it starts there.


@dataclass(frozen=True)
class Merged:
    """One graph. The nodes of EXISTING come first, in their order."""

    old: Edges
    """Ranges on EXISTING."""
    new: Edges
    """Ranges on `moved`."""
    moved: Strings
    """A line for each added stretch, with the offset removed."""
    anchors: Floats
    """The measure on EXISTING of each node, or NaN if only new roads meet there."""
    places: Floats
    """Where each node is in the plane."""
    former: Ints
    """The node that each node of EXISTING has become."""

    def new_lines(self, batch: slice) -> tuple[Floats, Ints]:
        """The points of the new edges, each bent at its ends to reach its nodes."""
        edges = self.new[batch]
        places = self.places[edges.ends]
        gap = norm(places - self.moved.at(edges.ranges))
        trim = np.minimum(np.maximum(2 * gap, 0.5), lengths(edges.ranges)[:, None] / 3)
        points, edge = self.moved.cut(edges.ranges + trim * [1, -1])
        tips = first_and_last(edge)
        where = (tips + np.array([0, 1])).ravel()
        return (
            np.insert(points, where, places.reshape(-1, 2), axis=0),
            np.insert(edge, where, edge[tips.ravel()]),
        )


def merge(new: Layer, old: Layer, edges: Edges, changes: Changes, tolerance: float) -> Merged:
    points, stretch = new.strings.cut(changes.added.ranges)
    moved = Strings.of(changes.offset.moved(points), stretch)
    added = Edges(moved.ranges, changes.added.ends)
    is_level = new.levels()[new.strings.line_at(changes.added.ranges[:, 0])] == 0
    mapped = _Mapped(old, edges)
    tip, target = mapped.links(moved, added, changes.is_on_match, tolerance)
    crossing, crossed = mapped.crossings(moved, is_level)
    # A line that overshoots the road it ends on does not cross it as well. It does cross the
    # other carriageway.
    joined = np.full(added.node_count, np.nan, complex)
    joined[added.ends.ravel()[tip]] = old.strings.at(target) @ [1, 1j]
    on = moved.line_at(crossing)
    way = joined[added.ends[on]] - (old.strings.at(crossed) @ [1, 1j])[:, None]
    is_same = abs((way * mapped.direction(crossed).conj()[:, None]).imag) < _SAME_JUNCTION_M
    is_apart = ~(is_same & (abs(added.ranges[on] - crossing[:, None]) < tolerance)).any(axis=1)
    crossing, crossed = crossing[is_apart], crossed[is_apart]

    # Nodes are numbered in three runs: those of EXISTING, those of NEW, and the crossings.
    ends = added.ends + edges.node_count
    extra = edges.node_count + added.node_count + np.arange(len(crossing))
    joints = np.append(ends.ravel()[tip], extra)
    kept, same_old = _cut(old.strings, edges, np.append(target, crossed), joints)
    built, same_new = _cut(moved, Edges(added.ranges, ends), crossing, extra)
    count = max(len(same_old), len(same_new))
    same = components(np.vstack([_to_first(same_old), _to_first(same_new)]), count)
    kept, built = Edges(kept.ranges, same[kept.ends]), Edges(built.ranges, same[built.ends])
    built = built[(built.ends[:, 0] != built.ends[:, 1]) | (lengths(built.ranges) > 2 * tolerance)]

    used, ends = np.unique(np.vstack([kept.ends, built.ends]), return_inverse=True)
    ends = ends.reshape(-1, 2)
    kept, built = Edges(kept.ranges, ends[: len(kept)]), Edges(built.ranges, ends[len(kept) :])
    anchors, places = np.full(len(used), np.nan), np.empty((len(used), 2))
    anchors[kept.ends] = kept.ranges
    places[built.ends] = moved.at(built.ranges)
    places[kept.ends] = old.strings.at(anchors[kept.ends])
    return Merged(kept, built, moved, anchors, places, used.searchsorted(same[: edges.node_count]))


class _Mapped:
    """Where new roads can join EXISTING."""

    def __init__(self, layer: Layer, edges: Edges) -> None:
        self._strings, self._edges = layer.strings, edges
        self._index = LineIndex(layer.strings)
        self._is_level, self._is_motorway = layer.levels() == 0, layer.is_motorway()

    def links(
        self, moved: Strings, added: Edges, is_on_match: Bools, tolerance: float
    ) -> tuple[Ints, Floats]:
        """Which tips of the added stretches join it, numbered two to a stretch, and where."""
        nodes, tip, degree = np.unique(added.ends, return_index=True, return_counts=True)
        leaves = is_on_match[nodes]
        tip, degree, leaves = (values[leaves | (degree == 1)] for values in (tip, degree, leaves))
        inward = np.minimum(lengths(added.ranges), _HEADING_M)[:, None] * [1, -1]
        start = moved.at(added.ranges.ravel()[tip])
        heading = unit(start - moved.at((added.ranges + inward).ravel()[tip]))

        which, target = self._index.near(start, _BEYOND_TOLERANCE * tolerance)
        way = self._strings.at(target) - start[which]
        gap = norm(way)
        # A dead end joins a road that it points at, and not one that it lies beside.
        points_at = ((way * heading[which]).sum(axis=1) > gap / 2) & (gap <= tolerance)
        fits = np.flatnonzero(leaves[which] | points_at | (gap < _SAME_JUNCTION_M))
        fits = fits[np.lexsort((gap[fits], which[fits]))]
        which, line = which[fits], self._strings.line_at(target[fits])
        target, at_node = self._to_node(target[fits])
        # From above, a road under a bridge or over a motorway looks like a crossroads.
        is_open = np.where(
            degree[which] > 1,
            self._is_level[line] & ~self._is_motorway[line],
            self._is_level[line] | at_node,
        )
        # Only a ramp joins a motorway on its way, and at a slant.
        slant = abs((heading[which] @ [1, 1j] * self.direction(target).conj()).imag)
        is_open &= ~self._is_motorway[line] | (slant < _RAMP_SINE)
        is_open &= self._is_with_first(which, target)
        return tip[which[is_open]], target[is_open]

    def crossings(self, moved: Strings, is_level: Bools) -> tuple[Floats, Floats]:
        """Where `moved` crosses it on the level: the measures on those lines, and on it."""
        crossed, crossing = self._index.crossings(LineIndex(moved))
        is_open = (self._is_level & ~self._is_motorway)[self._strings.line_at(crossed)]
        is_open &= is_level[moved.line_at(crossing)]
        order = np.flatnonzero(is_open)[np.argsort(crossing[is_open], kind="stable")]
        crossing, crossed = crossing[order], self._to_node(crossed[order])[0]
        kept = self._is_with_first(np.cumsum(np.diff(crossing, prepend=-1) > TOUCH_M), crossed)
        return crossing[kept], crossed[kept]

    def direction(self, measures: Floats) -> Complex:
        """The way that the line runs at each, with a length of 1."""
        limits = self._strings.ranges[self._strings.line_at(measures)]
        around = (measures[:, None] + [-1, 1]).clip(limits[:, :1], limits[:, 1:])
        before, after = (self._strings.at(around) @ [1, 1j]).T
        return np.asarray(np.exp(1j * np.angle(after - before)))

    def _is_with_first(self, group: Ints, measures: Floats) -> Bools:
        """Which lie where the first of their group does, as the two ways of a street may."""
        first = group.searchsorted(group)
        places, is_level = (
            self._strings.at(measures),
            self._is_level[self._strings.line_at(measures)],
        )
        return np.asarray((norm(places - places[first]) <= TOUCH_M) & (is_level == is_level[first]))

    def _to_node(self, measures: Floats) -> tuple[Floats, Bools]:
        """Moved to the end of their edge if that is near, and whether it was."""
        edge = self._edges.ranges[:, 0].searchsorted(measures, "right") - 1
        start, end = self._edges.ranges[edge].T
        nearer = np.where(measures - start < end - measures, start, end)
        is_near = abs(nearer - measures) < _SAME_JUNCTION_M
        return np.where(is_near, nearer, measures), is_near


def _cut(strings: Strings, edges: Edges, measures: Floats, nodes: Ints) -> tuple[Edges, Ints]:
    stops, first = np.unique(edges.ranges, return_index=True)
    is_fixed = np.arange(len(stops) + len(nodes)) < len(stops)
    nodes = np.append(edges.ends.ravel()[first], nodes)
    return between_stops(strings, np.append(stops, measures), nodes, is_fixed)


def _to_first(group: Ints) -> Ints:
    """Links from each node to the first of its group."""
    return np.column_stack([np.arange(len(group)), np.unique(group, return_index=True)[1][group]])
