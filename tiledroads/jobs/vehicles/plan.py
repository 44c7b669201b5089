"""What is settled before any pixel is read, and which pixels count as imagery."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tiledroads.engine.layers import ALIGN, Region
from tiledroads.engine.run import plan_regions
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.sources import Source
from tiledroads.jobs.size import check_tile_count
from tiledroads.jobs.vehicles.frames import Survey
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.kernels import collar
from tiledroads.kernels.arrays import Bytes, round_up, trim
from tiledroads.kernels.detector import Detector
from tiledroads.kernels.holes import Holes

_TILE_SIZE = 768
_REGION_SIDE = 2 * _TILE_SIZE
"""About 300 m. Imagery this fine is mostly of small sites, and larger regions would make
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


_RIM = 3
"""Given back to the imagery: what lies on a blown-out pavement would lose its edge."""
MARGIN = round_up(collar.REACH + _RIM, ALIGN)


def with_black_and_white(mosaic: Mosaic) -> Mosaic:
    """Reads no-data values of pure black or white as colours, for `in_view` to tell apart."""
    return replace(mosaic, sources=tuple(map(_with_black_and_white, mosaic.sources)))


def in_view(planes: Bytes) -> tuple[Bytes, Bytes]:
    """Colours and validity, less `MARGIN`. Black or white wider than any vehicle is no-data."""
    image, valid = planes[:3], planes[3]
    seen = collar.without_collar(image, valid.view(bool))
    if not np.array_equal(seen, valid):
        valid = valid & cv2.dilate(seen.view(np.uint8), np.ones((2 * _RIM + 1,) * 2, np.uint8))
    return trim(image, MARGIN), trim(valid, MARGIN)


def _with_black_and_white(source: Source) -> Source:
    is_plain = source.dtype.startswith("uint") and source.palette is None
    if not (is_plain and source.nodata in (0, np.iinfo(source.dtype).max)):
        return source
    others = tuple(map(_with_black_and_white, source.other_bands))
    return replace(source, nodata=None, other_bands=others)
