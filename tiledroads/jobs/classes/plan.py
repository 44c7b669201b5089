"""What is settled before any pixel is read: the imagery, the labels, and the method."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tiledroads.engine.checkpoints import fingerprints_of
from tiledroads.engine.layers import Region
from tiledroads.engine.run import plan_regions
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.arrays import is_xarray
from tiledroads.geo.rasters.classes import is_raster
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.rasters.labels import Labels, raster_labels
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.classes.options import ClassOptions
from tiledroads.jobs.size import check_tile_count
from tiledroads.kernels.arrays import Bytes, round_up
from tiledroads.kernels.smoothing import Smoothing
from tiledroads.kernels.windows import MAX_STRIDE

MAX_BANDS = 64
_REGION_BYTES = 160e6

Planes = NDArray[Any]
"""(band, row, column) values, and a last plane of validity."""


class Model(Protocol):
    def __call__(self, *blocks: Planes) -> Bytes:
        """(class, row, column) probabilities out of 255, of the blocks' size."""


@dataclass(frozen=True)
class Scene:
    imagery: Mosaic
    more: tuple[Callable[[Box], Planes], ...] = ()
    """What else a method reads."""

    @property
    def readers(self) -> tuple[Callable[[Box], Planes], ...]:
        return self.imagery.values, *self.more

    def read(self, box: Box) -> list[Planes]:
        return [read(box) for read in self.readers]


@dataclass(frozen=True, kw_only=True)
class Plan:
    title: str
    options: ClassOptions
    scene: Scene
    training: Scene
    labels: Labels
    model_reach: int
    smoothing: Smoothing
    most_classes: int
    overlays: tuple[Mosaic, ...] = ()
    """The rasters behind `scene.more`."""

    @property
    def mosaic(self) -> Mosaic:
        return self.scene.imagery

    @property
    def halo(self) -> int:
        return round_up(self.model_reach + self.smoothing.reach, MAX_STRIDE)

    @cached_property
    def files(self) -> list[Mosaic]:
        """All the rasters that are read."""
        rasters = self.mosaic, self.training.imagery, self.labels.raster, *self.overlays
        return [mosaic for mosaic in rasters if mosaic is not None]

    def regions(self, classes: int = 2) -> list[Region]:
        side = min(int(math.sqrt(_REGION_BYTES / self.pixel_bytes)), 3072)
        tile_size = self.options.tile_size or (1024 if classes <= 32 and side >= 1024 else 512)
        check_tile_count(self.mosaic, tile_size)
        return plan_regions(self.mosaic, tile_size, side)

    def recipe(self) -> object:
        """Of the imagery, only the files that the labels reach decide the model."""
        imagery = self.training.imagery
        taught = [
            fingerprint
            for fingerprint, box in zip(fingerprints_of(imagery), imagery.footprints, strict=True)
            if self.labels.draw.reaches(box.grown(self.halo + MAX_STRIDE))
        ]
        fingerprints = taught, [fingerprints_of(mosaic) for mosaic in self.files[2:]]
        return fingerprints, self.labels.content

    @property
    def pixel_bytes(self) -> int:
        mosaics = self.mosaic, *self.overlays
        return sum((m.sources[0].count + 1) * np.dtype(m.dtype).itemsize for m in mosaics)


def open_imagery(source: Sources, options: ClassOptions) -> tuple[Mosaic, Mosaic]:
    """What --aoi leaves of it, and all of it: labels outside the area still teach."""
    whole = Mosaic.open(source, replace(options, aoi=None), None)
    if (count := whole.sources[0].count) > MAX_BANDS:
        raise InputError(
            f"{whole.sources[0].path} has {count} bands. Choose up to {MAX_BANDS} with --bands."
        )
    return whole.within(options.aoi), whole


def open_labels(imagery: Mosaic, options: ClassOptions) -> Labels:
    named = options.training
    if not (is_raster(named) or is_xarray(named) or isinstance(named, list | tuple)):
        if not (isinstance(named, str) or hasattr(named, "geometry")):
            raise InputError(
                f"--training cannot be a {type(named).__name__}. "
                "Give a raster, a vector file, a DataArray or a GeoDataFrame."
            )
        from tiledroads.geo.rasters.labels import holds_only_rasters, layer_labels

        if not (isinstance(named, str) and holds_only_rasters(named)):
            return layer_labels(named, options.class_column, imagery)
    if options.class_column:
        raise InputError("--training is a raster, which has no columns. Drop --class-column.")
    return raster_labels(named, imagery, options)
