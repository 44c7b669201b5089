"""The work on one region: imagery to evidence, to mask, to each tile's graph and record."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from tiledroads.engine.checkpoints import Arrays, TileCache
from tiledroads.engine.layers import ALIGN, Layer, Region, Task, gather
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.records import RegionRecords, coverage_record, overview_record, picture_record
from tiledroads.jobs.roads.fit import Fit
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.jobs.roads.tiles.evidence import (
    Evidence,
    ShapeEvidence,
    evidence_of,
    evidence_reach,
)
from tiledroads.jobs.roads.tiles.mask import ROAD, RoadMask
from tiledroads.jobs.roads.tiles.nodes import NodeFinder, TileGraph
from tiledroads.kernels.arrays import Bytes, round_up, trim
from tiledroads.kernels.radiometry import Stretch

MASK_NO_DATA = 255


@dataclass(frozen=True)
class Stages:
    """The three kernels that a tile passes through, set up with what was fitted."""

    mosaic: Mosaic
    stretch: Stretch
    to_evidence: Evidence
    to_mask: RoadMask
    to_graph: NodeFinder
    halo: int
    cache: TileCache | None = None
    """Keeps the evidence, so that a run with another threshold need not run the model."""

    @classmethod
    def of(cls, plan: Plan, fit: Fit, options: RoadOptions) -> Self:
        to_graph = NodeFinder(options, plan.mosaic.grid.resolution)
        model = plan.model.swapped() if plan.model and fit.is_swapped else plan.model
        to_evidence = evidence_of(model, fit.clusters, options)
        to_mask = RoadMask(options, to_graph.downsampling)
        return cls(plan.mosaic, fit.stretch, to_evidence, to_mask, to_graph, halo_of(plan, options))

    @property
    def has_drawn_widths(self) -> bool:
        """A model draws all roads equally wide, so widths must be read from the imagery."""
        return isinstance(self.to_evidence, ShapeEvidence)

    def layers(self, region: Region) -> tuple[Layer, Layer, Layer]:
        """The mask, the evidence and the imagery."""
        image = Layer.read(partial(self.mosaic.read, stretch=self.stretch), region, halo=self.halo)
        kernel = self.cache.around(self.to_evidence) if self.cache else self.to_evidence
        evidence = image.map(kernel, reach=self.to_evidence.reach, planes=1)
        return evidence.map(self.to_mask, reach=self.to_mask.reach, planes=1), evidence, image


@dataclass(frozen=True)
class RoadTiles:
    """The tasks of a region. Each gives a tile's graph, its coverage, and any pictures."""

    stages: Stages
    pictures: tuple[str, ...]
    """Of "mask", "membership" and "overview"."""

    def __call__(self, region: Region) -> list[Task]:
        layers = self.stages.layers(region)
        needs_image = self.stages.has_drawn_widths or "overview" in self.pictures
        return gather(self._record, *layers[: 2 + needs_image], reach=self.stages.to_graph.reach)

    def _record(self, tile: Box, *layers: Bytes) -> Arrays:
        stages = self.stages
        graph = stages.to_graph(tile, *layers[: 2 + stages.has_drawn_widths])
        mask, evidence, *image = (trim(layer, stages.to_graph.reach) for layer in layers)
        record = {
            "nodes": graph.nodes,
            "candidates": graph.candidates,
            **coverage_record(tile, evidence[0]),
        }
        if "mask" in self.pictures:
            record |= picture_record("mask", tile, mask_values(mask, evidence))
        if "membership" in self.pictures:
            record |= picture_record("membership", tile, evidence)
        if "overview" in self.pictures:
            record |= overview_record(tile, image[0], stages.mosaic.extent)
        return record


def mask_values(mask: Bytes, evidence: Bytes) -> Bytes:
    """1 on roads, 0 off them, and MASK_NO_DATA."""
    return np.where(evidence == 0, np.uint8(MASK_NO_DATA), mask == ROAD)


def graphs_in(records: RegionRecords, box: Box) -> list[TileGraph]:
    """The graphs of the regions that reach into a box."""
    kept = (records.checkpoints[region] for region in records.regions if (region.core & box).area)
    return [TileGraph(record["nodes"], record["candidates"]) for record in kept]


def halo_of(plan: Plan, options: RoadOptions) -> int:
    """The pixels that are read round a region. No fit changes that, so none is needed."""
    to_graph = NodeFinder(options, plan.mosaic.grid.resolution)
    reaches = RoadMask(options, to_graph.downsampling).reach + to_graph.reach
    return evidence_reach(plan.model, options) + round_up(reaches, ALIGN)
