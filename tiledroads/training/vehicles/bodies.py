"""Drawn vehicles, and the things that could be taken for them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.boxes import corners
from tiledroads.training.vehicles.pen import PIXEL, Pen, any_heading, grey, slab

_PAINTS = np.array(
    [(190, 35, 45), (120, 30, 45), (235, 80, 85), (40, 70, 150), (35, 50, 90), (100, 140, 200),
     (40, 90, 70), (130, 210, 100), (235, 200, 50), (230, 120, 40), (190, 175, 145), (80, 130, 140)]
)  # fmt: skip


class Body(NamedTuple):
    length: float
    width: float
    height: float
    draw: Callable[[Pen, "Body", Generator], None]


def any_vehicle(rng: Generator, heavy: float) -> Body:
    """`heavy` is the chance of a bus or a truck."""
    if rng.random() < heavy:
        if rng.random() < 0.2:  # With a semi-trailer.
            return Body(rng.uniform(15, 22), 2.6, 3.6, _truck)
        if rng.random() < 0.55:
            return Body(rng.choice([8.5, 11, 12, 12, 17.5]) + rng.random(), 2.6, 3, _bus)
        return Body(6 + 11 * rng.random() ** 2, rng.uniform(2.2, 2.6), 3.2, _truck)
    if rng.random() < 0.12:
        return Body(rng.uniform(4.7, 6.8), rng.uniform(1.9, 2.15), 2.2, _car)
    if rng.random() < 0.15:  # Large estates and pickups.
        return Body(rng.uniform(4.6, 5.7), rng.uniform(1.85, 2.05), 1.8, _car)
    if rng.random() < 0.14:  # Boxy city cars.
        return Body(rng.uniform(3.1, 4), rng.uniform(1.5, 1.8), rng.choice([1.7, 2.01]), _car)
    length = rng.triangular(2.7, 4.5, 5.4)
    return Body(length, 1.3 + 0.12 * length + rng.normal(0, 0.1), 1.5, _car)


def any_clutter(rng: Generator) -> Body:
    """Roof units, shelters, bins, benches and people."""
    length = float(np.exp(rng.uniform(-0.9, 2.4)))
    width = length * rng.uniform(0.15, 1) if rng.random() < 0.7 else rng.uniform(1.3, 3.5)
    if 3 < length < 6 and 1.4 < width < 2.5 and rng.random() < 0.7:
        width = rng.choice([1.1, 3])  # A blurred car is just such a patch.
    return Body(length, width, rng.uniform(0.1, 2.5), _clutter)


def _paint(rng: Generator, white: float = 0.22) -> Floats:
    if rng.random() < white:
        return grey(rng, 215, 285, 0.015)
    if rng.random() < 0.3:
        return np.asarray(rng.choice(_PAINTS) * rng.uniform(0.7, 1.2) + rng.normal(0, 10, 3))
    level = 10 + 210 * rng.random() ** 2
    return np.asarray(grey(rng, level, level) + rng.uniform(0, 12) * np.array([-0.5, 0.2, 1.2]))


def _car(pen: Pen, body: Body, rng: Generator) -> None:
    """Saloons, hatchbacks, pickups and vans differ in where the glass is."""
    half, width, top = body.length / 2, body.width - 0.1, body.height
    paint, sky = _paint(rng, 0.55 if top > 2 else 0.22), np.array([0.85, 1, 1.2])
    sheen = 40 * rng.random() ** 1.5 * sky
    roundness, lit = rng.uniform(0.15, 0.5), any_heading(rng) * rng.uniform(0, 0.12)
    hull = slab(-half, half, width, roundness)
    pen.fill(hull, paint * rng.uniform(0.45, 0.9), 0.7, (hull, 0.2))
    pen.fill(slab(-half + 0.1, half - 0.12, width - 0.2, roundness) + lit, paint, 0.9)
    screen = half - (rng.uniform(0.5, 1) if top > 2 else half * rng.uniform(0.3, 0.58))
    pen.fill(slab(screen, half - 0.3, width - 0.5, 0.5) + lit, paint + sheen * rng.random(), 0.9)

    is_saloon, is_pickup = (top < 2 and rng.random() < 0.4), rng.random() < 0.07
    tail = -half + (half * rng.uniform(0.18, 0.36) if is_saloon else rng.uniform(0.05, 0.25))
    if is_pickup:
        tail = -half * rng.uniform(0.1, 0.35)
        pen.fill(slab(-half + 0.2, tail, width - 0.4), paint * rng.uniform(0.2, 0.85), 0.9)
    front = screen - rng.uniform(0.55, 1.05)
    back = tail + (rng.uniform(0.5, 0.9) if is_saloon else rng.uniform(0.15, 0.55) * (top < 2))
    glass = (6 + 90 * rng.random() ** 1.5) * sky ** rng.uniform(0, 1.3) + 0.08 * paint
    if rng.random() < 0.15:  # Haze and glare can all but hide the glass.
        glass = glass + min(rng.uniform(0.4, 1.2), 1) * (paint - glass)
    narrow = width - (rng.uniform(0.3, 0.5) if top > 2 else rng.uniform(0.5, 0.8))
    roof = slab(back, front, narrow, 0.25)
    cabin = slab(tail, screen, width - rng.uniform(0.2, 0.45), rng.uniform(0.25, 0.55))
    pen.fill(roof, glass, top, (cabin, 1))
    if rng.random() < 0.35:  # One pane mirrors the sky.
        pane = slab(*((front, screen - 0.1) if rng.random() < 0.6 else (tail, back)), narrow, 0.4)
        pen.fill(pane, glass + rng.uniform(10, 70) * sky, 1.2)
    for side in (0.5j, -0.5j):
        if rng.random() < 0.4:
            pen.line(front + side * narrow, screen - 0.15 + side * (width - 0.2), paint, 1.2)
        if rng.random() < 0.5:
            pen.line(screen - 0.5 + side * width, screen - 0.55 + side * (width + 0.2), paint, 1)
    cover = paint + sheen if rng.random() < 0.93 else _paint(rng)
    pen.fill(roof, cover, top)
    pen.fill(slab(back + 0.1, front - 0.1, narrow * 0.6, 0.5) + lit, cover + sheen * 0.4, top)
    if rng.random() < 0.22:
        pen.fill(slab(front - rng.uniform(0.5, 1.2), front - 0.2, narrow - 0.35), glass, top)
    if rng.random() < 0.25:
        for side in (0.45j * narrow, -0.45j * narrow):
            pen.line(back + side, front + side, cover * rng.uniform(0.5, 1.3), top)
    for _ in range(rng.integers(3) if rng.random() < 0.35 else 0):
        glint = rng.uniform(-half, half) * 0.8 + 0.4j * width * rng.uniform(-1, 1)
        pen.fill(slab(0, rng.uniform(0, 0.5), rng.uniform(0, 0.3), 1) + glint, paint + 130, 1)


def _bus(pen: Pen, body: Body, rng: Generator) -> None:
    half, paint = body.length / 2, _paint(rng, 0.3)
    hull = slab(-half, half, body.width - 0.1, 0.08)
    pen.fill(hull, paint * 0.8, 1.3, (hull, 0.2))
    pen.fill(hull * 0.99, grey(rng, 20, 80), 2.6, (hull * 0.99, 1.4))
    roof = paint if rng.random() < 0.5 else grey(rng, 170, 270)
    pen.fill(slab(-half + 0.1, half - rng.uniform(0.1, 0.6), body.width - 0.25, 0.08), roof, 3)
    for start in rng.uniform(-half + 0.5, half - 3, rng.integers(2, 7)):
        unit = slab(start, start + rng.uniform(0.5, 2.8), rng.uniform(0.5, 1.9), 0.15)
        pen.fill(unit + 0.1 * any_heading(rng), roof * rng.uniform(0.4, 0.9), 3)
        pen.fill(unit, roof * rng.uniform(0.7, 1.1) if rng.random() < 0.7 else _paint(rng), 3.1)
    if half > 8:
        pen.fill(slab(-2.4, -1, body.width - 0.2), grey(rng, 50, 170), 3)


def _truck(pen: Pen, body: Body, rng: Generator) -> None:
    half, paint, load = body.length / 2, _paint(rng, 0.5), _paint(rng, 0.5)
    back = half - rng.uniform(1.6, 4.5 if half > 8 else 2.4)
    pen.fill(slab(-half, half - 0.2, body.width - 0.5), grey(rng, 20, 60), 0.6)
    cab = slab(back, half, body.width - 0.25, 0.25)
    pen.fill(cab, paint * 0.85, 1.4, (cab, 0.3))
    pen.fill(slab(back, half - 0.2, body.width - 0.45, 0.25), grey(rng, 20, 80), 1.9)
    pen.fill(slab(back, half - rng.uniform(0.45, 0.9), body.width - 0.5, 0.2), paint, 2.4)
    end = back - rng.uniform(0.15, 1.3 if half > 7 else 0.6)
    box = slab(-half, end, body.width - 0.1)
    pen.fill(box, load * rng.uniform(0.5, 0.9), 3, (box, 0.9))
    pen.fill(box, load, 3)
    if rng.random() < 0.35:
        pen.fill(slab(-half + 0.2, end - 0.2, body.width - 0.5), grey(rng, 50, 170, 0.1), 3)
    if rng.random() < 0.4:
        for rib in np.arange(-half, end, rng.uniform(0.6, 2)):
            pen.line(rib - 0.45j * body.width, rib + 0.45j * body.width, load * 0.85, 3)


def _clutter(pen: Pen, body: Body, rng: Generator) -> None:
    half, paint = body.length / 2, _paint(rng)
    hull = slab(-half, half, body.width, rng.choice([0, 0, 0, 1]))
    pen.fill(hull, paint * rng.uniform(0.4, 0.9), body.height, (hull, 0))
    pen.fill(hull, paint, body.height)
    other, style = paint * rng.uniform(0.3, 1.4), rng.integers(5)
    if style == 0:
        pen.fill(hull * rng.uniform(0.6, 0.9), other, body.height)
    elif style == 1:
        pen.fill(slab(-half, half, body.width / 2) + 0.25j * body.width, other, body.height)
    elif style == 2:
        for fan in np.arange(-half + 0.7, half - 0.5, rng.uniform(1, 1.6)):
            pen.fill(slab(-0.4, 0.4, 0.8, 1) + fan, other * 0.5, body.height)
    elif style == 3 or body.length > 3.5:
        for rib in np.arange(-half, half, rng.uniform(0.3, 1.1)):
            pen.line(rib - 0.5j * body.width, rib + 0.5j * body.width, other, body.height)


def cut_outs(picture: Bytes, boxes: Floats) -> list[Body]:
    """A frame's vehicles, to be placed in drawn scenes."""
    is_inside = ((corners(boxes) > 0) & (corners(boxes) < picture.shape[:2])).all(axis=(1, 2))
    return [
        Body(box[2] * PIXEL - 0.1, box[3] * PIXEL - 0.1, 1.5, partial(_paste, picture, box))
        for box in boxes[is_inside]
    ]


