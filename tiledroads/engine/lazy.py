"""A job's raster as a Dask array, for users to compute as they please."""

from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.delayed import delayed
from numpy.typing import DTypeLike, NDArray

from tiledroads.engine.layers import Layer, Region, gather
from tiledroads.engine.run import compute
from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Bytes

Fitted = TypeVar("Fitted")


def lazy_raster(
    fit: Callable[[], Fitted],
    pixels: Callable[[Fitted, Box], NDArray[Any]],
    extent: Box,
    *,
    chunk: int,
    dtype: DTypeLike,
    name: str,
) -> da.Array:
    """A (row, column) array over `extent`, in squares of `chunk` pixels.

    Nothing is read until it is computed. Then `fit()` runs once, and `pixels(fitted, box)` for
    each square. `name` is what Dask's dashboard calls the tasks.
    """

    def fit_scene() -> Fitted:
        return fit()

    def square(fitted: Fitted, block_info: Any = None) -> NDArray[Any]:
        (top, bottom), (left, right) = block_info[None]["array-location"]
        return pixels(fitted, Box(top, left, bottom, right).moved(*extent.corner))

    array: da.Array = da.map_blocks(
        square,
        delayed(fit_scene, pure=False)(),
        chunks=da.core.normalize_chunks(chunk, extent.shape),
        meta=np.empty((0, 0), dtype),
        name=f"{name}-{uuid4().hex}",
    )
    return array


def plane_of(layer_of: Callable[[Region], Layer], region: Region) -> Bytes:
    """Compute the first plane of a layer over a region, on this thread."""
    plane = np.empty(region.core.shape, np.uint8)
    tiles = compute(lambda r: gather(lambda *both: both, layer_of(r), reach=0), region)
    for tile, block in tiles:
        plane[tile.within(region.core)] = block[0]
    return plane
