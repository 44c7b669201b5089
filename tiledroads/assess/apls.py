"""Average path length similarity (APLS; Van Etten, Lindenbaum and Bacastow 2018).

Control points on one network are snapped onto the other. Each connected pair of them scores one
less the relative error of its shortest path there, or zero if that path is missing.
"""

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from tiledroads.assess.lines import nodes_of, snap
from tiledroads.assess.measured import Lines
from tiledroads.kernels.arrays import Floats, Ints, argmin_by, spans

# Every path is measured while sources times nodes stays under this; beyond it, sources are sampled.
_SEARCH_BUDGET = 4_000_000
_FEWEST_SOURCES = 48


def apls(
    proposal: Lines, truth: Lines, *, snap_m: float = 4.0, spacing_m: float = 50.0, seed: int = 0
) -> float:
    """The harmonic mean of the similarity in both directions, from 0 to 1.

    Both networks are in one plane in metres, and come from `edges_of`.
    """
    if not len(proposal) or not len(truth):
        return 0.0
    found = _similarity(truth, proposal, snap_m, spacing_m, seed)
    real = _similarity(proposal, truth, snap_m, spacing_m, seed)
    return 2 * found * real / (found + real) if found and real else 0.0


def _similarity(own: Lines, other: Lines, snap_m: float, spacing_m: float, seed: int) -> float:
    """The mean score on `other` of the paths between the control points of `own`."""
    edge, along = _stops_along(shapely.length(own), spacing_m)
    stops = shapely.get_coordinates(shapely.line_interpolate_point(own[edge], along))
    controls = np.vstack([nodes_of(own)[0], stops])
    graph, _ = _graph(own, edge, along)
    snapped, edge, along = snap(controls, other, snap_m)
    other_graph, twins = _graph(other, edge, along)

    # A path scores only if its ends are connected in both networks. Those paths can be counted
    # without a search, which leaves just their mean score to be sampled.
    part = connected_components(graph, directed=False)[1].astype(np.int64)
    other_part = connected_components(other_graph, directed=False)[1]
    both = part[snapped] * other_graph.shape[0] + other_part[twins]
    partners = _others_in_group(both)
    if not partners.any():
        return 0.0

    total = 0.0
    limit = max(_SEARCH_BUDGET // max(graph.shape[0], other_graph.shape[0]), _FEWEST_SOURCES)
    for source, weight in zip(*_sources(partners, limit, seed), strict=True):
        ends = both == both[source]
        ends[source] = False
        length = dijkstra(graph, indices=snapped[source])[snapped[ends]]
        other_length = dijkstra(other_graph, indices=twins[source])[twins[ends]]
        total += weight * np.maximum(1 - np.abs(other_length - length) / length, 0).mean()
    return min(float(total / _others_in_group(part).sum()), 1.0)


def _stops_along(lengths: Floats, spacing: float) -> tuple[Ints, Floats]:
    """The edge and distance along it of control points that divide edges evenly.

    As in SpaceNet's scorer, an edge of three quarters of the spacing already has one.
    """
    lengths = lengths - 1e-6  # Rounding must not add a stop to an exact multiple of the spacing.
    pieces = np.maximum(np.ceil(lengths / spacing).astype(int), 1 + (lengths > 0.75 * spacing))
    edge, rank = spans(np.ones_like(pieces), pieces - 1)
    return edge, (lengths[edge] + 1e-6) * rank / pieces[edge]


def _graph(edges: Lines, edge: Ints, along: Floats) -> tuple[csr_array, Ints]:
    """The network with a node added `along` each `edge`, and the numbers of those nodes."""
    points, ends = nodes_of(edges)
    added = len(points) + np.arange(len(edge))
    size = len(points) + len(edge)
    every = np.arange(len(edges))
    node = np.concatenate([ends[:, 0], added, ends[:, 1]])
    edge = np.concatenate([every, edge, every])
    along = np.concatenate([np.zeros(len(edges)), along, shapely.length(edges)])
    order = np.lexsort((along, edge))
    link = np.diff(edge[order]) == 0
    u, v, length = node[order][:-1][link], node[order][1:][link], np.diff(along[order])[link]
    u, v, length = np.append(u, v), np.append(v, u), np.tile(length, 2)
    # A sparse matrix would add parallel links together. It does keep those of zero length.
    shortest = argmin_by(u * size + v, length)
    index = u[shortest].astype(np.int32), v[shortest].astype(np.int32)
    return csr_array((length[shortest], index), shape=(size, size)), added


def _others_in_group(group: Ints) -> Ints:
    _, which, counts = np.unique(group, return_inverse=True, return_counts=True)
    return counts[which] - 1


def _sources(paths: Ints, limit: int, seed: int) -> tuple[Ints, Floats]:
    """At most `limit` path sources, and the number of paths that each stands for."""
    sources = np.flatnonzero(paths)
    if len(sources) <= limit:
        return sources, paths[sources].astype(float)
    # One draw from each equal share of the paths spreads the sample over the network.
    share = paths.sum() / limit
    draws = (np.arange(limit) + np.random.default_rng(seed).random(limit)) * share
    return np.searchsorted(paths.cumsum(), draws, side="right"), np.full(limit, share)
