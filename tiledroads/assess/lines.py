"""Lines in a plane in metres, as a graph and as something to measure against."""

import numpy as np
import shapely

from tiledroads.assess.measured import Lines, MeasuredLines, linestrings
from tiledroads.assess.noding import (
    between_vertices,
    junction_vertices,
    nodes_by_position,
    without_repeats,
)
from tiledroads.kernels.arrays import Floats, Ints, norm

_BATCH = 50_000
_LONGEST_SEGMENT_M = 100.0  # A long diagonal's bounding box would meet most of the network.


def edges_of(lines: Lines) -> Lines:
    """The lines regrouped to run from junction to junction. A repeated segment counts once."""
    points, line = shapely.get_coordinates(lines, return_index=True)
    node = nodes_by_position(MeasuredLines.of(points, line))
    measured = MeasuredLines.of(points[np.unique(node, return_index=True)[1][node]], line)
    edges = between_vertices(measured, *junction_vertices(measured, node))
    pieces = linestrings(*measured.cut(without_repeats(edges, measured).ranges))
    if not len(pieces):
        return pieces
    # Two lines that meet end to end, with no third, are one edge.
    merged = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(pieces)))
    return np.asarray(shapely.remove_repeated_points(merged))


def nodes_of(edges: Lines) -> tuple[Floats, Ints]:
    """Where the junctions and dead ends are, and the (edge, 2) nodes that each edge joins."""
    ends = shapely.get_point(edges[:, None], [0, -1])
    points, node = _distinct(shapely.get_coordinates(ends))
    return points, node.reshape(-1, 2)


def snap(points: Floats, edges: Lines, reach: float) -> tuple[Ints, Ints, Floats]:
    """The points within `reach` of an edge, the nearest edge to each, and how far along it."""
    places = shapely.points(points)
    point, edge = shapely.STRtree(edges).query_nearest(
        places, max_distance=reach, all_matches=False
    )
    return point, edge, shapely.line_locate_point(edges[edge], places[point])


def offset_rmse(
    points: Floats, edges: Lines, reach: float
) -> tuple[int, float | None, float | None]:
    """How many points are within reach of an edge, and their RMS offset from it along each axis."""
    point, edge, along = snap(points, edges, reach)
    if not len(point):
        return 0, None, None
    nearest = shapely.get_coordinates(shapely.line_interpolate_point(edges[edge], along))
    first, second = np.sqrt(np.mean((nearest - points[point]) ** 2, axis=0))
    return len(point), float(first), float(second)


def length_within(edges: Lines, others: Lines, reach: float) -> float:
    """How much of the length of `edges` lies within `reach` of `others`.

    Exact, and much faster than overlay with the buffer of a whole city.
    """
    segments, targets = _segments(edges), _segments(others)
    tree = shapely.STRtree(shapely.linestrings(targets))
    total = 0.0
    for first in range(0, len(segments), _BATCH):
        batch = segments[first : first + _BATCH]
        boxes = shapely.box(*(batch.min(axis=1) - reach).T, *(batch.max(axis=1) + reach).T)
        segment, target = tree.query(boxes)
        low, high = _stretch_within(batch[segment], targets[target], reach)

        # With the segments laid end to end, one sweep gives the union of all their stretches.
        lengths = norm(batch[:, 1] - batch[:, 0])
        stretches = np.stack([low, high]) * lengths[segment] + (lengths.cumsum() - lengths)[segment]
        low, high = stretches[:, np.argsort(stretches[0])]
        covered = np.maximum.accumulate(np.append(0.0, high))[:-1]
        total += float(np.maximum(high - np.maximum(low, covered), 0).sum())
    return total


def _distinct(points: Floats) -> tuple[Floats, Ints]:
    """The points that differ to the millimetre, and which of them each given point is."""
    key = points.round(3) @ [1, 1j]
    _, first, which = np.unique(key, return_index=True, return_inverse=True)
    return points[first], which


def _segments(edges: Lines) -> Floats:
    """A (segment, 2 ends, 2) array."""
    short = shapely.segmentize(edges, _LONGEST_SEGMENT_M)
    points, edge = shapely.get_coordinates(short, return_index=True)
    return np.asarray(np.stack([points[:-1], points[1:]], axis=1)[edge[:-1] == edge[1:]])


def _stretch_within(segments: Floats, targets: Floats, reach: float) -> tuple[Floats, Floats]:
    """From and to what fraction of its length each segment is within `reach` of its target.

    The target's buffer is two discs and a rectangle. It is convex, so the stretch is one piece.
    """
    # As complex numbers, one division turns each target onto the x axis.
    (start, end), (origin, tip) = (segments @ [1, 1j]).T, (targets @ [1, 1j]).T
    length = np.abs(tip - origin)
    heading = (tip - origin) / length
    start, step = (start - origin) / heading, (end - start) / heading

    stretches = []
    for centre in (0.0, length):
        nearest = (centre - start) / step
        half = np.sqrt(np.maximum((reach / np.abs(step)) ** 2 - nearest.imag**2, 0))
        stretches.append((nearest.real - half, nearest.real + half))
    along = _stretch_in_band(start.real - length / 2, step.real, length / 2)
    across = _stretch_in_band(start.imag, step.imag, reach)
    stretches.append((np.maximum(along[0], across[0]), np.minimum(along[1], across[1])))

    low, high = np.clip(stretches, 0, 1).swapaxes(0, 1)
    met = low < high
    last = high.max(axis=0, where=met, initial=0)
    return np.minimum(low.min(axis=0, where=met, initial=1), last), last


def _stretch_in_band(start: Floats, step: Floats, half: Floats | float) -> tuple[Floats, Floats]:
    """The range of t for which `start + t * step` is within `half` of zero."""
    step = np.where(np.abs(step) < 1e-12, 1e-12, step)
    half = (half + 1e-9) / np.abs(step)  # The border itself is inside.
    return -start / step - half, -start / step + half
