"""The two road layers: read a batch at a time, put on one plane in metres, and kept on disk."""

import hashlib
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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

from tiledroads.assess import measured
from tiledroads.assess.measured import MeasuredLines, batches, first_and_last
from tiledroads.assess.plane import crs_of_each
from tiledroads.geo.crs import WGS84, line_lengths, local_plane, near_longitude, reproject
from tiledroads.geo.vectors.completeness import check_whole_reply
from tiledroads.geo.vectors.formats import file_and_layer, is_osm, local_copy
from tiledroads.geo.vectors.osm import Highways, read_highways
from tiledroads.geo.vectors.shapes import (
    Vector,
    assumed_crs,
    read_coverage,
    read_roads,
    read_shapes,
)
from tiledroads.geo.vectors.streams import (
    LineBatch,
    NotStreamableError,
    batches_of_file,
    batches_of_frame,
    batches_of_tables,
)
from tiledroads.jobs.compare.stored import Spill, StoredLines, StoredTable
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.kernels.arrays import Bools, Floats, Ints

PATHS = {"footway", "path", "cycleway", "bridleway", "steps", "pedestrian", "corridor", "platform"}
"""The values of `highway` that are not for cars."""

_NO = {"", "no", "n", "false", "f", "0", "0.0", "none", "nan", "<na>"}
_ONEWAY = dict.fromkeys(["yes", "y", "true", "t", "1", "ft"], 1) | {"-1": 2, "reverse": 2, "tf": 2}
_READ_BEYOND_M = 2000.0
_SAMPLED_EVERY = 64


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
    lines: StoredLines
    """In `plane`."""
    as_given: StoredLines
    """The same measures, at the coordinates of `crs`."""
    attributes: StoredTable
    ids: StoredTable
    """One column: the id of each line's feature."""
    bounds: Floats
    """(2, 2): the least and the greatest x and y in `plane`. Infinite if there are no lines."""
    digest: bytes
    """A hash of the coordinates."""
    coverage: Any
    """The polygon, in `plane`, that the layer says it covers. None if it does not say."""
    osm: OsmFile | None

    def __len__(self) -> int:
        return len(self.lines.starts)

    def ground_lengths(self, ranges: Floats) -> Floats:
        """The geodesic metres of each range."""
        parts = (self.as_given.cut(ranges[batch]) for batch in batches(len(ranges)))
        return np.concatenate([line_lengths(points, owner, self.crs) for points, owner in parts])

    def numbers(self, name: str, default: float) -> Floats:
        """A column's value for each line, with `default` where there is no number."""
        values = pd.to_numeric(self._column(name), errors="coerce").to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, default)

    def is_tagged(self, name: str) -> Bools:
        """Which lines have anything in this column but a blank or a word for no."""
        code, words = self._words(name)
        return np.array([*(word not in _NO for word in words), False])[code]

    @cached_property
    def is_motorway(self) -> Bools:
        return self._is_of_class({"motorway"})

    @cached_property
    def is_path(self) -> Bools:
        return self._is_of_class(PATHS)

    @cached_property
    def levels(self) -> Ints:
        """For each line: 0 on the ground, more on a bridge, and less in a tunnel."""
        tagged = self.is_tagged("bridge").astype(np.int8) - self.is_tagged("tunnel")
        layer = self.numbers("layer", 0)
        # In CAD data the column of that name holds anything.
        is_level = (layer != 0) & (abs(layer) <= 5) & ((tagged != 0) | self.is_tagged("highway"))
        return np.where(is_level, layer, tagged).astype(np.int8)

    @cached_property
    def directions(self) -> Ints:
        """How each line may be driven: 0 both ways, 1 only as drawn, 2 only the other way."""
        code, words = self._words("oneway")
        words = [word.removesuffix(".0") for word in words]
        meaning = _ONEWAY | ({"f": 1, "t": 2} if "b" in words else {})  # As Geofabrik spells them.
        tagged = np.array([*(meaning.get(word, 0) for word in words), 0], np.int8)[code]
        if self.osm is None:
            return np.asarray(tagged)
        is_round = self._column("junction").isin(["roundabout", "circular"]).to_numpy()
        return np.where((code < 0) & (self.is_motorway | is_round), 1, tagged)

    def texts(self, name: str, lines: Ints) -> list[str]:
        """A column's value for some lines, with "" for a blank."""
        if (index := self._index_of(name)) is None:
            return [""] * len(lines)
        values = self.attributes.take(lines)[index].to_pandas()
        return ["" if pd.isna(value) else str(value) for value in values]

    def _is_of_class(self, classes: set[str]) -> Bools:
        """Geofabrik's Shapefiles call the column `fclass`, and OSMnx may hold a list in it."""
        code, values = self._words("highway")
        if not values:
            code, values = self._words("fclass")
        words = [set(re.findall(r"\w+", value)) for value in values]
        return np.array([*(bool(each) and each <= classes for each in words), False])[code]

    def _words(self, name: str) -> tuple[Ints, list[str]]:
        """For each line an index, -1 for a blank, into a column's distinct values in lower case."""
        if self._index_of(name) is None:
            return np.full(len(self), -1, np.int8), []
        code, values = pd.factorize(self._column(name))
        return code, [str(value).strip().lower() for value in values]

    def _column(self, name: str) -> pd.Series:
        if (index := self._index_of(name)) is None:
            return pd.Series(np.nan, range(len(self)))
        return self.attributes.column(index).to_pandas()

    def _index_of(self, name: str) -> int | None:
        names = [key.lower() for key in self.attributes.schema.names]
        return names.index(name) if name in names else None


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
            {"NEW": (first.extremes, first.crs), "EXISTING": (second.extremes, second.crs)}
        )
        plane = local_plane(first.sample, crss[0]) or local_plane(second.sample, crss[1])
        placing = beside.submit(_on_plane, first, crss[0], plane)
        placed = _on_plane(second, crss[1], plane)
        return placing.result(), placed


