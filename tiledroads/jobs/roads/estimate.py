"""The size of a run, from headers alone."""

from typing import Any

import numpy as np

from tiledroads.engine.run import regions_in_flight, thread_count
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.inputs import Sources
from tiledroads.geo.reader import overview_for
from tiledroads.jobs.roads.fit import Clusters, Fit
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.roads.provenance import about
from tiledroads.jobs.roads.stages import Stages
from tiledroads.kernels.radiometry import Stretch

# Estimates for the shipped model: bytes for each pixel of a region and of a tile, halos included.
_REGION_BYTES, _TILE_BYTES = 6, 45
_LIBRARIES = 300e6


def estimate(source: Sources, **options: Any) -> dict[str, Any]:
    """What `extract` would take on: area, grid, tiles, bytes to read and memory."""
    chosen = RoadOptions.from_keywords(options)
    plan = plan_run(source, chosen)
    mosaic, grid, count = plan.mosaic, plan.mosaic.grid, chosen.clusters
    any_clusters = Clusters(np.zeros((count, 3)), 2, np.ones(count), np.ones(count))
    halo = Stages.of(plan, Fit(Stretch(), any_clusters), chosen).halo

    def bytes_in_pixel(index: int) -> float:
        file = mosaic.sources[index]
        finer = grid.resolution / min(pixel_size(file))
        level = overview_for(file, grid.resolution)
        bands = len(file.bands) + len(file.other_bands)
        return (finer / level) ** 2 * bands * np.dtype(file.dtype).itemsize

    rates = list(map(bytes_in_pixel, range(len(mosaic.sources))))
    windows = [region.core.grown(halo) & mosaic.extent for region in plan.regions]
    to_read = sum(
        (window & mosaic.footprints[index]).area * rates[index]
        for window in windows
        for index in mosaic.touching(window)
    )
    region = _REGION_BYTES * max(region.core.grown(halo).area for region in plan.regions)
    tile = _TILE_BYTES * max(region.tiles[0].grown(halo).area for region in plan.regions)
    threads = thread_count(chosen.workers)
    return {
        "sources": len(mosaic.sources),
        "dates": about(plan, chosen)["dates"],
        "area_km2": round(mosaic.pixels * grid.resolution**2 / 1e6, 3),
        "grid_crs": grid.crs and (grid.crs.to_string() if grid.crs.to_authority() else "local"),
        "grid_shape": list(mosaic.extent.shape),
        "resolution_m": round(grid.resolution, 4),
        "tiles": sum(len(region.tiles) for region in plan.regions),
        "tile_size": plan.regions[0].tile_size,
        "halo": halo,
        "regions": len(plan.regions),
        "bytes_to_read": round(to_read),
        "memory_per_worker": round(_LIBRARIES + region + tile),
        "memory_here": round(_LIBRARIES + regions_in_flight(threads) * region + threads * tile),
    }
