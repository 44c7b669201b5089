"""The six binary operators of the published method. Masks hold 0 and 1."""

from collections.abc import Callable, Sequence
from functools import cache

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bytes, translate

Step = tuple[str, int]
"""An operator and its size: a radius in pixels for open and close, else how many passes."""

RING = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
"""(row, column) of the neighbours, anticlockwise from the east. Bit i of a code is RING[i]."""


def apply(mask: Bytes, steps: Sequence[Step]) -> Bytes:
    """Run the operators in order on a (row, column) mask, and return the new mask."""
    for name, size in steps:
        if name in ("open", "close"):
            operation = cv2.MORPH_OPEN if name == "open" else cv2.MORPH_CLOSE
            mask = np.asarray(cv2.morphologyEx(mask, operation, _disk(size)), np.uint8)
        else:
            for _ in range(size):
                mask = _thicken(mask) if name == "thicken" else _by_rule(mask, _RULES[name])
    return mask


def reach(steps: Sequence[Step]) -> int:
    """How many pixels away a change of the mask can change the result."""
    return sum({"open": 2, "close": 2, "thicken": 4}.get(name, 1) * size for name, size in steps)


def neighbour_codes(mask: Bytes) -> Bytes:
    """Each pixel's eight neighbours as the bits of one byte."""
    weights = np.zeros((3, 3), np.float32)
    for bit, (row, column) in enumerate(RING):
        weights[row + 1, column + 1] = 1 << bit
    return np.asarray(cv2.filter2D(mask, -1, weights, borderType=cv2.BORDER_CONSTANT), np.uint8)


def ring_of(code: int) -> list[bool]:
    """Which of the eight neighbours are set in a code from `neighbour_codes`."""
    return [bool(code >> bit & 1) for bit in range(8)]


def crossings(ring: Sequence[bool]) -> int:
    """The 8-connected pieces that a pixel's neighbours form; 0 if all four sides are set."""
    return sum(not ring[i] and (ring[i + 1] or ring[(i + 2) % 8]) for i in (0, 2, 4, 6))


def _disk(radius: int) -> Bytes:
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return np.asarray(rows**2 + columns**2 <= radius**2, np.uint8)


Rule = Callable[[bool, list[bool]], bool]
_RULES: dict[str, Rule] = {
    "bridge": lambda centre, ring: centre or crossings(ring) > 1,
    "clean": lambda centre, ring: centre and any(ring),
    "majority": lambda centre, ring: centre + sum(ring) >= 5,
}


@cache
def _table(rule: Rule, centre: bool) -> Bytes:
    return np.array([rule(centre, ring_of(code)) for code in range(256)], np.uint8)


def _by_rule(mask: Bytes, rule: Rule) -> Bytes:
    """Set each pixel by a rule on its own value and its eight neighbours."""
    codes = neighbour_codes(mask)
    when_set, when_clear = (translate(codes, _table(rule, centre)) for centre in (True, False))
    return np.asarray((mask & when_set) | (~mask & when_clear), np.uint8)


def _thicken(mask: Bytes) -> Bytes:
    """Grow by one pixel to each side, wherever that joins nothing and closes no hole.

    Pixels are added in four interleaved lattices. No two of one lattice touch, so two shapes
    cannot meet by growing at the same moment.
    """
    beside = np.asarray(cv2.dilate(mask, _disk(1)), np.uint8)
    mask = mask.copy()
    for row, column in ((0, 0), (1, 1), (0, 1), (1, 0)):
        lattice = np.s_[row::2, column::2]
        mask[lattice] |= beside[lattice] & _table(_is_simple, False)[neighbour_codes(mask)[lattice]]
    return mask


def _is_simple(_centre: bool, ring: list[bool]) -> bool:
    """Whether setting the pixel leaves the mask's topology as it is."""
    return crossings(ring) == 1
