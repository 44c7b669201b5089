"""The edges of a layer, from junction to junction: by its own node ids, or else by its geometry."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tiledroads.assess.measured import LineIndex, MeasuredLines, ranges_near, with_next
from tiledroads.assess.noding import (
    TOUCH_M,
    Edges,
    between_vertices,
    junction_vertices,
    nodes_by_position,
)
from tiledroads.engine.run import Engine
from tiledroads.jobs.compare.blocks import Partition, Square, run_tasks
from tiledroads.jobs.compare.inputs import RoadLayer
from tiledroads.kernels.arrays import Floats, Ints, norm
from tiledroads.kernels.graphs import components


def edges_of(
    partition: Partition, engine: Engine, *, join_crossings: bool
) -> tuple[Edges, Ints | None]:
    """The layer's edges, and the id of each of their nodes if the layer has ids of its own."""
    layer = partition.layer
    if not join_crossings and layer.osm is not None and layer.osm.node_ids.all():
        lines, (node, ids) = layer.lines.whole(), pd.factorize(layer.osm.node_ids)
        edges = between_vertices(lines, *junction_vertices(lines, node))
        ids, ends = _numbered(ids[edges.ends])
        return Edges(edges.ranges, ends), ids
    if not join_crossings and (own := _own_nodes(layer)) is not None:
        return Edges(layer.lines.ranges(), own[1]), own[0]
    return _by_geometry(partition, engine, join_crossings), None


class _Junctions(NamedTuple):
    """What one block found."""

    measures: Floats
    """The vertices at which lines end or meet..."""
    nodes: Ints
    """...and the node of each, from 0 up in this block."""
    touches: Floats
    """(pair, 2) measures of two lines that meet at a place that is not a vertex of both."""


def _by_geometry(partition: Partition, engine: Engine, join_crossings: bool) -> Edges:
    """Lines on one level join where they share a vertex, or where one ends on another.

    With `join_crossings`, they also join where they merely cross.
    """
    layer = partition.layer

    def task(square: Square) -> tuple[Square, MeasuredLines, Ints]:
        lines, numbers = partition.lines_near(square)
        return square, lines, layer.levels[numbers]

    find = partial(_find_junctions, join_crossings=join_crossings)
    parts, count = [_Junctions(np.empty(0), np.empty(0, np.int32), np.empty((0, 2)))], 0
    for found in run_tasks(engine, find, map(task, partition.squares())):
        parts.append(found._replace(nodes=found.nodes + count))
        count += int(found.nodes.max(initial=-1)) + 1
    measures, nodes, touches = (np.concatenate(each).ravel() for each in zip(*parts, strict=True))
    del parts
    nodes = nodes[np.argsort(measures)]
    measures.sort()
    is_first = np.zeros(len(measures) + 1, bool)
    is_first[measures.searchsorted(layer.lines.starts)] = True
    steps = with_next(np.flatnonzero(~is_first[1:-1]).astype(np.int32))
    edges = Edges(measures[steps], nodes[steps])
    del measures, nodes, steps
    if len(touches):
        edges, links = edges.with_nodes(touches, count + np.arange(len(touches)) // 2)
        edges = Edges(edges.ranges, components(links, count + len(touches))[edges.ends])
    # Nodes are numbered in their order along the lines, so nothing shows the blocks.
    return Edges(edges.ranges, pd.factorize(edges.ends.ravel())[0].astype(np.int32).reshape(-1, 2))


def _find_junctions(task: tuple[Square, MeasuredLines, Ints], join_crossings: bool) -> _Junctions:
    square, lines, levels = task
    vertex, node = junction_vertices(lines, nodes_by_position(lines, levels))
    is_owned = square.owns(lines.points[vertex].round(3))
    measures, node = lines.along[vertex[is_owned]], pd.factorize(node[is_owned])[0]
    loose = measures[np.bincount(node)[node] == 1]
    tips = lines.at(loose)
    index = LineIndex(lines, None if join_crossings else ranges_near(lines, lines.ranges, tips))
    end, touched = index.near(tips, TOUCH_M)
    pairs = np.column_stack([loose[end], touched])
    if join_crossings:
        crossings = np.column_stack(index.crossings(index))
        pairs = np.vstack([pairs, crossings[square.owns(lines.at(crossings[:, 0]))]])
    level = levels[lines.line_at(pairs)]
    pairs = pairs[(level[:, 0] == level[:, 1]) & (abs(pairs[:, 0] - pairs[:, 1]) > 2 * TOUCH_M)]
    return _Junctions(measures, node.astype(np.int32), pairs)


def _own_nodes(layer: RoadLayer) -> tuple[Ints, Ints] | None:
    """As `_numbered`, from `u` and `v`. OSMnx's undirected graphs order `from` and `to`."""
    own = _nodes_in(layer, ("u", "v"))
    is_graph = {"u", "v"} <= set(layer.attributes.schema.names)
    return _nodes_in(layer, ("from", "to")) if own is None and is_graph else own


def _nodes_in(layer: RoadLayer, names: tuple[str, str]) -> tuple[Ints, Ints] | None:
    """As `_numbered`, from these columns, if each number in them stands for one place."""
    schema = layer.attributes.schema
    indices = [schema.get_field_index(name) for name in names]  # -1 unless there is just one.
    if not all(index >= 0 and pa.types.is_integer(schema[index].type) for index in indices):
        return None
    columns = [layer.attributes.column(index) for index in indices]
    if any(column.null_count for column in columns):
        return None
    ids, ends = _numbered(np.column_stack([np.asarray(column, np.int64) for column in columns]))
    places = np.full((len(ids), 2), np.nan)
    for chunk, first in zip(layer.lines.chunks, layer.lines.first_line, strict=True):
        node, points = ends[first : first + chunk.count].ravel(), chunk.points[chunk.tips.ravel()]
        unplaced = np.flatnonzero(np.isnan(places[node, 0]))[::-1]  # The first to be met wins.
        places[node[unplaced]] = points[unplaced]
        if (norm(points - places[node]) > TOUCH_M).any():
            return None
    return ids, ends


def _numbered(ids: Ints) -> tuple[Ints, Ints]:
    """The distinct node ids in order, and the (edge, 2) indices of `ids` among them."""
    distinct = np.sort(pd.unique(ids.ravel()))
    return distinct, distinct.searchsorted(ids).astype(np.int32)
