"""The street plan of the generated town.

A place is a complex number, x + iy in metres, so a product turns it and `abs` measures it. Streets
are planned square round the origin, then bent and turned onto the image.
"""

from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise, product

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Places = NDArray[np.complex128]

STEP = 6.0
"""About how many metres lie between a street's vertices."""

INTERCHANGE_FROM = 1200
"""The size in pixels of the smallest town that has room for a motorway."""

_ROUNDABOUT_RADIUS = 19.0
_MEDIAN_TO_CARRIAGEWAY = 11.5  # These three are measured across the motorway, from its middle.
_MEDIAN_TO_ABUTMENT = 27.0
_MEDIAN_TO_RAMP_END = 72.0
_RAMP_LENGTH = 290.0
_TWO_GARDENS = 62.0  # Streets any closer leave no room for houses back to back.


class Kind(Enum):
    MAIN = auto()
    ROUNDABOUT = auto()
    GRID = auto()
    SUBURBAN = auto()
    MOTORWAY = auto()
    """One carriageway, whose path runs the way of its traffic."""
    RAMP = auto()
    """Its path runs from the main road to the motorway."""


@dataclass(frozen=True)
class Street:
    path: Places
    width: float
    kind: Kind
    level: int = 0
    """1 on a bridge."""


@dataclass(frozen=True)
class Plan:
    streets: list[Street]
    """Each runs from junction to junction, and may leave the image."""
    turning_circles: Places
    shops: list[Places]
    """The four corners of each block that is kept for a shop."""
    centre: complex
    pond: complex
    pond_radius: float


