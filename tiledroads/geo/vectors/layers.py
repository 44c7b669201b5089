"""Vector layers, written a batch at a time, with columns that every format can hold."""

import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import without_exclamation
from tiledroads.geo.vectors import geopackage
from tiledroads.geo.vectors.parts import write_geoparquet
from tiledroads.geo.vectors.styles import Style, to_qml

SUFFIXES = (".gpkg", ".parquet", ".geojson", ".fgb", ".shp")
OSM_SUFFIXES = (".osm", ".pbf")
TABLE_SUFFIXES = (".gpkg", ".csv")

# A spreadsheet would run text that starts so. An apostrophe before it keeps it text.
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_WKB_POINT = np.dtype([("is_little_endian", "u1"), ("kind", "<u4"), ("xy", "<f8", 2)])
_DRIVERS: dict[str, dict[str, Any]] = {
    # Later versions make older QGIS warn.
    ".gpkg": {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}},
    ".geojson": {"driver": "GeoJSON", "RFC7946": "YES", "COORDINATE_PRECISION": "8"},
    ".fgb": {"driver": "FlatGeobuf"},
    ".shp": {"driver": "ESRI Shapefile", "2GB_LIMIT": "YES"},
}


@dataclass(frozen=True)
class VectorLayer:
    """Features or table rows that are made on demand, so that they need not fit in memory."""

    kind: str | None
    """The type of geometry, such as "LineString". None for a table without geometry."""
    crs: CRS | None
    batches: Callable[[], Iterator[pa.Table]]
    """Yields at least one table. The column `geometry` holds WKB."""
    style: Style | None = None
    """How QGIS draws the layer when it opens a GeoPackage."""

    @classmethod
    def of(cls, kind: str, crs: CRS | None, geometry: Any, **columns: Any) -> Self:
        """A layer of shapely geometries, with one value for each in every column."""
        return cls(kind, crs, lambda: iter([table_of(geometry, **columns)]))

    @classmethod
    def table(cls, frame: pd.DataFrame) -> Self:
        """A table without geometry, of the columns of `frame`. Its index is left out."""
        return cls(None, None, lambda: iter([attributes_of(frame)]))

    def styled(self, style: Style) -> Self:
        return replace(self, style=style)

    def to_frame(self) -> gpd.GeoDataFrame:
        """All rows in memory. A table without geometry gives a plain DataFrame."""
        frame = pa.concat_tables(self.batches()).to_pandas()
        if self.kind is None:
            return frame
        return gpd.GeoDataFrame(frame, geometry=shapely.from_wkb(frame["geometry"]), crs=self.crs)


def table_of(geometry: Any, **columns: Any) -> pa.Table:
    """One batch of a `VectorLayer`, from shapely geometries and their columns."""
    wkb = shapely.to_wkb(np.asarray(geometry, object))
    return pa.table({**columns, "geometry": pa.array(wkb, pa.binary())})


def table_of_points(points: NDArray[Any], **columns: Any) -> pa.Table:
    """As `table_of`, but many times as fast, from (point, 2) coordinates."""
    wkb = np.ones(len(points), _WKB_POINT)
    wkb["xy"] = points
    kind = pa.binary(_WKB_POINT.itemsize)
    geometry = pa.Array.from_buffers(kind, len(wkb), [None, pa.py_buffer(wkb.view(np.uint8))])
    return pa.table({**columns, "geometry": geometry.cast(pa.binary())})


def write_layers(path: Path, layers: Mapping[str, VectorLayer], about: dict[str, Any]) -> None:
    """Write all layers to a GeoPackage, or the first to any other format.

    A GeoPackage that is already at `path` keeps its other layers. `about` says how the layers
    were made, and goes into the file's metadata where the format has any.
    """
    if path.suffix == ".gpkg":
        with geopackage.synced_once(path), geopackage.replacing_layers(path, layers):
            for name, layer in layers.items():
                _write_with_gdal(path, name, layer, about)
                if layer.style and layer.kind:
                    geopackage.set_default_style(path, name, to_qml(layer.style, layer.kind))
        return
    name, layer = next(iter(layers.items()))
    if path.suffix in OSM_SUFFIXES:
        from tiledroads.geo.vectors.osm_writer import write_network  # pyosmium is slow to import.

        write_network(path, layer.batches, layer.crs)
    elif path.suffix == ".csv":
        _write_csv(path, layer)
    elif layer.kind is None:
        raise InputError(f"The table {name} has no geometry. Write it to a .gpkg or .csv file.")
    elif path.suffix == ".parquet":
        write_geoparquet(path, layer.batches, layer.kind, layer.crs, about)
    else:
        _write_with_gdal(path, name, layer, about)


