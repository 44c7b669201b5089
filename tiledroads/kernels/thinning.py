"""The ridge of a mask, by parallel thinning (Guo and Hall 1989) with a bounded reach."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Bytes, trim
from tiledroads.kernels.graphs import components
from tiledroads.kernels.morphology import RING, neighbour_codes, ring_of

PASSES = 28
"""Two passes peel one layer, so shapes up to this many pixels wide become a line."""
HOLE = 4
REACH = PASSES + HOLE + 3
"""Of `halve`, `without_holes` and `ridge` in turn, in the ridge's pixels."""

_FOUR_SIDES = 0b01010101


Bits = NDArray[Any]
"""One pixel to a boolean, or one to each bit of an integer."""


def _removable(ring: Sequence[Bits], turn: int) -> Bits:
    """Which pixels Guo and Hall's rule removes, from their neighbours in the order of RING.

    `turn` is 0 in one pass and 4 in the next, which peels the opposite sides.
    """
    ring = [*ring[turn:], *ring[:turn]]
    ahead, behind = ([ring[i] | ring[i + step] for i in (0, 2, 4, 6)] for step in (1, -1))
    pieces = [~ring[2 * i] & behind[(i + 1) % 4] for i in range(4)]
    is_simple = (pieces[0] | pieces[1] | pieces[2] | pieces[3]) & ~_at_least_two(*pieces)
    is_no_tip = _at_least_two(*ahead) & _at_least_two(*behind)
    is_inside = reduce(and_, [*ahead, *behind])
    faces_away = (behind[1] | ~ring[7]) & ring[0]
    return np.asarray(is_simple & is_no_tip & ~(is_inside | faces_away))


def _at_least_two(a: Bits, b: Bits, c: Bits, d: Bits) -> Bits:
    return np.asarray((a & b) | (c & d) | ((a | b) & (c | d)))


_TURNS = (0, 4)
_TABLES = [_removable(list(np.transpose(list(map(ring_of, range(256))))), turn) for turn in _TURNS]


def halve(mask: Bytes) -> Bytes:
    """A mask of 0 and 1 at half the resolution, with its thinnest lines still connected.

    That takes setting a pixel where any of its four is. One layer is peeled off first, or
    roads would swell and run together. The peeling works on 64 pixels at a time.
    """
    packed = np.packbits(mask, axis=1, bitorder="little")
    words = np.pad(packed, [(1, 1), (0, 8 - packed.shape[1] % 8)]).view("<u8")
    for turn in _TURNS:
        east, west = words >> 1 | np.roll(words, -1) << 63, words << 1 | np.roll(words, 1) >> 63
        ring = [(words, east, west)[column][1 + row :][: len(mask)] for row, column in RING]
        words = np.pad(words[1:-1] & ~_removable(ring, turn), [(1, 1), (0, 0)])
    peeled = np.unpackbits(words[1:-1].view(np.uint8), 1, mask.shape[1], bitorder="little")
    return any_of_four(peeled.view(bool)).view(np.uint8)


def any_of_four(mask: Bools) -> Bools:
    """A mask at half the resolution, set where any of the 2 x 2 pixels is."""
    return np.asarray(np.ascontiguousarray(mask[::2] | mask[1::2]).view(np.uint16) != 0)


def without_holes(mask: Bytes) -> Bytes:
    """Fill the holes up to HOLE pixels across, such as cars, which the ridge would go round."""
    padded = np.pad(mask, HOLE + 1)
    line = np.ones((1, HOLE + 1), np.uint8)
    narrow = cv2.min(*(cv2.morphologyEx(padded, cv2.MORPH_CLOSE, way) for way in (line, line.T)))
    pixels, width = np.flatnonzero(narrow > padded), padded.shape[1]
    # Narrow gaps are few, so it is quickest to label them alone.
    pairs, is_open = [], np.zeros(len(pixels), bool)
    for step in (1, width):
        is_open |= (narrow.take(pixels + step) == 0) | (narrow.take(pixels - step) == 0)
        goes_on = np.flatnonzero(narrow.take(pixels + step) > padded.take(pixels + step))
        pairs.append(np.column_stack([goes_on, pixels.searchsorted(pixels[goes_on] + step)]))
    gap = components(np.vstack(pairs), len(pixels))
    is_hole = np.ones(len(pixels), bool)
    is_hole[gap[is_open]] = False
    for place in np.divmod(pixels, width):
        least = np.full(len(pixels), max(padded.shape))
        np.minimum.at(least, gap, place)
        is_hole[gap[place - least[gap] >= HOLE]] = False
    padded.put(pixels[is_hole[gap]], 1)
    return np.ascontiguousarray(trim(padded, HOLE + 1))


def ridge(mask: Bytes) -> Bools:
    """Thin a mask to lines one pixel wide.

    An area too wide to thin, such as an apron, is left as the outline of its core: the roads
    that meet there stay connected, and it is not filled with nodes.
    """
    padded = np.pad(mask, 1)
    codes = neighbour_codes(padded).ravel()
    pixels = np.flatnonzero(padded.view(bool))
    idle = 0
    for index in range(PASSES):
        goes = _TABLES[index % 2].take(codes.take(pixels))
        gone, pixels = pixels.compress(goes), pixels.compress(~goes)
        idle = 0 if len(gone) else idle + 1
        if idle == 2:
            break
        for bit, (row, column) in enumerate(RING):
            beside = gone - (row * padded.shape[1] + column)
            codes[beside] = codes.take(beside) & (255 - (1 << bit))
    result = np.zeros(padded.shape, bool)
    result.ravel()[pixels.compress(codes.take(pixels) & _FOUR_SIDES != _FOUR_SIDES)] = True
    return result[1:-1, 1:-1]
