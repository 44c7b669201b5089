"""The two road layers: read, put on one plane in metres, and noded."""

import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyproj import CRS

from tiledroads.assess.measured import MeasuredLines
from tiledroads.assess.noding import TOUCH_M, Edges, between_vertices, junction_vertices, node_lines
from tiledroads.assess.plane import crs_of_each
from tiledroads.geo.crs import WGS84, local_plane, reproject
from tiledroads.geo.vectors.completeness import check_whole_reply
from tiledroads.geo.vectors.formats import file_and_layer, is_osm, local_copy
from tiledroads.geo.vectors.layers import attributes_of, storable
from tiledroads.geo.vectors.osm import Highways, read_highways
from tiledroads.geo.vectors.shapes import (
    Vector,
    assumed_crs,
    read_coverage,
    read_roads,
    read_shapes,
)
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm

PATHS = {"footway", "path", "cycleway", "bridleway", "steps", "pedestrian", "corridor", "platform"}
"""The values of `highway` that are not for cars."""

_NO = {"", "no", "n", "false", "f", "0", "0.0", "none", "nan", "<na>"}
_ONEWAY = dict.fromkeys(["yes", "y", "true", "t", "1", "ft"], 1) | {"-1": 2, "reverse": 2, "tf": 2}
_READ_BEYOND_M = 2000.0


class OsmFile(NamedTuple):
    """Where a layer came from, if that was OpenStreetMap data."""

    name: str
    digest: str
    """The SHA-256 of the whole file."""
    node_ids: Ints
    """The id of each vertex of the layer; all 0 if the file gives none."""
    elsewhere: Floats
    """Some points on the roads that were not read, in the plane."""


@dataclass(frozen=True)
class RoadLayer:
    """Single lines, each with the attributes of its feature."""

    crs: CRS | None
    plane: CRS | None
    lines: MeasuredLines
    """In `plane`."""
    as_given: MeasuredLines
    """The same measures, at the coordinates of `crs`."""
    attributes: pa.Table
    ids: pa.Array
    """The id of each line's feature."""
    coverage: Any
    """The polygon, in `plane`, that the layer says it covers. None if it does not say."""
    osm: OsmFile | None

    def numbers(self, name: str, default: float) -> Floats:
        """A column's value for each line, with `default` where there is no number."""
        values = pd.to_numeric(self._column(name), errors="coerce").to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, default)

    def is_tagged(self, name: str) -> Bools:
        """Which lines have anything in this column but a blank or a word for no."""
        code, values = pd.factorize(self._column(name))
        says_yes = [str(value).strip().lower() not in _NO for value in values]
        return np.isin(code, np.flatnonzero(says_yes))

    @cached_property
    def is_motorway(self) -> Bools:
        return self._is_of_class({"motorway"})

    @cached_property
    def is_path(self) -> Bools:
        return self._is_of_class(PATHS)

    @cached_property
    def levels(self) -> Ints:
        """For each line: 0 on the ground, more on a bridge, and less in a tunnel."""
        tagged = self.is_tagged("bridge").astype(int) - self.is_tagged("tunnel")
        layer = self.numbers("layer", 0)
        # In CAD data the column of that name holds anything.
        is_level = (layer != 0) & (abs(layer) <= 5) & ((tagged != 0) | self.is_tagged("highway"))
        return np.where(is_level, layer, tagged).astype(np.int8)

    def directions(self) -> Ints:
        """How each line may be driven: 0 both ways, 1 only as drawn, 2 only the other way."""
        code, values = pd.factorize(self._column("oneway"))
        words = [str(value).strip().lower().removesuffix(".0") for value in values]
        meaning = _ONEWAY | ({"f": 1, "t": 2} if "b" in words else {})  # As Geofabrik spells them.
        tagged = np.array([*(meaning.get(word, 0) for word in words), 0], np.int8)[code]
        if self.osm is None:
            return np.asarray(tagged)
        is_round = self._column("junction").isin(["roundabout", "circular"]).to_numpy()
        return np.where((code < 0) & (self.is_motorway | is_round), 1, tagged)

    def texts(self, name: str, lines: Ints) -> list[str]:
        """A column's value for some lines, with "" for a blank."""
        return ["" if pd.isna(value) else str(value) for value in self._column(name).iloc[lines]]

    def _is_of_class(self, classes: set[str]) -> Bools:
        """Geofabrik's Shapefiles call the column `fclass`, and OSMnx may hold a list in it."""
        highway = self._column("highway")
        code, values = pd.factorize(highway if highway.notna().any() else self._column("fclass"))
        words = [set(re.findall(r"\w+", str(value).lower())) for value in values]
        return np.isin(code, np.flatnonzero([bool(each) and each <= classes for each in words]))

    def _column(self, name: str) -> pd.Series:
        found = [i for i, key in enumerate(self.attributes.column_names) if key.lower() == name]
        if not found:
            return pd.Series(np.nan, range(len(self.ids)))
        return self.attributes[found[0]].to_pandas()


