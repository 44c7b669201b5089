"""The report: a map of all stretches, and the imagery of both dates at each change."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.change.result import SYMBOLS, RoadChanges
from tiledroads.jobs.change.tiles import ChangeTiles
from tiledroads.jobs.driver import Run
from tiledroads.kernels.arrays import Floats
from tiledroads.report.content import CloseUp, Legend, Report, Stage
from tiledroads.report.page import MOST_CLOSE_UPS, render

_LEAST_SIDE, _MOST_SIDE, _MARGIN = 256, 1024, 32
_MOST_CHANGES = 20 * MOST_CLOSE_UPS


def report_page(found: RoadChanges, tiles: ChangeTiles, run: Run) -> bytes:
    mosaic, totals = run.job.mosaic, found.totals

    def lines() -> Iterator[tuple[NDArray[Any], Floats]]:
        for table in found.stored["changes"].batches():
            on_grid = shapely.transform(shapely.from_wkb(table["geometry"]), mosaic.from_output)
            status = pd.Index(SYMBOLS).get_indexer(table["status"].to_pandas())
            yield on_grid, status.astype(float)

    changes, count = _longest_changes(found)
    places = _places(changes, mosaic)
    shown = sum(len(inside) for _, inside in places)
    notice = "" if count else "No road is new or gone."
    if shown < count:
        notice = f"Close-ups show {shown:,} of the {count:,} changes, the longest first."
    colours = (bytes.fromhex(symbol.colour[1:]) for symbol in SYMBOLS.values())
    names = [status.replace("_", " ").capitalize() for status in SYMBOLS]
    lengths = [(totals[f"{status}_km"], "km") for status in SYMBOLS]
    return render(
        Report(
            title="Road change",
            subject="Roads",
            extent=mosaic.extent,
            resolution=mosaic.grid.resolution,
            legend=Legend(
                "Status", [(n, (r, g, b)) for n, (r, g, b) in zip(names, colours, strict=True)]
            ),
            backdrop=run.records.overview(mosaic.extent),
            lines=lines(),
            close_ups=run.engine.each(partial(_close_up, tiles), places),
            notice=notice,
            totals=dict(zip(names, lengths, strict=True))
            | {"Seen at both dates": (totals["observed_km2"], "km²")},
            timings=run.timings,
            sources=[
                f"{date}: {name}"
                for date in ("before", "after")
                for name in found.about[date]["sources"]
            ],
            options=found.about["options"],
        )
    )


def _longest_changes(found: RoadChanges) -> tuple[pd.DataFrame, int]:
    """As many of the new and gone stretches as a page could show, and how many there are."""
    longest, count = None, 0
    for table in found.stored["changes"].batches():
        changes = table.to_pandas().query("status in ['new', 'gone']")
        count += len(changes)
        longest = pd.concat([longest, changes]).nlargest(_MOST_CHANGES, "length_m")
    return longest, count


def _places(changes: pd.DataFrame, mosaic: Mosaic) -> list[tuple[Box, pd.DataFrame]]:
    """A square round the longest change not yet shown, with all the changes in it, and so on."""
    lines = shapely.transform(shapely.from_wkb(changes["geometry"]), mosaic.from_output)
    waiting = np.ones(len(lines), bool)
    places: list[tuple[Box, pd.DataFrame]] = []
    while waiting.any() and len(places) < MOST_CLOSE_UPS:
        longest = int(waiting.argmax())
        low, high = shapely.bounds(lines[longest]).reshape(2, 2)
        side, middle = max(high - low) + 2 * _MARGIN, (low + high) / 2
        if side > _MOST_SIDE:  # Only the middle of a very long one is shown.
            middle = np.ravel(lines[longest].interpolate(0.5, normalized=True).coords)
        side = int(np.clip(side, _LEAST_SIDE, _MOST_SIDE))
        top, left = (middle - side / 2).astype(int).tolist()
        box = Box(top, left, top + side, left + side)
        inside = waiting & shapely.contains(shapely.box(*box), lines)
        inside[longest] = True
        places.append((box & mosaic.extent, changes[inside]))
        waiting &= ~inside
    return places


def _close_up(tiles: ChangeTiles, place: tuple[Box, pd.DataFrame]) -> CloseUp:
    box, changes = place
    longest, resolution = changes.iloc[0], tiles.after.mosaic.grid.resolution
    down, right = (round(m / resolution) for m in (-longest.shift_north_m, longest.shift_east_m))
    before, after = tiles.read(box.moved(down, right))[:4], tiles.read(box)[4:]
    metres = changes.groupby("status").length_m.sum()
    return CloseUp(
        box,
        before if longest.status == "gone" else after,
        stages=[Stage("Before", "Aligned with the later date.", before), Stage("After", "", after)],
        title=", ".join(f"{length:,.0f} m {status}" for status, length in metres.items()),
        caption=f"The longest change here has a confidence of {longest.confidence:.2f}.",
    )
