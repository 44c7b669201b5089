"""From the values that a file holds to the bytes that the kernels work on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bytes


class Stretch(NamedTuple):
    """The values that become 0 and 255. All bands share them, which keeps the colours."""

    low: float = 0
    high: float = 255

    def to_bytes(self, values: NDArray[Any]) -> Bytes:
        if values.dtype == np.uint8 and self == Stretch():
            return values
        scaled = values.astype(np.float32).clip(self.low, self.high)
        scaled -= self.low
        scaled *= 255 / (self.high - self.low)
        return np.asarray(np.rint(scaled, out=scaled), np.uint8)


def image_stretch(sample: NDArray[Any]) -> Stretch:
    """A stretch for 16-bit or float imagery that a few saturated pixels do not upset."""
    low, high = np.percentile(sample, [0.1, 99.5]).tolist()
    return Stretch(low, low + 1.15 * (high - low) if high > low else low + 1)


def mask_stretch(sample: NDArray[Any]) -> Stretch:
    """A stretch for a road mask or probability: 0 to 1, to 100, to 255, or 0 and one label."""
    top = float(sample.max())
    if top <= 1.001:
        return Stretch(0, 1)
    at_top = (sample > 0.99 * top).sum() / (sample > 0).sum()
    if top > 255 or at_top > 0.25:
        return Stretch(0, top)
    return Stretch(0, 100 if top <= 100 else 255)
