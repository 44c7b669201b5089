"""Roads that cross at different levels, and so share no node.

In the mask an overpass is a knot of junctions. Where the model sees a bridge's deck on that knot,
it is cut out, and the roads that enter it are joined straight through. If they do not line up,
the junctions stay: a false junction allows one wrong turn, and a false bridge cuts four roads.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import shapely

from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.kernels.arrays import Floats, Ints, norm, unit
from tiledroads.kernels.graphs import components

DECK = 0.85
"""The least probability of a deck, at one junction of a knot."""
BESIDE_DECK = 0.3
"""And at its other junctions."""
LONGEST_LINK_M = 45.0
"""Between two junctions of one knot."""
WIDEST_KNOT_M = 160.0
PORT_M = 9.0
"""How far from its junction a road is clear of the knot."""
HEADING_M = 14.0
REACH_M = WIDEST_KNOT_M + LONGEST_LINK_M + PORT_M + HEADING_M
HEADROOM_M = 3.0
"""Roads whose heights differ by this much do not meet."""

_THROUGH_COSINE = 0.85
_MERGING_COSINE = 0.7
_SHALLOWEST_COSINE = 0.96
_STUB_M = 12.0
_MOST_PORTS = 24


@dataclass(frozen=True)
class _Arms:
    """The roads that leave a knot."""

    chain: Ints
    junction: Ints
    port: Ints
    """The node where each is clear of the knot."""
    outward: Floats
    is_stub: np.ndarray


def separated(graph: Graph) -> Graph:
    """The graph with its overpasses untied, and listed in its `crossings`."""
    chains, nodes = graph.chains, graph.nodes
    length = chains.total(graph.lengths)
    ends = chains.ends.T.ravel()  # The starts of all chains, and then their ends.
    twice = np.tile(length, 2)
    ports = graph.along_chains(np.minimum(graph.pixels(PORT_M), 0.4 * twice))
    deck = nodes["deck"].copy()
    with np.errstate(invalid="ignore"):  # Heights are NaN where there are none.
        deck[ends[nodes["height"][ends] - nodes["height"][ports] > HEADROOM_M]] = 1
    suspect = (graph.degree > 2) & (deck > BESIDE_DECK)
    if not (suspect & (deck > DECK)).any():
        return graph
    is_link = suspect[chains.ends].all(axis=1) & (length < graph.pixels(LONGEST_LINK_M))
    knot = components(chains.ends[is_link], len(nodes))
    beyond = graph.along_chains(graph.pixels(PORT_M + HEADING_M))
    outward = unit(graph.between(np.where(beyond == ports, ends, ports), beyond))
    far_end = np.roll(ends, len(chains))
    is_stub = (graph.degree[far_end] == 1) & (twice < graph.pixels(_STUB_M))
    is_stub &= ~nodes["border"][far_end]

    leaving = np.flatnonzero(suspect[ends] & ~np.tile(is_link, 2) & (graph.degree[ports] <= 2))
    blocked = knot[ends[suspect[ends] & ~np.tile(is_link, 2) & (graph.degree[ports] > 2)]]
    kept = np.ones(len(graph.edges), bool)
    links: list[tuple[int, int]] = []
    crossings: list[tuple[int, int]] = []
    all_links = np.flatnonzero(is_link)
    for number in np.setdiff1d(knot[suspect & (deck > DECK)], blocked):
        at = leaving[knot[ends[leaving]] == number]
        arms = _Arms(at % len(chains), ends[at], ports[at], outward[at], is_stub[at])
        inner = _steps_of(graph, all_links[knot[chains.ends[all_links, 0]] == number])
        approaches = [_approach(graph, arms, arm) for arm in range(len(at))]
        steps = np.concatenate([inner, *approaches])
        if untied := _untied(graph, arms, np.unique(graph.edges[chains.edge[steps]])):
            kept[chains.edge[steps]] = False
            kept[chains.edge[_steps_of(graph, arms.chain[arms.is_stub])]] = False
            crossings += [(len(links) + upper, len(links) + lower) for upper, lower in untied[1]]
            links += untied[0]
    if not links:
        return graph
    graph = graph.keeping(kept)
    return replace(
        graph,
        edges=np.concatenate([graph.edges, np.sort(links, axis=1)]),
        is_bridge=np.append(graph.is_bridge, np.zeros(len(links), bool)),
        crossings=len(graph.edges) + np.array(crossings),
    )


def _steps_of(graph: Graph, chosen: Ints) -> Ints:
    spans = (np.arange(graph.chains.first[c], graph.chains.last[c] + 1) for c in chosen)
    return np.concatenate([np.empty(0, np.int64), *spans])


def _approach(graph: Graph, arms: _Arms, arm: int) -> Ints:
    """The steps of an arm's chain between its junction and its port."""
    chains, steps = graph.chains, _steps_of(graph, arms.chain[arm : arm + 1])
    port = arms.port[arm]
    is_ring = chains.tail[steps[0]] == chains.head[steps[-1]]
    is_first = arm == np.flatnonzero(arms.chain == arms.chain[arm])[0]
    if is_first if is_ring else chains.tail[steps[0]] == arms.junction[arm]:
        return steps[: np.argmax(chains.head[steps] == port) + 1]
    return steps[np.argmax(chains.tail[steps] == port) :]


