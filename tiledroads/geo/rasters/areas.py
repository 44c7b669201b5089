"""Polygons on the working grid: the area of interest, exclusions, and what was observed."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio import Affine, features

from tiledroads.errors import InputError, redact
from tiledroads.geo.box import Box
from tiledroads.geo.crs import WGS84, near_longitude, reproject
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.reader import BLOCK
from tiledroads.kernels.arrays import Bools, Bytes, bounds

_OUTLINE_STEP = 4
_MARGIN = 2 * BLOCK
"""Pixels round the imagery that an area is kept for."""


def split_source(exclude: Any) -> tuple[str | None, Any]:
    """The two parts of `SOURCE=FILE`. There is no source in a plain file's name, or a URL."""
    if not isinstance(exclude, str) or Path(exclude.partition("#")[0]).exists():
        return None, exclude
    source, sign, file = exclude.partition("=")
    return (source, file) if sign and "://" not in source else (None, exclude)


def read_area(area: Any, grid: Grid, extent: Box, source_crs: Any, option: str) -> shapely.STRtree:
    """The part of an area that is near the imagery, as valid polygons on the working grid.

    `area` is (west, south, east, north), a shapely polygon, a GeoDataFrame or a file, and `option`
    names it in messages. One that misses the imagery for a cause that we can tell is refused.
    """
    shapes, name = _polygons_of(area, option), area if isinstance(area, str) else option
    if not len(shapes):
        return shapely.STRtree([])
    polygons = shapely.make_valid(shapes.to_numpy())
    could_be_degrees = (np.abs(shapes.total_bounds) <= [360, 90, 360, 90]).all()
    systems = [shapes.crs] if shapes.crs else [WGS84] * int(could_be_degrees) + [source_crs]

    def on_imagery(polygons: Any) -> shapely.STRtree | None:
        trees = (_placed(polygons, crs, grid, extent) for crs in systems)
        return next((tree for tree in trees if bounds_in(tree, extent).area), None)

    if (found := on_imagery(polygons)) is not None:
        return found
    if on_imagery(shapely.envelope([shapely.geometrycollections(polygons)])) is not None:
        return shapely.STRtree([])  # It lies all round the imagery, as the sea does.
    if on_imagery(shapely.transform(polygons, lambda xy: xy[:, ::-1])) is not None:
        raise InputError(
            f"{name} misses the imagery, but would lie on it with its axes swapped. "
            "Give longitude or easting first, and latitude or northing second."
        )
    if not shapes.crs and not isinstance(area, tuple):
        raise InputError(
            f"{name} has no CRS, and misses the imagery both in degrees and in the imagery's CRS. "
            "Give it the CRS that its coordinates are in."
        )
    if shapes.crs and shapes.crs.is_geographic and not could_be_degrees:
        raise InputError(
            f"{name} misses the imagery: its CRS is in degrees, and its coordinates are not. "
            "Give it the CRS that they are in."
        )
    if option == "--exclude":  # A country's lakes need not reach every scene.
        logging.getLogger("tiledroads").warning(
            f"{redact(name)} misses the imagery, so nothing is excluded. Check its CRS."
        )
    return shapely.STRtree([])


def _polygons_of(area: Any, option: str) -> Any:
    import geopandas as gpd  # Slow to import, and most runs have no area.

    from tiledroads.geo.vectors.shapes import features_in, named_layers

    if isinstance(area, tuple):
        west, south, east, north = area
        east += 360 if west > east and max(abs(west), abs(east)) <= 180 else 0
        if not (west < east and south < north):
            raise InputError(f"{option} {area} is empty. Give west,south,east,north.")
        area = shapely.box(west, south, east, north)
    name, layers = named_layers(gpd.GeoSeries([area]) if hasattr(area, "wkb") else area, False)
    shapes = features_in(name, layers, "polygons").geometry
    if not len(shapes) and any(map(len, layers.values())):
        raise InputError(
            f"{name} holds no valid polygon. Check that each ring ends on its first point."
        )
    return shapes


def _placed(polygons: Any, crs: Any, grid: Grid, extent: Box) -> shapely.STRtree:
    """Polygons are cut before they are projected: far from its middle, a projection folds over."""
    frame = shapely.box(*extent.grown(_MARGIN)).segmentize(max(extent.shape) / 16 + 1)
    points = reproject(grid.to_map(shapely.get_coordinates(frame)), grid.crs, crs)
    if not len(points := points[np.isfinite(points).all(axis=1)]):
        return shapely.STRtree([])
    points = near_longitude(points, crs, points[0, 0])
    (west, south), (east, north) = points.min(axis=0), points.max(axis=0)
    turns = (0, -360, 360) if crs and crs.is_geographic else (0,)
    windows = shapely.multipolygons([shapely.box(west + t, south, east + t, north) for t in turns])
    parts = shapely.intersection(polygons[shapely.intersects(polygons, windows)], windows)
    # A straight edge is a curve in another projection.
    parts = shapely.segmentize(parts, np.maximum(shapely.length(parts) / 256, 1e-9))
    longitude = grid.transform_of(extent).c
    parts = shapely.transform(
        parts,
        lambda xy: grid.to_pixels(
            near_longitude(reproject(xy, crs, grid.crs), grid.crs, longitude)
        ),
    )
    parts = parts[np.isfinite(shapely.bounds(parts)).all(axis=1)]
    valid = shapely.get_parts(shapely.get_parts(shapely.make_valid(parts)))
    return shapely.STRtree(valid[shapely.area(valid) > 0])


def bounds_in(polygons: shapely.STRtree, box: Box) -> Box:
    """The least box round the part of the polygons that lies in `box`."""
    if not (box.area and (parts := near(polygons, box))):
        return Box(0, 0, 0, 0)
    sides = shapely.total_bounds(parts)
    return box & Box(*map(int, [*np.floor(sides[:2]), *np.ceil(sides[2:])]))


def covered(polygons: shapely.STRtree, box: Box) -> Bools:
    """Which pixels of a box lie in the polygons. Drawn in fixed blocks, so all tiles draw alike."""
    drawn = np.empty(box.shape, bool)
    for block in box.snapped(BLOCK).split(BLOCK):
        drawn[(block & box).within(box)] = inside(polygons, block)[(block & box).within(block)]
    return drawn


def near(polygons: shapely.STRtree, box: Box) -> list[shapely.Geometry]:
    """The polygons, cut to a box."""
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
    middles = np.s_[_OUTLINE_STEP // 2 :: _OUTLINE_STEP]
    coarse = seen[middles, middles].astype(bool)
    if coarse.all():
        return shapely.box(*box)
    if not coarse.any():
        return shapely.MultiPolygon()
    # Tracing is slow, so only the blocks with gaps are traced.
    rows, columns = bounds(coarse.view(np.uint8))
    frame, whole = Box(rows.start, columns.start, rows.stop, columns.stop), Box(0, 0, *coarse.shape)
    gaps = []
    for block in frame.split(BLOCK // _OUTLINE_STEP):
        if (unseen := ~coarse[block.within(whole)]).any():
            placing = _placing(block, 1)
            pieces = features.shapes(unseen.view(np.uint8), unseen, transform=placing)
            gaps += [shapely.geometry.shape(piece) for piece, _ in pieces]
    area = shapely.box(*frame).difference(shapely.union_all(gaps)) if gaps else shapely.box(*frame)
    return shapely.transform(area, lambda points: points * _OUTLINE_STEP + box.corner)


def _placing(box: Box, step: int) -> Affine:
    return Affine(0, step, box.top, step, 0, box.left)