def cut_or_drawn(bodies: Sequence[Body], rng: Generator, heavy: float) -> Body:
    """A drawn vehicle or, now and then, one of the cut-out `bodies` that is about as long."""
    drawn = any_vehicle(rng, heavy)
    if bodies and rng.random() < 0.25:
        for index in rng.integers(len(bodies), size=40):
            if abs(bodies[index].length / drawn.length - 1) < 0.25:
                return bodies[int(index)]
    return drawn


def _paste(picture: Bytes, box: Floats, pen: Pen, body: Body, rng: Generator) -> None:
    outline = pen.pixels(slab(-body.length / 2, body.length / 2, body.width, 0.3), body.height / 2)
    low = np.maximum(outline.min(axis=0).astype(int) - 3, 0)
    high = np.maximum(outline.max(axis=0).astype(int) + 4, 0)
    if not (target := pen.image[low[1] : high[1], low[0] : high[0]]).size:
        return
    turn = np.degrees(np.angle(pen.heading) - box[4])
    matrix = cv2.getRotationMatrix2D((box[1::-1] - 0.5).tolist(), -turn, 1)
    matrix[:, 2] += outline.mean(axis=0) - low - (box[1::-1] - 0.5)
    vehicle = cv2.warpAffine(picture, matrix, target.shape[1::-1], flags=cv2.INTER_CUBIC)
    cover = np.zeros(target.shape[:2], np.float32)
    cv2.fillConvexPoly(cover, ((outline - low) * 16).astype(np.int32), (1,), shift=4)
    lit = 255 * rng.uniform(0.8, 1.1) * (vehicle / 255) ** rng.lognormal(0, 0.25)
    target[:] = (target + cv2.blur(cover, (2, 2))[..., None] * (lit - target)).clip(0, 255)
