"""Roads that cross at different levels, and so share no node.

In the mask an overpass is a knot of junctions. Where the model sees a bridge's deck on that knot,
it is cut out, and the roads that enter it are joined straight through. If they do not line up,
the junctions stay: a false junction allows one wrong turn, and a false bridge cuts four roads.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from tiledroads.jobs.roads.stitch.borders import INSIDE_PX
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.kernels.arrays import Bools, Floats, Ints, argmin_by, norm, sum_by, unit
from tiledroads.kernels.graphs import components

DECK = 0.85
"""The least probability of a deck, at one junction of a knot."""
BESIDE_DECK = 0.65
"""And at its other junctions. Those of ramps, just beyond a bridge, must stay."""
RIM_OF_DECK = 0.3
"""And at the nodes of the roads that enter it."""
HEADROOM_M = 3.0
"""Roads whose heights differ by this much do not meet."""
JUNCTION_M = 7.0
"""A knot takes in all that is this near one of its junctions."""
KNOT_M = 20.0
"""And what is this near, if it is on the deck."""
WIDEST_KNOT_M = 200.0
HEADING_M = 16.0
SHORTEST_ARM_M = 25.0
"""A piece of road that is shorter, and leads only to knots, is a part of them."""
BEYOND_M = 25.0
"""A road that passes under a deck is carried on to the imagery's edge, if that is this near."""
_SURROUNDINGS_M = KNOT_M + HEADING_M + SHORTEST_ARM_M
REACH_M = WIDEST_KNOT_M + _SURROUNDINGS_M

_MOST_TURN = 2.5
"""How far a road may turn to meet another, in multiples of its heading's error."""
_PARALLEL_COSINE = 0.85
_SHALLOWEST_COSINE = 0.9
_JOIN_M = 60.0
_MOST_ARMS = 24


@dataclass(frozen=True)
class _Knot:
    """The nodes that are cut out, and the roads that leave them."""

    inside: Ints
    ports: Ints
    """The first node outside, on each of those roads."""
    inward: Floats
    """The direction in which each enters, of length 1."""
    error: Floats
    """Of that direction, in radians. It is larger for a short road."""
    height: Floats
    """Of each road where it enters, in metres, or NaN."""


class _Link(NamedTuple):
    """A straight way through a knot, from a port to another or to the imagery's edge."""

    port: int
    other: int | None
    line: shapely.LineString

    @property
    def way(self) -> Floats:
        return unit(np.subtract(*self.line.coords[::-1]))


def separated(graph: Graph, observed: shapely.Geometry) -> Graph:
    """The graph with its overpasses untied, and listed in its `crossings`.

    `observed` is the ground that had imagery.
    """
    deck = _deck(graph)
    is_tip = (graph.degree == 1) & ~graph.nodes["border"]
    seeds = np.flatnonzero(((graph.degree > 2) | is_tip) & (deck > BESIDE_DECK))
    if not (deck[seeds] > DECK).any():
        return graph
    knots, others = _knots(graph, deck, seeds)
    roads = shapely.STRtree(shapely.linestrings(graph.points[others]))
    outline = shapely.boundary(observed)
    nodes, points = graph.nodes.copy(), graph.points.copy()
    is_cut = np.zeros(len(nodes), bool)
    edges: list[tuple[int, int]] = []
    crossings: list[tuple[int, int]] = []
    for knot in knots:
        links = _links(graph, knot, roads, outline)
        if not links or not (found := _crossings(graph, knot, links)):
            continue
        crossings += [(len(edges) + upper, len(edges) + lower) for upper, lower in found]
        is_cut[knot.inside] = True
        spare = iter(knot.inside.tolist())
        for port, other, line in links:
            if other is None:  # A node that was cut out becomes the road's end.
                nodes[other := next(spare)] = nodes[port]
                nodes["id"][other], nodes["border"][other] = graph.nodes["id"][other], True
                points[other] = line.coords[1]
            edges.append((port, other))
    if not edges:
        return graph
    graph = graph.keeping(~(is_cut[graph.edges[:, 0]] | is_cut[graph.edges[:, 1]]))
    graph = replace(graph, nodes=nodes, points=points)
    joined = graph.with_edges(np.array(edges))
    return replace(joined, crossings=len(graph.edges) + np.array(crossings))


def _deck(graph: Graph) -> Floats:
    """The model's probability at each node, or 1 at a junction that is far above a road of it."""
    deck, height = graph.nodes["deck"].astype(np.float32), graph.nodes["height"]
    if not np.isnan(height).all():
        ends, beside = graph.chains.ends.T.ravel(), graph.along_chains(graph.pixels(9))
        with np.errstate(invalid="ignore"):
            deck[ends[(height[ends] - height[beside] > HEADROOM_M) & (graph.degree[ends] > 2)]] = 1
    return np.asarray(deck)


