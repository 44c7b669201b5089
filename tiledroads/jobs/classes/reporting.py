"""Gathering what the report of a class map shows."""

from functools import partial

import numpy as np

from tiledroads.assess.classes import ClassScore
from tiledroads.engine.run import Engine
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.classes.holdout import FOLDS
from tiledroads.jobs.classes.plan import Plan, Planes, colour_bands
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.records import OVERVIEW_SIDE, RegionRecords
from tiledroads.kernels.arrays import Bytes, Floats, round_up
from tiledroads.kernels.radiometry import plain_stretch
from tiledroads.report.content import CloseUp, Legend, Report, Stage, Table
from tiledroads.report.page import render
from tiledroads.report.pictures import painted

_CLOSE_UPS, _SIDE = 2, 384
_NO_SCORE = "The labels are too few to hold any out, so there is no score."
_NO_LABELS = "This map was made without labels, so there is no score."


def report_page(
    plan: Plan, result: ClassMap, records: RegionRecords, engine: Engine, timings: dict[str, float]
) -> bytes:
    mosaic, legend, extent = plan.mosaic, result.legend, plan.mosaic.extent
    step = -(-max(extent.shape) // OVERVIEW_SIDE)
    shape = [round_up(side, step) // step for side in extent.shape]
    classes, image = np.zeros(shape, np.uint8), np.zeros((4, *shape), np.float32)
    tiles = []
    for tile, (plane,) in records.pictures("classes"):
        small, picks = _thinned(tile & extent, extent, step)
        classes[small] = plane[(tile & extent).within(tile)][picks]
        tiles.append(tile & extent)
    for tile, planes in zip(tiles, engine.each(partial(_glance, mosaic, step), tiles), strict=True):
        image[:, *_thinned(tile, extent, step)[0]] = planes
    stretch, colours = plain_stretch(image[:3, image[3] > 0]), [c.colour for c in legend]

    def picture(planes: Floats) -> Bytes:
        return np.concatenate([stretch.to_bytes(planes[:3]), (planes[3:] > 0).astype(np.uint8)])

    def close_up(tile: Box) -> CloseUp:
        box = tile & Box(*tile.corner, tile.top + _SIDE, tile.left + _SIDE)
        imagery = picture(_colours(mosaic, mosaic.values(box)))
        places = result.places(box)
        stage = Stage("Imagery", "Stretched for display.", imagery)
        return CloseUp(box, imagery, painted(places, colours), [stage], "Laid over the imagery.")

    score, names = result.held_out, {category.value: category.name for category in legend}
    totals = {"Classes": (float(len(legend)), "")}
    totals["Area mapped"] = (sum(result.pixels) * mosaic.pixel_area / 1e6, "km²")
    if score:
        totals["Held-out accuracy"] = (100 * score.overall_accuracy, "%")
        totals["Kappa"] = (score.kappa or 0, "")
    return render(
        Report(
            title=plan.title,
            subject="Classes",
            extent=extent,
            resolution=mosaic.grid.resolution,
            legend=Legend("Classes", [(category.name, category.colour) for category in legend]),
            backdrop=picture(image),
            overlay=painted(classes, colours),
            close_ups=list(map(close_up, tiles[:: max(len(tiles) // _CLOSE_UPS, 1)][:_CLOSE_UPS])),
            notice="" if score else _NO_SCORE if plan.labels else _NO_LABELS,
            totals=totals,
            tables=[*([_confusion(score, names)] if score else []), _areas(result)],
            timings=timings,
            sources=result.about["sources"],
            options=result.about["options"],
        )
    )


def _thinned(box: Box, extent: Box, step: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Where a box lies in the overview, and which of its pixels go there."""
    sides = box.within(extent)
    small = tuple(slice(-(-side.start // step), -(-side.stop // step)) for side in sides)
    return small, tuple(slice(-side.start % step, None, step) for side in sides)


def _glance(mosaic: Mosaic, step: int, box: Box) -> Floats:
    return _colours(mosaic, mosaic.values(box)[:, *_thinned(box, mosaic.extent, step)[1]])


def _colours(mosaic: Mosaic, planes: Planes) -> Floats:
    return planes[[*colour_bands(mosaic), -1]].astype(np.float32)


def _confusion(score: ClassScore, names: dict[int, str]) -> Table:
    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    heads = [names[value] for value in score.classes]
    rows = [
        [head, *(f"{count:,}" for count in counts), share(found)]
        for head, counts, found in zip(
            heads, score.confusion, score.producers_accuracy, strict=True
        )
    ]
    last = ["User's accuracy", *map(share, [*score.users_accuracy, score.overall_accuracy])]
    title = f"Confusion matrix, in pixels: each of {FOLDS} strips of the labels held out in turn"
    return Table(title, [["Labelled \\ mapped", *heads, "Producer's accuracy"], *rows, last])


def _areas(result: ClassMap) -> Table:
    total = max(sum(result.pixels), 1)
    rows = [
        [c["name"], str(c["value"]), f"{100 * c['area_km2']:,.2f}", f"{c['pixels'] / total:.1%}"]
        for c in result.summary()["classes"]
    ]
    return Table("Areas", [["Class", "Value", "Hectares", "Share"], *rows])
