"""What is kept of a region: its tiles' graphs, what they observed, and any pictures asked for."""

from dataclasses import dataclass

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.layers import Region, Task, gather
from tiledroads.geo.box import Box
from tiledroads.jobs.records import RegionRecords, coverage_record, overview_record, picture_record
from tiledroads.jobs.roads.mask import ROAD
from tiledroads.jobs.roads.stages import Stages
from tiledroads.jobs.roads.tile import TileGraph
from tiledroads.kernels.arrays import Bytes, trim

MASK_NO_DATA = 255


@dataclass(frozen=True)
class Recorder:
    """The job of `extract`."""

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


class Records(RegionRecords):
    def graphs_in(self, box: Box) -> list[TileGraph]:
        kept = (self.checkpoints[region] for region in self.regions if (region.core & box).area)
        return [TileGraph(record["nodes"], record["candidates"]) for record in kept]
