"""Heights above the ground, on the imagery's grid."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import cv2
import numpy as np

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.point_clouds import point_cloud_files
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.reader import BLOCK
from tiledroads.jobs.classes.plan import Planes
from tiledroads.jobs.landcover.laser import Survey
from tiledroads.jobs.landcover.options import LandcoverOptions
from tiledroads.kernels.arrays import Floats

MAX_WINDOW_PX = 4096
MAX_BANDS = 8
_CELLS_ACROSS = 16
_NEAR_ZERO, _SUNKEN, _TALL = 1.0, 5.0, 50.0
_LOOKS, _MOST_TRIES = 4, 64


@dataclass(frozen=True)
class LaserHeights:
    """From point clouds. Called with a box, it gives three of `laser.BANDS`, and validity."""

    survey: Survey
    terrain: Mosaic | None
    is_above_ground: bool

    @classmethod
    def open(cls, paths: list[str], imagery: Mosaic, options: LandcoverOptions) -> Self:
        terrain = None
        if options.terrain is not None:
            terrain = imagery.overlay(options.terrain, options, "heights")
        survey = Survey.open(paths, imagery, options.ground_window)
        return cls(survey, terrain, options.heights_are == "above-ground")

    @property
    def files(self) -> tuple[Mosaic, ...]:
        return () if self.terrain is None else (self.terrain,)

    def settled(self, imagery: Mosaic, options: LandcoverOptions) -> Self:
        """With the points gridded, which reads them all."""
        settled = replace(self, survey=self.survey.gridded(options.workers, options.work_dir))
        if self.terrain is not None:
            cell, blocks = self.survey.cell, list(settled.survey.blocks)[:_LOOKS]
            boxes = [Box(*(cell * side for side in block)) & imagery.extent for block in blocks]
            errors = [np.zeros(0)]
            for box in (box & Box(*box.corner, box.top + 1024, box.left + 1024) for box in boxes):
                own, given = settled.survey.values(box), self.terrain.values(box)
                errors.append((own[4] - given[0])[own[-1] * given[-1] > 0])
            if (error := np.concatenate(errors)).size and abs(np.median(error)) > _SUNKEN:
                raise InputError(
                    f"{self.terrain.sources[0].path} lies {abs(np.median(error)):,.0f} m off the "
                    "point cloud's ground. Give it in metres on the same datum, or drop --terrain."
                )
        return settled

    def bands(self, box: Box) -> Floats:
        """All of `laser.BANDS`, and a last plane of validity."""
        planes = self.survey.values(box)
        if self.terrain is not None:
            given = self.terrain.values(box)
            np.copyto(planes[4], given[0], where=given[-1] * planes[-1] > 0)
        elif self.is_above_ground:
            planes[4] = 0
        planes[0] = planes[3] - planes[4]
        return planes

    def __call__(self, box: Box) -> Planes:
        return self.bands(box)[[0, 1, 2, -1]]


@dataclass(frozen=True)
class RasterHeights:
    """From rasters. Called with a box, it gives each band above the ground, and validity."""

    surface: Mosaic
    terrain: Mosaic | None
    window: int
    """Pixels across the opening that estimates the ground. 0 where none is needed."""

    @classmethod
    def open(cls, imagery: Mosaic, options: LandcoverOptions) -> Self:
        surface = imagery.overlay(options.heights, options, "heights")
        if surface.sources[0].count > MAX_BANDS:
            raise InputError(
                f"{surface.sources[0].path} has over {MAX_BANDS} bands. Give only heights."
            )
        if options.terrain is not None:
            return cls(surface, imagery.overlay(options.terrain, options, "heights"), 0)
        if options.heights_are == "above-ground":
            return cls(surface, None, 0)
        if (window := options.ground_window / imagery.grid.resolution) > MAX_WINDOW_PX:
            raise InputError(
                f"--ground-window is over {MAX_WINDOW_PX:,} pixels. Give less, or --terrain."
            )
        return cls(surface, None, max(round(window), 3))

    @property
    def files(self) -> tuple[Mosaic, ...]:
        return (self.surface,) if self.terrain is None else (self.surface, self.terrain)

    def settled(self, imagery: Mosaic, options: LandcoverOptions) -> Self:
        """With what only the values can tell: whether they are above ground, and what 0 means."""
        heights_are = options.heights_are
        if self.terrain is not None:
            self._check_terrain(imagery, self.terrain)
            return self
        if heights_are == "surface":
            return self
        if any(source.nodata == 0 for source in self.surface.sources):
            # Heights above ground are often declared so, to draw the ground transparent.
            sources = (replace(s, nodata=s.nodata or None) for s in self.surface.sources)
            filled = replace(self, surface=replace(self.surface, sources=tuple(sources)))
            if heights_are == "above-ground" or filled._has_ground_of_zeros(imagery):
                return replace(filled, window=0)
        if not self.window:
            return self
        ground = np.abs(self._glance(imagery)[1])
        is_level = ground.size and np.median(ground) < _NEAR_ZERO
        # Beside a sea of zeros, the land may still rise.
        return replace(self, window=0) if is_level and np.quantile(ground, 0.9) < _TALL else self

    def _has_ground_of_zeros(self, imagery: Mosaic) -> bool:
        """Unlike a collar or pinholes, it is much of the area and lies round all that stands."""
        surface, ground = self._glance(imagery)
        stands = surface > 0
        return bool(
            0 < stands.sum() < 0.9 * stands.size
            and np.median(ground[stands]) < _NEAR_ZERO
            and np.median(surface[stands]) < _TALL
        )

    def _check_terrain(self, imagery: Mosaic, terrain: Mosaic) -> None:
        above = self._glance(imagery)[0]
        if above.size and (depth := -np.quantile(above, 0.75)) > _SUNKEN:
            raise InputError(
                f"{self.surface.sources[0].path} lies {depth:,.0f} or more below "
                f"{terrain.sources[0].path}. Give both one unit and vertical datum, or drop "
                "--terrain if the heights are above ground already."
            )

    def _glance(self, imagery: Mosaic) -> Floats:
        """Heights of the first band, and the estimated ground under them, in a few blocks."""
        extent, looks = imagery.extent & self.surface.extent, [np.zeros((2, 0))]
        rng = np.random.default_rng(0)
        for _ in range(_MOST_TRIES if extent.area else 0):
            top, left = (extent.corner + rng.integers(extent.shape)).tolist()
            box = Box(top, left, top + 1, left + 1).snapped(BLOCK)
            planes, ground = self._with_ground(box) if self.window else (self(box), np.zeros(1))
            if (known := planes[-1] > 0).any():
                looks.append(np.array(np.broadcast_arrays(planes[0], ground))[:, known][:, ::17])
            if len(looks) > _LOOKS:
                break
        return np.hstack(looks)

    def __call__(self, box: Box) -> Planes:
        if self.terrain is not None:
            planes, below = self.surface.values(box).astype(np.float32), self.terrain.values(box)
            planes[:-1] -= below[0]
            planes *= planes[-1] * below[-1]
        elif self.window:
            planes, ground = self._with_ground(box)
            planes[:-1] -= ground * planes[-1]
        else:
            planes = self.surface.values(box)
        return planes

    def _with_ground(self, box: Box) -> tuple[Planes, Planes]:
        """The ground is a grey opening of the lowest heights, in cells fixed to the grid."""
        cell = 2 ** max(int(math.log2(self.window / _CELLS_ACROSS)), 0)
        radius = max(round(self.window / cell / 2), 1)
        around = box.snapped(cell).grown(2 * radius * cell)
        planes = self.surface.values(around)
        lowest, high = planes[:-1].min(axis=0), 255 if planes.dtype == np.uint8 else 2**30
        if not planes[-1].all():
            lowest[planes[-1] == 0] = high
        for _ in "rows", "columns":
            lowest = reduce(np.minimum, (lowest[at::cell] for at in range(cell))).T
        square = np.ones((2 * radius + 1,) * 2, np.uint8)
        # Only windows centred on data count: one that barely touches it would lie on a roof.
        floors = cv2.erode(np.ascontiguousarray(lowest), square)
        floors[lowest == high] = 0 if planes.dtype == np.uint8 else -high
        ground = cv2.dilate(floors, square).repeat(cell, axis=1).repeat(cell, axis=0)
        return planes[:, *box.within(around)], ground[box.within(around)]


Heights = LaserHeights | RasterHeights


def open_heights(imagery: Mosaic, options: LandcoverOptions) -> Heights | None:
    """Reads the headers of --heights, if that was given."""
    paths = [] if options.heights is None else point_cloud_files(options.heights)
    if paths:
        return LaserHeights.open(paths, imagery, options)
    if options.save_heights is not None:
        raise InputError("--save-heights is for point clouds. Give --heights LAS or LAZ files.")
    return None if options.heights is None else RasterHeights.open(imagery, options)
