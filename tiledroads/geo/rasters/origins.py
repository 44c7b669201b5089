"""Which source each part of a result came from, and how much of the ground lay under cloud."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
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
            if not (shape := outline(own.view(np.uint8), box)).is_empty:
                rows.append(f"{source.date or ''}\t{shape.wkb_hex}\t{source.name}\0")
    return {
        _KEY: np.frombuffer("".join(rows).encode(errors="replace"), np.uint8),
        "cloud": np.array([np.count_nonzero(part.ranks == CLOUD)]),
    }


@dataclass(frozen=True)
class Origins:
    """Polygons of the observed ground in grid positions, each with its source's name and date."""

    polygons: NDArray[Any]
    columns: dict[str, NDArray[Any]]
    """`source` and `date`, one of each for a polygon. A date that is not known is None."""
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
        polygons, owner = shapely.get_parts(np.array(merged, object), return_index=True)
        columns = {
            "source": np.array([name for name, _ in keys], object)[owner],
            "date": np.array([date or None for _, date in keys], object)[owner],
        }
        return cls(polygons, columns, cloud)

    def of_lines(self, lines: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """The `source` and `date` of lines in grid positions: those under most of each line."""
        pairs = list(zip(self.columns["source"], self.columns["date"], strict=True))
        if len(set(pairs)) < 2 or not len(lines):
            only = pairs[0] if pairs else (None, None)
            return {
                key: np.full(len(lines), value, object)
                for key, value in zip(self.columns, only, strict=True)
            }
        points = shapely.line_interpolate_point(lines[:, None], _ALONG, normalized=True).ravel()
        under = np.full(len(points), -1)
        polygon, point = shapely.STRtree(points).query(self.polygons, "intersects")
        np.maximum.at(under, point, polygon)
        if (outside := under < 0).any():  # The outlines are good to a few pixels.
            under[outside] = shapely.STRtree(self.polygons).nearest(points[outside])
        first = {pair: at for at, pair in reversed(list(enumerate(pairs)))}
        votes = np.array([first[pair] for pair in pairs])[under].reshape(len(lines), -1)
        most = (votes[:, :, None] == votes[:, None]).sum(axis=2).argmax(axis=1)
        chosen = votes[np.arange(len(lines)), most]
        return {key: column[chosen] for key, column in self.columns.items()}
