"""Turned rectangles, one to a row: centre row and column, length, width, and angle.

The angle is that of the long axis, in radians from across the picture towards down it.
Further columns are passed over.
"""

import numpy as np

from tiledroads.kernels.arrays import Floats

_CORNERS = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) / 2


def corners(boxes: Floats) -> Floats:
    """(box, corner, row and column), starting with a long side."""
    sin, cos = np.sin(boxes[:, 4:5]), np.cos(boxes[:, 4:5])
    along, across = _CORNERS[:, 0] * boxes[:, 2:3], _CORNERS[:, 1] * boxes[:, 3:4]
    offsets = np.stack([along * sin + across * cos, along * cos - across * sin], axis=-1)
    return np.asarray(boxes[:, None, :2] + offsets)


def within(boxes: Floats, down: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Offsets from the boxes' centres, along and across them, in half lengths and half widths."""
    sin, cos = np.sin(boxes[..., 4]), np.cos(boxes[..., 4])
    along, across = down * sin + right * cos, down * cos - right * sin
    return 2 * along / boxes[..., 2], 2 * across / boxes[..., 3]
