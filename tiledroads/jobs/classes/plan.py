"""What is settled before any pixel is read: the imagery, the labels, and the method."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from numpy.typing import NDArray

from tiledroads.engine.checkpoints import fingerprints_of
from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine, plan_regions
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.arrays import is_xarray
from tiledroads.geo.rasters.classes import is_raster
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.rasters.labels import Labels, raster_labels
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.classes.exposure import levelled
from tiledroads.jobs.classes.options import ClassOptions
from tiledroads.jobs.size import check_tile_count
from tiledroads.kernels.arrays import Bytes
from tiledroads.kernels.smoothing import Smoothing
from tiledroads.kernels.windows import MAX_STRIDE

MAX_BANDS = 64
_REGION_BYTES = 160e6

Planes = NDArray[Any]
"""(band, row, column) values, and a last plane of validity."""


class Model(Protocol):
    @property
    def reach(self) -> int:
        """How many pixels away a pixel can change the probabilities."""

    def __call__(self, box: Box, *blocks: Planes) -> Bytes:
        """(class, row, column) probabilities out of 255, from a scene's blocks over `box`.

        A pixel with none at all is no-data.
        """


@dataclass(frozen=True)
class Scene:
    """The imagery, and what else a model looks at."""

    imagery: Mosaic
    more: tuple[Callable[[Box], Planes], ...] = ()
    """Readers of other planes on its grid, such as heights."""

    @property
    def readers(self) -> tuple[Callable[[Box], Planes], ...]:
        return self.imagery.values, *self.more

    def read(self, box: Box) -> list[Planes]:
        return [read(box) for read in self.readers]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that a run has opened."""

    title: str
    options: ClassOptions
    scene: Scene
    training: Scene
    """The imagery that the labels lie on."""
    labels: Labels | None
    model_reach: int
    """That of the first method. Once a model is fitted, its own counts."""
    smoothing: Smoothing
    most_classes: int
    overlays: tuple[Mosaic, ...] = ()
    """The rasters behind `scene.more`."""
    more_bytes: int = 0
    """What `scene.more` holds for each pixel, apart from those rasters."""

    @property
    def mosaic(self) -> Mosaic:
        return self.scene.imagery

    @property
    def halo(self) -> int:
        return self.smoothing.halo(self.model_reach)

    @cached_property
    def files(self) -> list[Mosaic]:
        """All the rasters that are read."""
        labels = self.labels.raster if self.labels else None
        rasters = self.mosaic, self.training.imagery, labels, *self.overlays
        return [mosaic for mosaic in rasters if mosaic is not None]

    def levelled(self, engine: Engine) -> "Plan":
        """With the files of each mosaic of imagery matched to one another."""
        taught = levelled(self.training.imagery, engine)
        if set(self.mosaic.sources) <= set(taught.sources):
            imagery = replace(self.mosaic, levels=taught.levels)
        else:
            imagery = levelled(self.mosaic, engine)
        return replace(
            self,
            scene=replace(self.scene, imagery=imagery),
            training=replace(self.training, imagery=taught),
        )

    def regions(self, classes: int = 2) -> list[Region]:
        side = min(int(math.sqrt(_REGION_BYTES / self.pixel_bytes)), 3072)
        tile_size = self.options.tile_size or (1024 if classes <= 32 and side >= 1024 else 512)
        check_tile_count(self.mosaic, tile_size)
        return plan_regions(self.mosaic, tile_size, side)

    def recipe(self, halo: int) -> object:
        """Of the imagery, only the files that the labels reach decide the model."""
        imagery = self.training.imagery
        taught = [
            fingerprint
            for fingerprint, box in zip(fingerprints_of(imagery), imagery.footprints, strict=True)
            if not self.labels or self.labels.draw.reaches(box.grown(halo + MAX_STRIDE))
        ]
        fingerprints = taught, [fingerprints_of(mosaic) for mosaic in self.files[2:]]
        levels = [each.tolist() for mosaic in self.files[:2] for each in mosaic.levels.values()]
        return fingerprints, self.labels and self.labels.content, levels

    @property
    def pixel_bytes(self) -> int:
        mosaics = self.mosaic, *self.overlays
        return self.more_bytes + sum((m.sources[0].count + 1) * m.dtype.itemsize for m in mosaics)


def open_imagery(source: Sources, options: ClassOptions) -> tuple[Mosaic, Mosaic]:
    """What --aoi leaves of it, and all of it: labels outside the area still teach."""
    whole = Mosaic.open(source, replace(options, aoi=None), None)
    if (count := whole.sources[0].count) > MAX_BANDS:
        raise InputError(
            f"{whole.sources[0].path} has {count} bands. Choose up to {MAX_BANDS} with --bands."
        )
    return whole.within(options.aoi), whole


def colour_bands(imagery: Mosaic) -> list[int]:
    """The places of red, green and blue among the bands: by name, else the first three, or grey."""
    names, colours = imagery.sources[0].band_names, ("red", "green", "blue")
    if set(colours) <= set(names):
        return list(map(names.index, colours))
    return [0, 1, 2] if imagery.sources[0].count >= 3 else [0, 0, 0]


def open_labels(imagery: Mosaic, options: ClassOptions) -> Labels | None:
    """The labels of --training on the imagery's grid, if there are any."""
    if (named := options.training) is None:
        return None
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
