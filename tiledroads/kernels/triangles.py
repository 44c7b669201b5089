"""One block of a class map as Delaunay triangles, merged by class into polygons."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import Delaunay

from tiledroads.kernels.arrays import Bools, Floats, Ints, argmin_by, trim
from tiledroads.kernels.graphs import components

REACH = 2
STEP = 4
"""A border between classes gets a vertex this often. Blocks start on multiples of it."""
LATTICE = 2.0**-20
"""All vertices lie on multiples of this, in pixels, so that moving a block rounds none of them."""
_SLIVER = 5
_CENTRE = np.array([0.5, 0.5001])
"""Of a pixel, just off the diagonal that two triangles may share."""


@dataclass(frozen=True)
class Pieces:
    """The parts of segments in one block. Positions are (row, column) from its corner."""

    polygons: NDArray[Any]
    classes: Ints
    touching: Ints
    """(pair, 2) pieces that share an edge."""
    sides: tuple[Floats, ...]
    """For the top, left, bottom and right side, the edges on it in order: (start, stop, piece)."""

    @classmethod
    def of(cls, polygons: NDArray[Any], classes: Ints, side: int) -> Self:
        """From polygons that do not overlap, in a block of `side` pixels."""
        starts, stops, owners = _edges(polygons)
        sides = []
        for axis, line in (0, 0), (1, 0), (0, side), (1, side):
            is_on = (starts[:, axis] == line) & (stops[:, axis] == line)
            along = np.sort([starts[is_on, 1 - axis], stops[is_on, 1 - axis]], axis=0)
            sides.append(np.vstack([along, owners[is_on]]).T[np.argsort(along[0])])
        return cls(polygons, classes, touching(polygons), tuple(sides))


def touching(polygons: NDArray[Any]) -> Ints:
    """The (pair, 2) polygons that share an edge. Neighbours must have the same vertices on it."""
    starts, stops, owners = _edges(polygons)
    order = np.lexsort((middles := starts + stops).T)
    shared = np.flatnonzero((np.diff(middles[order], axis=0) == 0).all(axis=1))
    pairs = np.column_stack([owners[order[shared]], owners[order[shared + 1]]])
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)


def _edges(polygons: NDArray[Any]) -> tuple[Floats, Floats, Ints]:
    """The start and the end of every edge, and its polygon."""
    rings, owners = shapely.get_rings(polygons, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    is_edge = (np.diff(ring) == 0) & np.diff(points, axis=0).any(axis=1)
    return points[:-1][is_edge], points[1:][is_edge], owners[ring[1:]][is_edge]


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


def pieces_of(classes: NDArray[Any]) -> Pieces:
    """The polygons of a square block of classes, which has REACH round it. 0 is no data."""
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
    edges = edges[argmin_by(part[own[edges]], -theirs[edges])]
    taken = np.zeros(len(sizes), np.int64)
    taken[part[own[edges]]] = kind[other[edges]]
    kind = np.where(taken[part] > 0, taken[part], kind)
    is_inside = merged()[0]
    ends = points[mesh.simplices[:, [[1, 2], [2, 0], [0, 1]]].reshape(-1, 2)]
    is_border = ~is_inside & (own > other)
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(ends[is_border])))
    inside = mesh.find_simplex(shapely.get_coordinates(shapely.point_on_surface(faces)))
    faces, inside = faces[kind[inside] > 0], inside[kind[inside] > 0]
    return Pieces.of(faces, kind[inside], side)
