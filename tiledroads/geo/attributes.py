"""The columns of a user's layer, in a form that every output can hold."""

from collections.abc import Iterable
from typing import Any

import geopandas as gpd
import pandas as pd
import pyarrow as pa


def attributes_of(frame: gpd.GeoDataFrame) -> pa.Table:
    plain = [(str(key), column) for key, column in frame.items() if not _is_geometry(column)]
    return pa.table([storable(column) for _, column in plain], [key for key, _ in plain])


def unused_name(name: str, prefix: str, taken: set[str], spoken_for: set[str]) -> str:
    """A GeoPackage's column names ignore case."""
    free = name or prefix
    while free.lower() in taken or (free != name and free.lower() in spoken_for):
        free = prefix + free
    taken.add(free.lower())
    return free


def _is_geometry(column: pd.Series) -> bool:
    return isinstance(column.dtype, gpd.array.GeometryDtype)


def storable(column: pd.Series) -> pa.Array:
    """As text, if a GeoPackage has no type for it."""
    try:
        array = pa.table([pa.array(column)], ["_"])[0].combine_chunks()
    except (pa.ArrowException, OverflowError):
        return _as_text(column.astype(object).where(column.notna(), None))
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        return _in_utf8(array.cast(pa.string()))
    kinds = ("integer", "floating", "boolean", "binary", "timestamp", "date", "decimal")
    is_plain = any(getattr(pa.types, f"is_{kind}")(array.type) for kind in kinds)
    return array if is_plain else _as_text(array.tolist())


def _as_text(values: Iterable[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _in_utf8(text: pa.Array) -> pa.Array:
    """A Shapefile that declares no encoding is passed on as it is, and is mostly from Windows."""
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        values = text.cast(pa.binary()).tolist()
        return _as_text(raw if raw is None else raw.decode("cp1252", "replace") for raw in values)
    return text
