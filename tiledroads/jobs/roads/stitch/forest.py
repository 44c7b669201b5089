"""One graph from all tiles: the global Kruskal, and the loops that go back in."""

from dataclasses import replace

import numpy as np

from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.tiles.nodes import CANDIDATE, NODE, TileGraph
from tiledroads.kernels.arrays import Bools, norm
from tiledroads.kernels.graphs import delaunay_edges, has_detour, kruskal, kruskal_order

SHORTEST_LOOP_M = 55.0
"""A shorter ring is a hole in the mask, such as a car or a crown. This is 18 m across."""


def stitch(tiles: list[TileGraph], resolution: float) -> tuple[Graph, Bools]:
    """The graph of all candidates, and which of them form its minimum spanning forest.

    What a tile rejected is the heaviest edge of a cycle, so no wider view can choose it.
    """
    nodes = np.concatenate([np.empty(0, NODE), *(tile.nodes for tile in tiles)])
    nodes = nodes.take(np.argsort(nodes["id"], kind="stable"))
    candidates = np.concatenate([np.empty(0, CANDIDATE), *(tile.candidates for tile in tiles)])
    edges = np.searchsorted(nodes["id"], candidates["ids"])
    found = np.append(nodes["id"], -1)[edges] == candidates["ids"]
    kept = np.flatnonzero(found[:, 0] & found[:, 1])  # Others lead out of the area at hand.
    kept = kept[kruskal_order(edges[kept], candidates["weight"][kept])]
    edges, in_forest = edges[kept], ~candidates["rejected"][kept]
    in_forest[in_forest] = kruskal(edges[in_forest], len(nodes))
    return Graph(
        nodes, nodes["position"].copy(), edges, np.zeros(len(edges), bool), resolution
    ), in_forest


def with_loops(candidates: Graph, in_forest: Bools) -> Graph:
    """The forest, and each rejected edge that lighter ones can only get round by a long way."""
    rejected = np.flatnonzero(~in_forest)
    limit = candidates.pixels(SHORTEST_LOOP_M) - candidates.lengths[rejected]
    limit = np.maximum(limit, 2 * candidates.lengths[rejected])  # On a coarse grid of nodes.
    kept = in_forest.copy()
    kept[rejected] = ~has_detour(candidates.points, candidates.edges, rejected, limit)
    return candidates.keeping(kept)


def single_tree(candidates: Graph) -> Graph:
    """The Euclidean minimum spanning tree over all active nodes, as the method was published."""
    points, count = candidates.points, len(candidates.nodes)
    edges = delaunay_edges(points)
    edges = edges[kruskal_order(edges, norm(points[edges[:, 0]] - points[edges[:, 1]]))]
    edges = edges[kruskal(edges, count)]
    touches = np.isin(edges @ [count, 1], candidates.edges @ [count, 1])
    return replace(candidates, edges=edges, is_bridge=~touches)
