"""The road mask as a lazy xarray."""

from typing import Any

from tiledroads.engine.lazy import lazy_raster
from tiledroads.engine.run import embedded
from tiledroads.geo.rasters.arrays import to_data_array
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.jobs.roads.fit import fit_scene
from tiledroads.jobs.roads.mask import ROAD
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.roads.stages import Stages


def road_mask(source: Sources, **options: Any) -> Any:
    """A Dask-backed `xarray.DataArray` on the working grid, True on roads.

    No pixel is read until it is computed. The options are those of `extract`.
    """
    chosen = RoadOptions.from_keywords(options)
    plan = plan_run(source, chosen)

    def fit() -> Stages:
        with embedded(1) as engine:
            return Stages.of(plan, fit_scene(plan, chosen, engine), chosen)

    extent = plan.mosaic.extent
    mask = lazy_raster(fit, lambda stages, region: stages.layers(region)[0], extent, 2048)
    return to_data_array(mask == ROAD, plan.mosaic.grid, extent, "road")
