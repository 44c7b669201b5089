"""What a block cannot tell by itself about its roads, and the one central step that settles it.

A block owns the nodes that lie in it. Its *pieces* are chains from node to node, or from a node to
a *port*: the place where a road crosses into another block. Three things can reach across any
number of blocks: an edge, a stroke (see `classes`) and a connected component. Each block sums its
share of them. `settle` joins the shares at the ports, and each block then applies its verdict.
Only the pieces at ports and overpasses, and their neighbours, leave their blocks. No geometry does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tiledroads.jobs.roads.stitch.classes import Traits, classify, strokes
from tiledroads.jobs.roads.stitch.overpasses import layers
from tiledroads.jobs.roads.tiles.nodes import Rows
from tiledroads.kernels.arrays import Bools, Floats, Ints, spans, sum_by
from tiledroads.kernels.graphs import Chains, components, trace

SHORTEST_ISLAND_M = 50.0
DROPPED = -1
"""The component of a piece that is left out of the network."""

END = np.dtype(
    [
        ("name", np.int64),  # The active node's id. A port's is negative, and alike on both sides.
        ("id", np.int64),  # The `node_id` that it gets.
        ("place", np.float64, 2),  # (row, column) on the grid.
        ("degree", np.int16),
        ("border", np.bool_),  # Its road runs off the imagery.
        ("block", np.int32),  # The number of the block that owns it.
    ]
)
PIECE = np.dtype(
    [
        ("ends", END, 2),  # Once settled, these and `sums` are those of the piece's whole edge.
        ("sums", np.float64, 5),  # For `Traits.of`.
        ("stroke", np.int32),  # Numbered within the block, as is `island`.
        ("stroke_sums", np.float64, 5),
        ("island", np.int32),  # The connected component.
        ("island_sums", np.float32, 4),  # Metres seen, sure links, ends off the imagery, nodes.
        ("is_open", np.bool_),  # It ends at a port.
        ("is_shared", np.bool_),  # It ends at a port or has an overpass, so `settle` has a say.
        ("component", np.int32),  # The island's number in the whole network, from the largest.
        ("layer", np.int8),  # 0, or the level of a bridge.
        ("highway", np.int8),  # Its place in `CLASSES`.
    ]
)
LEG = np.dtype([("block", np.int32), ("piece", np.int32), ("is_reversed", np.bool_)])
"""One piece of an edge that crosses blocks. `piece` counts that block's open pieces."""


class Summary(NamedTuple):
    """What a block sends to `settle`."""

    pieces: Rows
    """Its shared pieces, and those that meet the open ones."""
    crossings: Ints
    """Rows of an overpass's name, 0 for its upper road or 1 for its lower, and one of `pieces`."""
    sizes: Ints
    """Rows of a number of nodes, and how many of its islands with no shared piece have so many."""


class Verdict(NamedTuple):
    """What a block gets back."""

    shared: Rows
    """Its shared pieces, with their values in the whole network."""
    first_components: Ints
    """For each row of `Summary.sizes`, the number of the first such island."""
    edges: Rows
    """A piece of each edge that crosses blocks, and that this block is to write."""
    legs: Rows
    """The pieces of those edges, in order along one edge after another."""
    leg_counts: Ints


def summarised(
    pieces: Rows, headings: Floats, crossings: Ints, *, with_islands: bool
) -> tuple[Rows, Summary]:
    """Sum a block's strokes and islands, and pick the pieces that `settle` must see.

    `pieces` have their ends and their own sums. `headings` are as for `strokes`, and `crossings`
    as in `Summary` but of all pieces.
    """
    nodes, ends = _nodes_of(pieces)
    is_port, island = nodes["name"] < 0, components(ends, len(nodes))
    pieces["stroke"], pieces["island"] = strokes(ends, headings), island[ends[:, 0]]
    pieces["stroke_sums"] = sum_by(pieces["stroke"], pieces["sums"], len(pieces))[pieces["stroke"]]
    sums = sum_by(pieces["island"], pieces["island_sums"], len(nodes))
    sums[:, 3] = sum_by(island, ~is_port, len(nodes))
    pieces["island_sums"], pieces["is_open"] = sums[pieces["island"]], is_port[ends].any(axis=1)
    pieces["component"] = np.where(with_islands | _is_mainland(pieces["island_sums"]), 0, DROPPED)

    pieces["is_shared"] = pieces["is_open"]
    pieces["is_shared"][crossings[:, 2]] = True
    # An edge's class depends on the edges that it meets, so those of open pieces go with them.
    is_sent = pieces["is_shared"] | np.isin(ends, ends[pieces["is_open"]]).any(axis=1)
    crossings = np.column_stack([crossings[:, :2], np.cumsum(is_sent)[crossings[:, 2]] - 1])
    sizes = np.column_stack(np.unique(_own_islands(pieces)[1], return_counts=True))
    return pieces, Summary(pieces[is_sent], crossings, sizes)


