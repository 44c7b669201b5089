"""Which pieces of neighbouring blocks are one segment. Only those on a seam are held."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Ints
from tiledroads.kernels.graphs import components
from tiledroads.kernels.triangles import Pieces


class SeamFinder:
    """Takes blocks in reading order, and numbers all their pieces in one run."""

    def __init__(self) -> None:
        self.starts = [0]
        self._open: dict[tuple[int, int, int], Ints] = {}
        self._meetings = [np.zeros((0, 3), np.int64)]

    def add(self, box: Box, pieces: Pieces) -> None:
        numbers = np.where(pieces.sides < 0, -1, pieces.sides + self.starts[-1])
        sides = np.stack([numbers, np.append(pieces.classes, 0)[pieces.sides]], axis=1)
        for axis in (0, 1):
            if (theirs := self._open.pop((axis, *box.corner), None)) is not None:
                (before, kind), (ours, our_kind) = theirs, sides[axis]
                met = np.column_stack([before, ours, kind == our_kind])
                self._meetings.append(np.unique(met[(before >= 0) & (ours >= 0)], axis=0))
        self._open[0, box.bottom, box.left], self._open[1, box.top, box.right] = sides[2:]
        self.starts.append(self.starts[-1] + len(pieces.classes))

    @property
    def meetings(self) -> Ints:
        """Rows of two pieces, and whether they are of one class."""
        return np.concatenate(self._meetings)


@dataclass(frozen=True)
class Seams:
    """A segment is known by its last piece, and is whole once that piece's block is reached."""

    joined: Ints
    """In order, the pieces that belong to a segment with a later one."""
    last: Ints
    """That later one."""
    touching: Ints
    """(pair, 2) pieces of different segments that meet on a seam, both ways round, in order."""

    @classmethod
    def of(cls, meetings: Ints) -> Self:
        same = meetings[:, 2] > 0
        pieces, links = np.unique(meetings[same, :2], return_inverse=True)
        segment = components(links, len(pieces))
        last = np.zeros(len(pieces), np.int64)
        np.maximum.at(last, segment, pieces)
        is_joined, pairs = last[segment] != pieces, meetings[~same, :2]
        touching = np.unique(np.vstack([pairs, pairs[:, ::-1]]), axis=0)
        return cls(pieces[is_joined], last[segment][is_joined], touching)

    def last_of(self, pieces: Ints) -> Ints:
        if not len(self.joined):
            return pieces
        at = self.joined.searchsorted(pieces).clip(0, len(self.joined) - 1)
        return np.where(self.joined[at] == pieces, self.last[at], pieces)

    def segment_ids(self, pieces: Ints) -> Ints:
        """From 1, with none left out."""
        last = self.last_of(pieces)
        return np.asarray(last - self.joined.searchsorted(last) + 1)

    def touching_from(self, start: int, stop: int) -> Ints:
        return self.touching[slice(*self.touching[:, 0].searchsorted([start, stop]))]
