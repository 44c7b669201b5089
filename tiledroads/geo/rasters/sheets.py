"""A contact sheet: sources that may overlap on the ground, laid side by side as one mosaic."""

import math
from dataclasses import replace

import numpy as np
import shapely
from rasterio import Affine

from tiledroads.geo.box import Box
from tiledroads.geo.crs import reproject
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.sources import Source
from tiledroads.kernels.arrays import Floats, round_up

_GAP = 256
"""Pixels between frames on the sheet, so that none changes the contrast of another."""
_CORNERS = np.array([(0, 0), (0, 1), (1, 1), (1, 0)], float)


def contact_sheet(ground: Mosaic, align: int) -> Mosaic:
    """The sources in rows, in their order, on a grid with no CRS.

    Each is moved by a multiple of `align` pixels, so that it is read as it would be alone.
    """
    size = ground.grid.resolution
    grid = Grid(None, Affine(size, 0, 0, 0, -size, 0), size)
    boxes = [_own_box(source, ground.grid, align) for source in ground.sources]
    width = math.sqrt(sum(box.grown(_GAP // 2).area for box in boxes))
    laid, top, left, bottom = [], 0, 0, 0
    for source, box in zip(ground.sources, boxes, strict=True):
        if left > width:
            top, left = bottom + _GAP, 0
        laid.append(_laid(source, ground.grid, np.subtract((top, left), box.corner)))
        left += box.shape[1] + _GAP
        bottom = max(bottom, top + box.shape[0])
    # Nothing is written in the sheet's coordinates, so its outputs have the ground's CRS.
    return Mosaic(grid, tuple(laid), tuple(map(grid.footprint, laid)), ground.output_crs)


def _corners(source: Source, ground: Grid) -> Floats:
    """In working pixels: a raster's on the ground, and those of a photograph that stands upright.

    Turned to the north, a JPEG would be decoded again for each block.
    """
    if not source.photo:
        return on_grid(_CORNERS * source.shape, source, ground)
    size = ground.resolution
    pixel = float(np.hypot(source.transform.a, source.transform.d))
    upright = Grid(None, source.photo.upright(pixel), pixel).to_map(_CORNERS * source.shape)
    return np.column_stack([upright[:, 1].max() - upright[:, 1], upright[:, 0]]) / size


def _own_box(source: Source, ground: Grid, align: int) -> Box:
    """Round `_corners`, on multiples of `align`."""
    corners = _corners(source, ground).round(3)
    top, left = (corners.min(axis=0) // align * align).astype(int).tolist()
    bottom, right = (round_up(math.ceil(side), align) for side in corners.max(axis=0))
    return Box(top, left, bottom, right)


def _laid(source: Source, ground: Grid, shift: Floats) -> Source:
    """With its `_corners` moved by `shift`, on a sheet with the ground's size of pixel."""
    first, right, _, below = (_corners(source, ground) + shift)[:, ::-1] * [1, -1]
    steps = [(right - first) / source.shape[1], (below - first) / source.shape[0], first]
    transform = Affine(*(ground.resolution * np.column_stack(steps)).ravel().tolist())
    others = tuple(replace(band, transform=transform, crs=None) for band in source.other_bands)
    masks = tuple(_laid(mask, ground, shift) for mask in source.masks)
    return replace(source, transform=transform, crs=None, other_bands=others, masks=masks)


def outline_of(source: Source, grid: Grid) -> shapely.Polygon:
    """Through the four corners of a source, on a grid."""
    return shapely.Polygon(on_grid(_CORNERS * source.shape, source, grid))


def on_grid(positions: Floats, source: Source, grid: Grid) -> Floats:
    """The inverse of `Grid.in_source`."""
    points = Grid(source.crs, source.transform, grid.resolution).to_map(positions)
    return grid.to_pixels(reproject(points, source.crs, grid.crs))
