"""From the tiles' graphs to edges that run from junction to junction, on the map.

Geometry waits in a store while the topology of the whole network is settled.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import shapely
from pyarrow import ipc

from tiledroads.engine.checkpoints import Arrays, merge
from tiledroads.engine.run import embedded, thread_count
from tiledroads.engine.store import Store, pack, scratch_folder, unpack
from tiledroads.geo.box import Box
from tiledroads.geo.crs import line_lengths
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.origins import Origins
from tiledroads.geo.vectors.layers import VectorLayer, table_of
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.speeds import SpeedTable, speed_columns
from tiledroads.jobs.roads.stitch.blocks import BlockStitcher
from tiledroads.jobs.roads.stitch.classes import CLASSES
from tiledroads.jobs.roads.stitch.topology import Topology
from tiledroads.jobs.roads.tiles.nodes import TileGraph
from tiledroads.kernels.arrays import Bools, Floats, Ints, hashed, norm, spans, unit

SIMPLIFY_PX = 0.6
WOBBLE_M = 1.6
SHORTEST_STRAIGHT_M = 30.0
PAVED_BELOW, UNPAVED_ABOVE = 0.3, 0.7
"""Shares of an edge that the model takes for unpaved. Between them, `paved` is left empty."""
_MOST_BLOCKS_AT_ONCE = 4
_NODES_IN_BATCH = 200_000


def join_tiles(
    graphs_in: Callable[[Box], list[TileGraph]],
    regions: list[Box],
    observed: shapely.Geometry,
    mosaic: Mosaic,
    options: RoadOptions,
    origins: Origins | None = None,
) -> tuple[dict[str, VectorLayer], dict[str, float]]:
    """The layers of edges, nodes and active nodes, and their totals.

    `observed` is the ground that had imagery, on the grid. `origins` give each edge its source.
    """
    speeds = SpeedTable.load(options.speeds)
    stitcher = BlockStitcher(options, mosaic.grid.resolution)
    blocks = stitcher.blocks(regions)
    store: Store = {} if len(blocks) == 1 else scratch_folder()

    def stitch_block(index: int) -> None:
        window = blocks[index].grown(stitcher.margin + 64)
        near = shapely.clip_by_rect(observed, *window.grown(256))
        for name, arrays in stitcher(blocks[index], graphs_in(window), near).items():
            store[f"{name}-{index}"] = pack(arrays)

    def write_edges(index: int, geometry: Arrays, edges: slice) -> Floats:
        simplify = not options.is_single_tree
        table, on_grid = _edges(geometry, topology, node_ids, edges, mosaic, simplify=simplify)
        unpaved = topology.unpaved[edges]
        is_unpaved, is_known = (
            unpaved > UNPAVED_ABOVE,
            (unpaved > UNPAVED_ABOVE) | (unpaved < PAVED_BELOW),
        )
        width, length = table["width_m"].to_numpy(), table["length_m"].to_numpy()
        highway = np.array(CLASSES)[topology.highway[edges]]
        more = {
            **speed_columns(speeds, highway, is_unpaved, width, length),
            "paved": pa.array(~is_unpaved, mask=~is_known),
            "bridge": topology.layer[edges] > 0,
            "layer": topology.layer[edges],
            "edge_id": edge_ids[edges],
        }
        for name, text in (origins.of_lines(on_grid) if origins else {}).items():
            more[name] = pa.array(text, pa.string())
        for name, column in more.items():
            table = table.add_column(table.num_columns - 1, name, pa.array(column))
        store[f"edges-{index}"] = _to_bytes(table)
        return np.array([table[name].to_numpy().sum() for name in ("length_m", "bridged_m")])

    def write_whole(index: int) -> tuple[Floats, Arrays]:
        geometry, pieces = unpack(store[f"geometry-{index}"]), slice(*topology.starts[index:][:2])
        geometry, store[f"geometry-{index}"] = dict(geometry), b""
        whole = _select(geometry, topology.is_whole[pieces])
        edges = slice(firsts[index], firsts[index + 1])
        return write_edges(index, whole, edges), _select(geometry, topology.is_part[pieces])

    indices = range(len(blocks))
    with embedded(min(thread_count(options.workers), _MOST_BLOCKS_AT_ONCE)) as threads:
        threads.each(stitch_block, indices)
        topology = Topology.of(
            (unpack(store[f"topology-{index}"]) for index in indices),
            with_islands=options.is_single_tree,
        )
        node_ids, edge_ids = _stable_ids(topology, mosaic)
        firsts = np.append(0, np.cumsum(topology.is_whole))[topology.starts]
        metres, parts = zip(*threads.each(write_whole, indices), strict=True)
    crossing = write_edges(
        len(blocks), _joined(merge(list(parts)), topology), slice(firsts[-1], None)
    )
    length_m, bridged_m = np.sum([*metres, crossing], axis=0).tolist()

    crs = mosaic.output_crs
    columns = {"node_id": node_ids, "degree": topology.degree, "border": topology.is_border}
    layers = {
        "edges": VectorLayer("LineString", crs, partial(_edge_tables, store, len(blocks) + 1)),
        "nodes": VectorLayer("Point", crs, partial(_nodes, topology.places, columns, mosaic)),
        "active_nodes": VectorLayer("Point", crs, partial(_active, store, len(blocks), mosaic)),
    }
    return layers, {
        "edges": len(topology.ends),
        "nodes": len(topology.places),
        "length_km": round(length_m / 1000, 3),
        "bridged_km": round(bridged_m / 1000, 3),
    }


def _select(geometry: Arrays, chosen: Bools) -> Arrays:
    vertices = np.repeat(chosen, geometry["counts"])
    of_pieces = ("counts", "sums")
    return {key: array[chosen if key in of_pieces else vertices] for key, array in geometry.items()}


def _joined(parts: Arrays, topology: Topology) -> Arrays:
    """The parts laid end to end, each without the vertex that it shares with the one before."""
    chains, counts = topology.joined, parts["counts"]
    skipped = np.ones(len(chains.edge), np.int64)
    skipped[chains.first] = 0
    step, place = spans(skipped, counts[chains.edge] - skipped)
    part = chains.edge[step]
    place = np.where(topology.is_reversed[step], counts[part] - 1 - place, place)
    vertex = (np.cumsum(counts) - counts)[part] + place
    return {
        "counts": np.bincount(chains.chain[step], minlength=len(chains)),
        "positions": parts["positions"][vertex],
        "widths": parts["widths"][vertex],
        "sums": chains.total(parts["sums"]),
    }


def _edges(
    geometry: Arrays, topology: Topology, ids: Ints, edges: slice, mosaic: Mosaic, *, simplify: bool
) -> tuple[pa.Table, np.ndarray]:
    """The edges on the map with what was measured of them, and their lines on the grid."""
    counts, positions, ends = geometry["counts"], geometry["positions"], topology.ends[edges]
    last = np.cumsum(counts) - 1
    positions[np.column_stack([last - counts + 1, last])] = topology.places[ends]
    chain = line = np.repeat(np.arange(len(counts)), counts)
    if simplify and len(counts):
        kept = _off_straights(positions, chain, mosaic.grid.resolution)
        lines = shapely.linestrings(positions[kept], indices=chain[kept])
        simple = shapely.simplify(lines, SIMPLIFY_PX, preserve_topology=False)
        rings = ends[:, 0] == ends[:, 1]  # A small one could shrink to a point.
        simple[rings] = shapely.simplify(lines[rings], SIMPLIFY_PX)
        positions, line = shapely.get_coordinates(simple, return_index=True)
    points = mosaic.to_output(positions)
    length = line_lengths(points, line, mosaic.output_crs)
    drawn, inferred, evidence = geometry["sums"].T
    on_grid = shapely.linestrings(positions, indices=line) if len(counts) else np.empty(0, object)
    table = table_of(
        shapely.linestrings(points, indices=line) if len(counts) else [],
        u=ids[ends[:, 0]],
        v=ids[ends[:, 1]],
        key=topology.keys[edges],
        length_m=length,
        width_m=(_median(chain, geometry["widths"]) * mosaic.grid.resolution).round(1),
        confidence=(evidence / drawn).round(3),
        bridged_m=length * np.minimum(inferred / drawn, 1),
        component=topology.component[ends[:, 0]],
    )
    return table, on_grid


def _off_straights(positions: Floats, line: Ints, resolution: float) -> Bools:
    """All vertices but those that only wobble about a long straight stretch.

    A gentle bend stays, since its vertices lie to one side of the stretch's chord.
    """
    count = len(positions)
    numbered = shapely.linestrings(np.column_stack([positions, np.arange(count)]), indices=line)
    rough = shapely.simplify(numbered, WOBBLE_M / resolution, preserve_topology=False)
    is_corner = np.diff(line, prepend=-1) + np.diff(line, append=-1) != 0
    is_corner[shapely.get_coordinates(rough, include_z=True)[:, 2].astype(np.int64)] = True
    corners, stretch = np.flatnonzero(is_corner), np.cumsum(is_corner) - 1
    chords = np.diff(positions[corners], axis=0, append=positions[-1:])
    across = unit(chords)[:, ::-1] * [1, -1]
    aside = ((positions - positions[corners[stretch]]) * across[stretch]).sum(axis=1)
    bulge = np.abs(np.bincount(stretch, aside)) / np.bincount(stretch) * resolution
    is_straight = (norm(chords) * resolution > SHORTEST_STRAIGHT_M) & (bulge < 0.4 * WOBBLE_M)
    return np.asarray(is_corner | ~is_straight[stretch])


def _stable_ids(topology: Topology, mosaic: Mosaic) -> tuple[Ints, Ints]:
    """Ids of the nodes, from their places on the map, and of the edges, from their nodes.

    So a road keeps its id whatever happens elsewhere in the mosaic.
    """
    nodes = _distinct(hashed(*np.rint(8 * mosaic.grid.to_map(topology.places)).T))
    return nodes, _distinct(hashed(*np.sort(nodes[topology.ends], axis=1).T, topology.keys))


def _distinct(ids: Ints) -> Ints:
    """Raise the few ids that occur twice."""
    order, ranks = np.argsort(ids, kind="stable"), np.arange(len(ids))
    ids[order] = np.maximum.accumulate(ids[order] - ranks) + ranks
    return ids


def _median(group: Ints, widths: Floats) -> Floats:
    """Widths are whole pixels, so one sort of whole numbers orders them within their groups."""
    counts = np.bincount(group)
    ordered = np.sort((group << 16) + widths.astype(np.int64)) & 0xFFFF
    middle = np.cumsum(counts) - counts + np.stack([counts - 1, counts]) // 2
    return np.asarray(ordered[middle].mean(axis=0))


def _to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _edge_tables(store: Store, count: int) -> Iterator[pa.Table]:
    for index in range(count):
        yield ipc.open_stream(store[f"edges-{index}"]).read_all()


def _nodes(places: Floats, columns: Arrays, mosaic: Mosaic) -> Iterator[pa.Table]:
    for start in range(0, max(len(places), 1), _NODES_IN_BATCH):
        batch = slice(start, start + _NODES_IN_BATCH)
        points = shapely.points(mosaic.to_output(places[batch]))
        yield table_of(points, **{name: values[batch] for name, values in columns.items()})


def _active(store: Store, count: int, mosaic: Mosaic) -> Iterator[pa.Table]:
    for index in range(count):
        nodes = unpack(store[f"active-{index}"])
        points = shapely.points(mosaic.to_output(nodes["positions"]))
        yield table_of(points, evidence=nodes["evidence"].astype(float).round(3))
