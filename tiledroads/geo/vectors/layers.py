"""Vector layers, written a batch at a time, with columns that every format can hold."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import without_exclamation

SUFFIXES = (".gpkg", ".parquet", ".geojson", ".fgb", ".shp")

_BOUNDS = ("xmin", "ymin", "xmax", "ymax")
_DRIVERS: dict[str, dict[str, Any]] = {
    # Later versions make older QGIS warn.
    ".gpkg": {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}},
    ".geojson": {"driver": "GeoJSON", "RFC7946": "YES", "COORDINATE_PRECISION": "8"},
    ".fgb": {"driver": "FlatGeobuf"},
    ".shp": {"driver": "ESRI Shapefile", "2GB_LIMIT": "YES"},
}


@dataclass(frozen=True)
class VectorLayer:
    kind: str
    """The type of geometry, which an empty layer could not tell."""
    crs: CRS | None
    batches: Callable[[], Iterator[pa.Table]]
    """At least one table, each with its geometry as WKB."""

    @classmethod
    def of(cls, kind: str, crs: CRS | None, geometry: Any, **columns: Any) -> Self:
        return cls(kind, crs, lambda: iter([table_of(geometry, **columns)]))

    def to_frame(self) -> gpd.GeoDataFrame:
        frame = pa.concat_tables(self.batches()).to_pandas()
        return gpd.GeoDataFrame(frame, geometry=shapely.from_wkb(frame["geometry"]), crs=self.crs)


def table_of(geometry: Any, **columns: Any) -> pa.Table:
    wkb = shapely.to_wkb(np.asarray(geometry, object))
    return pa.table({**columns, "geometry": pa.array(wkb, pa.binary())})


def write_layers(path: Path, layers: Mapping[str, VectorLayer], about: dict[str, Any]) -> None:
    """All layers to a GeoPackage, and the first to any other format. `about` is kept with it."""
    if path.suffix != ".gpkg":
        layers = dict([next(iter(layers.items()))])
    for name, layer in layers.items():
        if path.suffix == ".parquet":
            _write_parquet(path, layer, about)
        else:
            _write_with_gdal(path, name, layer, about)


def check_crs(suffix: str, crs: CRS | None) -> None:
    if suffix == ".geojson" and crs is None:
        raise InputError("GeoJSON is in degrees, and the imagery has no CRS. Write a .gpkg file.")


def _write_with_gdal(path: Path, name: str, layer: VectorLayer, about: dict[str, Any]) -> None:
    check_crs(path.suffix, layer.crs)
    options, record = dict(_DRIVERS[path.suffix]), json.dumps(about)
    if path.suffix == ".gpkg":
        options["dataset_metadata"] = {"tiledroads": record}
    elif path.suffix == ".geojson":
        options["FOREIGN_MEMBERS_COLLECTION"] = f'{{"tiledroads": {record}}}'
    elif path.suffix == ".fgb":
        options["DESCRIPTION"] = record
    tables = layer.batches()
    first = next(tables)
    count = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal count
        for table in chain([first], tables):
            count += len(table)
            yield from table.to_batches(65_536)

    with warnings.catch_warnings(), without_exclamation(path) as path:
        warnings.filterwarnings("ignore", "'crs' was not provided|Normalized/laundered")
        try:
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(first.schema, batches()),
                path,
                layer=name,
                geometry_name="geometry",
                geometry_type=layer.kind,
                crs=layer.crs and layer.crs.to_wkt(),
                **options,
            )
            # GDAL drops the errors of its last writes.
            *_, last, fields = pyogrio.raw.read(
                path,
                layer=name if path.suffix == ".gpkg" else None,
                skip_features=max(count - 1, 0),
            )
            if count and (len(last) != 1 or len(fields) < first.num_columns - 2):
                raise OSError("its end is missing")
        except (DataLayerError, DataSourceError, RuntimeError) as error:
            raise OSError(str(error)) from error


def _write_parquet(path: Path, layer: VectorLayer, about: dict[str, Any]) -> None:
    """GeoParquet 1.1. GeoPandas would need the whole layer in memory."""
    from pyarrow import parquet

    def with_bounds(table: pa.Table) -> pa.Table:
        bounds = shapely.bounds(shapely.from_wkb(table["geometry"])).reshape(-1, 4).T
        return table.append_column("bbox", pa.StructArray.from_arrays(list(bounds), _BOUNDS))

    column = {
        "encoding": "WKB",
        "geometry_types": [layer.kind],
        "crs": layer.crs and layer.crs.to_json_dict(),
        "covering": {"bbox": {key: ["bbox", key] for key in _BOUNDS}},
    }
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    tables = map(with_bounds, layer.batches())
    first = next(tables)
    schema = first.schema.with_metadata({"geo": json.dumps(geo), "tiledroads": json.dumps(about)})
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table, row_group_size=100_000)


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
