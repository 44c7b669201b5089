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
    """Centrelines that meet only at their ends. x is the column; pixel centres are at +0.5."""
    widths: list[float]
    """Metres, one for each road."""


def generate_town(size: int = 1536, seed: int = 0) -> Town:
    """A town `size` pixels square. The same size and seed give the same town."""
    if size < _SMALLEST:
        raise InputError(f"A town does not fit in {size} pixels. Use {_SMALLEST} or more.")
    rng = np.random.default_rng(seed)
    plan = plan_town(size, rng)
    roads, widths = [], []
    for street in plan.streets:
        line = shapely.linestrings(street.path.real, street.path.imag)
        for part in shapely.get_parts(shapely.clip_by_rect(line, 0, 0, size, size)):
            roads.append(part)
            widths.append(float(street.width))
    return Town(paint(plan, size, rng), roads, widths)
