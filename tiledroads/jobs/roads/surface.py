"""The `surface` layer: polygons of the ground that the roads really cover."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from tiledroads.engine.store import Arrays
from tiledroads.geo.box import Box
from tiledroads.jobs.records import picture_record, pictures_in
from tiledroads.kernels.arrays import Bytes

CELL = 4096
"""Polygons are cut every so many pixels from the imagery's corner, whatever the tiles are. All
roads of a country would otherwise be one polygon, which no program could draw."""
SMALLEST_M2 = 80.0
"""Of a polygon or a hole. Smaller ones are specks and cars."""
_SIMPLIFY_PX = 0.9
_LONGEST_SIDE_PX = 512
"""A straight side is a curve in another projection."""
_FEW_CELLS = 400
_CELLS_ACROSS_PATCH = 4


def surface_record(tile: Box, surface: Bytes) -> Arrays:
    """What a tile keeps of its (1, row, column) surface of 0 and 1: eight pixels to a byte."""
    return picture_record("surface", _in_bytes(tile), np.packbits(surface, axis=2))


def patches(extent: Box, regions: Iterable[Box]) -> list[Box]:
    """The squares that are traced in one task each: single cells, or in a large extent several."""
    side = CELL * (1 if extent.area <= _FEW_CELLS * CELL**2 else _CELLS_ACROSS_PATCH)
    top, left = extent.corner
    moved = ((core & extent).moved(-top, -left) for core in regions if (core & extent).area)
    squares = sorted({square for core in moved for square in core.snapped(side).split(side)})
    return [square.moved(top, left) & extent for square in squares]


def polygons_in(patch: Box, records: list[Arrays], resolution: float) -> NDArray[Any]:
    """The surface in a patch as polygons on the grid, from the records of the regions there."""
    return np.concatenate([_traced(cell, records, resolution) for cell in patch.split(CELL)])


def _traced(cell: Box, records: list[Arrays], resolution: float) -> NDArray[Any]:
    mask = np.zeros(np.add(cell.shape, 1), np.uint8)
    for box, (bits,) in pictures_in(records, "surface", _in_bytes(cell)):
        tile = Box(box.top, 8 * box.left, box.bottom, 8 * box.right)
        rows, columns = (part := tile & cell).within(tile)
        mask[part.within(cell)] = np.unpackbits(bits[rows], axis=1, count=columns.stop)[:, columns]
    # Contours run through the centres of pixels. On the corners of the set pixels, they are exact.
    corners = cv2.dilate(mask, np.ones((2, 2), np.uint8))
    contours, tree = cv2.findContours(corners, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    large = np.flatnonzero(
        np.fromiter(map(cv2.contourArea, contours), float) * resolution**2 >= SMALLEST_M2
    )
    rings = {at: cv2.approxPolyDP(contours[at], _SIMPLIFY_PX, True) for at in large.tolist()}
    if not (rings := {at: ring for at, ring in rings.items() if len(ring) >= 3}):
        return np.empty(0, object)
    numbers = np.array(list(rings))
    shell = np.where(tree[0, numbers, 3] < 0, numbers, tree[0, numbers, 3])
    outlines = shapely.linearrings(
        np.concatenate(list(rings.values()))[:, 0, ::-1] + cell.corner,
        indices=np.repeat(np.arange(len(rings)), list(map(len, rings.values()))),
    )
    is_long = shapely.length(outlines) > 2 * _LONGEST_SIDE_PX
    outlines[is_long] = shapely.segmentize(outlines[is_long], _LONGEST_SIDE_PX)
    order = np.argsort(shell, kind="stable")  # A shell is listed before its holes.
    shapes = shapely.polygons(
        outlines[order], indices=np.unique(shell, return_inverse=True)[1][order]
    )
    broken = ~shapely.is_valid(shapes)  # Simplifying can push a ring over a narrow gap.
    shapes[broken] = shapely.buffer(shapes[broken], 0)
    parts = shapely.get_parts(shapes)
    return np.asarray(parts[shapely.area(parts) * resolution**2 >= SMALLEST_M2])


def _in_bytes(box: Box) -> Box:
    return Box(box.top, box.left // 8, box.bottom, -(-box.right // 8))
