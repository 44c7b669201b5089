"""The sources as one image on the working grid."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from itertools import product
from operator import or_
from typing import Any, Literal, Self

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.crs import near_longitude, parse_crs, reproject
from tiledroads.geo.grid import Grid, common_crs, pixel_size, plan_grid
from tiledroads.geo.rasters import areas, compose
from tiledroads.geo.rasters.classes import is_raster
from tiledroads.geo.rasters.compose import Layer, View
from tiledroads.geo.rasters.fingerprints import files_of
from tiledroads.geo.rasters.inputs import Sources, describe_all
from tiledroads.geo.rasters.reader import Patch, Reader, pieces
from tiledroads.geo.rasters.sources import AllBands, Source
from tiledroads.kernels import clouds, collar, seams
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints
from tiledroads.kernels.radiometry import Stretch, cells_of, image_stretch
from tiledroads.options import SceneOptions

MAX_PIXELS = 4 * 10**12
MAX_FILE_PIXELS = 2 * 10**11
"""Of a single file that is no VRT: more is a damaged header."""
WIDEST_SEAM_M = 10
"""No-data up to this wide, or three pixels of a coarse source, is painted over."""
_DEEP_WHITE = 190
"""A stretch leaves room above the brightest ground, so white is less than 255."""
_PROBE = 256


@dataclass(frozen=True, eq=False)
class Mosaic:
    """Where sources overlap, the last one wins unless it has no imagery there.

    It holds no pixels and no open file, so it is cheap to send to a worker.
    """

    grid: Grid
    sources: tuple[Source, ...]
    footprints: tuple[Box, ...]
    """The box of each source on the grid."""
    output_crs: CRS | None
    is_mask: bool = False
    aoi: shapely.STRtree | None = None
    excluded: "shapely.STRtree | Mosaic | None" = None
    """Polygons, or a raster that is not zero where it excludes."""
    screen: bool = False
    """Whether `read` looks for cloud, collars and black seams, as the road job wants."""
    tied: Mapping[Source, "shapely.STRtree | Mosaic"] = field(default_factory=dict)
    """Exclusions that hide one source, and so uncover those beneath it."""
    named_paths: tuple[str, ...] = ()
    """Of all the files that were given, be they read or not."""
    levels: Mapping[Source, Floats] = field(default_factory=dict)
    """The (2, band) gains and offsets by which `values` matches some sources to the others."""

    @classmethod
    def open(
        cls,
        named: Sources,
        options: SceneOptions,
        resolution: float | None,
        *,
        coarsest: float = math.inf,
        is_mask: bool = False,
        screen: bool = False,
        grid: Grid | None = None,
    ) -> Self:
        """Reads the headers, and plans a grid with pixels of `resolution` metres.

        With no `resolution` or `grid`, the grid is the first source's own. Sources with pixels of
        over `coarsest` metres are refused. `is_mask` says that they are masks, not imagery.
        """
        sources, paths = describe_all(named, options, coarsest=coarsest, is_mask=is_mask)
        mosaic = cls.of(sources, options, resolution, grid)
        paths += mosaic.named_paths
        return replace(mosaic, is_mask=is_mask, screen=screen, named_paths=paths)

    @classmethod
    def of(
        cls,
        sources: tuple[Source, ...],
        options: SceneOptions,
        resolution: float | None,
        grid: Grid | None = None,
    ) -> Self:
        """A mosaic of sources whose headers have been read, less what the options exclude."""
        if grid is None:
            grid = plan_grid(sources, resolution) if resolution else Grid.of_source(sources[0])
        crs = common_crs(sources)
        if options.crs and crs is None:
            raise InputError("A picture with no georeferencing has no place in a CRS. Drop --crs.")
        output_crs = parse_crs(options.crs, "--crs") if options.crs else crs
        mosaic = cls(grid, sources, tuple(map(grid.footprint, sources)), output_crs)
        if output_crs and not (output_crs.is_projected or output_crs.is_geographic):
            raise InputError(f"{options.crs} is no map. Give --crs a projected or geographic CRS.")
        return mosaic._without(options.exclude, options).within(options.aoi)

    def _without(self, exclude: Any, options: SceneOptions) -> Self:
        """With the exclusions of FILE, or of SOURCE=FILE, which hide only that source."""
        if exclude is None:
            return self
        name, exclude = areas.split_source(exclude)
        area = (
            self.overlay(exclude, options, "exclusions")
            if is_raster(exclude)
            else self._area(exclude, "--exclude")
        )
        if name is None:
            return replace(self, excluded=area)
        if not (named := [source for source in self.sources if source.is_called(name)]):
            known = ", ".join(source.name for source in self.sources[:5])
            raise InputError(
                f"--exclude names {name}, which is no source. Give one such as {known}."
            )
        files = (exclude,) if isinstance(exclude, str) else ()
        return replace(self, tied=dict.fromkeys(named, area), named_paths=files)

    def _area(self, area: Any, option: str) -> shapely.STRtree:
        return areas.read_area(area, self.grid, self.extent, self.source_crs, option)

    def overlay(
        self,
        named: Sources,
        options: SceneOptions,
        holds: Literal["roads", "exclusions", "heights", "labels"] = "roads",
    ) -> "Mosaic":
        """Other rasters, in any grid or CRS, on this grid. Refuses them if they miss the imagery.

        All bands of heights and labels are read, and the first of a mask of roads or exclusions.
        """
        bands = (1,) if holds in ("roads", "exclusions") else None
        plain = AllBands.like(options, bands)
        described, paths = describe_all(named, plain, coarsest=math.inf, is_mask=holds != "heights")
        sources = list(map(self._placed, described))
        if holds == "heights":
            sources = [replace(source, holds="heights") for source in sources]
        elif holds != "roads":
            sources = [replace(source, holds="labels", overviews=()) for source in sources]
        placed = {source: self._footprint_of(source) for source in sources}
        if not (kept := {source: box for source, box in placed.items() if self.reaches(box)}):
            raise InputError(
                f"The {holds} in {sources[0].path} miss the imagery. "
                f"Check the CRS of both, or give {holds} of this area."
            )
        footprints = tuple(kept.values())
        return Mosaic(self.grid, tuple(kept), footprints, self.output_crs, True, named_paths=paths)

    def _placed(self, source: Source) -> Source:
        """Where one of the two has no CRS, they share their coordinates or else their pixels."""
        first = self.sources[0]
        if source.crs is not None and first.crs is not None:
            return source
        if not (source.transform.is_identity or first.transform.is_identity):
            in_same_coordinates = replace(source, crs=first.crs)
            if self.reaches(self._footprint_of(in_same_coordinates)):
                return in_same_coordinates
        if len(self.sources) == 1 and source.shape == first.shape:
            return replace(source, crs=first.crs, transform=first.transform)
        if source.shape != self.extent.shape:
            raise InputError(
                f"{source.path} and the imagery differ in size, and one has no CRS to align them "
                "by. Georeference both, or give two of one size."
            )
        return replace(source, crs=self.grid.crs, transform=self.grid.transform_of(self.extent))

    def _footprint_of(self, source: Source) -> Box:
        try:
            return self.grid.footprint(source)
        except InputError:  # It is far away, or so large that this grid cannot hold its corners.
            corners = np.reshape(self.extent, (2, 2)).astype(float)
            with np.errstate(invalid="ignore"):
                is_near = Box(0, 0, *source.shape).holds(self.grid.in_source(corners, source)).any()
            return self.extent if is_near else Box(0, 0, 0, 0)

    def within(self, aoi: Any) -> Self:
        """Restricted to --aoi, if there is one, and refused if it is too large."""
        area = None if aoi is None else self._area(aoi, "--aoi")
        mosaic = self if area is None else self.restricted(area)
        mosaic._check_size()
        return mosaic

    def restricted(self, aoi: shapely.STRtree) -> Self:
        """Only the sources and pixels in some polygons on the grid."""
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
        """Of the sources, their sidecars and the exclusions, which no output may replace."""
        rasters = {
            area for area in (self.excluded, *self.tied.values()) if isinstance(area, Mosaic)
        }
        return [
            *self.named_paths,
            *(path for source in self.sources for path in files_of(source)),
            *(path for raster in rasters for path in raster.paths),
        ]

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
        """(4, row, column) bytes: red, green, blue and validity (0 or 1). Grey fills all three.

        A mask has two planes: its values and validity.
        """
        return self.view(box, stretch).planes

    def view(self, box: Box, stretch: Stretch) -> View:
        """What `read` gives, with the source of each pixel."""
        margin = 3 * self._widest_seam
        frame = compose.with_margin(box, margin + seams.LEVEL_REACH)
        if not (has_seams := self.screen and len(set(self._surveys[self.touching(frame)])) > 1):
            frame = box.grown(margin)
        layers = self._layers(frame, stretch)
        empty = np.zeros((self._plane_count, *frame.shape), np.uint8)
        view = compose.best_pixels(layers, frame, empty)
        compose.fill_gaps(view, self._widest_seam, self._allowed)
        if has_seams:
            compose.level(view, self._surveys, self._widest_seam)
        return view.cut(box)

    @cached_property
    def _surveys(self) -> Ints:
        return compose.surveys(self.sources, self.footprints)

    def glance(self, box: Box, stretch: Stretch) -> Bytes:
        """What `read` gives, judged by the box alone. That spares a sample the wide margins."""
        layers = self._layers(box, stretch, limit=box)
        empty = np.zeros((self._plane_count, *box.shape), np.uint8)
        return compose.best_pixels(layers, box, empty).planes

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Of the values that are read."""
        is_bytes = all(source.depth == "uint8" for source in self.sources)
        return np.dtype(np.uint8 if is_bytes else np.float32)

    def values(self, box: Box) -> NDArray[Any]:
        """All bands, scaled as the files declare, and a last plane of validity (0 or 1)."""
        empty = np.zeros((self.sources[0].count + 1, *box.shape), self.dtype)
        return np.ascontiguousarray(compose.best_pixels(self._layers(box), box, empty).planes)

    def raw_colours(self, box: Box) -> Floats:
        """(3, row, column) values with no stretch or screening, and NaN for no-data."""
        image = np.full((3, *box.shape), np.nan, np.float32)
        for part, (values, valid) in self.patches(box):
            np.copyto(image[:, *part.within(box)], values, where=valid)
        return image

    def patches(self, box: Box, indices: list[int] | None = None) -> Iterator[tuple[Box, Patch]]:
        """Each source's share of a box, in pieces, with the values that the files hold."""
        for index in indices or self.touching(box):
            footprint = self.footprints[index]
            with Reader(self.sources[index], self.grid.resolution) as reader:
                for part, (values, valid) in pieces(
                    reader, self.grid, footprint, box, self._wanted
                ):
                    if valid.any():
                        is_whole = self.aoi is None and self.excluded is None
                        yield part, (values, valid if is_whole else valid & self._allowed(part))

    @property
    def _plane_count(self) -> int:
        """Of what `read` gives."""
        return 2 if self.is_mask else 4

    def _layers(
        self, box: Box, stretch: Stretch | None = None, limit: Box | None = None
    ) -> list[Layer]:
        return [
            Layer(index, self.footprints[index], partial(self._ranked, index, stretch, limit))
            for index in self.touching(box)
        ]

    def _ranked(
        self, index: int, stretch: Stretch | None, limit: Box | None, box: Box
    ) -> NDArray[Any]:
        """One source's bands, as bytes if there is a stretch, and a last plane of ranks.

        A margin is read round the box to screen it by, but not beyond `limit`.
        """
        source, footprint = self.sources[index], self.footprints[index]
        screen = self.screen and stretch is not None
        overlaps = not self.is_mask and len(self.touching(footprint.grown(-1))) > 1
        cell = clouds.cell_side(self.grid.resolution)
        frame, framed = box, compose.with_margin(footprint, collar.REACH)
        if screen or overlaps:
            reach = compose.screen_reach(self._widest_seam, cell, overlaps=overlaps)
            frame = compose.with_margin(box, reach if screen else collar.FIND_REACH)
            frame = (frame & framed) | box
        stretch = stretch and self._stretch_of(index, stretch)
        dtype = np.uint8 if stretch or source.depth == "uint8" else np.float32
        count = self._plane_count if stretch else source.count + 1
        planes: NDArray[Any] = np.zeros((count, *frame.shape), dtype)
        for part, (values, valid) in self.patches(frame & (limit or frame), [index]):
            here, where = part.within(frame), True if valid.all() else valid
            bands = stretch.to_bytes(values[: len(planes) - 1]) if stretch else values
            np.copyto(planes[:-1, *here], bands, where=where)
            np.copyto(planes[-1][here], compose.CLEAR, where=where)
        own = planes[:, *(framed & frame).within(frame)]
        if own.size and (screen or overlaps):
            blur = max(pixel_size(source)) / self.grid.resolution
            fringe = min(max(round(1.5 * blur), 3), collar.MOST_FRINGE)
            if screen:
                white = 255 if source.depth == "uint8" else _DEEP_WHITE
                compose.screen(
                    own,
                    fringe=fringe,
                    widest_seam=self._widest_seam,
                    cell=cell,
                    white=white,
                    overlaps=overlaps,
                )
            else:
                compose.rank_collar(own, fringe, is_dropped=False)
        planes = planes[:, *box.within(frame)]
        self._rank_masked(source, planes[-1], box)
        return planes if stretch else self._levelled(source, planes)

    def _levelled(self, source: Source, planes: NDArray[Any]) -> NDArray[Any]:
        """A source's bands and ranks in the mosaic's type, and with its `levels` applied."""
        planes = planes.astype(self.dtype, copy=False)
        if source in self.levels:
            gain, offset = self.levels[source][..., None, None]
            for top in range(0, planes.shape[1], 32):  # In strips, to spare memory.
                strip = planes[:, top : top + 32]
                values = (strip[:-1] * gain + offset) * (strip[-1] > compose.NO_DATA)
                strip[:-1] = np.rint(values).clip(0, 255) if self.dtype == np.uint8 else values
        return planes

    def _rank_masked(self, source: Source, ranks: NDArray[Any], box: Box) -> None:
        """Lowers the ranks of a box where a source's own masks and exclusions say so."""
        for mask in source.masks:
            alone = Mosaic(self.grid, (mask,), (self._footprint_of(mask),), None, True)
            for part, (values, valid) in alone.patches(box):
                marked = clouds.read_mask(values, mask.mask_kind, mask.mask_classes)
                for where, rank in zip(marked, (compose.CLOUD, compose.DOUBTFUL), strict=True):
                    here = ranks[part.within(box)]
                    np.minimum(here, rank, out=here, where=where & valid)
        if source in self.tied:
            np.minimum(ranks, compose.CLOUD, out=ranks, where=_marked(self.tied[source], box))

    def _stretch_of(self, index: int, shared: Stretch) -> Stretch:
        """The mosaic's stretch where it suits a source, so that one survey's tiles match."""
        source = self.sources[index]
        if self.is_mask or len(self.sources) == 1:
            return shared
        if source.depth == "uint8":
            return Stretch()
        own = _own_stretch(source, self.grid, self.footprints[index])
        return shared if own is None or shared.suits(own) else own

    @cached_property
    def _widest_seam(self) -> int:
        """In pixels, and even. Where they are tiny, as for vehicles, less is made up."""
        coarsest = max((max(pixel_size(source)) for source in self.sources[:16]), default=0)
        pixels = max(WIDEST_SEAM_M, 3 * coarsest) / self.grid.resolution
        return 2 * math.ceil(min(pixels, 24 if self.screen else 12) / 2 - 0.1)

    def _wanted(self, box: Box) -> Box:
        return box if self.aoi is None else areas.bounds_in(self.aoi, box)

    def _allowed(self, box: Box) -> Bools:
        """The pixels that --aoi and --exclude leave."""
        valid = np.ones(box.shape, bool) if self.aoi is None else areas.covered(self.aoi, box)
        if self.excluded is not None:
            valid &= ~_marked(self.excluded, box)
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


