"""The work on one region: imagery to evidence, to mask, to each tile's graph."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from tiledroads.engine.layers import ALIGN, Layer, Region
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.roads.evidence import Evidence, ShapeEvidence, evidence_of
from tiledroads.jobs.roads.fit import Fit
from tiledroads.jobs.roads.mask import RoadMask
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.jobs.roads.tile import TileGatherer
from tiledroads.kernels.arrays import round_up
from tiledroads.kernels.radiometry import Stretch


@dataclass(frozen=True)
class Stages:
    """All that a worker needs."""

    mosaic: Mosaic
    stretch: Stretch
    to_evidence: Evidence
    to_mask: RoadMask
    to_graph: TileGatherer

    @classmethod
    def of(cls, plan: Plan, fit: Fit, options: RoadOptions) -> Self:
        to_graph = TileGatherer(options, plan.mosaic.grid.resolution)
        model = plan.model.swapped() if plan.model and fit.is_swapped else plan.model
        to_evidence = evidence_of(model, fit.clusters, options)
        to_mask = RoadMask(options, to_graph.fineness)
        return cls(plan.mosaic, fit.stretch, to_evidence, to_mask, to_graph)

    @property
    def halo(self) -> int:
        return self.to_evidence.reach + round_up(self.to_mask.reach + self.to_graph.reach, ALIGN)

    @property
    def has_drawn_widths(self) -> bool:
        """A model draws all roads equally wide, so widths must be read from the imagery."""
        return isinstance(self.to_evidence, ShapeEvidence)

    def layers(self, region: Region) -> tuple[Layer, Layer, Layer]:
        """The mask, the evidence and the imagery."""
        image = Layer.read(partial(self.mosaic.read, stretch=self.stretch), region, halo=self.halo)
        evidence = image.map(self.to_evidence, reach=self.to_evidence.reach, planes=1)
        return evidence.map(self.to_mask, reach=self.to_mask.reach, planes=1), evidence, image
