"""Local contrast normalisation: what the shape model sees.

A pixel is compared with the few hundred metres round it, so exposure, haze and whatever lies
far away (sea, cloud, another flight) do not change what the model makes of a town.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Bytes, trim

CELL = 64
"""Side of the cells that statistics are kept for. Arrays start and end on multiples of it."""
REACH = 3 * CELL
NEUTRAL = 128
LEVELS_PER_SIGMA = 28

_STEP = 4
_SHARED_ROWS = 8
_WEIGHTS = np.array([1.0, 2.0, 2.0, 2.0, 1.0])
# Without a floor, the noise of water and bare sand would be stretched into structure.
_SPREAD_FLOOR = 0.12


def normalise(image: Bytes, valid: Bools, margin: int = 0) -> Bytes:
    """Centre a (band, row, column) image on its local colour and scale it by its local spread.

    The result is without `margin`, which is a multiple of 8.
    """
    seen = valid[::_STEP, ::_STEP].copy()
    sample = image[:, ::_STEP, ::_STEP].copy()
    sample *= seen
    count = np.maximum(_local_sum(seen), 1)
    mean = np.stack([_local_sum(band) for band in sample]) / count
    squares = sum(map(_local_sum, np.square(sample, dtype=np.uint16)))
    variance = squares / count / len(image) - (mean**2).mean(axis=0)
    spread = np.sqrt(np.maximum(variance, 0) + (_SPREAD_FLOOR * mean.mean(axis=0)) ** 2 + 1)

    # Gain and offset follow each column, but change so slowly that a few rows can share them.
    size = valid.shape[1], len(valid) // _SHARED_ROWS
    inner = np.s_[margin // _SHARED_ROWS : size[1] - margin // _SHARED_ROWS, margin:]
    image, valid = trim(image, margin), trim(valid, margin)
    gain, *means = (
        cv2.resize(cells.astype(np.float32), size)[inner][..., : valid.shape[1]]
        for cells in (LEVELS_PER_SIGMA / spread, *mean)
    )
    result, scaled = np.empty(image.shape, np.uint8), np.empty(gain.shape, np.float32)
    for band, local_mean, out in zip(image, means, result, strict=True):
        offset = NEUTRAL - local_mean * gain
        for row in range(_SHARED_ROWS):
            cv2.multiply(band[row::_SHARED_ROWS], gain, scaled, dtype=cv2.CV_32F)
            cv2.add(scaled, offset, out[row::_SHARED_ROWS], dtype=cv2.CV_8U)
    if not valid.all():
        np.copyto(result, NEUTRAL, where=~valid)
    return result


def _local_sum(sample: NDArray[Any]) -> NDArray[np.float64]:
    """Weighted sums round each cell. They are whole numbers, so every tile gets the same."""
    side = CELL // _STEP
    rows = sample.reshape(-1, side, sample.shape[1]).sum(axis=1, dtype=np.int32)
    cells = rows.reshape(len(rows), -1, side).sum(axis=2)
    return np.asarray(
        cv2.sepFilter2D(cells.astype(float), -1, _WEIGHTS, _WEIGHTS, borderType=cv2.BORDER_CONSTANT)
    )
