"""Gathering what the report shows."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import shapely

from tiledroads.engine.run import Engine
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.vehicles.counts import CLASSES, Tally, classes_of
from tiledroads.jobs.vehicles.fit import Fit, label_table
from tiledroads.jobs.vehicles.plan import MARGIN, in_view, with_black_and_white
from tiledroads.jobs.vehicles.traffic import COLOURS, Traffic
from tiledroads.kernels import fuzzy
from tiledroads.kernels.arrays import Floats
from tiledroads.kernels.boxes import corners
from tiledroads.report.content import CloseUp, Legend, Report, Stage, Table
from tiledroads.report.page import render
from tiledroads.report.pictures import painted
from tiledroads.report.sketch import Lines

_COLOURS = *COLOURS, (120, 230, 120)
_CLOSE_UPS, _SIDE = 4, 400
_BUSIEST = 10
_MOST_FRAMES = 200


def report_page(
    traffic: Traffic, fit: Fit, records: RegionRecords, engine: Engine, timings: dict[str, float]
) -> bytes:
    tally, totals = traffic.tally, traffic.totals
    mosaic = tally.survey.searched
    figures = {"Vehicles": (totals["vehicles"], "")}
    figures |= {name.capitalize(): (count, "") for name, count in totals["classes"].items()}
    if tally.roads:
        figures |= {"Off the roads": (totals["off_road"], ""), "Roads": (totals["road_km"], "km")}
    names = [*CLASSES, *["road"] * bool(tally.roads and not tally.survey.frames)]
    return render(
        Report(
            title="Vehicles",
            subject="Vehicles",
            extent=mosaic.extent,
            resolution=mosaic.grid.resolution,
            legend=Legend("Class", list(zip(names, _COLOURS, strict=False))),
            backdrop=records.overview(mosaic.extent),
            lines=_shapes(tally),
            close_ups=engine.each(partial(_close_up, mosaic, fit), _busiest_places(tally)),
            notice="" if len(traffic) else "No vehicles were found.",
            totals=figures | {"Area observed": (totals["observed_km2"], "km²")},
            tables=list(_tables(traffic)),
            timings=timings,
            sources=traffic.about["sources"],
            options=traffic.about["options"],
        )
    )


def _shapes(tally: Tally) -> Iterator[tuple[Lines, Floats]]:
    """Frames are shown side by side, and so without the roads."""
    mosaic = tally.survey.searched
    if tally.roads and not tally.survey.frames:
        index = tally.roads.index
        near = index.geometries[index.query(shapely.box(*mosaic.extent))]
        lines = shapely.get_parts(shapely.clip_by_rect(near, *mosaic.extent))
        yield lines, np.full(len(lines), float(len(CLASSES)))
    for boxes in (batch["searched"] for batch in tally.found):
        classes = classes_of(boxes, mosaic.grid.resolution)
        yield shapely.polygons(corners(boxes)), classes.astype(float)


def _tables(traffic: Traffic) -> Iterator[Table]:
    if clusters := traffic.totals.get("clusters"):
        rows = [
            ["Cluster", "Red, green, blue", "Area", "Share of car-shaped holes", "Used as road"]
        ]
        for number, colour, area, share in (cluster.values() for cluster in clusters):
            used = "yes" * (number in traffic.totals["road_clusters"])
            rows.append([str(number), str(colour)[1:-1], f"{area:.0%}", f"{share:.0%}", used])
        yield Table("Colour clusters", rows)
    tally = traffic.tally
    if tally.survey.frames:
        table = tally.by_frame()[["frame", "time", "vehicles", *CLASSES]]
        yield _table("The frames, from left to right and top to bottom", table.head(_MOST_FRAMES))
    if tally.zones:
        table = traffic.counts
        wanted = [table.columns[0], "frame", "vehicles", "vehicles_per_ha", "observed_share"]
        yield _table("The fullest zones", _busiest(table, list(dict.fromkeys(wanted))))
    if tally.roads:
        table = tally.roads.counted(tally.on_edges, tally.edge_metres).to_pandas()
        wanted = ["edge_id", "name", "vehicles", "vehicles_per_km", "observed_m"]
        yield _table("The busiest edges", _busiest(table, wanted))


def _busiest(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """The rows with the most vehicles, and those of the columns that the table has."""
    return table.nlargest(_BUSIEST, "vehicles").filter(columns)


def _table(title: str, table: pd.DataFrame) -> Table:
    rows = table.astype(object).where(table.notna(), "").astype(str).to_numpy().tolist()
    return Table(title, [list(table.columns), *rows])


def _busiest_places(tally: Tally) -> list[Box]:
    """Among equal parts of the extent, which do not overlap."""
    extent = tally.survey.searched.extent
    sides = np.ceil(extent.shape / np.ceil(np.divide(extent.shape, _SIDE)))
    counts: Counter[tuple[float, ...]] = Counter()
    for batch in tally.found:
        starts = (batch["searched"][:, :2] - extent.corner) // sides * sides + extent.corner
        counts.update(map(tuple, starts.tolist()))
    busiest = [place for place, _ in counts.most_common(_CLOSE_UPS)] or [extent.corner]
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
