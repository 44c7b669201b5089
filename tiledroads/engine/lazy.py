"""A job's raster as a Dask array, for users to compute as they please."""

from collections.abc import Callable
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from tiledroads.engine.layers import ALIGN, Layer, Region, gather
from tiledroads.engine.run import compute
from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Bytes

Fitted = TypeVar("Fitted")

_CHUNK = 4096


def lazy_raster(
    fit: Callable[[], Fitted], layer_of: Callable[[Fitted, Region], Layer], extent: Box, tile: int
) -> da.Array:
    """The first plane of a layer. Nothing is fitted or read until it is computed."""
    delayed: Any = dask.delayed  # type: ignore[attr-defined]
    fitted = delayed(lambda: fit(), pure=False)()

    def chunk(box: Box) -> da.Array:
        def pixels(fitted: Fitted) -> Bytes:
            region = Region(box, tile)
            return plane_of(lambda region: layer_of(fitted, region), region)[
                (box & extent).within(box)
            ]

        task = delayed(pixels, pure=False)(fitted)
        array: da.Array = da.from_delayed(task, (box & extent).shape, np.uint8)
        return array

    rows: dict[int, list[da.Array]] = {}
    for box in extent.snapped(ALIGN).split(_CHUNK):
        rows.setdefault(box.top, []).append(chunk(box))
    whole: da.Array = da.block(list(rows.values()))
    return whole


def plane_of(layer_of: Callable[[Region], Layer], region: Region) -> Bytes:
    plane = np.empty(region.core.shape, np.uint8)
    tiles = compute(lambda r: gather(lambda *both: both, layer_of(r), reach=0), region)
    for tile, block in tiles:
        plane[tile.within(region.core)] = block[0]
    return plane
