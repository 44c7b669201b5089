"""Imagery with its labels, as the arrays that training draws its crops from."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bytes, Floats, trim
from tiledroads.kernels.contrast import NEUTRAL

UNKNOWN = 255
"""The label of a pixel that nothing is known of. It teaches nothing."""
YES = 200
STEPS_PER_PIXEL = 8
"""Of a label that is a distance."""
FARTHEST = 25
"""Pixels, beyond which a distance is not measured."""


class Label(IntEnum):
    """The planes of labels. Two are distances, and the others run from 0 to YES."""

    CENTRELINE = 0
    """The distance to a road's centreline."""
    SURFACE = 1
    DECK = 2
    """A bridge's surface, where it passes over another road."""
    UPPER = 3
    """The distance to the centreline of the road on a deck."""
    MOTORWAY = 4
    UNPAVED = 5
    TAUGHT = 6
    """A teacher's probability of the centreline. A model gives all the planes before this one."""


@dataclass(frozen=True)
class Example:
    image: Bytes
    """Normalised (row, column, band) colours."""
    labels: Bytes
    """(label, row, column)."""

    @classmethod
    def of_centrelines(cls, image: Bytes, distance: Bytes) -> Self:
        """Centrelines say of the surface only that it is under them, and not far from them."""
        labels = np.full((len(Label), *distance.shape), UNKNOWN, np.uint8)
        labels[Label.CENTRELINE] = distance
        labels[Label.SURFACE][distance < 1.5 * STEPS_PER_PIXEL] = YES
        labels[Label.SURFACE][(distance > 16 * STEPS_PER_PIXEL) & (distance != UNKNOWN)] = 0
        return cls(image, labels)

    @property
    def distance(self) -> Bytes:
        return np.asarray(self.labels[Label.CENTRELINE])

    @property
    def area(self) -> int:
        """Pixels that are known to be road, or known not to be."""
        return int(np.count_nonzero(self.distance != UNKNOWN))

    def save(self, path: Path) -> None:
        """Write a small .npz file, which needs no GIS library to read."""
        full_colour = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
        quality = cv2.IMWRITE_JPEG_QUALITY, 97 if self.distance.size < 150_000 else 86
        image = cv2.imencode(".jpg", self.image, (*quality, *full_colour))[1]
        np.savez_compressed(path, image=image, labels=self.labels)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            example = cls(np.asarray(cv2.imdecode(file["image"], cv2.IMREAD_COLOR)), file["labels"])
        example.image[example.distance == UNKNOWN] = NEUTRAL  # Compression smeared it.
        return example


def distance_to(lines: Iterable[Floats], shape: tuple[int, ...]) -> Bytes:
    """The distance of each pixel to lines of (row, column) positions, in steps.

    They are drawn at twice the resolution, so that a line is placed to a quarter of a pixel.
    """
    sixteenths = [np.rint(16 * (2 * (line + FARTHEST) - 0.5))[:, ::-1] for line in lines]
    rows, columns = shape[0] + 2 * FARTHEST, shape[1] + 2 * FARTHEST
    canvas = np.ones((2 * rows, 2 * columns), np.uint8)
    cv2.polylines(canvas, [line.astype(np.int32) for line in sixteenths], False, (0,), shift=4)
    fine = cv2.distanceTransform(canvas, cv2.DIST_L2, cv2.DIST_MASK_5).clip(0, 2 * FARTHEST)
    pixels = cv2.resize(fine, (columns, rows), interpolation=cv2.INTER_AREA) / 2
    return np.asarray(np.rint(STEPS_PER_PIXEL * trim(pixels, FARTHEST)), np.uint8)