def read_both(
    new: RoadNetwork | Vector, existing: RoadNetwork | Vector, *, only_near: bool
) -> tuple[RoadLayer, RoadLayer]:
    """NEW and EXISTING, on a plane that is centred on NEW if that has lines.

    With `only_near`, only the ways of an OpenStreetMap file that come near NEW are read.
    """
    with ThreadPoolExecutor(1) as beside:  # GDAL and PROJ let go of the GIL.
        reading = beside.submit(_read, new, None)
        second = _read(existing, _surroundings(reading.result()) if only_near else None)
        first = reading.result()
        crss = crs_of_each(
            {"NEW": (first.points, first.crs), "EXISTING": (second.points, second.crs)}
        )
        plane = local_plane(first.points, crss[0]) or local_plane(second.points, crss[1])
        placing = beside.submit(_on_plane, first, crss[0], plane)
        placed = _on_plane(second, crss[1], plane)
        return placing.result(), placed


def read_area(polygons: Vector, layer: RoadLayer) -> Any:
    """Polygons as one shape in the layer's plane."""
    shapes = read_shapes(polygons, "polygons")
    return _as_area(shapes.set_crs(layer.crs and assumed_crs(shapes, layer.crs)), layer.plane)


def edges_of(layer: RoadLayer, *, join_crossings: bool) -> tuple[Edges, Ints | None]:
    """The layer's edges, and the id of each of their nodes if the layer has ids of its own."""
    lines, edges = layer.lines, None
    if not join_crossings and layer.osm is not None and layer.osm.node_ids.all():
        node, ids = pd.factorize(layer.osm.node_ids)
        edges = between_vertices(lines, *junction_vertices(lines, node))
        edges = Edges(edges.ranges, ids[edges.ends])
    elif not join_crossings and (own := _own_nodes(layer)) is not None:
        edges = Edges(lines.ranges, own)
    if edges is None:
        return node_lines(lines, layer.levels, join_crossings=join_crossings), None
    ids, ends = np.unique(edges.ends, return_inverse=True)
    return Edges(edges.ranges, ends.reshape(-1, 2)), ids


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _AsRead(NamedTuple):
    """A layer in its own CRS."""

    points: Floats
    line: Ints
    crs: CRS | None
    attributes: pa.Table
    ids: pa.Array
    coverage: gpd.GeoSeries | None
    osm: OsmFile | None


