"""Sums over sliding windows, and the neighbourhoods that texture is measured in.

What is summed is a multiple of 1/256, so sums are exact, and do not depend on where a tile starts.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Bytes, Floats

MAX_STRIDE = 4


@dataclass(frozen=True)
class Window:
    """A square of cells. Features are worked out once for each cell."""

    cells: int
    stride: int = 1

    @classmethod
    def about(cls, side: int) -> "Window":
        stride = MAX_STRIDE if side >= 20 else 2 if side >= 7 else 1
        return cls(side // stride // 2 * 2 + 1, stride)

    @property
    def reach(self) -> int:
        return self.cells // 2 * self.stride

    @property
    def area(self) -> int:
        return (self.cells * self.stride) ** 2

    def mean(self, plane: NDArray[Any]) -> Floats:
        cells = self._pooled(np.asarray(plane, np.float32))
        return np.asarray(cv2.blur(cells, (self.cells,) * 2), np.float32)

    def count(self, marked: Bools) -> NDArray[Any]:
        cells = self._pooled(marked.view(np.uint8) * np.uint8(self.stride**2))
        depth = cv2.CV_8U if self.area < 256 else cv2.CV_16U
        return cv2.boxFilter(cells, depth, (self.cells,) * 2, normalize=False)

    def energy(self, response: Floats) -> Floats:
        """The logarithm of the mean magnitude."""
        return np.asarray(np.log(self.mean(np.abs(response)) + np.float32(0.1)))

    def _pooled(self, plane: NDArray[Any]) -> NDArray[Any]:
        for _ in range(self.stride // 2):  # OpenCV halves much faster than it quarters.
            plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return plane


def fixed_point(values: Floats) -> Floats:
    return np.asarray(np.rint(values * 256) / 256, np.float32)


def spaced(taps: Any, step: int) -> Floats:
    """A filter for a coarser scale."""
    kernel = np.zeros((len(taps) - 1) * step + 1, np.float32)
    kernel[::step] = taps
    return kernel


def scales_of(grey: Bytes, count: int) -> list[Bytes]:
    """Ever smoother copies at full size. In copy `s`, neighbours are 2**s pixels apart."""
    copies = [grey]
    for scale in range(count - 1):
        kernel = spaced([0.25, 0.5, 0.25], 2**scale)
        smooth = cv2.sepFilter2D(copies[-1].astype(np.float32), -1, kernel, kernel)
        copies.append(np.rint(smooth).astype(np.uint8))
    return copies


def shifted(padded: NDArray[Any], margin: int, down: int, right: int) -> NDArray[Any]:
    """Each pixel's neighbour, from a plane that was padded by `margin`."""
    rows, columns = padded.shape
    return padded[margin + down : rows - margin + down, margin + right : columns - margin + right]


def mirrored(planes: Bytes, valid: Bools, reach: int) -> Bytes:
    """No-data within `reach` of the imagery, filled with its mirror image: an edge is no texture.

    The result at a pixel depends on those within twice that reach.
    """
    if valid.all():
        return planes
    for _ in "rows", "columns":
        width, at = valid.shape[1], np.arange(valid.shape[1], dtype=np.int32)
        far = np.int32(2 * (width + reach))
        before = np.maximum.accumulate(np.where(valid, at, -far), axis=1)
        after = np.minimum.accumulate(np.where(valid, at, far)[:, ::-1], axis=1)[:, ::-1]
        edges = np.where(at - before <= after - at, before, after)
        rows, columns = np.nonzero(~valid & (np.abs(edges - at) <= reach))
        edge = edges[rows, columns]
        image = (2 * edge - columns).clip(0, width - 1)
        planes, filled = planes.copy(), valid.copy()
        planes[:, rows, columns] = planes[:, rows, np.where(valid[rows, image], image, edge)]
        filled[rows, columns] = True
        planes, valid = planes.swapaxes(1, 2), filled.T
    return np.ascontiguousarray(planes)
