"""From class probabilities to a tidy class map. All of it is in whole numbers."""

from dataclasses import dataclass

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, trim

_FILL = 4
_PAIR = np.ones((2, 2), np.uint8)


@dataclass(frozen=True)
class Smoothing:
    window: int
    min_size: int

    @property
    def reach(self) -> int:
        return self.window // 2 + (self.min_size // 2 + 3 + _FILL if self.min_size else 0)

    def __call__(self, probabilities: Bytes, valid: Bools) -> tuple[Bytes, Bytes]:
        """Classes from 1, and smoothed probabilities, both less `reach`. No-data is 0."""
        seen = valid.view(np.uint8)
        probabilities = probabilities * seen
        side = self.window // 2 * 2 + 1
        for plane in probabilities if side > 1 else ():
            plane[:] = cv2.GaussianBlur(plane, (side, side), side / 4)
        classes = likeliest(probabilities) * seen
        if self.min_size:
            classes = without_specks(classes, probabilities, self.min_size)
        return trim(classes, self.reach), trim(probabilities, self.reach)


def likeliest(probabilities: Bytes) -> Bytes:
    """From 1. It is many times as fast as `argmax` along the first axis."""
    best = probabilities.max(axis=0)
    classes = np.zeros_like(best)
    for number, plane in enumerate(probabilities, 1):
        np.maximum(classes, (plane == best).view(np.uint8) * np.uint8(number), out=classes)
    return np.asarray(classes)


def without_specks(classes: Bytes, probabilities: Bytes, min_size: int) -> Bytes:
    """Open all classes with a 2 x 2 square, and drop the connected components that are small.

    A pixel that lost its class takes the likeliest of its neighbours' that did not.
    """
    cores = cv2.erode(classes, _PAIR, anchor=(0, 0)) == cv2.dilate(classes, _PAIR, anchor=(0, 0))
    # Cores that touch overlap, and so are of one class: one search serves all classes.
    _, parts, stats, _ = cv2.connectedComponentsWithStats(cores.view(np.uint8))
    sizes = stats[:, [cv2.CC_STAT_AREA, cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].sum(axis=1) + 1
    for part in np.flatnonzero(sizes < min_size).tolist():
        left, top, width, height = stats[part, :4].tolist()
        window = slice(top, top + height), slice(left, left + width)
        cores[window] &= parts[window] != part
    kept = np.asarray(cv2.dilate(cores.view(np.uint8), _PAIR, anchor=(1, 1)), np.uint8)
    kept[[0, -1]] = kept[:, [0, -1]] = 1
    result, flat = (classes * kept).ravel(), probabilities.reshape(len(probabilities), -1)
    lost = np.flatnonzero(result != classes.ravel())
    steps = np.array([[-classes.shape[1]], [-1], [1], [classes.shape[1]]])
    for _ in range(_FILL):
        around = result[lost + steps]
        chances = (flat[np.maximum(around, 1) - 1, lost].astype(np.int16) + 1) * (around > 0)
        result[lost] = around[chances.argmax(axis=0), np.arange(len(lost))]
        lost = lost[result[lost] == 0]
    result[lost] = classes.ravel()[lost]
    return np.asarray(result.reshape(classes.shape), np.uint8)