def settle(summaries: list[Summary], *, with_islands: bool) -> list[Verdict]:
    """Join the blocks at their ports. The list has a place for each block, by its number."""
    pieces = np.concatenate([summary.pieces for summary in summaries])
    starts = np.cumsum([0, *(len(summary.pieces) for summary in summaries)])
    block = np.repeat(np.arange(len(summaries)), np.diff(starts))
    nodes, ends = _nodes_of(pieces)
    is_port = nodes["name"] < 0
    nodes["degree"][is_port] = np.bincount(ends.ravel())[is_port]
    edges = trace(ends, len(nodes), stops=~is_port)
    is_reversed = edges.tail != ends[edges.edge, 0]
    edge = np.empty(len(pieces), np.int64)
    edge[edges.edge] = edges.chain
    pieces["ends"], pieces["sums"] = nodes[edges.ends[edge]], edges.total(pieces["sums"])[edge]

    stroke, sums = _joined(edges, block, pieces["stroke"], pieces["stroke_sums"])
    pieces["stroke_sums"] = sums[stroke]
    island, sums = _joined(edges, block, pieces["island"], pieces["island_sums"])
    is_kept = with_islands | _is_mainland(sums)
    numbers, *firsts = _numbered_by_size(
        [np.column_stack([sums[:, 3], is_kept]).astype(np.int64), *(s.sizes for s in summaries)]
    )
    pieces["component"] = np.where(is_kept, numbers, DROPPED)[island]
    upper, lower = _overpasses([summary.crossings for summary in summaries], starts)
    crosses = is_kept[island[upper]] & is_kept[island[lower]]
    pieces["layer"] = layers(edge[upper[crosses]], edge[lower[crosses]], len(edges))[edge]
    pieces["highway"] = _highways(pieces)

    legs = np.empty(len(pieces), LEG)
    opened = np.append(0, np.cumsum(pieces["is_open"]))
    legs["block"], legs["is_reversed"] = block[edges.edge], is_reversed
    legs["piece"] = (opened[:-1] - opened[starts[block]])[edges.edge]
    shares = (own[own["is_shared"]] for own in np.split(pieces, starts[1:-1]))
    written = _by_writer(pieces, edges, legs, len(summaries))
    return [
        Verdict(share, first, *own)
        for share, first, own in zip(shares, firsts, written, strict=True)
    ]


def settled(pieces: Rows, verdict: Verdict) -> Rows:
    """A block's pieces with their final components, layers and classes."""
    pieces, shared = pieces.copy(), verdict.shared
    islands, sizes = _own_islands(pieces)
    component = np.full(pieces["island"].max(initial=0) + 1, DROPPED)
    order, (_, counts) = np.argsort(sizes, kind="stable"), np.unique(sizes, return_counts=True)
    component[islands[order]] = spans(verdict.first_components, counts)[1]
    component[shared["island"]] = shared["component"]
    stroke_sums = np.zeros((len(pieces), 5))
    stroke_sums[pieces["stroke"]] = pieces["stroke_sums"]
    stroke_sums[shared["stroke"]] = shared["stroke_sums"]
    pieces[pieces["is_shared"]] = shared
    pieces["component"] = component[pieces["island"]]
    pieces["stroke_sums"] = stroke_sums[pieces["stroke"]]
    pieces["highway"] = _highways(pieces)  # An open piece's is in `verdict.edges`.
    return pieces


def nodes_in(pieces: Rows, block: int) -> Rows:
    """The nodes of the network that a block owns, from its `settled` pieces."""
    nodes, _ = _nodes_of(pieces[pieces["component"] != DROPPED])
    return np.asarray(nodes[nodes["block"] == block])


