"""Roads that run off the imagery: straight on to its edge, and marked as no dead end."""

from dataclasses import replace

import numpy as np
import shapely

from tiledroads.jobs.roads.stitch.gaps import FADING
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm, sum_by, unit
from tiledroads.kernels.graphs import components

NEAR_M = 7.0
"""A road that fades this near the edge runs off it. One that ends for certain must touch it."""
HOOK_M = 6.0
"""The last stretch of a line, which thinning bends towards the mask's corner."""
HEADING_M = 20.0
FARTHEST_M = 36.0
"""A line is carried on no further than this, however shallow its angle with the edge."""
RIM_M = 9.0
LONGEST_U_TURN_M = 60.0
REACH_M = LONGEST_U_TURN_M + HOOK_M + HEADING_M + FARTHEST_M
INSIDE_PX = 0.05
"""A road that runs off the imagery stops this far short of its edge."""


def marked(graph: Graph) -> Graph:
    """The graph with `border` set on the nodes whose road touches no-data."""
    nodes = graph.nodes.copy()
    slack = np.where(nodes["evidence"] < FADING, graph.pixels(NEAR_M), 3)
    nodes["border"] = nodes["clearance"] <= nodes["radius"] + slack
    return replace(graph, nodes=nodes)


def without_u_turns(graph: Graph) -> Graph:
    """Part the carriageways that seem to join just where the imagery ends.

    What lies in the rim goes, if it is short and more than one road of a divided pair enters it.
    """
    in_rim = graph.nodes["clearance"] <= graph.pixels(RIM_M)
    ends_in_rim = in_rim[graph.edges]
    is_inside, enters = ends_in_rim.all(axis=1), ends_in_rim[:, 0] != ends_in_rim[:, 1]
    count = len(graph.nodes)
    piece = components(graph.edges[is_inside], count)
    length = sum_by(piece[graph.edges[is_inside, 0]], graph.lengths[is_inside], count)
    inner = graph.edges[enters][ends_in_rim[enters]]
    outer = graph.edges[enters][~ends_in_rim[enters]]
    # Carriageways run side by side for some way before they reach the rim.
    is_divided = graph.nodes["divided"].copy()
    for _ in range(2):
        is_divided[graph.edges[is_divided[graph.edges].any(axis=1)]] = True
    entries = sum_by(piece[inner], is_divided[outer], count)
    # They enter the same way. One road that only grazes a corner enters and leaves.
    ways = norm(sum_by(piece[inner], unit(graph.between(outer, inner)), count))
    is_pair = (entries > 1) & (ways > 0.45 * np.bincount(piece[inner], minlength=count))
    goes = (is_pair & (length < graph.pixels(LONGEST_U_TURN_M)))[piece] & in_rim
    nodes = graph.nodes.copy()
    nodes["border"][outer[goes[inner]]] = True
    return replace(graph, nodes=nodes).keeping(~(goes[graph.edges[:, 0]] | goes[graph.edges[:, 1]]))


def reaching_the_edge(graph: Graph, observed: shapely.Geometry) -> Graph:
    """Carry the roads that end near the edge of `observed` straight on to it.

    Afterwards only the ends that lie on that edge are marked `border`.
    """
    chains, points, nodes = graph.chains, graph.points.copy(), graph.nodes.copy()
    tips, length = chains.ends.T.ravel(), np.tile(chains.total(graph.lengths), 2)
    hook = np.minimum(graph.pixels(HOOK_M), length / 3)
    bases, behind = (graph.along_chains(hook + more) for more in (0, graph.pixels(HEADING_M)))
    ends = np.flatnonzero((graph.degree[tips] == 1) & nodes["border"][tips])
    nodes["border"] = False
    tip, base, behind = tips[ends], bases[ends], behind[ends]
    too_short = (base == behind) | (graph.degree[base] != 2)
    base = np.where(too_short, tip, base)
    heading = unit(graph.between(behind, base))

    reach = norm(graph.between(base, tip)) + graph.pixels(FARTHEST_M)
    rays = shapely.linestrings(
        np.stack([points[base], points[base] + heading * reach[:, None]], axis=1).reshape(-1, 2, 2)
    )
    sides = _sides(observed)
    ray, side = shapely.STRtree(sides).query(rays, "intersects")
    apart = shapely.distance(shapely.points(points[base[ray]]), rays[ray] & sides[side])
    run = np.full(len(ends), np.inf)
    np.fmin.at(run, ray, apart)
    # A road that meets the edge at a grazing angle already ends on it, or turns along it.
    grazes = np.isinf(run) & (nodes["clearance"][tip] <= nodes["radius"][tip] + 3)
    nodes["border"][tip[grazes]] = True

    hits = np.isfinite(run)
    places = points[base] + heading * np.where(hits, run - INSIDE_PX, 0).clip(0)[:, None]
    owner, hooks = graph.steps_up_to(ends[~too_short], base[~too_short])
    owner = np.flatnonzero(~too_short)[owner]
    lines = np.stack([points[base], places], axis=1)
    hits &= ~_cross_a_road(graph, lines, ends % len(chains), hooks)
    # The nodes of the hook go to its base, and so become one with it.
    node = np.where(ends[owner] < len(chains), chains.head[hooks], chains.tail[hooks])
    in_hook = hits[owner] & (node != base[owner])
    points[node[in_hook]] = graph.points[base[owner[in_hook]]]
    points[tip[hits]], nodes["border"][tip[hits]] = places[hits], True
    return replace(graph, points=points, nodes=nodes)


def _cross_a_road(graph: Graph, lines: Floats, own: Ints, hooks: Ints) -> Bools:
    """Whether each of the (line, end, 2) `lines` crosses another, or a road.

    It may cross the hook that it replaces: those steps of its `own` chain that are in `hooks`.
    """
    chains, lines = graph.chains, shapely.linestrings(lines)
    steps = np.flatnonzero(graph.nodes["clearance"][chains.tail] < graph.pixels(FARTHEST_M))
    roads = shapely.linestrings(graph.points[graph.edges[chains.edge[steps]]])
    line, other = shapely.STRtree(np.append(roads, lines)).query(lines, "crosses")
    hook_of = np.where(np.isin(steps, hooks), chains.chain[steps], -1)
    is_other = np.append(hook_of, np.full(len(own), -1))[other] != own[line]
    return np.asarray(np.bincount(line[is_other], minlength=len(own)) > 0)


def _sides(area: shapely.Geometry) -> np.ndarray:
    """The straight pieces of an area's outline."""
    corners, ring = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(area)), return_index=True
    )
    pairs = np.stack([corners[:-1], corners[1:]], axis=1)[ring[:-1] == ring[1:]]
    return np.asarray(shapely.linestrings(pairs))