def _knots(graph: Graph, deck: Floats, seeds: Ints) -> tuple[list[_Knot], Ints]:
    """The knots round the junctions `seeds`, and the other edges near them."""
    count, border = len(graph.nodes), graph.nodes["border"]
    tree = KDTree(graph.points[seeds])
    apart, nearest = tree.query(graph.points, distance_upper_bound=graph.pixels(_SURROUNDINGS_M))
    near = graph.keeping(np.isfinite(apart[graph.edges]).all(axis=1))
    on_deck = deck > np.where(graph.degree > 2, BESIDE_DECK, RIM_OF_DECK)
    reach = np.where(on_deck | (graph.degree == 1), KNOT_M, JUNCTION_M)
    is_inside = (apart <= reach * graph.pixels(1)) & (graph.degree > 0) & ~border
    anchors = border | (near.degree != graph.degree)
    is_inside |= _scraps(near, is_inside, anchors)

    within = np.flatnonzero(is_inside & (apart <= graph.pixels(KNOT_M)))
    ties = [
        seeds[tree.query_pairs(graph.pixels(2 * KNOT_M), output_type="ndarray")],
        np.column_stack([within, seeds[nearest[within]]]),
        near.edges[is_inside[near.edges].all(axis=1)],
    ]
    knot = components(np.concatenate(ties), count)

    leaving = graph.edges[is_inside[graph.edges[:, 0]] != is_inside[graph.edges[:, 1]]]
    inner, ports = leaving[is_inside[leaving]], leaving[~is_inside[leaving]]
    outer = near.keeping(~is_inside[near.edges].any(axis=1))
    onward, ends = np.arange(count), outer.chains.ends.T.ravel()
    is_end = outer.degree[ends] == 1
    onward[ends[is_end]] = outer.along_chains(graph.pixels(HEADING_M))[is_end]
    inward = graph.between(onward[ports], inner)
    error = 0.15 + graph.pixels(3) / np.maximum(norm(inward), 1)
    clear = np.where(apart[inner] > graph.pixels(JUNCTION_M), inner, ports)
    height = graph.nodes["height"][np.stack([clear, ports])].mean(axis=0)

    knots, inside = [], np.flatnonzero(is_inside)
    for number in np.unique(knot[seeds[deck[seeds] > DECK]]):
        own, arms = inside[knot[inside] == number], np.flatnonzero(knot[inner] == number)
        arms = arms[argmin_by(ports[arms], error[arms] + 1e-9 * inner[arms])]
        size = np.ptp(graph.points[own], axis=0).max()
        if 3 <= len(arms) <= _MOST_ARMS and size <= graph.pixels(WIDEST_KNOT_M):
            knots.append(_Knot(own, ports[arms], unit(inward[arms]), error[arms], height[arms]))
    return knots, outer.edges


def _scraps(graph: Graph, is_inside: Bools, anchors: Bools) -> Bools:
    """The nodes of the short pieces that hang on knots alone, and have none of `anchors`."""
    count, ends_inside = len(graph.nodes), is_inside[graph.edges]
    is_outer, is_leaving = ~ends_inside.any(axis=1), ends_inside[:, 0] != ends_inside[:, 1]
    piece = components(graph.edges[is_outer], count)
    length = sum_by(piece[graph.edges[is_outer, 0]], graph.lengths[is_outer], count)
    is_scrap = np.zeros(count, bool)
    is_scrap[piece[graph.edges[is_leaving][~ends_inside[is_leaving]]]] = True
    is_scrap[piece[anchors]] = False
    return np.asarray((is_scrap & (length < graph.pixels(SHORTEST_ARM_M)))[piece])


