"""The sources as one image on the working grid."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, Self

import numpy as np
import rasterio
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.crs import near_longitude, reproject
from tiledroads.geo.grid import Grid, output_crs, pixel_size, plan_grid
from tiledroads.geo.sources import Source, Sources, describe, find_paths, opened
from tiledroads.geo.warp import BLOCK, Patch, read_window, warp_block
from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import SceneOptions

MAX_PIXELS = 4 * 10**12


@dataclass(frozen=True)
class Mosaic:
    """Where sources overlap, the last one wins. Outside them all is no-data."""

    grid: Grid
    sources: tuple[Source, ...]
    footprints: tuple[Box, ...]

    @classmethod
    def open(
        cls, named: Sources, options: SceneOptions, *, coarsest: float, is_mask: bool = False
    ) -> Self:
        sources = tuple(describe(path, options, is_mask=is_mask) for path in find_paths(named))
        first = sources[0]
        for source in sources:
            if (size := max(pixel_size(source))) > coarsest * 1.02:
                raise InputError(
                    f"{source.path} has pixels of {size:,.1f} m, too coarse for this job. "
                    f"Give imagery of {coarsest:g} m a pixel or finer."
                )
            if source.dtype != first.dtype:
                raise InputError(
                    f"{first.path} holds {first.dtype} and {source.path} {source.dtype}. "
                    "Convert them to one type, or run them separately."
                )
        if first.crs is None and len(sources) > 1:
            raise InputError("Pictures with no georeferencing make no mosaic. Give one at a time.")
        grid = plan_grid(sources, options.resolution)
        footprints = tuple(map(grid.footprint, sources))
        if sum(box.area for box in footprints) > MAX_PIXELS:
            raise InputError(
                f"The sources cover more than {MAX_PIXELS:,} working pixels. "
                "Check their headers, or run each area by itself."
            )
        return cls(grid, sources, footprints)

    @property
    def extent(self) -> Box:
        return reduce(or_, self.footprints)

    @property
    def output_crs(self) -> CRS | None:
        return output_crs(self.sources)

    def to_output(self, positions: Floats) -> Floats:
        """Grid positions as points of the output. A line across 180 degrees does not jump."""
        crs = self.output_crs
        corner = self.grid.to_map(np.array([self.extent.corner], float))
        west = reproject(corner, self.grid.crs, crs)[0, 0]
        return near_longitude(reproject(self.grid.to_map(positions), self.grid.crs, crs), crs, west)

    def cover(self, side: int, anchor: int) -> list[Box]:
        """The squares of `side` that a source reaches, from a corner on multiples of `anchor`."""
        extent = self.extent.snapped(anchor)
        squares: set[Box] = set()
        for footprint in self.footprints:
            rows, columns = footprint.within(extent)
            top = footprint.top - rows.start % side
            left = footprint.left - columns.start % side
            for part in Box(top, left, footprint.bottom, footprint.right).split(side):
                squares.add(Box(*part.corner, part.top + side, part.left + side) & extent)
        return sorted(squares)

    def read(self, box: Box, stretch: Stretch) -> Bytes:
        """Red, green, blue and validity (0 or 1) planes. Grey fills all three colours."""
        planes = np.zeros((4, *box.shape), np.uint8)
        for part, (values, valid) in self.patches(box):
            target = planes[:, *part.within(box)]
            np.copyto(target[:3], stretch.to_bytes(values), where=valid.all() or valid)
            target[3] |= valid
        return planes

    def patches(self, box: Box) -> Iterator[tuple[Box, Patch]]:
        """Each source's share of a box, in pieces, with the values that the files hold."""
        for source, footprint in zip(self.sources, self.footprints, strict=True):
            if not (wanted := box & footprint).area:
                continue
            with opened(source.path) as dataset:
                if self.grid.shares_pixels_with(source):
                    yield from _copied(dataset, source, footprint, wanted)
                    continue
                for block in wanted.snapped(BLOCK).split(BLOCK):
                    if patch := warp_block(dataset, source, self.grid, block):
                        rows, columns = (block & wanted).within(block)
                        yield block & wanted, (patch[0][:, rows, columns], patch[1][rows, columns])


def _copied(
    dataset: Any, source: Source, footprint: Box, wanted: Box
) -> Iterator[tuple[Box, Patch]]:
    for top in range(wanted.top, wanted.bottom, BLOCK):
        strip = wanted & Box(top, wanted.left, top + BLOCK, wanted.right)
        rows, columns = strip.within(footprint)
        window = Box(rows.start, columns.start, rows.stop, columns.stop)
        yield strip, read_window(dataset, source, window, window.shape)


def bounded_cache() -> AbstractContextManager[object]:
    """GDAL's block cache would otherwise grow to 5% of the machine's memory."""
    environment: AbstractContextManager[object] = rasterio.Env(GDAL_CACHEMAX=96 * 2**20)
    return environment
