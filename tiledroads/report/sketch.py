"""As much of a stream of lines as a page can hold."""

from base64 import b64encode
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Floats

Lines = NDArray[np.object_]

# Simplifying moves a line by less than this share of the box: half a pixel of the largest overview.
_TOLERANCE = 1 / 6000
_SORTED_RUN = 1000


class Sketch:
    """The lines to draw in `box`, in at most `budget` vertices.

    Lines stay exact while they fit. Then they are simplified, and then sampled with a chance that
    grows with length. Keeping only the longest would empty the towns, where edges are short.
    """

    def __init__(self, box: Box, budget: int) -> None:
        self.box = box
        self.seen = 0
        self.tolerance = 0.0
        """Pixels by which the lines were simplified."""
        self._budget = budget
        self._rng = np.random.default_rng(0)
        self._lines: Lines = np.empty(0, object)
        self._levels: Floats = np.empty(0)
        self._priority: Floats = np.empty(0)
        self._sizes = np.empty(0, int)
        self._cutoff = -1.0

    @property
    def kept(self) -> int:
        """How many of the lines offered are drawn."""
        return len(self._lines)

    def add(self, lines: Lines, levels: Floats) -> None:
        """Offer a batch of lines to the sketch. `levels` pick their colours, from 0 to 255."""
        self.seen += len(lines)
        priority = shapely.length(lines) / (1 - self._rng.random(len(lines)))
        enters = priority > self._cutoff
        lines = self._simplified(lines[enters])
        self._lines = np.append(self._lines, lines)
        self._sizes = np.append(self._sizes, shapely.get_num_coordinates(lines))
        self._levels = np.append(self._levels, levels[enters])
        self._priority = np.append(self._priority, priority[enters])
        if self._sizes.sum() > self._budget and not self.tolerance:
            self.tolerance = max(self.box.shape) * _TOLERANCE
            self._lines = self._simplified(self._lines)
            self._sizes = shapely.get_num_coordinates(self._lines)
        if self._sizes.sum() > self._budget:
            self._sample()

    def packed(self, extent: Box) -> dict[str, Any]:
        """The lines as network.js takes them: (x, y) from the corner of `extent`, in base64."""
        # Lines of one colour are drawn together. One sort of them all would put the highest
        # level on top, and a crowded map would seem to hold nothing else.
        order = np.lexsort((self._levels, np.arange(self.kept) // _SORTED_RUN))
        points = shapely.get_coordinates(self._lines[order]) - extent.corner
        levels = np.nan_to_num(self._levels[order]).clip(0, 255)
        return {
            "box": {
                "x": int(self.box.left - extent.left),
                "y": int(self.box.top - extent.top),
                "width": int(self.box.shape[1]),
                "height": int(self.box.shape[0]),
            },
            "points": _base64(points[:, ::-1], "<f4"),
            "sizes": _base64(self._sizes[order], "<u4"),
            "levels": _base64(np.rint(levels), "u1"),
        }

    def _simplified(self, lines: Lines) -> Lines:
        if not self.tolerance:
            return lines
        return np.asarray(shapely.simplify(lines, self.tolerance, preserve_topology=False))

    def _sample(self) -> None:
        """Keep the lines of the highest priority that fit the budget."""
        order = np.argsort(-self._priority, kind="stable")
        # One line that overruns the budget alone must not push out all the others.
        order = order[self._sizes[order] <= self._budget]
        fits = np.cumsum(self._sizes[order]) <= self._budget
        self._cutoff = self._priority[order[~fits]].max(initial=self._cutoff)
        keep = order[fits]
        self._lines, self._sizes = self._lines[keep], self._sizes[keep]
        self._levels, self._priority = self._levels[keep], self._priority[keep]


def outlined(shapes: Lines, levels: Floats) -> tuple[Lines, Floats]:
    """The lines, and the rings of the polygons, with their levels."""
    is_line = shapely.get_dimensions(shapes) == 1
    rings, owner = shapely.get_rings(shapes, return_index=True)
    return np.append(shapes[is_line], rings), np.append(levels[is_line], levels[owner])


def clipped(lines: Lines, levels: Floats, bounds: Floats, box: Box) -> tuple[Lines, Floats]:
    """The pieces of `lines` in `box`, and their levels. `bounds` are the lines' own."""
    # GEOS drops a line that runs along the rectangle's edge.
    top, left, bottom, right = box.grown(1)
    near = ((bounds[:, :2] < (bottom, right)) & (bounds[:, 2:] > (top, left))).all(axis=1)
    inside = shapely.clip_by_rect(lines[near], top, left, bottom, right)
    pieces, owner = shapely.get_parts(inside, return_index=True)
    return pieces, levels[near][owner]


def _base64(values: NDArray[Any], dtype: str) -> str:
    return b64encode(values.astype(dtype).tobytes()).decode()
