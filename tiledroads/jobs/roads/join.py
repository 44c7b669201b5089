"""From the tiles' records to the layers of one network, in two rounds of steps on the workers.

1. Each block of the grid is stitched and cut into pieces, while the surface is traced.
2. After `settle` has joined the blocks' topology here, each block makes its edges and nodes.

Every layer is made in parts, which this process only collects.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from tiledroads.engine.checkpoints import merge
from tiledroads.engine.exchange import Step, Workspace
from tiledroads.engine.store import Arrays, pack, unpack
from tiledroads.geo.box import Box
from tiledroads.geo.rasters import origins
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.origins import Origins
from tiledroads.geo.vectors.layers import VectorLayer, table_of, table_of_points
from tiledroads.geo.vectors.parts import Parts, encoded
from tiledroads.jobs.records import RegionRecords, coverage_in
from tiledroads.jobs.roads import surface
from tiledroads.jobs.roads.inventory import Inventory, Tally
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.speeds import SpeedTable
from tiledroads.jobs.roads.stitch import finish, topology
from tiledroads.jobs.roads.stitch.blocks import BlockStitcher
from tiledroads.jobs.roads.stitch.pieces import pieces_of
from tiledroads.jobs.roads.tiles.nodes import TileGraph

if TYPE_CHECKING:
    from tiledroads.jobs.zones import Zones

KINDS = {
    "edges": "LineString",
    "nodes": "Point",
    "active_nodes": "Point",
    "coverage": "Polygon",
    "surface": "Polygon",
}
"""The layers that can be made, and their geometry."""
_STRAY_PX = 256
"""How far outside its block a piece may run, and still be sure to get its true source."""


class Done(NamedTuple):
    """What a step reports."""

    layers: tuple[str, ...]
    """Those of which it wrote a part, under the layer's name and the step's number."""
    totals: dict[str, float]
    tallies: list[Tally]
    """What it adds to the zones."""
    summary: Any = None
    """Of a stitched block: its `topology.Summary`, and the record of its sources."""


def join_tiles(
    records: RegionRecords,
    mosaic: Mosaic,
    options: RoadOptions,
    wanted: Collection[str] = tuple(KINDS),
    *,
    as_parquet: Collection[str] = (),
    zones: "Zones | None" = None,
) -> tuple[dict[str, VectorLayer], dict[str, float]]:
    """The layers of the network, and its totals.

    Of the `KINDS`, only the `wanted` are made. The layers in `as_parquet` are going to a GeoParquet
    file, and are encoded for it on the workers.
    """
    joiner = Joiner.of(mosaic, options, wanted, as_parquet, zones)
    cores, stitcher = [region.core for region in records.regions], joiner.stitcher
    blocks = stitcher.blocks(cores)
    steps = [
        Step(Joiner.stitch_block, (number, block), records.regions_in(stitcher.window(block)))
        for number, block in enumerate(blocks)
    ]
    patches = surface.patches(mosaic.extent, cores) if "surface" in wanted else []
    steps += [
        Step(Joiner.trace_surface, (number, patch), records.regions_in(patch))
        for number, patch in enumerate(patches)
    ]
    with records.exchange() as exchange:
        done = exchange.run(joiner, steps)
        verdicts, sources = _settled(done[: len(blocks)], options)
        done = [report._replace(summary=None) for report in done]  # They are large.
        last = [
            Step(Joiner.finish_block, (number, verdict), parts=_parts_for(number, verdict))
            for number, verdict in enumerate(verdicts)
        ]
        last += [Step(Joiner.outline_coverage, (0, sources))] * ("coverage" in wanted)
        done += exchange.run(joiner, last)
        names: dict[str, list[str]] = {}
        for step, report in zip(steps + last, done, strict=True):
            for layer in report.layers:
                names.setdefault(layer, []).append(f"{layer}-{step.arguments[0]}")
        read = exchange.collect([name for parts in names.values() for name in parts]).__getitem__
    layers = {
        layer: VectorLayer(kind, mosaic.output_crs, Parts(read, names[layer]))
        for layer, kind in KINDS.items()
        if layer in names
    }
    if zones and joiner.inventory:
        layers["zones"] = joiner.inventory.layer(t for report in done for t in report.tallies)
    return layers, _totals(done, mosaic.grid.resolution)


@dataclass(frozen=True)
class Joiner:
    """All that the steps share. It is sent to each worker once for a round."""

    mosaic: Mosaic
    """Its grid, extent and CRS alone."""
    stitcher: BlockStitcher
    speeds: SpeedTable | None
    inventory: Inventory | None
    wanted: frozenset[str]
    as_parquet: frozenset[str]

    @classmethod
    def of(
        cls,
        mosaic: Mosaic,
        options: RoadOptions,
        wanted: Collection[str],
        as_parquet: Collection[str],
        zones: "Zones | None",
    ) -> "Joiner":
        frame = Mosaic(mosaic.grid, (), (mosaic.extent,), mosaic.output_crs)
        speeds = SpeedTable.load(options.speeds)
        inventory = Inventory.of(replace(zones, mosaic=frame), speeds) if zones else None
        stitcher = BlockStitcher(options, mosaic.grid.resolution)
        return cls(frame, stitcher, speeds, inventory, frozenset(wanted), frozenset(as_parquet))

    def stitch_block(self, workspace: Workspace, number: int, block: Box) -> Done:
        """Writes the block's pieces, and apart from them what other blocks may need of those."""
        tiles, outlines, kept, totals = [], [], [], Counter[str]()
        for region, record in zip(workspace.step.regions, workspace.records(), strict=True):
            tiles.append(TileGraph(record["nodes"], record["candidates"]))
            outline, pixels = coverage_in(record)
            outlines.append(outline)
            kept.append(own := origins.part_of(record))
            if block.holds(np.array(region.core.corner)):
                totals.update(observed_px=pixels, cloud_px=int(own["cloud"].sum()))
        observed = origins.clipped(shapely.union_all(outlines), self.stitcher.window(block))
        graph, active = self.stitcher(block, tiles, observed)
        options, sources = self.stitcher.options, Origins.of(kept)
        pieces, geometry, summary = pieces_of(graph, block, number, self.mosaic.grid, options)
        workspace[f"pieces-{number}"] = pack({"pieces": pieces, **geometry})
        rim = finish.selected(geometry, pieces["is_open"])
        workspace[f"rim-{number}"] = pack({**rim, **sources.record(block.grown(_STRAY_PX))})

        tables = {}
        if "active_nodes" in self.wanted:
            evidence = active["evidence"].astype(float).round(3)
            points = self.mosaic.to_output(active["position"])
            tables["active_nodes"] = table_of_points(points, evidence=evidence)
        seen = self.inventory and self.inventory.of_ground(origins.clipped(observed, block))
        layers = self._write(workspace, number, tables)
        return Done(layers, dict(totals), [seen] if seen else [], (summary, sources.record(block)))

    def trace_surface(self, workspace: Workspace, number: int, patch: Box) -> Done:
        shapes = surface.polygons_in(patch, list(workspace.records()), self.mosaic.grid.resolution)
        table = table_of(shapely.transform(shapes, self.mosaic.to_output))
        tallies = [self.inventory.of_surface(shapes)] if self.inventory else []
        return Done(self._write(workspace, number, {"surface": table}), {}, tallies)

    def finish_block(self, workspace: Workspace, number: int, verdict: topology.Verdict) -> Done:
        """Writes the nodes in a block, its whole edges, and its share of those that cross."""
        own = dict(unpack(workspace[f"pieces-{number}"]))
        pieces = topology.settled(own.pop("pieces"), verdict)
        rims = {block: unpack(workspace[f"rim-{block}"]) for block in _blocks_of(number, verdict)}
        is_whole = ~pieces["is_open"] & (pieces["component"] != topology.DROPPED)
        geometry = merge([finish.selected(own, is_whole), finish.joined(rims, verdict)])
        edges, lines = finish.edge_table(
            np.concatenate([pieces[is_whole], verdict.edges]),
            geometry,
            self.mosaic,
            self.speeds,
            Origins.of(rims.values()),
            simplify=not self.stitcher.options.is_single_tree,
        )
        nodes = topology.nodes_in(pieces, number)
        tables = {"edges": edges, "nodes": finish.node_table(nodes, self.mosaic)}
        totals: dict[str, float] = {name: len(table) for name, table in tables.items()}
        totals |= {name: float(edges[name].to_numpy().sum()) for name in ("length_m", "bridged_m")}
        junctions = nodes["place"][nodes["degree"] > 2]
        tallies = [self.inventory.of_roads(lines, edges, junctions)] if self.inventory else []
        return Done(self._write(workspace, number, tables), totals, tallies)

    def outline_coverage(self, workspace: Workspace, number: int, blocks: list[Arrays]) -> Done:
        """Joins the blocks' outlines of each source."""
        sources = Origins.of(blocks)
        # A straight border is a curve in another projection.
        shapes = shapely.transform(shapely.segmentize(sources.polygons, 512), self.mosaic.to_output)
        table = table_of(shapes, **sources.columns)
        return Done(self._write(workspace, number, {"coverage": table}), {}, [])

    def _write(
        self, workspace: Workspace, number: int, tables: dict[str, pa.Table]
    ) -> tuple[str, ...]:
        layers = tuple(layer for layer in tables if layer in self.wanted)
        for layer in layers:
            part = encoded(tables[layer], as_parquet=layer in self.as_parquet)
            workspace[f"{layer}-{number}"] = part
        return layers


