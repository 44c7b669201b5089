"""Which stretches of each layer the other one has too."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely

from tiledroads.jobs.compare.noding import Edges
from tiledroads.jobs.compare.segments import Complex, Segments, side_by_side
from tiledroads.jobs.compare.strings import batches, first_and_last, lengths, with_next
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints, spans, sum_by
from tiledroads.kernels.graphs import components

STATUSES = ("new", "matched", "not_seen", "not_observed")
NEW, MATCHED, NOT_SEEN, NOT_OBSERVED = range(4)

RIVAL_M = 3.0
"""A line loses its match to another line that is nearer by this much."""
_SAMPLE_M = 4.0
_OVERHANG_M = 2.0
_BLIP_M = 13.0
_UNIT_M = 0.25
_NONE = 255


@dataclass(frozen=True)
class Samples:
    """Evenly spaced places on each segment, numbered through."""

    segments: Segments
    first: Ints
    """Each segment's first sample, and then their number."""

    @classmethod
    def of(cls, segments: Segments) -> Self:
        counts = np.ceil(abs(segments.step) / _SAMPLE_M).astype(np.int64).clip(1)
        return cls(segments, np.append(0, counts.cumsum()))

    def counts(self, segment: Ints) -> Ints:
        return self.first[segment + 1] - self.first[segment]

    def segment_of(self, sample: Ints) -> Ints:
        return self.first.searchsorted(sample, "right") - 1

    def places(self, sample: Ints) -> Complex:
        segment = self.segment_of(sample)
        share = (sample - self.first[segment] + 0.5) / self.counts(segment) - 0.5
        return np.asarray(self.segments.middle[segment] + share * self.segments.step[segment])


@dataclass(frozen=True)
class Stretches:
    """Parts of edges. Where the status changes along an edge there is a node of its own."""

    edges: Edges
    status: Bytes
    edge: Ints
    """The edge that each is part of."""

    def is_on_match(self) -> Bools:
        """Which nodes a matched stretch ends at."""
        ends = self.edges.ends[self.status == MATCHED]
        return np.bincount(ends.ravel(), minlength=self.edges.node_count) > 0


def match(new: Samples, existing: Samples, tolerance: float, slack: Floats) -> tuple[Bools, Bools]:
    """The samples of each that have a parallel line within `tolerance`, with no nearer rival.

    `slack` stands in for `RIVAL_M` on each edge of NEW: one wide road can be two mapped lanes.
    """
    new_gap, new_foot = _nearest(new, existing, tolerance)
    old_gap, old_foot = _nearest(existing, new, tolerance)
    is_new_matched, is_old_matched = new_gap != _NONE, old_gap != _NONE
    is_new_matched[_outdone(new_gap, new_foot, old_gap)[0]] = False
    beaten, margin = _outdone(old_gap, old_foot, new_gap)
    allowed = slack[new.segments.edge[new.segment_of(old_foot[beaten])]]
    is_old_matched[beaten[margin > allowed]] = False
    return is_new_matched, is_old_matched


def is_inside(samples: Samples, area: Any) -> Bools:
    """Samples are tested only on the segments that have one end in the area."""
    shapely.prepare(area)
    segments = samples.segments
    start, end = (
        shapely.contains_xy(area, tip.real, tip.imag)
        for tip in (segments.middle + side * segments.step for side in (-0.5, 0.5))
    )
    inside, mixed = start.repeat(np.diff(samples.first)), np.flatnonzero(start != end)
    sample = spans(samples.first[mixed], samples.counts(mixed))[1]
    places = samples.places(sample)
    inside[sample] = shapely.contains_xy(area, places.real, places.imag)
    return np.asarray(inside)


def stretches_of(edges: Edges, samples: Samples, status: Bytes, min_length: float) -> Stretches:
    """Runs of samples with one status, without those too short to mean anything."""
    segments = samples.segments
    opens = np.ones(len(status), bool)
    opens[1:] = status[1:] != status[:-1]
    opens[samples.first[first_and_last(segments.edge)[:, 0]]] = True
    sample = np.flatnonzero(opens)
    segment = samples.segment_of(sample)
    gone = (sample - samples.first[segment]) / samples.counts(segment) * abs(segments.step[segment])
    runs = _runs(edges, segments.edge[segment], segments.start[segment] + gone, status[sample])
    for rule in (_without_gaps, _without_brushes):
        runs = _runs(edges, runs.edge, runs.edges.ranges[:, 0], rule(runs))
    return _runs(edges, runs.edge, runs.edges.ranges[:, 0], _without_scraps(runs, min_length))


