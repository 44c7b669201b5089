"""Imagery and centrelines, as the arrays that training draws its crops from."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.kernels import collar, contrast
from tiledroads.kernels.arrays import Bytes, round_up, trim
from tiledroads.kernels.radiometry import Stretch

UNKNOWN = 255
"""The distance given to pixels with no imagery."""
STEPS_PER_PIXEL = 8

_FARTHEST = 25
_HALO = contrast.REACH + round_up(collar.REACH, contrast.CELL)


@dataclass(frozen=True)
class Example:
    image: Bytes
    """Normalised (row, column, band) colours."""
    distance: Bytes
    """To the nearest centreline, in steps."""

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.distance != UNKNOWN))


def read_example(mosaic: Mosaic, stretch: Stretch, lines: shapely.STRtree, box: Box) -> Example:
    """What the model would see of `box`, and where its roads are."""
    cells = box.snapped(contrast.CELL)
    planes = mosaic.read(cells.grown(_HALO), stretch)
    valid = collar.without_collar(planes[:3], planes[3].view(bool))
    image = contrast.normalise(planes[:3], valid, _HALO)[:, *box.within(cells)]
    distance = distance_to(lines, box)
    distance[~trim(valid, _HALO)[box.within(cells)]] = UNKNOWN
    return Example(np.ascontiguousarray(image.transpose(1, 2, 0)), distance)


def distance_to(lines: shapely.STRtree, box: Box) -> Bytes:
    """Drawn at twice the resolution, so that a line is placed to a quarter of a pixel."""
    window = box.grown(_FARTHEST)
    near = lines.geometries[lines.query(shapely.box(*window))]
    near = shapely.get_parts(shapely.clip_by_rect(near, *window.grown(2)))
    sixteenths = [
        np.rint(16 * (2 * (shapely.get_coordinates(line) - window.corner) - 0.5))[:, ::-1]
        for line in near
    ]
    canvas = np.ones(np.multiply(window.shape, 2), np.uint8)
    cv2.polylines(canvas, [line.astype(np.int32) for line in sixteenths], False, (0,), shift=4)
    fine = cv2.distanceTransform(canvas, cv2.DIST_L2, cv2.DIST_MASK_5).clip(0, 2 * _FARTHEST)
    pixels = cv2.resize(fine, window.shape[::-1], interpolation=cv2.INTER_AREA) / 2
    return np.asarray(np.rint(STEPS_PER_PIXEL * trim(pixels, _FARTHEST)), np.uint8)
