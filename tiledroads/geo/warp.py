"""One source's pixels on the working grid."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.reader import Patch, Reader
from tiledroads.kernels.arrays import Floats

BLOCK = 512
"""Sources are warped in fixed blocks, so a pixel's value does not depend on who asks for it.
Within one, a change of projection is affine to a few centimetres."""

_CORNERS = np.array([(0, 0), (0, BLOCK), (BLOCK, 0), (BLOCK, BLOCK)], float)


def warp_blocks(reader: Reader, grid: Grid, blocks: list[Box]) -> Iterator[tuple[Box, Patch]]:
    """Those of a row of blocks that the source reaches, resampled bilinearly unless labels.

    Unless it runs aslant, the row is read at once: a striped file would be decoded for each block.
    """
    placed = []
    for block in blocks:
        corners = grid.in_source(_CORNERS + block.corner, reader.source) / reader.scale
        window = Box(*map(int, [*corners.min(axis=0), *corners.max(axis=0)])).grown(3)
        if (window := window & reader.extent).area:
            placed.append((block, corners, window))
    windows = [window for *_, window in placed]
    row = reduce(or_, windows) if windows else None
    whole = reader.read(row) if row and row.area < 2 * sum(w.area for w in windows) else None
    for block, corners, window in placed:
        if whole and row:
            values, valid = (array[..., *window.within(row)] for array in whole)
        else:
            values, valid = reader.read(window)
        if valid.any():
            mix = reader.source.holds != "labels"
            yield block, _resampled((values, valid), corners - window.corner, mix)


def _resampled(patch: Patch, corners: Floats, mix: bool) -> Patch:
    """`corners` are the block's, in the patch's pixels."""
    values, valid = patch
    down, right = (corners[[2, 1]] + corners[3] - corners[0] - corners[[1, 2]]) / 2
    linear = np.column_stack([down, right]) / BLOCK
    # OpenCV counts (column, row), with pixel centres on integers.
    offset = corners.mean(axis=0) + linear.sum(axis=1) * (0.5 - BLOCK / 2) - 0.5
    matrix = np.column_stack([linear[::-1, ::-1], offset[::-1]])

    def resample(plane: NDArray[Any], method: int, border: int) -> NDArray[Any]:
        flags = method | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, matrix, (BLOCK, BLOCK), flags=flags, borderMode=border)

    method = cv2.INTER_LINEAR if mix else cv2.INTER_NEAREST
    planes = np.stack([resample(plane, method, cv2.BORDER_REPLICATE) for plane in values])
    inside = resample(valid.view(np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)
    if mix and not valid.all():
        inside &= resample(valid * np.uint8(255), cv2.INTER_LINEAR, cv2.BORDER_REPLICATE) == 255
    return planes, inside
