"""The pages of `compare`, and the decisions that a reviewer saves from one."""

import hashlib
import json
import logging
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Any

import cv2
import jinja2
import numpy as np
import shapely

from tiledroads.assess.measured import (
    HasMeasures,
    batches,
    divided,
    lengths,
    linestrings,
    ranges_near,
)
from tiledroads.engine.run import Engine
from tiledroads.engine.sample import fit_stretch, sample_windows
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.crs import reproject
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.tables import read_text
from tiledroads.jobs.compare.changes import NEW, NOT_MAPPED_AREA, REVIEW_M, STATUSES
from tiledroads.jobs.compare.comparison import Comparison
from tiledroads.jobs.compare.inputs import RoadLayer
from tiledroads.jobs.compare.merging import Candidates
from tiledroads.jobs.compare.options import CompareOptions
from tiledroads.jobs.compare.ranking import Ranking
from tiledroads.jobs.compare.tables import COLOURS, Outcome
from tiledroads.kernels.arrays import Bools, Floats, Ints
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import SceneOptions
from tiledroads.report import pictures, text
from tiledroads.report.content import CloseUp, Legend, Report, Table
from tiledroads.report.page import render

Drawing = list[list[float]]
"""The (x, y) vertices of a line, in pixels from the corner of its picture."""

MOST_ROADS = 1000
"""On one review page. The next run with --decisions shows those that are left."""

_FORMAT = "tiledroads decisions 1"
_PICTURES_BYTES = 45_000_000
_PICTURE_PX = 900
_FINEST_M = 0.4
_AROUND_ROAD_M = 70
_CLOSE_UPS = 6
_MARGIN_M = 150
_TO_GRID = np.array([[0, 1], [-1, 0]])  # From east and north to row and column.


@dataclass(frozen=True)
class Decisions:
    """What the review page saves."""

    name: str
    fingerprint: str
    roads: dict[int, str]
    """By `road_id`: "accepted" or "rejected"."""

    def accepted(self, expected: str, count: int) -> Bools:
        """For each of `count` roads, whether to merge it. `expected` is this run's fingerprint."""
        if self.fingerprint != expected or not all(1 <= road <= count for road in self.roads):
            raise InputError(
                f"{self.name} was made for other inputs. Give the same NEW, EXISTING and matching "
                "options as for its review page, or review again."
            )
        chosen = [road - 1 for road, verdict in self.roads.items() if verdict == "accepted"]
        return np.isin(np.arange(count), chosen)


def read_decisions(name: str) -> Decisions:
    saved = read_text(name)
    try:
        record = json.loads(saved)
        roads = {int(road): verdict for road, verdict in record["decisions"].items()}
        if record["format"] == _FORMAT and set(roads.values()) <= {"accepted", "rejected"}:
            return Decisions(name, record["fingerprint"], roads)
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{name} is no file of decisions. Give the one that the review page saves.")


def fingerprint(new: RoadLayer, old: RoadLayer, found: Candidates, ranking: Ranking) -> str:
    """A hash of the two layers, and of the roads that were found in them."""
    digest = hashlib.sha256()
    for layer in (new, old):
        digest.update(layer.osm.digest.encode() if layer.osm else layer.digest)
    # Rounded, since another computer may differ in the last digits.
    digest.update(np.rint(found.added.ranges).astype("<i8").tobytes())
    digest.update(ranking.road.astype("<i8").tobytes())
    return digest.hexdigest()


def open_imagery(options: CompareOptions) -> Mosaic | None:
    """--imagery, on a grid about as fine as its own pixels."""
    if options.imagery is None:
        return None
    reading = options.to(SceneOptions)
    mosaic = Mosaic.open(options.imagery, reading, 1.0)
    finest = max(min(min(pixel_size(source)) for source in mosaic.sources[:100]), _FINEST_M)
    return mosaic if finest > 0.9 else Mosaic.open(options.imagery, reading, finest)


