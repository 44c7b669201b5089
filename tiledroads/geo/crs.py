"""Moving (point, 2) arrays of x and y between CRSs, and measuring them on the ground.

A CRS of None is a plane in metres, as for a picture with no georeferencing. An engineering CRS,
such as a site's own grid, is a plane in its own unit, with no place on the globe.
"""

from functools import lru_cache

import numpy as np
from pyproj import CRS, Transformer
from pyproj.crs import ProjectedCRS
from pyproj.crs.coordinate_operation import StereographicConversion
from pyproj.exceptions import CRSError, ProjError

from tiledroads.errors import InputError
from tiledroads.kernels.arrays import Floats, Ints, norm, sum_by

WGS84 = CRS("EPSG:4326")
_SHORT_STEP_DEGREES = 0.01
_SITE_METRES = CRS('LOCAL_CS["Site grid",UNIT["metre",1]]')


@lru_cache(maxsize=256)
def parse_crs(text: str, option: str) -> CRS:
    """Cached, so that the thousands of files in one CRS share one object."""
    try:
        return CRS(text).to_2d()
    except CRSError:
        raise InputError(f"{text} is not a CRS. Give {option} as EPSG:32633, say.") from None


@lru_cache(maxsize=64)
def _transformer(source: CRS, target: CRS) -> Transformer:
    for crs in (source, target):
        if crs.is_engineering:
            raise InputError(
                f"{crs.name} is a local engineering CRS with no place on the globe, and the other "
                "data has one. Georeference the local file, or give both in the local CRS."
            )
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise InputError(
            f"There is no way from {source.name} to {target.name}. Check the CRS of each file."
        ) from error


def reproject(points: Floats, source: CRS | None, target: CRS | None) -> Floats:
    if source is None or target is None or source is target or not len(points):
        return points
    if source.is_engineering and target.is_engineering:
        return points * (_metres_in_unit(source) / _metres_in_unit(target))
    return np.column_stack(_transformer(source, target).transform(*points.T.copy()))


def _metres_in_unit(crs: CRS | None) -> float:
    return 1.0 if crs is None else float(crs.axis_info[0].unit_conversion_factor)


def near_longitude(points: Floats, crs: CRS | None, longitude: float | Floats) -> Floats:
    """The same points with longitudes that run on past 180, rather than jump, near `longitude`."""
    if crs is None or not crs.is_geographic:
        return points
    return np.asarray(points - np.round((points[:, :1] - longitude) / 360) * [360, 0])


def to_degrees(points: Floats, crs: CRS) -> Floats:
    """Longitudes and latitudes on the CRS's own datum."""
    assert crs.geodetic_crs is not None
    unit = crs.geodetic_crs.axis_info[0].unit_conversion_factor  # Some datums count in grads.
    return np.asarray(reproject(points, crs, crs.geodetic_crs) * np.degrees(unit))


def ground_distance(start: Floats, end: Floats, crs: CRS | None) -> Floats:
    """Geodesic metres between pairs of points; NaN where one is not on the globe."""
    if crs is None or crs.is_engineering or not len(start):
        return norm(end - start) * _metres_in_unit(crs)
    geod = crs.get_geod()
    assert geod is not None
    start, end = np.split(to_degrees(np.vstack([start, end]), crs), 2)
    return np.asarray(geod.inv(*start.T, *end.T)[2])


def line_lengths(points: Floats, line: Ints, crs: CRS | None) -> Floats:
    """Geodesic metres along each line. `line` numbers the points' lines, in order from 0."""
    within = np.diff(line) == 0
    return sum_by(
        line[1:][within], _step_lengths(points, crs)[within], int(line.max(initial=-1)) + 1
    )


def _step_lengths(points: Floats, crs: CRS | None) -> Floats:
    """Geodesic metres from each point to the next."""
    if crs is None or crs.is_engineering or len(points) < 2:
        return norm(np.diff(points, axis=0)) * _metres_in_unit(crs)
    geod = crs.get_geod()
    assert geod is not None
    longitude, latitude = to_degrees(points, crs).T
    east, north = np.diff(longitude), np.diff(latitude)
    # The ellipsoid's radii at the middle of a short step give its length to a part in 10**8, and
    # ten times as fast as the general solution.
    cosine = np.cos(np.radians(latitude[:-1] + north / 2))
    flatness = 1 - geod.es * (1 - cosine**2)
    squared = ((east * cosine) ** 2 + (north * (1 - geod.es) / flatness) ** 2) / flatness
    metres = np.radians(geod.a * np.sqrt(squared))
    far = np.flatnonzero(~(np.maximum(abs(east), abs(north)) < _SHORT_STEP_DEGREES))
    if len(far):
        ends = longitude[far], latitude[far], longitude[far + 1], latitude[far + 1]
        metres[far] = geod.inv(*ends)[2]
    return np.asarray(metres)


def check_on_globe(points: Floats, crs: CRS | None, name: str) -> None:
    """Refuse coordinates that cannot be in `crs`, such as metres in a file that says degrees."""
    if not np.isfinite(points).all():
        raise InputError(f"{name} has coordinates that are not finite. Remove those lines.")
    if crs is None or crs.is_engineering or not len(points):
        return
    if crs.geodetic_crs is None or not (abs(to_degrees(_sample(points), crs)) <= [540, 90]).all():
        raise InputError(
            f"{name} is not on the globe in its CRS, {crs.name}. "
            "Give it the CRS that its coordinates are in."
        )


def centred_on(points: Floats, crs: CRS) -> CRS:
    """A conformal projection in metres that is true to scale amid the points."""
    degrees = to_degrees(points, crs)
    degrees = near_longitude(degrees, WGS84, degrees[0, 0])
    longitude, latitude = ((degrees.min(axis=0) + degrees.max(axis=0)) / 2).round(2).tolist()
    return ProjectedCRS(StereographicConversion(latitude, longitude), geodetic_crs=crs.geodetic_crs)


def local_plane(points: Floats, crs: CRS | None) -> CRS | None:
    """A plane in metres to measure in, centred on most of the points: a stray one moves nothing."""
    if crs is None or not len(points):
        return None
    if crs.is_engineering:
        return _SITE_METRES
    return centred_on(np.quantile(points, [0.5], axis=0, method="lower"), crs)


def _sample(points: Floats) -> Floats:
    """Some thousands of the points, with the outermost among them."""
    outermost = points[[*points.argmin(axis=0), *points.argmax(axis=0)]]
    return np.vstack([outermost, points[:: len(points) // 5000 + 1]])
