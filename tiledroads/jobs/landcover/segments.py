"""Segments: the class raster as polygons, a block at a time, joined across the seams."""

import logging
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import shapely

from tiledroads.engine.run import Engine, embedded
from tiledroads.engine.store import Folder, scratch_folder
from tiledroads.geo.box import Box
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.rasters.labels import rasterised
from tiledroads.geo.vectors import layers as vectors
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.landcover.heights import Heights
from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.graphs import components
from tiledroads.kernels.triangles import LATTICE, REACH, Pieces, pieces_of


class SeamFinder:
    """Takes blocks in reading order, and numbers all their pieces in one run."""

    def __init__(self) -> None:
        self.starts = [0]
        self._open: dict[tuple[int, int, int], Floats] = {}
        self._meetings = [np.zeros((0, 3), np.int64)]

    def add(self, box: Box, pieces: Pieces) -> None:
        sides = [
            np.column_stack([side, pieces.classes[side[:, 2].astype(int)]]) for side in pieces.sides
        ]
        for side in sides:
            side[:, 2] += self.starts[-1]
        for axis in (0, 1):
            theirs, ours = self._open.pop((axis, *box.corner), np.zeros(0)), sides[axis]
            if len(theirs) and len(ours):
                self._meetings.append(_meetings(theirs, ours))
        self._open[0, box.bottom, box.left], self._open[1, box.top, box.right] = sides[2:]
        self.starts.append(self.starts[-1] + len(pieces.classes))

    @property
    def meetings(self) -> Ints:
        """Rows of two pieces, and whether they are of one class."""
        return np.concatenate(self._meetings)


def _meetings(*sides: Floats) -> Ints:
    """The pieces that face each other, from two sides' rows of start, stop, piece and class."""
    ends = np.unique(np.vstack(sides)[:, :2])
    middles = (ends[1:] + ends[:-1])[np.diff(ends) > 4 * LATTICE] / 2
    first, second = (side[side[:, 0].searchsorted(middles) - 1] for side in sides)
    meet = (np.maximum(first, second)[:, 0] < middles) & (middles < np.minimum(first, second)[:, 1])
    met = np.column_stack([first[:, 2], second[:, 2], first[:, 3] == second[:, 3]])
    return np.unique(met[meet].astype(np.int64), axis=0)


@dataclass(frozen=True)
class Seams:
    """A segment is known by its last piece, and is whole once that piece's block is reached."""

    joined: Ints
    """In order, the pieces that belong to a segment with a later one."""
    last: Ints
    """That later one."""
    touching: Ints
    """(pair, 2) pieces of different segments that meet on a seam, both ways round, in order."""

    @classmethod
    def of(cls, meetings: Ints) -> Self:
        same = meetings[:, 2] > 0
        pieces, links = np.unique(meetings[same, :2], return_inverse=True)
        segment = components(links, len(pieces))
        last = np.zeros(len(pieces), np.int64)
        np.maximum.at(last, segment, pieces)
        is_joined, pairs = last[segment] != pieces, meetings[~same, :2]
        touching = np.unique(np.vstack([pairs, pairs[:, ::-1]]), axis=0)
        return cls(pieces[is_joined], last[segment][is_joined], touching)

    def last_of(self, pieces: Ints) -> Ints:
        if not len(self.joined):
            return pieces
        at = self.joined.searchsorted(pieces).clip(0, len(self.joined) - 1)
        return np.where(self.joined[at] == pieces, self.last[at], pieces)

    def segment_ids(self, pieces: Ints) -> Ints:
        """From 1, with none left out."""
        last = self.last_of(pieces)
        return np.asarray(last - self.joined.searchsorted(last) + 1)

    def touching_from(self, start: int, stop: int) -> Ints:
        return self.touching[slice(*self.touching[:, 0].searchsorted([start, stop]))]


BLOCK = 512
_BLOCKS_AT_ONCE = 16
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


