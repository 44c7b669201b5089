"""Which pieces of neighbouring blocks are one segment. Only those on a seam are held."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.graphs import components
from tiledroads.kernels.triangles import LATTICE, Pieces


class SeamFinder:
    """Takes blocks in reading order, and numbers all their pieces in one run."""

    def __init__(self) -> None:
        self.starts = [0]
        self._open: dict[tuple[int, int, int], Floats] = {}
        self._meetings = [np.zeros((0, 3), np.int64)]

    def add(self, box: Box, pieces: Pieces) -> None:
        sides = [
            np.column_stack([side, pieces.classes[side[:, 2].astype(int)]]) for side in pieces.sides
        ]
        for side in sides:
            side[:, 2] += self.starts[-1]
        for axis in (0, 1):
            theirs, ours = self._open.pop((axis, *box.corner), np.zeros(0)), sides[axis]
            if len(theirs) and len(ours):
                self._meetings.append(_meetings(theirs, ours))
        self._open[0, box.bottom, box.left], self._open[1, box.top, box.right] = sides[2:]
        self.starts.append(self.starts[-1] + len(pieces.classes))

    @property
    def meetings(self) -> Ints:
        """Rows of two pieces, and whether they are of one class."""
        return np.concatenate(self._meetings)


def _meetings(*sides: Floats) -> Ints:
    """The pieces that face each other, from two sides' rows of start, stop, piece and class."""
    ends = np.unique(np.vstack(sides)[:, :2])
    middles = (ends[1:] + ends[:-1])[np.diff(ends) > 4 * LATTICE] / 2
    first, second = (side[side[:, 0].searchsorted(middles) - 1] for side in sides)
    meet = (np.maximum(first, second)[:, 0] < middles) & (middles < np.minimum(first, second)[:, 1])
    met = np.column_stack([first[:, 2], second[:, 2], first[:, 3] == second[:, 3]])
    return np.unique(met[meet].astype(np.int64), axis=0)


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
