"""Refusing vector files that hold only part of their data, where GDAL would read on in silence."""

import re
import struct
from pathlib import Path

import pyogrio

from tiledroads.errors import InputError

_ENDS_BYTES = 2**16
_JSON_SUFFIXES = {"", ".json", ".geojson", ".geojsonl", ".geojsons", ".jsonl", ".ndjson"}
# How ArcGIS, OGC API Features and WFS say that there is another page.
_NEXT_PAGE = re.compile(
    rb'"exceededTransferLimit"\s*:\s*true|"rel"\s*:\s*"next"|FeatureCollection\s[^>]*\snext="'
)
_COUNTS = [re.compile(rb'number%b"?\s*[:=]\s*"?(\d+)' % word) for word in (b"Returned", b"Matched")]


def check_whole_reply(name: object, path: Path) -> None:
    """Refuse one page of a web service's answer, and an Overpass query that stopped early."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        text = file.read(_ENDS_BYTES)
        file.seek(max(path.stat().st_size - _ENDS_BYTES, len(text)))
        text += file.read()
    if not text.lstrip(b"\xef\xbb\xbf \r\n\t").startswith((b"{", b"<")):
        return
    returned, matched = (pattern.search(text) for pattern in _COUNTS)
    if _NEXT_PAGE.search(text) or (returned and matched and int(returned[1]) < int(matched[1])):
        raise InputError(
            f"{name} is only the first page of a service's features: the server limits each "
            "reply. Save the whole layer, as with `ogr2ogr all.gpkg URL`, and give that file."
        )
    if re.search(rb"<remark>\s*runtime error", text):
        raise InputError(
            f"{name} is incomplete: Overpass ran out of time or memory. Ask for a smaller area."
        )


def check_whole_layer(name: object, path: Path, layer: str, features: int) -> None:
    """Refuse a Shapefile or a file of GeoJSON lines that is cut short. `features` were read."""
    if path.is_dir() or path.suffix.lower() == ".shp":
        folder = path if path.is_dir() else path.parent
        for part in (part for part in folder.iterdir() if part.stem == layer and part.is_file()):
            if part.stat().st_size < _declared_size(part):
                raise cut_short(name, f"its {part.suffix} file is shorter than its header says")
    elif path.suffix.lower() in _JSON_SUFFIXES and _is_geojson_lines(path):
        with path.open("rb") as file:
            starts = [line[:1] for line in file if line.strip()]
        if features < (records := starts.count(b"\x1e") or len(starts)):
            raise cut_short(name, f"only {features:,} of its {records:,} lines are whole")


def cut_short(name: object, sign: str) -> InputError:
    return InputError(f"{name} is cut short or damaged: {sign}. Copy or download it again.")


def _is_geojson_lines(path: Path) -> bool:
    return bool(pyogrio.read_info(path, layer=0)["driver"] == "GeoJSONSeq")


def _declared_size(part: Path) -> int:
    """The bytes that the header of a `.shp` or `.dbf` file promises; 0 for any other file."""
    with part.open("rb") as file:
        header = file.read(32)
    if part.suffix.lower() not in (".shp", ".dbf"):
        return 0
    if len(header) < 32:
        return 32
    if part.suffix.lower() == ".shp":
        return 2 * int.from_bytes(header[24:28], "big")
    records, header_bytes, record_bytes = struct.unpack("<IHH", header[4:12])
    return int(header_bytes + records * record_bytes)
