"""`--zones`: totals for each of the user's districts, car parks or parcels.

Each method that measures takes one batch of shapes or one block of pixels, and returns a
(zone, category) array. A job adds those up as its results stream by, and hands the sums to
`Zones.layer`. Shapes are in (row, column) positions on the working grid.
"""

from dataclasses import dataclass
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from pyproj import CRS, Proj

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.crs import check_on_globe, line_lengths, near_longitude, reproject, to_degrees
from tiledroads.geo.rasters.areas import inside
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors import layers as vectors
from tiledroads.geo.vectors.shapes import Vector, assumed_crs, features_in, named_layers
from tiledroads.kernels.arrays import Floats, Ints

Shapes = NDArray[Any]

_STEPS = 256
"""A large outline is cut into this many pieces to be projected, which bends straight lines."""
_NUDGE = np.array([1.3e-5, 0.7e-5])
"""Pixels by which all zones are moved, so that what lies on a shared border counts only once."""


@dataclass(frozen=True, eq=False)
class Zones:
    """Polygons with their own columns. Where they overlap, each counts what lies in it."""

    mosaic: Mosaic
    columns: pa.Table
    """The user's attributes, a row for each zone."""
    outlines: Shapes
    """Valid multipolygons, in `crs`."""
    crs: CRS | None
    index: shapely.STRtree
    """The part of each zone that is near the imagery, on the working grid. It may be empty."""

    @classmethod
    def read(cls, vector: Vector, mosaic: Mosaic) -> Self:
        """The polygons of a file, `FILE#LAYER` or GeoDataFrame, in any CRS.

        Invalid ones are repaired. Raises `InputError` if none of them touches the imagery.
        """
        name, layers = named_layers(vector, True)
        # A named index holds the zones' ids. That of a file is only GDAL's count of features.
        keeps_index = isinstance(vector, gpd.GeoDataFrame) and any(
            key is not None and key not in vector.columns for key in vector.index.names
        )
        layers = {key: layer.reset_index(drop=not keeps_index) for key, layer in layers.items()}
        parts = features_in(name, layers, "polygons")
        if not len(parts):
            raise InputError(f"{name} is empty. Give --zones a layer of polygons.")
        crs = assumed_crs(parts.geometry, mosaic.source_crs) if mosaic.grid.crs else None
        check_on_globe(shapely.get_coordinates(parts.geometry.to_numpy()), crs, name)
        _, firsts, owners = np.unique(parts.index, return_index=True, return_inverse=True)
        outlines = _joined(shapely.make_valid(parts.geometry.to_numpy()), owners, len(firsts))
        placed = _on_grid(outlines, crs, mosaic)
        index = shapely.STRtree(placed)
        if not index.query(shapely.box(*np.transpose(mosaic.footprints)), "intersects").size:
            raise InputError(
                f"The zones in {name} miss the imagery. Check their CRS and the order of their "
                "axes, or give zones of this area."
            )
        shapely.prepare(placed)
        return cls(mosaic, vectors.attributes_of(parts.iloc[firsts]), outlines, crs, index)

    def __len__(self) -> int:
        return len(self.outlines)

    def reaches(self, box: Box) -> bool:
        """Whether a box may hold part of a zone."""
        return bool(len(self.index.query(shapely.box(*box))))

    def counts(self, positions: Floats, categories: Ints | None = None, count: int = 1) -> Ints:
        """How many of the (point, 2) positions lie in each zone, as (zone, category).

        `categories` gives each point a number below `count`. Without it there is one category.
        """
        item, zone, _ = self._clipped(np.asarray(shapely.points(np.reshape(positions, (-1, 2)))))
        return self._summed(item, zone, np.ones(len(item)), categories, count).astype(np.int64)

    def lengths(self, lines: Shapes, categories: Ints | None = None, count: int = 1) -> Floats:
        """Ground metres of the lines in each zone, as (zone, category)."""
        item, zone, pieces = self._clipped(lines)
        parts, piece = shapely.get_parts(pieces, return_index=True)
        parts, piece = parts[~shapely.is_empty(parts)], piece[~shapely.is_empty(parts)]
        positions, part = shapely.get_coordinates(parts, return_index=True)
        metres = line_lengths(self.mosaic.grid.to_map(positions), part, self.mosaic.grid.crs)
        return self._summed(item[piece], zone[piece], metres, categories, count)

    def areas(self, polygons: Any, categories: Ints | None = None, count: int = 1) -> Floats:
        """Ground square metres of one valid polygon, or of many, as (zone, category)."""
        item, zone, pieces = self._clipped(np.atleast_1d(polygons))
        on_map = shapely.transform(pieces, self.mosaic.grid.to_map)
        square_metres = _ground_areas(on_map, self.mosaic.grid.crs)
        return self._summed(item, zone, square_metres, categories, count)

    def pixel_areas(self, box: Box, categories: NDArray[Any], count: int) -> Floats:
        """Ground square metres of the pixels whose centres lie in each zone, as (zone, category).

        `categories` is a (row, column) block of numbers below `count`, which covers `box`.
        """
        pixels = np.zeros((len(self), count))
        for zone in self.index.query(shapely.box(*box)):
            shape = self.index.geometries[zone]
            top, left, bottom, right = np.floor(shape.bounds).astype(int).tolist()
            if (part := box & Box(top, left, bottom + 1, right + 1)).area:
                within = categories[part.within(box)][inside(shapely.STRtree([shape]), part)]
                pixels[zone] = np.bincount(within, minlength=count)
        middle = np.reshape(box, (1, 2, 2)).mean(axis=1)
        return pixels * float(self.mosaic.grid.pixel_areas(middle)[0])

    def layer(self, observed_m2: Floats, totals: dict[str, Any]) -> vectors.VectorLayer:
        """The zones in the output's CRS, with their own columns, and then the job's.

        `observed_m2` is the ground with imagery in each zone, such as `areas(coverage)`. It gives
        the columns `area_m2`, `observed_m2` and `observed_share`. `totals` has a value for each
        zone under each column name; NaN is written as empty. A column of the user's that has one
        of these names gets the prefix `zone_`.
        """
        area = _ground_areas(self.outlines, self.crs)
        observed = np.ravel(observed_m2)
        share = np.minimum(observed / np.where(area > 0, area, np.inf), 1)
        measured = {"area_m2": area.round(2), "observed_m2": observed.round(2)}
        measured |= {"observed_share": share.round(4), **totals}
        taken = {"fid", "geom", "geometry", "bbox", *map(str.lower, measured)}
        names = self.columns.column_names
        spoken_for = set(map(str.lower, names))
        columns = {
            vectors.unused_name(name, "zone_", taken, spoken_for): column
            for name, column in zip(names, self.columns.columns, strict=True)
        }
        columns |= {name: pa.array(values, from_pandas=True) for name, values in measured.items()}
        crs = self.mosaic.output_crs
        outlines = _projected(self.outlines, self.crs, crs)
        table = vectors.table_of(outlines)
        for place, (name, column) in enumerate(columns.items()):
            table = table.add_column(place, name, column)
        return vectors.VectorLayer("MultiPolygon", crs, lambda: iter([table]))

    def _clipped(self, shapes: Shapes) -> tuple[Ints, Ints, Shapes]:
        """Each shape and zone that meet, and the piece of the shape that lies in the zone."""
        item, zone = self.index.query(shapes)
        meets = shapely.intersects(self.index.geometries[zone], shapes[item])
        item, zone = item[meets], zone[meets]
        pieces, zones = shapes[item], self.index.geometries[zone]
        is_cut = ~shapely.contains_properly(zones, pieces)
        pieces[is_cut] = shapely.intersection(pieces[is_cut], zones[is_cut])
        return item, zone, pieces

    def _summed(
        self, item: Ints, zone: Ints, amounts: Floats, categories: Ints | None, count: int
    ) -> Floats:
        sums = np.zeros((len(self), count))
        kinds = np.zeros_like(zone) if categories is None else np.asarray(categories, int)[item]
        np.add.at(sums, (zone, kinds), amounts)
        return sums


