"""Whole drawn scenes: streets and traffic over real ground, under trees and shadows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.training.vehicles import ground
from tiledroads.training.vehicles.bodies import Body, any_clutter, any_vehicle
from tiledroads.training.vehicles.pen import PIXEL, Pen, any_heading, grey, noise, slab

SIDE = 640
_METRES = SIDE * PIXEL

Maker = Callable[[Generator, float], Body]


def draw_scene(
    rng: Generator, backdrops: Sequence[Bytes], vehicle: Maker = any_vehicle
) -> tuple[Bytes, Floats]:
    """A (row, column, band) picture at `PIXEL`, and its vehicles as `kernels.boxes` has them.

    `backdrops` are pictures that show no vehicles.
    """
    pen = Pen(_backdrop(rng, backdrops), any_heading(rng) * 0.55 * rng.random() ** 2)
    before = pen.image.copy()
    taken = replace(pen, image=np.zeros((SIDE, SIDE), np.uint8), lean=0)
    rows: list[ground.Row] = []
    for lay, most in ((ground.building, 5), (ground.car_park, 2), (ground.street, 3)):
        for _ in range(rng.integers(lay is ground.street, most + 1)):
            rows += lay(pen.at(_anywhere(rng), any_heading(rng)), rng)
    yard = (
        ground.depot(pen.at(_anywhere(rng), any_heading(rng)), rng) if rng.random() < 0.2 else None
    )
    _weather(pen.image, before, _backdrop(rng, backdrops), rng)

    wanted = list(_traffic(yard, vehicle, rng, heavy=1)) if yard else []
    wanted += [spot for row in rows[::-1] for spot in _traffic(row, vehicle, rng)]
    wanted += [(pen.at(_anywhere(rng), any_heading(rng)), vehicle(rng, 0.02)) for _ in range(12)]
    vehicles = [spot for spot in wanted if _claim(taken, *spot)]
    wanted = [(pen.at(_anywhere(rng), any_heading(rng)), any_clutter(rng)) for _ in range(45)]
    solids = vehicles + [spot for spot in wanted if _claim(taken, *spot)]
    _cast_shadows(pen, solids, rng)
    for place, body in solids:
        body.draw(place, body, rng)
    hidden = _overhang(pen, _backdrop(rng, backdrops), rng)

    boxes = []
    for place, body in vehicles:
        column, row = place.pixels(np.zeros(1, complex), body.height / 2)[0] + 0.5
        if not hidden[int(np.clip(row, 0, SIDE - 1)), int(np.clip(column, 0, SIDE - 1))]:
            size = (body.length + 0.1) / PIXEL, (body.width + 0.1) / PIXEL
            boxes.append((row, column, *size, np.angle(place.heading)))
    image = cv2.GaussianBlur(pen.image, (5, 5), rng.uniform(0.45, 0.9))
    return _photographed(np.asarray(image, np.uint8), rng), np.reshape(boxes, (-1, 5))


def _photographed(image: Bytes, rng: Generator) -> Bytes:
    """With crushed or hazy blacks, and often at coarser pixels, sharpened and compressed."""
    black = rng.uniform(0, 45) if rng.random() < 0.4 else -rng.uniform(0, 60)
    tones = (np.arange(256) - black) * 255 / (rng.uniform(215, 270) - black)
    image = np.asarray(cv2.LUT(image, tones.clip(0, 255).astype(np.uint8)), np.uint8)
    if rng.random() < 0.5:
        return image
    side = round(_METRES / rng.uniform(0.18, 0.34))
    coarse = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    coarse = cv2.GaussianBlur(coarse, (5, 5), rng.uniform(0.2, 1))
    sharpening = rng.uniform(0, 1)
    coarse = cv2.addWeighted(coarse, 1 + sharpening, cv2.blur(coarse, (5, 5)), -sharpening, 0)
    grainy = (coarse + rng.normal(0, rng.uniform(0, 5), (side, side, 1))).clip(0, 255)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))]
    stored = cv2.imdecode(cv2.imencode(".jpg", grainy.astype(np.uint8), quality)[1], 1)
    assert stored is not None
    return np.asarray(cv2.resize(stored, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC), np.uint8)


def _anywhere(rng: Generator) -> complex:
    return complex(*rng.uniform(0, _METRES, 2))


def _backdrop(rng: Generator, backdrops: Sequence[Bytes]) -> Bytes:
    picture = backdrops[int(rng.integers(len(backdrops)))]
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(1.1, 2.6))
    matrix[:, 2] = rng.uniform(0, 2 * max(picture.shape), 2)
    turned = cv2.warpAffine(picture, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
    return np.asarray(turned, np.uint8)


def _weather(image: Bytes, before: Bytes, texture: Bytes, rng: Generator) -> None:
    """Whatever was painted gets grain and blotches."""
    wear = rng.uniform(0, 0.002) * (texture[..., 1] - np.float32(texture.mean()))
    for grain in (0.2, 1, 8):
        wear += rng.uniform(0, 0.04) * noise(rng, SIDE, grain)
    _shade(image, 1 + (wear * (image[..., 1] != before[..., 1]))[..., None])


def _shade(image: Bytes, factor: Floats) -> None:
    image[:] = (image * factor).clip(0, 255)


def _traffic(
    row: ground.Row, vehicle: Maker, rng: Generator, heavy: float = 0
) -> Iterator[tuple[Pen, Body]]:
    """Vehicles along a row. `heavy` is the share of buses and lorries, if they park across it."""
    pen, length, is_across = row
    fullness, gap = rng.choice([0.1, 0.3, 0.6, 0.95]), rng.uniform(0.3, 3)
    if is_across and rng.random() < 0.4:
        fullness = 0.95
    bay = 3.6 if heavy else rng.choice([2.5, rng.uniform(2.2, 2.9)])
    slant = 1j * np.exp(1j * rng.choice([0, 0, 0, 0.5, 0.75])) if is_across else 1
    reached = 0.0
    while reached < length:
        body = vehicle(rng, heavy if is_across else 0.1)
        room = bay / slant.imag if is_across else body.length + gap * rng.uniform(0.7, 1.3)
        if rng.random() < fullness:
            turn = slant * rng.choice([1, -1]) * np.exp(1j * rng.normal(0, 0.03))
            yield pen.at(reached + room / 2 + 1j * rng.normal(0, 0.25), turn), body
        reached += room


def _claim(taken: Pen, place: Pen, body: Body) -> bool:
    """Whether the ground was free."""
    pen = taken.at(place.origin, place.heading)
    outline = slab(-body.length / 2, body.length / 2, body.width, 0.3)
    probes = pen.pixels(np.concatenate([outline, outline / 2, [0]])).astype(int)
    probes = probes[((probes >= 0) & (probes < SIDE)).all(axis=1)]
    if not len(probes) or pen.image[probes[:, 1], probes[:, 0]].any():
        return False
    pen.fill(outline, 1)
    return True


def _cast_shadows(pen: Pen, solids: list[tuple[Pen, Body]], rng: Generator) -> None:
    sun = any_heading(rng) * rng.uniform(0.1, 1.3) ** 2
    cast, under = (Pen(np.zeros((SIDE, SIDE), np.uint8), lean) for lean in (sun, 0))
    for place, body in solids:
        outline = slab(-body.length / 2, body.length / 2, body.width, 0.25)
        top = outline * (0.7 if body.height < 2 else 1)
        cast.at(place.origin, place.heading).fill(top, 255, body.height, (outline, 0.3))
        under.at(place.origin, place.heading).fill(outline, 255)
    for _ in range(rng.integers(20)):  # Of lamp posts.
        cast.at(_anywhere(rng)).fill(slab(0, 0.2, 0.2), 255, 8, (slab(0, 0.2, 0.2), 0))
    depth = rng.uniform(0.3, 0.95) if rng.random() < 0.72 else 0
    _darken(pen.image, cast.image, depth, rng.uniform(0.5, 1.2))
    _darken(pen.image, under.image, rng.uniform(0.1, 0.7), rng.uniform(1, 3))


def _darken(image: Bytes, mask: Bytes, depth: float, blur: float) -> None:
    soft = cv2.GaussianBlur(mask, (0, 0), blur)
    light = cv2.merge([255 - cv2.convertScaleAbs(soft, alpha=depth * k) for k in (1.05, 1, 0.88)])
    cv2.multiply(image, light, image, 1 / 255)


def _overhang(pen: Pen, texture: Bytes, rng: Generator) -> Bytes:
    """Wires, trees, and the shadows of trees and buildings. Returns where the trees are."""
    for _ in range(rng.integers(4)):
        pen.line(_anywhere(rng), _anywhere(rng), grey(rng, 40, 220))
    ragged = noise(rng, SIDE, 7) + 0.35 * noise(rng, SIDE, 1.2) + 0.25 * noise(rng, SIDE, 0.35)
    crowns = np.asarray(255 * (ragged > rng.uniform(1.1, 3)), np.uint8)
    shade = Pen(np.roll(crowns, rng.integers(-25, 25, 2).tolist(), (0, 1)))
    for _ in range(rng.integers(4)):
        block = slab(0, rng.uniform(4, 50), rng.uniform(2, 25))
        shade.at(_anywhere(rng), any_heading(rng)).fill(block, 255)
    _darken(pen.image, shade.image, rng.uniform(0.3, 0.75), rng.uniform(0.7, 2))
    leaves = 0.6 + texture[..., 1] / np.float32(300) + 0.2 * noise(rng, SIDE, 0.5)
    green = grey(rng, 50, 130, 0.1) * [0.8, 1, 0.6]
    pen.image[crowns > 0] = (leaves[crowns > 0, None] * green).clip(0, 255)
    return crowns
