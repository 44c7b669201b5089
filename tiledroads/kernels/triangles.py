"""One block of a class map as Delaunay triangles, merged by class into polygons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import Delaunay

from tiledroads.kernels.arrays import Bools, Floats, Ints, least_by, spans, trim
from tiledroads.kernels.graphs import components

REACH = 2
STEP = 4
"""A border between classes gets a vertex this often. Blocks start on multiples of it."""
_SLIVER = 5
_CENTRE = np.array([0.5, 0.5001])
"""Of a pixel, just off the diagonal that two triangles may share."""


@dataclass(frozen=True)
class Pieces:
    """The parts of segments in one block. Positions are (row, column) from its corner."""

    polygons: NDArray[Any]
    classes: Ints
    heights: Floats
    """(piece, 2): the sum of the heights that are known, and their number."""
    touching: Ints
    """(pair, 2) pieces that share an edge."""
    sides: Ints
    """(4, pixel): the piece along the top, left, bottom and right side, or -1."""


def vertices(classes: NDArray[Any]) -> Bools:
    """Which pixel corners of a square block are vertices. `classes` has REACH round the block.

    The rule looks at nothing else, so two blocks choose the same vertices on their seam.
    """
    side = len(classes) - 2 * REACH + 1
    flat, upright = classes[:-1] != classes[1:], classes[:, :-1] != classes[:, 1:]
    far_left, left, right, far_right = (flat[1 : side + 1, at : at + side] for at in range(4))
    far_up, up, down, far_down = (upright[at : at + side, 1 : side + 1] for at in range(4))
    on_line = np.arange(side) % STEP == 0
    chosen = ((left | right) & on_line) | ((up | down) & on_line[:, None])
    chosen |= (left & right & (up | down)) | (up & down & (left | right))  # Junctions.
    chosen |= ((left & far_left) | (right & far_right)) & ((up & far_up) | (down & far_down))
    # Every corner on the rim of no-data: edges one pixel long are in any Delaunay triangulation.
    void = trim(classes == 0, 1)
    around = np.array([void[:-1, :-1], void[:-1, 1:], void[1:, :-1], void[1:, 1:]])
    chosen |= around.any(axis=0) & ~around.all(axis=0)
    chosen[:: side - 1, :: side - 1] = True
    return np.asarray(chosen)


def pieces_of(classes: NDArray[Any], heights: Floats) -> Pieces:
    """`heights` cover the block alone, and are NaN where unknown."""
    points, inner = np.argwhere(vertices(classes)), trim(classes, REACH)
    mesh = Delaunay(points)
    count, side = len(mesh.simplices), len(inner)
    holder = mesh.find_simplex(np.indices(inner.shape).reshape(2, -1).T + _CENTRE)
    # A triangle has the class of most of its pixels, or else of the pixel at its centre.
    values, codes = np.unique(inner, return_inverse=True)
    votes = np.bincount(holder * len(values) + codes.ravel(), minlength=count * len(values))
    votes = 2 * votes.reshape(count, -1)
    centres = points[mesh.simplices].mean(axis=1)
    votes[np.arange(count), codes[*centres.astype(int).clip(0, side - 1).T]] += 1
    kind = values[votes.argmax(axis=1)].astype(np.int64)

    own, other = np.repeat(np.arange(count), 3), mesh.neighbors.ravel()

    def merged() -> tuple[Bools, Ints]:
        is_inside = (other >= 0) & (kind[own] == kind[other])
        return is_inside, components(np.column_stack([own, other])[is_inside], count)

    # Triangles that span a border can leave slivers, which go to their largest neighbour.
    part = merged()[1]
    sizes = np.bincount(part[holder], minlength=part.max() + 1)
    sizes[part[own[other < 0]]] += _SLIVER  # It may go on in the next block.
    ours, theirs = sizes[part[own]], sizes[part[other]]
    edges = np.flatnonzero((ours < _SLIVER) & (theirs >= _SLIVER) & (kind[own] * kind[other] > 0))
    edges = edges[least_by(part[own[edges]], -theirs[edges])]
    taken = np.zeros(len(sizes), np.int64)
    taken[part[own[edges]]] = kind[other[edges]]
    kind = np.where(taken[part] > 0, taken[part], kind)
    is_inside, part = merged()
    ends = points[mesh.simplices[:, [[1, 2], [2, 0], [0, 1]]].reshape(-1, 2)]
    is_border = ~is_inside & (own > other)
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(ends[is_border])))
    inside = mesh.find_simplex(shapely.get_coordinates(shapely.point_on_surface(faces)))
    faces, inside = faces[kind[inside] > 0], inside[kind[inside] > 0]
    numbers = np.full(part.max() + 1, -1)
    numbers[part[inside]] = np.arange(len(faces))
    piece = numbers[part]

    known = np.isfinite(heights.ravel()) & (piece[holder] >= 0)
    under = piece[holder][known]
    sums = [np.bincount(under, w, len(faces)) for w in (heights.ravel()[known], None)]
    pairs = piece[np.column_stack([own, other])[is_border & (other >= 0)]]
    touching = np.unique(pairs[(pairs >= 0).all(axis=1)], axis=0)
    sides = _sides(ends[other < 0], piece[own[other < 0]], side)
    return Pieces(faces, kind[inside], np.column_stack(sums).astype(float), touching, sides)


def _sides(ends: Ints, pieces: Ints, side: int) -> Ints:
    low, high = ends.min(axis=1), ends.max(axis=1)
    edges, is_flat = np.arange(len(ends)), (low[:, 0] == high[:, 0]).astype(int)
    which = 1 - is_flat + 2 * (low[edges, 1 - is_flat] > 0)
    edge, pixel = spans(low[edges, is_flat], (high - low).sum(axis=1))
    sides = np.full((4, side), -1)
    sides[which[edge], pixel] = pieces[edge]
    return sides
