"""Segments: the class raster as polygons, a block at a time, joined across the seams.

Blocks are fixed to the grid, so the tile size plays no part.
"""

import logging
import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from tiledroads.engine.run import embedded
from tiledroads.engine.store import Store, scratch_folder
from tiledroads.geo.box import Box
from tiledroads.geo.storage.outputs import Staging, suffix_of
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors import layers as vectors
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.landcover.heights import Heights
from tiledroads.jobs.landcover.seams import SeamFinder, Seams
from tiledroads.kernels.triangles import REACH, Pieces, pieces_of

BLOCK = 512
_BLOCKS_AT_ONCE = 16
_SHAPEFILE_TEXT = 254


@dataclass
class _Segment:
    value: int = 0
    polygons: list[bytes] = field(default_factory=list)
    height_sum: float = 0
    height_count: float = 0
    neighbours: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class SegmentWriter:
    output: PathLike
    heights: Heights | None
    workers: int | None

    def __call__(self, classes: ClassMap, staging: Staging) -> dict[str, Any]:
        mosaic, store, finder = classes.mosaic, scratch_folder(), SeamFinder()
        corners = [box.corner for box in mosaic.cover(BLOCK, BLOCK)]
        blocks = [Box(top, left, top + BLOCK, left + BLOCK) for top, left in corners]
        with embedded(self.workers) as threads:
            for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
                batch = blocks[start : start + _BLOCKS_AT_ONCE]
                found = threads.each(partial(self._pieces, classes), batch)
                for box, pieces in zip(batch, found, strict=True):
                    finder.add(box, pieces)
                    store[str(box)] = pickle.dumps(pieces)
        seams = Seams.of(finder.meetings)

        def tables() -> Iterator[pa.Table]:
            batches = _whole(store, blocks, finder.starts, seams)
            full = (_table(whole, classes) for whole in batches)
            return _for_shapefile(full) if suffix_of(self.output) == ".shp" else full

        layer = vectors.VectorLayer("Polygon", mosaic.output_crs, tables)
        path = staging.scratch(self.output, vectors.SUFFIXES)
        vectors.write_layers(path, {"segments": layer}, classes.about)
        return {"segment_count": finder.starts[-1] - len(seams.joined)}

    def _pieces(self, classes: ClassMap, box: Box) -> Pieces:
        heights = np.full(box.shape, np.nan)
        if self.heights:
            planes = self.heights(box)
            np.copyto(heights, planes[0], where=planes[-1] > 0)
        return pieces_of(classes.read(box.grown(REACH)), heights)


def _whole(
    store: Store, blocks: list[Box], starts: list[int], seams: Seams
) -> Iterator[dict[int, _Segment]]:
    """The segments that each block completes, by their ids. Only unfinished ones are held."""
    growing: dict[int, _Segment] = defaultdict(_Segment)
    for box, start, stop in zip(blocks, starts, starts[1:], strict=False):
        pieces: Pieces = pickle.loads(store[str(box)])
        numbers = np.arange(start, stop)
        ids = seams.segment_ids(numbers)
        placed = shapely.to_wkb(shapely.transform(pieces.polygons, partial(np.add, box.corner)))
        for key, value, wkb, (total, count) in zip(
            ids.tolist(), pieces.classes.tolist(), placed, pieces.heights.tolist(), strict=True
        ):
            segment = growing[key]
            segment.value = value
            segment.polygons.append(wkb)
            segment.height_sum += total
            segment.height_count += count
        inner = pieces.touching + start
        pairs = np.vstack([inner, inner[:, ::-1], seams.touching_from(start, stop)])
        for key, neighbour in seams.segment_ids(pairs).tolist():
            growing[key].neighbours.add(neighbour)
        yield {key: growing.pop(key) for key in ids[seams.last_of(numbers) == numbers].tolist()}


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
    def joined(segment: _Segment) -> shapely.Polygon:
        parts = shapely.from_wkb(segment.polygons)
        return parts[0] if len(parts) == 1 else shapely.union_all(parts)

    segments, mosaic = list(whole.values()), classes.mosaic
    names = {category.value: category.name for category in classes.legend}
    on_grid = np.array(list(map(joined, segments)), object)
    centres = shapely.bounds(on_grid).reshape(-1, 2, 2).mean(axis=1)
    areas = shapely.area(on_grid) * mosaic.grid.pixel_areas(centres)
    heights = [
        round(s.height_sum / s.height_count, 3) if s.height_count else None for s in segments
    ]
    neighbours = [",".join(map(str, sorted(segment.neighbours))) for segment in segments]
    return vectors.table_of(
        shapely.transform(on_grid, mosaic.to_output),
        segment_id=pa.array(list(whole), pa.int64()),
        **{"class": pa.array([segment.value for segment in segments], pa.int32())},
        name=pa.array([names[segment.value] for segment in segments], pa.string()),
        area_m2=pa.array(areas.round(4), pa.float64()),
        mean_height=pa.array(heights, pa.float64()),
        neighbours=pa.array(neighbours, pa.string()),
    )
