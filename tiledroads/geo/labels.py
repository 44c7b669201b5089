"""Training labels on the imagery's grid, from a raster or from a GIS layer."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.legends import Colour, read_legend
from tiledroads.geo.mosaic import Mosaic
from tiledroads.geo.overlays import lay_over
from tiledroads.options import SceneOptions

MAX_VALUE = 65_535
"""The most that a GeoTIFF's colour table holds."""

Values = NDArray[np.uint8 | np.uint16]


class Drawing(Protocol):
    def reaches(self, box: Box) -> bool: ...

    def __call__(self, box: Box) -> Values:
        """0 where there is no label."""


@dataclass(frozen=True)
class Labels:
    name: str
    draw: Drawing
    raster: Mosaic | None = None
    """None for a GIS layer."""
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, Colour] = field(default_factory=dict)
    content: object = None
    """Changes when a GIS layer does."""


@dataclass(frozen=True)
class _Raster:
    mosaic: Mosaic

    def reaches(self, box: Box) -> bool:
        return self.mosaic.reaches(box)

    def __call__(self, box: Box) -> Values:
        planes = self.mosaic.values(box)
        name = self.mosaic.sources[0].path
        if any((plane != planes[0]).any() for plane in planes[1:-1]):
            raise InputError(f"{name} is in colour. Give --training one band of class numbers.")
        return planes[0] if planes.dtype == np.uint8 else checked_values(planes[0], name)


def raster_labels(named: Any, imagery: Mosaic, options: SceneOptions) -> Labels:
    mosaic = lay_over(imagery, named, options, "labels")
    first = mosaic.sources[0]
    legend = read_legend(first.path, first.access) if first.array is None else ({}, {})
    return Labels(first.path, _Raster(mosaic), mosaic, *legend)


def checked_values(values: NDArray[Any], name: str) -> Values:
    if (odd := (values < 0) | (values > MAX_VALUE) | (values != np.rint(values))).any():
        raise InputError(
            f"{name} holds the label {values[odd][0]:.10g}. Number the classes from 1 to "
            f"{MAX_VALUE:,}, with 0 or no-data for what is unlabelled."
        )
    return values.astype(np.uint16)
