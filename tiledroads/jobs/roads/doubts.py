"""Short, doubtful branches and links. A doubtful road stays where routes depend on it."""

import numpy as np

from tiledroads.jobs.roads.graph import Graph
from tiledroads.kernels.arrays import Floats, least_by
from tiledroads.kernels.graphs import has_detour

LONGEST_BRANCH_M = 80.0
BRANCH_SHARE = 0.85
"""Of the evidence for the road that a branch leaves."""
LONGEST_LINK_M = 40.0
LINK_SHARE = 0.8
LINK_DETOUR_M = 300.0


def without_weak_branches(graph: Graph) -> Graph:
    """Drives and yards look a little like roads, and lead nowhere."""
    for _ in range(2):
        chains = graph.chains
        length, degree = chains.total(graph.lengths), graph.degree[chains.ends]
        mean = chains.total(graph.lengths * graph.evidence) / np.maximum(length, 1e-9)
        is_branch = (degree.min(axis=1) == 1) & (degree.max(axis=1) > 2)
        is_branch &= length < graph.pixels(LONGEST_BRANCH_M)
        graph = graph.without_chains(
            is_branch & (mean < BRANCH_SHARE * _best_at_ends(graph).max(axis=1))
        )
    return graph


def without_weak_links(graph: Graph) -> Graph:
    """Such as the rungs between two carriageways: weak, and with a stronger way round."""
    chains = graph.chains
    length = chains.total(graph.lengths)
    weakest = chains.edge[least_by(chains.chain, graph.evidence[chains.edge])]
    is_link = (graph.degree[chains.ends].min(axis=1) > 2) & (length < graph.pixels(LONGEST_LINK_M))
    links = np.flatnonzero(
        is_link & (graph.evidence[weakest] < LINK_SHARE * _best_at_ends(graph).min(axis=1))
    )
    links = links[np.argsort(-graph.evidence[weakest[links]], kind="stable")]
    others = np.delete(graph.edges, weakest[links], axis=0)
    edges = np.concatenate([others, graph.edges[weakest[links]]])
    limit = np.full(len(links), graph.pixels(LINK_DETOUR_M))
    dropped = np.zeros(len(chains), bool)
    dropped[links] = has_detour(graph.points, edges, len(others) + np.arange(len(links)), limit)
    return graph.without_chains(dropped)


def _best_at_ends(graph: Graph) -> Floats:
    best = np.zeros(len(graph.nodes))
    for ends in graph.edges.T:
        np.maximum.at(best, ends, graph.evidence)
    return best[graph.chains.ends]
