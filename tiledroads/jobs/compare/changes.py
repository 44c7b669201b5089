"""The status of every stretch of both layers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from tiledroads.assess.measured import (
    MeasuredLines,
    batches,
    divided,
    first_and_last,
    lengths,
    linestrings,
)
from tiledroads.assess.noding import Edges
from tiledroads.engine.run import Engine
from tiledroads.jobs.compare.blocks import Blocks, Roads
from tiledroads.jobs.compare.inputs import RoadLayer
from tiledroads.jobs.compare.matching import match_layers
from tiledroads.jobs.compare.offset import Offset
from tiledroads.jobs.compare.options import CompareOptions
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints, sum_by
from tiledroads.kernels.graphs import components

STATUSES = ("new", "matched", "not_seen", "not_observed", "not_mapped_area")
NEW, MATCHED, NOT_SEEN, NOT_OBSERVED, NOT_MAPPED_AREA = range(len(STATUSES))

REVIEW_M = 800.0
"""The most road that one person is asked to judge at a time."""

_BORDER_STEP_M = 4.0
_OUTLINE_STEP_M = 100.0
_OUTLINE_CELL_M = 250.0
_OUTLINE_MARGIN_M = 30.0
_WIDEST_BAY_M = 800.0
_OUTSKIRTS_M = 300.0
_OUTSKIRTS_ROAD_M = 1500.0
_SURROUNDINGS_M = 500.0
_HALF_SURE_M = 50.0


@dataclass(frozen=True)
class Changes:
    offset: Offset
    added: Edges
    """The stretches of NEW that EXISTING lacks, none longer than `REVIEW_M`."""
    is_on_match: Bools
    """For each node of those, whether NEW goes on from it along a mapped road."""
    matched: Floats
    """The ranges of NEW that EXISTING has too."""
    unmapped: Floats
    """The ranges of NEW that are outside the area that EXISTING covers."""
    mapped: Floats
    """Ranges that make up all of EXISTING."""
    status: Bytes
    """Of each of those, as an index of `STATUSES`."""
    confidence: Floats
    """For each of those that is not seen, how far that suggests that it is gone, from 0 to 1."""


def find_changes(
    new: RoadLayer,
    new_edges: Edges,
    old: RoadLayer,
    old_edges: Edges,
    options: CompareOptions,
    engine: Engine,
) -> Changes:
    """Remove the offset, match the layers, and tell apart the reasons for having no match."""
    reach = options.max_offset + options.tolerance
    is_near = _is_near(old.lines, old_edges, new, reach)  # The map may be of a whole country.
    near, far = old_edges[is_near], old_edges.ranges[~is_near]
    blocks = Blocks(_roads(new, new_edges), _roads(old, near), reach, engine)
    offset = Offset.between(blocks, options.max_offset)
    ours, theirs = match_layers(blocks, offset, new_edges, near, options)

    added = ours.edges[~ours.is_matched]
    nodes, ends = np.unique(added.ends, return_inverse=True)
    added, is_on_match = Edges(added.ranges, ends.reshape(-1, 2)), ours.is_on_match()[nodes]
    added, is_mapped = _split_by_map(new.lines, added, old, offset)
    added, unmapped = added[is_mapped], added.ranges[~is_mapped]
    pieces, stretch = divided(added.ranges, REVIEW_M)
    added = added.cut_at(stretch, pieces[:, 0])
    is_on_match = np.isin(np.arange(added.node_count), np.flatnonzero(is_on_match))

    seen = theirs.edges.ranges[theirs.is_matched]
    unseen = theirs.edges[~theirs.is_matched]
    is_visible = np.ones(len(unseen), bool)
    if new.coverage is not None:
        observed = shapely.transform(new.coverage, offset.moved)
        unseen, is_visible = _split_by_area(old.lines, unseen, observed)
    missing = np.vstack([unseen.ranges, far])
    is_visible = np.append(is_visible, np.full(len(far), new.coverage is None))
    is_visible &= ~(old.is_tagged("tunnel") | old.is_path)[old.lines.line_at(missing[:, 0])]
    mapped = np.vstack([seen, missing])
    status = np.append(np.full(len(seen), MATCHED), np.where(is_visible, NOT_SEEN, NOT_OBSERVED))
    order = np.argsort(mapped[:, 0], kind="stable")
    mapped, status = mapped[order], status[order].astype(np.uint8)
    confidence = _confidence_in_loss(old.lines, old_edges, mapped, status)
    matched = ours.edges.ranges[ours.is_matched]
    return Changes(offset, added, is_on_match, matched, unmapped, mapped, status, confidence)


def _roads(layer: RoadLayer, edges: Edges) -> Roads:
    line = layer.lines.line_at(edges.ranges[:, 0])
    return Roads(layer.lines, edges.ranges, layer.is_path[line], layer.numbers("width_m", 0)[line])


def _is_near(old: MeasuredLines, edges: Edges, new: RoadLayer, reach: float) -> Bools:
    """Which edges have bounds that come within `reach` of those of NEW and its coverage."""
    corners = [new.lines.points, shapely.get_coordinates(new.coverage)]
    low = np.min([points.min(axis=0, initial=np.inf) for points in corners], axis=0)
    high = np.max([points.max(axis=0, initial=-np.inf) for points in corners], axis=0)
    found = []
    for batch in batches(len(edges)):
        points, edge = old.cut(edges.ranges[batch])
        sides = np.hstack([points >= low - reach, points <= high + reach])
        found.append(np.logical_or.reduceat(sides, first_and_last(edge)[:, 0]).all(axis=1))
    return np.concatenate(found)


def _split_by_area(lines: MeasuredLines, edges: Edges, area: Any) -> tuple[Edges, Bools]:
    """The edges, cut where they cross the border of `area`, and which parts are inside it."""
    shapely.prepare(area)
    is_within, is_touching = np.zeros((2, len(edges)), bool)
    for batch in batches(len(edges)):
        shapes = linestrings(*lines.cut(edges.ranges[batch]))
        is_within[batch] = shapely.contains_properly(area, shapes)
        is_touching[batch] = shapely.intersects(area, shapes)
    most = np.where(is_touching & ~is_within, 10_000, 1)
    steps, edge = divided(edges.ranges, _BORDER_STEP_M, most)
    inside = shapely.intersects_xy(area, *lines.at(steps.mean(axis=1)).T)
    first = first_and_last(2 * edge + inside)[:, 0]
    return edges.cut_at(edge[first], steps[first, 0]), inside[first]


def _split_by_map(
    lines: MeasuredLines, added: Edges, old: RoadLayer, offset: Offset
) -> tuple[Edges, Bools]:
    """The added stretches, cut at the border of what EXISTING covers, and which are inside.

    If EXISTING does not say what it covers, that is the outline of its roads. A little road just
    outside the outline is then taken for growth at the edge of town, and counts as inside.
    """
    if old.coverage is not None:
        area = shapely.transform(old.coverage, lambda points: offset.moved(points, -1))
        return _split_by_area(lines, added, area)
    if not len(old.ids) or not len(added):
        return added, np.ones(len(added), bool)
    outermost = _outermost_points(old)
    parts, is_inside = _split_by_area(lines, added, _outline(old, outermost))
    steps, part = divided(parts.ranges[~is_inside], _OUTLINE_STEP_M)
    places = lines.at(steps.mean(axis=1))
    # Cells bound the number of pairs, however much road there is outside.
    cell, cells = pd.factorize(np.floor(places / _OUTLINE_STEP_M) @ [1, 1j])
    close = KDTree(np.column_stack([cells.real, cells.imag])).query_pairs(2, output_type="ndarray")
    group = components(close, len(cells))[cell]
    is_remote = KDTree(outermost).query(places)[0] > _OUTSKIRTS_M
    is_town = sum_by(group, lengths(steps), len(cells)) > _OUTSKIRTS_ROAD_M
    is_town &= sum_by(group, is_remote, len(cells)) > 0
    is_inside[~is_inside] = sum_by(part, is_town[group], int((~is_inside).sum())) == 0
    whole = added.ranges[:, 0].searchsorted(parts.ranges[:, 0], "right") - 1
    # The first metres of a road that leaves the map lie in the outline's margin.
    is_inside &= (lengths(parts.ranges) > 3 * _OUTLINE_MARGIN_M) | ~np.isin(
        whole, whole[~is_inside]
    )
    # Parts that are now alike are one stretch again.
    first = first_and_last(2 * whole + is_inside)[:, 0]
    return added.cut_at(whole[first], parts.ranges[first, 0]), is_inside[first]


def _outermost_points(layer: RoadLayer) -> Floats:
    """Points along the roads, but not in the cells that have roads on all sides."""

    def along_roads(batch: slice) -> tuple[Floats, Ints]:
        points = layer.lines.at(divided(ranges[batch], _OUTLINE_STEP_M, 1000)[0]).reshape(-1, 2)
        return points, np.floor(points / _OUTLINE_CELL_M).clip(-(2**30), 2**30).astype(np.int64) @ [
            2**32,
            1,
        ]

    ranges = layer.lines.ranges
    cells = pd.unique(np.concatenate([pd.unique(along_roads(b)[1]) for b in batches(len(ranges))]))
    around = (np.mgrid[-1:2, -1:2].reshape(2, -1).T @ [2**32, 1])[:, None] + cells
    outer = cells[(pd.Index(cells).get_indexer(around.ravel()).reshape(9, -1) < 0).any(axis=0)]
    found = [
        points[pd.Index(cell).isin(outer)]
        for points, cell in map(along_roads, batches(len(ranges)))
    ]
    points = np.vstack([*found, *([layer.osm.elsewhere] if layer.osm else [])])
    return np.asarray(points[~pd.Index((points / 20).round() @ [1, 1j]).duplicated()])


def _outline(layer: RoadLayer, points: Floats) -> Any:
    """The alpha shape of the points, without holes: a forest amid mapped roads is mapped too."""
    triangles = shapely.get_parts(shapely.delaunay_triangles(shapely.multipoints(points.round())))
    # Where roads are far apart, so may the two sides of a bay be.
    spacing = 2 * shapely.area(triangles).sum() / layer.lines.along[-1]
    widest = max(_WIDEST_BAY_M, min(2 * spacing, 10 * _WIDEST_BAY_M))
    small = triangles[shapely.length(triangles) <= 2.2 * widest]
    shells = shapely.get_exterior_ring(shapely.get_parts(shapely.union_all(small)))
    filled = shapely.simplify(shapely.make_valid(shapely.polygons(shells)), _OUTLINE_MARGIN_M / 3)
    return shapely.union_all(shapely.buffer(filled, _OUTLINE_MARGIN_M, quad_segs=2))


def _confidence_in_loss(
    lines: MeasuredLines, edges: Edges, ranges: Floats, status: Bytes
) -> Floats:
    """How far each range that is not seen suggests that the road is gone; NaN for the others.

    It does if it is long, if it is the whole of its edge (trees hide a part), and if the other
    mapped roads around it were seen.
    """
    confidence, lost = np.full(len(ranges), np.nan, np.float32), np.flatnonzero(status == NOT_SEEN)
    if not len(lost):
        return confidence
    metres = lengths(ranges)
    cell = (np.floor(lines.at(ranges.mean(axis=1)) / _SURROUNDINGS_M)) @ [1, 1j]
    code, cells = pd.factorize(cell)
    sums = [sum_by(code, metres * (status == kind), len(cells) + 1) for kind in (MATCHED, NOT_SEEN)]
    around = cell[lost, None] + np.mgrid[-1:2, -1:2].reshape(2, -1).T @ [1, 1j]
    neighbours = pd.Index(cells).get_indexer(around.ravel()).reshape(-1, 9)  # -1 has a sum of 0.
    seen, unseen = (each[neighbours].sum(axis=1) for each in sums)
    share_seen = (seen + _HALF_SURE_M) / (seen + unseen - metres[lost] + 2 * _HALF_SURE_M)
    edge = edges.ranges[:, 0].searchsorted(ranges[lost, 0], "right") - 1
    wholeness = (1 + (metres[lost] / lengths(edges.ranges[edge]).clip(1e-9)).clip(0, 1)) / 2
    confidence[lost] = share_seen * wholeness * metres[lost] / (metres[lost] + _HALF_SURE_M)
    return confidence
