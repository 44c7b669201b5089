"""Houses with their gardens, shops with their car parks, and cars."""

import numpy as np
from numpy.random import Generator

from tiledroads.demo.canvas import SUN, Canvas, rectangle
from tiledroads.demo.layout import Kind, Places, Plan, Street
from tiledroads.kernels.arrays import Floats, Ints

# Several roofs and drives are as grey as the roads: that is what makes real scenes hard.
_ROOFS = np.array(
    [
        (138, 137, 138), (122, 122, 126), (150, 148, 146), (84, 85, 92), (66, 66, 72),
        (104, 102, 104), (186, 187, 188), (208, 208, 204), (140, 98, 82), (116, 98, 86),
        (166, 150, 128), (104, 116, 124),
    ]
)  # fmt: skip
_DRIVES = np.array([(132, 130, 130), (92, 92, 97), (110, 109, 111), (172, 166, 154)])
_LAWNS = np.array([(76, 98, 60), (90, 106, 68), (108, 114, 78), (66, 86, 56), (120, 116, 86)])
_CARS = np.array(
    [(228, 228, 228), (186, 190, 196), (36, 38, 44), (66, 68, 74), (150, 48, 46), (56, 76, 124)]
)
# The corners, the middles of the sides and the centre of a rectangle, from its corners.
_PROBES = np.vstack([np.eye(4), (np.eye(4) + np.roll(np.eye(4), 1, 0)) / 2, np.full(4, 0.25)])


def draw_car(canvas: Canvas, place: complex, heading: complex, rng: Generator) -> None:
    body = np.array([-1.7, 1.7]) * heading + place
    canvas.stroke(body - 0.8 * SUN, 1.5, (52, 54, 62))
    canvas.stroke(body, 1.5, _pick(_CARS, rng))


def draw_shop(canvas: Canvas, block: Places, rng: Generator) -> None:
    """A flat-roofed building at one end of the block, and rows of parked cars at the other."""
    centre, side = block.mean(), (block[1] - block[0] + block[2] - block[3]) / 2
    heading = side / abs(side) * rng.choice([-1, 1])
    length, depth = abs(side) - 34, abs(block[3] - block[0]) - 28
    lot = rectangle(centre, heading, length, depth)
    asphalt = np.array([110, 110, 114]) * rng.uniform(0.85, 1.2)
    canvas.fill(lot, asphalt)
    canvas.claim(rectangle(centre, heading, length + 16, depth + 12))
    gate = centre + heading * (0.1 * length + 1j * np.array([0, depth / 2 + 12]))
    canvas.stroke(gate, 6, asphalt)
    for across in np.arange(4 - depth / 2, depth / 2 - 6, 16):
        for along in np.arange(0.1 * length + 5, length / 2 - 2, 2.8):
            for bay in centre + heading * (along + 1j * (across + np.array([0, 5.2]))):
                if rng.random() < 0.6:
                    draw_car(canvas, bay, heading * 1j, rng)

    centre, length, depth = centre - 0.24 * length * heading, 0.46 * length, depth - 8
    length, depth = length * rng.uniform(0.75, 1), depth * rng.uniform(0.65, 1)
    roof = np.array([176, 175, 171]) * rng.uniform(0.7, 1.25)
    canvas.fill(rectangle(centre, heading, length, depth), roof * 1.12)
    canvas.fill(rectangle(centre, heading, length - 2, depth - 2), roof)
    canvas.claim(rectangle(centre, heading, length - 1, depth - 1), 8)
    for along, across in rng.uniform(-0.38, 0.38, (9, 2)):
        vent = rectangle(
            centre + heading * complex(along * length, across * depth), heading, 2, 1.5
        )
        canvas.fill(vent - SUN, roof * 0.5)
        canvas.fill(vent, (206, 208, 210))


