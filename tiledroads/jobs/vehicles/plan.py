"""What is settled before any pixel is read."""

from dataclasses import dataclass

from tiledroads.engine.layers import ALIGN, Region
from tiledroads.engine.run import plan_regions
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.size import check_tile_count
from tiledroads.jobs.vehicles.imagery import MARGIN
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.kernels.arrays import round_up
from tiledroads.kernels.detector import Detector
from tiledroads.kernels.holes import Holes

COARSEST_M = 0.35
"""Imagery sold as 30 cm is often a little coarser."""
_TILE_SIZE = 2048


@dataclass(frozen=True)
class Plan:
    options: VehicleOptions
    mosaic: Mosaic
    regions: list[Region]
    finder: Detector | Holes

    @property
    def halo(self) -> int:
        return round_up(self.finder.reach, ALIGN) + MARGIN


def plan_run(options: VehicleOptions) -> Plan:
    detector = Detector.load(options.model) if options.method == "model" else None
    mosaic = Mosaic.open(options.source, options, options.resolution, coarsest=COARSEST_M)
    check_tile_count(mosaic, tile_size := options.tile_size or _TILE_SIZE)
    finder = detector or Holes(mosaic.grid.resolution)
    return Plan(options, mosaic, plan_regions(mosaic, tile_size), finder)
