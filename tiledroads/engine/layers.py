"""Lazy rasters over one region, and the two things done with them: map and gather."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Bytes, round_up

ALIGN = 64
"""Tiles start on multiples of this, which the model's stride and the contrast cells divide."""

Task = Any
"""A Dask delayed."""


@dataclass(frozen=True)
class Region:
    """A block of tiles that is read once and worked on as a whole."""

    core: Box
    tile_size: int

    @property
    def tiles(self) -> list[Box]:
        return list(self.core.split(self.tile_size))


@dataclass(frozen=True)
class Layer:
    """(plane, row, column) bytes over a region and a halo round it."""

    array: da.Array
    region: Region
    halo: int

    @classmethod
    def read(cls, read: Callable[[Box], Bytes], region: Region, *, halo: int, planes: int) -> Self:
        box = region.core.grown(halo)
        task = dask.delayed(read, pure=False)(box)  # type: ignore[attr-defined]
        return cls(da.from_delayed(task, (planes, *box.shape), np.uint8), region, halo)

    def map(self, kernel: Callable[[Bytes], Bytes], *, reach: int, planes: int) -> "Layer":
        """Run a kernel over overlapping tiles. It returns its block less `reach` on each side.

        Outer tiles take their overlap from the region's halo, which shrinks by as much.
        """
        halo = self.halo - reach
        array = self.array.rechunk((-1, *self._chunks(reach, self.halo))).map_overlap(
            _Named(kernel),
            depth={0: 0, 1: reach, 2: reach},
            boundary="none",
            trim=False,
            chunks=((planes,), *self._chunks(reach, halo)),
            meta=np.empty((0, 0, 0), np.uint8),
        )
        return Layer(array, self.region, halo)

    def around(self, tile: Box, reach: int) -> da.Array:
        window: da.Array = self.array[
            :, *tile.grown(reach).within(self.region.core.grown(self.halo))
        ]
        return window

    def _chunks(self, reach: int, halo: int) -> list[tuple[int, ...]]:
        """Cuts on the tiles' seams, but none thinner than the overlap, which Dask would recut."""
        step = round_up(max(reach, 1), self.region.tile_size)
        chunks = []
        for side in self.region.core.shape:
            cuts = [-halo, *range(step, side - max(reach, 1) + 1, step), side + halo]
            chunks.append(tuple(end - start for start, end in pairwise(cuts)))
        return chunks


def gather(kernel: Callable[..., Any], *layers: Layer, reach: int) -> list[Task]:
    """A task for each tile, which calls `kernel(tile, *blocks)` with `reach` round each block."""
    task = dask.delayed(_Named(kernel), pure=False)  # type: ignore[attr-defined]
    return [
        task(tile, *(_whole(layer.around(tile, reach)) for layer in layers))
        for tile in layers[0].region.tiles
    ]


def _whole(array: da.Array) -> Task:
    """One block, from a graph left unoptimised so that tiles go on sharing their inputs."""
    return array.rechunk(-1).to_delayed(optimize_graph=False).item()


class _Named:
    """Spares Dask from pickling and hashing a kernel, model and all, to name its tasks."""

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self._kernel, self._token = kernel, uuid4().hex

    def __call__(self, *arguments: Any) -> Any:
        return self._kernel(*arguments)

    def __dask_tokenize__(self) -> str:
        return self._token
