"""The ridge of a mask, by parallel thinning (Guo and Hall 1989) with a bounded reach."""

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, translate
from tiledroads.kernels.morphology import RING, crossings, neighbour_codes, ring_of

PASSES = 28
"""Two passes peel one layer, so shapes up to this many pixels wide become a line."""
HOLE = 4
REACH = PASSES + HOLE + 3
"""Of `halve`, `without_holes` and `ridge` in turn, in the ridge's pixels."""

_FOUR_SIDES = 0b01010101


def _removable(code: int, turn: int) -> bool:
    """Whether Guo and Hall's rule removes a pixel with these neighbours in this pass."""
    ring = ring_of(code)
    ring = ring[turn:] + ring[:turn]
    pairs = min(sum(ring[i] or ring[i + step] for i in (0, 2, 4, 6)) for step in (1, -1))
    facing = not ((ring[1] or ring[2] or not ring[7]) and ring[0])
    return crossings(ring) == 1 and 2 <= pairs <= 3 and facing


_TABLES = [np.array([_removable(code, turn) for code in range(256)]) for turn in (0, 4)]


def halve(mask: Bytes) -> Bytes:
    """The mask at half the resolution, with its thinnest lines still connected.

    That takes setting a pixel where any of its four is. One layer is peeled off first, or
    roads would swell and run together.
    """
    for table in _TABLES:
        mask = mask & translate(neighbour_codes(mask), (~table).view(np.uint8))
    return any_of_four(mask.view(bool)).view(np.uint8)


def any_of_four(mask: Bools) -> Bools:
    """A mask at half the resolution, set where any of the 2 x 2 pixels is."""
    return np.asarray(np.ascontiguousarray(mask[::2] | mask[1::2]).view(np.uint16) != 0)


def without_holes(mask: Bytes) -> Bytes:
    """Fill the holes up to HOLE pixels across, such as cars, which the ridge would go round."""
    count, hole = cv2.connectedComponents(1 - mask, connectivity=4)
    # A hole's outermost pixels lie beside the mask, so those tell its size.
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    rim = np.flatnonzero(cv2.dilate(mask, cross, borderValue=(1,)) > mask)
    of_rim, small = np.asarray(hole, np.int32).take(rim), np.ones(count, bool)
    for place in np.divmod(rim, mask.shape[1]):
        least = np.full(count, max(mask.shape))
        np.minimum.at(least, of_rim, place)
        small[of_rim[place - least[of_rim] >= HOLE]] = False
    filled = np.zeros(mask.shape, np.uint8)
    filled.put(rim[small[of_rim]], 1)
    return mask | np.asarray(cv2.dilate(filled, cross), np.uint8)  # Its core is beside its rim.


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
        gone, pixels = pixels[goes], pixels[~goes]
        idle = 0 if len(gone) else idle + 1
        if idle == 2:
            break
        for bit, (row, column) in enumerate(RING):
            codes[gone - row * padded.shape[1] - column] &= 255 - (1 << bit)
    result = np.zeros(padded.shape, bool)
    result.ravel()[pixels[codes[pixels] & _FOUR_SIDES != _FOUR_SIDES]] = True
    return result[1:-1, 1:-1]
