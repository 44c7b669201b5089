"""From a block's settled pieces to its rows of the layers `edges` and `nodes`, on the map.

Geometry is as `pieces_of` gives it: arrays of `counts`, `positions`, `widths` and `sums`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from tiledroads.engine.store import Arrays
from tiledroads.geo.crs import line_lengths
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.origins import Origins
from tiledroads.geo.vectors.layers import table_of, table_of_points
from tiledroads.jobs.roads.speeds import SpeedTable, speed_columns
from tiledroads.jobs.roads.stitch.classes import CLASSES, Traits
from tiledroads.jobs.roads.stitch.pieces import edge_ids
from tiledroads.jobs.roads.stitch.topology import Verdict
from tiledroads.jobs.roads.tiles.nodes import Rows
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm, spans, sum_by, unit
from tiledroads.kernels.graphs import parallel_keys

SIMPLIFY_PX = 0.6
WOBBLE_M = 1.6
SHORTEST_STRAIGHT_M = 30.0
PAVED_BELOW, UNPAVED_ABOVE = 0.3, 0.7
"""Shares of an edge that the model takes for unpaved. Between them, `paved` is left empty."""
_OF_PIECES, _OF_VERTICES = ("counts", "sums"), ("positions", "widths")


def selected(geometry: Arrays, chosen: Bools) -> Arrays:
    """The geometry of some pieces."""
    vertices = np.repeat(chosen, geometry["counts"])
    return {key: geometry[key][chosen] for key in _OF_PIECES} | {
        key: geometry[key].compress(vertices, axis=0) for key in _OF_VERTICES
    }


def joined(rims: Mapping[int, Arrays], verdict: Verdict) -> Arrays:
    """The geometry of the edges that cross blocks, from that of each block's open pieces.

    The ports between an edge's pieces leave no vertex. `rims` is in the order of its keys.
    """
    counts, sums, positions, widths = (
        np.concatenate([rim[key] for rim in rims.values()]) for key in _OF_PIECES + _OF_VERTICES
    )
    firsts = np.cumsum([0, *(len(rim["counts"]) for rim in rims.values())])
    legs, edges = verdict.legs, len(verdict.leg_counts)
    piece = firsts[np.searchsorted(list(rims), legs["block"])] + legs["piece"]
    edge = np.repeat(np.arange(edges), verdict.leg_counts)
    follows, leads = (np.diff(edge, **{end: -1}) == 0 for end in ("prepend", "append"))
    leg, place = spans(follows.astype(np.int64), counts[piece] - follows - leads)
    place = np.where(legs["is_reversed"][leg], counts[piece[leg]] - 1 - place, place)
    vertex = (np.cumsum(counts) - counts)[piece[leg]] + place
    return {
        "counts": np.bincount(edge[leg], minlength=edges),
        "sums": sum_by(edge, sums[piece], edges),
        "positions": positions[vertex],
        "widths": widths[vertex],
    }


def edge_table(
    edges: Rows,
    geometry: Arrays,
    mosaic: Mosaic,
    speeds: SpeedTable | None,
    sources: Origins,
    *,
    simplify: bool,
) -> tuple[pa.Table, NDArray[Any]]:
    """The rows of some edges, and their lines on the grid. `edges` has a settled piece of each."""
    counts, positions, ids = geometry["counts"], geometry["positions"], edges["ends"]["id"]
    last = np.cumsum(counts) - 1
    positions[np.column_stack([last - counts + 1, last])] = edges["ends"]["place"]
    chain = line = np.repeat(np.arange(len(counts)), counts)
    if simplify and len(counts):
        kept = _off_straights(positions, chain, mosaic.grid.resolution)
        lines = shapely.linestrings(positions[kept], indices=chain[kept])
        simple = shapely.simplify(lines, SIMPLIFY_PX, preserve_topology=False)
        rings = ids[:, 0] == ids[:, 1]  # A small one could shrink to a point.
        simple[rings] = shapely.simplify(lines[rings], SIMPLIFY_PX)
        positions, line = shapely.get_coordinates(simple, return_index=True)
    else:
        simple = _lines(positions, line)
    points = mosaic.to_output(positions)
    length = line_lengths(points, line, mosaic.output_crs)
    width = (_median(chain, geometry["widths"]) * mosaic.grid.resolution).round(1)
    drawn, inferred, evidence = geometry["sums"].T
    # The shortest of parallel edges gets key 0, so that ids do not depend on where blocks end.
    order, keys = np.argsort(edges["sums"][:, 0], kind="stable"), np.empty(len(ids), np.int64)
    keys[order] = parallel_keys(np.unique(ids, return_inverse=True)[1].reshape(-1, 2)[order])
    unpaved = Traits.of(edges["sums"]).unpaved
    is_unpaved, highway = unpaved > UNPAVED_ABOVE, np.array(CLASSES)[edges["highway"]]
    table = table_of(
        _lines(points, line),
        u=ids[:, 0],
        v=ids[:, 1],
        key=keys,
        length_m=length,
        width_m=width,
        confidence=(evidence / drawn).round(3),
        bridged_m=length * np.minimum(inferred / drawn, 1),
        component=edges["component"].astype(np.int64),
        **speed_columns(speeds, highway, is_unpaved, width, length),
        paved=pa.array(~is_unpaved, mask=~(is_unpaved | (unpaved < PAVED_BELOW))),
        bridge=edges["layer"] > 0,
        layer=edges["layer"].astype(np.int64),
        edge_id=edge_ids(ids, keys),
        **sources.of_lines(simple),
    )
    return table, simple


def node_table(nodes: Rows, mosaic: Mosaic) -> pa.Table:
    """The rows of some nodes, from `nodes_in`."""
    return table_of_points(
        mosaic.to_output(nodes["place"]),
        node_id=nodes["id"].copy(),
        degree=nodes["degree"].astype(np.int64),
        border=nodes["border"] & (nodes["degree"] == 1),
    )


def _lines(points: Floats, line: Ints) -> NDArray[Any]:
    return np.asarray(shapely.linestrings(points, indices=line) if len(line) else [], object)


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


def _median(group: Ints, widths: Floats) -> Floats:
    """Widths are whole pixels, so one sort of whole numbers orders them within their groups."""
    counts = np.bincount(group)
    ordered = np.sort((group << 16) + widths.astype(np.int64)) & 0xFFFF
    middle = np.cumsum(counts) - counts + np.stack([counts - 1, counts]) // 2
    return np.asarray(ordered[middle].mean(axis=0))
