"""The status of every stretch of both layers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from tiledroads.assess.measured import (
    HasMeasures,
    MeasuredLines,
    batches,
    divided,
    first_and_last,
    lengths,
    linestrings,
)
from tiledroads.assess.noding import Edges
from tiledroads.jobs.compare.blocks import Blocks, Side
from tiledroads.jobs.compare.inputs import RoadLayer
from tiledroads.jobs.compare.matching import Stretches, match_layers
from tiledroads.jobs.compare.offset import Offset
from tiledroads.jobs.compare.options import CompareOptions
from tiledroads.jobs.compare.stored import Spill, ahead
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


class MapStretches(NamedTuple):
    """A batch of stretches of EXISTING."""

    ranges: Floats
    status: Bytes
    """Of each, as an index of `STATUSES`."""
    metres: Floats
    confidence: Floats
    """For each that is not seen, how far that suggests that it is gone, from 0 to 1. Else NaN."""


@dataclass(frozen=True)
class Changes:
    offset: Offset
    added: Edges
    """The stretches of NEW that EXISTING lacks, none longer than `REVIEW_M`."""
    is_on_match: Bools
    """For each node of those, whether NEW goes on from it along a mapped road."""
    matched_m: Floats
    """For each line of NEW, the metres of it that EXISTING has too."""
    unmapped: Floats
    """The ranges of NEW that are outside the area that EXISTING covers."""
    mapped: Spill[MapStretches]
    """Stretches that make up all of EXISTING, in order."""


def find_changes(blocks: Blocks, options: CompareOptions) -> Changes:
    """Remove the offset, match the layers, and tell apart the reasons for having no match."""
    new, old = blocks.new.layer, blocks.existing.layer
    offset = Offset.between(blocks, options.max_offset)
    ours, theirs = match_layers(blocks, offset, options)

    added = ours.edges[~ours.is_matched]
    nodes, ends = np.unique(added.ends, return_inverse=True)
    added, is_on_match = Edges(added.ranges, ends.reshape(-1, 2)), ours.is_on_match()[nodes]
    added, is_mapped = _split_by_map(new.lines, added, old, offset)
    added, unmapped = added[is_mapped], added.ranges[~is_mapped]
    pieces, stretch = divided(added.ranges, REVIEW_M)
    added = added.cut_at(stretch, pieces[:, 0])
    is_on_match = np.isin(np.arange(added.node_count), np.flatnonzero(is_on_match))

    observed = None if new.coverage is None else shapely.transform(new.coverage, offset.moved)
    mapped = _map_stretches(blocks.existing, theirs, observed)
    return Changes(offset, added, is_on_match, _matched_metres(blocks.new, ours), unmapped, mapped)


def is_near(old: RoadLayer, new: RoadLayer, reach: float) -> Bools:
    """Which lines of `old` have bounds within `reach` of those of `new` and its coverage."""
    outline = shapely.get_coordinates(new.coverage)
    low = np.vstack([new.bounds[0], outline]).min(axis=0) - reach
    high = np.vstack([new.bounds[1], outline]).max(axis=0) + reach
    if (old.bounds[0] >= low).all() and (old.bounds[1] <= high).all():
        return np.ones(len(old), bool)
    found = []
    for lines in old.lines.chunks:
        sides = np.hstack([lines.points >= low, lines.points <= high])
        found.append(np.logical_or.reduceat(sides, lines.tips[:, 0]).all(axis=1))
    return np.concatenate(found)


def _matched_metres(new: Side, stretches: Stretches) -> Floats:
    """For each line, the metres of it that match."""
    metres = np.zeros(len(new.layer), np.float32)

    def add(ranges: Floats) -> None:
        np.add.at(metres, new.layer.lines.line_at(ranges[:, 0]), lengths(ranges).astype(np.float32))

    add(stretches.edges.ranges[stretches.is_matched])
    for batch in batches(len(new.edges)):
        add(new.edges.ranges[batch][stretches.is_whole_match[batch]])
    return metres


def _map_stretches(old: Side, stretches: Stretches, observed: Any) -> Spill[MapStretches]:
    """All of EXISTING by status. `observed` is the ground that NEW covers, or None if unknown."""
    layer, edges = old.layer, old.edges
    is_hidden = layer.is_tagged("tunnel") | layer.is_path
    is_seen = stretches.is_matched
    seen, seen_edge = stretches.edges.ranges[is_seen], stretches.edge[is_seen]
    unseen, unseen_edge = stretches.edges.ranges[~is_seen], stretches.edge[~is_seen]
    is_visible = np.ones(len(unseen), bool)
    if observed is not None:
        parts, is_visible = _split_by_area(layer.lines, stretches.edges[~is_seen], observed)
        unseen_edge = unseen_edge[unseen[:, 0].searchsorted(parts.ranges[:, 0], "right") - 1]
        unseen = parts.ranges

    def with_status(batch: slice) -> tuple[MapStretches, Any]:
        """The stretches of these edges, and the cell of the surroundings that each is in."""
        whole, matches = edges[batch].ranges, stretches.is_whole_match[batch]
        is_far = ~old.is_compared[layer.lines.line_at(whole[:, 0])]
        seen_here, unseen_here = (
            slice(*edge.searchsorted([batch.start, batch.stop]))
            for edge in (seen_edge, unseen_edge)
        )
        missing = np.vstack([unseen[unseen_here], whole[is_far]])
        could_show = np.append(is_visible[unseen_here], np.full(is_far.sum(), observed is None))
        could_show &= ~is_hidden[layer.lines.line_at(missing[:, 0])]
        ranges = np.vstack([missing, whole[matches], seen[seen_here]])
        status = np.full(len(ranges), MATCHED, np.uint8)
        status[: len(missing)] = np.where(could_show, NOT_SEEN, NOT_OBSERVED)
        order = np.argsort(ranges[:, 0], kind="stable")
        ranges, status = ranges[order], status[order]
        own = whole[whole[:, 0].searchsorted(ranges[:, 0], "right") - 1]
        confidence = np.where(status == NOT_SEEN, _weight_of_loss(ranges, own), np.nan)
        cell = np.floor(layer.lines.at(ranges.mean(axis=1)) / _SURROUNDINGS_M) @ [1, 1j]
        return MapStretches(ranges, status, layer.ground_lengths(ranges), confidence), cell

    return _with_surroundings(Spill(ahead(with_status, batches(len(edges)), threads=2)))


def _weight_of_loss(ranges: Floats, edges: Floats) -> Floats:
    """From 0 to 1: high for a long range that is the whole of its edge, since trees hide a part."""
    metres = lengths(ranges)
    wholeness = (1 + (metres / lengths(edges).clip(1e-9)).clip(0, 1)) / 2
    return np.asarray(wholeness * metres / (metres + _HALF_SURE_M))


def _with_surroundings(found: Spill[tuple[MapStretches, Any]]) -> Spill[MapStretches]:
    """Lower the confidence that a road is gone where the roads round it were not seen either."""
    all_cells, all_sums = [], []
    for part, cell in found:
        code, cells = pd.factorize(cell)
        metres = lengths(part.ranges)[:, None] * (part.status[:, None] == [MATCHED, NOT_SEEN])
        all_cells.append(cells)
        all_sums.append(sum_by(code, metres, len(cells)))
    code, cells = pd.factorize(np.concatenate(all_cells))
    sums, index = sum_by(code, np.vstack(all_sums), len(cells) + 1), pd.Index(cells)

    def weighed(part: MapStretches, cell: Any) -> MapStretches:
        lost = np.flatnonzero(part.status == NOT_SEEN)
        around = cell[lost, None] + np.mgrid[-1:2, -1:2].reshape(2, -1).T @ [1, 1j]
        neighbours = index.get_indexer(around.ravel()).reshape(-1, 9)  # -1 has a sum of 0.
        seen, unseen = sums[neighbours].sum(axis=1).T
        others = seen + unseen - lengths(part.ranges[lost])
        part.confidence[lost] *= (seen + _HALF_SURE_M) / (others + 2 * _HALF_SURE_M)
        return part

    return Spill(weighed(*each) for each in found)


def _split_by_area(lines: HasMeasures, edges: Edges, area: Any) -> tuple[Edges, Bools]:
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
    lines: HasMeasures, added: Edges, old: RoadLayer, offset: Offset
) -> tuple[Edges, Bools]:
    """The added stretches, cut at the border of what EXISTING covers, and which are inside.

    If EXISTING does not say what it covers, that is the outline of its roads. A little road just
    outside the outline is then taken for growth at the edge of town, and counts as inside.
    """
    if old.coverage is not None:
        area = shapely.transform(old.coverage, lambda points: offset.moved(points, -1))
        return _split_by_area(lines, added, area)
    if not len(old) or not len(added):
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

    def along_roads(lines: MeasuredLines) -> tuple[Floats, Ints]:
        """Points along a chunk's roads, and a number for the cell that each is in."""
        points = lines.at(divided(lines.ranges, _OUTLINE_STEP_M, 1000)[0]).reshape(-1, 2)
        x, y = np.floor(points / _OUTLINE_CELL_M).clip(-(2**30), 2**30).astype(np.int64).T
        return points, x * 2**32 + y

    sampled = Spill(ahead(along_roads, layer.lines.chunks, threads=2))
    cells = pd.unique(np.concatenate([pd.unique(cell) for _, cell in sampled]))
    around = (np.mgrid[-1:2, -1:2].reshape(2, -1).T @ [2**32, 1])[:, None] + cells
    outer = cells[(pd.Index(cells).get_indexer(around.ravel()).reshape(9, -1) < 0).any(axis=0)]
    found = [points[pd.Index(cell).isin(outer)] for points, cell in sampled]
    points = np.vstack([*found, *([layer.osm.elsewhere] if layer.osm else [])])
    return np.asarray(points[~pd.Index((points / 20).round() @ [1, 1j]).duplicated()])


def _outline(layer: RoadLayer, points: Floats) -> Any:
    """The alpha shape of the points, without holes: a forest amid mapped roads is mapped too."""
    triangles = shapely.get_parts(shapely.delaunay_triangles(shapely.multipoints(points.round())))
    # Where roads are far apart, so may the two sides of a bay be.
    spacing = (
        2
        * shapely.area(triangles).sum()
        / layer.lines.chunks[len(layer.lines.chunks) - 1].along[-1]
    )
    widest = max(_WIDEST_BAY_M, min(2 * spacing, 10 * _WIDEST_BAY_M))
    small = triangles[shapely.length(triangles) <= 2.2 * widest]
    shells = shapely.get_exterior_ring(shapely.get_parts(shapely.union_all(small)))
    filled = shapely.simplify(shapely.make_valid(shapely.polygons(shells)), _OUTLINE_MARGIN_M / 3)
    return shapely.union_all(shapely.buffer(filled, _OUTLINE_MARGIN_M, quad_segs=2))
