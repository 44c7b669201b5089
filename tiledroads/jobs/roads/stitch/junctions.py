"""One node for one junction, where its roads meet."""

from dataclasses import replace

import numpy as np

from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm, sum_by, unit
from tiledroads.kernels.graphs import components

JUNCTION_M = 8.0
JUNCTION_RADII = 1.5
"""Junctions that a shorter link joins are one junction."""
THROUGH_COSINE = 0.94
"""Two arms this well in line are one road."""
_STAY = 0.1
"""The pull of a junction's old place, which settles it where its arms are nearly parallel."""


def merged(graph: Graph) -> Graph:
    """Thinning splits a crossing into two forks. Make each such group one node, in its middle."""
    chains, count = graph.chains, len(graph.nodes)
    links = (graph.degree[chains.ends] > 2).all(axis=1)
    size = np.maximum(graph.pixels(JUNCTION_M), JUNCTION_RADII * graph.nodes["radius"])
    links &= chains.total(graph.lengths) < size[chains.ends].min(axis=1)
    if not len(junctions := np.unique(chains.ends[links])):
        return graph
    _, first, group = np.unique(
        components(chains.ends[links], count)[junctions], return_index=True, return_inverse=True
    )
    middle = sum_by(group, graph.points[junctions], len(first)) / np.bincount(group)[:, None]
    # Side streets that follow closely on one another must not pull a whole road to a point.
    strays = norm(graph.points[junctions] - middle[group]) > size[junctions]
    compact = sum_by(group, strays, len(first)) == 0
    merging = np.zeros(count, bool)
    merging[junctions] = compact[group]
    becomes = np.arange(count)
    becomes[merging] = junctions[first][group][compact[group]]
    graph = graph.without_chains(links & merging[chains.ends[:, 0]])
    graph = graph.moved(junctions[first][compact], middle[compact])
    graph = replace(graph, edges=becomes[graph.edges])
    return graph.keeping(graph.edges[:, 0] != graph.edges[:, 1])


def centred(graph: Graph) -> Graph:
    """Move each junction on a through road to where its arms point, by least squares.

    The ridge of a T sags into the side road, by a quarter of the road's width.
    """
    chains, points, count = graph.chains, graph.points, len(graph.nodes)
    junction = chains.ends.T.ravel()
    clear = 1.2 * graph.nodes["radius"][junction] + 2
    near, far = (graph.along_chains(distance) for distance in (clear, 2 * clear + 4))
    is_arm = (graph.degree[junction] > 2) & (graph.degree[near] == 2) & (near != far)
    arms = np.flatnonzero(is_arm)[np.argsort(junction[is_arm], kind="stable")]
    junction, near, far = junction[arms], near[arms], far[arms]

    way = unit(graph.between(near, far))
    normal = way[:, ::-1] * [1, -1]
    miss = (graph.between(junction, near) * normal).sum(axis=1)
    a, b, c = sum_by(junction, normal[:, [0, 0, 1]] * normal[:, [0, 1, 1]], count).T
    a, c = a + _STAY, c + _STAY
    row, column = sum_by(junction, normal * miss[:, None], count).T
    shift = np.column_stack([c * row - b * column, a * column - b * row]) / (a * c - b * b)[:, None]
    # It stays on the road and on the imagery, and is left alone unless three arms agree.
    most = np.minimum(0.8 * graph.nodes["radius"], graph.nodes["clearance"])
    most[np.bincount(junction, minlength=count) < 3] = 0
    most[~_has_through_road(junction, way, count)] = 0
    places = points + shift * np.minimum(most / (norm(shift) + 1e-9), 1)[:, None]

    # A neighbour that sagged with it is given its place, and so becomes one with it.
    owner, beside = np.concatenate([graph.edges, graph.edges[:, ::-1]]).T
    sagged = (most[owner] > 0) & (graph.degree[beside] == 2)
    sagged &= np.tile(graph.lengths, 2) < graph.nodes["radius"][owner]
    places[beside[sagged]] = places[owner[sagged]]
    return graph.moved(np.arange(count), places)


def _has_through_road(junction: Ints, way: Floats, count: int) -> Bools:
    """From the directions of all arms, sorted by their junction."""
    through = np.zeros(count, bool)
    for apart in (1, 2, 3):
        opposite = (way[apart:] * way[:-apart]).sum(axis=1) <= -THROUGH_COSINE
        through[junction[apart:][opposite & (junction[apart:] == junction[:-apart])]] = True
    return through
