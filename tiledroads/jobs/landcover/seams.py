"""Which pieces of different blocks are one segment, told from the blocks' sides alone."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.graphs import components
from tiledroads.kernels.triangles import LATTICE, Pieces


class Rim(NamedTuple):
    """What a block tells of itself."""

    pieces: int
    sides: list[Floats]
    """For the top, left, bottom and right side, rows of start, stop, piece and class in order."""


def rim_of(pieces: Pieces) -> Rim:
    """A piece's edges that follow one another along a side become one row."""
    sides = []
    for start, stop, piece in (side.T for side in pieces.sides):
        is_first = (piece != np.append(-1, piece[:-1])) | (start != np.append(-1, stop[:-1]))
        owners, ends = piece[is_first].astype(int), stop[np.roll(is_first, -1)]
        sides.append(np.column_stack([start[is_first], ends, owners, pieces.classes[owners]]))
    return Rim(len(pieces.classes), sides)


@dataclass(frozen=True)
class Seams:
    """A segment is known by its last piece, and is whole once that piece's block is reached."""

    starts: Ints
    """The number of each block's first piece, and at the end the number of pieces."""
    joined: Ints
    """In order, the pieces that belong to a segment with a later one."""
    last: Ints
    """That later one."""
    touching: Ints
    """(pair, 2) pieces of different segments that meet on a seam, both ways round, in order."""

    @classmethod
    def of(cls, boxes: list[Box], rims: list[Rim]) -> Self:
        """From the rim of each block, in reading order."""
        starts = np.cumsum([0, *(rim.pieces for rim in rims)])
        waiting: dict[tuple[int, int, int], Floats] = {}
        met = [np.zeros((0, 3), np.int64)]
        for box, rim, start in zip(boxes, rims, starts, strict=False):
            sides = [side + np.array([0, 0, start, 0]) for side in rim.sides]
            for axis in (0, 1):
                theirs, ours = waiting.pop((axis, *box.corner), np.zeros(0)), sides[axis]
                if len(theirs) and len(ours):
                    met.append(_meetings(theirs, ours))
            waiting[0, box.bottom, box.left], waiting[1, box.top, box.right] = sides[2:]
        meetings = np.concatenate(met)
        same = meetings[:, 2] > 0
        pieces, links = np.unique(meetings[same, :2], return_inverse=True)
        segment = components(links, len(pieces))
        last = np.zeros(len(pieces), np.int64)
        np.maximum.at(last, segment, pieces)
        is_joined, pairs = last[segment] != pieces, meetings[~same, :2]
        touching = np.unique(np.vstack([pairs, pairs[:, ::-1]]), axis=0)
        return cls(starts, pieces[is_joined], last[segment][is_joined], touching)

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


def _meetings(*sides: Floats) -> Ints:
    """Rows of two pieces that face each other on two sides, and whether they are of one class."""
    ends = np.unique(np.vstack(sides)[:, :2])
    middles = (ends[1:] + ends[:-1])[np.diff(ends) > 4 * LATTICE] / 2
    first, second = (side[side[:, 0].searchsorted(middles) - 1] for side in sides)
    meet = (np.maximum(first, second)[:, 0] < middles) & (middles < np.minimum(first, second)[:, 1])
    met = np.column_stack([first[:, 2], second[:, 2], first[:, 3] == second[:, 3]])
    return np.unique(met[meet].astype(np.int64), axis=0)
