"""The size of a run, from headers alone."""

from typing import Any

import numpy as np

from tiledroads.engine.layers import Region
from tiledroads.engine.run import regions_in_flight, thread_count
from tiledroads.errors import InputError
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.reader import overview_for
from tiledroads.jobs.provenance import about
from tiledroads.options import SceneOptions

MAX_TILES = 1_000_000
_LIBRARIES = 300e6


def check_tile_count(mosaic: Mosaic, tile_size: int) -> None:
    """Refuse a tile size that would make more tiles than a run can keep track of."""
    if mosaic.pixels > MAX_TILES * max(tile_size, 64) ** 2:
        raise InputError(f"That makes over {MAX_TILES:,} tiles. Give a larger --tile-size.")


def size_of(
    mosaic: Mosaic,
    regions: list[Region],
    options: SceneOptions,
    *,
    halo: int,
    tile_bytes: int,
    region_bytes: int,
) -> dict[str, Any]:
    """Area, grid, tiles, bytes to read and memory, as --dry-run prints them.

    `tile_bytes` and `region_bytes` are the memory for each pixel of those, halos included.
    """
    grid = mosaic.grid

    def bytes_in_pixel(index: int) -> float:
        file = mosaic.sources[index]
        finer = grid.resolution / min(pixel_size(file))
        level = overview_for(file, grid.resolution)
        bands = len(file.bands) + len(file.other_bands)
        return (finer / level) ** 2 * bands * np.dtype(file.dtype).itemsize

    rates = list(map(bytes_in_pixel, range(len(mosaic.sources))))
    windows = [region.core.grown(halo) & mosaic.extent for region in regions]
    to_read = sum(
        (window & mosaic.footprints[index]).area * rates[index]
        for window in windows
        for index in mosaic.touching(window)
    )
    region = region_bytes * max(region.core.grown(halo).area for region in regions)
    tile = tile_bytes * max(region.tiles[0].grown(halo).area for region in regions)
    threads = thread_count(options.workers)
    return {
        "sources": len(mosaic.sources),
        "dates": about(mosaic, options)["dates"],
        "area_km2": round(mosaic.pixels * grid.resolution**2 / 1e6, 3),
        "grid_crs": grid.crs and (grid.crs.to_string() if grid.crs.to_authority() else "local"),
        "grid_shape": list(mosaic.extent.shape),
        "resolution_m": round(grid.resolution, 4),
        "tiles": sum(len(region.tiles) for region in regions),
        "tile_size": regions[0].tile_size,
        "halo": halo,
        "regions": len(regions),
        "bytes_to_read": round(to_read),
        "memory_per_worker": round(_LIBRARIES + region + tile),
        "memory_here": round(_LIBRARIES + regions_in_flight(threads) * region + threads * tile),
    }
