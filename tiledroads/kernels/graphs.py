"""Graph algorithms on (edge, 2) arrays of node numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import Delaunay, QhullError

from tiledroads.kernels.arrays import Bools, Floats, Ints, argmin_by, norm, spans, sum_by

_QUERY_BATCH = 20_000


def components(edges: Ints, count: int) -> Ints:
    """Each node's connected component. They are numbered in the order of their lowest nodes."""
    ends = tuple(edges.T.astype(np.int32))
    matrix = coo_array((np.ones(len(edges), bool), ends), shape=(count, count))
    return np.asarray(connected_components(matrix, directed=False)[1], np.int64)


def kruskal_order(edges: Ints, weight: NDArray[Any]) -> Ints:
    """Lightest first, then by the nodes: a total order, so there is only one minimum forest."""
    return np.lexsort((edges[:, 1], edges[:, 0], weight))


def kruskal(edges: Ints, count: int) -> Bools:
    """Which of these edges, taken in the order given, join two trees."""
    low, high = np.minimum(*edges.T).astype(np.int64), np.maximum(*edges.T)
    # SciPy would sum parallel edges and drop a weight of zero: keep the first, and rank from 1.
    first = np.unique(low * count + high, return_index=True)[1]
    ends = low[first].astype(np.int32), high[first].astype(np.int32)  # As SciPy to 1.17.0 needs.
    ranks = coo_array((first + 1.0, ends), shape=(count, count))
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
            kept = kept[argmin_by(search[kept] * len(points) + node[kept], gone[kept])]
            search, node, came_by, gone = search[kept], node[kept], edge[kept], gone[kept]
    return found


def parallel_keys(ends: Ints) -> Ints:
    """0, 1, 2... among the edges that join the same two nodes, whichever way they run."""
    pair = (np.minimum(*ends.T) << 32) + np.maximum(*ends.T)
    order = np.argsort(pair, kind="stable")
    keys = np.empty(len(ends), np.int64)
    keys[order] = np.arange(len(ends)) - np.searchsorted(pair[order], pair[order])
    return keys


@dataclass(frozen=True)
class Chains:
    """Every edge once, as a step from `tail` to `head`, in order along chain after chain."""

    edge: Ints
    tail: Ints
    head: Ints
    chain: Ints
    first: Ints
    """Each chain's first step."""
    last: Ints

    def __len__(self) -> int:
        return len(self.first)

    @property
    def ends(self) -> Ints:
        """(chain, 2): the node that each chain starts at, and the one that it ends at."""
        return np.column_stack([self.tail[self.first], self.head[self.last]])

    def total(self, per_edge: NDArray[Any]) -> Floats:
        """The sum along each chain of a value, or a row of values, for each edge."""
        return sum_by(self.chain, per_edge[self.edge], len(self))

    def vertices(self) -> tuple[Ints, Ints]:
        """The nodes along all chains, both ends included, and the chain of each."""
        return (
            np.insert(self.head, self.first, self.tail[self.first]),
            np.insert(self.chain, self.first, self.chain[self.first]),
        )


def trace(edges: Ints, count: int, stops: Bools | None = None) -> Chains:
    """Split a graph of `count` nodes into chains: paths between junctions and dead ends.

    Chains also end at the nodes where `stops` is True. A ring with no junction starts at its lowest
    node.
    """
    tail = edges.ravel()  # Step s and step s ^ 1 are opposites.
    degree = np.bincount(tail, minlength=count)
    passes = degree == 2 if stops is None else (degree == 2) & ~stops
    start, place, in_rings = _walk_back(tail, passes)
    if len(in_rings):
        nodes, rings = np.unique(edges[in_rings // 2], return_inverse=True)
        passes[nodes[np.unique(components(rings, len(nodes)), return_index=True)[1]]] = False
        own_start, place[in_rings], _ = _walk_back(tail[in_rings], passes)
        start[in_rings] = in_rings[own_start]

    # Each chain was walked both ways. The way that starts with the lower step is kept.
    forward = np.arange(0, len(tail), 2) + (start[1::2] < start[::2])
    start, place = start[forward], place[forward]
    opening, number = np.sort(start[place == 0]), np.empty(len(tail), np.int64)
    number[opening] = np.arange(len(opening))
    sizes = np.bincount(own_chain := number[start], minlength=len(opening))
    first, steps = np.cumsum(sizes) - sizes, np.empty_like(forward)
    steps[first[own_chain] + place] = forward
    chain = np.repeat(np.arange(len(sizes)), sizes)
    return Chains(steps >> 1, tail[steps], tail[steps ^ 1], chain, first, first + sizes - 1)


def _walk_back(tail: Ints, passes: Bools) -> tuple[Ints, Ints, Ints]:
    """Follow all steps back to the start of their chains, by pointer jumping.

    `passes` marks the nodes that a chain runs through. Returns each step's first step, how many
    steps lie before it, and the steps on rings, which have no first step.
    """
    steps = np.arange(len(tail))
    # Of the two steps that leave a node, the sum less one gives the other.
    leaving = np.bincount(tail, steps, len(passes)).astype(np.int64)
    follows = passes[tail]
    start, place = np.where(follows, (leaving[tail] - steps) ^ 1, steps), follows.astype(np.int64)
    moving = np.flatnonzero(follows[start])
    while len(moving):
        back = start[moving]
        place[moving] += place[back]
        start[moving] = further = start[back]
        if (goes_on := follows[further]).all():
            break
        moving = moving[goes_on]
    return start, place, moving