def read_area(polygons: Vector, layer: RoadLayer) -> Any:
    """Polygons as one shape in the layer's plane."""
    shapes = read_shapes(polygons, "polygons")
    return _as_area(shapes.set_crs(layer.crs and assumed_crs(shapes, layer.crs)), layer.plane)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _AsRead(NamedTuple):
    """A layer in its own CRS."""

    chunks: Spill[tuple[Floats, Ints]]
    """The vertices, and the line of each."""
    crs: CRS | None
    attributes: StoredTable
    ids: StoredTable
    sample: Floats
    """Vertices from all through the layer."""
    extremes: Floats
    """The first chunk's vertices, and the outermost of all others: enough to check the CRS by."""
    coverage: gpd.GeoSeries | None = None
    osm: OsmFile | None = None


def _read(source: RoadNetwork | Vector, area: Any) -> _AsRead:
    """`area` is the part of an OpenStreetMap file that is wanted, or None for all."""
    if isinstance(source, RoadNetwork):
        edges = source.stored["edges"]
        if "edges" in vars(source):  # The user may have changed them.
            lines = batches_of_frame(read_roads(source.edges), measured.BATCH)
        else:
            lines = batches_of_tables(edges.batches(), edges.crs)
        return _stored(lines)._replace(coverage=source.coverage.geometry)
    if (found := _read_osm(source, area)) is not None:
        highways, osm = found
        shapes = highways.lines.geometry.to_numpy()
        is_kept = (shapely.length(shapes) != 0).repeat(shapely.get_num_coordinates(shapes))
        return _stored(batches_of_frame(highways.lines, measured.BATCH))._replace(
            coverage=highways.bounds and gpd.GeoSeries([highways.bounds], crs=WGS84),
            osm=osm._replace(node_ids=osm.node_ids[is_kept]),
        )
    read = None
    if isinstance(source, str | os.PathLike):
        with suppress(NotStreamableError):
            read = _stored(batches_of_file(os.fspath(source), measured.BATCH))
    read = read or _stored(batches_of_frame(read_roads(source), measured.BATCH))
    return read._replace(coverage=read_coverage(source))


def _stored(lines: Iterable[LineBatch]) -> _AsRead:
    """Put at least one batch into temporary files, without the lines that have no length."""
    chunks: Spill[tuple[Floats, Ints]] = Spill()
    attributes: Spill[pa.Table] = Spill()
    ids: Spill[pa.Table] = Spill()
    sample: list[Floats] = [np.empty((0, 2))]
    extremes, counts, vertices = sample.copy(), [0], 0
    for batch in map(_with_length, lines):
        if not len(points := batch.points):
            continue
        sample.append(points[-vertices % _SAMPLED_EVERY :: _SAMPLED_EVERY].copy())
        outermost = [*points.argmin(axis=0), *points.argmax(axis=0)]
        extremes.append(points[outermost] if vertices else points)
        vertices += len(points)
        counts.append(len(batch.ids))
        chunks.append((points, batch.line.astype(np.int32)))
        attributes.append(batch.attributes)
        ids.append(pa.table({"id": batch.ids}))
    first = np.cumsum(counts)[:-1]
    return _AsRead(
        chunks,
        batch.crs,
        StoredTable(attributes, first, batch.attributes.schema),
        StoredTable(ids, first, pa.schema({"id": batch.ids.type})),
        np.vstack(sample),
        np.vstack(extremes),
    )


