"""Making an incomplete, slightly misplaced road layer safe to learn from."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.special import expit

from tiledroads.kernels.arrays import Floats, Ints, round_up
from tiledroads.kernels.shape_model import STRIDE, ShapeModel
from tiledroads.training.examples import STEPS_PER_PIXEL, UNKNOWN, Example

MOST_SHIFT = 10
SUSPECTED = 0.3
"""Where the model sees this much road and the layer has none, neither is believed."""
_NEAR_LINE = 8
_GLOBAL_WEIGHT = 1.0


def road_probability(model: ShapeModel, example: Example) -> Floats:
    rows, columns = example.distance.shape
    padding = [(0, round_up(side, STRIDE) - side) for side in (rows, columns)]
    image = np.pad(example.image, [*padding, (0, 0)], mode="edge").transpose(2, 0, 1)
    doubled = cv2.resize(expit(model.logits(image, (0, 0))), None, fx=2, fy=2)
    return np.asarray(doubled[:rows, :columns], np.float32)


def offsets(examples: list[Example], probabilities: list[Floats]) -> list[Ints]:
    """The (row, column) shift that lays each example's lines on the roads that the model sees.

    One road fixes no shift along itself, so each example leans on the agreement of all.
    """
    agreements = []
    for example, probability in zip(examples, probabilities, strict=True):
        line = (example.distance < STEPS_PER_PIXEL).astype(np.float32)
        padded = np.pad(cv2.GaussianBlur(probability, (0, 0), 1.5), MOST_SHIFT)
        agreements.append(cv2.matchTemplate(padded, line, cv2.TM_CCORR))
    distance = np.hypot(*np.mgrid[-MOST_SHIFT : MOST_SHIFT + 1, -MOST_SHIFT : MOST_SHIFT + 1])
    overall = _GLOBAL_WEIGHT * np.mean(agreements, axis=0)
    # Of shifts that are nearly as good, take the least.
    scores = [
        (agreement + overall) * (1 - 0.01 * distance) - 1e-3 * distance for agreement in agreements
    ]
    return [np.subtract(divmod(int(s.argmax()), len(distance)), MOST_SHIFT) for s in scores]


def without_suspected_roads(example: Example, probability: Floats) -> Example:
    """Leave out what may be an unmapped road, which must not be learnt as background."""
    far = example.distance > _NEAR_LINE * STEPS_PER_PIXEL
    suspected = ((probability > SUSPECTED) & far).view(np.uint8)
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    unsure = (cv2.dilate(suspected, disk) > 0) & (example.distance > 4 * STEPS_PER_PIXEL)
    return replace(example, distance=np.where(unsure, np.uint8(UNKNOWN), example.distance))