def _untied(
    graph: Graph, arms: _Arms, inside: Ints
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]] | None:
    """Links between the ports, and which pass over which. None if the knot should stay."""
    live = np.flatnonzero(~arms.is_stub)
    ports, outward = arms.port[live], arms.outward[live]
    places = graph.points[ports]
    if not 4 <= len(set(ports.tolist())) == len(ports) <= _MOST_PORTS:
        return None
    if np.ptp(graph.points[inside], axis=0).max() > graph.pixels(WIDEST_KNOT_M):
        return None
    if (pairs := _straight_through(places, outward)) is None:
        return None
    lines = shapely.linestrings(places[pairs])
    ways = unit(places[pairs[:, 1]] - places[pairs[:, 0]])
    near = shapely.distance(lines[:, None], shapely.points(graph.points[inside]))
    weights = 1 / (1 + near / graph.pixels(3)) ** 4
    on_deck = weights @ graph.nodes["upper"][inside] / weights.sum(axis=1)
    # Trees raise a surface model, so a road is as high as its lower end.
    heights = graph.nodes["height"][ports[pairs]].min(axis=1)
    crossings = []
    for first, second in combinations(range(len(pairs)), 2):
        if not lines[first].crosses(lines[second]):
            continue
        rise = heights[first] - heights[second]
        if abs(ways[first] @ ways[second]) > _SHALLOWEST_COSINE or abs(rise) < HEADROOM_M / 2:
            return None
        is_above = on_deck[first] >= on_deck[second] if np.isnan(rise) else rise > 0
        crossings.append((first, second) if is_above else (second, first))
    return (list(map(tuple, ports[pairs].tolist())), crossings) if crossings else None


def _straight_through(places: Floats, outward: Floats) -> Ints | None:
    """Pairs of ports that face each other, the straightest first. A port that is left over, such
    as a ramp's, shares the one that it faces best. None if it faces none."""
    chords = places[None] - places[:, None]
    aim = -np.einsum("ijk,ik->ij", unit(chords), outward)
    facing = np.minimum(aim, aim.T)
    # Of parallel carriageways, all face each other fairly well: the nearest in line is the one.
    aside = norm(chords) * np.sqrt(np.maximum(1 - facing**2, 0)) + 20 * (1 - facing)
    pairs, free = [], np.ones(len(places), bool)
    for first, second in zip(
        *np.divmod(np.argsort(aside, None, "stable"), len(places)), strict=True
    ):
        if free[first] and free[second] and facing[first, second] >= _THROUGH_COSINE:
            pairs.append((first, second))
            free[[first, second]] = False
    for port in np.flatnonzero(free):
        if facing[port].max() < _MERGING_COSINE:
            return None
        pairs.append((port, facing[port].argmax()))
    return np.unique(np.sort(pairs, axis=1), axis=0)


def layers(upper: Ints, lower: Ints, count: int) -> Ints:
    """The level of each of `count` edges: 0 on the ground, and above all that it passes over.

    Edges can pass over each other in turn, or over themselves. Those stop rising at level 5.
    """
    level = np.zeros(count, np.int64)
    level[upper] = 1
    upper, lower = upper[upper != lower], lower[upper != lower]
    for _ in range(4):
        np.maximum.at(level, upper, level[lower] + 1)
    return level
