"""A seeded sample of a mosaic, which does not depend on tiles or workers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from tiledroads.engine.layers import ALIGN
from tiledroads.engine.run import Engine
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.reader import BLOCK
from tiledroads.kernels.arrays import Floats
from tiledroads.kernels.radiometry import Stretch, cells_of, image_stretch, mask_stretch

WINDOWS = 16
MOST_LOOKS = 256
_BUSY = 0.03
"""Built-up and wooded land varies by more than this over a few metres. Sea and cloud do not."""
_ENOUGH_CELLS = 400
_GROUP = 8


@dataclass(frozen=True)
class Window:
    box: Box
    values: Floats
    """(band, cell, pixel) values as the files hold them, NaN where there is no imagery."""
    texture: Floats
    """Of each cell."""

    @property
    def busy_cells(self) -> int:
        return int((self.texture > _BUSY).sum())

    @property
    def is_varied(self) -> bool:
        return bool((np.nanmax(self.values, (1, 2)) > np.nanmin(self.values, (1, 2))).any())


def sample_windows(
    mosaic: Mosaic, engine: Engine, seed: int, *, textured: bool = True
) -> list[Window]:
    """Random windows that show something, the most textured first.

    The search goes on until it finds land, so that a town is not judged by the sea round it.
    """
    boxes = _shuffled(mosaic, seed)
    best: list[Window] = []
    looks = 0
    while batch := list(islice(boxes, WINDOWS)):
        seen = [w for w in engine.each(partial(_look, mosaic), batch) if w and w.texture.size]
        best = sorted(best + seen, key=lambda w: (-w.busy_cells, not w.is_varied))[:WINDOWS]
        looks += len(seen)
        varied = sum(window.is_varied for window in best)
        on_land = not textured or sum(window.busy_cells for window in best) >= _ENOUGH_CELLS
        if (varied == WINDOWS and on_land) or (varied and looks >= MOST_LOOKS):
            break
    return best


def fit_stretch(mosaic: Mosaic, windows: list[Window]) -> Stretch:
    """The stretch to bytes that suits the sampled windows. 8-bit imagery is taken as it is."""
    if not windows or mosaic.dtype == np.uint8:
        return Stretch()
    values = np.concatenate([window.values for window in windows], axis=1)
    return image_stretch(values, np.concatenate([window.texture for window in windows]))


def fit_mask_stretch(mosaic: Mosaic, windows: list[Window]) -> Stretch:
    """The stretch that takes a road mask or probability to 0-255. Refuses one of unclear scale."""
    source = mosaic.sources[0]
    if not any(file.has_scale for file in mosaic.sources):
        # Resampling would blur a mask of one label into what looks like a probability.
        stored = tuple(replace(file, holds="labels", overviews=()) for file in mosaic.sources)
        mosaic = replace(mosaic, sources=stored)
    patches = (patch for window in windows for _, patch in mosaic.patches(window.box))
    values = np.concatenate([[0], *(bands[0][valid & (bands[0] > 0)] for bands, valid in patches)])
    stretch = mask_stretch(values)
    if stretch.high == 100 and values.max() < 99 and source.depth == "uint8":
        raise InputError(
            f"{source.path} holds values up to {values.max():.0f}, which may be of 100 or of "
            "255. Declare its scale: gdal_edit -scale 0.01 for per cent, or -scale 0.00392."
        )
    return stretch


def _shuffled(mosaic: Mosaic, seed: int) -> Iterator[Box]:
    """Every block that a source reaches, without listing a country's millions of them.

    They start at the extent's corner, as a file's own tiles do.
    """
    rng, (top, left) = np.random.default_rng(seed), mosaic.extent.corner
    extent = Box(0, 0, *mosaic.extent.shape).snapped(ALIGN).moved(top, left)
    groups = mosaic.cover(_GROUP * BLOCK, 1)
    offsets = rng.integers(_GROUP**2, size=len(groups))
    for turn in rng.permutation(_GROUP**2):
        for index in rng.permutation(len(groups)):
            place = np.multiply(divmod((turn + offsets[index]) % _GROUP**2, _GROUP), BLOCK)
            top, left = (place + groups[index].corner).tolist()
            if (box := Box(top, left, top + BLOCK, left + BLOCK) & extent).area and mosaic.reaches(
                box
            ):
                yield box


def _look(mosaic: Mosaic, box: Box) -> Window | None:
    values, texture = cells_of(mosaic.raw_colours(box))
    return Window(box, values, texture) if texture.size else None
