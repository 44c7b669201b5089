"""The road mask as a lazy xarray."""

from dataclasses import dataclass
from typing import Any

from tiledroads.engine.lazy import lazy_raster
from tiledroads.engine.run import embedded
from tiledroads.geo.rasters.arrays import to_data_array
from tiledroads.jobs.roads.fit import fit_scene
from tiledroads.jobs.roads.options import MaskOptions, RoadOptions
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.roads.tiles.mask import ROAD
from tiledroads.jobs.roads.tiles.stages import Stages
from tiledroads.options import FromImagery, takes


@dataclass
class RoadMaskOptions(MaskOptions, FromImagery):
    pass


@takes(RoadMaskOptions)
def road_mask(options: RoadMaskOptions) -> Any:
    """A Dask-backed `xarray.DataArray` on the working grid, True on roads."""
    chosen = options.to(RoadOptions)
    plan = plan_run(options.source, chosen)

    def fit() -> Stages:
        with embedded(1) as engine:
            return Stages.of(plan, fit_scene(plan, chosen, engine), chosen)

    extent = plan.mosaic.extent
    mask = lazy_raster(fit, lambda stages, region: stages.layers(region)[0], extent, 2048)
    return to_data_array(mask == ROAD, plan.mosaic.grid, extent, "road")