def check_crs(suffix: str, crs: CRS | None) -> None:
    """Refuse a format that cannot hold coordinates in `crs`."""
    if suffix in (".geojson", *OSM_SUFFIXES) and crs is None:
        kind = "GeoJSON" if suffix == ".geojson" else "OpenStreetMap data"
        raise InputError(f"{kind} is in degrees, and the imagery has no CRS. Write a .gpkg file.")


def _write_with_gdal(path: Path, name: str, layer: VectorLayer, about: dict[str, Any]) -> None:
    check_crs(path.suffix, layer.crs)
    options, record = dict(_DRIVERS[path.suffix]), json.dumps(about)
    if path.suffix == ".gpkg":
        options["dataset_metadata"] = geopackage.metadata_of(path) | {"tiledroads": record}
    elif path.suffix == ".geojson":
        options["FOREIGN_MEMBERS_COLLECTION"] = f'{{"tiledroads": {record}}}'
    elif path.suffix == ".fgb":
        options["DESCRIPTION"] = record
    if layer.kind:
        options |= {"geometry_name": "geometry", "geometry_type": layer.kind}
        options["crs"] = layer.crs and layer.crs.to_wkt()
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
            stream = pa.RecordBatchReader.from_batches(first.schema, batches())
            pyogrio.write_arrow(stream, path, layer=name, **options)
            _check_last_row(path, name, count, first.num_columns)
        except (DataLayerError, DataSourceError, RuntimeError) as error:
            raise OSError(str(error)) from error


def _check_last_row(path: Path, name: str, rows: int, columns: int) -> None:
    """GDAL drops the errors of its last writes, so the end of a layer is read back."""
    layer = name if path.suffix == ".gpkg" else None
    with suppress(ValueError):  # It cannot skip that far.
        _, last, _, fields = pyogrio.raw.read(
            path, layer=layer, skip_features=max(rows - 1, 0), return_fids=True
        )
        if not rows or (len(last) == 1 and len(fields) >= columns - 2):
            return
    raise OSError("its end is missing")


def _write_csv(path: Path, layer: VectorLayer) -> None:
    """For spreadsheets: Excel needs the byte order mark to read UTF-8. Geometry becomes WKT."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        for number, table in enumerate(layer.batches()):
            frame = table.to_pandas(types_mapper=pd.ArrowDtype)
            for name in frame.columns[frame.dtypes.map(pd.api.types.is_string_dtype)]:
                frame[name] = [cell(value) for value in table[name].to_pylist()]
            if layer.kind:
                frame["geometry"] = shapely.to_wkt(shapely.from_wkb(table["geometry"]), 8)
            frame = frame.rename(columns=cell)
            frame.to_csv(file, header=not number, index=False, lineterminator="\r\n")


def attributes_of(frame: pd.DataFrame) -> pa.Table:
    """The columns other than geometry, in types that every format can store."""
    plain = [(str(key), column) for key, column in frame.items() if not _is_geometry(column)]
    return pa.table([storable(column) for _, column in plain], [key for key, _ in plain])


def unused_name(name: str, prefix: str, taken: set[str], spoken_for: set[str]) -> str:
    """`name`, with `prefix` put before it until it is free. The result is added to `taken`.

    A changed name also avoids `spoken_for`. Both sets are in lower case, since a GeoPackage's
    column names ignore case.
    """
    free = name or prefix
    while free.lower() in taken or (free != name and free.lower() in spoken_for):
        free = prefix + free
    taken.add(free.lower())
    return free


def _is_geometry(column: pd.Series) -> bool:
    return isinstance(column.dtype, gpd.array.GeometryDtype)


def storable(column: pd.Series) -> pa.Array:
    """The column as an Arrow array: of text, if a GeoPackage has no type for its values."""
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
