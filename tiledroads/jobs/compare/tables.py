"""The layers of the output, made a batch at a time, with the attributes of both inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd
import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from tiledroads.assess.measured import batches, first_and_last, lengths, linestrings
from tiledroads.assess.noding import with_twins
from tiledroads.geo.crs import WGS84, line_lengths, near_longitude, reproject
from tiledroads.geo.vectors.layers import VectorLayer, table_of
from tiledroads.geo.vectors.osm_writer import to_lon_lat
from tiledroads.geo.vectors.streams import lines_to_wkb
from tiledroads.geo.vectors.styles import Style, Symbol
from tiledroads.jobs.compare.attributes import Attributes
from tiledroads.jobs.compare.changes import NEW, NOT_MAPPED_AREA, STATUSES, Changes, MapStretches
from tiledroads.jobs.compare.inputs import RoadLayer, without_jumps
from tiledroads.jobs.compare.merging import Candidates, Merged
from tiledroads.jobs.compare.ranking import Ranking
from tiledroads.jobs.compare.stored import ahead
from tiledroads.kernels.arrays import Bools, Floats, Ints, sum_by
from tiledroads.kernels.graphs import components, parallel_keys

COLOURS = ((255, 200, 40), (110, 160, 215), (240, 90, 120), (110, 115, 125), (170, 130, 220))
"""Of each of `STATUSES`."""


@dataclass(frozen=True)
class Outcome:
    """All that a comparison found."""

    new: RoadLayer
    old: RoadLayer
    own_ids: Ints | None
    """The ids that EXISTING gives its nodes."""
    changes: Changes
    candidates: Candidates
    ranking: Ranking
    is_chosen: Bools
    """Which of the candidate stretches are merged."""
    merged: Merged
    fingerprint: str
    """What a file of decisions must have been made for."""
    crs: CRS | None

    def layers(self) -> dict[str, VectorLayer]:
        colours = ("#" + bytes(colour).hex() for colour in COLOURS)
        symbols: dict[str | int, Symbol] = dict(zip(STATUSES, map(Symbol, colours), strict=True))
        style = Style(symbols["matched"], "status", symbols)
        merged = Style(symbols["matched"], "status", {"new": symbols["new"]})
        return {
            "changes": VectorLayer("LineString", self.crs, self._changes, style),
            "edges": VectorLayer("LineString", self.crs, self._edges, merged),
            "nodes": VectorLayer("Point", self.crs, self._nodes),
        }

    def totals(self) -> dict[str, Any]:
        metres = np.sum(
            [
                sum_by(part.status.astype(int), part.metres, len(STATUSES))
                for part in self.changes.mapped
            ],
            axis=0,
        )
        metres[NEW], metres[NOT_MAPPED_AREA] = self._added_m.sum(), self._unmapped_m.sum()
        kilometres = zip(STATUSES, (metres / 1000).round(3).tolist(), strict=True)
        return {
            **{f"{name}_km": km for name, km in kilometres},
            "new_roads": len(self.ranking.rank),
            "merged_km": round(float(self._added_m[self.is_chosen].sum()) / 1000, 3),
            "merged_roads": len(np.unique(self.ranking.road[self.is_chosen])),
            "offset_m": round(self.changes.offset.median_m, 1),
            "edges": len(self.merged.old) + len(self.merged.new),
            "nodes": len(self.merged.anchors),
        }

    def new_edges(self) -> gpd.GeoDataFrame:
        """The rows of the layer `edges` whose status is new."""
        return VectorLayer("LineString", self.crs, lambda: self._edges(only_new=True)).to_frame()

    def merged_roads(self) -> gpd.GeoDataFrame:
        """The stretches that are merged, in WGS 84, where the imagery shows them."""
        stretch = np.flatnonzero(self.is_chosen)
        points, owner = self.new.as_given.cut(self.candidates.added.ranges[stretch])
        lines = linestrings(to_lon_lat(points, self.new.crs).round(7), owner)
        columns = self.ranking.columns(stretch) | {"length_m": self._added_m[stretch].round(1)}
        return gpd.GeoDataFrame(columns, geometry=lines, crs=WGS84)

    @cached_property
    def node_ids(self) -> Ints:
        """The `node_id` of each node of the merged network."""
        ids, former = np.arange(len(self.merged.anchors)), self.merged.former
        if self.own_ids is not None and len(self.own_ids):
            highest = self.own_ids.max() if self.old.osm is None else self.old.osm.node_ids.max()
            ids += highest + 1 - (former.max() + 1)
            ids[former] = self.own_ids
        return ids

    def _changes(self) -> Iterator[pa.Table]:
        """New roads first, by rank. They lie where the imagery shows them."""
        changes, ranking, new, old = self.changes, self.ranking, self.new, self.old
        confidence = new.numbers("confidence", np.nan)

        def table(
            layer: RoadLayer, ranges: Floats, metres: Floats, status: Any, **more: Any
        ) -> pa.Table:
            line = layer.lines.line_at(ranges[:, 0])
            sureness = confidence[line] if layer is new else more.pop("confidence")
            columns = {
                "status": pa.array(STATUSES).take(np.broadcast_to(status, len(line)).copy()),
                "length_m": metres,
                **more,
                "confidence": pa.array(sureness.round(3), from_pandas=True),
                "source_id": self._attributes.ids(layer, line),
            }
            return pa.table({**columns, "geometry": lines_to_wkb(*self._cut(layer, ranges))})

        def of_map(part: MapStretches) -> pa.Table:
            return table(old, part.ranges, part.metres, part.status, confidence=part.confidence)

        def with_all_columns(rows: pa.Table) -> pa.Table:
            return pa.concat_tables([first.slice(0, 0), rows], promote_options="default")

        order = np.argsort(ranking.rank[ranking.road], kind="stable")
        for stretch in (order[batch] for batch in batches(len(order))):
            ranges, metres = self.candidates.added.ranges[stretch], self._added_m[stretch]
            review = ranking.columns(stretch)
            first = table(new, ranges, metres, NEW, **review, merged=self.is_chosen[stretch])
            yield first
        for batch in batches(len(changes.unmapped)):
            ranges, metres = changes.unmapped[batch], self._unmapped_m[batch]
            yield with_all_columns(table(new, ranges, metres, NOT_MAPPED_AREA))
        yield from map(with_all_columns, ahead(of_map, changes.mapped))

    def _edges(self, *, only_new: bool = False) -> Iterator[pa.Table]:
        """The edges of EXISTING, and then the new ones."""
        merged, ids, places = self.merged, self.node_ids, self._places
        ends = np.vstack([merged.old.ends, merged.new.ends])
        key, component = _parallel_keys(ends), components(ends, len(merged.anchors))

        def table(first: int, points: Floats, owner: Ints, columns: dict[str, Any]) -> pa.Table:
            tips = first_and_last(owner)
            edges, tips = slice(first, first + len(tips)), tips.ravel()
            points[tips] = near_longitude(places[ends[edges].ravel()], self.crs, points[tips, :1])
            graph = {
                "u": ids[ends[edges, 0]],
                "v": ids[ends[edges, 1]],
                "key": key[edges].astype(np.int64),
                "length_m": line_lengths(points, owner, self.crs),
                "component": component[ends[edges, 0]],
            }
            return pa.table({**graph, **columns, "geometry": lines_to_wkb(points, owner)})

        def existing(batch: slice) -> pa.Table:
            ranges = merged.old.ranges[batch]
            line = self.old.lines.line_at(ranges[:, 0])
            columns = {
                "status": pa.repeat("existing", len(line)),
                "rank": pa.nulls(len(line), pa.int64()),
                **self._attributes.of_pieces(self.old, line, lengths(ranges)),
            }
            return table(batch.start, *self._cut(self.old, ranges), columns)

        def added(batch: slice) -> pa.Table:
            stretch = merged.moved.line_at(merged.new.ranges[batch, 0])
            line = self.new.lines.line_at(self.candidates.added.ranges[stretch, 0])
            points, owner = merged.new_lines(batch)
            columns = {
                "status": pa.repeat("new", len(line)),
                "rank": self.ranking.rank[self.ranking.road[stretch]],
                **self._attributes.of_pieces(self.new, line, line_lengths(points, owner, None)),
            }
            points = without_jumps(reproject(points, self.old.plane, self.crs), owner, self.crs)
            return table(len(merged.old) + batch.start, points, owner, columns)

        if not only_new:
            yield from ahead(existing, batches(len(merged.old)))
        yield from ahead(added, batches(len(merged.new)))

    def _nodes(self) -> Iterator[pa.Table]:
        degree = np.bincount(np.append(self.merged.old.ends, self.merged.new.ends))
        for batch in batches(len(degree)):
            points = shapely.points(self._places[batch])
            yield table_of(points, node_id=self.node_ids[batch], degree=degree[batch])

    def _cut(self, layer: RoadLayer, ranges: Floats) -> tuple[Floats, Ints]:
        points, owner = layer.as_given.cut(ranges)
        return without_jumps(self._to_output(points, layer), owner, self.crs), owner

    def _to_output(self, points: Floats, layer: RoadLayer) -> Floats:
        return points if layer.crs == self.crs else reproject(points, layer.crs, self.crs)

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes(self.new, self.old, keeps_ids=self.own_ids is not None)

    @cached_property
    def _places(self) -> Floats:
        """Nodes on EXISTING come from its own coordinates, which a round trip would disturb."""
        merged, places = self.merged, np.empty((len(self.merged.anchors), 2))
        new_places = merged.new_places.reshape(-1, 2)
        places[merged.new.ends.ravel()] = reproject(new_places, self.old.plane, self.crs)
        order = np.argsort(merged.anchors)[: np.isfinite(merged.anchors).sum()]
        for nodes in (order[batch] for batch in batches(len(order))):
            places[nodes] = self._to_output(self.old.as_given.at(merged.anchors[nodes]), self.old)
        return places

    @cached_property
    def _added_m(self) -> Floats:
        return self.new.ground_lengths(self.candidates.added.ranges)

    @cached_property
    def _unmapped_m(self) -> Floats:
        return self.new.ground_lengths(self.changes.unmapped)


def _parallel_keys(ends: Ints) -> Ints:
    """As `parallel_keys`, with little memory: only the edges that have a twin are sorted."""
    keys, twins = np.zeros(len(ends), np.int32), with_twins(ends)
    keys[twins] = parallel_keys(ends[twins].astype(np.int64))
    return keys
