"""Layers that workers make in parts, and the one GeoParquet file that is spliced from such parts.

A part is the bytes of one table: in Arrow's own format, or as a small Parquet file. Splicing copies
those files' row groups without decoding them, so it costs little more than the disk does.
"""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import shapely
from pyproj import CRS

_BOUNDS = ("xmin", "ymin", "xmax", "ymax")
_MAGIC = b"PAR1"
_ROWS_IN_GROUP = 100_000

# Fields of a Parquet footer, as paths of their numbers in parquet.thrift. 4 is the row groups.
_ORDINAL = (4, 7)
_OFFSETS = {(4, 5), (4, 1, 2), (4, 1, 3, 9), (4, 1, 3, 10), (4, 1, 3, 11)}
# The types of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


@dataclass(frozen=True)
class Parts:
    """The `batches` of a `VectorLayer` whose tables are kept as bytes, from `encoded`."""

    read: Callable[[str], bytes]
    names: Sequence[str]

    def __call__(self) -> Iterator[pa.Table]:
        return (_decoded(self.read(name)) for name in self.names)

    def __reduce__(self) -> tuple[type["Parts"], tuple[Any, ...]]:
        """A pickle holds the bytes, since their temporary folder goes with the original."""
        return Parts, ({name: self.read(name) for name in self.names}.__getitem__, self.names)


def encoded(table: pa.Table, *, as_parquet: bool) -> bytes:
    """A table with WKB in its column `geometry`, as a part. Only Parquet can be spliced."""
    if as_parquet:
        return _parquet_file(_with_bounds(table))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def write_geoparquet(
    path: Path,
    batches: Callable[[], Iterator[pa.Table]],
    kind: str,
    crs: CRS | None,
    about: dict[str, Any],
) -> None:
    """Write the batches of a `VectorLayer` as one file of GeoParquet 1.1, with bounding boxes."""
    from pyarrow import parquet

    column = {
        "encoding": "WKB",
        "geometry_types": [kind],
        "crs": crs and crs.to_json_dict(),
        "covering": {"bbox": {key: ["bbox", key] for key in _BOUNDS}},
    }
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    metadata, whole = {"geo": json.dumps(geo), "tiledroads": json.dumps(about)}, None
    with path.open("wb") as file:
        file.write(_MAGIC)
        for part in _as_parquet(batches):
            if whole is None:
                schema = parquet.read_schema(pa.BufferReader(part)).with_metadata(metadata)
                whole = parquet.read_metadata(pa.BufferReader(_parquet_file(schema.empty_table())))
            end = len(part) - 8 - int.from_bytes(part[-8:-4], "little")
            footer = _moved(part[end:-8], file.tell() - len(_MAGIC), whole.num_row_groups)
            alone = _MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC
            whole.append_row_groups(parquet.read_metadata(pa.BufferReader(alone)))
            file.write(memoryview(part)[len(_MAGIC) : end])
        assert whole is not None
        whole.write_metadata_file(ending := io.BytesIO())
        file.write(ending.getbuffer()[len(_MAGIC) :])


def _as_parquet(batches: Callable[[], Iterator[pa.Table]]) -> Iterable[bytes]:
    if not isinstance(batches, Parts):
        return (encoded(table, as_parquet=True) for table in batches())
    return (
        part if part.startswith(_MAGIC) else encoded(_decoded(part), as_parquet=True)
        for part in map(batches.read, batches.names)
    )


def _decoded(part: bytes) -> pa.Table:
    if not part.startswith(_MAGIC):
        return pa.ipc.open_stream(part).read_all()
    from pyarrow import parquet

    return parquet.ParquetFile(pa.BufferReader(part)).read().drop_columns("bbox")


def _with_bounds(table: pa.Table) -> pa.Table:
    bounds = shapely.bounds(shapely.from_wkb(table["geometry"])).reshape(-1, 4).T
    return table.append_column("bbox", pa.StructArray.from_arrays(list(bounds), _BOUNDS))


def _parquet_file(table: pa.Table) -> bytes:
    """It has no page index, whose offsets `_moved` would not reach, and no empty row group."""
    from pyarrow import parquet

    sink = pa.BufferOutputStream()
    with parquet.ParquetWriter(
        sink, table.schema, compression="zstd", write_page_index=False
    ) as writer:
        if len(table):
            writer.write_table(table, row_group_size=_ROWS_IN_GROUP)
    return bytes(sink.getvalue())


def _moved(footer: bytes, distance: int, groups_before: int) -> bytes:
    """A Parquet footer whose row groups lie `distance` bytes further on, behind some others.

    PyArrow can join footers but not change their offsets. So this walks the footer, which is in
    Thrift's compact protocol, and copies all but those numbers.
    """
    source, copy = io.BytesIO(footer), bytearray()

    def take(count: int = 1) -> bytes:
        copy.extend(data := source.read(count))
        return data

    def varint(change: Callable[[int], int] = int) -> int:
        number = shift = 0
        while (byte := source.read(1)[0]) & 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        rest = number = change(number | byte << shift)
        while rest > 0x7F:
            copy.append(rest & 0x7F | 0x80)
            rest >>= 7
        copy.append(rest)
        return number

    def value(kind: int, path: tuple[int, ...]) -> None:
        if path in _OFFSETS:  # Signed numbers are stored doubled. An offset of 0 stands for none.
            varint(lambda offset: offset and offset + 2 * distance)
        elif path == _ORDINAL:
            varint(lambda ordinal: ordinal + 2 * groups_before)
        elif kind in (_I16, _I32, _I64):
            varint()
        elif kind == _STRUCT:
            field = 0
            while header := take()[0]:
                field = field + (header >> 4) if header >> 4 else varint() // 2
                if header & 15 not in (_TRUE, _FALSE):  # The header holds those itself.
                    value(header & 15, (*path, field))
        elif kind in (_LIST, _SET):
            count, item = divmod(take()[0], 16)
            for _ in range(varint() if count == 15 else count):
                value(item, path)
        else:
            take(varint() if kind == _BINARY else 8 if kind == _DOUBLE else 1)

    value(_STRUCT, ())
    return bytes(copy)
