"""Clean-ups with no bounded reach, which therefore wait for the whole graph."""

from dataclasses import replace

import numpy as np

from tiledroads.jobs.roads.gaps import dead_ends
from tiledroads.jobs.roads.graph import Graph
from tiledroads.kernels.arrays import norm, sum_by
from tiledroads.kernels.graphs import components

SHORTEST_SPUR_M = 12.0
SHORTEST_ISLAND_M = 50.0
JUNCTION_M = 8.0
"""Junctions that a shorter link joins are one junction."""
SURE_SHARE = 0.5
"""A piece of network must somewhere have evidence this far from the threshold towards 1."""
_BORDER_M = 8.0


def without_faint_tails(graph: Graph) -> Graph:
    """A faint crest that leads nowhere bridges nothing."""
    faint = graph.nodes["faint"]
    degree = graph.degree.copy()
    kept = np.ones(len(graph.edges), bool)
    suspects = np.flatnonzero(graph.inferred)
    while (loose := (faint & (degree == 1))[graph.edges[suspects]].any(axis=1)).any():
        kept[suspects[loose]] = False
        np.subtract.at(degree, graph.edges[suspects[loose]].ravel(), 1)
        suspects = suspects[~loose]
    return graph.keeping(kept)


def without_spurs(graph: Graph) -> Graph:
    """Drop the stubs that thinning grows towards every bulge and corner of the mask."""
    for _ in range(2):
        ends = graph.chains.ends
        degree = graph.degree[ends]
        length = graph.chains.total(graph.lengths)
        spur = (degree.min(axis=1) == 1) & (degree.max(axis=1) > 2)
        graph = graph.without_chains(spur & (length < graph.pixels(SHORTEST_SPUR_M)))
    return graph


def without_islands(graph: Graph, threshold: float) -> Graph:
    """Drop the pieces that are short or never sure, unless they run off the imagery."""
    count = len(graph.nodes)
    piece = components(graph.edges, count)[graph.edges[:, 0]]
    length = sum_by(piece, graph.lengths * (1 - graph.inferred), count)
    leaves = graph.nodes["clearance"][graph.edges].min(axis=1) <= graph.pixels(_BORDER_M)
    length *= np.where(sum_by(piece, leaves, count) > 0, 2, 1)
    sure = graph.evidence >= threshold + SURE_SHARE * (1 - threshold)
    good = (length >= graph.pixels(SHORTEST_ISLAND_M)) & (sum_by(piece, sure, count) > 0)
    return graph.keeping(good[piece])


def reaching_borders(graph: Graph) -> Graph:
    """Give back what thinning took from the roads that run off the imagery."""
    ends, heading, _ = dead_ends(graph)
    clearance = graph.nodes["clearance"][ends]
    near = clearance <= graph.pixels(_BORDER_M)
    step = np.maximum(clearance[near] - 1, 0)[:, None] * heading[near]
    return graph.moved(ends[near], graph.points[ends[near]] + step)


def with_merged_junctions(graph: Graph) -> Graph:
    """Thinning splits a crossing into two forks. Make each such group one node, in its middle."""
    chains, count = graph.chains, len(graph.nodes)
    links = (graph.degree[chains.ends] > 2).all(axis=1)
    links &= chains.total(graph.lengths) < graph.pixels(JUNCTION_M)
    junctions = np.unique(chains.ends[links])
    _, first, group = np.unique(
        components(chains.ends[links], count)[junctions], return_index=True, return_inverse=True
    )
    middle = sum_by(group, graph.points[junctions], len(first)) / np.bincount(group)[:, None]
    # Side streets that follow closely on one another must not pull a whole road to a point.
    strays = norm(graph.points[junctions] - middle[group]) > graph.pixels(JUNCTION_M)
    compact = sum_by(group, strays, len(first)) == 0
    merging = np.zeros(count, bool)
    merging[junctions] = compact[group]
    becomes = np.arange(count)
    becomes[merging] = junctions[first][group][compact[group]]
    graph = graph.without_chains(links & merging[chains.ends[:, 0]])
    graph = graph.moved(junctions[first][compact], middle[compact])
    graph = replace(graph, edges=becomes[graph.edges])
    return graph.keeping(graph.edges[:, 0] != graph.edges[:, 1])


def without_doubles(graph: Graph) -> Graph:
    """Nodes on one spot become one, so that no edge is of zero length or drawn twice."""
    _, first, same = np.unique(graph.points @ [1, 1j], return_index=True, return_inverse=True)
    low, high = np.sort(first[same][graph.edges], axis=1).T
    kept = np.zeros(len(low), bool)
    kept[np.unique(low * len(same) + high, return_index=True)[1]] = True
    return replace(graph, edges=np.column_stack([low, high])).keeping(kept & (low != high))
