"""Breaks in a road: which faint crests to keep, and where to draw straight bridges."""

from dataclasses import replace

import numpy as np
import shapely
from scipy.spatial import KDTree

from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.tiles.nodes import Rows
from tiledroads.kernels.arrays import Floats, Ints, argmin_by, hashed, norm, sum_by, unit
from tiledroads.kernels.graphs import components, has_detour, kruskal, kruskal_order

DETOUR_RATIO = 3.0
"""A gap is closed only if the way round is this many times as long, and the slack more."""
DETOUR_SLACK_M = 60.0
HEADING_M = 16.0
FACING_COSINE = 0.8
"""Two dead ends are joined if each points at the other this well."""
AIM_COSINE = 0.93
"""A dead end is carried on to the side of a road only if it points at it this well."""
SIDE_REACH = 0.5
"""And only across this share of the longest gap."""
FADING = 0.99
"""And only if its evidence is below this. A road that ends for certain is a dead end."""
SHORTEST_STUB_M = 15.0
_BATCH = 4000


def without_long_gaps(graph: Graph, max_gap: float) -> Graph:
    """Drop the faint stretches that are too long to bridge, or that only cut a corner."""
    if not graph.inferred.any():
        return graph
    chains = graph.chains
    faint = graph.inferred[chains.edge] > 0
    opens = ~graph.nodes["faint"][chains.tail]
    opens[chains.first] = True
    stretch = np.cumsum(opens) - 1
    length = sum_by(stretch, (graph.lengths * graph.inferred)[chains.edge], len(stretch))
    kept = np.ones(len(graph.edges), bool)
    kept[chains.edge[faint & (length[stretch] > graph.pixels(max_gap))]] = False
    return graph.keeping(kept)


def with_bridges(graph: Graph, max_gap: float, *, loops: bool) -> Graph:
    """Carry Kruskal on with gap candidates, which rank after every edge of the ridge."""
    pairs = _candidates(graph, graph.pixels(max_gap))
    length = norm(graph.points[pairs[:, 0]] - graph.points[pairs[:, 1]])
    order = kruskal_order(pairs, length)
    pairs, length = pairs[order], length[order]
    tree = components(graph.edges, len(graph.nodes))
    chosen = kruskal(tree[pairs], len(graph.nodes))
    if loops:
        rejected = np.flatnonzero(~chosen)
        limit = DETOUR_RATIO * length[rejected] + graph.pixels(DETOUR_SLACK_M)
        edges = np.concatenate([graph.edges, pairs])
        chosen[rejected] = ~has_detour(graph.points, edges, len(graph.edges) + rejected, limit)
    bridges = pairs[chosen]
    if loops:
        graph, bridges = _through_one_another(graph, _through_roads(graph, bridges))
    return graph.with_edges(bridges, are_bridges=True)


def _through_one_another(graph: Graph, bridges: Ints) -> tuple[Graph, Ints]:
    """Split the bridges that cross, at new nodes: a tree may hide the middle of a crossroads."""
    lines = shapely.linestrings(graph.points[bridges])
    pairs = shapely.STRtree(lines).query(lines, "crosses").T
    if not len(pairs := np.unique(np.sort(pairs, axis=1), axis=0)):
        return graph, bridges
    places = shapely.get_coordinates(shapely.shortest_line(*lines[pairs.T]))[::2]
    ends = bridges[pairs].reshape(-1, 4)
    new = graph.nodes[ends.min(axis=1)]
    new["id"] = hashed(*np.sort(graph.nodes["id"][ends], axis=1).T)
    new["position"], new["radius"], new["border"] = places, 0, False
    nodes, points = np.append(graph.nodes, new), np.concatenate([graph.points, places])

    # List the nodes on each bridge, from its start to its end.
    bridge = np.append(np.arange(len(bridges)).repeat(2), pairs)
    node = np.append(bridges, np.arange(len(graph.nodes), len(nodes)).repeat(2))
    order = np.lexsort((norm(points[node] - points[bridges[bridge, 0]]), bridge))
    steps = np.column_stack([node[order[:-1]], node[order[1:]]])[np.diff(bridge[order]) == 0]
    return replace(graph, nodes=nodes, points=points), steps


def _through_roads(graph: Graph, bridges: Ints) -> Ints:
    """Make a bridge that would cross a road meet it at a node. Only an overpass has none."""
    if not len(bridges):
        return bridges
    lines = shapely.linestrings(graph.points[bridges])
    bridge, edge = _crossed_edges(graph, bridges)
    bridge, nodes = np.repeat(bridge, 2), graph.edges[edge].ravel()
    order = np.argsort(nodes, kind="stable")
    bridge, nodes = bridge[order], nodes[order]
    best = argmin_by(bridge, shapely.distance(lines[bridge], shapely.points(graph.points[nodes])))
    halves = np.column_stack([bridges[bridge[best]].ravel(), np.repeat(nodes[best], 2)])
    halves = halves[halves[:, 0] != halves[:, 1]]
    return np.concatenate([np.delete(bridges, bridge[best], axis=0), np.sort(halves, axis=1)])


