"""Finding the places where lines come near to points, or cross other lines."""

import numpy as np
import shapely

from tiledroads.assess.lines import Lines
from tiledroads.jobs.compare.strings import Strings, batches, divided, linestrings
from tiledroads.kernels.arrays import Floats, Ints

_LONGEST_M = 500.0  # A long diagonal's bounding box would meet most of the network.
_MOST_PIECES = 100  # On the far side of the globe, the plane makes any line huge.


class LineIndex:
    """Its answers are measures on `strings`."""

    def __init__(self, strings: Strings) -> None:
        self.strings = strings
        self._ranges = ranges = divided(strings.ranges, _LONGEST_M, _MOST_PIECES)[0]
        parts = [linestrings(*strings.cut(ranges[batch])) for batch in batches(len(ranges))]
        self._pieces = np.concatenate(parts)
        self._tree = shapely.STRtree(self._pieces)

    def near(self, points: Floats, reach: float) -> tuple[Ints, Floats]:
        """Pairs of a point and the nearest place on a line within `reach` of it."""
        places = np.asarray(shapely.points(points))
        point, piece = self._tree.query(places, "dwithin", reach)
        return point, self._measure(piece, places[point])

    def crossings(self, other: "LineIndex") -> tuple[Floats, Floats]:
        """Where the lines meet those of `other`: the measures on these, and on those."""
        theirs, mine = self._tree.query(other._pieces, "intersects")
        if other is self:
            mine, theirs = mine[mine < theirs], theirs[mine < theirs]
        met = shapely.intersection(self._pieces[mine], other._pieces[theirs])
        parts, pair = shapely.get_parts(met, return_index=True)
        is_point = (shapely.get_dimensions(parts) == 0) & ~shapely.is_empty(parts)
        places, pair = parts[is_point], pair[is_point]
        return self._measure(mine[pair], places), other._measure(theirs[pair], places)

    def _measure(self, piece: Ints, places: Lines) -> Floats:
        start, end = self._ranges[piece].T
        along = shapely.line_locate_point(self._pieces[piece], places)
        return np.asarray(np.minimum(start + along, end))
