"""Counting the vehicles as they stream by: in each frame, in each zone and on each road."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.layers import Region
from tiledroads.engine.store import Folder, pack, scratch_folder, unpack
from tiledroads.geo.box import Box
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.rasters.sheets import outline_of
from tiledroads.geo.storage.paths import short_name
from tiledroads.geo.vectors.layers import VectorLayer, attributes_of, table_of
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.vehicles.frames import Frame, Survey
from tiledroads.jobs.vehicles.roads import Roads
from tiledroads.jobs.zones import Zones
from tiledroads.kernels.arrays import Floats, Ints

CLASSES = {"car": 5.5, "van": 7.5, "heavy": np.inf}
"""Each with the length in metres that it stays under."""
_BATCH = 10_000


def sizes_of(boxes: Floats, resolution: float) -> Floats:
    """Length and width in metres, as the output has them."""
    return np.asarray((boxes[:, 2:4] * resolution).round(2))


def classes_of(boxes: Floats, resolution: float) -> Ints:
    """Each vehicle's place in `CLASSES`."""
    return np.searchsorted([*CLASSES.values()], sizes_of(boxes, resolution)[:, 0], "right")


@dataclass
class Found:
    """The vehicles in their final order, in batches in a temporary folder.

    A batch has `boxes` on the ground's grid, the same as `searched` on the grid that they were
    found on, the number of its `frame`, and each vehicle's `edge`.
    """

    folder: Folder = field(default_factory=scratch_folder)
    batches: int = 0

    def append(self, **arrays: Any) -> None:
        self.folder[f"{self.batches}.npz"] = pack(arrays)
        self.batches += 1

    def __iter__(self) -> Iterator[Arrays]:
        return (unpack(self.folder[f"{number}.npz"]) for number in range(self.batches))


@dataclass
class Tally:
    """The counts of a run. A mosaic is counted as if it were one frame."""

    survey: Survey
    roads: Roads | None
    zones: Zones | None
    found: Found = field(default_factory=Found)
    classes: list[Ints] = field(default_factory=list)
    """For each frame, its vehicles of each class."""
    observed_m2: list[float] = field(default_factory=list)
    in_zones: list[tuple[Ints, Floats, Ints]] = field(default_factory=list)
    """For each frame, the zones that it shows, how much of each, and (zone, class) counts."""
    off_road: int = 0

    def __post_init__(self) -> None:
        edges = len(self.roads.frame) if self.roads else 0
        self.on_edges, self.edge_metres = np.zeros(edges, np.int64), np.zeros(edges)

    def count(self, records: RegionRecords) -> None:
        """Go through what the tiles found. Only a row of regions is in memory at a time."""
        coverage, pixels = records.coverage()
        pixel_area = self.survey.ground.grid.resolution**2
        load = lru_cache(maxsize=4)(lambda region: records.checkpoints[region]["vehicles"])
        if not self.survey.frames:
            everything = _in_order(records.regions, load, self.survey.searched.extent.grown(1))
            self._add(None, everything, coverage, pixels * pixel_area)
            return
        cores = shapely.STRtree([shapely.box(*region.core) for region in records.regions])
        pieces = shapely.STRtree(shapely.get_parts(coverage))
        for frame in self.survey.frames:
            box = frame.box
            regions = [records.regions[at] for at in cores.query(shapely.box(*box))]
            seen = shapely.multipolygons(pieces.geometries[pieces.query(shapely.box(*box))])
            seen = seen.intersection(outline_of(frame.laid, frame.sheet))
            on_ground = shapely.transform(seen, frame.to_ground).buffer(0)
            self._add(frame, _in_order(regions, load, box), on_ground, seen.area * pixel_area)

    def _add(
        self, frame: Frame | None, batches: Iterator[Floats], seen: Any, observed_m2: float
    ) -> None:
        """Count one frame. `seen` is the polygon of its imagery, on the ground's grid."""
        resolution, roads, zones = self.survey.ground.grid.resolution, self.roads, self.zones
        classes = np.zeros(len(CLASSES), np.int64)
        in_zones = np.zeros((len(zones) if zones else 0, len(CLASSES)), np.int64)
        for searched in batches:
            boxes = frame.boxes_on_ground(searched) if frame else searched
            edges = roads.nearest(boxes[:, :2]) if roads else np.zeros(len(boxes), int)
            is_kept = edges >= 0
            self.off_road += int((~is_kept).sum())
            searched, boxes, edges = searched[is_kept], boxes[is_kept], edges[is_kept]
            kinds = classes_of(boxes, resolution)
            classes += np.bincount(kinds, minlength=len(CLASSES))
            if roads:
                np.add.at(self.on_edges, edges, 1)
            if zones:
                in_zones += zones.counts(boxes[:, :2], kinds, len(CLASSES))
            self.found.append(boxes=boxes, searched=searched, edge=edges, frame=len(self.classes))

        self.classes.append(classes)
        self.observed_m2.append(observed_m2)
        if roads:
            edges, lengths = roads.observed(seen)
            self.edge_metres[edges] += lengths * resolution
        if zones:
            areas = zones.areas(seen)[:, 0]
            shown = np.flatnonzero((areas > 0) | in_zones.any(axis=1) | (frame is None))
            self.in_zones.append((shown, areas[shown], in_zones[shown]))

    def by_frame(self) -> pd.DataFrame:
        """A row for each frame that was counted, or one for the mosaic."""
        sources, frames = self.survey.ground.sources, self.survey.frames
        names = [frame.name for frame in frames]
        times = [frame.time for frame in frames]
        if not frames:
            names = [short_name(sources[0].path) if len(sources) == 1 else "mosaic"]
            when = {source.time or source.date for source in sources}
            times = [when.pop() if len(when) == 1 else None]
        observed = np.array(self.observed_m2)
        columns = {"frame": pd.array(names, "string"), "time": pd.array(times, "string")}
        columns |= _count_columns(np.array(self.classes), observed)
        table = pd.DataFrame(columns | {"observed_m2": observed.round(1)})
        return table.join(pd.DataFrame(map(_camera, frames), dtype=float))

    def frames_layer(self) -> VectorLayer:
        """The frames' footprints, with the columns of `by_frame`."""
        ground, table = self.survey.ground, attributes_of(self.by_frame())
        outlines = [outline_of(frame.source, ground.grid) for frame in self.survey.frames]
        placed = shapely.transform(outlines, ground.to_output)
        table = table_of(placed, **{name: table[name] for name in table.column_names})
        return VectorLayer("Polygon", ground.output_crs, lambda: iter([table]))

    def zones_layer(self, zones: Zones) -> VectorLayer:
        """Each zone with its counts. With frames, once for each frame that shows some of it.

        A sum over frames would count a parked car as often as it was photographed.
        """
        rows, areas, counts = map(np.concatenate, zip(*self.in_zones, strict=True))
        totals: dict[str, Any] = {}
        if self.survey.frames:
            unseen = np.setdiff1d(np.arange(len(zones)), rows)
            shown = [len(some) for some, *_ in self.in_zones]
            frames = np.repeat(np.arange(len(shown) + 1), [*shown, len(unseen)])
            labels = self.by_frame().reindex(frames)
            totals = {name: pa.array(labels[name], pa.string()) for name in ("frame", "time")}
            rows, areas = np.append(rows, unseen), np.pad(areas, (0, len(unseen)))
            counts = np.pad(counts, [(0, len(unseen)), (0, 0)])
        repeated = replace(zones, columns=zones.columns.take(rows), outlines=zones.outlines[rows])
        return repeated.layer(areas, totals | _count_columns(counts, areas))

    def table(self) -> pd.DataFrame:
        """What --counts writes: the zones without their outlines, or else all frames."""
        if self.zones:
            return pd.DataFrame(self.zones_layer(self.zones).to_frame().drop(columns="geometry"))
        table = self.by_frame().astype(dict.fromkeys(["vehicles", *CLASSES], "Int64"))
        if left_out := self.survey.left_out:
            table = table.reindex(range(len(table) + len(left_out)))
            rest = table.index[-len(left_out) :]
            table.loc[rest, "frame"] = list(left_out)
            table["left_out"] = pd.Series([f"It {why}" for why in left_out.values()], rest)
        return table


