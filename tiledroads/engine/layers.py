"""Lazy rasters over one region, and the two things done with them: map and gather."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from dask.delayed import delayed
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Bytes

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
    """(plane, row, column) values over a region and a halo round it, yet to be computed."""

    blocks: dict[Box, Task]
    """Boxes that cover it without overlap, and the task that gives the values of each."""
    region: Region
    halo: int

    @classmethod
    def of(cls, values: NDArray[Any], region: Region, *, halo: int) -> Self:
        """A layer of values that are in memory. It can be computed once."""
        # A graph keeps its arguments to the end, but lets a task's result go after its last use.
        handed_over = delayed([values].pop, pure=False, traverse=False)()
        return cls({region.core.grown(halo): handed_over}, region, halo)

    @classmethod
    def read(cls, read: Callable[[Box], NDArray[Any]], region: Region, *, halo: int) -> Self:
        """Read a region and its halo now, on this thread, so that no tile waits for a server."""
        return cls.of(read(region.core.grown(halo)), region, halo=halo)

    def map(self, kernel: Callable[[Box, Bytes], Bytes], *, reach: int) -> "Layer":
        """Run `kernel(box, block)` over overlapping tiles. The block has `reach` round the box.

        Outer tiles take their overlap from the region's halo, which shrinks by as much. It is
        Dask's `map_overlap`, but copies each block once at most.
        """
        core, halo = self.region.core, self.halo - reach
        boxes = [_with_halo(tile, core, halo) for tile in self.region.tiles]
        return Layer({box: _task(kernel, box, [self], reach) for box in boxes}, self.region, halo)


def gather(kernel: Callable[..., Any], *layers: Layer, reach: int) -> list[Task]:
    """A task for each tile, which calls `kernel(tile, *blocks)` with `reach` round each block."""
    return [_task(kernel, tile, layers, reach) for tile in layers[0].region.tiles]


def tile_by_tile(
    kernel: Callable[..., Any], *readers: Callable[[Box], NDArray[Any]], halo: int
) -> Callable[[Region], list[Task]]:
    """The simplest work on tiles: `kernel(tile, *blocks)`, with one block from each reader.

    A block is (plane, row, column), and has `halo` pixels on each side of the tile.
    """

    def tasks(region: Region) -> list[Task]:
        layers = (Layer.read(read, region, halo=halo) for read in readers)
        return gather(kernel, *layers, reach=halo)

    return tasks


def _with_halo(tile: Box, core: Box, halo: int) -> Box:
    """A tile, grown by `halo` on those sides that lie on the edge of the region's core."""
    sides = zip(tile, core, core.grown(halo), strict=True)
    return Box(*(outer if side == edge else side for side, edge, outer in sides))


def _task(kernel: Callable[..., Any], box: Box, layers: Sequence[Layer], reach: int) -> Task:
    """The task of `kernel(box, *blocks)`, with `reach` round the block of each layer."""
    window = box.grown(reach)
    needed = [
        {part: task for part, task in layer.blocks.items() if (part & window).area}
        for layer in layers
    ]
    parts = [list(blocks) for blocks in needed]

    def call(*values: list[NDArray[Any]]) -> Any:
        return kernel(box, *(_joined(window, *both) for both in zip(parts, values, strict=True)))

    return delayed(call, pure=False)(*(list(blocks.values()) for blocks in needed))


def _joined(window: Box, parts: list[Box], values: list[NDArray[Any]]) -> NDArray[Any]:
    """A window of the blocks that cover it. It is a view if one block holds it all."""
    if len(parts) == 1:
        return values[0][:, *window.within(parts[0])]
    joined = np.empty((len(values[0]), *window.shape), values[0].dtype)
    for part, block in zip(parts, values, strict=True):
        joined[:, *(part & window).within(window)] = block[:, *(part & window).within(part)]
    return joined
