"""The layers of the output, made a batch at a time, with the attributes of both inputs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyproj import CRS

from tiledroads.assess.measured import batches, first_and_last, lengths, linestrings
from tiledroads.geo.crs import WGS84, line_lengths, reproject
from tiledroads.geo.vectors.layers import VectorLayer, table_of, unused_name
from tiledroads.geo.vectors.osm_writer import to_lon_lat
from tiledroads.geo.vectors.styles import Style, Symbol
from tiledroads.jobs.compare.changes import NEW, NOT_MAPPED_AREA, STATUSES, Changes
from tiledroads.jobs.compare.inputs import PATHS, RoadLayer
from tiledroads.jobs.compare.merging import Candidates, Merged
from tiledroads.jobs.compare.ranking import Ranking
from tiledroads.kernels.arrays import Bools, Floats, Ints, sum_by
from tiledroads.kernels.graphs import components, parallel_keys

COLOURS = ((255, 200, 40), (110, 160, 215), (240, 90, 120), (110, 115, 125), (170, 130, 220))
"""Of each of `STATUSES`."""

_ASSUMED_KPH = {"motorway": 100, "trunk": 80, "primary": 60, "secondary": 50, "tertiary": 40}
_ASSUMED_KPH |= {"motorway_link": 60, "trunk_link": 50, "service": 20, "track": 15}
_ASSUMED_KPH |= dict.fromkeys(PATHS, 5) | {"living_street": 10}
_OTHER_KPH = 30
_KPH_IN = {"mph": 1.609344, "knots": 1.852}
_GRAPH = {"u", "v", "key", "length_m", "component"}
_RESERVED = _GRAPH | {"status", "source_id", "rank", "priority", "links", "connects_m", "direction"}
_RESERVED |= {"fid", "geometry", "geom"}  # A GeoPackage's own.
_TAGS = ("bridge", "tunnel", "layer", "oneway", "maxspeed")
_PER_LENGTH = ("travel_time", "travel_tim", "bridged_m", "length")  # A Shapefile cuts names.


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
        metres = sum_by(self.changes.status.astype(int), self._mapped_m, len(STATUSES))
        metres[NEW], metres[NOT_MAPPED_AREA] = self._added_m.sum(), self._unmapped_m.sum()
        kilometres = zip(STATUSES, (metres / 1000).round(3).tolist(), strict=True)
        return {
            **{f"{name}_km": km for name, km in kilometres},
            "new_roads": len(self.ranking.rank),
            "merged_km": round(float(self._added_m[self.is_chosen].sum()) / 1000, 3),
            "merged_roads": len(np.unique(self.ranking.road[self.is_chosen])),
            "offset_m": round(self.changes.offset.median_m, 1),
            "edges": len(self.merged.old) + len(self.merged.new),
            "nodes": len(self.merged.places),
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
        ids, former = np.arange(len(self.merged.places)), self.merged.former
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
            sureness = confidence[line] if layer is new else more.pop("confidence").astype(float)
            return table_of(
                linestrings(*self._cut(layer, ranges)),
                status=pa.array(STATUSES).take(np.broadcast_to(status, len(line)).copy()),
                length_m=metres,
                **more,
                confidence=pa.array(sureness.round(3), from_pandas=True),
                source_id=self._attributes.ids(line + self._attributes.first_new * (layer is new)),
            )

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
        for batch in batches(len(changes.mapped)):
            ranges, metres = changes.mapped[batch], self._mapped_m[batch]
            sure = changes.confidence[batch]
            yield with_all_columns(
                table(old, ranges, metres, changes.status[batch], confidence=sure)
            )

    def _edges(self, *, only_new: bool = False) -> Iterator[pa.Table]:
        merged, ends = self.merged, np.vstack([self.merged.old.ends, self.merged.new.ends])
        key = parallel_keys(ends)
        component = components(ends, len(merged.places))

        def table(first: int, points: Floats, owner: Ints, columns: dict[str, Any]) -> pa.Table:
            tips = first_and_last(owner)
            edges = slice(first, first + len(tips))
            points[tips] = self._places[ends[edges]]
            graph = {
                "u": self.node_ids[ends[edges, 0]],
                "v": self.node_ids[ends[edges, 1]],
                "key": key[edges],
                "length_m": line_lengths(points, owner, self.crs),
                "component": component[ends[edges, 0]],
            }
            return table_of(linestrings(points, owner), **graph, **columns)

        for batch in [] if only_new else batches(len(merged.old)):
            ranges = merged.old.ranges[batch]
            line = self.old.lines.line_at(ranges[:, 0])
            columns = {
                "status": pa.repeat("existing", len(line)),
                "rank": pa.nulls(len(line), pa.int64()),
                **self._attributes.of_pieces(line, lengths(ranges)),
            }
            yield table(batch.start, *self._cut(self.old, ranges), columns)
        for batch in batches(len(merged.new)):
            stretch = merged.moved.line_at(merged.new.ranges[batch, 0])
            line = self.new.lines.line_at(self.candidates.added.ranges[stretch, 0])
            points, owner = merged.new_lines(batch)
            row = line + self._attributes.first_new
            columns = {
                "status": pa.repeat("new", len(line)),
                "rank": self.ranking.rank[self.ranking.road[stretch]],
                **self._attributes.of_pieces(row, line_lengths(points, owner, None)),
            }
            points = reproject(points, self.old.plane, self.crs)
            yield table(len(merged.old) + batch.start, points, owner, columns)

    def _nodes(self) -> Iterator[pa.Table]:
        degree = np.bincount(np.append(self.merged.old.ends, self.merged.new.ends))
        for batch in batches(len(degree)):
            points = shapely.points(self._places[batch])
            yield table_of(points, node_id=self.node_ids[batch], degree=degree[batch])

    def _cut(self, layer: RoadLayer, ranges: Floats) -> tuple[Floats, Ints]:
        points, owner = layer.as_given.cut(ranges)
        return self._to_output(points, layer), owner

    def _to_output(self, points: Floats, layer: RoadLayer) -> Floats:
        return points if layer.crs == self.crs else reproject(points, layer.crs, self.crs)

    @cached_property
    def _attributes(self) -> "Attributes":
        return Attributes(self.new, self.old, keeps_ids=self.own_ids is not None)

    @cached_property
    def _places(self) -> Floats:
        """Nodes on EXISTING come from its own coordinates, which a round trip would disturb."""
        anchors = self.merged.anchors
        places, is_mapped = self.merged.places.copy(), np.isfinite(anchors)
        places[~is_mapped] = reproject(places[~is_mapped], self.old.plane, self.crs)
        places[is_mapped] = self._to_output(self.old.as_given.at(anchors[is_mapped]), self.old)
        return places

    @cached_property
    def _added_m(self) -> Floats:
        return _ground_lengths(self.new, self.candidates.added.ranges)

    @cached_property
    def _mapped_m(self) -> Floats:
        return _ground_lengths(self.old, self.changes.mapped)

    @cached_property
    def _unmapped_m(self) -> Floats:
        return _ground_lengths(self.new, self.changes.unmapped)


def _ground_lengths(layer: RoadLayer, ranges: Floats) -> Floats:
    parts = (layer.as_given.cut(ranges[batch]) for batch in batches(len(ranges)))
    return np.concatenate([line_lengths(points, owner, layer.crs) for points, owner in parts])


class Attributes:
    """A row for each line of EXISTING, and then one for each line of NEW.

    Columns of the same name and kind are one column. Any other clash gets a prefix.
    """

    def __init__(self, new: RoadLayer, old: RoadLayer, *, keeps_ids: bool) -> None:
        self.first_new = len(old.ids)
        self._metres = np.concatenate([_feature_lengths(old), _feature_lengths(new)])
        taken, kept, added = set(_RESERVED), {}, {}
        theirs = {name.lower() for name in old.attributes.column_names}
        for name, column in _columns(old, {"u", "v"} if keeps_ids else set()):
            kept[unused_name(name, "existing_", taken, theirs)] = column
        for name, column in _columns(new, _GRAPH):
            if name in _TAGS and name in kept:
                kept[name], column = _alike(kept[name], column)
            is_shared = name in kept and _go_together(kept[name], column)
            added[name if is_shared else unused_name(name, "new_", taken, set())] = column
        ids = [old.ids, new.ids]
        if not _go_together(old.ids, new.ids):
            ids = [values.cast(pa.string()) for values in ids]
        tables = [pa.table({"source_id": ids[0], **kept}), pa.table({"source_id": ids[1], **added})]
        self._table = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
        names = set(self._table.column_names)
        taken_in_any_case = {name.lower() for name in names - {"speed_kph", "travel_time"}}
        self._has_speeds = bool({"travel_time", "maxspeed", "highway"} & names) and not (
            {"speed_kph", "travel_time"} & taken_in_any_case
        )
        self._directions = None
        if "oneway" in {name.lower() for name in names}:
            self._directions = np.append(old.directions(), new.directions())

    def ids(self, rows: Ints) -> pa.ChunkedArray:
        return self._table["source_id"].take(rows)

    def of_pieces(self, rows: Ints, metres: Floats) -> dict[str, pa.ChunkedArray]:
        """The columns for pieces of these rows' lines, which are `metres` long.

        A piece takes its share of what adds up along the line.
        """
        columns = dict(zip(self._table.column_names, self._table.take(rows).columns, strict=True))
        share = metres / self._metres[rows].clip(1e-9)
        for name in columns:
            if name.lower() in _PER_LENGTH and _is_number(columns[name].type):
                values = columns[name].cast(pa.float64(), safe=False).to_numpy() * share
                columns[name] = pa.array(values, from_pandas=True)
        if self._has_speeds:
            columns |= _travel(columns, metres)
        if self._directions is not None:
            columns["direction"] = pa.array(["both", "forward", "backward"]).take(
                self._directions[rows]
            )
        return columns


def _travel(columns: dict[str, Any], metres: Floats) -> dict[str, pa.Array]:
    """`speed_kph` and `travel_time` for every edge, since one without would spoil every route.

    An edge's own time comes first, and then its own speed, its `maxspeed` and its class.
    """

    def numbers(name: str) -> Floats:
        is_number = name in columns and _is_number(columns[name].type)
        return np.asarray(columns[name], float) if is_number else np.full(len(metres), np.nan)

    def by_word(name: str, convert: Any) -> Floats:
        code, words = pd.factorize(
            columns[name].to_pandas() if name in columns else metres * np.nan
        )
        values = np.array([*(convert(str(word)) for word in words), np.nan])
        return np.asarray(values[code])

    seconds, speed = numbers("travel_time"), np.full(len(metres), float(_OTHER_KPH))
    for source in (
        by_word("highway", lambda word: _ASSUMED_KPH.get(word, np.nan)),
        by_word("maxspeed", _limit_kph),
        3.6 * metres / np.where(seconds > 0, seconds, np.nan),
        numbers("speed_kph"),
    ):
        speed = np.where(source > 0, source, speed)
    found = {
        "speed_kph": speed,
        "travel_time": np.where(np.isnan(seconds), 3.6 * metres / speed, seconds),
    }
    is_free = {name: name not in columns or _is_number(columns[name].type) for name in found}
    return {name: pa.array(values) for name, values in found.items() if is_free[name]}


def _limit_kph(maxspeed: str) -> float:
    """The lowest limit in a tag such as `50`, `30 mph` or `50;70`. NaN for `none` or `DE:urban`."""
    limits = re.findall(r"(\d+(?:\.\d+)?)\s*(mph|knots)?", maxspeed.lower())
    return min((float(number) * _KPH_IN.get(unit, 1) for number, unit in limits), default=np.nan)


def _columns(layer: RoadLayer, without: set[str]) -> Iterable[tuple[str, pa.ChunkedArray]]:
    named = zip(layer.attributes.column_names, layer.attributes.columns, strict=True)
    return [(name, column) for name, column in named if name not in without]


def _alike(first: pa.ChunkedArray, second: pa.ChunkedArray) -> tuple[Any, Any]:
    """Two columns of one tag, both as text if their types differ: a map's `bridge` is "yes"."""

    def as_text(column: pa.ChunkedArray) -> Any:
        if pa.types.is_boolean(column.type):
            return pa.array(["no", "yes"]).take(column.cast(pa.int8()))
        return column.cast(pa.string())

    return (first, second) if _go_together(first, second) else (as_text(first), as_text(second))


def _feature_lengths(layer: RoadLayer) -> Floats:
    """Parts of a feature follow one another, with its id. Rows of a frame may share one too."""
    feature = pd.factorize(layer.ids.to_numpy(zero_copy_only=False), use_na_sentinel=False)[0]
    run = np.cumsum(np.diff(feature, prepend=-1) != 0)
    return np.asarray(sum_by(run, lengths(layer.lines.ranges), len(run) + 1)[run])


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _go_together(first: pa.Array, second: pa.Array) -> bool:
    """Whether one column can hold both. Long whole numbers, such as ids, do not fit in floats."""
    if not (_is_number(first.type) and _is_number(second.type)):
        return bool(first.type == second.type)
    tables = [pa.table({"values": values}) for values in (first, second)]
    try:
        pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowInvalid:
        return False
    return True
