"""Straight, square outlines for buildings, and fitting them back among the other segments."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, signal

from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.triangles import LATTICE, touching

Shapes = NDArray[Any]

_BINS = 4
"""Of the histogram of wall positions, in one tolerance."""
_SHORTEST_WALL, _NEAREST_WALLS = 1.5, 2
"""In tolerances."""
_MOST_CELLS, _MOST_STEPS = 2500, 2000
_SLIVER_PX = 5


def squared(outline: shapely.Polygon, tolerance: float, frame: shapely.Polygon) -> shapely.Geometry:
    """The outline with straight walls at right angles, in coordinates that are true to shape.

    The walls are the lines along which much of the outline runs. They cut the plane into
    rectangles, and those that the outline mostly fills are kept. `tolerance` is how far a traced
    outline may stray from its wall. A building that is not square, such as a round one, only has
    its walls straightened. The edge of `frame`, where the imagery ends, is no wall, and the result
    may reach beyond it.
    """
    straight = shapely.simplify(outline, tolerance)
    middles, steps = _steps(outline, max(tolerance / 2, outline.length / _MOST_STEPS))
    if outline.length > 4 * _MOST_STEPS * tolerance:
        return straight
    steps *= shapely.contains_xy(frame.buffer(-tolerance / 100), *middles.T)[:, None]
    angle = 0.0
    for trials in np.arange(0, 90, 3.0), np.arange(-2.5, 3, 0.5):
        angles = angle + np.radians(trials)
        sharpness = [
            sum(np.square(lengths).sum() for _, lengths in _walls(middles, steps, at, tolerance))
            for at in angles
        ]
        angle = angles[np.argmax(sharpness)]
    turned, seen = shapely.transform([outline, frame], lambda points: points @ _turn(angle))
    sides = np.reshape(turned.bounds, (2, 2)).T
    first, second = (
        _cuts(*wall, ends, tolerance)
        for wall, ends in zip(_walls(middles, steps, angle, tolerance), sides, strict=True)
    )
    if len(first) * len(second) > _MOST_CELLS:
        return straight
    cells = shapely.box(first[:-1, None], second[:-1], first[1:, None], second[1:]).ravel()
    inside, visible = shapely.area(shapely.intersection(cells, [[turned], [seen]]))
    if not (filled := inside > visible / 2).any():
        filled = inside == inside.max()
    square = shapely.simplify(shapely.union_all(cells[filled]), 0)
    if (square.symmetric_difference(turned) & seen).area > tolerance * straight.length:
        return straight
    return shapely.transform(square, lambda points: points @ _turn(angle).T)


def _turn(angle: float) -> Floats:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _steps(outline: shapely.Polygon, length: float) -> tuple[Floats, Floats]:
    """The middle and the vector of each short step along the outline's rings."""
    rings = shapely.segmentize(shapely.get_rings(outline), length)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    within = np.diff(ring) == 0
    return (points[1:] + points[:-1])[within] / 2, np.diff(points, axis=0)[within]


def _walls(
    middles: Floats, steps: Floats, angle: float, tolerance: float
) -> list[tuple[Floats, Floats]]:
    """For each turned axis, places along it, and the length of outline that runs across each."""
    walls = []
    for places, across in zip(
        (middles @ _turn(angle)).T, np.abs(steps @ _turn(angle)).T[::-1], strict=True
    ):
        start, width = places.min() - 2 * tolerance, tolerance / _BINS
        bins = np.rint((places - start) / width).astype(int)
        lengths = np.bincount(bins, across, bins.max() + 2 * _BINS)
        smooth = ndimage.gaussian_filter1d(lengths, _BINS / 2) * _BINS * np.sqrt(np.pi / 2)
        walls.append((start + width * np.arange(len(smooth)), smooth))
    return walls


def _cuts(places: Floats, lengths: Floats, ends: Floats, tolerance: float) -> Floats:
    """Where the walls stand: at the histogram's peaks, and at the ends if none is near them."""
    peaks = signal.find_peaks(
        lengths, distance=_NEAREST_WALLS * _BINS, prominence=_SHORTEST_WALL * tolerance
    )[0]
    is_far = np.abs(places[peaks] - ends[:, None]).min(axis=1, initial=np.inf) > 2 * tolerance
    cuts = np.sort(np.concatenate([places[peaks], ends[is_far]]))
    return cuts if len(cuts) > 1 else ends


def with_outlines(
    polygons: Shapes, classes: Ints, outlines: Shapes, outline_classes: Ints, squared: Ints
) -> tuple[Shapes, Ints]:
    """Polygons that cover the same ground as before, but with new outlines for some classes.

    `squared` lists those classes. Ground that a building gives up goes to the nearest polygon of
    any other class. Returns the new polygons and their classes.
    """
    rims = shapely.union_all(
        shapely.boundary(np.concatenate([polygons, outlines])), grid_size=LATTICE
    )
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(rims)))
    old = holders(polygons, points := shapely.point_on_surface(faces))
    faces, points, kinds = faces[old >= 0], points[old >= 0], classes[old[old >= 0]]
    is_other = ~np.isin(classes, squared)
    if is_other.any() and (freed := np.isin(kinds, squared)).any():
        kinds[freed] = classes[is_other][shapely.STRtree(polygons[is_other]).nearest(points[freed])]
    new = holders(outlines, points)
    kinds[new >= 0] = outline_classes[new[new >= 0]]
    faces, kinds = _dissolved(faces, kinds)
    # A wall can cut a corner off a neighbour, which then goes to the largest one beside it.
    areas, pairs = shapely.area(faces), touching(faces)
    pairs = pairs[~np.isin(kinds[pairs], squared).any(axis=1)]
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    pairs = pairs[(areas[pairs[:, 0]] < _SLIVER_PX) & (areas[pairs[:, 1]] >= _SLIVER_PX)]
    for sliver, neighbour in pairs[np.argsort(areas[pairs[:, 1]], kind="stable")]:
        kinds[sliver] = kinds[neighbour]
    return _dissolved(faces, kinds) if len(pairs) else (faces, kinds)


def holders(polygons: Shapes, points: Shapes) -> Ints:
    """The polygon that each point lies in, or -1."""
    found = np.full(len(points), -1)
    polygon, point = shapely.STRtree(points).query(polygons, "intersects")
    np.maximum.at(found, point, polygon)
    return found


def _dissolved(faces: Shapes, kinds: Ints) -> tuple[Shapes, Ints]:
    values = np.unique(kinds)
    unions = [shapely.union_all(faces[kinds == value]) for value in values]
    parts, union = shapely.get_parts(unions, return_index=True)
    return parts, values[union]
