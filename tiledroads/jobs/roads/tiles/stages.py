"""The work on one region: imagery to evidence, to mask, to each tile's graph and record."""

from dataclasses import dataclass
from typing import Literal, Self

import cv2
import numpy as np

from tiledroads.engine.checkpoints import Arrays, TileCache
from tiledroads.engine.layers import ALIGN, Layer, Region, Task, gather
from tiledroads.geo.box import Box
from tiledroads.geo.rasters import origins
from tiledroads.geo.rasters.compose import View
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.records import coverage_record, overview_record, picture_record
from tiledroads.jobs.roads.fit import Fit
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.jobs.roads.surface import surface_record
from tiledroads.jobs.roads.tiles import details
from tiledroads.jobs.roads.tiles.evidence import (
    Evidence,
    ShapeEvidence,
    evidence_of,
    evidence_reach,
)
from tiledroads.jobs.roads.tiles.mask import ROAD, RoadMask
from tiledroads.jobs.roads.tiles.nodes import NodeFinder, Rows
from tiledroads.kernels.arrays import Bytes, Floats, round_up, trim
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
    heights: Mosaic | None = None
    cache: TileCache | None = None
    """Keeps the evidence, so that a run with another threshold need not run the model."""

    @classmethod
    def of(cls, plan: Plan, fit: Fit, options: RoadOptions) -> Self:
        to_graph = NodeFinder(options, plan.mosaic.grid.resolution)
        model = plan.model.swapped() if plan.model and fit.is_swapped else plan.model
        to_evidence = evidence_of(model, fit.clusters, options)
        to_mask = RoadMask(options, to_graph.downsampling)
        halo = halo_of(plan, options)
        return cls(plan.mosaic, fit.stretch, to_evidence, to_mask, to_graph, halo, plan.heights)

    @property
    def widths_from(self) -> Literal["mask", "surface", "image"]:
        """A model draws all roads equally wide, so their widths must come from elsewhere."""
        if not isinstance(self.to_evidence, ShapeEvidence):
            return "mask"
        return "surface" if self.to_evidence.planes > 1 else "image"

    def view(self, region: Region) -> View:
        return self.mosaic.view(region.core.grown(self.halo), self.stretch)

    def layers(self, region: Region, view: View | None = None) -> tuple[Layer, Layer, Layer]:
        """The mask, the evidence and the imagery. The region is read, unless `view` holds it."""
        image = Layer.of((view or self.view(region)).planes, region, halo=self.halo)
        kernel = self.cache.around(self.to_evidence) if self.cache else self.to_evidence
        evidence = image.map(kernel, reach=self.to_evidence.reach)
        return evidence.map(self.to_mask, reach=self.to_mask.reach), evidence, image


@dataclass(frozen=True)
class RoadTiles:
    """The tasks of a region. Each gives a tile's graph, its coverage, and any pictures."""

    stages: Stages
    pictures: tuple[str, ...]
    """Of "mask", "membership" and "overview"."""

    def __call__(self, region: Region) -> list[Task]:
        view = self.stages.view(region)
        layers = self.stages.layers(region, view)
        sources = origins.record(self.stages.mosaic, view, region.core)

        to_mask, reach = self.stages.to_mask, self.stages.to_graph.reach

        def record(tile: Box, *blocks: Bytes) -> Arrays:
            # Made here, the mask need not wait in memory for the tiles round it.
            mask = to_mask(tile.grown(reach), blocks[0])
            kept = self.record(tile, mask, *(trim(block, to_mask.reach) for block in blocks))
            return {**kept, **(sources if tile.corner == region.core.corner else {})}

        needs_image = self.stages.widths_from == "image" or "overview" in self.pictures
        return gather(record, *layers[1 : 2 + needs_image], reach=reach + to_mask.reach)

    def record(self, tile: Box, *layers: Bytes) -> Arrays:
        """What is kept of a tile, from its mask, evidence and image with `to_graph.reach` round."""
        stages, reach = self.stages, self.stages.to_graph.reach
        surface, shows_width = (layers[0] == ROAD).view(np.uint8), []
        if stages.widths_from == "surface":
            surface = details.surface(layers[1][1], surface[0])[None]
            surface &= (layers[1][0] > 0).view(np.uint8)
            shows_width = [surface]
        elif stages.widths_from == "image":
            shows_width = [layers[2]]
        graph = stages.to_graph(tile, *layers[:2], *shows_width)
        if stages.heights is not None and len(graph.nodes):
            graph.nodes["height"] = _heights_at(stages.heights, tile.grown(reach), graph.nodes)
        mask, evidence, *image = (trim(layer, reach) for layer in layers)
        evidence, surface = evidence[:1], trim(surface, reach)
        record = {
            "nodes": graph.nodes,
            "candidates": graph.candidates,
            **coverage_record(tile, evidence[0]),
            **surface_record(tile, surface),
        }
        if "mask" in self.pictures:
            record |= picture_record("mask", tile, mask_values(mask, evidence))
        if "membership" in self.pictures:
            record |= picture_record("membership", tile, evidence)
        if "overview" in self.pictures:
            record |= overview_record(tile, in_colour(image[0]), stages.mosaic.extent)
        return record


def _heights_at(heights: Mosaic, window: Box, nodes: Rows) -> Floats:
    """The lowest surface within 2 pixels of each node, which looks past cars and lamps."""
    planes = heights.values(window)
    surface = np.where(planes[-1] > 0, planes[0], np.inf).astype(np.float32)
    rows, columns = (nodes["position"] - window.corner).astype(int).T
    lowest = cv2.erode(surface, np.ones((5, 5), np.uint8))[rows, columns]
    return np.where(lowest < 1e30, lowest, np.nan)


def in_colour(image: Bytes) -> Bytes:
    """Red, green, blue and validity, also from the two planes of a source that is a mask."""
    return image[[0, 0, 0, 1]] if len(image) == 2 else image


def mask_values(mask: Bytes, evidence: Bytes) -> Bytes:
    """1 on roads, 0 off them, and MASK_NO_DATA."""
    return np.where(evidence == 0, np.uint8(MASK_NO_DATA), mask == ROAD)


def halo_of(plan: Plan, options: RoadOptions) -> int:
    """The pixels that are read round a region. No fit changes that, so none is needed."""
    to_graph = NodeFinder(options, plan.mosaic.grid.resolution)
    reaches = RoadMask(options, to_graph.downsampling).reach + to_graph.reach
    return evidence_reach(plan.model, options) + round_up(reaches, ALIGN)
