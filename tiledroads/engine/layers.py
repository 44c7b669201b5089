"""Lazy rasters over one region, and the two things done with them: map and gather."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

import dask
import numpy as np
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Bytes, round_up

if TYPE_CHECKING:
    import dask.array as da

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
    """(plane, row, column) values over a region and a halo round it. Maps give bytes."""

    array: "da.Array | NDArray[Any]"
    region: Region
    halo: int

    @classmethod
    def read(cls, read: Callable[[Box], NDArray[Any]], region: Region, *, halo: int) -> Self:
        """Read a region and its halo now, on this thread, so that no tile waits for a server."""
        return cls(read(region.core.grown(halo)), region, halo)

    def map(self, kernel: Callable[[Box, Bytes], Bytes], *, reach: int, planes: int) -> "Layer":
        """Run `kernel(box, block)` over overlapping tiles. The block has `reach` round the box.

        Outer tiles take their overlap from the region's halo, which shrinks by as much.
        """
        halo = self.halo - reach
        chunks = self._chunks(reach, halo)
        corner = self.region.core.grown(halo).corner
        rows, columns = ([*accumulate(c, initial=at)] for c, at in zip(chunks, corner, strict=True))

        def placed(block: Bytes, block_id: tuple[int, int, int]) -> Bytes:
            _, i, j = block_id
            return kernel(Box(rows[i], columns[j], rows[i + 1], columns[j + 1]), block)

        array = _cut(self.array, self._chunks(reach, self.halo)).map_overlap(
            placed,
            name=uuid4().hex,
            depth={0: 0, 1: reach, 2: reach},
            boundary="none",
            trim=False,
            chunks=((planes,), *chunks),
            meta=np.empty((0, 0, 0), np.uint8),
        )
        return Layer(array, self.region, halo)

    def around(self, tile: Box, reach: int) -> Task:
        """A task that gives a tile's block, with `reach` pixels on each side.

        The graph is left unoptimised, so that tiles go on sharing their inputs.
        """
        window = self.array[:, *tile.grown(reach).within(self.region.core.grown(self.halo))]
        if isinstance(window, np.ndarray):
            return window
        whole = _cut(window, [(side,) for side in window.shape[1:]])
        return whole.to_delayed(optimize_graph=False).item()

    def _chunks(self, reach: int, halo: int) -> list[tuple[int, ...]]:
        """Dask chunk sizes down and across, with `halo` added to the outer ones.

        Cuts lie on the tiles' seams, but leave no chunk thinner than the overlap: Dask would recut
        it.
        """
        step = round_up(max(reach, 1), self.region.tile_size)
        chunks = []
        for side in self.region.core.shape:
            cuts = [-halo, *range(step, side - max(reach, 1) + 1, step), side + halo]
            chunks.append(tuple(end - start for start, end in pairwise(cuts)))
        return chunks


def gather(kernel: Callable[..., Any], *layers: Layer, reach: int) -> list[Task]:
    """A task for each tile, which calls `kernel(tile, *blocks)` with `reach` round each block."""
    task = dask.delayed(kernel, pure=False, traverse=False)  # type: ignore[attr-defined]
    return [
        task(tile, *(layer.around(tile, reach) for layer in layers))
        for tile in layers[0].region.tiles
    ]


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


def _cut(array: "da.Array | Bytes", chunks: list[tuple[int, ...]]) -> "da.Array":
    """Pixels in memory are cut into views. Dask would copy them."""
    import dask.array as da  # Slow to import, and a job that only gathers does without it.

    if isinstance(array, da.Array):
        recut: da.Array = array.rechunk((-1, *chunks), method="tasks")
        return recut
    name = uuid4().hex
    rows, columns = (enumerate(pairwise(accumulate(sides, initial=0))) for sides in chunks)
    views = {
        (name, 0, i, j): array[:, slice(*down), slice(*across)]
        for (i, down), (j, across) in product(rows, columns)
    }
    return da.Array(views, name, ((len(array),), *chunks), meta=array)