def _nearest(mine: Samples, theirs: Samples, tolerance: float) -> tuple[Bytes, Ints]:
    """Each sample's distance to the nearest parallel line, in units, and the sample there."""
    gap, foot = np.full(mine.first[-1], _NONE, np.uint8), np.zeros(mine.first[-1], np.int32)
    for pairs in side_by_side(mine.segments, theirs.segments, tolerance):
        counts = mine.counts(pairs.mine)
        stride = pairs.step / counts
        origin = pairs.middle - (pairs.step - stride) / 2
        # Only the samples that are abreast of the other segment.
        limits = (np.outer([-1, 1], pairs.half + _OVERHANG_M) - origin.real) / stride.real
        low = np.ceil(limits.min(axis=0)).clip(0, counts).astype(np.int64)
        high = (np.floor(limits.max(axis=0)) + 1).clip(low, counts).astype(np.int64)
        pair, index = spans(low, high - low)
        place = origin[pair] + index * stride[pair]
        close = abs(place.imag) <= tolerance
        pair, index, place = pair[close], index[close], place[close]

        sample = mine.first[pairs.mine][pair] + index
        units = (abs(place.imag) / _UNIT_M).astype(np.uint8)
        np.minimum.at(gap, sample, units)
        share = (place.real / pairs.half[pair] / 2 + 0.5).clip(0, 0.999)
        there = theirs.first[pairs.theirs][pair] + share * theirs.counts(pairs.theirs)[pair]
        wins = units == gap[sample]
        foot[sample[wins]] = there[wins]
    return gap, foot


def _outdone(gap: Bytes, foot: Ints, their_gap: Bytes) -> tuple[Ints, Floats]:
    """The samples whose match has a rival that is nearer to it, and by how many metres."""
    found, margins = [], []
    for batch in batches(len(gap)):
        sample = batch.start + np.flatnonzero(gap[batch] != _NONE)
        margin = (gap[sample].astype(np.float32) - their_gap[foot[sample]]) * _UNIT_M
        found.append(sample[margin > RIVAL_M])
        margins.append(margin[margin > RIVAL_M])
    return np.concatenate(found), np.concatenate(margins)


def _runs(edges: Edges, edge: Ints, start: Floats, status: Bytes) -> Stretches:
    kept = first_and_last(edge * len(STATUSES) + status)[:, 0]
    edge, start, status = edge[kept], start[kept], status[kept]
    ranges = np.column_stack([start, np.roll(start, -1)])
    ends = edges.node_count + with_next(np.arange(len(edge)))
    tips = first_and_last(edge)
    whole = edges[edge[tips[:, 0]]]
    ranges[tips, [0, 1]], ends[tips, [0, 1]] = whole.ranges, whole.ends
    return Stretches(Edges(ranges, ends), status, edge)


def _beside(runs: Stretches, values: Any) -> Any:
    """(2, run): the values of the runs before and after on the same edge, or 0."""
    return np.stack([np.roll(values, side) for side in (1, -1)]) * _has_neighbours(runs)


def _has_neighbours(runs: Stretches) -> Bools:
    return np.stack([np.diff(runs.edge, prepend=-1) == 0, np.diff(runs.edge, append=-1) == 0])


def _without_gaps(runs: Stretches) -> Bytes:
    """A kink in one line breaks a match for a few metres."""
    is_short = lengths(runs.edges.ranges) < _BLIP_M
    is_gap = is_short & _beside(runs, runs.status == MATCHED).all(axis=0)
    return np.where(is_gap, np.uint8(MATCHED), runs.status)


def _without_brushes(runs: Stretches) -> Bytes:
    """A road that forks off or crosses at a slant matches for a few metres."""
    length = lengths(runs.edges.ranges)
    beside = _beside(runs, length)
    is_short = length < _BLIP_M * _has_neighbours(runs).sum(axis=0)
    is_brush = (runs.status == MATCHED) & is_short & (beside.max(axis=0) > 2 * length)
    longer = _beside(runs, runs.status)[beside.argmax(axis=0), np.arange(len(length))]
    return np.where(is_brush, longer, runs.status)


def _without_scraps(runs: Stretches, min_length: float) -> Bytes:
    """Two drawings of a road differ at its junctions and ends."""
    differs, length = np.isin(runs.status, (NEW, NOT_SEEN)), lengths(runs.edges.ranges)
    ends, count = runs.edges.ends, runs.edges.node_count
    group = components(ends[differs], count)[ends[:, 0]]
    on_match = runs.is_on_match()[ends]
    is_small = sum_by(group, length * differs, count)[group] < min_length
    # A short mapped road that is nowhere near a match is still not seen.
    is_small &= (sum_by(group, on_match.sum(axis=1), count)[group] > 0) | (runs.status == NEW)
    is_wobble = (length < min_length) & on_match.all(axis=1) & _has_neighbours(runs).any(axis=0)
    return np.where(differs & (is_small | is_wobble), np.uint8(MATCHED), runs.status)
