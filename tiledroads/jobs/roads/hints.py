"""Where the user says that there are roads."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import shapely

from tiledroads.engine.layers import ALIGN
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.shapes import Vector, on_grid, read_shapes
from tiledroads.kernels.arrays import Ints

_SIDE = 256
_MOST_SQUARES = 48
_SPACING_PX = 4


def hinted_pixels(hints: Vector, mosaic: Mosaic, seed: int) -> list[tuple[Box, Ints]]:
    """A sample of the hints, as windows to read and the (row, column) pixels within each."""
    shapes = on_grid(read_shapes(hints, "points", "lines"), mosaic.grid, mosaic.source_crs)
    places = []
    for square in islice(squares_along(shapes, mosaic, _SIDE, seed), _MOST_SQUARES):
        outline = shapely.box(*square)
        inside = shapely.intersection(shapes.geometries[shapes.query(outline)], outline)
        points = shapely.get_coordinates(shapely.segmentize(inside, _SPACING_PX))
        window = square.grown(2 * ALIGN)
        places.append((window, (points - window.corner).astype(np.int64)))
    return places


def squares_along(shapes: shapely.STRtree, mosaic: Mosaic, side: int, seed: int) -> Iterator[Box]:
    """The squares of the grid that have both shapes and imagery, in a seeded order."""
    near = shapes.geometries[shapes.query(shapely.box(*mosaic.extent))]
    points = shapely.get_coordinates(shapely.segmentize(near, side / 4))
    corners = np.unique(points // side @ [side, side * 1j])
    for corner in np.random.default_rng(seed).permutation(corners):
        top, left = int(corner.real), int(corner.imag)
        if mosaic.reaches(square := Box(top, left, top + side, left + side)):
            yield square
