"""Drawn streets, car parks and roofs. Each says where vehicles could stand on it."""

import cv2
import numpy as np
from numpy.random import Generator

from tiledroads.kernels.arrays import Floats
from tiledroads.training.vehicles.pen import Pen, grey, slab

Row = tuple[Pen, float, bool]
"""A line's start and heading, its length, and whether vehicles stand across it."""

_ARROW = np.array([0, -1.5 + 0.4j, -1.5 - 0.4j])
_LENGTH = 120


def street(pen: Pen, rng: Generator) -> list[Row]:
    lanes, lane = int(rng.integers(2, 7)), rng.uniform(2.5, 3.7)
    asphalt, width = grey(rng, 30, 200), lanes * lane
    white = asphalt + grey(rng, 30, 150) * ([1, 0.8, -0.3] if rng.random() < 0.15 else 1)
    pen = pen.at(-_LENGTH / 2)
    pen.fill(slab(0, _LENGTH, width + rng.uniform(0, 12)), grey(rng, 90, 230, 0.05))
    pen.fill(slab(0, _LENGTH, width + 0.6), grey(rng, 70, 240))
    pen.fill(slab(0, _LENGTH, width), asphalt)
    rows = [pen.at(1j * lane * (index + 0.5 - lanes / 2)) for index in range(lanes)]
    for row in rows:
        for start in rng.uniform(0, _LENGTH, 3):  # Repairs and stains.
            patch = slab(0, rng.uniform(2, 25), rng.uniform(0.5, 3), rng.choice([0, 1]))
            row.fill(patch + start, asphalt * rng.uniform(0.75, 1.2))
        dash = rng.uniform(0.6, 5)
        period = dash * rng.choice([1, 2, 3]) + 1e-3
        thickness = rng.choice([0.02, 0.05, 0.2])
        for start in np.arange(0, _LENGTH if rng.random() < 0.8 else 0, period):
            row.fill(np.array([0, dash, dash + 1j * thickness]) + start + 0.5j * lane, white)
        for start in rng.uniform(0, _LENGTH, rng.integers(4)):
            _sign(row.at(start, rng.choice([1, -1])), white, rng)
    for start in rng.uniform(20, _LENGTH - 20, rng.integers(3)):
        length, step = rng.uniform(0.4, 5), rng.uniform(0.8, 1.3)
        for across in np.arange(-width / 2, width / 2, step):
            pen.fill(slab(start, start + length, step * 0.4) + 1j * across, white)
        pen.fill(slab(start - 2, start - 1.7, width / 2) + 0.25j * width, white)
    return [(row, _LENGTH, False) for row in rows]


def _sign(pen: Pen, white: Floats, rng: Generator) -> None:
    """An arrow, letters, or the outline of a bay."""
    if (kind := rng.random()) < 0.6:
        pen.fill(slab(-rng.uniform(3, 6), -1, 0.1), white)
        pen.at(0, np.exp(1j * rng.choice([0, 0, 0.8, -0.8]))).fill(_ARROW, white)
    elif kind < 0.8:
        text = "".join(map(chr, rng.integers(48, 91, rng.integers(1, 4))))
        place = pen.pixels(np.zeros(1, complex))[0].astype(int).tolist()
        cv2.putText(pen.image, text, place, 0, rng.uniform(0.5, 1.2), white.tolist(), 2)
    else:
        corners = np.array([-1j, 5 - 1j, 5 + 1j, 1j, -1j, 5 + 1j])
        for index in range(rng.integers(3, 6)):
            pen.line(corners[index], corners[index + 1], white)


def car_park(pen: Pen, rng: Generator) -> list[Row]:
    length, count, asphalt = rng.uniform(15, 65), rng.integers(2, 8), grey(rng, 25, 210, 0.05)
    offsets = np.cumsum(np.resize([rng.uniform(9, 12), rng.uniform(4.6, 5.8)], count)) - 22
    pen, white = pen.at(-length / 2), asphalt + rng.uniform(0, 150)
    pen.fill(slab(-2, length + 2, np.ptp(offsets) + 10) + 0.5j * offsets[[0, -1]].sum(), asphalt)
    rows = [pen.at(1j * offset) for offset in offsets]
    doubled, thickness = rng.choice([0, 0, 0.2]), rng.uniform(0, 0.15)
    for row in rows:
        for start in np.arange(0, length, 2.5):
            for place in {start - doubled, start + doubled}:
                row.fill(slab(place, place + thickness, 4.8), white)
            if rng.random() < 0.2:
                row.fill(slab(0.8, 1.7, rng.uniform(1, 3), 1) + start, asphalt * 0.8)
    return [(row, length, True) for row in rows]


def depot(pen: Pen, rng: Generator) -> Row:
    """A yard where buses and lorries stand side by side."""
    length, asphalt = rng.uniform(15, 50), grey(rng, 40, 210, 0.05)
    pen, white = pen.at(-length / 2), asphalt + rng.uniform(0, 120)
    pen.fill(slab(-3, length + 3, rng.uniform(20, 36)), asphalt)
    for start in np.arange(0, length, 3.6):
        pen.fill(slab(start, start + 0.05, 13), white)
    return pen, length, True


def building(pen: Pen, rng: Generator) -> list[Row]:
    """With rows of windows, skylights or solar panels, which are as large as cars."""
    length, width, roof = rng.uniform(8, 35), rng.uniform(6, 18), grey(rng, 50, 240, 0.12)
    outline = slab(0, length, width)
    pen.fill(outline, grey(rng, 25, 200), 0, (outline + rng.uniform(0, 4) * (1 + 1j), 0))
    pen.fill(outline, roof)
    pen.fill(slab(0, length, width / 2) + 0.25j * width, roof * rng.uniform(0.6, 1.2))
    size, gap = rng.uniform([0.8, 0.6], [5, 2.5]), rng.uniform(0.2, 2.5, 2)
    glass, frame = grey(rng, 20, 170) * [0.85, 1, 1.2], roof * rng.uniform(0.6, 1.5)
    for across in np.arange(1.5 - width / 2, width / 2 - 1, size[1] + gap[1])[: rng.integers(6)]:
        for start in np.arange(0.5, length - size[0], size[0] + gap[0]):
            place = start + 1j * across
            pen.fill(slab(-0.2, size[0] + 0.2, size[1] + 0.4) + place, frame)
            pen.fill(slab(0, size[0], size[1]) + place, glass * rng.uniform(0.8, 1.2))
    return []
