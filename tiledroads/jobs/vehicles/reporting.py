"""Gathering what the report shows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely

from tiledroads.engine.run import Engine
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.vehicles.fit import Fit, label_table
from tiledroads.jobs.vehicles.imagery import MARGIN, in_view, with_black_and_white
from tiledroads.jobs.vehicles.traffic import CLASSES, Traffic, classes_of
from tiledroads.kernels import fuzzy
from tiledroads.kernels.arrays import Floats
from tiledroads.kernels.boxes import corners
from tiledroads.report.content import CloseUp, Legend, Report, Stage, Table
from tiledroads.report.page import render
from tiledroads.report.pictures import painted
from tiledroads.report.sketch import Lines

_COLOURS = (250, 220, 50), (70, 200, 240), (240, 100, 180), (120, 230, 120)
_CLOSE_UPS, _SIDE = 4, 400
_BUSIEST = 10
_BATCH = 100_000


def report_page(
    traffic: Traffic, fit: Fit, records: RegionRecords, engine: Engine, timings: dict[str, float]
) -> bytes:
    mosaic, totals = traffic.mosaic, traffic.totals
    figures = {"Vehicles": (totals["vehicles"], "")}
    figures |= {name.capitalize(): (count, "") for name, count in totals["classes"].items()}
    if traffic.on_roads:
        figures |= {"Off the roads": (totals["off_road"], ""), "Roads": (totals["road_km"], "km")}
    names = [*CLASSES, *["road"] * bool(traffic.on_roads)]
    return render(
        Report(
            title="Vehicles",
            subject="Vehicles",
            extent=mosaic.extent,
            resolution=mosaic.grid.resolution,
            legend=Legend("Class", list(zip(names, _COLOURS, strict=False))),
            backdrop=records.overview(mosaic.extent),
            lines=_shapes(traffic),
            close_ups=engine.each(partial(_close_up, mosaic, fit), _busiest_places(traffic)),
            notice="" if len(traffic) else "No vehicles were found.",
            totals=figures | {"Area observed": (totals["observed_km2"], "km²")},
            tables=list(_tables(traffic)),
            timings=timings,
            sources=traffic.about["sources"],
            options=traffic.about["options"],
        )
    )


def _shapes(traffic: Traffic) -> Iterator[tuple[Lines, Floats]]:
    if traffic.on_roads:
        index, extent = traffic.on_roads.roads.index, traffic.mosaic.extent
        near = index.geometries[index.query(shapely.box(*extent))]
        lines = shapely.get_parts(shapely.clip_by_rect(near, *extent))
        yield lines, np.full(len(lines), float(len(CLASSES)))
    for boxes in np.array_split(traffic.boxes, len(traffic) // _BATCH + 1):
        yield shapely.polygons(corners(boxes)), classes_of(boxes, traffic.mosaic.grid).astype(float)


def _tables(traffic: Traffic) -> Iterator[Table]:
    if clusters := traffic.totals.get("clusters"):
        rows = [
            ["Cluster", "Red, green, blue", "Area", "Share of car-shaped holes", "Used as road"]
        ]
        for number, colour, area, share in (cluster.values() for cluster in clusters):
            used = "yes" * (number in traffic.totals["road_clusters"])
            rows.append([str(number), str(colour)[1:-1], f"{area:.0%}", f"{share:.0%}", used])
        yield Table("Colour clusters", rows)
    if traffic.on_roads:
        columns = traffic.on_roads.columns
        busiest = np.argsort(-columns["vehicles"].to_numpy(), kind="stable")[:_BUSIEST]
        wanted = "edge_id", "name", "vehicles", "vehicles_per_km", "observed_m"
        shown = [name for name in wanted if name in columns.column_names]
        edges = columns.select(shown).take(busiest).to_pylist()
        rows = [["" if cell is None else str(cell) for cell in edge.values()] for edge in edges]
        yield Table("The busiest edges", [shown, *rows])


def _busiest_places(traffic: Traffic) -> list[Box]:
    """Among equal parts of the extent, which do not overlap."""
    extent = traffic.mosaic.extent
    sides = np.ceil(extent.shape / np.ceil(np.divide(extent.shape, _SIDE)))
    starts = (traffic.boxes[:, :2] - extent.corner) // sides * sides + extent.corner
    places, counts = np.unique(starts, axis=0, return_counts=True)
    busiest = list(places[np.argsort(-counts, kind="stable")[:_CLOSE_UPS]]) or [extent.corner]
    return [Box(*map(int, [*place, *place + sides])) & extent for place in busiest]


def _close_up(mosaic: Mosaic, fit: Fit, box: Box) -> CloseUp:
    colours, valid = in_view(with_black_and_white(mosaic).read(box.grown(MARGIN), fit.stretch))
    image = np.concatenate([colours, valid[None]])
    stages = [Stage("Imagery", "As the method sees it.", image)]
    if len(fit.centres):
        labels = fuzzy.look_up(label_table(fit.centres), colours) * valid
        picture = painted(labels, fit.centres.astype(int).tolist())
        stages.append(Stage("Clusters", "In their colours; the darkest is 1.", picture, True))
    return CloseUp(box, image, stages=stages, caption="Coloured by class.")