def plan_town(size: int, rng: Generator) -> Plan:
    columns = _grid_lines(0.33 * size, 0.10 * size, 128, rng)
    rows = _grid_lines(0.27 * size, 0.15 * size, 76, rng)
    streets = _main_roads(columns, rows, size) + _grid(columns, rows, rng)
    pond, pond_radius = complex(0.27, -0.27) * size, 0.045 * size
    median = 0.33 * size if size >= INTERCHANGE_FROM else np.inf
    dead_ends = _grow_suburbs(streets, size, pond, pond_radius, median - 130, rng)
    if size >= INTERCHANGE_FROM:
        streets = _with_interchange(streets, median, size)
    blocks = [
        np.array([west + 1j * north, east + 1j * north, east + 1j * south, west + 1j * south])
        for (west, east), (north, south) in product(pairwise(columns), pairwise(rows))
        if 0 in (north, south)
    ]
    shops = rng.permutation(blocks)[: 1 + size // 450]

    turn = np.exp(1j * rng.choice([-1, 1]) * rng.uniform(0.12, 0.4))
    phase = rng.uniform(0, 2 * np.pi, 2)

    def on_image(places: Places) -> Places:
        bend = 16 * np.sin(places.imag / 210 + phase[0]) + 26j * np.sin(
            places.real / 260 + phase[1]
        )
        return np.asarray((places + bend) * turn + size * (0.5 + 0.5j)).round(3)

    centre, pond = on_image(np.array([0, pond]))
    streets = [replace(street, path=on_image(street.path)) for street in _cut_at_junctions(streets)]
    return Plan(streets, on_image(dead_ends), list(map(on_image, shops)), centre, pond, pond_radius)


def _grid_lines(before: float, after: float, spacing: float, rng: Generator) -> list[float]:
    """Uneven positions either side of a line at zero."""
    low, high = (
        np.cumsum(spacing * rng.uniform(0.88, 1.18, max(round(reach / spacing), 1)))
        for reach in (before, after)
    )
    return [*-low[::-1], 0.0, *high]


def _straight(start: complex, end: complex) -> Places:
    return np.linspace(start, end, round(abs(end - start) / STEP) + 2, dtype=np.complex128)


def _main_roads(columns: list[float], rows: list[float], size: int) -> list[Street]:
    """Two roads that cross at a roundabout and leave the image."""
    ring = (_ROUNDABOUT_RADIUS * np.exp(2j * np.pi * np.arange(25) / 24)).round(6)
    streets = [Street(ring.astype(np.complex128), 9.0, Kind.ROUNDABOUT)]
    for axis, crossings, width in ((1, columns, 13.0), (1j, rows, 10.0)):
        for sign in (-1, 1):
            stops = [_ROUNDABOUT_RADIUS, *sorted(abs(c) for c in crossings if c * sign > 0), size]
            for start, end in pairwise(stops):
                path = _straight(start * sign * axis, end * sign * axis)
                streets.append(Street(path, width, Kind.MAIN))
    return streets


def _with_interchange(streets: list[Street], median: float, size: int) -> list[Street]:
    """Add a motorway along y = `median`, under the main road south, and a diamond of ramps."""
    main = next(street for street in streets if street.path[-1] == 1j * size)
    ramp_ends = 1j * (median + np.array([-1, 1]) * _MEDIAN_TO_RAMP_END)
    abutments = 1j * (median + np.array([-1, 1]) * _MEDIAN_TO_ABUTMENT)
    in_town = main.path[main.path.imag < ramp_ends[0].imag - STEP / 2]
    added = [
        replace(main, path=np.append(in_town, ramp_ends[0])),
        replace(main, path=_straight(ramp_ends[0], abutments[0])),
        replace(main, path=_straight(*abutments), level=1),
        replace(main, path=_straight(abutments[1], ramp_ends[1])),
        replace(main, path=_straight(ramp_ends[1], main.path[-1])),
    ]
    t = np.linspace(0, 1, round(_RAMP_LENGTH / STEP))[1:-1]
    # An S-curve that keeps some slope at its ends: a ramp joins at about four degrees.
    closing = 0.33 * t + 0.67 * t**2 * (3 - 2 * t)
    for side, start in zip((-1, 1), ramp_ends, strict=True):
        y = median + side * _MEDIAN_TO_CARRIAGEWAY
        stops = side * np.array([-size, -_RAMP_LENGTH, _RAMP_LENGTH, size]) + 1j * y
        added += [Street(_straight(*ends), 14.0, Kind.MOTORWAY) for ends in pairwise(stops)]
        for merge in stops[1:3]:
            curve = start + t * merge.real + 1j * closing * (merge - start).imag
            added.append(Street(np.concatenate([[start], curve, [merge]]), 7.0, Kind.RAMP))
    return [street for street in streets if street is not main] + added


def _grid(columns: list[float], rows: list[float], rng: Generator) -> list[Street]:
    streets = []
    for y in filter(None, rows):
        width = rng.uniform(7, 9)
        for west, east in pairwise(columns):
            streets.append(Street(_straight(complex(west, y), complex(east, y)), width, Kind.GRID))
    for x in filter(None, columns):
        width = rng.uniform(7, 9)
        for north, south in pairwise(rows):
            # A few links are left out, for long blocks and T-junctions.
            if x == columns[0] or 0 in (north, south) or rng.random() > 0.22:
                path = _straight(complex(x, north), complex(x, south))
                streets.append(Street(path, width, Kind.GRID))
    return streets


def _grow_suburbs(
    streets: list[Street],
    size: int,
    pond: complex,
    pond_radius: float,
    southern_limit: float,
    rng: Generator,
) -> Places:
    """Add winding streets wherever there is room, and return their dead ends."""
    dead_ends = []
    for _ in range(size**2 // 3500):
        parent = streets[rng.integers(len(streets))]
        if len(parent.path) < 14 or parent.kind is Kind.ROUNDABOUT:
            continue
        at = rng.integers(6, len(parent.path) - 6)
        ahead = parent.path[at + 1] - parent.path[at - 1]
        path = _wander(parent.path[at], ahead / abs(ahead) * rng.choice([-1j, 1j]), rng)
        built = np.concatenate([street.path for street in streets])
        built = built[np.abs(built - path[0]) < len(path) * STEP + _TWO_GARDENS]
        gaps = np.abs(path[:, None] - built)
        room = np.minimum(0.85 * STEP * np.arange(len(path)), _TWO_GARDENS)
        crowded = gaps.min(axis=1) < room
        rural = np.abs(path - size * (-0.03 + 0.07j)) > 0.47 * size
        rural |= path.imag > southern_limit
        wet = np.abs(path - pond) < 2 * pond_radius + 50
        end = int(np.append(crowded | rural | wet, True).argmax())
        if end < 13:
            continue

        link = _link(path[:end], built[gaps[end].argmin()], streets) if end < len(path) else None
        if link is None:
            dead_ends.append(path[end - 1])
        streets.append(
            Street(path[:end] if link is None else link, rng.uniform(6.5, 8), Kind.SUBURBAN)
        )
    return np.array(dead_ends, np.complex128)


def _wander(start: complex, heading: complex, rng: Generator) -> Places:
    run = np.arange(rng.integers(16, 75)) * STEP
    curvature = rng.uniform(0.004, 0.013) * np.sin(run / rng.uniform(45, 110) + rng.uniform(0, 7))
    steps = STEP * heading * np.exp(1j * STEP * curvature.cumsum())
    return np.asarray(start + np.append(0, steps.cumsum()))


def _link(path: Places, target: complex, streets: list[Street]) -> Places | None:
    """The path curved on to `target`, if that lies just ahead and is clear of other junctions."""
    gap, ahead = target - path[-1], (path[-1] - path[-2]) / STEP
    ends = np.concatenate([street.path[[0, -1]] for street in streets])
    if (
        abs(gap) > _TWO_GARDENS + STEP
        or abs(np.angle(gap / ahead)) > 1.0
        or np.abs(ends - target).min() < 30
    ):
        return None
    t = np.linspace(0, 1, round(abs(gap) / STEP) + 1)[1:-1]
    curve = path[-1] + t * (1 - t) * ahead * abs(gap) * 0.7 + t * (0.3 + 0.7 * t) * gap
    return np.concatenate([path, curve, [target]])


def _cut_at_junctions(streets: list[Street]) -> list[Street]:
    visits = Counter(place for street in streets for place in street.path)
    pieces = []
    for street in streets:
        last = len(street.path) - 1
        cuts = [i for i, place in enumerate(street.path) if i in (0, last) or visits[place] > 1]
        pieces += [replace(street, path=street.path[a : b + 1]) for a, b in pairwise(cuts)]
    return pieces
