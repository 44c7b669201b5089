"""The size of a run of `extract`, from headers alone."""

from typing import Any

import numpy as np

from tiledroads.geo.rasters.inputs import Sources
from tiledroads.jobs.roads.fit import Clusters, Fit
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.roads.stages import Stages
from tiledroads.jobs.size import size_of
from tiledroads.kernels.radiometry import Stretch

_TILE_BYTES = 45
"""An estimate for the shipped model."""


def estimate(source: Sources, **options: Any) -> dict[str, Any]:
    """What `extract` would take on: area, grid, tiles, bytes to read and memory."""
    chosen = RoadOptions.from_keywords(options)
    plan = plan_run(source, chosen)
    count = chosen.clusters
    any_clusters = Clusters(np.zeros((count, 3)), 2, np.ones(count), np.ones(count))
    halo = Stages.of(plan, Fit(Stretch(), any_clusters), chosen).halo
    return size_of(plan.mosaic, plan.regions, chosen, halo=halo, tile_bytes=_TILE_BYTES)
