"""Polygons on the working grid: the area of interest, exclusions, and what was observed."""

from typing import Any

import numpy as np
import shapely
from rasterio import Affine, features

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.reader import BLOCK
from tiledroads.kernels.arrays import Bools, Bytes

_OUTLINE_STEP = 4


def read_area(area: Any, grid: Grid, source_crs: Any) -> shapely.STRtree:
    """A box as (west, south, east, north), a shapely polygon or a layer, as valid polygons."""
    import geopandas as gpd  # Slow to import, and most runs have no area.

    from tiledroads.geo.vectors.shapes import on_grid, read_shapes

    if isinstance(area, tuple):
        west, south, east, north = area
        east += 360 if west > east and max(abs(west), abs(east)) <= 180 else 0
        if not (west < east and south < north):
            raise InputError(f"--aoi {area} is empty. Give west,south,east,north.")
        area = shapely.box(west, south, east, north)
    shapes = read_shapes(gpd.GeoSeries([area]) if hasattr(area, "wkb") else area, "polygons")
    # A straight edge is a curve in another projection.
    shapes = shapes.segmentize(np.maximum(shapely.length(shapes.to_numpy()) / 256, 1e-9))
    placed = on_grid(shapes, grid, source_crs).geometries
    valid = shapely.get_parts(shapely.get_parts(shapely.make_valid(placed)))
    return shapely.STRtree(valid[shapely.area(valid) > 0])


def bounds_in(polygons: shapely.STRtree, box: Box) -> Box:
    """A box shrunk to what lies in it."""
    if not (box.area and (parts := near(polygons, box))):
        return Box(0, 0, 0, 0)
    bounds = shapely.total_bounds(parts)
    return box & Box(*map(int, [*np.floor(bounds[:2]), *np.ceil(bounds[2:])]))


def covered(polygons: shapely.STRtree, box: Box) -> Bools:
    """Drawn in fixed blocks, so that all tiles draw alike."""
    drawn = np.empty(box.shape, bool)
    for block in box.snapped(BLOCK).split(BLOCK):
        drawn[(block & box).within(box)] = inside(polygons, block)[(block & box).within(block)]
    return drawn


def near(polygons: shapely.STRtree, box: Box) -> list[shapely.Geometry]:
    """What lies in a box."""
    parts = shapely.clip_by_rect(polygons.geometries[polygons.query(shapely.box(*box))], *box)
    return [part for part in parts if not part.is_empty]


def inside(polygons: shapely.STRtree, box: Box) -> Bools:
    parts = near(polygons, box)
    if not parts or max(part.area for part in parts) == box.area:
        return np.full(box.shape, bool(parts))
    drawn = features.rasterize(parts, box.shape, transform=_placing(box, 1), dtype=np.uint8)
    return np.asarray(drawn, bool)


def outline(seen: Bytes, box: Box) -> shapely.Geometry:
    """The polygons of a box's pixels that are set, to within a few pixels."""
    coarse = seen[_OUTLINE_STEP // 2 :: _OUTLINE_STEP, _OUTLINE_STEP // 2 :: _OUTLINE_STEP] > 0
    if coarse.all():
        return shapely.box(*box)
    pieces = features.shapes(
        coarse.astype(np.uint8), coarse, transform=_placing(box, _OUTLINE_STEP)
    )
    return shapely.MultiPolygon([shapely.geometry.shape(piece) for piece, _ in pieces])


def _placing(box: Box, step: int) -> Affine:
    return Affine(0, step, box.top, step, 0, box.left)