def _crossed_edges(graph: Graph, bridges: Ints) -> tuple[Ints, Ints]:
    """Each bridge and edge that cross. Only pairs that lie near and astride become geometries."""
    ends = graph.points[bridges]
    reach = norm(ends[:, 1] - ends[:, 0]).max() / 2 + graph.lengths.max()
    tails = graph.points.take(graph.edges[:, 0], axis=0)
    tree = KDTree(tails, 32, balanced_tree=False, compact_nodes=False)
    near = _pairs_within(ends.mean(axis=1), tree, reach)
    bridge, edge = near["i"], near["j"]
    start, across = ends[bridge, 0], graph.between(*bridges.T)[bridge, ::-1] * [1, -1]
    sides = [((graph.points[end] - start) * across).sum(axis=1) for end in graph.edges[edge].T]
    is_astride = sides[0] * sides[1] < 1e-6
    is_astride &= (bridges[bridge, :, None] != graph.edges[edge, None]).all(axis=(1, 2))
    bridge, edge = bridge[is_astride], edge[is_astride]
    crosses = shapely.crosses(
        *map(shapely.linestrings, (ends[bridge], graph.points[graph.edges[edge]]))
    )
    return bridge[crosses], edge[crosses]


def dead_ends(graph: Graph) -> tuple[Ints, Floats, Floats]:
    """The dead ends, the direction in which each was heading, and the length of its chain."""
    chains = graph.chains
    lengths = chains.total(graph.lengths)
    ends, behind = chains.ends.T.ravel(), graph.along_chains(graph.pixels(HEADING_M))
    dead = graph.degree[ends] == 1
    heading = unit(graph.points[ends[dead]] - graph.points[behind[dead]])
    return ends[dead], heading, np.tile(lengths, 2)[dead]


def _candidates(graph: Graph, reach: float) -> Ints:
    """For each dead end, the best node that lies ahead of it with no no-data in between."""
    ends, heading, stub = dead_ends(graph)
    headings = np.zeros_like(graph.points)
    headings[ends] = heading
    ends = ends[stub >= graph.pixels(SHORTEST_STUB_M)]
    live = np.flatnonzero(graph.degree)
    nodes = KDTree(graph.points.take(live, axis=0), 32, balanced_tree=False, compact_nodes=False)
    tips = np.flatnonzero(graph.degree == 1)
    other_ends, inside = KDTree(graph.points[tips]), 2 * graph.nodes["radius"].max(initial=0)
    # This circle ahead of a dead end holds the whole cone that it may be carried on in.
    side = (SIDE_REACH * reach + inside) / (2 * AIM_COSINE)
    found = [np.empty((0, 2), np.int64)]
    for first in range(0, len(ends) if reach else 0, _BATCH):
        batch = ends[first : first + _BATCH]
        places = graph.points[batch]
        ahead = _pairs_within(places + side * headings[batch], nodes, side + 1)
        around = _pairs_within(places, other_ends, reach + inside)
        start = batch[np.append(ahead["i"], around["i"])]
        goal = np.append(live[ahead["j"]], tips[around["j"]])
        found.append(_best_goals(graph, headings, start, goal, reach))
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def _pairs_within(points: Floats, tree: KDTree, distance: float) -> Rows:
    return np.asarray(KDTree(points).sparse_distance_matrix(tree, distance, output_type="ndarray"))


def _best_goals(graph: Graph, headings: Floats, start: Ints, goal: Ints, reach: float) -> Ints:
    way = graph.between(start, goal)
    length = np.maximum(norm(way), 1e-9)
    aim, facing = (
        np.einsum("ij,ij->i", way, headings.take(end, axis=0)) / length for end in (start, goal)
    )
    meets = np.minimum(aim, -facing) >= FACING_COSINE
    gap = length - graph.nodes["radius"][start] - graph.nodes["radius"][goal]
    fades = graph.nodes["evidence"][start] < FADING
    possible = (meets & (gap <= reach)) | (
        fades & (aim >= AIM_COSINE) & (gap <= SIDE_REACH * reach)
    )
    kept = np.flatnonzero(possible)
    clearance = graph.nodes["clearance"]
    kept = kept[clearance[start[kept]] + clearance[goal[kept]] > length[kept]]
    kept = kept[np.argsort(goal[kept], kind="stable")]
    cost = length[kept] * (1 + 5 * (1 - aim[kept])) * np.where(meets[kept], 0.6, 1)
    best = kept[argmin_by(start[kept], cost)]
    return np.column_stack([start[best], goal[best]])
