"""A box of a mosaic and of a road layer, as a model is trained on them."""

import numpy as np
import shapely

from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bools, Bytes, trim
from tiledroads.kernels.radiometry import Stretch
from tiledroads.training.roads.examples import FARTHEST, distance_to


def read_normalised(mosaic: Mosaic, stretch: Stretch, box: Box) -> tuple[Bytes, Bools]:
    """The (row, column, band) colours that a model would see of `box`, and which are imagery."""
    cells = box.snapped(contrast.CELL)
    planes = mosaic.read(cells.grown(contrast.REACH), stretch)
    valid = planes[3].view(bool)
    image = contrast.normalise(planes[:3], valid, contrast.REACH)[:, *box.within(cells)]
    return np.ascontiguousarray(image.transpose(1, 2, 0)), trim(valid, contrast.REACH)[
        box.within(cells)
    ]


def distance_in(lines: shapely.STRtree, box: Box) -> Bytes:
    """The distance of each pixel of `box` to lines on the grid, as a label."""
    window = box.grown(FARTHEST)
    near = lines.geometries[lines.query(shapely.box(*window))]
    near = shapely.get_parts(shapely.clip_by_rect(near, *window.grown(2)))
    return distance_to((shapely.get_coordinates(line) - box.corner for line in near), box.shape)
