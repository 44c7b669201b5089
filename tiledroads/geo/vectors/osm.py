"""Reading the highways of an OpenStreetMap file, with the ids of their nodes."""

import logging
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import osmium
import pandas as pd
import shapely

from tiledroads.errors import InputError
from tiledroads.geo.crs import WGS84
from tiledroads.kernels.arrays import Floats, Ints

UNITS_PER_DEGREE = 10**7
"""OpenStreetMap stores positions as whole numbers."""

_NOT_BUILT = {"", "no", "proposed", "planned", "construction", "abandoned", "razed"}
_TAG_COLUMNS = ("name", "highway", "bridge", "tunnel", "layer", "oneway", "maxspeed", "junction")
_NO_POSITION = 2**31 - 1
_WHOLE_WORLD = 2000  # Square degrees. A larger box says nothing, and fits on no plane.

_log = logging.getLogger(__name__)


class Highways(NamedTuple):
    lines: gpd.GeoDataFrame
    """In WGS 84, indexed by way id. A way that lacks some nodes has a row for each whole part."""
    node_ids: Ints
    """The id of every vertex of those lines, in order."""
    bounds: shapely.Geometry | None
    """The box in degrees that the file says it covers."""
    elsewhere: Floats
    """The longitude and latitude of the ways that were outside the area, to about a kilometre."""


def read_highways(path: Path, name: object, area: shapely.Geometry | None = None) -> Highways:
    """The ways with a `highway` tag, except areas and roads that are not built.

    `name` is what messages call the file. With `area`, a polygon in degrees, only the ways that
    reach it are kept in memory.
    """
    shapely.prepare(area)
    ids, tags, sizes, numbers = [], [], [], array("q")
    elsewhere: set[tuple[float, float]] = set()
    with reading(name):
        with osmium.io.Reader(osm_file(path), osmium.osm.NOTHING) as reader:
            header = reader.header()
        deleted = _deleted_in_editor(path) if header.get("generator") == "JOSM" else set()
        for way in _highways_with_positions(path):
            is_road = way.tags["highway"] not in _NOT_BUILT and way.tags.get("area") != "yes"
            if not is_road or way.id in deleted:
                continue
            if area is not None and not _may_reach(way, area):
                elsewhere.add((round(way.nodes[0].lon, 2), round(way.nodes[0].lat, 2)))
                continue
            ids.append(way.id)
            tags.append(_columns(dict(way.tags)))
            sizes.append(len(way.nodes))
            for node in way.nodes:
                numbers.extend((node.ref, node.x, node.y))
        vertices = np.array(numbers, np.int64).reshape(-1, 3)
        _place_unsaved_nodes(path, vertices)

    way_of = np.repeat(np.arange(len(ids)), sizes)
    is_placed = vertices[:, 1] != _NO_POSITION
    if len(vertices) and not is_placed.any():
        raise InputError(
            f"{name} has ways but not their nodes. Export it again with them: in Overpass, end "
            "the query with `(._;>;); out meta;`."
        )
    if not is_placed.all():
        _log.warning(
            f"{name} lacks some nodes of {len(np.unique(way_of[~is_placed])):,} highway(s), as a "
            "clipped extract does. Their other parts are read."
        )
    part = np.cumsum(~is_placed | (np.diff(way_of, prepend=-1) != 0))
    is_kept = is_placed & (np.bincount(part, is_placed)[part] > 1)
    _, first, part = np.unique(part[is_kept], return_index=True, return_inverse=True)
    degrees = vertices[is_kept, 1:] / UNITS_PER_DEGREE
    table = pd.DataFrame(tags, np.array(ids, np.int64), [*_TAG_COLUMNS, "other_tags"], "string")
    table.insert(0, "osm_id", table.index.astype("string"))
    lines = shapely.linestrings(degrees, indices=part) if len(part) else []
    frame = gpd.GeoDataFrame(table.iloc[way_of[is_kept][first]], geometry=lines, crs=WGS84)
    box, bounds = header.box(), None
    if box.valid() and 0 < box.size() < _WHOLE_WORLD:
        low, high = box.bottom_left, box.top_right
        bounds = shapely.box(low.lon, low.lat, high.lon, high.lat)
    return Highways(frame, vertices[is_kept, 0], bounds, np.reshape(sorted(elsewhere), (-1, 2)))


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn libosmium's errors into one that names the file."""
    try:
        yield
    except (RuntimeError, ValueError, ElementTree.ParseError) as error:
        raise InputError(
            f"Cannot read {name} as OpenStreetMap data: {error}. It may be cut short: fetch it "
            "again."
        ) from None


def osm_file(path: Path) -> Any:
    """The file with its format spelt out, since libosmium knows only lower-case suffixes."""
    formats = {".pbf": "pbf", ".bz2": "osm.bz2", ".gz": "osm.gz"}
    return osmium.io.File(str(path), formats.get(path.suffix.lower(), "osm"))


def has_positions_on_ways(path: Path) -> bool:
    """Whether ways carry their own positions, as after Overpass's `out geom`."""
    ways: Any = osmium.FileProcessor(osm_file(path), osmium.osm.WAY)
    return next((any(node.location.valid() for node in way.nodes) for way in ways), False)


def _highways_with_positions(path: Path) -> Iterator[Any]:
    """Nodes are indexed in a pass of their own, since Overpass lists them after the ways."""
    ways = osmium.FileProcessor(osm_file(path), osmium.osm.WAY)
    ways.with_filter(osmium.filter.KeyFilter("highway"))
    if has_positions_on_ways(path):
        yield from ways
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        index = osmium.index.create_map(f"sparse_file_array,{Path(folder, 'nodes')}")
        positions = osmium.NodeLocationsForWays(index)
        positions.ignore_errors()
        with osmium.io.Reader(osm_file(path), osmium.osm.NODE) as nodes:
            osmium.apply(nodes, positions)
        yield from ways.with_filter(positions)


def _may_reach(way: Any, area: shapely.Geometry) -> bool:
    with suppress(osmium.InvalidLocationError, RuntimeError):  # Some of its nodes are missing.
        line = osmium.geom.WKBFactory().create_linestring(way)
        return bool(area.intersects(shapely.from_wkb(line)))
    return True


def _place_unsaved_nodes(path: Path, vertices: Ints) -> None:
    """Fill in the (id, x, y) rows with the negative ids of an editor, which the index skips."""
    rows = np.flatnonzero((vertices[:, 0] < 0) & (vertices[:, 1] == _NO_POSITION))
    if len(rows):
        nodes: Any = osmium.FileProcessor(osm_file(path), osmium.osm.NODE)
        places = {node.id: (node.location.x, node.location.y) for node in nodes if node.id < 0}
        nowhere = _NO_POSITION, _NO_POSITION
        vertices[rows, 1:] = [places.get(node, nowhere) for node in vertices[rows, 0].tolist()]


def _deleted_in_editor(path: Path) -> set[int]:
    """JOSM keeps deleted ways in its files, with a mark that libosmium does not read."""
    if path.suffix.lower() != ".osm":
        return set()
    ways = ElementTree.parse(path).iterfind("way[@action='delete']")
    return {int(way.attrib["id"]) for way in ways}


def _columns(tags: dict[str, str]) -> list[str | None]:
    """The common tags, and then all but `name` and `highway` in GDAL's `other_tags` form."""

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    others = [f"{quoted(k)}=>{quoted(v)}" for k, v in tags.items() if k not in _TAG_COLUMNS[:2]]
    return [*map(tags.get, _TAG_COLUMNS), ",".join(others) or None]
