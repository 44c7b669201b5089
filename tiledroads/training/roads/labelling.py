"""Labels for the user's imagery: from a teacher, or from an incomplete and misplaced road layer."""

import cv2
import numpy as np
from scipy.special import expit

from tiledroads.kernels import thinning
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints, round_up
from tiledroads.kernels.contrast import NEUTRAL
from tiledroads.kernels.shape_model import STRIDE, Prediction, ShapeModel, surface_of
from tiledroads.training.roads.examples import (
    FARTHEST,
    STEPS_PER_PIXEL,
    UNKNOWN,
    YES,
    Example,
    Label,
)

MOST_SHIFT = 10
"""Pixels by which a layer may be moved."""
SUSPECTED = 0.3
"""Where a model sees this much road and no line is drawn, neither is believed."""
_NEAR_LINE = 8
_PROBABILITY = expit((np.arange(256, dtype=np.float32) - 128) / 16)


def predicted(model: ShapeModel, image: Bytes) -> Prediction:
    """What a model makes of a normalised (row, column, band) image of any size."""
    padding = [(0, round_up(side, STRIDE) - side) for side in image.shape[:2]]
    padded = np.pad(image, [*padding, (0, 0)], constant_values=NEUTRAL)
    # With a margin of the model's halo, it pads the image no further than it must.
    return model.predict(padded.transpose(2, 0, 1), (0, 0), model.halo)


def from_teacher(prediction: Prediction, shape: tuple[int, ...]) -> Bytes:
    """The distance to the middle of the roads that a model sees."""
    road = _enlarged(expit(prediction.logit), 2, shape)
    is_crest = road >= 0.75 * cv2.dilate(road, np.ones((9, 9)))
    ridge = thinning.ridge(((road > 0.5) & is_crest).view(np.uint8))
    return _distance_to(ridge)


def offsets(squares: list[tuple[Bytes, Prediction]]) -> list[Ints]:
    """The (row, column) shift that lays each square's lines on the roads that a model sees there.

    Lines are given as their distances. One road fixes no shift along itself, so each square leans
    on the agreement of all.
    """
    agreements = []
    for distance, prediction in squares:
        road = cv2.GaussianBlur(_enlarged(expit(prediction.logit), 2, distance.shape), (0, 0), 1.5)
        line = (distance < STEPS_PER_PIXEL).astype(np.float32)
        agreements.append(cv2.matchTemplate(np.pad(road, MOST_SHIFT), line, cv2.TM_CCORR))
    length = np.hypot(*np.mgrid[-MOST_SHIFT : MOST_SHIFT + 1, -MOST_SHIFT : MOST_SHIFT + 1])
    overall = np.mean(agreements, axis=0)
    # Of shifts that are nearly as good, take the least.
    scores = [(own + overall) * (1 - 0.01 * length) - 1e-3 * length for own in agreements]
    return [np.subtract(divmod(int(s.argmax()), len(length)), MOST_SHIFT) for s in scores]


def without_suspected_roads(distance: Bytes, prediction: Prediction) -> Bytes:
    """Make unknown what may be an unmapped road, which must not be learnt as background."""
    road = _enlarged(expit(prediction.logit), 2, distance.shape)
    suspected = ((road > SUSPECTED) & (distance > _NEAR_LINE * STEPS_PER_PIXEL)).view(np.uint8)
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    unsure = (cv2.dilate(suspected, disk) > 0) & (distance > 4 * STEPS_PER_PIXEL)
    return np.where(unsure, np.uint8(UNKNOWN), distance)


def with_no_road(distance: Bytes, is_no_road: Bools) -> Bytes:
    return np.where(is_no_road, np.uint8(FARTHEST * STEPS_PER_PIXEL), distance)


def with_details(example: Example, prediction: Prediction) -> Example:
    """Fill the labels that centrelines leave unknown from a model, so that none is unlearnt."""
    assert prediction.details is not None
    shape, labels = example.distance.shape, example.labels
    taught = [_enlarged(_PROBABILITY[surface_of(prediction.details)], 2, shape)]
    taught += [_enlarged(_PROBABILITY[plane], 4, shape) for plane in prediction.details[4:]]
    for label, share in zip(list(Label)[1 : Label.TAUGHT], taught, strict=True):
        # The loss turns a distance into a share again.
        coded = STEPS_PER_PIXEL * (5 - 2.5 * share) if label == Label.UPPER else YES * share
        lacking = (labels[label] == UNKNOWN) & (example.distance != UNKNOWN)
        labels[label][lacking] = np.rint(coded[lacking])
    return example


def with_teacher(example: Example, prediction: Prediction) -> Example:
    """Add what a larger model makes of the image, which softens the flaws of the labels."""
    road = _enlarged(expit(prediction.logit), 2, example.distance.shape)
    example.labels[Label.TAUGHT] = np.where(example.distance == UNKNOWN, UNKNOWN, YES * road + 0.5)
    return with_details(example, prediction)


def _distance_to(lines: Bools) -> Bytes:
    pixels = cv2.distanceTransform((~lines).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    return np.asarray(np.rint(STEPS_PER_PIXEL * pixels.clip(0, FARTHEST)), np.uint8)


def _enlarged(plane: Floats, factor: int, shape: tuple[int, ...]) -> Floats:
    enlarged = cv2.resize(plane, None, fx=factor, fy=factor)
    return np.asarray(enlarged[: shape[0], : shape[1]], np.float32)
