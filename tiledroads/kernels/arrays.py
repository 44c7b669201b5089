"""Names for the array types, and the array idioms that several kernels share."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]


def trim(array: NDArray[Any], margin: int) -> NDArray[Any]:
    """Cut `margin` pixels off all four sides."""
    rows, columns = array.shape[-2:]
    return array[..., margin : rows - margin, margin : columns - margin]


def bounds(mask: Bytes, margin: int = 0, *, scale: int = 1) -> tuple[slice, slice]:
    """The rows and columns that hold the set pixels, on a grid `scale` times as fine."""
    left, top, columns, rows = (scale * side for side in cv2.boundingRect(mask))
    return (
        slice(max(top - margin, 0), top + rows + margin),
        slice(max(left - margin, 0), left + columns + margin),
    )


def translate(plane: Bytes, table: Bytes) -> Bytes:
    """Look up each byte of a plane in a table of 256. It is `table[plane]`, but faster."""
    return np.asarray(cv2.LUT(plane, table), np.uint8)


def expit(logits: NDArray[Any]) -> Floats:
    """Probabilities from logits. SciPy has this too, but is slow to import."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def round_up(value: float, multiple: int) -> int:
    """The least multiple of `multiple` that is not below `value`."""
    return int(-(-value // multiple) * multiple)


def sum_by(group: Ints, values: NDArray[Any], count: int) -> Floats:
    """The sum of the rows of `values` in each of `count` groups."""
    if values.ndim == 1:
        return np.bincount(group, values, count).astype(float)
    return np.column_stack([sum_by(group, column, count) for column in values.T])


def argmin_by(group: Ints, values: NDArray[Any]) -> Ints:
    """The index of the least value in each group that occurs. The first wins a tie."""
    order = np.lexsort((values, group))
    return np.asarray(order[np.diff(group[order], prepend=-1) != 0])


def spans(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Lay ranges end to end, and give each item's range and its value.

    Starts [10, 20] and counts [2, 1] give the ranges [0, 0, 1] and the values [10, 11, 20].
    """
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner]


def norm(vectors: NDArray[Any]) -> Floats:
    """Lengths along the last axis, by operations that round alike on every CPU."""
    return np.asarray(np.sqrt(vectors[..., 0] ** 2.0 + vectors[..., 1] ** 2.0))


def unit(vectors: NDArray[Any]) -> Floats:
    """(..., 2) vectors scaled to length 1. A zero vector stays zero."""
    return np.asarray(vectors / np.maximum(norm(vectors), 1e-9)[..., None])


def hashed(*columns: Ints) -> Ints:
    """A number from 1 to 2**52 for each row of whole numbers, which a float can hold exactly."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        state += column.astype(np.int64).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)  # SplitMix64.
    return (state >> np.uint64(12)).astype(np.int64) + 1
