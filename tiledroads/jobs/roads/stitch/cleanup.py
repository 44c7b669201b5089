"""Clean-ups of the stitched graph: spurs, weak branches and links, jitter and duplicates."""

from dataclasses import replace

import numpy as np

from tiledroads.jobs.roads.stitch.gaps import FADING
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.stitch.overpasses import DECK
from tiledroads.kernels.arrays import Floats, argmin_by, norm, sum_by, unit
from tiledroads.kernels.graphs import has_detour

SHORTEST_SPUR_M = 8.0
SPUR_RADII = 1.6
"""A stub to the corner of a square end is 1.41 times as long as the road's half width."""
_STRAIGHT_COSINE = 0.9

LONGEST_BRANCH_M = 80.0
BRANCH_SHARE = 0.85
"""Of the evidence for the road that a branch leaves."""
LONGEST_LINK_M = 40.0
LINK_SHARE = 0.8
LINK_DETOUR_M = 300.0
LONGEST_RUNG_M = 32.0
_ARM_M = 20.0
RUNG_REACH_M = LONGEST_RUNG_M + _ARM_M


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
        radius = graph.nodes["radius"][ends].max(axis=1)
        shortest = np.maximum(graph.pixels(SHORTEST_SPUR_M), SPUR_RADII * radius)
        graph = graph.without_chains(spur & (length < shortest))
    return _without_hooks(graph)


def _without_hooks(graph: Graph) -> Graph:
    """A lone stub at a road's end leaves no fork, only a last step sideways to the mask's edge.

    A step straight on to a certain end is the road itself.
    """
    edge, side = np.nonzero((graph.degree == 1)[graph.edges])
    tip, base = graph.edges[edge, side], graph.edges[edge, 1 - side]
    neighbours = sum_by(graph.edges.ravel(), graph.edges[:, ::-1].ravel(), len(graph.nodes))
    before = np.where(graph.degree[base] == 2, neighbours[base] - tip, tip).astype(np.int64)
    turn = (unit(graph.between(before, base)) * unit(graph.between(base, tip))).sum(axis=1)
    radius = graph.nodes["radius"][base]
    is_hook = (graph.nodes["radius"][tip] < 0.6 * radius) & (graph.lengths[edge] < 2 * radius)
    is_hook &= (turn < _STRAIGHT_COSINE) | (graph.nodes["evidence"][tip] < FADING)
    return graph.keeping(np.bincount(edge[is_hook], minlength=len(graph.edges)) == 0)


def smoothed(graph: Graph) -> Graph:
    """Take the pixels' jitter out of the lines. Taubin's back step keeps bends from shrinking."""
    chains = graph.chains
    inner = np.flatnonzero(chains.chain[1:] == chains.chain[:-1])
    before, node, after = chains.tail[inner], chains.head[inner], chains.head[inner + 1]
    points = graph.points.copy().view(complex)[:, 0]
    for step in (0.5, 0.5, -0.55, -0.3):
        start, middle = points[before], points[node]
        chord = points[after] - start
        off_chord = chord.real * (start - middle).imag - chord.imag * (start - middle).real
        share = step * off_chord / np.maximum(chord.real**2 + chord.imag**2, 1e-9)
        points[node] = middle + 1j * share * chord
    shift = (points.view(float).reshape(-1, 2) - graph.points).take(node, axis=0)
    most = np.minimum(graph.nodes["radius"] / 3, graph.nodes["clearance"])[node]
    shift = unit(shift) * np.minimum(norm(shift), most)[:, None]
    return graph.moved(node, graph.points.take(node, axis=0) + shift)


def without_kinks(graph: Graph) -> Graph:
    """Where a branch was dropped, the ridge still sags towards it. Put that node back in line."""
    chains = graph.chains
    first = np.flatnonzero(chains.chain[3:] == chains.chain[:-3])
    a, b, node, c, d = chains.tail[first], *(chains.head[first + step] for step in range(4))
    way = unit(graph.between(b, c))
    across = way[:, ::-1] * [1, -1]
    aside = (graph.between(node, b) * across).sum(axis=1)
    is_kink = (np.abs(aside) > graph.pixels(1.2)) & (np.abs(aside) < graph.nodes["clearance"][node])
    is_kink &= (graph.degree[a] > 1) & (graph.degree[d] > 1)  # A road's tip tells no direction.
    for tail, head in ((a, b), (c, d)):
        is_kink &= (unit(graph.between(tail, head)) * way).sum(axis=1) > 0.97
    node, shift = node[is_kink], (aside[:, None] * across)[is_kink]
    return graph.moved(node, graph.points[node] + shift)


