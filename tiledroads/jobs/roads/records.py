"""What is kept of a region: its tiles' graphs, what they observed, and any pictures asked for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from tiledroads.engine.checkpoints import Arrays, Checkpoints
from tiledroads.engine.layers import Region, Task, gather
from tiledroads.geo.areas import outline
from tiledroads.geo.box import Box
from tiledroads.jobs.roads.mask import ROAD
from tiledroads.jobs.roads.stages import Stages
from tiledroads.jobs.roads.tile import TileGraph
from tiledroads.kernels.arrays import Bytes, trim

MASK_NO_DATA = 255
OVERVIEW_SIDE = 3000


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
            "observed": np.array([np.count_nonzero(evidence)]),
            _key("coverage", tile): np.frombuffer(outline(evidence[0], tile).wkb, np.uint8),
        }
        if "mask" in self.pictures:
            record[_key("mask", tile)] = _png(mask_values(mask, evidence))
        if "membership" in self.pictures:
            record[_key("membership", tile)] = _png(evidence)
        if "overview" in self.pictures:
            extent = stages.mosaic.extent
            part = tile & extent
            if part.area and (small := in_overview(part, extent)).area:
                planes = [
                    cv2.resize(plane, small.shape[::-1], interpolation=cv2.INTER_AREA)
                    for plane in image[0][:, *part.within(tile)]
                ]
                record[_key("overview", small)] = _png(np.stack(planes))
        return record


def mask_values(mask: Bytes, evidence: Bytes) -> Bytes:
    """1 on roads, 0 off them, and MASK_NO_DATA."""
    return np.where(evidence == 0, np.uint8(MASK_NO_DATA), mask == ROAD)


def in_overview(box: Box, extent: Box) -> Box:
    scale = min(OVERVIEW_SIDE / max(extent.shape), 1)
    rows, columns = box.within(extent)
    sides = np.ceil(np.multiply([rows.start, columns.start, rows.stop, columns.stop], scale) - 1e-6)
    return Box(*map(int, sides))


def merge(records: list[Arrays]) -> Arrays:
    parts = defaultdict(list)
    for record in records:
        for key, array in record.items():
            parts[key].append(array)
    return {key: np.concatenate(arrays) for key, arrays in parts.items()}


@dataclass(frozen=True)
class Records:
    """Reads back what `Recorder` kept, a region at a time."""

    checkpoints: Checkpoints
    regions: list[Region]

    def graphs_in(self, box: Box) -> list[TileGraph]:
        kept = (self.checkpoints[region] for region in self.regions if (region.core & box).area)
        return [TileGraph(record["nodes"], record["candidates"]) for record in kept]

    def coverage(self) -> tuple[shapely.Geometry, int]:
        """What was observed, and how many pixels that is."""
        outlines, pixels = [], 0
        for region in self.regions:
            record = self.checkpoints[region]
            tiles = [shapely.from_wkb(data.tobytes()) for _, data in _of_kind(record, "coverage")]
            outlines.append(shapely.union_all(tiles))
            pixels += int(record["observed"].sum())
        return shapely.simplify(shapely.union_all(outlines), 0).normalize(), pixels

    def pictures(self, kind: str) -> Iterator[tuple[Box, Bytes]]:
        for region in self.regions:
            for box, data in _of_kind(self.checkpoints[region], kind):
                yield box, np.asarray(cv2.imdecode(data, 0), np.uint8).reshape(-1, *box.shape)


def _key(kind: str, box: Box) -> str:
    return " ".join(map(str, (kind, *box)))


def _of_kind(record: Arrays, kind: str) -> Iterator[tuple[Box, NDArray[Any]]]:
    for key in record:
        name, *sides = key.split()
        if name == kind:
            yield Box(*map(int, sides)), record[key]


def _png(planes: Bytes) -> Bytes:
    return np.asarray(cv2.imencode(".png", planes.reshape(-1, planes.shape[2]))[1])
