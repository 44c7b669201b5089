"""The vehicle detector: from imagery to turned rectangles, each with a confidence."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from tiledroads.errors import InputError
from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bools, Bytes, Floats
from tiledroads.kernels.boxes import within
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.model_options import METADATA_PREFIX

SHIPPED = Path(__file__).with_name("detector.onnx")
RESOLUTION = 0.2
DECLARED = {"vehicles": "1"}
CELL = 4
"""Pixels in a cell of the output."""
PLANES = 7
"""The logit that a cell is in the middle of a vehicle, and the six numbers of `encode`."""
REACH = 128
"""Covers the network's receptive field and the search for doubles, in pixels."""

_USUAL = np.array([23.0, 9.5])
_LONGEST, _FARTHEST, _NEAR = 120, 6, 48
"""Pixels: a vehicle's length, a box's centre from its cell, and two boxes of one vehicle apart."""
_GAIN = np.array([0.5, 0.5, 4, 4, 4, 4])
"""The output is in sixteenths, from -8 to 8."""


@dataclass(frozen=True)
class Detector:
    runner: OnnxRunner

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        runner = OnnxRunner.load(path or SHIPPED)
        if any(runner.metadata.get(METADATA_PREFIX + k) != v for k, v in DECLARED.items()):
            raise InputError(
                f"{path} is no vehicle detector of this version. Drop --model, or give one that "
                "`python -m tiledroads.training.vehicles.shipped` wrote."
            )
        return cls(runner)

    @property
    def reach(self) -> int:
        return contrast.REACH + REACH

    def __call__(self, image: Bytes, valid: Bools, threshold: float) -> Floats:
        """Boxes and their confidence. Those within `reach` of the edge are not sound."""
        output = self.runner(contrast.normalise(image, valid, contrast.REACH))
        found = without_doubles(peaks(output, threshold))
        found[:, :2] += contrast.REACH
        return found


def encode(boxes: Floats, centres: Floats) -> Floats:
    """What the cells at these centres should say of their boxes."""
    doubled = 2 * boxes[..., 4:5]
    parts = boxes[..., :2] - centres, np.log(boxes[..., 2:4] / _USUAL)
    return np.asarray(np.concatenate([*parts, np.cos(doubled), np.sin(doubled)], axis=-1) * _GAIN)


def peaks(output: Floats, threshold: float) -> Floats:
    """The boxes of the cells that are surer than those round them, in reading order."""
    logit = output[0]
    cells = np.argwhere(logit >= cv2.dilate(logit, np.ones((3, 3), np.uint8)))
    cells = cells[expit(logit[*cells.T]) >= threshold]
    told = output[1:, *cells.T].T / _GAIN
    size = -np.sort(-np.exp(told[:, 2:4]) * _USUAL).clip(-_LONGEST, 0)
    angle = np.arctan2(told[:, 5], told[:, 4]) / 2
    centres = CELL * (cells + 0.5) + told[:, :2].clip(-_FARTHEST, _FARTHEST)
    return np.column_stack([centres, size, angle, expit(logit[*cells.T])])


def without_doubles(found: Floats) -> Floats:
    """Of two boxes, one of which holds the other's centre, the less sure or the later goes.

    It goes even if the other does too, so that the outcome depends only on what is near.
    """
    first, second = KDTree(found[:, :2]).query_pairs(_NEAR, output_type="ndarray").T
    apart = (found[first, :2] - found[second, :2]).T
    first_holds, second_holds = (
        np.abs(within(found[one], *apart)).max(axis=0) < 1 for one in (first, second)
    )
    loser = np.where(found[first, 5] < found[second, 5], first, second)
    return np.delete(found, loser[first_holds | second_holds], axis=0)
