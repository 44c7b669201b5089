"""Road jobs on generated results in place of imagery, for `stitch.py` and `scale.py country`."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import rasterio
import shapely

from tiledroads.engine.layers import Region
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.origins import Origins
from tiledroads.geo.vectors.layers import table_of
from tiledroads.geo.vectors.parts import encoded
from tiledroads.jobs.roads.join import Done, Joiner
from tiledroads.jobs.roads.pipeline import RoadJob
from tiledroads.jobs.roads.plan import Plan
from tiledroads.jobs.roads.stitch.blocks import BLOCK_SIDE
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.stitch.pieces import pieces_of
from tiledroads.jobs.roads.tiles.nodes import NODE

REGION_SIDE = 6144
STREETS = 112
"""Across a block, each way. That makes 94 edges in a km2, as in the suburbs of `big_scene`."""
EDGES_IN_BLOCK = 2 * STREETS**2


def placeholder(folder: Path) -> Path:
    """A file to stand for every source. Its pixels are never read."""
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 204_800, 0, -1, 5_632_000)}
    with rasterio.open(path := folder / "sheet.tif", "w", "GTiff", 8, 8, 1, dtype="uint8", **place):
        return path


class GeneratedJob(RoadJob):
    """Has one source for each region of `extent`, and gives what `work` makes for a region."""

    def __init__(self, options: Any, extent: Box, work: Any) -> None:
        super().__init__(options)
        self.extent, self.work = extent, work

    def plan(self) -> None:
        one = Mosaic.open(self.options.source, self.options, 1.0, is_mask=True)
        sheets = tuple(self.extent.split(REGION_SIDE))
        sources = tuple(replace(one.sources[0], item_id=str(box.corner)) for box in sheets)
        self.mosaic, self.zones = replace(one, sources=sources, footprints=sheets), None
        self.scene = Plan(self.mosaic, None, 2048)
        self.regions = self.scene.regions

    def recipe(self) -> object:
        return self.extent

    def fit(self, run: Any) -> Any:
        return self.work


def nothing(mosaic: Mosaic | None, region: Region) -> list[Any]:
    """A region's tasks in the replay. The client and the scheduler never see a checkpoint."""
    return [{"nodes": np.zeros(1, NODE)}]


class ReplayedJoiner(Joiner):
    """Sends the client and the scheduler what real blocks would, for little work of its own.

    A block's summary is made by the real code, from the outer streets of a lattice: the inner ones
    never leave their block. Its part of the output is a ready-made one of the real size.
    """

    def stitch_block(self, workspace: Any, number: int, block: Box) -> Done:
        spots, links = _outer_streets()
        spots = spots + np.array(block.corner) // BLOCK_SIDE * STREETS
        nodes = np.zeros(len(spots), NODE)
        nodes["id"] = (spots + 1) @ [1 << 32, 1]
        nodes["position"] = points = (spots + 0.5) * BLOCK_SIDE / STREETS
        nodes["evidence"], nodes["width"] = 0.9, 7
        links = links[self.mosaic.extent.holds(points)[links].all(axis=1)]
        graph = Graph(nodes, points, links, np.zeros(len(links), bool), 1.0)
        pieces, _, summary = pieces_of(
            graph, block, number, self.mosaic.grid, self.stitcher.options
        )
        workspace[f"pieces-{number}"] = workspace[f"rim-{number}"] = b"unread"
        cores = [region.core for region in workspace.step.regions]
        shapes, names = shapely.box(*np.transpose(cores)), [(str(core), "") for core in cores]
        sources = Origins(shapes, np.arange(len(cores)), names, 0).record(block)
        totals = {"observed_px": (block & self.mosaic.extent).area, "blocks": bool(len(pieces))}
        return Done((), totals, [], (summary, sources))

    def finish_block(self, workspace: Any, number: int, verdict: Any) -> Done:
        if not len(verdict.shared):
            return Done((), {}, [])
        workspace[f"edges-{number}"] = _ready_made_part()
        return Done(("edges",), {"edges": EDGES_IN_BLOCK}, [])


@cache
def _outer_streets() -> tuple[np.ndarray, np.ndarray]:
    """The (row, column) junctions of a lattice near a block's border, and their links."""
    depth = np.minimum(along := np.arange(-1, STREETS + 1), along[::-1])
    is_outer = np.minimum.outer(depth, depth) < 2
    number = np.where(is_outer, np.cumsum(is_outer).reshape(is_outer.shape) - 1, -1)
    pairs = (number[:-1], number[1:]), (number[:, :-1], number[:, 1:])
    links = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    return np.argwhere(is_outer) - 1, links[(links >= 0).all(axis=1)]


@cache
def _ready_made_part() -> bytes:
    """Edges with all their columns and five vertices, whose random values pack like real ones."""
    rng, count = np.random.default_rng(0), EDGES_IN_BLOCK
    lines = shapely.linestrings(5e5 + rng.normal(0, 30, (count * 5, 2)).cumsum(0).reshape(-1, 5, 2))
    ids = {name: rng.integers(2**36, size=count) for name in ("u", "v", "edge_id")}
    measures = {name: rng.random(count) for name in ("length_m", "travel_time")}
    few = "key", "width_m", "confidence", "bridged_m", "component", "speed_kph", "layer"
    codes = {name: rng.integers(16, size=count) for name in few}
    words = {name: pa.array(["residential"] * count) for name in ("highway", "source", "date")}
    flags = {name: rng.random(count) < 0.5 for name in ("paved", "bridge")}
    return encoded(table_of(lines, **ids, **measures, **codes, **words, **flags), as_parquet=True)