def _joined(shapes: Shapes, owners: Ints, count: int) -> Shapes:
    """One valid multipolygon for each of `count` owners, from the polygons in valid shapes."""
    for _ in "collections", "multipolygons":
        shapes, index = shapely.get_parts(shapes, return_index=True)
        owners = owners[index]
    has_area = shapely.area(shapes) > 0
    joined = np.full(count, shapely.MultiPolygon(), object)
    if has_area.any():
        shapely.multipolygons(shapes[has_area], indices=owners[has_area], out=joined)
    for at in np.flatnonzero(~shapely.is_valid(joined)):  # Its parts overlap.
        joined[at] = shapely.multipolygons(shapely.get_parts(shapely.union_all(joined[at].geoms)))
    return joined


def _dense(shapes: Shapes, crs: CRS | None = None) -> Shapes:
    """With enough vertices to be projected. Sides of up to about 100 m stay straight enough."""
    shortest = 0.001 if crs and crs.is_geographic else 100
    return np.asarray(
        shapely.segmentize(shapes, np.maximum(shapely.length(shapes) / _STEPS, shortest))
    )


def _projected(shapes: Shapes, source: CRS | None, target: CRS | None) -> Shapes:
    """In another CRS. A shape that has no place there becomes empty."""
    if source is None or target is None or source == target:
        return shapes
    moved = shapely.transform(
        _dense(shapes, source), lambda points: reproject(points, source, target)
    )
    moved[~np.isfinite(shapely.bounds(moved)).all(axis=1)] = shapely.MultiPolygon()
    return _joined(shapely.make_valid(moved), np.arange(len(moved)), len(moved))