def _settled(
    stitched: list[Done], options: RoadOptions
) -> tuple[list[topology.Verdict], list[Arrays]]:
    """The verdict for each block, and the record of its sources."""
    summaries, sources = map(list, zip(*(report.summary for report in stitched), strict=True))
    return topology.settle(summaries, with_islands=options.is_single_tree), sources


def _blocks_of(number: int, verdict: topology.Verdict) -> list[int]:
    """A block, and those that the edges which it writes run through."""
    return sorted({number, *verdict.legs["block"].tolist()})


def _parts_for(number: int, verdict: topology.Verdict) -> list[str]:
    return [f"pieces-{number}", *(f"rim-{block}" for block in _blocks_of(number, verdict))]


def _totals(done: list[Done], resolution: float) -> dict[str, float]:
    sums = Counter[str]()
    for report in done:
        sums.update(report.totals)
    return {
        "edges": sums["edges"],
        "nodes": sums["nodes"],
        "length_km": round(sums["length_m"] / 1000, 3),
        "bridged_km": round(sums["bridged_m"] / 1000, 3),
        "cloud_share": round(sums["cloud_px"] / max(sums["cloud_px"] + sums["observed_px"], 1), 4),
        "observed_km2": round(sums["observed_px"] * resolution**2 / 1e6, 6),
    }
