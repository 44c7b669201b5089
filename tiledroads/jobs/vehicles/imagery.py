"""Which pixels are imagery, where vehicles may be as black or as white as no-data is."""

from dataclasses import replace

import cv2
import numpy as np

from tiledroads.engine.layers import ALIGN
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.sources import Source
from tiledroads.kernels import collar
from tiledroads.kernels.arrays import Bytes, round_up, trim

_RIM = 3
"""Given back to the imagery: what lies on a blown-out pavement would lose its edge."""
MARGIN = round_up(collar.REACH + _RIM, ALIGN)


def with_black_and_white(mosaic: Mosaic) -> Mosaic:
    """Reads no-data values of pure black or white as colours, for `in_view` to tell apart."""
    return replace(mosaic, sources=tuple(map(_with_black_and_white, mosaic.sources)))


def in_view(planes: Bytes) -> tuple[Bytes, Bytes]:
    """Colours and validity, less `MARGIN`. Black or white wider than any vehicle is no-data."""
    image, valid = planes[:3], planes[3]
    seen = collar.without_collar(image, valid.view(bool))
    if not np.array_equal(seen, valid):
        valid = valid & cv2.dilate(seen.view(np.uint8), np.ones((2 * _RIM + 1,) * 2, np.uint8))
    return trim(image, MARGIN), trim(valid, MARGIN)


def _with_black_and_white(source: Source) -> Source:
    is_plain = source.dtype.startswith("uint") and source.palette is None
    if not (is_plain and source.nodata in (0, np.iinfo(source.dtype).max)):
        return source
    others = tuple(map(_with_black_and_white, source.other_bands))
    return replace(source, nodata=None, other_bands=others)
