"""Random training crops: other headings, scales, cameras and tree cover than the scenes have."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Bytes
from tiledroads.kernels.contrast import LEVELS_PER_SIGMA, NEUTRAL
from tiledroads.training.roads.drawn import Pixels, draw_field, draw_hedge, draw_road
from tiledroads.training.roads.examples import STEPS_PER_PIXEL, UNKNOWN, YES, Example, Label

CROP = 256


def random_crop(example: Example, rng: np.random.Generator) -> tuple[Bytes, Pixels]:
    """A (row, column, band) crop at 1 m, and its (label, row, column) labels at 2 m.

    Distances are in metres, other labels run from 0 to 1, and what is unknown is NaN.
    """
    is_small = max(example.distance.shape) < CROP / 2
    image, labels = _cut_out(example, rng, mirrored=is_small and rng.random() < 0.8)
    seen = (image != NEUTRAL).any(axis=2)
    seen = cv2.morphologyEx(seen.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3))).view(bool)
    if rng.random() < (0.5 if is_small else 0.15):
        seen &= _between_gaps(rng)
    image = (image.astype(np.float32) - NEUTRAL) / LEVELS_PER_SIGMA
    if rng.random() < 0.2:
        _resurface(image, labels[Label.CENTRELINE], rng)
        labels[Label.UNPAVED] = np.nan
    for draw, chance in ((draw_field, 0.09), (draw_hedge, 0.1), (draw_road, 0.18)):
        if rng.random() < chance and not is_small:
            draw(image, labels, rng)
    if rng.random() < 0.3:
        _occlude(image, labels[Label.CENTRELINE], rng)
    image = _degrade(_recolour(image, rng), rng)
    colours = np.clip(image * LEVELS_PER_SIGMA + (NEUTRAL + 0.5), 0, 255).astype(np.uint8)
    colours[~seen], labels[:, ~seen[::2, ::2]] = NEUTRAL, np.nan
    return colours, labels


def _cut_out(example: Example, rng: np.random.Generator, *, mirrored: bool) -> tuple[Any, Pixels]:
    """A turned and scaled square. A small example can fill it with its mirror images."""
    border = cv2.BORDER_REFLECT if mirrored else cv2.BORDER_CONSTANT

    def warped(plane: Bytes, matrix: Any, side: int, fill: int, method: int) -> Any:
        flags = method | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, matrix, (side, side), None, flags, border, (fill,) * 3)

    for _ in range(3):  # Crops of no-data teach nothing, and those without roads little.
        scale = float(np.exp(rng.normal(0, 0.22) - 0.5 * (rng.random() < 0.07)))  # Some are wide.
        to_scene = _placement(example.distance.shape, scale, rng)
        half = to_scene @ np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])
        steps = warped(example.distance, half, CROP // 2, UNKNOWN, cv2.INTER_LINEAR)
        if (steps == UNKNOWN).mean() < 0.5 and (steps.min() < 16 or rng.random() < 0.4):
            break
    # Beside no-data, interpolation has blended the distance with the code for unknown.
    steps[cv2.dilate(steps, np.ones((3, 3), np.uint8)) > YES] = UNKNOWN
    others = [warped(p, half, CROP // 2, UNKNOWN, cv2.INTER_NEAREST) for p in example.labels[1:]]
    coded = np.stack([steps, *others])
    labels = coded / np.float32(YES)
    labels[[Label.CENTRELINE, Label.UPPER]] *= YES / (STEPS_PER_PIXEL * scale)
    labels[coded > YES] = np.nan
    return warped(example.image, to_scene, CROP, NEUTRAL, cv2.INTER_LINEAR), labels


def _between_gaps(rng: np.random.Generator) -> Bools:
    """What is left between strips of no-data, so that roads are learnt right up to an edge."""
    rows, columns = np.indices((CROP, CROP), np.float32)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.3 else 0.0
    seen = np.ones((CROP, CROP), bool)
    for turn in (angle, angle + np.pi / 2):
        across = rows * np.float32(np.cos(turn)) + columns * np.float32(np.sin(turn))
        width = rng.uniform(50, 160)
        seen &= (across + rng.uniform(0, 300)) % (width + rng.uniform(10, 90)) < width
    return seen


def _placement(
    shape: tuple[int, ...], scale: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """An affine map from crop to scene. Some keep the axes, as many street grids do."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.7 else rng.integers(4) * np.pi / 2
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]]) * [rng.choice([-1, 1]), 1]
    size = np.array(shape[::-1])
    margin = np.minimum(size / 2, 0.4 * CROP)
    centre = rng.uniform(margin, size - margin)
    return np.column_stack([linear, centre - linear @ [CROP / 2, CROP / 2]])


