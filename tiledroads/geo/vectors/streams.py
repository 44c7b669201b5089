"""Layers of lines as plain arrays, a batch at a time, so that a large one is never held whole."""

import json
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from tiledroads.geo.vectors.completeness import check_whole_layer, check_whole_reply
from tiledroads.geo.vectors.formats import file_and_layer, layer_names, local_copy
from tiledroads.geo.vectors.layers import attributes_of, storable
from tiledroads.kernels.arrays import Floats, Ints

_STREAMED_BY_GDAL = (".gpkg", ".fgb", ".shp", ".geojson", ".geojsonl")
_WKB_HEADER = np.dtype([("byte_order", "u1"), ("kind", "<u4"), ("vertices", "<u4")])
_LITTLE_ENDIAN, _LINESTRING = 1, 2
_VERTEX_BYTES = 16


class LineBatch(NamedTuple):
    """Single lines, each with a row of attributes."""

    points: Floats
    """(vertex, 2) x and y."""
    line: Ints
    """The line of each vertex, from 0 up."""
    attributes: pa.Table
    ids: pa.Array
    """The id of each line's feature."""
    crs: CRS | None


class NotStreamableError(Exception):
    """The layer needs the checks and repairs of `read_roads`, which reads it whole."""


def batches_of_frame(lines: gpd.GeoDataFrame, size: int) -> Iterator[LineBatch]:
    """What `read_roads` gives, `size` lines at a time. There is at least one batch."""
    attributes, ids = attributes_of(lines), storable(pd.Series(lines.index.to_flat_index()))
    shapes = lines.geometry.to_numpy()
    for start in range(0, max(len(lines), 1), size):
        rows = slice(start, start + size)
        points, line = shapely.get_coordinates(shapes[rows], return_index=True)
        taken = np.arange(start, start + len(shapes[rows]))  # A slice would pickle the whole table.
        yield LineBatch(points, line, _rows(attributes, taken), ids.take(taken), lines.crs)


def batches_of_tables(
    tables: Iterable[pa.Table], crs: CRS | None, geometry: str = "geometry", ids: str | None = None
) -> Iterator[LineBatch]:
    """Tables with lines as WKB in the column `geometry`. Without `ids`, rows count from 0."""
    first_row = 0
    for table in tables:
        table.validate(full=True)
        points, line, row = _lines_from_wkb(table[geometry].combine_chunks())
        own_ids = table[ids].combine_chunks().take(row) if ids else pa.array(first_row + row)
        others = table.drop_columns([geometry, ids] if ids else geometry).take(row)
        attributes = attributes_of(others.to_pandas(types_mapper=pd.ArrowDtype))
        yield LineBatch(points, line, attributes, own_ids, crs)
        first_row += len(table)


def batches_of_file(name: str, size: int) -> Iterator[LineBatch]:
    """The lines of a sound local file with one layer of roads, `size` features at a time.

    Any other file raises `NotStreamableError`, which may be after some batches.
    """
    file = file_and_layer(name)[0]
    suffix = Path(file).suffix.lower()
    if "://" in file or suffix not in (*_STREAMED_BY_GDAL, ".parquet"):
        raise NotStreamableError
    try:
        with local_copy(file) as path:
            is_parquet = suffix == ".parquet"
            yield from _from_parquet(path, size) if is_parquet else _from_gdal(name, path, size)
    except (
        DataLayerError,
        DataSourceError,
        OSError,
        KeyError,
        NotImplementedError,
        UnicodeError,
        pa.ArrowException,
        shapely.errors.ShapelyError,
    ) as error:
        raise NotStreamableError from error


def lines_to_wkb(points: Floats, line: Ints) -> pa.Array:
    """A WKB LineString for each line. It is several times as fast as by way of Shapely."""
    sizes = np.bincount(line)
    header = np.empty(len(sizes), _WKB_HEADER)
    header["byte_order"], header["kind"], header["vertices"] = _LITTLE_ENDIAN, _LINESTRING, sizes
    offsets = np.append(0, (_WKB_HEADER.itemsize + _VERTEX_BYTES * sizes).cumsum())
    data, is_header = np.empty(offsets[-1], np.uint8), _header_mask(offsets)
    data[is_header] = header.view(np.uint8)
    data[~is_header] = np.ascontiguousarray(points, "<f8").ravel().view(np.uint8)
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(sizes), buffers)