def _in_order(
    regions: list[Region], load: Callable[[Region], Floats], box: Box
) -> Iterator[Floats]:
    """The vehicles in a box, from top to bottom, in at least one batch."""
    regions = sorted(regions, key=lambda region: region.core.top)
    next_tops = [region.core.top for region in regions[1:]] + [np.inf]
    waiting, is_first = [], True
    for region, next_top in zip(regions, next_tops, strict=False):
        boxes = load(region)
        waiting.append(boxes[box.holds(boxes[:, :2])])
        if next_top > region.core.top:  # No later region has a vehicle above its own top.
            boxes = np.concatenate(waiting)
            boxes = boxes[np.lexsort(boxes.T[::-1])]
            ready = int(np.searchsorted(boxes[:, 0], next_top))
            for start in range(0, ready, _BATCH):
                is_first = False
                yield boxes[start : min(start + _BATCH, ready)]
            waiting = [boxes[ready:]]
    if is_first:
        yield np.empty((0, 6))


def _count_columns(classes: Ints, observed_m2: Floats) -> dict[str, Any]:
    """From (row, class) counts. The density is empty where nothing was observed."""
    total, hectares = classes.sum(axis=1), np.where(observed_m2 > 0, observed_m2, np.nan) / 1e4
    columns = {"vehicles": total, **dict(zip(CLASSES, classes.T, strict=True))}
    return columns | {"vehicles_per_ha": (total / hectares).round(2)}


def _camera(frame: Frame) -> dict[str, float | None]:
    columns: dict[str, float | None] = {"pixel_size_m": round(max(pixel_size(frame.source)), 4)}
    if photo := frame.source.photo:
        told = *(photo.position or (None, None)), photo.height, photo.heading
        for name, value in zip(("longitude", "latitude", "height_m", "heading"), told, strict=True):
            columns[name] = value and round(value, 7)
    return columns
