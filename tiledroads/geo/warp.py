"""One source's pixels on the working grid."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import groupby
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
_STRIP = 2 * BLOCK


def pieces(
    reader: Reader, grid: Grid, footprint: Box, box: Box, wanted: Callable[[Box], Box]
) -> Iterator[tuple[Box, Patch]]:
    """A source's share of a box, copied or else warped. `wanted` shrinks a piece to what counts."""
    box &= footprint
    if grid.shares_pixels_with(reader.source):
        for top in range(box.top - (box.top - footprint.top) % _STRIP, box.bottom, _STRIP):
            if (strip := wanted(box & Box(top, box.left, top + _STRIP, box.right))).area:
                rows, columns = strip.within(footprint)
                yield strip, reader.read(Box(rows.start, columns.start, rows.stop, columns.stop))
        return
    blocks = (block for block in box.snapped(BLOCK).split(BLOCK) if wanted(block & box).area)
    for _, row in groupby(blocks, lambda block: block.top):
        for block, (values, valid) in _warped(reader, grid, list(row)):
            rows, columns = (block & box).within(block)
            yield block & box, (values[:, rows, columns], valid[rows, columns])


def _warped(reader: Reader, grid: Grid, blocks: list[Box]) -> Iterator[tuple[Box, Patch]]:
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
            yield block, _resampled((values, valid), corners - window.corner, reader.source.holds)


def _resampled(patch: Patch, corners: Floats, holds: str) -> Patch:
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

    def mixed(plane: NDArray[Any]) -> NDArray[Any]:
        method = cv2.INTER_NEAREST if holds == "labels" else cv2.INTER_LINEAR
        return resample(plane, method, cv2.BORDER_REPLICATE)

    inside = resample(valid.view(np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)
    if holds == "heights" and not valid.all():
        # Laser grids are full of pinholes, which must not grow: the known neighbours share out.
        share = np.maximum(mixed(valid.astype(np.float32)), 1e-6)
        planes = np.stack([mixed(plane.astype(np.float32)) / share for plane in values])
        return (np.rint(planes).astype(np.uint8) if values.dtype == np.uint8 else planes), inside
    if holds == "imagery" and not valid.all():
        inside &= mixed(valid * np.uint8(255)) == 255
    return np.stack(list(map(mixed, values))), inside
