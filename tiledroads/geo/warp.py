"""One source's pixels on a box of the working grid."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.reader import Patch, Reader

BLOCK = 512
"""Sources are warped in fixed blocks, so a pixel's value does not depend on who asks for it.
Within one, a change of projection is affine to a few centimetres."""


def warp_block(reader: Reader, grid: Grid, block: Box) -> Patch | None:
    """A block of the grid as floats, resampled bilinearly. None if the source misses it."""
    source = reader.source
    local = np.array([(0, 0), (0, 1), (1, 0), (1, 1)], float) * block.shape
    corners = grid.in_source(local + block.corner, source)
    window = Box(*map(int, [*corners.min(axis=0), *corners.max(axis=0)]))
    down, right = (corners[[2, 1]] + corners[3] - corners[0] - corners[[1, 2]]) / 2
    linear = np.column_stack([down, right]) / block.shape
    factor = max(int(np.hypot(*linear.T).min() + 0.02), 1)
    window = window.grown(2 * factor + 1).snapped(factor) & Box(0, 0, *source.shape)
    if not window.area:
        return None
    shape = -(-window.shape[0] // factor), -(-window.shape[1] // factor)
    values, valid = reader.read(window, shape)
    if not valid.any():
        return None

    # OpenCV counts (column, row), with pixel centres on integers.
    shrink = np.divide(shape, window.shape)
    first = corners.mean(axis=0) + linear @ (0.5 - local.mean(axis=0))
    offset = (first - window.corner) * shrink - 0.5
    matrix = np.column_stack([(linear * shrink[:, None])[::-1, ::-1], offset[::-1]])

    def resample(plane: NDArray[Any], method: int, border: int) -> NDArray[Any]:
        flags = method | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, matrix, block.shape[::-1], flags=flags, borderMode=border)

    planes = [
        resample(plane.astype(np.float32), cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        for plane in (*values, valid)
    ]
    inside = resample(valid.view(np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)
    return np.stack(planes[:-1]), inside & (planes[-1] > 0.999)
