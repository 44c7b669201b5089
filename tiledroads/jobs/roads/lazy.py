"""The road probability and the road mask as lazy xarrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledroads.engine.layers import ALIGN, Region
from tiledroads.engine.lazy import lazy_raster, plane_of
from tiledroads.engine.run import THIS_THREAD
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.arrays import is_xarray, to_data_array
from tiledroads.geo.rasters.views import box_under, like_array, resampled
from tiledroads.jobs.roads.fit import fit_scene
from tiledroads.jobs.roads.options import EvidenceOptions, MaskOptions, RoadOptions
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.roads.tiles.mask import ROAD
from tiledroads.jobs.roads.tiles.stages import Stages
from tiledroads.kernels.arrays import Bytes
from tiledroads.options import FromImagery, takes

_CHUNK = 4096
"""The most pixels along a chunk's side, on either grid."""
_MASK, _EVIDENCE = 0, 1
"""Places in `Stages.layers`."""
_PROBABILITY = np.append(np.nan, np.arange(1, 256) / 255).astype(np.float32)
"""For each level of evidence."""


@dataclass
class RoadProbabilityOptions(EvidenceOptions, FromImagery):
    pass


@dataclass
class RoadMaskOptions(MaskOptions, FromImagery):
    pass


@takes(RoadProbabilityOptions)
def road_probability(options: RoadProbabilityOptions) -> Any:
    """Each pixel's evidence of being road, from 0 to 1, as a lazy xarray.

    For an xarray the result is on that array's own grid; for files it is on the working grid.
    No pixel is read until it is computed, on your Dask cluster if you have one.

    Returns
    -------
    xarray.DataArray
        (y, x) float32, backed by Dask, and NaN where there is no imagery.

    Examples
    --------
    >>> image = rioxarray.open_rasterio("scene.tif", chunks=2048)
    >>> image.where(tiledroads.road_probability(image) > 0.8)
    """
    chosen = options.to(RoadOptions)
    return _lazy(options.source, chosen, _EVIDENCE, _PROBABILITY.take, "road_probability")


@takes(RoadMaskOptions)
def road_mask(options: RoadMaskOptions) -> Any:
    """The road mask, after threshold and morphology, as a lazy xarray.

    It is on the same grid as `road_probability`.

    Returns
    -------
    xarray.DataArray
        (y, x) booleans, backed by Dask, and True on roads.

    Examples
    --------
    >>> image.where(tiledroads.road_mask(image, threshold=0.4)).mean(["y", "x"])
    """
    chosen = options.to(RoadOptions)
    mask = _lazy(options.source, chosen, _MASK, lambda plane: plane, "road")
    return mask.copy(data=mask.data == ROAD)


def _lazy(
    source: Any,
    options: RoadOptions,
    layer: int,
    decode: Callable[[Bytes], NDArray[Any]],
    name: str,
) -> Any:
    """One of the layers of `Stages`, with `decode` applied to its bytes."""
    plan = plan_run(source, options)
    working, imaged = plan.mosaic.grid, plan.mosaic.extent.snapped(ALIGN)
    grid, extent, tile_size = working, plan.mosaic.extent, plan.tile_size
    if is_xarray(source):
        grid, extent = Grid.of_source(array := plan.mosaic.sources[0]), Box(0, 0, *array.shape)
    nothing = decode(np.zeros(1, np.uint8))

    def fit() -> Stages:
        # On a worker, only the task's own thread can give way while it waits for a persisted array.
        return Stages.of(plan, fit_scene(plan, options, THIS_THREAD), options)

    def pixels(stages: Stages, box: Box) -> NDArray[Any]:
        core = box_under(box, grid, working).snapped(ALIGN) & imaged
        if not core.area:
            return np.full(box.shape, nothing[0])
        plane = plane_of(lambda region: stages.layers(region)[layer], Region(core, tile_size))
        return resampled(decode(plane), (working, core), (grid, box))

    chunk = int(_CHUNK * min(working.resolution / grid.resolution, 1))
    data = lazy_raster(fit, pixels, extent, chunk=chunk, dtype=nothing.dtype, name=name)
    result = to_data_array(data, grid, extent, name)
    return like_array(result, source) if is_xarray(source) else result