def draw_houses(canvas: Canvas, plan: Plan, rng: Generator) -> None:
    lots = []
    for street in plan.streets:
        for kerb, inward in _frontages(street, plan, canvas.size, rng):
            spacious = street.kind is not Kind.GRID
            setback = rng.uniform(14, 19) if spacious else rng.uniform(10.5, 13)
            length = rng.uniform(12, 18) if spacious else rng.uniform(8.5, 13)
            depth = rng.uniform(8, 10.5) if spacious else rng.uniform(9, 13)
            site = rectangle(kerb + inward * setback, inward * 1j, length + 3, depth + 3)
            if canvas.is_free(_PROBES @ site):
                canvas.claim(site)
                lots.append((kerb, inward, setback, length, depth))

    # Lawns overlap their neighbours, so all of them go down before any house.
    for kerb, inward, setback, length, _ in lots:
        lawn = rectangle(kerb + inward * (setback + 2), inward, 2 * setback + 2, length + 8)
        if rng.random() < 0.7:
            canvas.fill(lawn, _pick(_LAWNS, rng))
    for lot in lots:
        _draw_house(canvas, *lot, rng)


def _frontages(
    street: Street, plan: Plan, size: int, rng: Generator
) -> list[tuple[complex, complex]]:
    """Places on the kerb that may get a house, and the direction away from the street."""
    if street.kind in (Kind.ROUNDABOUT, Kind.MOTORWAY, Kind.RAMP):
        return []
    run = np.append(0, np.abs(np.diff(street.path)).cumsum())
    ahead = np.gradient(street.path)
    found = []
    for side in (-1j, 1j):
        stops = np.arange(rng.uniform(8, 18), run[-1], 18 if street.kind is Kind.GRID else 27)
        for stop in stops + rng.uniform(-1.5, 1.5, len(stops)):
            place, inward = np.interp(stop, run, street.path), np.interp(stop, run, ahead) * side
            rural = street.kind is Kind.MAIN and abs(place - plan.centre) > 0.36 * size
            if rng.random() < (0.2 if rural else 0.94):
                found.append(
                    (place + inward / abs(inward) * street.width / 2, inward / abs(inward))
                )
    if street.path[-1] in plan.turning_circles:
        for inward in ahead[-1] / abs(ahead[-1]) * np.exp([-0.55j, 0.55j]):
            found.append((street.path[-1] + 10 * inward, inward))
    return found


def _draw_house(
    canvas: Canvas,
    kerb: complex,
    inward: complex,
    setback: float,
    length: float,
    depth: float,
    rng: Generator,
) -> None:
    along = inward * (1j if rng.random() < 0.5 else -1j)
    centre = kerb + inward * setback
    drive = kerb + along * (length / 2 + 1) + inward * np.array([-1, setback])
    canvas.stroke(drive, rng.uniform(2.5, 4.5), _pick(_DRIVES, rng))
    canvas.claim_along(drive, 3)
    if rng.random() < 0.5:
        draw_car(canvas, drive[0] + inward * rng.uniform(4, 8), inward, rng)
    back = centre + inward * (depth / 2 + rng.uniform(4, 9)) + along * rng.uniform(-6, 6)
    extra = rng.random()
    if extra < 0.06:
        canvas.fill(rectangle(back, along, 9, 6), (186, 180, 168))
        canvas.fill(rectangle(back, along, 6, 3), (84, 158, 176))
    elif extra < 0.45:
        _draw_roof(canvas, back, along, rng.uniform(3, 6), 3, _pick(_ROOFS, rng), 2.5)

    colour, height = _pick(_ROOFS, rng), rng.uniform(4, 7)
    along *= np.exp(1j * rng.normal(0, 0.04))
    if rng.random() < 0.65:
        wing = centre + along * rng.uniform(-0.3, 0.3) * length + inward * rng.uniform(-3, 5)
        _draw_roof(canvas, wing, inward, depth, 0.45 * length, colour, height - 1)
    if length < depth:
        along, length, depth = inward, depth, length
    _draw_roof(canvas, centre, along, length, depth, colour, height)


def _draw_roof(
    canvas: Canvas,
    centre: complex,
    ridge: complex,
    length: float,
    depth: float,
    colour: Floats,
    height: float,
) -> None:
    """Two slopes, each as bright as it faces the sun."""
    for slope in (ridge * 1j, ridge * -1j):
        outline = rectangle(centre + slope * depth / 4, ridge, length, depth / 2)
        canvas.fill(outline, colour * (1 + 0.24 * (slope / SUN).real))
    canvas.claim(rectangle(centre, ridge, length - 0.5, depth - 0.5), height)


def _pick(palette: Ints, rng: Generator) -> Floats:
    return np.asarray(palette[rng.integers(len(palette))] * rng.uniform(0.92, 1.08))