def _links(
    graph: Graph, knot: _Knot, roads: shapely.STRtree, outline: shapely.Geometry
) -> list[_Link]:
    """The ways through a knot: between ports that face each other, and then from all others.

    No way crosses the `roads` outside the knot. There are none if some road has no way on.
    """
    ports, places = knot.ports.tolist(), graph.points[knot.ports]
    chords = places[None] - places[:, None]
    aim = np.einsum("ijk,ik->ij", unit(chords), knot.inward)
    turn = np.where(aim > 0.4, np.arccos(aim.clip(-1, 1)) / knot.error[:, None], np.inf)
    can_meet, misfit = np.maximum(turn, turn.T) <= _MOST_TURN, np.hypot(turn, turn.T).round(6)
    links: list[_Link] = []

    def joined(one: int, other: int) -> _Link:
        return _Link(ports[one], ports[other], shapely.LineString(places[[one, other]]))

    def added(link: _Link | None, *, may_cross: bool = True) -> bool:
        """Two ways that are nearly parallel are on one level, and never cross."""
        if link is None or roads.query(link.line, "crosses").size:
            return False
        if any(
            not may_cross or abs(link.way @ taken.way) > _SHALLOWEST_COSINE
            for taken in links
            if link.line.crosses(taken.line)
        ):
            return False
        links.append(link)
        return True

    is_free = np.ones(len(ports), bool)
    for one, other in zip(*np.divmod(np.argsort(misfit, None, "stable"), len(ports)), strict=True):
        if can_meet[one, other] and is_free[one] and is_free[other] and added(joined(one, other)):
            is_free[[one, other]] = False

    for one in np.flatnonzero(is_free).tolist():
        # It passes through if it runs beside a way, or if no road crosses the ways so far.
        ways = np.array([link.way for link in links]).reshape(-1, 2)
        along = ways @ knot.inward[one]
        way, best = knot.inward[one], int(misfit[one].argmin())
        if is_beside := bool(np.abs(along).max(initial=0) > np.cos(min(2 * knot.error[one], 0.7))):
            way = ways[np.abs(along).argmax()] * np.sign(along[np.abs(along).argmax()])
        if is_beside or (np.abs(ways[:1] @ ways.T) > _PARALLEL_COSINE).all():
            merges = can_meet[one, best] and unit(chords[one, best]) @ way > _SHALLOWEST_COSINE
            if added(_to_edge(graph, knot, ports[one], way, outline)):
                continue
            if merges and added(joined(one, best)):
                continue
        # Otherwise it is a ramp or a side road, which joins the nearest way on its own side.
        apart = np.where(is_free, np.inf, norm(chords[one]) * (2 - aim[one]))
        near = [at for at in np.argsort(apart, kind="stable") if apart[at] < graph.pixels(_JOIN_M)]
        if not any(added(joined(one, at), may_cross=False) for at in near) and not is_beside:
            return []
    return links if sum(link.other is None for link in links) <= len(knot.inside) else []


def _to_edge(
    graph: Graph, knot: _Knot, port: int, way: Floats, outline: shapely.Geometry
) -> _Link | None:
    """A road straight through the knot, if the imagery ends before it could be seen again."""
    start, beyond = graph.points[port], graph.pixels(BEYOND_M)
    if graph.nodes["clearance"][knot.inside].min() > beyond:
        return None
    depth = ((graph.points[knot.inside] - start) @ way).max()
    ray = shapely.LineString([start, start + way * (depth + beyond)])
    run = shapely.distance(shapely.Point(start), ray & outline) - INSIDE_PX
    return _Link(port, None, shapely.LineString([start, start + way * run])) if run > 1 else None


def _crossings(graph: Graph, knot: _Knot, links: list[_Link]) -> list[tuple[int, int]]:
    """Pairs of links, the upper first. There are none if any two cross on one level."""
    lines = np.array([link.line for link in links])
    near = shapely.distance(lines[:, None], shapely.points(graph.points[knot.inside]))
    weights = 1 / (1 + near / graph.pixels(3)) ** 4
    on_deck = weights @ graph.nodes["upper"][knot.inside] / weights.sum(axis=1)
    ways = np.array([link.way for link in links])
    side_by_side = np.abs(ways @ ways.T) > _SHALLOWEST_COSINE  # These are on one level.
    on_deck = side_by_side @ on_deck / side_by_side.sum(axis=1)
    # Trees raise a surface model, so a road is as high as its lower end.
    at_port: dict[int | None, float] = dict(zip(knot.ports.tolist(), knot.height, strict=True))
    heights = [min(at_port[link.port], at_port.get(link.other, np.inf)) for link in links]
    crossings = []
    for first, second in combinations(range(len(links)), 2):
        if lines[first].crosses(lines[second]):
            rise = heights[first] - heights[second]
            if abs(rise) < HEADROOM_M / 2:
                return []
            is_above = on_deck[first] >= on_deck[second] if np.isnan(rise) else rise > 0
            crossings.append((first, second) if is_above else (second, first))
    return crossings


def layers(upper: Ints, lower: Ints, count: int) -> Ints:
    """The level of each of `count` edges: 0 on the ground, and above all that it passes over.

    Edges can pass over each other in turn, or over themselves. Those stop rising at level 5.
    """
    level = np.zeros(count, np.int64)
    level[upper] = 1
    upper, lower = upper[upper != lower], lower[upper != lower]
    for _ in range(4):
        np.maximum.at(level, upper, level[lower] + 1)
    return level
