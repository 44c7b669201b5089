"""Writing roads as OpenStreetMap data: a whole network, or edits to a file that exists."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import osmium
import pyarrow as pa
import shapely
from osmium.osm import mutable
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.crs import WGS84, near_longitude, reproject
from tiledroads.geo.vectors.osm import osm_file
from tiledroads.kernels.arrays import Floats
from tiledroads.version import VERSION

Tags = dict[str, str]

_GENERATOR = f"tiledroads {VERSION}"
_MOST_NODES = 2000  # In one way, by OpenStreetMap's rule.
_LONGEST_TEXT = 255
_COPIED = ("highway", "name", "ref", "oneway", "maxspeed", "junction", "access", "surface")
_OTHER_TAG = re.compile(r'"((?:[^"\\]|\\.)*)"=>"((?:[^"\\]|\\.)*)"')
_CONTROLS = re.compile(r"[\x00-\x1f\ufffe\uffff]")
_WORDS = {"true": "yes", "false": "no", "1": "yes", "0": "no", "1.0": "yes", "0.0": "no"}
_ONEWAY = {"forward": "yes", "backward": "-1", "both": "no"}


class Way(NamedTuple):
    nodes: list[int]
    tags: Tags


@dataclass(frozen=True)
class Edits:
    """Additions to an OpenStreetMap file. New objects have the ids -1, -2 and so on, in order."""

    nodes: list[tuple[float, float]]
    """Longitude and latitude."""
    ways: list[Way]
    insertions: dict[int, dict[tuple[int, int], list[int]]]
    """By the id of an existing way, and two nodes that follow each other in it: the new nodes
    that go between them."""

    def nodes_of(self, way: Any) -> list[int]:
        """The nodes of an existing way, with the new ones in their places."""
        old, between = [node.ref for node in way.nodes], dict(self.insertions[way.id])
        steps = pairwise(old)
        return old[:1] + [node for step in steps for node in (*between.pop(step, ()), step[1])]


def tags_of(row: Mapping[str, Any]) -> Tags:
    """The tags for a row of the layer `edges`. A speed that was only assumed is no `maxspeed`."""
    row = {key: value for key, value in row.items() if value not in (None, "") and value == value}
    pairs = _OTHER_TAG.findall(str(row.get("other_tags", "")))
    tags = {key: re.sub(r"\\(.)", r"\1", value) for key, value in pairs}
    tags |= {key: str(row[key]).removesuffix(".0") for key in _COPIED if key in row}
    # OSMnx holds the classes of several ways in a list.
    tags["highway"] = [
        *re.findall(r"\w+", tags.get("highway", row.get("fclass", ""))),
        "unclassified",
    ][0]
    for key in ("bridge", "tunnel", "oneway"):
        word = str(row.get(key, "no"))
        tags[key] = {"t": "yes", "f": "no"}.get(word.lower(), _WORDS.get(word.lower(), word))
    tags["oneway"] = _ONEWAY.get(row.get("direction", ""), tags["oneway"])
    # Routers take a motorway to be one-way, which would close one that was drawn backwards.
    is_implied = tags["highway"].startswith("motorway") or "junction" in tags
    for key in ("bridge", "tunnel", *["oneway"] * (not is_implied)):
        if tags[key] == "no":
            del tags[key]
    if re.fullmatch(r"-?[1-5](\.0)?", str(row.get("layer"))):
        tags["layer"] = str(int(float(row["layer"])))
    if "paved" in row:
        tags.setdefault("surface", "paved" if row["paved"] else "unpaved")
    if isinstance(row.get("width_m"), float | int):
        tags["est_width"] = f"{row['width_m']:.1f}".removesuffix(".0")
    return {key: _CONTROLS.sub(" ", value)[:_LONGEST_TEXT] for key, value in tags.items()}


def in_parts(nodes: list[int]) -> Iterator[list[int]]:
    """The nodes of a line, as ways that are short enough."""
    for first in range(0, len(nodes) - 1, _MOST_NODES - 1):
        yield nodes[first : first + _MOST_NODES]


def to_lon_lat(points: Floats, crs: CRS | None) -> Floats:
    if crs is None:
        raise InputError("OpenStreetMap data is in degrees, and the roads have no CRS.")
    return near_longitude(reproject(points, crs, WGS84), WGS84, 0)


def write_network(path: Path, edges: Callable[[], Iterator[pa.Table]], crs: CRS | None) -> None:
    """Write a way for each edge, as `.osm` or `.pbf`. Edges share the nodes `u` and `v`.

    Ids count from 1 and objects are in order, as routers need. `edges` yields the tables of the
    layer, and is called twice, since all nodes come before the ways.
    """
    junctions: dict[int, int] = {}
    numbers, count, way = [], 0, 0
    with _writer(path) as writer:
        for table in edges():
            if not {"u", "v"} <= set(table.column_names):
                raise InputError("Only a road network can be written as OpenStreetMap data.")
            lines = shapely.from_wkb(table["geometry"])
            sizes = shapely.get_num_coordinates(lines)
            places = to_lon_lat(shapely.get_coordinates(lines), crs).tolist()
            ends = dict(zip((sizes.cumsum() - sizes).tolist(), table["u"].to_pylist(), strict=True))
            ends |= zip((sizes.cumsum() - 1).tolist(), table["v"].to_pylist(), strict=True)
            ids = np.empty(len(places), np.int64)
            for vertex, place in enumerate(places):
                known = junctions.setdefault(ends[vertex], count + 1) if vertex in ends else None
                ids[vertex] = known or count + 1
                if ids[vertex] > count:
                    count += 1
                    writer.add_node(mutable.Node(id=count, version=1, location=tuple(place)))
            numbers.append((ids, sizes))
        for table, (ids, sizes) in zip(edges(), numbers, strict=True):
            rows = table.drop_columns("geometry").to_pylist()
            for row, nodes in zip(rows, np.split(ids, sizes.cumsum()), strict=False):
                for part in in_parts(nodes.tolist()):
                    way += 1
                    writer.add_way(mutable.Way(id=way, version=1, nodes=part, tags=tags_of(row)))


def write_change(path: Path, source: Path, edits: Edits) -> None:
    """Write the edits to `source` as an osmChange file.

    A way that gains a node keeps its id, version and tags, so its relations need no change.
    libosmium is not used, since it files every object of version 1 under `create`.
    """
    add = ElementTree.SubElement
    root = ElementTree.Element("osmChange", version="0.6", generator=_GENERATOR, upload="false")

    def add_way(parent: ElementTree.Element, way: Way, **attributes: str) -> None:
        element = add(parent, "way", attributes)
        for node in way.nodes:
            add(element, "nd", ref=str(node))
        for key, value in way.tags.items():
            add(element, "tag", k=key, v=value)

    create, modify = add(root, "create"), add(root, "modify")
    for number, (lon, lat) in enumerate(edits.nodes, 1):
        add(create, "node", id=str(-number), version="1", lat=f"{lat:.7f}", lon=f"{lon:.7f}")
    for number, way in enumerate(edits.ways, 1):
        add_way(create, way, id=str(-number), version="1")
    highways: Any = osmium.FileProcessor(osm_file(source), osmium.osm.WAY)
    for old in highways.with_filter(osmium.filter.KeyFilter("highway")):
        if old.id in edits.insertions:
            if not old.version or old.id < 0:
                raise InputError(
                    f"Way {old.id} of EXISTING has no version on the server, so it cannot be "
                    "edited. Give an extract with versions: in Overpass, use `out meta`."
                )
            changed = Way(edits.nodes_of(old), dict(old.tags))
            add_way(modify, changed, id=str(old.id), version=str(old.version))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="UTF-8", xml_declaration=True)


def write_edited(path: Path, source: Path, edits: Edits) -> None:
    """Write all of `source` with the edits made, as `.osm` or `.pbf`.

    New objects are numbered on from the file's highest ids, since routers refuse negative ones.
    """
    with _in_order(source) as ordered, _writer(path) as writer:

        def objects(kind: Any) -> Any:
            return osmium.FileProcessor(ordered, kind)

        last_node = last_way = 0
        for node in objects(osmium.osm.NODE):
            last_node = max(last_node, node.id)
            writer.add_node(node)
        for number, place in enumerate(edits.nodes, last_node + 1):
            writer.add_node(mutable.Node(id=number, version=1, location=place))

        def positive(nodes: list[int]) -> list[int]:
            return [last_node - node if node < 0 else node for node in nodes]

        for way in objects(osmium.osm.WAY):
            last_way = max(last_way, way.id)
            is_edited = way.id in edits.insertions
            writer.add_way(way.replace(nodes=positive(edits.nodes_of(way))) if is_edited else way)
        for number, (nodes, tags) in enumerate(edits.ways, last_way + 1):
            writer.add_way(mutable.Way(id=number, version=1, nodes=positive(nodes), tags=tags))
        for relation in objects(osmium.osm.RELATION):
            writer.add_relation(relation)


@contextmanager
def _in_order(source: Path) -> Iterator[Any]:
    """The file sorted by id. XML may come from Overpass in any order, and is sorted in memory."""
    if source.suffix.lower() == ".pbf":
        yield osm_file(source)
        return
    with tempfile.TemporaryDirectory() as folder:
        objects = osmium.MergeInputReader()
        kind = {".bz2": "osm.bz2", ".gz": "osm.gz"}.get(source.suffix.lower(), "osm")
        objects.add_buffer(source.read_bytes(), kind)
        with osmium.SimpleWriter(ordered := str(Path(folder, "sorted.pbf"))) as writer:
            objects.apply(writer, simplify=True)
        yield ordered


@contextmanager
def _writer(path: Path) -> Iterator[Any]:
    """JOSM warns before it uploads a file that has `upload="false"`."""
    header = osmium.io.Header()
    for key, value in {
        "generator": _GENERATOR,
        "xml_josm_upload": "false",
        "sorting": "Type_then_ID",
    }.items():
        header.set(key, value)
    try:
        with osmium.SimpleWriter(str(path), header=header, overwrite=True) as writer:
            yield writer
    except RuntimeError as error:
        raise OSError(str(error)) from error
