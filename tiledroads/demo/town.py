"""A generated town: an aerial picture, and the roads that are truly in it."""

from dataclasses import dataclass

import numpy as np
import shapely
from shapely import LineString

from tiledroads.demo.layout import plan_town
from tiledroads.demo.paint import paint
from tiledroads.errors import InputError
from tiledroads.kernels.arrays import Bytes

_SMALLEST = 256


@dataclass(frozen=True)
class Town:
    image: Bytes
    """(RGB, row, column), at 1 m a pixel."""
    roads: list[LineString]
    """Centrelines that join only at their ends. x is the column; pixel centres are at +0.5."""
    widths: list[float]
    """Metres, one for each road."""
    kinds: list[str]
    """For each road: main, roundabout, grid, suburban, motorway (one carriageway) or ramp."""
    levels: list[int]
    """For each road: 1 on the bridge, which crosses the motorway without joining it, else 0."""

    @property
    def bridge(self) -> LineString | None:
        """The road over the motorway, from abutment to abutment. None in a town without one."""
        return self.roads[self.levels.index(1)] if 1 in self.levels else None


def generate_town(size: int = 1536, seed: int = 0) -> Town:
    """A town `size` pixels square. The same size and seed give the same town.

    From 1,200 pixels up, a motorway passes south of it and meets a main road at an interchange.
    """
    if size < _SMALLEST:
        raise InputError(f"A town does not fit in {size} pixels. Use {_SMALLEST} or more.")
    rng = np.random.default_rng(seed)
    plan = plan_town(size, rng)
    roads, streets = [], []
    for street in plan.streets:
        line = shapely.linestrings(street.path.real, street.path.imag)
        for part in shapely.get_parts(shapely.clip_by_rect(line, 0, 0, size, size)):
            roads.append(part)
            streets.append(street)
    return Town(
        paint(plan, size, rng),
        roads,
        widths=[float(street.width) for street in streets],
        kinds=[street.kind.name.lower() for street in streets],
        levels=[street.level for street in streets],
    )
