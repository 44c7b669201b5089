"""Active nodes: C-means on the coordinates of ridge pixels, started from a uniform grid."""

from dataclasses import dataclass

import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Ints, sum_by
from tiledroads.kernels.graphs import components
from tiledroads.kernels.morphology import RING, crossings, neighbour_codes, ring_of

SUBPIXELS = 16
"""Positions are whole numbers of this fraction of a pixel, so that every tile agrees on them."""
REACH_CELLS = 6
"""Grid cells of ridge that decide a node and the nodes that it touches."""

_ARMS = np.array([crossings(ring_of(code)) for code in range(256)])
_NEIGHBOURS = np.array([code.bit_count() for code in range(256)])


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
    pixels = np.column_stack(np.divmod(flat, padded.shape[1])) - 1 + corner
    centres = pixels * SUBPIXELS + SUBPIXELS // 2
    codes = neighbour_codes(padded.view(np.uint8)).ravel()[flat]

    pairs = _touching_pixels(flat, codes, padded.shape[1])
    cluster = _c_means(pixels, centres, spacing)
    node = components(pairs[cluster[pairs[:, 0]] == cluster[pairs[:, 1]]], len(flat))
    first = np.unique(node, return_index=True)[1]

    # A centroid would cut the corner of a junction and fall short of a dead end.
    rank = np.select(
        [(_ARMS[codes] > 2) | (_NEIGHBOURS[codes] > 3), _NEIGHBOURS[codes] == 1], [2, 1]
    )
    best = np.zeros(len(first), rank.dtype)
    np.maximum.at(best, node, rank)
    counted = rank == best[node]
    position = _centroids(node[counted], centres[counted], len(first))

    low, high = np.sort(node[pairs], axis=1).T
    keys = np.unique((low * len(first) + high)[low != high])
    return ActiveNodes(pixels[first], position, np.column_stack(np.divmod(keys, len(first))))


def _touching_pixels(flat: Ints, codes: Bytes, width: int) -> Ints:
    """(pair, 2) indices into `flat` of the ridge pixels that touch, each pair once."""
    pairs = []
    for bit, (row, column) in enumerate(RING[:4]):
        has = np.flatnonzero(codes >> bit & 1)
        pairs.append(np.column_stack([has, flat.searchsorted(flat[has] + row * width + column)]))
    return np.concatenate(pairs)


def _c_means(pixels: Ints, centres: Ints, spacing: int) -> Ints:
    """Move each grid node to its cell's pixels, then give each pixel to the nearest of four.

    Every further round would widen the halo, and only slides the nodes along the ridge.
    """
    cell = pixels // spacing
    cell -= cell.min(axis=0) - 1
    rows, columns = cell.max(axis=0) + 2
    home = cell[:, 0] * columns + cell[:, 1]
    occupied, home_node = np.unique(home, return_inverse=True)
    moved = _centroids(home_node, centres, len(occupied))
    node_at = np.full(rows * columns, -1)
    node_at[occupied] = np.arange(len(occupied))

    down, right = np.where(2 * (pixels % spacing) >= spacing, 1, -1).T
    near = node_at[
        np.stack([home, home + right, home + down * columns, home + down * columns + right])
    ]
    squared = (moved[near, 0] - centres[:, 0]) ** 2 + (moved[near, 1] - centres[:, 1]) ** 2
    squared[near < 0] = np.iinfo(squared.dtype).max
    return np.asarray(near[squared.argmin(axis=0), np.arange(len(pixels))])


def _centroids(group: Ints, points: Ints, count: int) -> Ints:
    """The (group, 2) mean of each group's points, rounded down."""
    totals = sum_by(group, points, count).astype(np.int64)
    return np.asarray(totals // np.bincount(group, minlength=count)[:, None])
