"""The work on one region: imagery to each tile's vehicles."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.layers import Layer, Region, Task, gather
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.records import coverage_record, overview_record
from tiledroads.jobs.vehicles.fit import Fit, label_table
from tiledroads.jobs.vehicles.plan import MARGIN, Plan, in_view, with_black_and_white
from tiledroads.kernels import fuzzy
from tiledroads.kernels.arrays import Bools, Bytes, Floats, trim
from tiledroads.kernels.detector import Detector
from tiledroads.kernels.holes import Holes
from tiledroads.kernels.radiometry import Stretch


@dataclass(frozen=True)
class VehicleTiles:
    """All that a worker needs."""

    mosaic: Mosaic
    stretch: Stretch
    finder: Detector | Holes
    halo: int
    threshold: float
    road_table: Bytes
    """For `Holes`: 1 for the colours of the road."""
    with_overview: bool

    @classmethod
    def of(cls, plan: Plan, fit: Fit, *, with_overview: bool) -> Self:
        options, table = plan.options, np.empty(0, np.uint8)
        if isinstance(plan.finder, Holes):
            is_road = np.isin(label_table(fit.centres), options.road_clusters or fit.suggested)
            table = is_road.view(np.uint8)
        finding = plan.finder, plan.halo, options.threshold
        return cls(with_black_and_white(plan.mosaic), fit.stretch, *finding, table, with_overview)

    def __call__(self, region: Region) -> list[Task]:
        image = Layer.read(partial(self.mosaic.read, stretch=self.stretch), region, halo=self.halo)
        return gather(self._record, image, reach=self.halo)

    def _record(self, tile: Box, planes: Bytes) -> Arrays:
        """A vehicle belongs to the tile that holds its centre, and so appears once."""
        image, valid = in_view(planes)
        seen = trim(valid, reach := self.halo - MARGIN)
        found = self._find(image, valid.view(bool)) if seen.any() else np.empty((0, 6))
        found[:, :2] += tile.grown(reach).corner
        found = found[tile.holds(found[:, :2]) & (found[:, 5] >= self.threshold)]
        is_seen = seen[*(np.floor(found[:, :2]).astype(int) - tile.corner).T] > 0
        record = {"vehicles": found[is_seen], **coverage_record(tile, seen)}
        if self.with_overview:
            own = np.concatenate([trim(image, reach), seen[None]])
            record |= overview_record(tile, own, self.mosaic.extent)
        return record

    def _find(self, image: Bytes, valid: Bools) -> Floats:
        if isinstance(self.finder, Holes):
            return self.finder(fuzzy.look_up(self.road_table, image), valid)
        return self.finder(image, valid, self.threshold)
