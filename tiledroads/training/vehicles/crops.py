"""Random crops of scenes, as other cameras would see them, with what the detector should say."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bools, Bytes, Floats
from tiledroads.kernels.boxes import within
from tiledroads.kernels.detector import CELL, RESOLUTION, encode
from tiledroads.training.vehicles.pen import PIXEL

CROP = 128
_CENTRES = CELL * (np.mgrid[: CROP // CELL, : CROP // CELL].transpose(1, 2, 0) + 0.5)
_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


@dataclass(frozen=True)
class Scene:
    image: Bytes
    """Normalised (row, column, band) colours at `PIXEL`."""
    boxes: Floats
    known: Bytes
    """1 where every vehicle is among the boxes."""

    @classmethod
    def of(cls, picture: Bytes, boxes: Floats, known: Bools | None = None) -> Self:
        rows, columns = picture.shape[:2]
        more = [(0, -rows % contrast.CELL), (0, -columns % contrast.CELL)]
        planes = np.pad(picture.transpose(2, 0, 1), [(0, 0), *more])
        image = contrast.normalise(planes, np.pad(np.ones((rows, columns), bool), more))
        known = np.ones((rows, columns), bool) if known is None else known
        return cls(image[:, :rows, :columns].transpose(1, 2, 0).copy(), boxes, known.view(np.uint8))


def random_crop(scene: Scene, rng: Generator) -> tuple[Floats, Floats, Floats, Floats]:
    """The image; and for each cell, how central it is, its box's code, and whether it counts."""
    scale = RESOLUTION / PIXEL * np.exp(rng.normal(0.02, 0.14))
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.8 else rng.integers(4) * np.pi / 2
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = scale * turn * [rng.choice([-1, 1]), 1]
    centre = rng.uniform(0.55 * CROP, np.subtract(scene.known.shape, 0.55 * CROP))
    if len(scene.boxes) and rng.random() < 0.4:
        lengths = scene.boxes[:, 2] ** 2  # Buses and lorries are rare, so they count for more.
        centre = rng.choice(scene.boxes, p=lengths / lengths.sum())[:2]
        centre = centre + rng.uniform(-0.5, 0.5, 2) * CROP
    corner = centre - linear @ [CROP / 2, CROP / 2]

    def warped(plane: Bytes, step: int, border: int) -> Floats:
        # OpenCV counts (column, row), with pixel centres on integers.
        offset = corner + step * linear.sum(axis=1) / 2 - 0.5
        matrix = np.column_stack([step * linear[::-1, ::-1], offset[::-1]])
        side = CROP // step
        result = cv2.warpAffine(plane, matrix, (side, side), flags=_WARP, borderValue=(border,) * 3)
        return result.astype(np.float32)

    boxes, back = scene.boxes[:, :5].copy(), np.linalg.inv(linear).T
    axes = np.column_stack([np.sin(boxes[:, 4]), np.cos(boxes[:, 4])]) @ back
    boxes[:, :2] = (boxes[:, :2] - corner) @ back
    boxes[:, 2:4] /= scale
    boxes[:, 4] = np.arctan2(*axes.T)
    heat, codes = targets(boxes[(np.abs(boxes[:, :2] - CROP / 2) < CROP / 2 + 16).all(axis=1)])
    image = _another_camera(warped(scene.image, 1, contrast.NEUTRAL), rng)
    return image, heat, codes, warped(scene.known, CELL, 0)


def targets(boxes: Floats) -> tuple[Floats, Floats]:
    """Heat is 1 in a vehicle's middle and 0 before its outline, so that neighbours stay apart."""
    boxes = np.concatenate([boxes, [(-CROP, -CROP, 1, 1, 0)]])
    down, right = (_CENTRES - boxes[:, None, None, :2]).transpose(3, 0, 1, 2)
    along, across = within(boxes[:, None, None], down, right)
    heats = (1.6 - 1.75 * np.sqrt((1.6 * along) ** 2 + across**2)).clip(0, 1)
    codes = encode(boxes[heats.argmax(axis=0)], _CENTRES).clip(-7.9, 7.9)
    return heats.max(axis=0).astype(np.float32), codes.transpose(2, 0, 1).astype(np.float32)


def _another_camera(image: Floats, rng: Generator) -> Floats:
    """Hue, saturation down to grey, band order, tone, focus and noise."""
    image = (image - contrast.NEUTRAL) / contrast.LEVELS_PER_SIGMA
    hue = cv2.Rodrigues(np.full(3, rng.normal(0, 0.15 if rng.random() < 0.7 else 1)))[0]
    colour = 0 if rng.random() < 0.12 else rng.lognormal(-0.1, 0.35)
    mix = (colour * hue + (1 - colour) / 3)[:, :: rng.choice([1, -1], p=[0.88, 0.12])]
    cast = rng.normal(0, 0.25) + rng.normal(0, 0.08, 3) * (colour > 0)
    image = np.asarray(
        cv2.transform(image, np.column_stack([mix * rng.lognormal(0.05, 0.3), cast]))
    )
    image += np.float32(rng.uniform(-0.3, 0.3)) * np.abs(image)
    if rng.random() < 0.2:  # Burnt-out highlights.
        image = np.minimum(image, np.float32(rng.uniform(0.9, 2)))
    if (focus := rng.random()) < 0.45:
        soft = np.asarray(cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1.2)), np.float32)
        image = soft if focus < 0.3 else image + np.float32(rng.random()) * (image - soft)
    if rng.random() < 0.35:
        grain = rng.standard_normal((CROP, CROP, 1), np.float32)
        image += np.float32(rng.uniform(0.02, 0.15)) * grain
    return np.asarray((image * contrast.LEVELS_PER_SIGMA + contrast.NEUTRAL).clip(0, 255))
