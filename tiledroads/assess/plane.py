"""What the scores of lines and of polygons share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import shapely
from geopandas import GeoSeries
from numpy.typing import NDArray
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.crs import centred_on, check_on_globe, reproject

Shapes = NDArray[Any]


def on_one_plane(
    proposal: GeoSeries, truth: GeoSeries, pick: Callable[[GeoSeries, str], Shapes]
) -> tuple[Shapes, Shapes]:
    """The shapes picked from both, in a projection centred on the truth if it has any."""
    if (proposal.crs is None) != (truth.crs is None):
        bare, other = ("proposal", "truth") if proposal.crs is None else ("truth", "proposal")
        raise InputError(
            f"The {bare} has no CRS, but the {other} has one. Give the {bare} its CRS, "
            "for example with GeoSeries.set_crs or ogr2ogr -a_srs."
        )
    plane: CRS | None = None
    placed = []
    for name, series in (("truth", truth), ("proposal", proposal)):
        shapes = pick(series, name)
        points = shapely.get_coordinates(shapes)
        check_on_globe(points, series.crs, f"The {name}")
        if series.crs is not None and len(shapes):
            plane = plane or centred_on(points, series.crs)
            shapes = shapely.transform(shapes, partial(reproject, source=series.crs, target=plane))
        placed.append(shapes)
    return placed[1], placed[0]


def share(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole else 0.0