def _marked(area: shapely.STRtree | Mosaic, box: Box) -> Bools:
    """The pixels of a box that lie in polygons, or where a raster has data that is not 0."""
    if isinstance(area, shapely.STRtree):
        return areas.covered(area, box)
    marked = np.zeros(box.shape, bool)
    for part, (values, valid) in area.patches(box):
        marked[part.within(box)] |= valid & (values[0] != 0)
    return marked


@lru_cache(maxsize=4096)
def _own_stretch(source: Source, grid: Grid, footprint: Box) -> Stretch | None:
    """From up to 16 windows spread over one source. None if they show nothing."""
    alone, (rows, columns) = Mosaic(grid, (source,), (footprint,), None), footprint.shape
    starts = (
        np.linspace(0, max(side - _PROBE, 0), min(-(-side // _PROBE), 4), dtype=int).tolist()
        for side in (rows, columns)
    )
    boxes = (
        Box(0, 0, _PROBE, _PROBE).moved(*footprint.corner).moved(*at) for at in product(*starts)
    )
    values, texture = zip(*(cells_of(alone.raw_colours(box)) for box in boxes), strict=True)
    if not (textures := np.concatenate(texture)).any():
        return None
    return image_stretch(np.concatenate(values, axis=1), textures)


def bounded_cache() -> AbstractContextManager[object]:
    """GDAL's block cache would otherwise grow to 5% of the machine's memory."""
    environment: AbstractContextManager[object] = rasterio.Env(GDAL_CACHEMAX=32 * 2**20)
    return environment
