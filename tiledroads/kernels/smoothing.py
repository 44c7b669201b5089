"""From class probabilities to a tidy class map."""

from dataclasses import dataclass

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Ints, round_up, spans, trim
from tiledroads.kernels.windows import MAX_STRIDE

ROUNDS = 3
_DOUBT = 5
_PRIOR = np.exp(np.linspace(0, 8, 256)).astype(np.float32)
_FILL = 4
_PAIR = np.ones((2, 2), np.uint8)


@dataclass(frozen=True)
class Smoothing:
    """Averages probabilities over `window` pixels, and removes patches under `min_size` pixels."""

    window: int
    min_size: int

    @property
    def reach(self) -> int:
        return self.window // 2 + (self.min_size // 2 + 3 + _FILL if self.min_size else 0)

    def halo(self, model_reach: int) -> int:
        """The pixels to read round a tile, for this and a model that reaches so far."""
        return round_up(model_reach + self.reach, MAX_STRIDE)

    def __call__(self, probabilities: Bytes, valid: Bools) -> tuple[Bytes, Bytes]:
        """Classes from 1, and smoothed probabilities, both less `reach`. No-data is 0."""
        seen = valid.view(np.uint8)
        probabilities = _blurred(probabilities * seen, self.window)
        classes = likeliest(probabilities) * seen
        if self.min_size:
            classes = without_specks(classes, probabilities, self.min_size)
        return trim(classes, self.reach), trim(probabilities, self.reach)


def relaxed(probabilities: Bytes, window: int) -> Bytes:
    """Mean-field rounds of a Potts model: the classes round a pixel become its prior.

    No-data has no probabilities, and gets none. It reaches ROUNDS half windows.
    """
    evidence = (probabilities + np.float32(_DOUBT)) * probabilities.any(axis=0)
    for _ in range(ROUNDS if window > 1 else 0):
        shares = evidence * _PRIOR[_blurred(probabilities, window)]
        shares *= 255 / np.maximum(shares.sum(axis=0), 1)
        probabilities = np.rint(shares).astype(np.uint8)
    return probabilities


def _blurred(planes: Bytes, window: int) -> Bytes:
    side = window // 2 * 2 + 1
    return np.array([cv2.GaussianBlur(plane, (side, side), side / 4) for plane in planes])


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
    cores.ravel()[_small_parts(cores, min_size)] = False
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


def _small_parts(cores: Bools, min_size: int) -> Ints:
    """The flat indices of the components that stay small when the opening grows them again.

    They are measured by their runs, which is several times as fast as OpenCV's statistics.
    """
    width = cores.shape[1]
    cores[:, -1] = False  # So that no run goes on into the next row.
    count, parts = cv2.connectedComponents(cores.view(np.uint8))
    starts, stops = np.flatnonzero(np.diff(cores.ravel(), prepend=False)).reshape(-1, 2).T
    part, lengths = parts.ravel()[starts].astype(np.intp), stops - starts
    sizes = np.bincount(part, lengths, count) + 1
    for first, last in ((starts // width,) * 2, (starts % width, (stops - 1) % width)):
        least, most = np.full(count, cores.size), np.zeros(count, int)
        np.minimum.at(least, part, first)
        np.maximum.at(most, part, last)
        sizes += most - least + 1
    is_small = sizes[part] < min_size
    return spans(starts[is_small], lengths[is_small])[1]
