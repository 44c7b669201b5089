"""The order in which to review the new roads."""

import numpy as np

from tiledroads.jobs.compare.changes import Changes
from tiledroads.jobs.compare.inputs import Layer
from tiledroads.jobs.compare.merging import Merged
from tiledroads.jobs.compare.strings import lengths
from tiledroads.kernels.arrays import Floats, Ints, least_by, sum_by
from tiledroads.kernels.graphs import components

_HALF_WORTH_M = 100.0
# Long and well linked lines are false nearly as often as others, so confidence leads.
_WEIGHT_OF_WORTH = 1 / 8


def review_columns(new: Layer, changes: Changes, merged: Merged) -> dict[str, Floats | Ints]:
    """For each added stretch, the figures of its road: all that hangs together between links."""
    added = changes.added
    ends = added.ends.copy()
    is_link = changes.is_on_match[ends]
    ends[is_link] = added.node_count + np.arange(is_link.sum())
    group = components(ends, int(ends.max(initial=-1)) + 1)[ends[:, 0]]
    road = np.unique(group, return_inverse=True)[1]
    count = int(road.max(initial=-1)) + 1

    metres = lengths(added.ranges)
    sureness = new.numbers("confidence", 1)[new.strings.line_at(added.ranges[:, 0])].clip(0)
    length = sum_by(road, metres, count)
    confidence = sum_by(road, metres * sureness, count) / length.clip(1e-9)
    links, connects = _connections(merged, road, count)
    reach = 1 + np.minimum(links, 2) / 4 + connects / (connects + 1000) / 2
    priority = confidence * (length / (length + _HALF_WORTH_M) * reach / 2) ** _WEIGHT_OF_WORTH
    rank = np.argsort(np.argsort(-priority, kind="stable")) + 1
    columns = {
        "rank": rank,
        "priority": priority.round(3),
        "links": links,
        "connects_m": connects.round(),
    }
    return {name: values[road] for name, values in columns.items()}


def _connections(merged: Merged, road: Ints, count: int) -> tuple[Ints, Floats]:
    """Each road's junctions with EXISTING, and the mapped metres that it ties to a larger part."""
    part = components(merged.old.ends, len(merged.anchors))
    size = sum_by(part[merged.old.ends[:, 0]], lengths(merged.old.ranges), len(part))
    owner = road[merged.moved.line_at(merged.new.ranges[:, 0])].repeat(2)
    touches = np.column_stack([owner, merged.new.ends.ravel()])
    owner, node = np.unique(touches[np.isfinite(merged.anchors[touches[:, 1]])], axis=0).T
    links = np.bincount(owner, minlength=count)
    owner, joined = np.unique(np.column_stack([owner, part[node]]), axis=0).T
    metres = size[joined]
    metres[least_by(owner, -metres)] = 0
    return links, sum_by(owner, metres, count)
