"""Roads and their look-alikes drawn onto crops: the kinds that the training sets lack.

Crops are in units of their local spread, at 1 m. Their labels are at 2 m: distances in metres,
the others from 0 to 1, and NaN where unknown.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.training.roads.examples import Label

Pixels = NDArray[np.float32]

_EARTH = np.array([0.6, 0.0, -0.6])
_GREEN = np.array([-0.2, 0.3, -0.1])


def draw_road(image: Pixels, labels: Pixels, rng: np.random.Generator) -> None:
    """A dirt track, a street or a divided motorway, with side roads and perhaps on a bridge."""
    side, kind = len(image), rng.random()
    is_track, is_motorway = kind < 0.4, kind > 0.72
    is_raised = not is_track and rng.random() < (0.9 if is_motorway else 0.35)
    lines = [_course(side, rng, bend=0.03 if is_track else 0.006)]
    if is_motorway:
        half_width, median = rng.uniform(4, 12), rng.uniform(1, 7)
    else:
        half_width, median = rng.uniform(1.3, 3.5) if is_track else rng.uniform(2, 8), 0
        lines += [_side_road(lines[0], rng) for _ in range(0 if is_raised else rng.integers(3))]
    if not is_track and rng.random() < 0.2:  # The widest roads have 50 m of paving.
        half_width, lines = rng.uniform(10, 17 if is_motorway else 25), lines[:1]
    apart = _distance_to(lines, side)
    if median:
        apart = np.abs(apart - np.float32(half_width + median))
    # How near each pixel is to a road that was there before, from 0 to 1.
    others = cv2.resize(np.nan_to_num(labels[Label.CENTRELINE], nan=25), (side, side))
    crossing = _ribbon(others, rng.uniform(9, 20), 3)
    surface = _ribbon(apart, half_width, 1.3)
    if is_track:
        ragged = apart + 0.6 * _blotches(side, 6, rng)
        tone = rng.uniform(0.3, 1.8) + rng.uniform(0, 1.1) * _EARTH
        opacity = np.clip(rng.uniform(0.6, 0.9) + 0.15 * _blotches(side, 16, rng), 0.3, 1)
        _paint(image, _ribbon(ragged, half_width, 2) * opacity * (others > 3), tone, rng)
    else:
        # A new road has no verges, markings or traffic. A wide, dark band with none is a river.
        brightness = rng.uniform(-2.2, 1.6)
        wear = float(rng.random() < 0.65 or (half_width > 9 and brightness < -1.2))
        verge = _ribbon(apart, half_width + rng.uniform(0.5, 4), 1.5) * rng.uniform(0, 0.9) * wear
        verge *= (1 - crossing) if is_raised else np.clip(others / 2 - 2, 0, 1)
        _paint(image, verge, rng.normal(0.5, 0.7) + rng.uniform(0, 0.4) * _EARTH, rng)
        cover = surface * (1 - wear * rng.uniform(0, 0.15))
        if is_raised:
            _draw_bridge(image, _ribbon(apart, half_width + 0.9, 1) * crossing, rng)
        elif wear:  # Its paving fades into that of the roads that it meets.
            cover *= np.clip(others / 8, 0.3, 1)
        _paint(image, cover, brightness + rng.normal(-0.1, 0.3) * _EARTH, rng)
        lanes = np.cos(apart * np.float32(2 * np.pi / 3.6)) * rng.uniform(0, 0.15)
        image += cv2.merge([cover * wear * (lanes + _traffic(side, rng))] * 3)

    apart, surface, others = (
        np.asarray(cv2.resize(plane, labels.shape[1:]), np.float32)
        for plane in (apart, surface, others)
    )
    nearest = apart < others
    labels[Label.MOTORWAY][nearest], labels[Label.UNPAVED][nearest] = is_motorway, is_track
    labels[Label.SURFACE][surface > 0.5] = 1
    labels[Label.TAUGHT][apart < 8] = np.nan
    if is_raised:
        earlier = np.where(labels[Label.DECK] > 0.5, labels[Label.UPPER], np.nan)
        labels[Label.UPPER] = np.fmin(earlier, apart)
        labels[Label.DECK][(apart < half_width + 2) & (others < 10)] = 1
    np.minimum(labels[Label.CENTRELINE], apart, out=labels[Label.CENTRELINE])


def _draw_bridge(image: Pixels, deck: Pixels, rng: np.random.Generator) -> None:
    """A deck's shadow, and the deck itself, whose rim is left showing as its parapets."""
    shadow = np.roll(deck, np.rint(rng.normal(0, 3.5, 2)).astype(int), (0, 1))
    _paint(image, shadow * rng.uniform(0.5, 0.95), np.full(3, rng.uniform(-3, -1.5)), rng)
    _paint(image, deck, np.full(3, rng.uniform(0.5, 2.5)), rng)


