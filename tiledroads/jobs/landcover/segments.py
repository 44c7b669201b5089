"""Segments: the class raster as polygons, made block by block on the workers.

A *piece* is a segment's share of one block, and a task takes a *batch* of blocks in reading order.
This process sees only where pieces meet on the blocks' sides. From that it tells which are one
segment, and each segment is then put together by the batch that has its last piece.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import shapely

from tiledroads.engine.exchange import Exchange, Step, Workspace
from tiledroads.engine.store import Arrays, pack, unpack
from tiledroads.geo.box import Box
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.rasters.labels import rasterised
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors import layers as vectors
from tiledroads.geo.vectors.parts import Parts, encoded
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.classes.tiles import places_in
from tiledroads.jobs.landcover.heights import Heights
from tiledroads.jobs.landcover.seams import Rim, Seams, rim_of
from tiledroads.jobs.records import RegionRecords
from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.triangles import LATTICE, REACH, Pieces, pieces_of

BLOCK = 512
_MOST_IN_BATCH, _FEWEST_BATCHES = 16, 32
_SHAPEFILE_TEXT = 254
_STRAY_M, _STRAY_PX = 0.6, 1.5
"""How far a traced outline may lie from its wall: the greater of these."""


@dataclass
class _Segment:
    place: int = 0
    """Of its class in the legend, from 1."""
    parts: list[shapely.Polygon] = field(default_factory=list)
    height_sum: float = 0
    height_count: int = 0
    roof: list[Floats] = field(default_factory=list)
    """The height of each pixel, for a building."""
    neighbours: set[int] = field(default_factory=set)

    @property
    def polygon(self) -> shapely.Geometry:
        return self.parts[0] if len(self.parts) == 1 else shapely.union_all(self.parts)


class _Block(NamedTuple):
    """A block's pieces, as they are kept between rounds. Positions count from its corner."""

    polygons: Any
    classes: Ints
    touching: Ints
    height_sums: Floats
    height_counts: Ints
    roofs: Floats
    """The height of each pixel of the buildings, piece after piece."""