def _read(source: RoadNetwork | Vector, area: Any) -> _AsRead:
    osm, coverage = None, None
    if isinstance(source, RoadNetwork):
        frame, coverage = read_roads(source.edges), source.coverage.geometry
    elif (found := _read_osm(source, area)) is not None:
        highways, osm = found
        frame = highways.lines
        coverage = highways.bounds and gpd.GeoSeries([highways.bounds], crs=WGS84)
    else:
        frame, coverage = read_roads(source), read_coverage(source)
    with np.errstate(invalid="ignore"):
        has_length = shapely.length(frame.geometry.to_numpy()) != 0
    if osm is not None:
        sizes = shapely.get_num_coordinates(frame.geometry.to_numpy())
        osm = osm._replace(node_ids=osm.node_ids[has_length.repeat(sizes)])
    frame = frame if has_length.all() else frame[has_length]
    points, line = shapely.get_coordinates(frame.geometry.to_numpy(), return_index=True)
    ids = storable(pd.Series(frame.index.to_flat_index()))
    return _AsRead(
        points, line.astype(np.int32), frame.crs, attributes_of(frame), ids, coverage, osm
    )


def _read_osm(source: Vector, area: Any) -> tuple[Highways, OsmFile] | None:
    if not isinstance(source, str | os.PathLike) or file_and_layer(source)[1] is not None:
        return None
    name = os.fspath(source)
    if "://" in name and not re.search(r"\.(osm|pbf|bz2|gz)(\?|$)", name):
        return None  # Not worth a download to find out.
    with local_copy(name) as path:
        if not is_osm(path):
            return None
        check_whole_reply(name, path)
        highways = read_highways(path, name, area)
        where = name if "://" in name else str(Path(name).expanduser().absolute())
        return highways, OsmFile(where, digest_of(path), highways.node_ids, highways.elsewhere)


def _surroundings(layer: _AsRead) -> Any:
    """A box in degrees round the layer and its coverage, or None if it has no place."""
    if layer.crs is None or layer.crs.is_engineering or not len(layer.points):
        return None
    points = reproject(layer.points, layer.crs, WGS84)
    if layer.coverage is not None:
        points = np.vstack([points, shapely.get_coordinates(layer.coverage.to_crs(WGS84))])
    low, high = points.min(axis=0), points.max(axis=0)
    margin = _READ_BEYOND_M / 111_000 / np.array([max(np.cos(np.radians(high[1])), 0.01), 1])
    return shapely.box(*(low - margin), *(high + margin))


def _on_plane(read: _AsRead, crs: CRS | None, plane: CRS | None) -> RoadLayer:
    lines = MeasuredLines.of(reproject(read.points, crs, plane), read.line)
    return RoadLayer(
        crs,
        plane,
        lines,
        replace(lines, points=read.points),
        read.attributes,
        read.ids,
        None if read.coverage is None else _as_area(read.coverage, plane),
        read.osm and read.osm._replace(elsewhere=reproject(read.osm.elsewhere, crs, plane)),
    )


def _as_area(polygons: gpd.GeoSeries, plane: CRS | None) -> Any:
    shapes = polygons.to_numpy()
    # Straight sides in one CRS are curves in another.
    shapes = shapely.segmentize(shapes, (shapely.length(shapes) / 400).clip(1e-9))
    moved = shapely.transform(shapes, partial(reproject, source=polygons.crs, target=plane))
    return shapely.union_all(shapely.make_valid(moved))


def _own_nodes(layer: RoadLayer) -> Ints | None:
    """(line, 2) ids from `u` and `v`. OSMnx's undirected graphs order `from` and `to`."""
    own = _nodes_in(layer, ("u", "v"))
    is_graph = {"u", "v"} <= set(layer.attributes.column_names)
    return _nodes_in(layer, ("from", "to")) if own is None and is_graph else own


def _nodes_in(layer: RoadLayer, names: tuple[str, str]) -> Ints | None:
    """These columns, if each number in them stands for one place."""
    table, lines = layer.attributes, layer.lines
    if not all(
        table.column_names.count(name) == 1
        and pa.types.is_integer(table[name].type)
        and not table[name].null_count
        for name in names
    ):
        return None
    ids = np.column_stack([table[name].to_numpy() for name in names]).astype(np.int64)
    _, first, node = np.unique(ids.ravel(), return_index=True, return_inverse=True)
    points = lines.points[lines.tips.ravel()]
    return ids if (norm(points - points[first[node]]) <= TOUCH_M).all() else None
