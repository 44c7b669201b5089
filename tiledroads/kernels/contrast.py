"""Local contrast normalisation: what the shape model sees.

A pixel is compared with the few hundred metres round it, so exposure, haze and whatever lies
far away (sea, cloud, another flight) do not change what the model makes of a town.
"""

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
_STRIP = 8
_DOWN = (np.arange(CELL, dtype=np.float32)[:, None] + 0.5) / CELL
_WEIGHTS = np.array([1.0, 2.0, 2.0, 2.0, 1.0])
# Without a floor, the noise of water and bare sand would be stretched into structure.
_SPREAD_FLOOR = 0.12


def normalise(image: Bytes, valid: Bools, margin: int = 0) -> Bytes:
    """Centre a (band, row, column) image on its local colour and scale it by its local spread.

    The result is without `margin`, which is a multiple of 8.
    """
    seen = valid[::_STEP, ::_STEP]
    sample = image[:, ::_STEP, ::_STEP].astype(np.int32) * seen
    count = np.maximum(_local_sum(seen.astype(np.int32)), 1)
    mean = np.stack([_local_sum(band) for band in sample]) / count
    variance = _local_sum((sample**2).sum(axis=0)) / count / len(image) - (mean**2).mean(axis=0)
    spread = np.sqrt(np.maximum(variance, 0) + (_SPREAD_FLOOR * mean.mean(axis=0)) ** 2 + 1)

    # Interpolated along the rows at once, and down them in strips that stay in the CPU's cache.
    cells = np.stack([LEVELS_PER_SIGMA / spread, *mean]).astype(np.float32)
    wide = np.stack([cv2.resize(plane, (valid.shape[1], len(plane))) for plane in cells])
    wide = np.pad(wide[..., margin : valid.shape[1] - margin], [(0, 0), (1, 1), (0, 0)], "edge")
    image, valid = trim(image, margin), trim(valid, margin)
    result = np.empty(image.shape, np.uint8)
    local = np.empty((4, _STRIP, image.shape[2]), np.float32)
    centred = np.empty_like(local[1:])
    slopes = np.diff(wide, axis=1)
    for top in range(0, len(valid), _STRIP):
        cell, within = divmod(margin + top + CELL // 2, CELL)
        np.multiply(slopes[:, cell, None], _DOWN[within : within + _STRIP], out=local)
        local += wide[:, cell, None]
        centred[:] = image[:, top : top + _STRIP]
        centred -= local[1:]
        centred *= local[0]
        for band, out in zip(centred, result[:, top : top + _STRIP], strict=True):
            cv2.add(band, (NEUTRAL,), dst=out, dtype=cv2.CV_8U)
    if not valid.all():
        np.copyto(result, NEUTRAL, where=~valid)
    return result


def _local_sum(sample: NDArray[np.int32]) -> NDArray[np.float64]:
    """Weighted sums round each cell. They are whole numbers, so every tile gets the same."""
    side = CELL // _STEP
    cells = sample.reshape(sample.shape[0] // side, side, -1, side).sum(axis=(1, 3))
    return np.asarray(
        cv2.sepFilter2D(cells.astype(float), -1, _WEIGHTS, _WEIGHTS, borderType=cv2.BORDER_CONSTANT)
    )
