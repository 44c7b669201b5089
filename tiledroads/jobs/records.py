"""What any job keeps of a region: the ground that its tiles observed, and pictures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from tiledroads.engine.checkpoints import Arrays, Checkpoints
from tiledroads.engine.exchange import Exchange
from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.areas import outline
from tiledroads.kernels.arrays import Bytes

OVERVIEW_SIDE = 3000


def coverage_record(tile: Box, seen: Bytes) -> Arrays:
    """For `RegionRecords.coverage`. `seen` is (row, column), and not 0 where there is imagery."""
    return {
        "observed": np.array([np.count_nonzero(seen)]),
        _key("coverage", tile): np.frombuffer(outline(seen, tile).wkb, np.uint8),
    }


def picture_record(kind: str, box: Box, planes: Bytes) -> Arrays:
    """For `pictures_in`: (plane, row, column) bytes over a box, kept compressed."""
    packed = _codec().compress(np.ascontiguousarray(planes).reshape(-1), asbytes=True)
    return {_key(kind, box): np.frombuffer(len(planes).to_bytes(2) + packed, np.uint8)}


def overview_record(tile: Box, image: Bytes, extent: Box) -> Arrays:
    """A tile's share of a small picture of the whole extent."""
    part = tile & extent
    if not (part.area and (small := in_overview(part, extent)).area):
        return {}
    planes = [
        cv2.resize(plane, small.shape[::-1], interpolation=cv2.INTER_AREA)
        for plane in image[:, *part.within(tile)]
    ]
    return picture_record("overview", small, np.stack(planes))


def in_overview(box: Box, extent: Box) -> Box:
    """Where a box of the grid lies in the small picture of `extent`."""
    scale = min(OVERVIEW_SIDE / max(extent.shape), 1)
    rows, columns = box.within(extent)
    sides = np.ceil(np.multiply([rows.start, columns.start, rows.stop, columns.stop], scale) - 1e-6)
    return Box(*map(int, sides))


@dataclass(frozen=True)
class RegionRecords:
    """Reads back what the tiles kept, a region at a time."""

    checkpoints: Checkpoints
    regions: list[Region]
    engine: Engine

    def exchange(self) -> Exchange:
        """For steps that read the records on the workers. Use it in a `with` block."""
        return self.checkpoints.exchange(self.engine)

    def regions_in(self, box: Box) -> list[Region]:
        """The regions whose cores reach into a box, in their order."""
        near = (self.regions[at] for at in np.sort(self._index.query(shapely.box(*box))))
        return [region for region in near if (region.core & box).area]

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree([shapely.box(*region.core) for region in self.regions])

    def joined(self, name: str) -> NDArray[Any]:
        """The arrays that the tiles kept under a name, joined along the first axis."""
        return np.concatenate([self.checkpoints[region][name] for region in self.regions])

    def total(self, name: str) -> NDArray[Any]:
        """The sum of the rows that the tiles kept under a name. It is added up on the workers."""
        sums = self.checkpoints.each(self.engine, lambda kept: kept[name].sum(axis=0), self.regions)
        return np.asarray(np.sum(sums, axis=0))

    def coverage(self) -> tuple[shapely.Geometry, int]:
        """The ground that had imagery, in (row, column) of the grid, and its number of pixels."""
        outlines, pixels = zip(
            *self.checkpoints.each(self.engine, coverage_in, self.regions), strict=True
        )
        return shapely.simplify(shapely.union_all(outlines), 0).normalize(), sum(pixels)

    def pictures(self, kind: str) -> Iterator[tuple[Box, Bytes]]:
        """Each tile's box, and the (plane, row, column) bytes that `picture_record` kept."""
        return pictures_in((self.checkpoints[region] for region in self.regions), kind)

    def overview(self, extent: Box) -> Bytes:
        """The small (4, row, column) picture of the whole extent, from `overview_record`."""
        whole = in_overview(extent, extent)
        picture = np.zeros((4, *whole.shape), np.uint8)
        for box, planes in self.pictures("overview"):
            picture[:, *box.within(whole)] = planes
        return picture


def pictures_in(
    records: Iterable[Arrays], kind: str, near: Box | None = None
) -> Iterator[tuple[Box, Bytes]]:
    """The boxes and (plane, row, column) bytes that `picture_record` kept in some regions.

    With `near`, only those that reach into that box.
    """
    for record in records:
        for box, data in _of_kind(record, kind, near):
            planes = _codec().decompress(data[2:], box.area * int.from_bytes(data[:2].tobytes()))
            yield box, np.frombuffer(planes, np.uint8).reshape(-1, *box.shape)


def coverage_in(record: Arrays) -> tuple[shapely.Geometry, int]:
    """The ground that had imagery in one region, and its number of pixels."""
    tiles = [shapely.from_wkb(data.tobytes()) for _, data in _of_kind(record, "coverage")]
    return shapely.union_all(tiles), int(record["observed"].sum())


def _codec() -> Any:
    import pyarrow as pa  # Slow to import, and not needed before the first tile is done.

    return pa.Codec("zstd", 1)


def _key(kind: str, box: Box) -> str:
    return " ".join(map(str, (kind, *box)))


def _of_kind(
    record: Arrays, kind: str, near: Box | None = None
) -> Iterator[tuple[Box, NDArray[Any]]]:
    for key in record:
        name, *sides = key.split()
        if name == kind and ((box := Box(*map(int, sides))) & (near or box)).area:
            yield box, record[key]
