"""What is settled before any pixel is read."""

from dataclasses import dataclass

from tiledroads.engine.layers import ALIGN, Region
from tiledroads.engine.run import plan_regions
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.size import check_tile_count
from tiledroads.jobs.vehicles.frames import Survey
from tiledroads.jobs.vehicles.imagery import MARGIN
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.kernels.arrays import round_up
from tiledroads.kernels.detector import Detector
from tiledroads.kernels.holes import Holes

_TILE_SIZE = 1280
_REGION_SIDE = 2 * _TILE_SIZE
"""Half a kilometre. Imagery this fine is mostly of small sites, and larger regions would make
memory grow with the scene up to several square kilometres."""


@dataclass(frozen=True)
class Plan:
    options: VehicleOptions
    survey: Survey
    regions: list[Region]
    finder: Detector | Holes

    @property
    def mosaic(self) -> Mosaic:
        """What the tiles are cut from."""
        return self.survey.searched

    @property
    def halo(self) -> int:
        return round_up(self.finder.reach, ALIGN) + MARGIN


def plan_run(options: VehicleOptions) -> Plan:
    detector = Detector.load(options.model) if options.method == "model" else None
    survey = Survey.open(options)
    mosaic = survey.searched
    check_tile_count(mosaic, tile_size := options.tile_size or _TILE_SIZE)
    finder = detector or Holes(mosaic.grid.resolution)
    return Plan(
        options, survey, plan_regions(mosaic, tile_size, max(_REGION_SIDE, 2 * tile_size)), finder
    )
