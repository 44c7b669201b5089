"""From the values that a file holds to the bytes that the kernels work on."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bytes, Floats

_STEP, _CELL = 4, 8
_AT_ONCE = 2**17
"""Values that stay in the CPU's cache."""


class Stretch(NamedTuple):
    """The values that become 0 and 255. All bands share them, which keeps the colours."""

    low: float = 0
    high: float = 255

    def suits(self, own: "Stretch") -> bool:
        """Whether it clips little that `own` keeps, and leaves that about half of the levels."""
        span = own.high - own.low
        is_wide_enough = self.low <= own.low + 0.1 * span and self.high >= own.high - 0.2 * span
        return is_wide_enough and self.high - self.low <= 2.1 * span

    def to_bytes(self, values: NDArray[Any]) -> Bytes:
        """Any shape of array, clipped and rounded."""
        if values.dtype == np.uint8 and self == Stretch():
            return values
        result, span = np.empty(values.size, np.uint8), self.high - self.low
        flat = values.ravel()
        for part in (np.s_[at : at + _AT_ONCE] for at in range(0, len(flat), _AT_ONCE)):
            above = np.subtract(flat[part], self.low, dtype=np.float32)[None]
            cv2.threshold(above, span, 0, cv2.THRESH_TRUNC, dst=above)
            cv2.threshold(above, 0, 0, cv2.THRESH_TOZERO, dst=above)
            cv2.convertScaleAbs(above, result[None, part], 255 / span)
        return result.reshape(values.shape)


def cells_of(image: Floats) -> tuple[Floats, Floats]:
    """Some (band, cell, pixel) values of the cells that are not all NaN, and their texture.

    Texture is the typical change over a few metres, as a share of the brightness.
    """

    def by_cell(planes: NDArray[Any]) -> Floats:
        cells = planes.reshape(len(planes), -1, _CELL, planes.shape[2] // _CELL, _CELL)
        return cells.swapaxes(2, 3).reshape(len(planes), -1, _CELL**2)

    # Each row is offset from the last, so that no straight thin line slips between the samples.
    offsets = [image[:, at * (_STEP + 1) :: _STEP**2, at::_STEP] for at in range(_STEP)]
    values = by_cell(np.stack(offsets, axis=2).reshape(len(image), -1, image.shape[2] // _STEP))
    grey = cv2.resize(image[1], None, fx=1 / _STEP, fy=1 / _STEP, interpolation=cv2.INTER_AREA)
    with np.errstate(all="ignore"):
        change = np.abs(grey - np.roll(grey, (1, 1), (0, 1))) / np.abs(grey)
    texture = np.median(by_cell(np.nan_to_num(change, posinf=0)[None])[0], axis=1)
    seen = ~np.isnan(values[0]).all(axis=1)
    return values[:, seen], texture[seen]


def image_stretch(values: Floats, texture: Floats) -> Stretch:
    """A stretch for 16-bit or float cells that sea, cloud and saturated pixels do not upset."""
    sample = values[:, texture >= 0.3 * min(float(np.percentile(texture, 98)), 0.15)]
    low, dark, bright, high = np.nanpercentile(sample, [0.1, 10, 90, 99.95]).tolist()
    if bright > dark:
        low = max(low, dark - 2 * (bright - dark))
        high = min(high, bright + 4 * (bright - low))
    span = high - low or 1
    # Zero stays black unless that wastes half of the levels, so a gain changes nothing.
    if not 0 <= low <= span:
        return Stretch(low - span * (1 if low > 0 else 0.1), high + 0.03 * span)
    # Whole bits are dropped, which adds no noise of rounding to data of few levels.
    unit = 255 if high > 2 else 1
    return Stretch(0, unit * 2 ** math.ceil(math.log2(max(high, 1e-9) / unit) - 0.01))


def plain_stretch(values: Floats) -> Stretch:
    """Over all but the darkest and the brightest half per cent."""
    low, high = np.percentile(values, [0.5, 99.5]).tolist() if values.size else (0, 1)
    return Stretch(low, high if high > low else low + 1)


def mask_stretch(sample: Floats) -> Stretch:
    """A stretch for a road mask or probability: 0 to 1, to 100, to 255, or 0 and one label.

    `sample` holds values as stored.
    """
    top = float(np.nanmax(sample))
    if top <= 1.001:
        return Stretch(0, 1)
    at_top = (sample > 0.99 * top).sum() / (sample > 0).sum()
    if top > 255 or at_top > 0.9:
        return Stretch(0, top)
    return Stretch(0, 100 if top <= 100 else 255)
