"""Which source each part of a result came from, and how much of the ground lay under cloud."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.geo.rasters.areas import outline
from tiledroads.geo.rasters.compose import CLOUD, View
from tiledroads.geo.rasters.mosaic import Mosaic

_KEY = "origins"
_ALONG = np.linspace(0.1, 0.9, 5)
"""Where a line is looked at, as shares of its length."""


def record(mosaic: Mosaic, view: View, core: Box) -> dict[str, NDArray[Any]]:
    """What a checkpoint keeps of a region's `core`, for `Origins.of`.

    Sources are kept by name and date, since their order may differ when a run is resumed.
    """
    part = view.cut(core)
    valid, rows = part.planes[-1].view(bool), []
    for at, index in enumerate(part.sources):
        source, box = mosaic.sources[index], mosaic.footprints[index].grown(32).snapped(4) & core
        if box.area:
            here = box.within(core)
            own = valid[here] if len(part.sources) == 1 else valid[here] & (part.origin[here] == at)
            rows.append((source.name, source.date or "", outline(own.view(np.uint8), box)))
    strips = np.array_split(part.hidden, 32)  # They fit the CPU's cache.
    return _as_record(rows, sum(int(np.count_nonzero(strip == CLOUD)) for strip in strips))


def part_of(kept: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """What `record` put into a region's checkpoint. Of a job that kept none, an empty record."""
    return {key: kept.get(key, nothing) for key, nothing in _as_record([], 0).items()}


def clipped(area: shapely.Geometry, box: Box) -> shapely.MultiPolygon:
    """The polygons of an area within a box, alike whatever pieces the area was joined from."""
    parts = shapely.get_parts(shapely.intersection(area, shapely.box(*box)))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0])).simplify(0).normalize()


def _as_record(
    rows: Iterable[tuple[str, str, shapely.Geometry]], cloud_pixels: int
) -> dict[str, NDArray[Any]]:
    """From each source's name, date and ground."""
    text = (
        f"{date}\t{shape.wkb_hex}\t{name}\0" for name, date, shape in rows if not shape.is_empty
    )
    return {
        _KEY: np.frombuffer("".join(text).encode(errors="replace"), np.uint8),
        "cloud": np.array([cloud_pixels]),
    }


@dataclass(frozen=True)
class Origins:
    """Polygons of the observed ground in grid positions, and the source of each."""

    polygons: NDArray[Any]
    owners: NDArray[Any]
    """Which of `sources` each polygon is from."""
    sources: list[tuple[str, str]]
    """Names and dates. A date that is not known is empty."""
    cloud_pixels: int
    """Under cloud in every source."""

    @classmethod
    def of(cls, records: Iterable[Mapping[str, NDArray[Any]]]) -> Self:
        """From what `record` gave for each region."""
        shapes, cloud = defaultdict(list), 0
        for kept in records:
            cloud += int(kept["cloud"].sum())
            for row in kept[_KEY].tobytes().decode().split("\0")[:-1]:
                date, shape, name = row.split("\t", 2)
                shapes[name, date].append(shapely.from_wkb(shape))
        keys = sorted(shapes)
        merged = [shapely.simplify(shapely.union_all(shapes[key]), 0).normalize() for key in keys]
        polygons, owners = shapely.get_parts(np.array(merged, object), return_index=True)
        return cls(polygons, owners, keys, cloud)

    def record(self, box: Box) -> dict[str, NDArray[Any]]:
        """The polygons within a box, for `Origins.of`. The count of cloud is left out."""
        owned = zip(self.owners, self.polygons, strict=True)
        return _as_record(((*self.sources[at], clipped(shape, box)) for at, shape in owned), 0)

    @property
    def columns(self) -> dict[str, Any]:
        """The `source` and `date` of the polygons, as Arrow strings."""
        return self._columns(self.owners)

    def of_lines(self, lines: NDArray[Any]) -> dict[str, Any]:
        """The `source` and `date` of lines in grid positions: those under most of each line."""
        if len(self.sources) < 2 or not len(lines):
            return self._columns(np.zeros(len(lines), int))
        points = shapely.line_interpolate_point(lines[:, None], _ALONG, normalized=True).ravel()
        under = np.full(len(points), -1)
        polygon, point = shapely.STRtree(points).query(self.polygons, "intersects")
        np.maximum.at(under, point, polygon)
        if (outside := under < 0).any():  # The outlines are good to a few pixels.
            under[outside] = shapely.STRtree(self.polygons).nearest(points[outside])
        votes = self.owners[under].reshape(len(lines), -1)
        most = (votes[:, :, None] == votes[:, None]).sum(axis=2).argmax(axis=1)
        return self._columns(votes[np.arange(len(lines)), most])

    def _columns(self, owners: NDArray[Any]) -> dict[str, Any]:
        columns = zip(*self.sources or [("", "")], strict=True)
        return {
            key: pa.array([text or None for text in texts], pa.string()).take(owners)
            for key, texts in zip(("source", "date"), columns, strict=True)
        }
