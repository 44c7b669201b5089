"""The grid on which a job runs: square pixels of a chosen ground size, or a source's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from pyproj import CRS
from rasterio import Affine

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.crs import WGS84, centred_on, ground_distance, near_longitude, reproject
from tiledroads.geo.rasters.sources import Source
from tiledroads.kernels.arrays import Floats

MAX_SIDE_M = 4_000_000
_SCALE_TOLERANCE = 0.02
_ANCHOR = 512
_FRACTIONS = np.mgrid[0:9, 0:9].reshape(2, -1).T / 8
_pixel_sizes: WeakKeyDictionary[Source, tuple[float, float]] = WeakKeyDictionary()
"""An `lru_cache` would keep the user's arrays alive."""


@dataclass(frozen=True)
class Grid:
    """Answers where a pixel is. Positions are (row, column), with pixel corners on integers."""

    crs: CRS | None
    transform: Affine
    resolution: float
    """Ground metres in a pixel."""

    @classmethod
    def with_corner(cls, crs: CRS, corner: tuple[float, float]) -> "Grid":
        """Pixels of one metre, from a top left corner in a CRS of metres."""
        return cls(crs, Affine(1, 0, corner[0], 0, -1, corner[1]), 1.0)

    @classmethod
    def of_source(cls, source: Source) -> "Grid":
        """Its pixels may be oblong or rotated. The resolution is their shorter side."""
        return cls(source.crs, source.transform, min(pixel_size(source)))

    def transform_of(self, box: Box) -> Affine:
        ((x, y),) = self.to_map(np.array([box.corner], float))
        return Affine(*self.transform[:2], x, *self.transform[3:5], y)

    def to_map(self, positions: Floats) -> Floats:
        return _to_map(self.transform, positions)

    def to_pixels(self, points: Floats) -> Floats:
        """A point that could not be projected stays infinite."""
        with np.errstate(invalid="ignore"):
            positions = _to_pixels(self.transform, points)
        positions[np.isnan(positions)] = np.inf  # NaN would break a ring open.
        return positions

    def pixel_areas(self, positions: Floats) -> Floats:
        """Square metres on the ground in the pixel at each position."""
        corners = [self.to_map(positions + step) for step in np.eye(3, 2)]
        a, b, c = (ground_distance(corners[at - 1], corners[at], self.crs) for at in range(3))
        # Twice the triangle, by Heron's formula.
        return np.sqrt((a + b + c) * (b + c - a) * (a + c - b) * (a + b - c)) / 2

    def in_source(self, positions: Floats, source: Source) -> Floats:
        """The same places, as positions among a source's pixels."""
        points = reproject(self.to_map(positions), self.crs, source.crs)
        middle = _to_map(source.transform, np.divide([source.shape], 2))[0, 0]
        return _to_pixels(source.transform, near_longitude(points, source.crs, middle))

    def footprint(self, source: Source) -> Box:
        positions = self.to_pixels(reproject(outline_points(source), source.crs, self.crs)).round(3)
        corners = [*np.floor(positions.min(axis=0)), *np.ceil(positions.max(axis=0))]
        if not np.abs(corners).max() * self.resolution < MAX_SIDE_M:
            raise _too_wide()
        return Box(*map(int, corners))

    def shares_pixels_with(self, source: Source) -> bool:
        """Whether the source can be copied, with no resampling."""
        if source.crs != self.crs:
            return False
        corners = np.array([(0, 0), (0, source.shape[1]), (source.shape[0], 0)], float)
        shift = self.to_pixels(_to_map(source.transform, corners)) - corners
        return bool(np.abs(shift - shift[0].round()).max() < 1e-3)


def pixel_size(source: Source) -> tuple[float, float]:
    """Ground metres from row to row and from column to column, in the middle of a source."""
    if source not in _pixel_sizes:
        points = _to_map(source.transform, np.divide(source.shape, 2) + np.eye(3, 2))
        down, right = ground_distance(points[[2, 2]], points[:2], source.crs).tolist()
        if not (down > 0 and right > 0):
            raise InputError(
                f"The coordinates of {source.path} do not fit its CRS. "
                "Give the right one with --source-crs."
            )
        _pixel_sizes[source] = down, right
    return _pixel_sizes[source]


def common_crs(sources: Sequence[Source]) -> CRS | None:
    first = sources[0].crs
    return first if all(source.crs == first for source in sources) else WGS84


def plan_grid(sources: Sequence[Source], resolution: float) -> Grid:
    """A grid in the sources' CRS where that is true to scale, else in one made for them."""
    first = sources[0]
    crs = first.crs
    points = np.concatenate(
        [reproject(outline_points(source), source.crs, crs) for source in sources]
    )
    if not np.isfinite(points).all():
        raise _too_wide()
    if crs is not None and not (common_crs(sources) is crs and _true_to_scale(points, crs)):
        crs = centred_on(points, crs)
        points = reproject(points, first.crs, crs)

    size = resolution / (1.0 if crs is None else crs.axis_info[0].unit_conversion_factor)
    phase = np.zeros(2)
    a, b, c, d, e, f = first.transform[:6]
    if crs is first.crs and b == d == 0 and a == -e and abs(a / size - 1) <= _SCALE_TOLERANCE:
        resolution, size, phase = resolution * a / size, a, np.mod([c, f], a)
    # Anchored to the CRS, not to the extent: a town keeps its pixels when the scene round it grows.
    step = _ANCHOR * size
    left = np.floor(points[:, 0].min() / step - 1) * step + phase[0]
    top = np.ceil(points[:, 1].max() / step + 1) * step + phase[1]
    return Grid(crs, Affine(size, 0, left, 0, -size, top), resolution)


def _true_to_scale(points: Floats, crs: CRS) -> bool:
    if not crs.is_projected:
        return False
    metre = 1 / crs.axis_info[0].unit_conversion_factor
    steps = np.array([(1, 0), (0, 1), (0.6, 0.8)]) * metre
    scales = [ground_distance(points, points + step, crs) for step in steps]
    return bool(np.abs(np.subtract(scales, 1)).max() <= _SCALE_TOLERANCE)


def _too_wide() -> InputError:
    return InputError(
        f"The sources span more than {MAX_SIDE_M // 1000:,} km. "
        "Check their georeferencing, or run each area by itself."
    )


def outline_points(source: Source) -> Floats:
    """(point, 2) map coordinates in the source's CRS, spread over it out to its corners."""
    return _to_map(source.transform, _FRACTIONS * source.shape)


def _to_map(transform: Affine, positions: Floats) -> Floats:
    a, b, c, d, e, f = transform[:6]
    rows, columns = positions.T
    return np.column_stack([a * columns + b * rows + c, d * columns + e * rows + f])


def _to_pixels(transform: Affine, points: Floats) -> Floats:
    return _to_map(~transform, points[:, ::-1])[:, ::-1]
