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
    """A trained network that finds vehicles in imagery of about `RESOLUTION` metres a pixel."""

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
        """How many pixels round a tile decide its vehicles."""
        return contrast.REACH + REACH

    def __call__(self, image: Bytes, valid: Bools, threshold: float) -> Floats:
        """From (3, row, column) colours to (vehicle, 6): a `kernels.boxes` box and a confidence.

        Vehicles within `reach` of the edge may be wrong.
        """
        output = self.runner(contrast.normalise(image, valid, contrast.REACH))
        found = non_maximum_suppression(peaks(output, threshold))
        found[:, :2] += contrast.REACH
        return found


def encode(boxes: Floats, centres: Floats) -> Floats:
    """The six numbers by which a cell at each of the (row, column) `centres` gives its box.

    They are the offset to its centre, its log length and width, and the cosine and sine of twice
    its angle, which are the same for front and back.
    """
    doubled = 2 * boxes[..., 4:5]
    parts = boxes[..., :2] - centres, np.log(boxes[..., 2:4] / _USUAL)
    return np.asarray(np.concatenate([*parts, np.cos(doubled), np.sin(doubled)], axis=-1) * _GAIN)


def peaks(output: Floats, threshold: float) -> Floats:
    """Decode the boxes at the local maxima of a (`PLANES`, row, column) output, row by row."""
    logit = output[0]
    cells = np.argwhere(logit >= cv2.dilate(logit, np.ones((3, 3), np.uint8)))
    cells = cells[expit(logit[*cells.T]) >= threshold]
    told = output[1:, *cells.T].T / _GAIN
    size = -np.sort(-np.exp(told[:, 2:4]) * _USUAL).clip(-_LONGEST, 0)
    angle = np.arctan2(told[:, 5], told[:, 4]) / 2
    centres = CELL * (cells + 0.5) + told[:, :2].clip(-_FARTHEST, _FARTHEST)
    return np.column_stack([centres, size, angle, expit(logit[*cells.T])])


def non_maximum_suppression(found: Floats) -> Floats:
    """Non-maximum suppression: where a box holds another's centre, the less confident is dropped.

    It is dropped even if the other is too, so that the outcome does not depend on the tiling.
    """
    first, second = KDTree(found[:, :2]).query_pairs(_NEAR, output_type="ndarray").T
    apart = (found[first, :2] - found[second, :2]).T
    first_holds, second_holds = (
        np.abs(within(found[one], *apart)).max(axis=0) < 1 for one in (first, second)
    )
    loser = np.where(found[first, 5] < found[second, 5], first, second)
    return np.delete(found, loser[first_holds | second_holds], axis=0)
