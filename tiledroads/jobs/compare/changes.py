"""The status of every stretch of both layers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from tiledroads.jobs.compare import matching
from tiledroads.jobs.compare.inputs import Layer
from tiledroads.jobs.compare.matching import MATCHED, NEW, NOT_OBSERVED, NOT_SEEN, Samples
from tiledroads.jobs.compare.noding import Edges
from tiledroads.jobs.compare.offset import Offset
from tiledroads.jobs.compare.options import CompareOptions
from tiledroads.jobs.compare.segments import Segments
from tiledroads.jobs.compare.strings import Strings, batches, first_and_last
from tiledroads.kernels.arrays import Bools, Bytes, Floats


@dataclass(frozen=True)
class Changes:
    offset: Offset
    added: Edges
    """The stretches of NEW that EXISTING lacks."""
    is_on_match: Bools
    """The nodes of those at which NEW goes on along a mapped road."""
    mapped: Floats
    """Ranges that make up all of EXISTING."""
    status: Bytes
    """Of each of those."""


def find_changes(
    new: Layer, new_edges: Edges, old: Layer, old_edges: Edges, area: Any, options: CompareOptions
) -> Changes:
    """`area` is the ground that had imagery, if that is known."""
    # The map may be of a country, and the imagery of one town.
    is_near = _is_near(old.strings, old_edges, new.strings, area, options)
    near, far = old_edges[is_near], old_edges.ranges[~is_near]
    found, mapped = (
        Segments.of(new.strings, new_edges.ranges),
        Segments.of(old.strings, near.ranges),
    )
    offset = Offset.between(found, mapped, options.max_offset)
    found = replace(found, middle=found.middle + offset.at(found.middle))

    ours, theirs = Samples.of(found), Samples.of(mapped)
    width = new.numbers("width_m", 0)[new.strings.line_at(new_edges.ranges[:, 0])]
    is_known, is_seen = matching.match(ours, theirs, options.tolerance, width / 2)
    tunnels = old.is_tagged("tunnel")
    is_tunnel = tunnels[old.strings.line_at(near.ranges[:, 0])]
    is_visible = ~is_tunnel[mapped.edge].repeat(np.diff(theirs.first))
    if area is not None:
        is_visible &= matching.is_inside(theirs, shapely.transform(area, offset.moved))

    status = np.where(is_known, np.uint8(MATCHED), np.uint8(NEW))
    added = matching.stretches_of(new_edges, ours, status, options.min_length)
    status = np.where(is_visible, np.uint8(NOT_SEEN), np.uint8(NOT_OBSERVED))
    status[is_seen] = MATCHED
    kept = matching.stretches_of(near, theirs, status, options.min_length)
    beyond = np.full(len(far), NOT_SEEN if area is None else NOT_OBSERVED, np.uint8)
    beyond[tunnels[old.strings.line_at(far[:, 0])]] = NOT_OBSERVED
    return Changes(
        offset,
        added.edges[added.status == NEW],
        added.is_on_match(),
        np.vstack([kept.edges.ranges, far]),
        np.append(kept.status, beyond),
    )


def _is_near(old: Strings, edges: Edges, new: Strings, area: Any, options: CompareOptions) -> Bools:
    """Which edges have bounds that reach those of NEW and its area."""
    corners = np.vstack([new.points, shapely.get_coordinates(area)])
    reach = options.max_offset + options.tolerance
    low, high = corners.min(axis=0, initial=np.inf), corners.max(axis=0, initial=-np.inf)
    found = []
    for batch in batches(len(edges)):
        points, edge = old.cut(edges.ranges[batch])
        sides = np.hstack([points >= low - reach, points <= high + reach])
        found.append(np.logical_or.reduceat(sides, first_and_last(edge)[:, 0]).all(axis=1))
    return np.concatenate(found)
