"""A generated town: an aerial picture, and the roads that are truly in it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from numpy.random import Generator
from shapely import LineString

from tiledroads.demo import buildings, land, motorway
from tiledroads.demo.canvas import SUN, Canvas, noise
from tiledroads.demo.layout import Kind, Plan, plan_town
from tiledroads.errors import InputError
from tiledroads.kernels.arrays import Bytes, Floats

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


_ASPHALT = np.array([140, 138, 139])
_TURNING_CIRCLE = 10 * np.exp(2j * np.pi * np.arange(24) / 24)
_LOST_IN_SHADE = np.array([0.62, 0.58, 0.48], np.float32)  # Skylight is blue.


def paint(plan: Plan, size: int, rng: Generator) -> Bytes:
    """(RGB, row, column) at 1 m."""
    woods = land.woodland(plan, size, rng)
    canvas = Canvas(land.ground(woods, rng))
    land.draw_pond(canvas, plan, rng)
    for street in plan.streets:
        canvas.claim_along(street.path, street.width + 3)
    for centre in plan.turning_circles:
        canvas.claim(centre + 1.2 * _TURNING_CIRCLE)
    motorway.claim_land(canvas, plan)
    for block in plan.shops:
        buildings.draw_shop(canvas, block, rng)
    buildings.draw_houses(canvas, plan, rng)
    land.draw_fields(canvas, plan, rng)
    motorway.draw_motorway(canvas, plan, rng)
    town = replace(plan, streets=[s for s in plan.streets if s.kind not in motorway.KINDS])
    _draw_streets(canvas, town)
    motorway.draw_bridge(canvas, plan)
    _draw_traffic(canvas, town, rng)

    colour = canvas.colour()
    wear = 0.04 * noise(size, 40, rng) + 0.02 * noise(size, 7, rng)
    rough = np.where(canvas.taken, np.float32(0.03), np.float32(0.085))
    colour *= (1 + wear + rough * noise(size, 2, rng))[..., None]
    crowns, canopy = land.trees(canvas, woods, rng)
    np.copyto(colour, crowns, where=(canopy > canvas.height)[..., None])
    colour *= 1 - _shade(np.maximum(canopy, canvas.height))[..., None] * _LOST_IN_SHADE
    return _photograph(colour, rng)


def _draw_streets(canvas: Canvas, plan: Plan) -> None:
    for street in plan.streets:
        if street.kind is not Kind.SUBURBAN:
            canvas.stroke(street.path, street.width + 3, (158, 154, 144))
    # The widest go on top, so that a main road's surface runs through its junctions.
    for street in sorted(plan.streets, key=lambda s: (s.kind is Kind.ROUNDABOUT, s.width)):
        # Pieces of one street share a width, so this gives them one age of asphalt.
        age = 0.88 if street.width >= 9 else 0.88 + 0.22 * (street.width * 10 % 1)
        canvas.stroke(street.path, street.width, _ASPHALT * age)
        if street.path[-1] in plan.turning_circles:
            canvas.fill(street.path[-1] + _TURNING_CIRCLE, _ASPHALT * age)
    for street in plan.streets:
        if street.kind is Kind.MAIN and len(street.path) > 4:
            canvas.stroke(street.path[1:-1], 0.5, (196, 186, 150))


def _draw_traffic(canvas: Canvas, plan: Plan, rng: Generator) -> None:
    for street in plan.streets:
        busy = 0.03 if street.kind is Kind.SUBURBAN else 0.13
        for at in np.flatnonzero(rng.random(len(street.path) - 1) < busy):
            ahead = street.path[at + 1] - street.path[at]
            ahead *= rng.choice([-1, 1]) / abs(ahead)
            lane = street.width / 4 if street.kind is Kind.MAIN else street.width / 2 - 1.2
            buildings.draw_car(canvas, street.path[at] + 1j * ahead * lane, ahead, rng)


def _shade(height: Floats) -> Floats:
    """From 0 in the sun to 1 where something higher stands in its way."""
    size, reach = len(height), 12
    padded = np.pad(height, reach)
    horizon = np.zeros_like(height)
    for distance in range(1, reach):
        row, column = reach + round(distance * SUN.imag), reach + round(distance * SUN.real)
        blocker = padded[row : row + size, column : column + size]
        np.maximum(horizon, blocker - 1.1 * distance, out=horizon)
    return np.asarray(((horizon - height) / 1.5).clip(0, 1))


def _photograph(colour: Floats, rng: Generator) -> Bytes:
    """Add the lens's blur, a little haze and the sensor's noise."""
    seen = cv2.GaussianBlur(colour, (0, 0), 0.5).transpose(2, 0, 1) + np.float32(4)
    seen += 2 * rng.standard_normal(seen.shape, np.float32)
    return np.ascontiguousarray(seen.round().clip(0, 255), np.uint8)