def review_page(
    outcome: Outcome, result: Comparison, decided: Decisions | None, mosaic: Mosaic, engine: Engine
) -> bytes:
    """One offline HTML file that shows each new road over its imagery and the existing map."""
    ranking, verdicts = outcome.ranking, decided.roads if decided else {}
    if (mosaic.grid.crs is None) != (outcome.new.plane is None) and len(ranking.rank):
        raise InputError("Only one of --imagery and NEW has a CRS. Give the imagery of NEW.")
    is_decided = np.isin(np.arange(len(ranking.rank)) + 1, list(verdicts))
    shown = np.lexsort((ranking.rank, is_decided))[:MOST_ROADS]
    shown = shown[np.argsort(ranking.rank[shown])]
    if len(shown) < len(ranking.rank):
        logging.getLogger("tiledroads").warning(
            f"The page shows {len(shown):,} of {len(ranking.rank):,} roads. Once they are "
            "reviewed, run again with --decisions to see the next."
        )
    boxes, roads = _drawings(outcome, shown, mosaic)
    if boxes and not any(map(mosaic.reaches, boxes)):
        raise InputError("--imagery misses all the new roads. Give the imagery of NEW.")
    stretch = fit_stretch(mosaic, sample_windows(mosaic, engine, 0))
    picture = partial(_picture, mosaic, stretch, _PICTURES_BYTES // max(len(boxes), 1))
    for road, url in zip(roads, engine.each(picture, boxes), strict=True):
        road["picture"] = url

    assets = files("tiledroads.jobs.compare") / "assets"
    template, style, script = (
        (assets / f"review.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        sources=text.listed(result.about["sources"]),
        totals=result.totals,
        data={
            "format": _FORMAT,
            "fingerprint": outcome.fingerprint,
            "decisions": verdicts,
            "metresInPixel": mosaic.grid.resolution,
            "roads": roads,
        },
        style=style,
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return str(page).encode()


def _drawings(
    outcome: Outcome, shown: Ints, mosaic: Mosaic
) -> tuple[list[Box], list[dict[str, Any]]]:
    """A window of the imagery for each road, and what the page draws and says of it."""
    new, old, ranking, added = outcome.new, outcome.old, outcome.ranking, outcome.candidates.added

    def on_grid(points: Floats, owner: Ints) -> Any:
        return linestrings(
            mosaic.grid.to_pixels(reproject(points, new.plane, mosaic.grid.crs)), owner
        )

    is_shown = np.isin(ranking.road, shown)
    road_of, own_lines = ranking.road[is_shown], on_grid(*new.lines.cut(added.ranges[is_shown]))
    margin = _AROUND_ROAD_M / mosaic.grid.resolution
    boxes = [
        _box_round(shapely.get_coordinates(own_lines[road_of == road]), margin, square=True)
        for road in shown
    ]
    windows = shapely.STRtree([shapely.box(*box) for box in boxes])
    steps = new.lines.at(divided(added.ranges[is_shown], _AROUND_ROAD_M)[0].mean(axis=1))

    def in_windows(layer: RoadLayer, ranges: Floats) -> Iterator[tuple[int, float, Drawing]]:
        """The window, starting measure and drawing of each part of the ranges that is in one."""
        near = ranges_near(layer.lines, ranges, steps, REVIEW_M)
        for batch in batches(len(near)):
            points, owner = layer.lines.cut(near[batch])
            lines = on_grid(
                outcome.changes.offset.moved(points, -1) if layer is old else points, owner
            )
            line, window = windows.query(lines, "intersects")
            simple = shapely.simplify(lines[line], 0.3)
            for shape, start, at in zip(simple, near[batch][line, 0], window.tolist(), strict=True):
                yield from ((at, start, part) for part in _in_window(shape, boxes[at]))

    roads: list[dict[str, Any]] = [
        {
            "id": road + 1,
            "rank": int(ranking.rank[road]),
            "likelihood": float(ranking.likelihood[road]),
            "metres": round(float(lengths(added.ranges[is_shown][road_of == road]).sum())),
            "links": int(ranking.links[road]),
            "closesGap": bool(outcome.candidates.closes_gap[is_shown][road_of == road].any()),
            "size": box.shape[::-1],
            "lines": _in_window(shapely.simplify(own_lines[road_of == road], 0.3), box),
            "others": [],
            "existing": [],
        }
        for road, box in zip(shown.tolist(), boxes, strict=True)
    ]
    order = np.argsort(added.ranges[:, 0])
    starts = added.ranges[order, 0]
    for window, start, points in in_windows(new, added.ranges[order]):
        if ranking.road[order[starts.searchsorted(start, "right") - 1]] != shown[window]:
            roads[window]["others"].append(points)
    mapped = list(in_windows(old, old.lines.ranges()))
    line = old.lines.line_at(np.array([start for _, start, _ in mapped]))
    for (window, _, points), name, is_path in zip(
        mapped, old.texts("name", line), old.is_path[line].tolist(), strict=True
    ):
        roads[window]["existing"].append(
            {"points": points, "name": text.legible(name, 60), "isPath": is_path}
        )
    return boxes, roads


def _in_window(lines: Any, box: Box) -> list[Drawing]:
    """The parts of (row, column) lines that are in `box`, as (x, y) from its corner."""
    parts = shapely.get_parts(shapely.clip_by_rect(lines, *box))
    points = (shapely.get_coordinates(part) - box.corner for part in parts if not part.is_empty)
    return [each[:, ::-1].round(1).tolist() for each in points]


def _picture(mosaic: Mosaic, stretch: Stretch, budget: int, box: Box) -> str:
    planes = mosaic.read(box, stretch)
    if (scale := _PICTURE_PX / max(box.shape)) < 1:
        small = (
            cv2.resize(p, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for p in planes
        )
        planes = np.stack(list(small)).astype(np.uint8)
    return pictures.opaque_url(planes, budget)


def overview_page(outcome: Outcome, result: Comparison, timings: dict[str, float]) -> bytes:
    """The report without imagery: a map of the statuses, and the first roads to review."""
    changes, new, old, totals = outcome.changes, outcome.new, outcome.old, result.totals
    moved, ranking = outcome.candidates.moved, outcome.ranking
    # The imagery's area is the subject, though the map may be of a country.
    subject = (new if len(new) else old).bounds
    subject = subject[np.isfinite(subject).all(axis=1)]
    extent = _box_round(subject @ _TO_GRID, _MARGIN_M, square=False)

    def lines() -> Iterator[tuple[Any, Floats]]:
        drawn: tuple[tuple[HasMeasures, Floats, Any], ...] = (
            *((old.lines, part.ranges, part.status) for part in changes.mapped),
            (new.lines, changes.unmapped, np.full(len(changes.unmapped), NOT_MAPPED_AREA)),
            (moved, moved.ranges, np.full(len(ranking.road), NEW)),
        )
        for measured, ranges, status in drawn:
            for batch in batches(len(ranges)):
                points, owner = measured.cut(ranges[batch])
                points = points @ _TO_GRID
                inside = ((points >= extent[:2]) & (points <= extent[2:])).all(axis=1)
                shown = np.unique(owner[inside])
                yield linestrings(points, owner)[shown], status[batch][shown].astype(float)

    close_ups, rows = [], [["Rank", "Length, m", "Links", "Connects, m", "Likelihood"]]
    for rank, road in enumerate(np.argsort(ranking.rank)[:_CLOSE_UPS], 1):
        ranges = moved.ranges[ranking.road == road]
        box = _box_round(moved.cut(ranges)[0] @ _TO_GRID, _MARGIN_M, square=True)
        close_ups.append(CloseUp(box, caption=f"The new road of rank {rank}."))
        figures = rank, lengths(ranges).sum(), ranking.links[road], ranking.connects_m[road]
        rows.append([*(f"{figure:,.0f}" for figure in figures), f"{ranking.likelihood[road]:.2f}"])

    titles = {status: status.replace("_", " ").capitalize() for status in STATUSES}
    kilometres = {title: (totals[f"{status}_km"], "km") for status, title in titles.items()}
    return render(
        Report(
            title="Road changes",
            subject="Changes",
            extent=extent,
            resolution=1.0,
            legend=Legend("Status", list(zip(titles.values(), COLOURS, strict=True))),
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


def _box_round(positions: Floats, margin: float, *, square: bool) -> Box:
    positions = positions if len(positions) else np.zeros((1, 2))
    middle, half = (
        (positions.min(axis=0) + positions.max(axis=0)) / 2,
        np.ptp(positions, axis=0) / 2,
    )
    half = (half.max() if square else half) + margin
    return Box(*np.append(middle - half, middle + half).astype(int).tolist())