def draw_field(image: Pixels, labels: Pixels, rng: np.random.Generator) -> None:
    """Plain or furrowed fields, or water, in place of the ground that has no roads."""
    side, distance = len(image), labels[Label.CENTRELINE]
    free = cv2.resize(np.nan_to_num(distance), (side, side)) - np.float32(rng.uniform(6, 14))
    rows, columns = np.indices((side, side), np.float32) - side / 2
    angle = rng.uniform(0, np.pi)
    for _ in range(rng.integers(1, 4)):
        angle += np.pi / 2 * rng.integers(2) + rng.normal(0, 0.1)
        across = rows * np.float32(np.cos(angle)) + columns * np.float32(np.sin(angle))
        inside = _ribbon(np.abs(across - rng.uniform(-110, 110)), rng.uniform(32, 80), 1.5)
        inside *= np.clip(free / 2, 0, 1)
        tone = rng.normal(0, 0.9) + rng.normal(0, 0.4) * _EARTH + rng.uniform(0, 1) * _GREEN
        _paint(image, inside * rng.uniform(0.75, 1), tone, rng)
        furrows = np.sin(across * rng.uniform(0.4, 2)) * max(rng.normal(0, 0.15), 0)
        image += cv2.merge([inside * furrows] * 3)


def draw_hedge(image: Pixels, labels: Pixels, rng: np.random.Generator) -> None:
    """A row of trees or a winding stream, which roads pass over."""
    side, distance = len(image), labels[Label.CENTRELINE]
    is_stream = rng.random() < 0.4
    apart = _distance_to([_course(side, rng, bend=0.12 if is_stream else 0.003)], side)
    apart += rng.uniform(1, 2.5) * _blotches(side, 25 if is_stream else 6, rng)
    cover = _ribbon(apart, rng.uniform(2, 7), 1.5)
    cover *= cv2.resize(np.clip(np.nan_to_num(distance) / 2 - 2, 0, 1), (side, side))
    _paint(image, cover, rng.uniform(-2, -0.5) + rng.uniform(0.3, 1.5) * _GREEN, rng)
    if not is_stream:
        image += cv2.merge([cover * _blotches(side, 3, rng) * rng.uniform(0.2, 0.5)] * 3)


def _course(side: int, rng: np.random.Generator, bend: float) -> NDArray[np.float64]:
    """A smooth line right across the crop, in steps of 8 m."""
    turns = np.convolve(rng.normal(0, 2 * bend, 69), np.ones(6) / 3, "valid")
    angles = rng.uniform(0, 2 * np.pi) + np.cumsum(turns + rng.normal(0, bend / 2 + 0.01))
    line = np.cumsum(8 * np.column_stack([np.cos(angles), np.sin(angles)]), axis=0)
    return np.asarray(line - line[32] + rng.uniform(0.1, 0.9, 2) * side)


def _side_road(line: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    at = rng.integers(22, 42)
    along = line[at + 1] - line[at]
    angles = np.arctan2(*along[::-1]) + rng.choice([-1, 1]) * rng.normal(np.pi / 2, 0.3)
    angles = angles + rng.normal(0, 0.03) * np.arange(rng.integers(6, 30))
    steps = 8 * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(line[at] + np.cumsum(steps, axis=0) - steps[0])


def _distance_to(lines: list[NDArray[np.float64]], side: int) -> Pixels:
    margin = 24
    canvas = np.ones((side + 2 * margin,) * 2, np.uint8)
    points = [np.rint(16 * (line + margin)).astype(np.int32) for line in lines]
    cv2.polylines(canvas, points, False, (0,), shift=4)
    apart = cv2.distanceTransform(canvas, cv2.DIST_L2, cv2.DIST_MASK_5).clip(0, 100)
    return np.asarray(cv2.blur(apart, (3, 3))[margin:-margin, margin:-margin], np.float32)


def _ribbon(apart: Pixels, half_width: float, softness: float) -> Pixels:
    return np.clip((half_width - apart) / softness + 0.5, 0, 1)


def _blotches(side: int, size: int, rng: np.random.Generator) -> Pixels:
    coarse = rng.standard_normal((side // size + 1,) * 2, np.float32)
    return np.asarray(cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)


def _traffic(side: int, rng: np.random.Generator) -> Pixels:
    cars = np.zeros((side, side), np.float32)
    count = int(rng.uniform(0, 16) ** 2)
    cars[*rng.integers(side, size=(2, count))] = rng.normal(10, 10, count)
    return np.asarray(cv2.blur(cars, (3, 3)), np.float32)


def _paint(
    image: Pixels, cover: Pixels, tone: NDArray[np.float64], rng: np.random.Generator
) -> None:
    side = len(image)
    fine, coarse = np.maximum(rng.uniform(-0.03, [0.12, 0.18]), 0).tolist()
    grain = fine * _blotches(side, rng.choice([1, 2]), rng) + coarse * _blotches(side, 20, rng)
    paint = cv2.merge([grain + band for band in tone.tolist()])
    image += (paint - image) * cv2.merge([cover] * 3)