def _on_grid(outlines: Shapes, crs: CRS | None, mosaic: Mosaic) -> Shapes:
    """Zones are first cut to the imagery's surroundings, where its projection can be trusted."""
    grid = mosaic.grid
    rim = _dense(np.array([shapely.box(*mosaic.extent.grown(max(mosaic.extent.shape) // 20 + 8))]))
    points = reproject(grid.to_map(shapely.get_coordinates(rim)), grid.crs, crs)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return np.full(len(outlines), shapely.MultiPolygon(), object)
    points = near_longitude(points, crs, points[0, 0])
    turns = (-360, 0, 360) if crs and crs.is_geographic else (0,)
    bounds = np.concatenate([points.min(axis=0), points.max(axis=0)])
    windows = shapely.box(*(bounds + np.outer(turns, [1, 0, 1, 0])).T)
    window, zone = shapely.STRtree(outlines).query(windows)
    near = shapely.intersection(outlines[zone], windows[window])[order := np.argsort(zone)]
    middle = grid.to_map(np.reshape(mosaic.extent, (1, 2, 2)).mean(axis=1))[0, 0]

    def to_grid(points: Floats) -> Floats:
        on_map = near_longitude(reproject(points, crs, grid.crs), grid.crs, middle)
        return np.asarray(grid.to_pixels(on_map) + _NUDGE)

    placed = shapely.transform(near if crs == grid.crs else _dense(near, crs), to_grid)
    return _joined(shapely.make_valid(placed), zone[order], len(outlines))


def _ground_areas(polygons: Shapes, crs: CRS | None) -> Floats:
    """Square metres on the ellipsoid, measured in a cylindrical equal-area projection."""
    if crs is None or (geod := crs.get_geod()) is None or not len(polygons):
        return np.asarray(shapely.area(polygons), float)
    cylinder = Proj(proj="cea", a=geod.a, b=geod.b)

    def unrolled(points: Floats) -> Floats:
        longitude, latitude = to_degrees(points, crs).T
        turns = np.rint(np.diff(longitude, prepend=longitude[:1]) / 360).cumsum()
        east = geod.a * np.radians(longitude - 360 * turns)  # Whole turns keep a ring closed.
        return np.column_stack([east, cylinder(0 * latitude, latitude)[1]])

    return np.asarray(shapely.area(shapely.transform(_dense(polygons, crs), unrolled)), float)
