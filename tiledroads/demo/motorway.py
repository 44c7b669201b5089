"""The motorway with its ramps and traffic, and the bridge that carries a main road over it."""

import numpy as np
from numpy.random import Generator

from tiledroads.demo.buildings import draw_car
from tiledroads.demo.canvas import SUN, Canvas, rectangle
from tiledroads.demo.layout import Kind, Places, Plan, Street

KINDS = (Kind.MOTORWAY, Kind.RAMP)

_LANE = 3.5
_LANES = np.array([-1, 0, 1]) * _LANE - 0.8  # The hard shoulder, on the right, is the wider one.
_VERGE, _GRAVEL = (112, 116, 82), (142, 134, 112)
_SHOULDER, _ASPHALT, _WHEEL_TRACKS = (138, 136, 134), (122, 121, 123), (112, 111, 114)
_WHITE_PAINT, _CONCRETE = (188, 188, 186), (206, 203, 194)
_DECK_HEIGHT = 10.0
_EMBANKMENT_LENGTH = 40.0


def claim_land(canvas: Canvas, plan: Plan) -> None:
    """Keep houses, fields and trees off the verges, the median and the land between the ramps."""
    ramps = _of_kind(plan, Kind.RAMP)
    if ramps:
        # Each pair of ramps makes one side of the diamond.
        sides = [np.append(a.path[::-1], b.path) for a, b in (ramps[:2], ramps[2:])]
        canvas.claim(np.concatenate(sides))
    for street in ramps + _of_kind(plan, Kind.MOTORWAY):
        canvas.claim_along(street.path, street.width + 20)


def draw_motorway(canvas: Canvas, plan: Plan, rng: Generator) -> None:
    """Paint all that lies below the bridge: verges, ramps, carriageways, markings and traffic."""
    ramps, carriageways = _of_kind(plan, Kind.RAMP), _of_kind(plan, Kind.MOTORWAY)
    for extra_width, colour in ((10, _VERGE), (2, _GRAVEL), (0, _SHOULDER)):
        for street in ramps + carriageways:
            canvas.stroke(street.path, street.width + extra_width, colour)
    for ramp in ramps:
        canvas.stroke(ramp.path, 5.5, _WHITE_PAINT)
    for street in carriageways:
        canvas.stroke(_beside(street.path, _LANES[1]), 3 * _LANE + 1, _WHITE_PAINT)
    # Asphalt covers all of the paint but the edge lines, and opens those where a ramp joins.
    for ramp in ramps:
        canvas.stroke(ramp.path, 4.5, _ASPHALT)
    for street in carriageways:
        canvas.stroke(_beside(street.path, _LANES[1]), 3 * _LANE, _ASPHALT)
    for street in carriageways:
        for lane in _LANES:
            canvas.stroke(_beside(street.path, lane), 1.5, _WHEEL_TRACKS)
        for between in _LANES[:2] + _LANE / 2:
            line = _beside(street.path, between)
            for start, end in zip(line[:-1:2], line[1::2], strict=True):
                canvas.stroke(np.array([start, (start + end) / 2]), 0.5, _WHITE_PAINT)
    for street in carriageways:
        for lane in _LANES:
            _draw_lane_traffic(canvas, _beside(street.path, lane), lane == _LANES[-1], rng)
    for ramp in ramps:
        _draw_lane_traffic(canvas, ramp.path[:-12], False, rng)


def draw_bridge(canvas: Canvas, plan: Plan) -> None:
    """Open the main road's kerbs to the ramps, add the parapets, and raise the deck for shadow."""
    for ramp in _of_kind(plan, Kind.RAMP):
        mouth = np.array([0.15 * ramp.path[0] + 0.85 * ramp.path[1], ramp.path[2]])
        canvas.stroke(mouth, ramp.width - 1, _ASPHALT)
    for deck in (street for street in plan.streets if street.level):
        span = deck.path[-1] - deck.path[0]
        heading, centre, width = span / abs(span), deck.path.mean(), deck.width + 4
        for side in (-1, 1):
            canvas.stroke(_beside(deck.path, side * (width / 2 - 0.5)), 1, _CONCRETE)
        for rise in np.linspace(0, 1, 20):
            length = abs(span) + 2 * (1 - rise) * _EMBANKMENT_LENGTH
            canvas.claim(rectangle(centre, heading, length, width), rise * _DECK_HEIGHT)
        for joint in deck.path[[0, -1]]:
            canvas.stroke(joint + 0.5j * heading * np.array([-width, width]), 0.5, (150, 148, 144))


def _draw_lane_traffic(canvas: Canvas, lane: Places, has_lorries: bool, rng: Generator) -> None:
    for at in 3 * np.flatnonzero(rng.random((len(lane) - 1) // 3) < 0.16):
        ahead = (lane[at + 1] - lane[at]) / abs(lane[at + 1] - lane[at])
        if has_lorries and rng.random() < 0.4:
            canvas.fill(rectangle(lane[at] - 2 * SUN, ahead, 14, 2.2), (52, 54, 62))
            canvas.fill(rectangle(lane[at], ahead, 14, 2.2), (222, 222, 218))
        else:
            draw_car(canvas, lane[at], ahead, rng)


def _of_kind(plan: Plan, kind: Kind) -> list[Street]:
    return [street for street in plan.streets if street.kind is kind]


def _beside(path: Places, distance: float) -> Places:
    """The parallel path `distance` metres to the right."""
    ahead = np.gradient(path)
    return np.asarray(path + 1j * distance * ahead / np.abs(ahead))
