"""Results on other grids: that of a user's array, and a small one to look at."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS
from rasterio import Affine, warp
from rasterio.enums import Resampling
from rasterio.transform import array_bounds

from tiledroads.geo.box import Box
from tiledroads.geo.crs import reproject
from tiledroads.geo.grid import Grid
from tiledroads.geo.storage.access import opened

WEB_MERCATOR = CRS.from_epsg(3857)
_AXES = (("y", "x"), ("latitude", "longitude"), ("lat", "lon"))
_MARGIN = 4
"""Pixels that interpolation may look round a box, on the finer of two grids."""


def box_under(box: Box, grid: Grid, other: Grid) -> Box:
    """The box of the `other` grid that resampling needs, to fill a `box` of this `grid`."""
    outer = box.grown(_MARGIN)
    lattice = outer.corner + np.mgrid[0:9, 0:9].reshape(2, -1).T / 8 * outer.shape
    positions = other.to_pixels(reproject(grid.to_map(lattice), grid.crs, other.crs))
    sides = *np.floor(positions.min(axis=0)), *np.ceil(positions.max(axis=0))
    return Box(*map(int, sides)).grown(_MARGIN)


def resampled(
    values: NDArray[Any], known: tuple[Grid, Box], wanted: tuple[Grid, Box]
) -> NDArray[Any]:
    """(row, column) values over one box, on another: floats bilinearly, with NaN for no data.

    Whole numbers take the nearest value, with 0 for no data.
    """
    is_float = values.dtype.kind == "f"
    result = np.full(wanted[1].shape, nodata := np.nan if is_float else 0, values.dtype)
    warp.reproject(
        values,
        result,
        src_transform=known[0].transform_of(known[1]),
        src_crs=known[0].crs or WEB_MERCATOR,  # Any one will do for two grids that have none.
        src_nodata=nodata,
        dst_transform=wanted[0].transform_of(wanted[1]),
        dst_crs=wanted[0].crs or WEB_MERCATOR,
        dst_nodata=nodata,
        resampling=Resampling.bilinear if is_float else Resampling.nearest,
    )
    return result


def preview(
    path: str | Path, side: int, crs: CRS | None = None
) -> tuple[NDArray[np.float32], tuple[float, ...]]:
    """A raster's first band with north up, about `side` pixels across and NaN for no data.

    Also gives its west, south, east and north, in `crs` or else in the raster's own.
    """
    with opened(str(path)) as dataset:
        step = max(max(dataset.shape) / side, 1)
        rows, columns = (max(round(length / step), 1) for length in dataset.shape)
        small = dataset.read(1, out_shape=(rows, columns), masked=True)
        values = small.astype(np.float32).filled(np.nan)
        if not dataset.crs:
            return values, (0, dataset.height, dataset.width, 0)
        scale = Affine.scale(dataset.width / columns, dataset.height / rows)
        warped, transform = warp.reproject(
            values,
            src_transform=dataset.transform @ scale,
            src_crs=dataset.crs,
            src_nodata=np.nan,
            dst_crs=crs or dataset.crs,
            dst_nodata=np.nan,
        )
    return warped[0], array_bounds(*warped[0].shape, transform)


def like_array(result: Any, given: Any) -> Any:
    """A (y, x) DataArray with the very dimensions and coordinates of an array of the same grid.

    xarray aligns by equal coordinates, so `given.where(result)` needs them to the last bit.
    """
    axes = next(pair for pair in _AXES if set(pair) <= set(given.dims))
    result = result.drop_vars(["y", "x"]).rename(dict(zip(("y", "x"), axes, strict=True)))
    shared = [name for name in (*axes, "spatial_ref") if name in given.coords]
    return result.assign_coords({name: given.coords[name].variable for name in shared})
