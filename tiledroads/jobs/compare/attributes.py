"""The attributes of the merged network: the columns of both layers, and travel times."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tiledroads.assess.measured import lengths
from tiledroads.geo.vectors.layers import unused_name
from tiledroads.jobs.compare.inputs import PATHS, RoadLayer
from tiledroads.jobs.compare.stored import StoredTable
from tiledroads.kernels.arrays import Floats, Ints, sum_by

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


class _Column(NamedTuple):
    table: StoredTable
    position: int

    @property
    def type(self) -> pa.DataType:
        return self.table.schema[self.position].type


class Attributes:
    """One set of columns for the lines of both layers.

    Columns of the same name and kind are one column. Any other clash gets a prefix.
    """

    def __init__(self, new: RoadLayer, old: RoadLayer, *, keeps_ids: bool) -> None:
        """With `keeps_ids`, the `u` and `v` of EXISTING are its nodes, and so no attributes."""
        self._new = new
        taken, kept, added = set(_RESERVED), {}, {}
        theirs = {name.lower() for name in old.attributes.schema.names}
        for name, column in _columns(old, {"u", "v"} if keeps_ids else set()):
            kept[unused_name(name, "existing_", taken, theirs)] = column
        types = {name: column.type for name, column in kept.items()}
        for name, column in _columns(new, _GRAPH):
            shared = _shared_type(kept[name], column) if name in kept else None
            if name in _TAGS and name in kept:
                shared = shared or pa.string()  # A map's `bridge` is "yes", where ours is True.
            name = name if shared else unused_name(name, "new_", taken, set())
            added[name], types[name] = column, shared or column.type
        self._types, self._old_columns, self._new_columns = types, kept, added
        self._id_type = _shared_type(_Column(old.ids, 0), _Column(new.ids, 0)) or pa.string()

        in_any_case = {name.lower() for name in types.keys() - {"speed_kph", "travel_time"}}
        self._has_speeds = bool({"travel_time", "maxspeed", "highway"} & types.keys()) and not (
            {"speed_kph", "travel_time"} & in_any_case
        )
        self._has_directions = "oneway" in in_any_case
        self._per_length = [
            name for name, kind in types.items() if name.lower() in _PER_LENGTH and _is_number(kind)
        ]
        self._old_m, self._new_m = (
            _feature_lengths(layer) if self._per_length else np.empty(0) for layer in (old, new)
        )

    def ids(self, layer: RoadLayer, lines: Ints) -> pa.ChunkedArray:
        """The `source_id` of some lines of either layer."""
        return layer.ids.take(lines)[0].cast(self._id_type)

    def of_pieces(self, layer: RoadLayer, lines: Ints, metres: Floats) -> dict[str, Any]:
        """The columns for pieces of these lines of either layer, which are `metres` long.

        A piece takes its share of what adds up along the line.
        """
        is_new, rows = layer is self._new, layer.attributes.take(lines)
        own = self._new_columns if is_new else self._old_columns
        columns = {"source_id": self.ids(layer, lines)}
        for name, kind in self._types.items():
            columns[name] = (
                _as_type(rows[own[name].position], kind)
                if name in own
                else pa.nulls(len(lines), kind)
            )
        for name in self._per_length:
            share = metres / (self._new_m if is_new else self._old_m)[lines].clip(1e-9)
            values = np.asarray(columns[name].cast(pa.float64(), safe=False)) * share
            columns[name] = pa.array(values, from_pandas=True)
        if self._has_speeds:
            columns |= _travel(columns, metres)
        if self._has_directions:
            words = pa.array(["both", "forward", "backward"])
            columns["direction"] = words.take(layer.directions[lines])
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


def _columns(layer: RoadLayer, without: set[str]) -> Iterable[tuple[str, _Column]]:
    names = enumerate(layer.attributes.schema.names)
    return [(name, _Column(layer.attributes, at)) for at, name in names if name not in without]


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    if pa.types.is_boolean(column.type) and pa.types.is_string(kind):
        return pa.array(["no", "yes"]).take(column.cast(pa.int8()))
    return column.cast(kind)


def _feature_lengths(layer: RoadLayer) -> Floats:
    """For each line, the metres of its whole feature: the run of lines that have its id."""
    ids, metres = layer.ids.column(0).to_numpy(), lengths(layer.lines.ranges())
    if not (goes_on := ids[1:] == ids[:-1]).any():
        return metres
    feature = np.append(0, np.cumsum(~goes_on))
    return np.asarray(sum_by(feature, metres, feature[-1] + 1)[feature])


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _shared_type(first: _Column, second: _Column) -> pa.DataType | None:
    """The type that holds both columns, if any. Long whole numbers, such as ids, fit no float."""
    if first.type == second.type or not (_is_number(first.type) and _is_number(second.type)):
        return first.type if first.type == second.type else None
    tables = [pa.table({"values": each.table.column(each.position)}) for each in (first, second)]
    try:
        return pa.concat_tables(tables, promote_options="permissive")[0].type
    except pa.ArrowInvalid:
        return None
