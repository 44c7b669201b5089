"""Bringing two layers, in any two CRSs, onto one plane in metres."""

from functools import partial
from typing import Any

import numpy as np
import shapely
from geopandas import GeoSeries
from numpy.typing import NDArray
from pyproj import CRS
from scipy.spatial import KDTree

from tiledroads.errors import InputError
from tiledroads.geo.crs import WGS84, check_on_globe, local_plane, reproject
from tiledroads.kernels.arrays import Floats, Ints, norm
from tiledroads.kernels.graphs import components

Shapes = NDArray[Any]

_SHORTEST_STEP_M = 0.1  # No map in metres has most of its vertices closer together than this.
_SITE_CELL_DEGREES = 2.0
_BETWEEN_SITES_M = 1000.0


def crs_of_each(layers: dict[str, tuple[Floats, CRS | None]]) -> list[CRS | None]:
    """The 2D CRS of each layer, from its vertices and its own CRS, by what messages call it.

    A layer with no CRS is in WGS 84 if its coordinates look like degrees, and else in metres.
    Layers are refused if only some have a CRS, or if their coordinates do not fit it.
    """
    found = {}
    for name, (points, own) in layers.items():
        crs = own.to_2d() if own else WGS84 if _looks_like_degrees(points) else None
        check_on_globe(points, crs, name[0].upper() + name[1:])
        found[name] = crs
    known = next((crs for crs in found.values() if crs is not None), None)
    for name, (points, _) in layers.items():
        if known is not None and found[name] is None and len(points):
            raise InputError(
                f"{name[0].upper() + name[1:]} has no CRS, but the other layer has one. Give "
                f"{name} its CRS, for example with GeoSeries.set_crs or ogr2ogr -a_srs."
            )
    return [crs or known for crs in found.values()]


def on_one_plane(proposal: GeoSeries, truth: GeoSeries) -> tuple[Shapes, Shapes]:
    """The shapes of both in ground metres.

    No one projection suits places that are far apart, so each such site gets its own, and the
    sites are laid side by side.
    """
    named = {"the truth": truth, "the proposal": proposal}
    crss = crs_of_each(
        {name: (shapely.get_coordinates(x.to_numpy()), x.crs) for name, x in named.items()}
    )
    layers = [truth.to_numpy().copy(), proposal.to_numpy().copy()]
    if crss[0] is None or not len(truth) + len(proposal):
        return layers[1], layers[0]
    common = crss[0] if crss[0].is_engineering else WGS84
    middles = np.vstack(
        [reproject(_middles(shapes), crs, common) for shapes, crs in zip(layers, crss, strict=True)]
    )
    site = np.zeros(len(middles), int) if common.is_engineering else _sites(middles)
    shapes, is_truth, east = np.concatenate(layers), np.arange(len(site)) < len(truth), None
    for is_here in (site == number for number in range(site.max() + 1)):
        is_anchor = is_here & is_truth if (is_here & is_truth).any() else is_here
        plane = local_plane(middles[is_anchor], common)
        for rows, crs in zip((is_here & is_truth, is_here & ~is_truth), crss, strict=True):
            shapes[rows] = shapely.transform(
                shapes[rows], partial(reproject, source=crs, target=plane)
            )
        if east is not None:
            shift = east + _BETWEEN_SITES_M - shapely.total_bounds(shapes[is_here])[0]
            shapes[is_here] = shapely.transform(shapes[is_here], partial(np.add, [shift, 0]))
        east = shapely.total_bounds(shapes[is_here])[2]
    return shapes[~is_truth], shapes[is_truth]


def share(part: float, whole: float) -> float:
    """`part / whole`, at most 1, and 0 if there is no whole."""
    return min(part / whole, 1.0) if whole else 0.0


def _looks_like_degrees(points: Floats) -> bool:
    if len(points) < 2 or not (np.abs(points) <= [360, 90]).all():
        return False
    steps = norm(np.diff(points, axis=0))
    return bool(
        steps.any() and np.quantile(steps[steps > 0], 0.5, method="lower") < _SHORTEST_STEP_M
    )


def _middles(shapes: Shapes) -> Floats:
    """The middle vertex of each shape."""
    counts = shapely.get_num_coordinates(shapes)
    return np.asarray(shapely.get_coordinates(shapes)[counts.cumsum() - (counts + 1) // 2])


def _sites(degrees: Floats) -> Ints:
    """Numbers the groups of points that are hundreds of kilometres from all the others."""
    cells, cell = np.unique(degrees // _SITE_CELL_DEGREES @ [1, 1j], return_inverse=True)
    longitude, latitude = np.radians(_SITE_CELL_DEGREES) * np.array([cells.real, cells.imag])
    on_sphere = np.column_stack(
        [
            np.cos(latitude) * np.cos(longitude),
            np.cos(latitude) * np.sin(longitude),
            np.sin(latitude),
        ]
    )
    reach = 1.5 * np.radians(_SITE_CELL_DEGREES)
    return components(KDTree(on_sphere).query_pairs(reach, output_type="ndarray"), len(cells))[cell]
