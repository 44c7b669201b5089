"""Gathering what the report shows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tiledroads.geo.box import Box
from tiledroads.jobs.compare.comparison import Comparison
from tiledroads.jobs.compare.layers import Outcome
from tiledroads.jobs.compare.matching import NEW
from tiledroads.jobs.compare.strings import batches, lengths, linestrings
from tiledroads.kernels.arrays import Floats
from tiledroads.report.content import CloseUp, Legend, Report, Table
from tiledroads.report.page import render

_CATEGORIES = (
    ("New", (255, 220, 60)),
    ("Matched", (110, 160, 215)),
    ("Not seen", (240, 90, 120)),
    ("Not observed", (110, 115, 125)),
)
_CLOSE_UPS = 6
_MARGIN_M = 150
_TO_GRID = np.array([[0, 1], [-1, 0]])  # From east and north to row and column.


def report_page(outcome: Outcome, result: Comparison, timings: dict[str, float]) -> bytes:
    changes, new, old, totals = outcome.changes, outcome.new, outcome.old, result.totals
    moved = outcome.merged.moved
    # The imagery's area is the subject, though the map may be of a country.
    extent = _box_round((new if len(new.ids) else old).strings.points, square=False)

    def lines() -> Iterator[tuple[Any, Floats]]:
        for strings, ranges, status in (
            (old.strings, changes.mapped, changes.status),
            (moved, moved.ranges, np.full(len(changes.added), NEW)),
        ):
            for batch in batches(len(ranges)):
                points, owner = strings.cut(ranges[batch])
                points = points @ _TO_GRID
                inside = ((points >= extent[:2]) & (points <= extent[2:])).all(axis=1)
                shown = np.unique(owner[inside])
                yield linestrings(points, owner)[shown], status[batch][shown].astype(float)

    close_ups, rows = [], [["Rank", "Length, m", "Links", "Connects, m", "Priority"]]
    for rank in range(1, min(totals["new_roads"], _CLOSE_UPS) + 1):
        stretches = np.flatnonzero(outcome.review["rank"] == rank)
        ranges = moved.ranges[stretches]
        box = _box_round(moved.cut(ranges)[0], square=True)
        close_ups.append(CloseUp(box, caption=f"The new road of rank {rank}."))
        road = {name: values[stretches[0]] for name, values in outcome.review.items()}
        cells = "{rank} {0:,.0f} {links} {connects_m:,.0f} {priority:.3f}"
        rows.append(cells.format(lengths(ranges).sum(), **road).split())

    kilometres = {
        name: (totals[name.lower().replace(" ", "_") + "_km"], "km") for name, _ in _CATEGORIES
    }
    return render(
        Report(
            title="Road changes",
            subject="Changes",
            extent=extent,
            resolution=1.0,
            legend=Legend("Status", _CATEGORIES),
            lines=lines(),
            close_ups=close_ups,
            notice="" if close_ups else "No new roads were found.",
            totals={**kilometres, "Median offset": (totals["offset_m"], "m")},
            tables=[Table("New roads to review first", rows)] if close_ups else [],
            timings=timings,
            sources=result.about["sources"],
            options=result.about["options"],
        )
    )


def _box_round(points: Floats, *, square: bool) -> Box:
    on_grid = points @ _TO_GRID if len(points) else np.zeros((1, 2))
    middle, half = (on_grid.min(axis=0) + on_grid.max(axis=0)) / 2, np.ptp(on_grid, axis=0) / 2
    half = (half.max() if square else half) + _MARGIN_M
    return Box(*np.append(middle - half, middle + half).astype(int).tolist())
