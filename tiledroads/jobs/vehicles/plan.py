"""What is settled before any pixel is read."""

from dataclasses import dataclass
from typing import Any

from tiledroads.engine.checkpoints import digest
from tiledroads.engine.layers import ALIGN, Region
from tiledroads.engine.run import plan_regions
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.provenance import plain_options
from tiledroads.jobs.size import check_tile_count, size_of
from tiledroads.jobs.vehicles.imagery import MARGIN
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.kernels.arrays import round_up
from tiledroads.kernels.detector import Detector
from tiledroads.kernels.holes import Holes

COARSEST_M = 0.35
"""Imagery sold as 30 cm is often a little coarser."""
_TILE_SIZE = 2048
_TILE_BYTES = 25


@dataclass(frozen=True)
class Plan:
    options: VehicleOptions
    mosaic: Mosaic
    regions: list[Region]
    finder: Detector | Holes

    @property
    def halo(self) -> int:
        return round_up(self.finder.reach, ALIGN) + MARGIN

    def recipe(self, *, with_overview: bool) -> object:
        """What tells one run's checkpoints from another's."""
        model = digest(self.finder.runner.onnx) if isinstance(self.finder, Detector) else None
        plain = plain_options(self.options)
        del plain["road_distance"]
        return "vehicles", plain, model, with_overview, self.regions[0].tile_size


def plan_run(source: Sources, options: VehicleOptions) -> Plan:
    detector = Detector.load(options.model) if options.method == "model" else None
    mosaic = Mosaic.open(source, options, options.resolution, coarsest=COARSEST_M)
    check_tile_count(mosaic, tile_size := options.tile_size or _TILE_SIZE)
    finder = detector or Holes(mosaic.grid.resolution)
    return Plan(options, mosaic, plan_regions(mosaic, tile_size), finder)


def estimate_vehicles(source: Sources, **options: Any) -> dict[str, Any]:
    """What `vehicles` would take on: area, grid, tiles, bytes to read and memory."""
    plan = plan_run(source, VehicleOptions.from_keywords(options))
    return size_of(plan.mosaic, plan.regions, plan.options, halo=plan.halo, tile_bytes=_TILE_BYTES)
