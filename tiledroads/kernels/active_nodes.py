"""Active nodes: C-means on the coordinates of ridge pixels, started from a uniform grid."""

from dataclasses import dataclass

import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Ints
from tiledroads.kernels.graphs import components
from tiledroads.kernels.morphology import RING, crossings, neighbour_codes, ring_of

SUBPIXELS = 16
"""Positions are whole numbers of this fraction of a pixel, so that every tile agrees on them."""
REACH_CELLS = 6
"""Grid cells of ridge that decide a node and the nodes that it touches."""

_FAR = 2**20
"""In subpixels. No imagery lies this far before the corner of the grid."""


def _rank(code: int) -> int:
    """2 for a junction's pixel, 1 for a dead end's, else 0. A node lies amid its highest ranked
    pixels, since the middle of all would cut a junction's corner and fall short of a dead end."""
    neighbours = code.bit_count()
    return 2 if crossings(ring_of(code)) > 2 or neighbours > 3 else int(neighbours == 1)


_RANKS = np.array([_rank(code) for code in range(256)])


@dataclass(frozen=True)
class ActiveNodes:
    """The nodes found on a ridge, and which of them are neighbours along it."""

    first_pixel: Ints
    """(row, column) of each node's first pixel in reading order, which is the nodes' order too."""
    position: Ints
    """(row, column) in subpixels."""
    touching: Ints
    """Pairs of nodes whose pixels touch, the lower first."""


def find(ridge: Bools, corner: tuple[int, int], spacing: int) -> ActiveNodes:
    """The nodes of a ridge whose first pixel lies at `corner`, on a grid anchored at (0, 0).

    Grid nodes that attract no pixel are dead. One that attracts separate pieces of ridge
    becomes a node for each, so neighbouring roads are never averaged into one.
    """
    padded = np.pad(ridge, 1)
    flat = np.flatnonzero(padded)
    if not len(flat):
        nothing = np.empty((0, 2), np.int64)
        return ActiveNodes(nothing, nothing, nothing)
    pixels = np.stack(np.divmod(flat, padded.shape[1])) + np.subtract(corner, 1)[:, None]
    centres = pixels * SUBPIXELS + SUBPIXELS // 2
    codes = neighbour_codes(padded.view(np.uint8)).take(flat)

    tail, head = _touching_pixels(flat, codes, padded.shape)
    cluster = _c_means(pixels, centres, spacing)
    together = np.flatnonzero(cluster[tail] == cluster[head])
    node = components(np.stack([tail[together], head[together]]).T, len(flat))
    first = np.flatnonzero(np.diff(np.maximum.accumulate(node), prepend=-1))

    rank, best = _RANKS.take(codes), np.zeros(len(first), _RANKS.dtype)
    np.maximum.at(best, node, rank)
    counted = np.flatnonzero(rank == best[node])
    position = _centroids(node[counted], centres.take(counted, axis=1), len(first))

    tail, head = node[tail], node[head]
    keys = np.minimum(tail, head) * len(first) + np.maximum(tail, head)
    keys = np.sort(keys.compress(tail != head))
    touching = np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(first)))
    return ActiveNodes(pixels.T[first], position.T.copy(), touching)


def _touching_pixels(flat: Ints, codes: Bytes, shape: tuple[int, ...]) -> tuple[Ints, Ints]:
    """Indices into `flat` of the two ridge pixels of each pair that touch, each pair once."""
    index_at = np.empty(shape, np.int32)
    index_at.put(flat, np.arange(len(flat), dtype=np.int32))
    tails = [np.flatnonzero(codes & (1 << bit) > 0) for bit in range(4)]
    steps = (row * shape[1] + column for row, column in RING[:4])
    heads = [flat[tail] + step for tail, step in zip(tails, steps, strict=True)]
    return np.concatenate(tails), index_at.take(np.concatenate(heads))


def _c_means(pixels: Ints, centres: Ints, spacing: int) -> Ints:
    """Move each grid node to its cell's pixels, then give each pixel to the nearest of four.

    `pixels` and their `centres` are (2, pixel). Every further round would widen the halo, and
    only slides the nodes along the ridge.
    """
    cell = pixels // spacing
    down, right = 2 * (2 * (pixels - cell * spacing) >= spacing) - 1
    cell -= cell.min(axis=1, keepdims=True) - 1
    rows, columns = cell.max(axis=1) + 2
    home = cell[0] * columns + cell[1]
    moved = _centroids(home, centres, rows * columns)

    def squared_distance(node: Ints) -> Ints:
        return np.asarray(np.square(moved.take(node, axis=1) - centres).sum(axis=0))

    nearest, least = home, squared_distance(home)
    for node in (home + right, home + down * columns, home + down * columns + right):
        squared = squared_distance(node)
        nearest, least = nearest + (node - nearest) * (squared < least), np.minimum(squared, least)
    return np.asarray(nearest)


def _centroids(group: Ints, points: Ints, count: int) -> Ints:
    """The (2, group) means of (2, point) points, rounded down. An empty group's lies far away."""
    sizes = np.bincount(group, minlength=count)
    totals = np.stack([np.bincount(group, axis, count) for axis in points])
    return np.asarray(np.floor(totals / np.maximum(sizes, 1)) - _FAR * (sizes == 0), np.int64)