def _from_gdal(name: str, path: Path, size: int) -> Iterator[LineBatch]:
    check_whole_reply(name, path)
    names, asked = layer_names(path), file_and_layer(name)[1]
    layer = asked or (names[0] if len(names) == 1 else "edges")
    features = 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Measured")  # Its M values are dropped.
        expected = pyogrio.read_info(path, layer=layer, force_feature_count=True)["features"]
    with pyogrio.open_arrow(
        path, layer=layer, return_fids=True, use_pyarrow=True, batch_size=size
    ) as (about, reader):
        crs = about["crs"] and CRS(about["crs"])
        geometry, columns = about["geometry_name"] or "wkb_geometry", reader.schema.names
        if not crs or crs.name.lower().startswith("undefined") or len(set(columns)) < len(columns):
            raise NotStreamableError
        for batch in reader:
            features += len(batch)
            yield from batches_of_tables([pa.table(batch)], crs, geometry, columns[0])
    if not 0 < features == expected:  # GDAL's Arrow stream ends in silence where a file is damaged.
        raise NotStreamableError
    check_whole_layer(name, path, layer, features)


def _from_parquet(path: Path, size: int) -> Iterator[LineBatch]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        metadata = file.schema_arrow.metadata or {}
        about, of_pandas = json.loads(metadata[b"geo"]), json.loads(metadata.get(b"pandas", "{}"))
        column = about["columns"][geometry := about["primary_column"]]
        has_own_index = any(
            isinstance(index, str) or (index["start"], index["step"]) != (0, 1)
            for index in of_pandas.get("index_columns", [])
        )
        is_plain = column["encoding"] == "WKB" and len(about["columns"]) == 1
        if has_own_index or not is_plain or not file.metadata.num_rows:
            raise NotStreamableError
        crs = column.get("crs", "OGC:CRS84")
        boxes = column.get("covering", {}).get("bbox", {}).get("xmin", [])[:1]
        names = [name for name in file.schema_arrow.names if name not in boxes]
        tables = map(pa.table, file.iter_batches(size, columns=names, use_threads=False))
        yield from batches_of_tables(tables, crs and CRS(crs), geometry)


def _lines_from_wkb(wkb: pa.Array) -> tuple[Floats, Ints, Ints]:
    """The (vertex, 2) points of the single lines, the line of each, and the row of each line."""
    wkb = (wkb.storage if isinstance(wkb, pa.ExtensionArray) else wkb).cast(pa.large_binary())
    if wkb.null_count:  # GDAL's Arrow stream gives a damaged shape as none.
        raise NotStreamableError
    offsets = np.frombuffer(wkb.buffers()[1], np.int64, len(wkb) + 1, 8 * wkb.offset)
    if len(wkb) and (np.diff(offsets) > _WKB_HEADER.itemsize + _VERTEX_BYTES).all():
        data = np.frombuffer(wkb.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
        is_header = _header_mask(offsets - offsets[0])
        header = data[is_header].view(_WKB_HEADER)
        sizes = header["vertices"].astype(np.int64)
        is_flat_line = (header["byte_order"] == _LITTLE_ENDIAN) & (header["kind"] == _LINESTRING)
        if (is_flat_line & (np.diff(offsets) == header.itemsize + _VERTEX_BYTES * sizes)).all():
            row = np.arange(len(wkb))
            return data[~is_header].view("<f8").reshape(-1, 2), row.repeat(sizes), row
    parts, row = shapely.get_parts(shapely.from_wkb(wkb), return_index=True)
    if (shapely.get_type_id(parts) != shapely.GeometryType.LINESTRING).any():
        raise NotStreamableError
    is_line = ~shapely.is_empty(parts)
    points, line = shapely.get_coordinates(parts[is_line], return_index=True)
    return points, line, row[is_line]


def _header_mask(offsets: Ints) -> np.ndarray:
    """Which bytes are headers, in WKB lines that start at `offsets` and end at the last."""
    is_header = np.zeros(offsets[-1], bool)
    is_header[offsets[:-1, None] + np.arange(_WKB_HEADER.itemsize)] = True
    return is_header


def _rows(table: pa.Table, rows: Ints) -> pa.Table:
    return table.take(rows) if table.num_columns else table
