"""Gathering what the report shows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from tiledroads.engine.layers import ALIGN, Region, gather
from tiledroads.engine.run import Engine, compute
from tiledroads.geo.box import Box
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.roads.tiles.mask import ROAD
from tiledroads.jobs.roads.tiles.stages import Stages, in_colour
from tiledroads.kernels.arrays import Bytes, Floats, trim
from tiledroads.report.content import CloseUp, Legend, Report, Stage
from tiledroads.report.page import render
from tiledroads.report.pictures import dotted, grey

_CLOSE_UPS = 4
_SIDE = 6 * ALIGN


def report_page(
    roads: RoadNetwork,
    records: RegionRecords,
    stages: Stages,
    engine: Engine,
    timings: dict[str, float],
) -> bytes:
    mosaic = stages.mosaic

    def lines() -> Iterator[tuple[NDArray[Any], Floats]]:
        for table in roads.layers["edges"].batches():
            on_grid = shapely.transform(shapely.from_wkb(table["geometry"]), mosaic.from_output)
            yield on_grid, table["confidence"].to_numpy()

    totals = roads.totals
    return render(
        Report(
            title="Road network",
            subject="Network",
            extent=mosaic.extent,
            resolution=mosaic.grid.resolution,
            legend=Legend("Confidence"),
            backdrop=records.overview(mosaic.extent),
            lines=lines(),
            close_ups=engine.each(partial(_close_up, stages), _busy_places(roads, stages)),
            notice="" if totals["edges"] else "No roads were found.",
            totals={
                "Road length": (totals["length_km"], "km"),
                "Bridged across gaps": (totals["bridged_km"], "km"),
                "Edges": (totals["edges"], ""),
                "Nodes": (totals["nodes"], ""),
                "Area observed": (totals["observed_km2"], "km²"),
            },
            timings=timings,
            sources=roads.about["sources"],
            options=roads.about["options"],
        )
    )


def _busy_places(roads: RoadNetwork, stages: Stages) -> list[Box]:
    """Squares drawn by lot, each with a chance that follows its number of nodes."""
    rng, mosaic = np.random.default_rng(0), stages.mosaic
    extent = mosaic.extent.snapped(ALIGN)
    some = [
        table["geometry"].take(rng.permutation(len(table))[:50])
        for table in roads.layers["nodes"].batches()
    ]
    points = shapely.get_coordinates(np.concatenate(list(map(shapely.from_wkb, some))))
    corners = (mosaic.from_output(rng.permutation(points)) - extent.corner) // _SIDE * _SIDE
    last = np.maximum(np.subtract(extent.shape, _SIDE), 0)
    corners = (corners.clip(0, last) + extent.corner).astype(int).tolist()
    squares = (Box(top, left, top + _SIDE, left + _SIDE) & extent for top, left in corners)
    return list(dict.fromkeys(squares))[:_CLOSE_UPS]


def _close_up(stages: Stages, box: Box) -> CloseUp:
    def show(tile: Box, *layers: Bytes) -> CloseUp:
        nodes = stages.to_graph(tile, *layers[:2]).nodes
        part = tile & stages.mosaic.extent
        mask, evidence, image = (trim(layer, reach)[:, *part.within(tile)] for layer in layers)
        image, points = in_colour(image), nodes["position"][~nodes["faint"]]
        points = points[part.holds(points)]
        valid, road = image[3] > 0, (mask[0] == ROAD).astype(np.uint8)
        dots = dotted(grey(road * 85, valid), points - part.corner)
        steps = [
            Stage("Imagery", "As the method sees it.", image),
            Stage("Evidence", "Brighter is more like road.", grey(evidence[0], evidence[0] > 0)),
            Stage("Mask", "After threshold and morphology.", grey(road * 255, valid), True),
            Stage("Active nodes", "Those that moved to a road.", dots, True),
        ]
        caption = "The nodes joined and pruned, coloured by confidence."
        return CloseUp(part, image, stages=steps, caption=caption)

    reach = stages.to_graph.reach
    tiles: list[CloseUp] = compute(
        lambda r: gather(show, *stages.layers(r), reach=reach), Region(box, _SIDE)
    )
    return tiles[0]
