"""Putting the attributes of both layers in one table."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from tiledroads.geo.vectors.layers import unused_name
from tiledroads.jobs.compare.inputs import Layer
from tiledroads.jobs.compare.strings import lengths
from tiledroads.jobs.roads import speeds
from tiledroads.kernels.arrays import Floats, Ints, sum_by

_ASSUMED_KPH = {highway: kph for _, highway, kph in speeds.DEFAULT} | {"motorway": 100, "trunk": 80}
_GRAPH = {"u", "v", "key", "length_m", "component"}
_RESERVED = _GRAPH | {"status", "source_id", "rank", "priority", "links", "connects_m"}
_RESERVED |= {"fid", "geometry", "geom"}  # A GeoPackage's own.
_PER_LENGTH = ("travel_time", "travel_tim", "bridged_m", "length")  # A Shapefile cuts names.


class Attributes:
    """A row for each line of EXISTING, and then one for each line of NEW.

    Columns of the same name and kind are one column. Any other clash gets a prefix.
    """

    def __init__(self, new: Layer, old: Layer, *, keeps_ids: bool) -> None:
        self.first_new = len(old.ids)
        self._metres = np.concatenate([_feature_lengths(old), _feature_lengths(new)])
        taken, kept, added = set(_RESERVED), {}, {}
        theirs = {name.lower() for name in old.attributes.column_names}
        for name, column in _columns(old, {"u", "v"} if keeps_ids else set()):
            kept[unused_name(name, "existing_", taken, theirs)] = column
        for name, column in _columns(new, _GRAPH):
            is_shared = name in kept and _go_together(kept[name], column)
            added[name if is_shared else unused_name(name, "new_", taken, set())] = column
        ids = [old.ids, new.ids]
        if not _go_together(old.ids, new.ids):
            ids = [values.cast(pa.string()) for values in ids]
        tables = [pa.table({"source_id": ids[0], **kept}), pa.table({"source_id": ids[1], **added})]
        self._table = pa.concat_tables(tables, promote_options="permissive").combine_chunks()

    def ids(self, rows: Ints) -> pa.ChunkedArray:
        return self._table["source_id"].take(rows)

    def of_pieces(self, rows: Ints, metres: Floats) -> dict[str, pa.ChunkedArray]:
        """A piece of a line takes its share of what adds up along the line."""
        columns = dict(zip(self._table.column_names, self._table.take(rows).columns, strict=True))
        share = metres / self._metres[rows].clip(1e-9)
        for name in columns:
            if name.lower() in _PER_LENGTH and _is_number(columns[name].type):
                values = columns[name].cast(pa.float64(), safe=False).to_numpy() * share
                columns[name] = pa.array(values, from_pandas=True)
        if "travel_time" in columns and _is_number(columns["travel_time"].type):
            # One edge without a time would spoil every route.
            classes = columns["highway"].to_pandas() if "highway" in columns else pd.Series(rows)
            speed = classes.map(_ASSUMED_KPH).fillna(_ASSUMED_KPH["residential"]).to_numpy(float)
            known = np.asarray(columns["travel_time"], float)
            columns["travel_time"] = pa.array(
                np.where(np.isnan(known), 3.6 * metres / speed, known)
            )
        return columns


def _columns(layer: Layer, without: set[str]) -> Iterable[tuple[str, pa.ChunkedArray]]:
    named = zip(layer.attributes.column_names, layer.attributes.columns, strict=True)
    return [(name, column) for name, column in named if name not in without]


def _feature_lengths(layer: Layer) -> Floats:
    """Parts of a feature follow one another, with its id. Rows of a frame may share one too."""
    feature = pd.factorize(layer.ids.to_numpy(zero_copy_only=False), use_na_sentinel=False)[0]
    run = np.cumsum(np.diff(feature, prepend=-1) != 0)
    return np.asarray(sum_by(run, lengths(layer.strings.ranges), len(run) + 1)[run])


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
