"""The `surface` layer: polygons of the ground that the roads really cover."""

from collections.abc import Callable, Iterable, Iterator

import cv2
import numpy as np
import pyarrow as pa
import shapely

from tiledroads.engine.run import embedded, thread_count
from tiledroads.engine.store import Store, scratch_folder
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.layers import VectorLayer, table_of
from tiledroads.kernels.arrays import Bytes

CELL = 4096
"""Polygons are cut every so many pixels from the imagery's corner, whatever the tiles are. All
roads of a country would otherwise be one polygon, which no program could draw."""
SMALLEST_M2 = 80.0
"""Of a polygon or a hole. Smaller ones are specks and cars."""
_SIMPLIFY_PX = 0.9
_CELLS_IN_MEMORY = 16

Masks = Callable[[Box], Iterable[tuple[Box, Bytes]]]
"""Gives the tiles that touch a box, each with its surface as 0 and 1."""


def surface_layer(
    masks_in: Masks, regions: list[Box], mosaic: Mosaic, workers: int | None
) -> VectorLayer:
    """Trace the surface, and keep it packed until it is asked for."""
    cells = list(_cells(mosaic.extent, regions))
    store: Store = {} if len(cells) <= _CELLS_IN_MEMORY else scratch_folder()

    def trace(index: int) -> None:
        shapes = _polygons(masks_in, cells[index], mosaic.grid.resolution)
        shapes = shapely.transform(shapely.segmentize(shapes, 512), mosaic.to_output)
        store[str(index)] = shapely.to_wkb(shapely.geometrycollections(list(shapes) or [None]))

    with embedded(min(thread_count(workers), 4)) as threads:
        threads.each(trace, range(len(cells)))

    def batches() -> Iterator[pa.Table]:
        for index in range(len(cells)):
            yield table_of(shapely.get_parts(shapely.from_wkb(store[str(index)])))

    return VectorLayer("Polygon", mosaic.output_crs, batches)


def _polygons(masks_in: Masks, cell: Box, resolution: float) -> np.ndarray:
    """The surface in one cell, as polygons of (row, column) positions on the grid."""
    mask = np.zeros(np.add(cell.shape, 1), np.uint8)
    for tile, surface in masks_in(cell):
        if (part := tile & cell).area:
            mask[part.within(cell)] = surface[part.within(tile)]
    # Contours run through the centres of pixels. On the corners of the set pixels, they are exact.
    corners = cv2.dilate(mask, np.ones((2, 2), np.uint8))
    contours, tree = cv2.findContours(corners, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings: dict[int, list[np.ndarray]] = {}
    for index, contour in enumerate(contours):
        if cv2.contourArea(contour) * resolution**2 >= SMALLEST_M2:
            ring = cv2.approxPolyDP(contour, _SIMPLIFY_PX, True)[:, 0, ::-1] + cell.corner
            if len(ring) >= 3:  # A shell is listed before its holes.
                parent = tree[0, index, 3]
                rings.setdefault(index if parent < 0 else parent, []).append(ring)
    shapes = np.array([shapely.Polygon(shell, holes) for shell, *holes in rings.values()], object)
    broken = ~shapely.is_valid(shapes)  # Simplifying can push a ring over a narrow gap.
    shapes[broken] = shapely.buffer(shapes[broken], 0)
    parts = shapely.get_parts(shapes)
    return np.asarray(parts[shapely.area(parts) * resolution**2 >= SMALLEST_M2])


def _cells(extent: Box, regions: Iterable[Box]) -> Iterator[Box]:
    """The cells that the regions touch, in reading order."""
    top, left = extent.corner
    moved = ((core & extent).moved(-top, -left) for core in regions if (core & extent).area)
    for cell in sorted({cell for core in moved for cell in core.snapped(CELL).split(CELL)}):
        yield cell.moved(top, left) & extent