@dataclass(frozen=True)
class _Blocks:
    """The pieces of all blocks, kept on disk, and which of them are one segment."""

    boxes: list[Box]
    store: Folder
    starts: list[int]
    """The number of each block's first piece, and at the end the number of pieces."""
    seams: Seams

    @classmethod
    def made(cls, make: Callable[[Box], Pieces], boxes: list[Box], threads: Engine) -> "_Blocks":
        store, finder = scratch_folder(), SeamFinder()
        for start in range(0, len(boxes), _BLOCKS_AT_ONCE):
            batch = boxes[start : start + _BLOCKS_AT_ONCE]
            for box, pieces in zip(batch, threads.each(make, batch), strict=True):
                finder.add(box, pieces)
                store[str(box)] = pickle.dumps(pieces)
        return cls(boxes, store, finder.starts, Seams.of(finder.meetings))

    def __getitem__(self, box: Box) -> Pieces:
        pieces: Pieces = pickle.loads(self.store[str(box)])
        return pieces

    def segments(
        self, heights: Heights | None, buildings: list[int]
    ) -> Iterator[dict[int, _Segment]]:
        """The segments that each block completes, by their ids. Only unfinished ones are held."""
        growing: dict[int, _Segment] = defaultdict(_Segment)
        for box, start, stop in zip(self.boxes, self.starts, self.starts[1:], strict=False):
            pieces, numbers = self[box], np.arange(start, stop)
            ids = self.seams.segment_ids(numbers)
            placed = shapely.transform(pieces.polygons, partial(np.add, box.corner))
            under = _heights_under(placed, box, heights)
            for key, place, polygon, values in zip(
                ids.tolist(), pieces.classes.tolist(), placed, under, strict=True
            ):
                segment = growing[key]
                segment.place = place
                segment.parts.append(polygon)
                segment.height_sum += float(values.sum())
                segment.height_count += len(values)
                segment.roof += [values.copy()] if place in buildings else []
            inner = pieces.touching + start
            pairs = np.vstack([inner, inner[:, ::-1], self.seams.touching_from(start, stop)])
            for key, neighbour in self.seams.segment_ids(pairs).tolist():
                growing[key].neighbours.add(neighbour)
            whole = ids[self.seams.last_of(numbers) == numbers]
            yield {key: growing.pop(key) for key in whole.tolist()}


def write_segments(
    path: Path,
    classes: ClassMap,
    heights: Heights | None,
    buildings: list[int],
    workers: int | None,
) -> int:
    """Write the layer `segments`, and `zones` if there are any. Gives the number of segments.

    `buildings` are the places in the legend, from 1, of the classes to square.
    """
    corners = [box.corner for box in classes.mosaic.cover(BLOCK, BLOCK)]
    boxes = [Box(top, left, top + BLOCK, left + BLOCK) for top, left in corners]
    with embedded(workers) as threads:
        blocks = _Blocks.made(
            lambda box: pieces_of(classes.places(box.grown(REACH))), boxes, threads
        )
        if buildings:
            blocks = _with_square_buildings(blocks, classes, buildings, threads)

    def tables() -> Iterator[pa.Table]:
        full = (_table(whole, classes) for whole in blocks.segments(heights, buildings))
        return _for_shapefile(full) if path.suffix == ".shp" else full

    layers = {"segments": vectors.VectorLayer("Polygon", classes.mosaic.output_crs, tables)}
    layers |= {"zones": classes.zone_layer} if classes.zone_layer else {}
    vectors.write_layers(path, layers, classes.about)
    return blocks.starts[-1] - len(blocks.seams.joined)


def _with_square_buildings(
    blocks: _Blocks, classes: ClassMap, buildings: list[int], threads: Engine
) -> _Blocks:
    from tiledroads.kernels.squaring import squared, with_outlines  # SciPy's peaks import slowly.

    metres = np.array(pixel_size(classes.mosaic.sources[0]))  # Pixels may be oblong.
    tolerance = max(_STRAY_M, _STRAY_PX * metres.max())

    def square(segment: _Segment) -> shapely.Geometry:
        corner = segment.parts[0].bounds[:2]
        shapes = [segment.polygon, shapely.box(*classes.mosaic.extent)]
        outline, frame = shapely.transform(shapes, lambda at: (at - corner) * metres)
        square = squared(outline, tolerance, frame)
        return shapely.transform(square, lambda at: at / metres + corner)

    def file_of(box: Box) -> Path:
        return Path(blocks.store.name, f"outlines of {box}")

    for whole in blocks.segments(None, []):
        found = [segment for segment in whole.values() if segment.place in buildings]
        for segment, outline in zip(found, threads.each(square, found), strict=True):
            top, left, bottom, right = np.floor(outline.bounds).astype(int).tolist()
            for box in Box(top, left, bottom + 1, right + 1).snapped(BLOCK).split(BLOCK):
                with file_of(box).open("a") as file:
                    file.write(f"{segment.place} {outline.wkb_hex}\n")

    def recut(box: Box) -> Pieces:
        pieces = blocks[box]
        words = file_of(box).read_text().split() if file_of(box).exists() else []
        if not (len(pieces.classes) and (words or np.isin(pieces.classes, buildings).any())):
            return pieces
        outlines = shapely.from_wkb(np.array(words[1::2], object))
        outlines = shapely.transform(outlines, lambda at: at - box.corner)
        places = np.array(words[::2], int)
        cut = with_outlines(pieces.polygons, pieces.classes, outlines, places, np.array(buildings))
        return Pieces.of(*cut, BLOCK)

    return _Blocks.made(recut, blocks.boxes, threads)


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


def _table(whole: dict[int, _Segment], classes: ClassMap) -> pa.Table:
    segments, mosaic = list(whole.values()), classes.mosaic
    kinds = [classes.legend[segment.place - 1] for segment in segments]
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
