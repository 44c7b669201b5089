"""Pretrained features of an image, from the transformer inside the `best` road model."""

from functools import cache

import numpy as np

from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import SHIPPED

WINDOW = 128
"""Pixels in the side of the squares that the transformer sees, each apart from the others."""
TOKEN = 8
"""Pixels in the side of a square that has one vector of features."""
CHANNELS = 3 * 384
"""The outputs of layers 3, 6 and 9, in that order, each of mean 0 and spread 1."""

_IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)[:, None, None]
_IMAGENET_SPREAD = np.array([58.395, 57.12, 57.375], np.float32)[:, None, None]


def features(image: Bytes) -> Floats:
    """From a (3, row, column) RGB image to (CHANNELS, row / TOKEN, column / TOKEN) features.

    The image's sides must be multiples of WINDOW.
    """
    standard = (image - _IMAGENET_MEAN) / _IMAGENET_SPREAD
    coded = np.rint(standard * contrast.LEVELS_PER_SIGMA + contrast.NEUTRAL).astype(np.uint8)
    tokens = _runner().outputs(coded, channels=np.array([CHANNELS]))["features"]
    rows, columns, side = image.shape[1] // WINDOW, image.shape[2] // WINDOW, WINDOW // TOKEN
    grid = tokens.reshape(rows, columns, side, side, CHANNELS).transpose(4, 0, 2, 1, 3)
    return np.asarray(grid.reshape(CHANNELS, rows * side, columns * side))


@cache
def _runner() -> OnnxRunner:
    return OnnxRunner.load(SHIPPED["best"])