def _resurface(image: Pixels, distance: NDArray[np.float64], rng: np.random.Generator) -> None:
    """Turn the roads to sand, red earth, concrete or fresh asphalt.

    Whatever shares their colour turns with them, or the paint would give the labels away.
    """
    surface = image[::2, ::2][distance < 2]
    if len(surface) < 20:
        return
    apart = cv2.transform(image, np.column_stack([np.eye(3), -np.median(surface, axis=0)]))
    squared = cv2.transform(apart * apart, np.array([[1.0, 1.0, 1.0]]))
    likeness = cv2.blur(np.exp(squared * np.float32(-1 / rng.uniform(0.5, 2))), (3, 3))
    change = rng.normal(0, 0.8) + rng.uniform(0, 0.9) * np.array([1, rng.uniform(-0.3, 0.5), -0.8])
    image += cv2.merge([likeness * np.float32(band) for band in change])


def _occlude(image: Pixels, distance: NDArray[np.float64], rng: np.random.Generator) -> None:
    """Lay shadows, and dark ground from elsewhere in the crop, over the roads."""
    on_road, off_road = np.argwhere(distance < 4) * 2, np.argwhere(distance > 14) * 2
    if not len(on_road) or not len(off_road):
        return
    for _ in range(rng.integers(2, 8)):
        axes = rng.integers(4, 13, 2).tolist()
        centre = (rng.choice(on_road) + rng.integers(-4, 5, 2))[::-1].tolist()
        blob = np.zeros((CROP, CROP), np.uint8)
        cv2.ellipse(blob, centre, axes, rng.uniform(0, 180), 0, 360, (1,), -1)
        rows, columns = np.nonzero(blob)
        if rng.random() < 0.35:
            image[rows, columns] = image[rows, columns] * 0.3 - rng.uniform(0.8, 1.6)
            continue
        choices = rng.choice(off_road, 3)
        row, column = choices[image[choices[:, 0], choices[:, 1]].sum(axis=1).argmin()]
        source = (rows + row - centre[1]) % CROP, (columns + column - centre[0]) % CROP
        image[rows, columns] = image[source]


def _recolour(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Another camera or land: saturation down to grey, hue, band order, balance and tone."""
    saturation = 0.0 if rng.random() < 0.12 else np.exp(rng.normal(0, 0.35))
    mix = saturation * np.eye(3) + (1 - saturation) / 3
    offset = np.full(3, rng.normal(0, 0.2))
    if saturation:
        mix = mix + rng.normal(0, 0.035, (3, 3))
        offset += rng.normal(0, 0.06, 3)
    if rng.random() < 0.25:
        turn = rng.normal(0, 1.0) * np.full(3, 3**-0.5)
        mix = cv2.Rodrigues(turn)[0] @ mix
    if rng.random() < 0.2:
        mix = mix[::-1]
    if rng.random() < 0.04:  # Light and dark change places, and hues stay.
        mix = mix - 2 * mix.mean(axis=0)
    matrix = np.column_stack([mix * np.exp(rng.normal(0, 0.2)), offset])
    image = np.asarray(cv2.transform(image, matrix), np.float32)
    image += np.float32(rng.uniform(-0.2, 0.2)) * np.abs(image)
    return image


def _degrade(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Coarser pixels (to 5 m), sharpening or sensor noise."""
    chance = rng.random()
    if chance < 0.15:
        side = int(CROP / np.exp(rng.uniform(0.2, 1.6)))
        coarse = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
        return np.asarray(cv2.resize(coarse, (CROP, CROP)), np.float32)
    if chance < 0.3:
        blurred = np.asarray(cv2.blur(image, (3, 3)), np.float32)
        return image + np.float32(rng.uniform(0.3, 1.2)) * (image - blurred)
    if chance < 0.4:
        noise = rng.standard_normal((CROP, CROP, 1), np.float32)
        return image + np.float32(rng.uniform(0.03, 0.2)) * noise
    return image
