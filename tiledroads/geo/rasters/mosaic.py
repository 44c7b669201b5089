"""The sources as one image on the working grid."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import Any, Self

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.crs import near_longitude, parse_crs, reproject
from tiledroads.geo.grid import Grid, common_crs, plan_grid
from tiledroads.geo.rasters import areas
from tiledroads.geo.rasters.classes import is_raster
from tiledroads.geo.rasters.inputs import Sources, describe_all
from tiledroads.geo.rasters.reader import Patch, Reader, pieces
from tiledroads.geo.rasters.sources import Source
from tiledroads.geo.storage.access import opened
from tiledroads.geo.storage.paths import expand
from tiledroads.kernels import collar
from tiledroads.kernels.arrays import Bools, Bytes, Floats, trim
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import SceneOptions

MAX_PIXELS = 4 * 10**12
MAX_FILE_PIXELS = 2 * 10**11
"""Of a single file that is no VRT: more is a damaged header."""


@dataclass(frozen=True, eq=False)
class Mosaic:
    """Where sources overlap, the last one wins. Outside them all is no-data."""

    grid: Grid
    sources: tuple[Source, ...]
    footprints: tuple[Box, ...]
    output_crs: CRS | None
    is_mask: bool = False
    aoi: shapely.STRtree | None = None
    excluded: "shapely.STRtree | Mosaic | None" = None
    """Polygons, or a raster that is not zero where it excludes."""

    @classmethod
    def open(
        cls,
        named: Sources,
        options: SceneOptions,
        resolution: float | None,
        *,
        coarsest: float = math.inf,
        is_mask: bool = False,
    ) -> Self:
        """With no `resolution`, the grid is the first source's own."""
        sources = describe_all(named, options, coarsest=coarsest, is_mask=is_mask)
        grid = plan_grid(sources, resolution) if resolution else Grid.of_source(sources[0])
        crs = common_crs(sources)
        if options.crs and crs is None:
            raise InputError("A picture with no georeferencing has no place in a CRS. Drop --crs.")
        output_crs = parse_crs(options.crs, "--crs") if options.crs else crs
        mosaic = cls(grid, sources, tuple(map(grid.footprint, sources)), output_crs, is_mask)
        if output_crs and not (output_crs.is_projected or output_crs.is_geographic):
            raise InputError(f"{options.crs} is no map. Give --crs a projected or geographic CRS.")
        mosaic = mosaic.within(options.aoi)
        if is_raster(options.exclude):
            return replace(
                mosaic, excluded=mosaic.overlay(options.exclude, options, nodata=math.nan)
            )
        if options.exclude is not None:
            return replace(mosaic, excluded=areas.read_area(options.exclude, grid, crs))
        return mosaic

    def overlay(
        self, named: Sources, options: SceneOptions, nodata: float | None = None
    ) -> "Mosaic":
        """The first band of other rasters, on this grid."""
        same = {key: getattr(options, key) for key in ("pixel_size", "sign", "requester_pays")}
        if options.source_crs:
            with opened(expand(named)[0]) as first:
                same["source_crs"] = None if first.crs else options.source_crs
        plain = SceneOptions(bands=(1,), nodata=nodata, **same)
        masks = describe_all(named, plain, coarsest=math.inf, is_mask=True)
        return Mosaic(
            self.grid, masks, tuple(map(self.grid.footprint, masks)), self.output_crs, True
        )

    def within(self, aoi: Any) -> Self:
        """Restricted to --aoi, if there is one, and refused if it is too large."""
        area = None if aoi is None else areas.read_area(aoi, self.grid, self.source_crs)
        mosaic = self if area is None else self.restricted(area)
        mosaic._check_size()
        return mosaic

    def restricted(self, aoi: shapely.STRtree) -> Self:
        kept = np.unique(self._index.query(aoi.geometries, "intersects")[1])
        if not len(kept):
            raise InputError(
                "--aoi misses the imagery. Give polygons, or west,south,east,north in degrees "
                "or in the imagery's CRS."
            )
        sources, footprints = zip(
            *((self.sources[i], self.footprints[i]) for i in kept), strict=True
        )
        return replace(self, sources=sources, footprints=footprints, aoi=aoi)

    @cached_property
    def extent(self) -> Box:
        return self._wanted(reduce(or_, self.footprints))

    @property
    def pixels(self) -> int:
        """Overlapping sources count twice, but never for more than the extent."""
        return min(sum((box & self.extent).area for box in self.footprints), self.extent.area)

    @property
    def pixel_area(self) -> float:
        """Square metres, in the middle of the extent."""
        return float(self.grid.pixel_areas(np.reshape(self.extent, (1, 2, 2)).mean(axis=1))[0])

    @property
    def paths(self) -> list[str]:
        """Of the sources and their sidecars, which no output may replace."""
        return [path for source in self.sources for path in (source.path, *source.sidecars)]

    @property
    def source_crs(self) -> CRS | None:
        return common_crs(self.sources)

    def from_output(self, points: Floats) -> Floats:
        return self.grid.to_pixels(reproject(points, self.output_crs, self.grid.crs))

    def to_output(self, positions: Floats) -> Floats:
        """Grid positions as points of the output. A line across 180 degrees does not jump."""
        crs = self.output_crs
        corner = self.grid.to_map(np.array([self.extent.corner], float))
        west = reproject(corner, self.grid.crs, crs)[0, 0]
        return near_longitude(reproject(self.grid.to_map(positions), self.grid.crs, crs), crs, west)

    def touching(self, box: Box) -> list[int]:
        """The sources that reach into a box, in their order."""
        near = self._index.query(shapely.box(*box))
        return [i for i in sorted(near.tolist()) if (self.footprints[i] & box).area]

    def shrunk(self, box: Box) -> Box:
        """The least box round what there is to read in this one."""
        parts = [box & self.footprints[index] for index in self.touching(box)]
        return self._wanted(reduce(or_, parts)) if parts else Box(0, 0, 0, 0)

    def reaches(self, box: Box) -> bool:
        return bool(self.shrunk(box).area)

    def cover(self, side: int, anchor: int) -> list[Box]:
        """The squares of `side` that a source reaches, from a corner on multiples of `anchor`."""
        extent = self.extent.snapped(anchor)
        squares: set[Box] = set()
        for footprint in (box & extent for box in self.footprints):
            rows, columns = footprint.within(extent)
            top = footprint.top - rows.start % side
            left = footprint.left - columns.start % side
            for part in Box(top, left, footprint.bottom, footprint.right).split(side):
                squares.add(Box(*part.corner, part.top + side, part.left + side) & extent)
        return sorted(square for square in squares if self.reaches(square))

    def read(self, box: Box, stretch: Stretch) -> Bytes:
        """Red, green, blue and validity (0 or 1) planes. Grey fills all three colours."""
        planes = np.zeros((4, *box.shape), np.uint8)
        for index in self.touching(box):
            footprint = self.footprints[index]
            if self.is_mask or self.touching(footprint.grown(-2))[:1] in ([], [index]):
                self._paste(index, planes, box, stretch)
                continue
            # It lies over an earlier source, which its collar must not hide.
            part = box & footprint
            own = np.zeros((4, *part.grown(collar.REACH).shape), np.uint8)
            self._paste(index, own, part.grown(collar.REACH), stretch)
            valid = trim(collar.without_collar(own[:3], own[3].view(bool)), collar.REACH)
            np.copyto(planes[:, *part.within(box)], trim(own, collar.REACH), where=valid)
        return planes

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the values that are read."""
        return np.dtype(np.uint8 if self.sources[0].dtype == "uint8" else np.float32)

    def values(self, box: Box) -> NDArray[Any]:
        """All bands as the files hold them, and a last plane of validity (0 or 1)."""
        planes = np.zeros((self.sources[0].count + 1, *box.shape), self.dtype)
        for part, patch in self.patches(box):
            _lay(planes[:, *part.within(box)], *patch)
        return planes

    def patches(self, box: Box, indices: list[int] | None = None) -> Iterator[tuple[Box, Patch]]:
        """Each source's share of a box, in pieces, with the values that the files hold."""
        for index in indices or self.touching(box):
            footprint = self.footprints[index]
            with Reader(self.sources[index], self.grid.resolution) as reader:
                for part, (values, valid) in pieces(
                    reader, self.grid, footprint, box, self._wanted
                ):
                    if valid.any():
                        yield part, (values, self._allowed(part, valid))

    def _paste(self, index: int, planes: Bytes, box: Box, stretch: Stretch) -> None:
        for part, (values, valid) in self.patches(box, [index]):
            _lay(planes[:, *part.within(box)], stretch.to_bytes(values), valid)

    def _wanted(self, box: Box) -> Box:
        return box if self.aoi is None else areas.bounds_in(self.aoi, box)

    def _allowed(self, box: Box, valid: Bools) -> Bools:
        if self.aoi is None and self.excluded is None:
            return valid
        valid = valid.copy()
        if isinstance(self.excluded, Mosaic):
            for part, (values, covered) in self.excluded.patches(box):
                valid[part.within(box)] &= ~(covered & (values[0] != 0))
        if self.aoi is not None:
            valid &= areas.covered(self.aoi, box)
        if isinstance(self.excluded, shapely.STRtree):
            valid &= ~areas.covered(self.excluded, box)
        return valid

    @cached_property
    def _index(self) -> Any:
        return shapely.STRtree(shapely.box(*np.transpose(self.footprints)))

    def _check_size(self) -> None:
        for source, box in zip(self.sources, self.footprints, strict=True):
            if (count := (box & self.extent).area) > MAX_FILE_PIXELS and not source.sidecars:
                raise InputError(
                    f"{source.path} claims to cover {count:,} working pixels, and the limit for a "
                    f"file is {MAX_FILE_PIXELS:,}. Check its header, or give --aoi."
                )
        if self.pixels > MAX_PIXELS:
            raise InputError(
                f"The sources cover more than {MAX_PIXELS:,} working pixels. "
                "Check their headers, or run each area by itself."
            )


def _lay(planes: NDArray[Any], values: NDArray[Any], valid: Bools) -> None:
    where = True if valid.all() else valid
    np.copyto(planes[:-1], values, where=where)
    np.copyto(planes[-1], 1, where=where)


def bounded_cache() -> AbstractContextManager[object]:
    """GDAL's block cache would otherwise grow to 5% of the machine's memory."""
    environment: AbstractContextManager[object] = rasterio.Env(GDAL_CACHEMAX=32 * 2**20)
    return environment