def _nodes_of(pieces: Rows) -> tuple[Rows, Ints]:
    """Each end once, and the (piece, 2) places in that list of the pieces' ends."""
    _, first, ends = np.unique(pieces["ends"]["name"], return_index=True, return_inverse=True)
    return pieces["ends"][first // 2, first % 2], ends.reshape(-1, 2)


def _highways(pieces: Rows) -> Ints:
    nodes, ends = _nodes_of(pieces)
    traits, of_stroke = Traits.of(pieces["sums"]), Traits.of(pieces["stroke_sums"])
    return classify(ends, traits, of_stroke, (nodes["degree"] == 1) & ~nodes["border"])


def _is_mainland(island_sums: Floats) -> Bools:
    """All but the islands that are short or never sure.

    One that runs off the imagery may be half as long.
    """
    seen_m, sure, leaving, _ = island_sums.T
    return np.asarray((seen_m * np.where(leaving > 0, 2, 1) >= SHORTEST_ISLAND_M) & (sure > 0))


def _own_islands(pieces: Rows) -> tuple[Ints, Ints]:
    """The islands of a block that stay and have no shared piece, and the nodes in each."""
    is_own = ~np.isin(pieces["island"], pieces["island"][pieces["is_shared"]])
    is_own &= pieces["component"] != DROPPED
    islands, first = np.unique(pieces["island"][is_own], return_index=True)
    return islands, pieces["island_sums"][is_own, 3][first].astype(np.int64)


def _joined(edges: Chains, block: Ints, label: Ints, sums: Floats) -> tuple[Ints, Floats]:
    """Unite the blocks' strokes, or their islands, wherever an edge runs from one to another.

    Each piece has the `label` and the `sums` of its block's share. Returns each piece's group in
    the whole network, and the sums of each group.
    """
    _, first, share = np.unique((block << 32) + label, return_index=True, return_inverse=True)
    along, runs_on = share[edges.edge], edges.chain[1:] == edges.chain[:-1]
    group = components(np.column_stack([along[:-1], along[1:]])[runs_on], len(first))
    return group[share], sum_by(group, sums[first], int(group.max(initial=-1)) + 1)


def _numbered_by_size(tables: list[Ints]) -> list[Ints]:
    """Number all islands from the largest, given tables with rows of a size and a count.

    Returns the first number for each row of each table.
    """
    size, count = np.concatenate(tables).T
    order, firsts = np.argsort(-size, kind="stable"), np.empty_like(count)
    firsts[order] = np.cumsum(count[order]) - count[order]
    return np.split(firsts, np.cumsum([len(table) for table in tables[:-1]]))


def _overpasses(crossings: list[Ints], starts: Ints) -> tuple[Ints, Ints]:
    """The upper and the lower piece of each overpass. The two may be of different blocks."""
    marks = np.concatenate(
        [rows + np.array([0, 0, start]) for rows, start in zip(crossings, starts, strict=False)]
    )
    upper, lower = marks[marks[:, 1] == 0], marks[marks[:, 1] == 1]
    _, above, below = np.intersect1d(upper[:, 0], lower[:, 0], return_indices=True)
    return upper[above, 2], lower[below, 2]


def _by_writer(
    pieces: Rows, edges: Chains, legs: Rows, blocks: int
) -> Iterator[tuple[Rows, Rows, Ints]]:
    """For each block, the last three fields of its `Verdict`.

    An edge is written by the block of its end with the lower id. So one block sees all the edges
    between two nodes, and all those whose ids could be equal.
    """
    first = edges.edge[edges.first]
    crossing = np.flatnonzero(pieces["is_open"][first] & (pieces["component"][first] != DROPPED))
    ends = pieces["ends"][first[crossing]]
    writer = ends["block"][np.arange(len(ends)), ends["id"].argmin(axis=1)]
    order = np.argsort(writer, kind="stable")
    for own in np.split(crossing[order], writer[order].searchsorted(np.arange(1, blocks))):
        counts = edges.last[own] - edges.first[own] + 1
        yield pieces[first[own]], legs[spans(edges.first[own], counts)[1]], counts
