"""The classic texture features: co-occurrence (Haralick et al. 1973) and Laws' energies (1980)."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bytes, Floats, translate
from tiledroads.kernels.windows import Window, shifted, spaced

DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
LAWS_VECTORS = {
    3: ((1, 2, 1), (-1, 0, 1), (-1, 2, -1)),
    5: (
        (1, 4, 6, 4, 1),
        (-1, -2, 0, 2, 1),
        (-1, 0, 2, 0, -1),
        (-1, 2, 0, -2, 1),
        (1, -4, 6, -4, 1),
    ),
    7: (
        (1, 6, 15, 20, 15, 6, 1),
        (-1, -4, -5, 0, 5, 4, 1),
        (-1, -2, 1, 4, 1, -2, -1),
        (-1, 0, 3, 0, -3, 0, 1),
        (1, -2, -1, 4, -1, -2, 1),
        (-1, 6, -15, 20, -15, 6, -1),
    ),
}


def equalising_table(grey: Bytes, levels: int) -> Bytes:
    """From bytes to levels that are equally common in a sample."""
    counts = np.bincount(grey.ravel(), minlength=256)
    ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    return np.asarray(np.minimum(ranks * levels, levels - 1), np.uint8)


def cooccurrence(
    image: Bytes, levels: int, offset: tuple[int, int], window: Window
) -> tuple[Floats, Floats, Floats]:
    """Contrast, energy and entropy of the symmetric matrix of the pairs that start in a window."""
    margin = max(map(abs, offset))
    other = shifted(np.pad(image, margin), margin, *offset)
    pairs = np.minimum(image, other) * np.uint8(levels) + np.maximum(image, other)
    steps = (np.arange(256) % levels - np.arange(256) // levels) ** 2
    contrast = window.mean(translate(pairs, steps.clip(0, 255).astype(np.uint8)))
    shares = np.arange(max(window.area + 1, 256)) / window.area

    def terms(entries: int) -> Floats:
        """What a count adds to the two sums, when it is spread over so many entries."""
        each = shares / entries
        both = entries * np.array([each**2, -each * np.log(np.maximum(each, 1e-300))])
        return both.astype(np.float32)

    tables, sums = (terms(1), terms(2)), np.zeros((2, *contrast.shape), np.float32)
    for low, high in combinations_with_replacement(range(levels), 2):
        if (marked := pairs == low * levels + high).any():
            counts = window.count(marked)
            for total, table in zip(sums, tables[low != high], strict=True):
                total += cv2.LUT(counts, table) if len(table) == 256 else table.take(counts)
    return contrast, np.sqrt(sums[0]), sums[1]


def laws_energies(grey: Bytes, length: int, step: int, window: Window) -> Iterator[Floats]:
    """For each mask that two vectors make, but the first, which only measures brightness."""
    plane, vectors = grey.astype(np.float32), [spaced(v, step) for v in LAWS_VECTORS[length]]
    gain = np.float32(2.0 ** -min(2 * length - 2, 8))
    for down, across in list(product(vectors, repeat=2))[1:]:
        response = cv2.sepFilter2D(plane, -1, across * gain, down)
        yield window.energy(np.asarray(response, np.float32))