def _with_length(batch: LineBatch) -> LineBatch:
    """Without the lines whose vertices are all at one place."""
    points, line, attributes, ids, crs = batch
    moves = (points[1:, 0] != points[:-1, 0]) | (points[1:, 1] != points[:-1, 1])
    is_kept = np.bincount(line[1:][moves & (np.diff(line) == 0)], minlength=len(ids)) > 0
    if is_kept.all():
        return batch
    attributes = attributes.filter(is_kept) if attributes.num_columns else attributes
    points, line = points[is_kept[line]], (is_kept.cumsum() - 1)[line[is_kept[line]]]
    return LineBatch(points, line, attributes, ids.filter(is_kept), crs)


def _read_osm(source: Vector, area: Any) -> tuple[Highways, OsmFile] | None:
    """None if `source` is not OpenStreetMap data."""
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
    if layer.crs is None or layer.crs.is_engineering or not len(layer.sample):
        return None
    sampled = reproject(layer.sample[:1], layer.crs, WGS84)[0, 0]
    parts = [] if layer.coverage is None else [shapely.get_coordinates(layer.coverage.to_crs(4326))]
    for points, _ in layer.chunks:
        degrees = near_longitude(reproject(points, layer.crs, WGS84), WGS84, sampled)
        parts.append(np.array([degrees.min(axis=0), degrees.max(axis=0)]))
    corners = near_longitude(np.vstack(parts), WGS84, sampled)
    low, high = corners.min(axis=0), corners.max(axis=0)
    cosine = max(np.cos(np.radians(abs(corners[:, 1]).max())), 0.01)
    margin = _READ_BEYOND_M / 111_000 / np.array([cosine, 1])
    turns = np.array([[-360, 0], [0, 0], [360, 0]])  # The box may reach across longitude 180.
    return shapely.union_all(shapely.box(*(low - margin + turns).T, *(high + margin + turns).T))


def _on_plane(read: _AsRead, crs: CRS | None, plane: CRS | None) -> RoadLayer:
    on_plane: Spill[MeasuredLines] = Spill()
    as_given: Spill[MeasuredLines] = Spill()
    starts: list[Floats] = [np.empty(0)]
    digest, last = hashlib.sha256(), None
    low, high = np.full(2, np.inf), np.full(2, -np.inf)
    for points, line in read.chunks:
        digest.update(np.ascontiguousarray(points).data)
        last = MeasuredLines.of(reproject(points, crs, plane), line, after=last)
        on_plane.append(last)
        as_given.append(replace(last, points=without_jumps(points, line, crs)))
        starts.append(last.ranges[:, 0].copy())
        low = np.minimum(low, [axis.min() for axis in last.points.T])
        high = np.maximum(high, [axis.max() for axis in last.points.T])
    lines = StoredLines(on_plane, read.ids.first_row, np.concatenate(starts))
    return RoadLayer(
        crs,
        plane,
        lines,
        replace(lines, chunks=as_given),
        read.attributes,
        read.ids,
        np.array([low, high]),
        digest.digest(),
        None if read.coverage is None else _as_area(read.coverage, plane),
        read.osm and read.osm._replace(elsewhere=reproject(read.osm.elsewhere, crs, plane)),
    )


def without_jumps(points: Floats, line: Ints, crs: CRS | None) -> Floats:
    """The vertices of lines, with longitudes that run on past 180 rather than jump by 360."""
    if crs is None or not crs.is_geographic or not len(points) or np.ptp(points[:, 0]) < 180:
        return points
    return near_longitude(points, crs, points[first_and_last(line)[line, 0], :1])


def _as_area(polygons: gpd.GeoSeries, plane: CRS | None) -> Any:
    shapes = polygons.to_numpy()
    # Straight sides in one CRS are curves in another.
    shapes = shapely.segmentize(shapes, (shapely.length(shapes) / 400).clip(1e-9))
    moved = shapely.transform(shapes, partial(reproject, source=polygons.crs, target=plane))
    return shapely.union_all(shapely.make_valid(moved))
