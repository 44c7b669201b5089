"""Graph algorithms on (edge, 2) arrays of node numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import Delaunay, QhullError

from tiledroads.kernels.arrays import Bools, Floats, Ints, least_by, norm, spans

_QUERY_BATCH = 20_000


def components(edges: Ints, count: int) -> Ints:
    """Each node's connected component. They are numbered in the order of their lowest nodes."""
    matrix = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(count, count))
    return np.asarray(connected_components(matrix, directed=False)[1], np.int64)


def kruskal_order(edges: Ints, weight: NDArray[Any]) -> Ints:
    """Lightest first, then by the nodes: a total order, so there is only one minimum forest."""
    return np.lexsort((edges[:, 1], edges[:, 0], weight))


def kruskal(edges: Ints, count: int) -> Bools:
    """Which of these edges, taken in the order given, join two trees."""
    low, high = np.minimum(*edges.T).astype(np.int64), np.maximum(*edges.T)
    # SciPy would sum parallel edges and drop a weight of zero: keep the first, and rank from 1.
    first = np.unique(low * count + high, return_index=True)[1]
    ranks = coo_array((first + 1.0, (low[first], high[first])), shape=(count, count))
    chosen = np.zeros(len(edges), bool)
    chosen[minimum_spanning_tree(ranks).data.astype(np.int64) - 1] = True
    return chosen


def delaunay_edges(points: Floats) -> Ints:
    """Edges among which the Euclidean minimum spanning tree lies."""
    in_line = np.lexsort(points.T)
    pairs = [np.column_stack([in_line[:-1], in_line[1:]])]  # For coincident and collinear points.
    if len(points) > 2:
        try:
            triangles = Delaunay(points - points.mean(axis=0)).simplices
            pairs += [triangles[:, :2], triangles[:, 1:], triangles[:, ::2]]
        except QhullError:
            pass  # All the points are on one line.
    return np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0)


def has_detour(points: Floats, edges: Ints, queries: Ints, limit: Floats) -> Bools:
    """For each queried edge: do earlier edges join its ends by a path no longer than its limit?

    All the searches advance together, one edge at a time. A path is given up once even a
    straight line to its goal would be too long.
    """
    tail, head = edges.ravel(), edges[:, ::-1].ravel()
    outgoing = np.argsort(tail, kind="stable")
    degree = np.bincount(tail, minlength=len(points))
    offset = np.cumsum(degree) - degree
    length = np.maximum(norm(points[edges[:, 0]] - points[edges[:, 1]]), 0.5)

    found = np.zeros(len(queries), bool)
    for start in range(0, len(queries), _QUERY_BATCH):
        search = np.arange(start, min(start + _QUERY_BATCH, len(queries)))
        node, came_by, gone = edges[queries[search], 0], queries[search], np.zeros(len(search))
        while len(search):
            path, slot = spans(offset[node], degree[node])
            search, node, edge = search[path], head[outgoing[slot]], outgoing[slot] // 2
            gone, goal = gone[path] + length[edge], edges[queries[search], 1]
            alive = (edge < queries[search]) & (edge != came_by[path])
            alive &= gone + norm(points[node] - points[goal]) <= limit[search]
            found[search[alive & (node == goal)]] = True
            kept = np.flatnonzero(alive & ~found[search])
            kept = kept[least_by(search[kept] * len(points) + node[kept], gone[kept])]
            search, node, came_by, gone = search[kept], node[kept], edge[kept], gone[kept]
    return found


def parallel_keys(ends: Ints) -> Ints:
    """0, 1, 2... among the edges that join the same two nodes, whichever way they run."""
    pair = (np.minimum(*ends.T) << 32) + np.maximum(*ends.T)
    order = np.argsort(pair, kind="stable")
    keys = np.empty(len(ends), np.int64)
    keys[order] = np.arange(len(ends)) - np.searchsorted(pair[order], pair[order])
    return keys