def without_duplicates(graph: Graph) -> Graph:
    """Nodes on one spot become one, so that no edge is of zero length or drawn twice."""
    spots = np.rint(256 * graph.points).astype(np.int64)
    _, first, same = np.unique((spots[:, 0] << 32) + spots[:, 1], True, True)
    ends = first[same][graph.edges].T
    low, high = np.minimum(*ends), np.maximum(*ends)
    kept = np.zeros(len(low), bool)
    kept[np.unique(low * len(same) + high, return_index=True)[1]] = True
    if (kept := kept & (low != high)).all() and (ends == graph.edges.T).all():
        return graph
    nodes = graph.nodes.copy()
    nodes["border"][first[same[nodes["border"]]]] = True
    return replace(graph, nodes=nodes, edges=np.column_stack([low, high])).keeping(kept)


def without_weak_branches(graph: Graph) -> Graph:
    """Drives and yards look a little like roads, and lead nowhere."""
    for _ in range(2):
        chains = graph.chains
        length, degree = chains.total(graph.lengths), graph.degree[chains.ends]
        mean = chains.total(graph.lengths * graph.evidence) / np.maximum(length, 1e-9)
        is_branch = (degree.min(axis=1) == 1) & (degree.max(axis=1) > 2)
        is_branch &= length < graph.pixels(LONGEST_BRANCH_M)
        # One that runs off the imagery may lead anywhere, and one at a bridge may pass under it.
        is_branch &= ~((degree == 1) & graph.nodes["border"][chains.ends]).any(axis=1)
        is_branch &= ~(graph.nodes["deck"][chains.ends] > DECK).any(axis=1)
        graph = graph.without_chains(
            is_branch & (mean < BRANCH_SHARE * _best_at_ends(graph).max(axis=1))
        )
    return graph


def without_weak_links(graph: Graph) -> Graph:
    """Such as the rungs between two carriageways: weak, and with a stronger way round."""
    chains = graph.chains
    length = chains.total(graph.lengths)
    weakest = chains.edge[argmin_by(chains.chain, graph.evidence[chains.edge])]
    is_link = (graph.degree[chains.ends].min(axis=1) > 2) & (length < graph.pixels(LONGEST_LINK_M))
    is_link &= ~(graph.nodes["deck"][chains.ends] > DECK).any(axis=1)
    is_weak = graph.evidence[weakest] < LINK_SHARE * _best_at_ends(graph).min(axis=1)
    links = np.flatnonzero(is_link & is_weak)
    links = links[np.argsort(-graph.evidence[weakest[links]], kind="stable")]
    others = np.delete(graph.edges, weakest[links], axis=0)
    edges = np.concatenate([others, graph.edges[weakest[links]]])
    limit = np.full(len(links), graph.pixels(LINK_DETOUR_M))
    dropped = np.zeros(len(chains), bool)
    dropped[links] = has_detour(graph.points, edges, len(others) + np.arange(len(links)), limit)
    return graph.without_chains(dropped)


def without_rungs(graph: Graph) -> Graph:
    """Drop the short links between a motorway's carriageways, which no vehicle may take.

    Both ends of a rung are on roads that run straight through, side by side. A ramp is longer.
    """
    chains = graph.chains
    is_link = (graph.degree[chains.ends] == 3).all(axis=1)
    is_link &= chains.total(graph.lengths) < graph.pixels(LONGEST_RUNG_M)
    is_link &= (graph.nodes["motorway"][chains.ends] > 0.5).all(axis=1)
    is_link &= ~(graph.nodes["deck"][chains.ends] > DECK).any(axis=1)
    links = np.flatnonzero(is_link)
    one, other = graph.arms_beside(links, graph.pixels(_ARM_M))
    is_through, ways = (one * other).sum(axis=2) < -_STRAIGHT_COSINE, unit(one - other)
    are_parallel = np.abs((ways[0] * ways[1]).sum(axis=1)) > _STRAIGHT_COSINE
    is_link[links] = is_through.all(axis=0) & are_parallel
    return graph.without_chains(is_link)


def _best_at_ends(graph: Graph) -> Floats:
    best = np.zeros(len(graph.nodes))
    for ends in graph.edges.T:
        np.maximum.at(best, ends, graph.evidence)
    return best[graph.chains.ends]