def write_segments(
    path: Path,
    classes: ClassMap,
    records: RegionRecords,
    heights: Heights | None,
    buildings: list[int],
) -> int:
    """Write the layer `segments`, and `zones` if there are any. Gives the number of segments.

    `buildings` are the places in the legend, from 1, of the classes to square.
    """
    mosaic = classes.mosaic
    corners = [box.corner for box in mosaic.cover(BLOCK, BLOCK)]
    boxes = [Box(top, left, top + BLOCK, left + BLOCK) for top, left in corners]
    size = min(max(len(boxes) // _FEWEST_BATCHES, 1), _MOST_IN_BATCH)
    frame = Mosaic(mosaic.grid, mosaic.sources[:1], (mosaic.extent,), mosaic.output_crs)
    job = _Segmenter(frame, classes.legend, heights, buildings, boxes, size)
    batches = range(-(-len(boxes) // size))

    def regions_of(batch: int) -> list[Any]:
        near = (records.regions_in(boxes[at].grown(REACH)) for at in job.blocks_of(batch))
        return list(dict.fromkeys(region for some in near for region in some))

    with records.exchange() as exchange:
        steps = [Step(_Segmenter.triangulate, (at,), regions_of(at)) for at in batches]
        job = job.with_seams(exchange.run(job, steps))
        if buildings:
            job = _with_square_buildings(job, exchange, batches)
        as_parquet = path.suffix == ".parquet"
        steps = [
            Step(_Segmenter.join_segments, (at, as_parquet), parts=parts)
            for at, parts in enumerate(job.parts_needed(batches))
        ]
        exchange.run(job, steps)
        names = [f"segments-{batch}" for batch in batches]
        parts = Parts(exchange.collect(names).__getitem__, names)
    tables = (lambda: _for_shapefile(parts())) if path.suffix == ".shp" else parts
    layers = {"segments": vectors.VectorLayer("Polygon", mosaic.output_crs, tables)}
    layers |= {"zones": classes.zone_layer} if classes.zone_layer else {}
    vectors.write_layers(path, layers, classes.about)
    return int(job.seams.starts[-1]) - len(job.seams.joined)


def _with_square_buildings(job: "_Segmenter", exchange: Exchange, batches: range) -> "_Segmenter":
    """Each building is squared as a whole, and then cut into the blocks that it reaches."""
    steps = [
        Step(_Segmenter.square_buildings, (at,), parts=parts)
        for at, parts in enumerate(job.parts_needed(batches))
    ]
    batch_of = {box: at // job.batch_size for at, box in enumerate(job.boxes)}
    outlines: dict[int, list[str]] = defaultdict(list)
    for batch, reached in enumerate(exchange.run(job, steps)):
        for other in {batch_of[box] for box in reached if box in batch_of}:
            outlines[other].append(f"outlines-{batch}")
    steps = [
        Step(_Segmenter.cut_buildings, (at,), parts=[f"traced-{at}", *outlines[at]])
        for at in batches
    ]
    return replace(job, kept="squared").with_seams(exchange.run(job, steps))


@dataclass(frozen=True)
class _Segmenter:
    """The steps on the workers, and all that they share."""

    mosaic: Mosaic
    legend: list[Category]
    heights: Heights | None
    buildings: list[int]
    boxes: list[Box]
    batch_size: int
    seams: Seams = field(default_factory=lambda: Seams.of([], []))
    kept: str = "traced"
    """The name of the parts that hold the latest pieces."""

    def blocks_of(self, batch: int) -> range:
        return range(len(self.boxes))[batch * self.batch_size :][: self.batch_size]

    def with_seams(self, rims: list[list[Rim]]) -> Self:
        return replace(self, seams=Seams.of(self.boxes, [rim for some in rims for rim in some]))

    def parts_needed(self, batches: range) -> list[list[str]]:
        """For each batch, the parts with pieces of the segments that end in it, in order."""
        pairs = np.column_stack([self.seams.last, self.seams.joined])
        pairs = (self.seams.starts.searchsorted(pairs, side="right") - 1) // self.batch_size
        needed = [{batch} for batch in batches]
        for batch, earlier in np.unique(pairs, axis=0).tolist():
            needed[batch].add(earlier)
        return [[f"{self.kept}-{at}" for at in sorted(some)] for some in needed]

    def triangulate(self, workspace: Workspace, batch: int) -> list[Rim]:
        records = list(workspace.records())
        made = {
            at: pieces_of(places_in(records, self.boxes[at].grown(REACH)))
            for at in self.blocks_of(batch)
        }
        heights = None if self.buildings else self.heights  # The pieces are not final yet.
        workspace[f"traced-{batch}"] = self._packed(made, heights)
        return list(map(rim_of, made.values()))

    def square_buildings(self, workspace: Workspace, batch: int) -> set[Box]:
        """Writes the outlines of the buildings that end in a batch. Gives the blocks they reach."""
        from tiledroads.kernels.squaring import squared  # SciPy's peaks import slowly.

        metres = np.array(pixel_size(self.mosaic.sources[0]))  # Pixels may be oblong.
        tolerance = max(_STRAY_M, _STRAY_PX * metres.max())

        def square(segment: _Segment) -> shapely.Geometry:
            corner = segment.parts[0].bounds[:2]
            shapes = [segment.polygon, shapely.box(*self.mosaic.extent)]
            outline, frame = shapely.transform(shapes, lambda at: (at - corner) * metres)
            square = squared(outline, tolerance, frame)
            return shapely.transform(square, lambda at: at / metres + corner)

        found = self._segments(workspace, batch, self.buildings).values()
        outlines = np.array(list(map(square, found)), object)
        bounds = np.floor(shapely.bounds(outlines).reshape(-1, 4)).astype(int)
        bounds[:, 2:] += 1
        places = np.array([segment.place for segment in found], int)
        arrays = {"outlines": _as_bytes(outlines), "bounds": bounds, "places": places}
        workspace[f"outlines-{batch}"] = pack(arrays)
        side = self.boxes[0].shape[0]
        return {box for row in bounds.tolist() for box in Box(*row).snapped(side).split(side)}

    def cut_buildings(self, workspace: Workspace, batch: int) -> list[Rim]:
        from tiledroads.kernels.squaring import with_outlines

        traced, *given = (unpack(workspace[name]) for name in workspace.step.parts)
        outlines = np.concatenate([[], *(_as_shapes(part["outlines"]) for part in given)])
        places = np.concatenate([np.zeros(0, int), *(part["places"] for part in given)])
        bounds = np.concatenate([np.zeros((0, 4)), *(part["bounds"] for part in given)])
        made = {}
        for at in self.blocks_of(batch):
            box, (polygons, classes, *_) = self.boxes[at], _block(traced, at)
            near = ((bounds[:, :2] < box[2:]) & (bounds[:, 2:] > box[:2])).all(axis=1)
            if len(classes) and (near.any() or np.isin(classes, self.buildings).any()):
                moved = shapely.transform(outlines[near], partial(np.add, np.negative(box.corner)))
                polygons, classes = with_outlines(
                    polygons, classes, moved, places[near], np.array(self.buildings)
                )
            made[at] = Pieces.of(polygons, classes, box.shape[0])
        workspace[f"squared-{batch}"] = self._packed(made, self.heights)
        return list(map(rim_of, made.values()))

    def join_segments(self, workspace: Workspace, batch: int, as_parquet: bool) -> None:
        table = _table(self._segments(workspace, batch), self.mosaic, self.legend)
        workspace[f"segments-{batch}"] = encoded(table, as_parquet=as_parquet)

    def _packed(self, made: dict[int, Pieces], heights: Heights | None) -> bytes:
        """Each field of `_Block`, for each block."""
        arrays: dict[str, Any] = {}
        for at, pieces in made.items():
            placed = shapely.transform(pieces.polygons, partial(np.add, self.boxes[at].corner))
            under = _heights_under(placed, self.boxes[at], heights)
            roofs = [under[i] for i in np.flatnonzero(np.isin(pieces.classes, self.buildings))]
            block = _Block(
                _as_bytes(pieces.polygons),
                pieces.classes,
                pieces.touching,
                np.array([values.sum() for values in under], float),
                np.array(list(map(len, under)), int),
                np.concatenate([np.zeros(0), *roofs]),
            )
            arrays |= {f"{name} {at}": values for name, values in block._asdict().items()}
        return pack(arrays)

    def _segments(
        self, workspace: Workspace, batch: int, only: list[int] | None = None
    ) -> dict[int, _Segment]:
        """The segments that end in a batch, by their ids in order; `only` those of some classes."""
        seams, own = self.seams, self.blocks_of(batch)
        first, end = seams.starts[[own.start, own.stop]]
        found: dict[int, _Segment] = defaultdict(_Segment)
        for name in workspace.step.parts:
            kept = unpack(workspace[name])
            for at in self.blocks_of(int(name.rpartition("-")[2])):
                start, stop = seams.starts[at : at + 2]
                last = seams.last_of(numbers := np.arange(start, stop))
                if not (is_wanted := (last >= first) & (last < end)).any():
                    continue
                block, ids = _block(kept, at), seams.segment_ids(numbers)
                is_wanted &= only is None or np.isin(block.classes, only)
                is_roof, move = np.isin(block.classes, self.buildings), self.boxes[at].corner
                roof_ends, wanted = (
                    np.cumsum(block.height_counts * is_roof),
                    np.flatnonzero(is_wanted),
                )
                placed = shapely.transform(block.polygons[wanted], partial(np.add, move))
                for piece, polygon in zip(wanted.tolist(), placed, strict=True):
                    segment, count = found[int(ids[piece])], int(block.height_counts[piece])
                    segment.place = int(block.classes[piece])
                    segment.parts.append(polygon)
                    segment.height_sum += float(block.height_sums[piece])
                    segment.height_count += count
                    if is_roof[piece]:
                        segment.roof.append(
                            block.roofs[roof_ends[piece] - count : roof_ends[piece]]
                        )
                inner = block.touching + start
                pairs = np.vstack([inner, inner[:, ::-1], seams.touching_from(start, stop)])
                for key, neighbour in seams.segment_ids(
                    pairs[is_wanted[pairs[:, 0] - start]]
                ).tolist():
                    found[key].neighbours.add(neighbour)
        return dict(sorted(found.items()))


def _block(kept: Arrays, at: int) -> _Block:
    polygons, *others = (kept[f"{name} {at}"] for name in _Block._fields)
    return _Block(_as_shapes(polygons), *others)


def _as_bytes(shapes: Any) -> Any:
    return np.frombuffer(
        shapely.to_wkb(shapely.geometrycollections(list(shapes) or [None])), np.uint8
    )


def _as_shapes(data: Any) -> Any:
    return shapely.get_parts(shapely.from_wkb(data.tobytes()))


def _heights_under(polygons: Any, box: Box, heights: Heights | None) -> list[Floats]:
    """For each polygon in a box, the heights of its pixels that have one."""
    if heights is None or not len(polygons):
        return [np.zeros(0)] * len(polygons)
    planes, numbered = heights(box), [(shape, at) for at, shape in enumerate(polygons, 1)]
    holder = (rasterised(numbered, box, np.int32) * (planes[-1] > 0)).ravel()
    ends = np.cumsum(np.bincount(holder, minlength=len(polygons) + 1))
    return np.split(planes[0].ravel()[np.argsort(holder, kind="stable")].astype(float), ends)[1:-1]


def _for_shapefile(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """GDAL would cut a long list in the middle of an id, which makes it another's."""
    cut = 0
    for table in tables:
        lists = table["neighbours"].to_pylist()
        for at in (at for at, ids in enumerate(lists) if len(ids) > _SHAPEFILE_TEXT):
            lists[at], cut = lists[at][: _SHAPEFILE_TEXT + 1].rpartition(",")[0], cut + 1
        place = table.column_names.index("neighbours")
        yield table.set_column(place, "neighbours", pa.array(lists, pa.string()))
    if cut:
        logging.getLogger("tiledroads").warning(
            f"A Shapefile has no room for all the neighbours of {cut:,} segment(s). "
            "Write a .gpkg file to keep them."
        )


def _table(whole: dict[int, _Segment], mosaic: Mosaic, legend: list[Category]) -> pa.Table:
    segments = list(whole.values())
    kinds = [legend[segment.place - 1] for segment in segments]
    # A wall loses the vertices where it crosses a seam, or where two neighbours meet it.
    polygons = [s.polygon.simplify(2 * LATTICE) if s.roof else s.polygon for s in segments]
    on_grid = np.array(polygons, object)
    centres = shapely.bounds(on_grid).reshape(-1, 2, 2).mean(axis=1)
    areas = shapely.area(on_grid) * mosaic.grid.pixel_areas(centres)
    heights = [
        round(s.height_sum / s.height_count, 3) if s.height_count else None for s in segments
    ]
    roofs = [
        round(float(np.median(np.concatenate(s.roof))), 2) if s.roof and s.height_count else None
        for s in segments
    ]
    neighbours = [",".join(map(str, sorted(segment.neighbours))) for segment in segments]
    return vectors.table_of(
        shapely.transform(on_grid, mosaic.to_output),
        segment_id=pa.array(list(whole), pa.int64()),
        **{"class": pa.array([kind.value for kind in kinds], pa.int32())},
        name=pa.array([kind.name for kind in kinds], pa.string()),
        area_m2=pa.array(areas.round(4), pa.float64()),
        mean_height=pa.array(heights, pa.float64()),
        height_m=pa.array(roofs, pa.float64()),
        neighbours=pa.array(neighbours, pa.string()),
    )
