"""A block's share of the tidied graph as pieces of road, with their geometry and their ids."""

import numpy as np

from tiledroads.engine.store import Arrays
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.stitch.topology import END, PIECE, Summary, summarised
from tiledroads.jobs.roads.tiles.nodes import Rows
from tiledroads.kernels.arrays import Bools, Floats, Ints, hashed, unit
from tiledroads.kernels.graphs import Chains, trace

SURE_SHARE = 0.5
"""A piece of network must somewhere have evidence this far from the threshold towards 1."""
_HEADING_M = 25.0

ID_CELL = 512
"""An id has 52 bits. The upper half tells a square of this many pixels, and the rest is a hash.
Blocks are made of whole squares, so each block can keep its own ids apart."""
_HASH_BITS = 26
_CELLS_ACROSS = 2**13


def pieces_of(
    graph: Graph, block: Box, number: int, grid: Grid, options: RoadOptions
) -> tuple[Rows, Arrays, Summary]:
    """The pieces at the nodes that lie in a block, their geometry, and the block's summary.

    The geometry has the `counts` of each piece's vertices, their `positions` and `widths`, and
    each piece's `sums` of length, inferred length and evidence, in pixels.
    """
    is_inside = block.holds(graph.nodes["position"])[graph.edges]
    owned = is_inside[:, 0] | is_inside[:, 1]
    own, count = graph.keeping(owned), len(graph.nodes)

    # A link that leaves the block ends at a port in its middle, which stands for its outer node.
    cut, side = np.nonzero(~is_inside[owned])
    links, share = own.edges.copy(), np.ones(len(own.edges))
    links[cut, side], share[cut] = count + np.arange(len(cut)), 0.5
    chains = trace(links, count + len(cut)) if len(cut) else own.chains
    node = np.append(np.arange(count), own.edges[cut, side])
    points = np.concatenate([graph.points, graph.points[own.edges[cut]].mean(axis=1)])

    listed, at_ends = np.unique(chains.ends, return_inverse=True)
    is_port, of_graph = listed >= count, graph.nodes[node[listed]]
    ends = np.zeros(len(listed), END)
    ends["name"], ends["place"], ends["block"] = of_graph["id"], points[listed], number
    ends["name"][is_port] = _port_names(graph.nodes["id"][own.edges[cut]])
    ends["degree"], ends["border"] = graph.degree[node[listed]], of_graph["border"] & ~is_port
    ends["id"] = _node_ids(of_graph["position"], ends["place"], grid)

    pieces = np.zeros(len(chains), PIECE)
    pieces["ends"] = ends[at_ends.reshape(-1, 2)]
    lengths = own.lengths * share
    drawn, inferred, evidence = (chains.total(lengths * x) for x in (1, own.inferred, own.evidence))
    sure = own.evidence >= options.threshold + SURE_SHARE * (1 - options.threshold)
    sure[np.isin(np.flatnonzero(owned), graph.crossings)] = True  # A deck hides the lower road.
    pieces["island_sums"][:, 0] = (drawn - inferred) * graph.resolution
    pieces["island_sums"][:, 1] = chains.total(sure)
    pieces["island_sums"][:, 2] = pieces["ends"]["border"].sum(axis=1)
    traits = [own.mean_of_ends(name) for name in ("width", "motorway", "unpaved", "divided")]
    millimetres = 1000 * graph.resolution * own.lengths
    for column, values in enumerate([np.ones(1), traits[0] * graph.resolution, *traits[1:]]):
        # In whole numbers, which add up alike however an edge is cut into pieces.
        pieces["sums"][:, column] = chains.total(np.rint(millimetres * values) * share)

    headings = _headings(graph, owned, chains, node[chains.ends])
    crossings = _crossings(graph, owned, chains)
    pieces, summary = summarised(pieces, headings, crossings, with_islands=options.is_single_tree)
    vertex, chain = chains.vertices()
    geometry = {
        "counts": np.bincount(chain, minlength=len(chains)),
        "positions": points.take(vertex, axis=0),
        "widths": graph.nodes["width"][node[vertex]],
        "sums": np.column_stack([drawn, inferred, evidence]),
    }
    return pieces, geometry, summary


def edge_ids(node_ids: Ints, keys: Ints) -> Ints:
    """Stable ids, from the (edge, 2) ids of the edges' nodes and their keys."""
    low, high = np.sort(node_ids, axis=1).T
    return _distinct_ids(low >> _HASH_BITS, hashed(low, high, keys))


def _node_ids(origins: Floats, places: Floats, grid: Grid) -> Ints:
    """Stable ids, from where the nodes were found and where they are now, on the map.

    So a road keeps its id whatever happens elsewhere in the mosaic.
    """
    width, _, west, _, height, north = grid.transform[:6]
    corner = np.rint(np.array([north / height, west / width]) / ID_CELL)
    cells = (origins // ID_CELL + corner).astype(np.int64) % _CELLS_ACROSS
    return _distinct_ids(cells @ [_CELLS_ACROSS, 1], hashed(*np.rint(8 * grid.to_map(places)).T))


def _distinct_ids(cells: Ints, hashes: Ints) -> Ints:
    """The few ids that would occur twice are raised."""
    ids = (cells << _HASH_BITS) + hashes % (2**_HASH_BITS - 1024) + 1
    order, ranks = np.argsort(ids, kind="stable"), np.arange(len(ids))
    ids[order] = np.maximum.accumulate(ids[order] - ranks) + ranks
    return np.asarray(ids)


def _port_names(links: Ints) -> Ints:
    """A negative number for each of the (link, 2) ids of active nodes, in either order."""
    low, high = np.sort(links, axis=1).T
    return np.asarray(-(hashed(low, high) + (low % 1024 << 52)))


def _headings(graph: Graph, owned: Bools, pieces: Chains, ends: Ints) -> Floats:
    """The (piece, end, 2) direction in which each piece leaves its `ends`, if those are nodes."""
    chains = graph.chains
    chain = np.empty(len(graph.edges), np.int64)
    chain[chains.edge] = chains.chain
    edges = np.flatnonzero(owned)[pieces.edge[np.column_stack([pieces.first, pieces.last])]]
    whole = chain[edges]
    is_start = (chains.ends[whole, 0] == ends) & (chains.edge[chains.first[whole]] == edges)
    ahead = graph.along_chains(graph.pixels(_HEADING_M))[whole + len(chains) * ~is_start]
    return unit(graph.between(ends, ahead)).astype(np.float32)


def _crossings(graph: Graph, owned: Bools, pieces: Chains) -> Ints:
    """As in `Summary`. An overpass is named by its two links' nodes, so all blocks agree on it."""
    piece = np.full(len(graph.edges), -1)
    piece[np.flatnonzero(owned)[pieces.edge]] = pieces.chain
    names = hashed(*graph.nodes["id"][graph.edges[graph.crossings]].reshape(-1, 4).T)
    crossing, side = np.nonzero(piece[graph.crossings] >= 0)
    return np.column_stack([names[crossing], side, piece[graph.crossings[crossing, side]]])
