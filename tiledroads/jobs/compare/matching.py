"""Which stretches of each layer the other one has too."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from tiledroads.assess.measured import batches, first_and_last, lengths
from tiledroads.assess.noding import Edges
from tiledroads.jobs.compare.blocks import Block, Blocks, Side, run_tasks
from tiledroads.jobs.compare.offset import Offset
from tiledroads.jobs.compare.options import CompareOptions
from tiledroads.jobs.compare.segments import (
    Pairs,
    Segments,
    as_xy,
    parallel_pairs,
    segments_in,
    side_by_side,
)
from tiledroads.kernels.arrays import Bools, Floats, Ints, spans, sum_by
from tiledroads.kernels.graphs import components

_RIVAL_M = 3.0  # A line loses its match to another line that is nearer by this much.
_SAMPLE_M = 4.0
_OVERHANG_M = 2.0
_BRIEF_M = 13.0
_UNIT_M = 0.25
_NO_MATCH = 255

Starts = tuple[Floats, Bools]
"""The measures at which runs of one status start, and whether each run is matched."""


@dataclass(frozen=True)
class Stretches:
    """The parts of those edges of a layer that do not match from end to end.

    Where an edge goes from matched to unmatched there is a node of its own.
    """

    edges: Edges
    is_matched: Bools
    edge: Ints
    """The edge of the layer that each is part of."""
    is_whole_match: Bools
    """For each edge of the layer, whether all of it matches, so that it has no parts here."""
    is_on_whole_match: Bools
    """For each node of the layer, whether such an edge ends at it."""

    def is_on_match(self) -> Bools:
        """For each node, whether anything that is matched ends at it."""
        is_end = np.append(self.is_on_whole_match, np.zeros(len(self.edge) + 1, bool))
        is_end[self.edges.ends[self.is_matched]] = True
        return is_end


def match_layers(
    blocks: Blocks, offset: Offset, options: CompareOptions
) -> tuple[Stretches, Stretches]:
    """The edges of NEW and of EXISTING that are compared, in matched and unmatched stretches."""
    tasks = ((block, offset.around(block.square)) for block in blocks)
    match = partial(_match_block, tolerance=options.tolerance)
    found = list(run_tasks(blocks.engine, match, tasks))
    return (
        _tidied(blocks.new, [each for each, _ in found], options.min_length, is_new=True),
        _tidied(blocks.existing, [each for _, each in found], options.min_length, is_new=False),
    )


@dataclass(frozen=True)
class _Samples:
    """Evenly spaced places on each segment, numbered through."""

    segments: Segments
    counts: Ints
    first: Ints
    """Each segment's first sample."""
    segment: Ints
    """Each sample's segment."""

    @classmethod
    def of(cls, segments: Segments) -> Self:
        counts = np.ceil(abs(segments.step) / _SAMPLE_M).astype(np.int64).clip(1)
        return cls(
            segments, counts, counts.cumsum() - counts, np.arange(len(counts)).repeat(counts)
        )


def _match_block(task: tuple[Block, Offset], tolerance: float) -> tuple[Starts, Starts]:
    """A sample matches a parallel line within `tolerance`, unless that has a nearer rival."""
    block, offset = task
    found, mapped = (segments_in(block.square, roads) for roads in (block.new, block.existing))
    owned = [block.square.owns(as_xy(segments.middle)) for segments in (found, mapped)]
    found = replace(found, middle=found.middle + offset.roughly_at(found.middle))
    new, old = _Samples.of(found), _Samples.of(mapped)
    one, other = parallel_pairs(found, mapped, tolerance)
    new_gap, on_old = _nearest(
        new, old, side_by_side(found, mapped, one, other, tolerance), tolerance
    )
    old_gap, on_new = _nearest(
        old, new, side_by_side(mapped, found, other, one, tolerance), tolerance
    )

    is_known, is_seen = new_gap != _NO_MATCH, old_gap != _NO_MATCH
    is_known[is_known] = (new_gap[is_known] - old_gap[on_old[is_known]]) * _UNIT_M <= _RIVAL_M
    # One wide road can be two mapped carriageways.
    slack = np.maximum(found.width_m[new.segment[on_new[is_seen]]] / 2, _RIVAL_M)
    is_seen[is_seen] = (old_gap[is_seen] - new_gap[on_new[is_seen]]) * _UNIT_M <= slack
    return (
        _run_starts(new, is_known, owned[0], block.new.edges.ranges),
        _run_starts(old, is_seen, owned[1], block.existing.edges.ranges),
    )


def _nearest(mine: _Samples, theirs: _Samples, pairs: Pairs, tolerance: float) -> tuple[Ints, Ints]:
    """Each sample's distance to the nearest parallel line, in `_UNIT_M`, and the sample there."""
    counts = mine.counts[pairs.mine]
    stride = pairs.step / counts
    origin = pairs.middle - (pairs.step - stride) / 2
    # Only the samples that are abreast of the other segment.
    limits = (np.outer([-1, 1], pairs.half + _OVERHANG_M) - origin.real) / stride.real
    low = np.ceil(limits.min(axis=0)).clip(0, counts).astype(np.int64)
    high = (np.floor(limits.max(axis=0)) + 1).clip(low, counts).astype(np.int64)
    pair, index = spans(low, high - low)
    place = origin[pair] + index * stride[pair]
    across = abs(place.imag)
    units = np.where(across <= tolerance, across / _UNIT_M, _NO_MATCH).astype(np.int64)
    share = (place.real * (0.5 / pairs.half)[pair] + 0.5).clip(0, 0.999)
    there = theirs.first[pairs.theirs][pair] + share * theirs.counts[pairs.theirs][pair]
    # With the distance in the high bits, one minimum finds both, whatever the order of the pairs.
    best = np.full(len(mine.segment), _NO_MATCH << 32)
    np.minimum.at(best, mine.first[pairs.mine][pair] + index, units << 32 | there.astype(np.int64))
    return best >> 32, best & 0xFFFFFFFF


def _run_starts(samples: _Samples, is_matched: Bools, is_owned: Bools, ranges: Floats) -> Starts:
    """Where the status changes, and where an edge starts or comes into the block."""
    segments = samples.segments
    edge = ranges[:, 0].searchsorted(segments.start, "right")
    opens = np.ones(len(is_matched), bool)
    opens[1:] = is_matched[1:] != is_matched[:-1]
    opens[samples.first[first_and_last(2 * edge + is_owned)[:, 0]]] = True
    sample = np.flatnonzero(opens & is_owned[samples.segment])
    segment = samples.segment[sample]
    gone = (sample - samples.first[segment]) / samples.counts[segment] * abs(segments.step[segment])
    return segments.start[segment] + gone, is_matched[sample]


def _tidied(side: Side, found: list[Starts], min_length: float, *, is_new: bool) -> Stretches:
    """The runs of all blocks, without those that are too short to mean anything."""
    edges, firsts = side.edges, side.edges.ranges[:, 0].copy()
    has_runs, differs = np.zeros((2, len(edges)), bool)
    for start, is_matched in found:
        edge = firsts.searchsorted(start, "right") - 1
        has_runs[edge] = differs[edge[~is_matched]] = True
    # An edge on the far side of the globe is so long on the plane that blocks may miss it.
    missed = firsts[~has_runs]
    missed = missed[side.is_compared[side.layer.lines.line_at(missed)]]
    parts = [(missed, np.zeros(len(missed), bool))]
    for start, is_matched in found:
        is_kept = differs[firsts.searchsorted(start, "right") - 1]
        parts.append((start[is_kept], is_matched[is_kept]))
    start, is_matched = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(start, kind="stable")
    start, is_matched = start[order], is_matched[order]

    is_whole_match, is_on_whole_match = has_runs & ~differs, np.zeros(edges.node_count, bool)
    for batch in batches(len(edges)):
        is_on_whole_match[edges.ends[batch][is_whole_match[batch]]] = True

    def runs_of(edge: Ints, start: Floats, is_matched: Bools) -> Stretches:
        """Parts of one edge that follow each other with one status become one."""
        kept = first_and_last(2 * edge + is_matched)[:, 0]
        cut = edges.cut_at(edge[kept], start[kept])
        return Stretches(cut, is_matched[kept], edge[kept], is_whole_match, is_on_whole_match)

    runs = runs_of(firsts.searchsorted(start, "right") - 1, start, is_matched)
    without_scraps = partial(_without_scraps, min_length=min_length, is_new=is_new)
    for rule in (_without_brief_breaks, _without_brief_matches, without_scraps):
        runs = runs_of(runs.edge, runs.edges.ranges[:, 0], rule(runs))
    return runs


def _beside(runs: Stretches, values: Any) -> Any:
    """(2, run): the values of the runs before and after on the same edge, or 0."""
    return np.stack([np.roll(values, side) for side in (1, -1)]) * _has_neighbours(runs)


def _has_neighbours(runs: Stretches) -> Bools:
    return np.stack([np.diff(runs.edge, prepend=-1) == 0, np.diff(runs.edge, append=-1) == 0])


def _without_brief_breaks(runs: Stretches) -> Bools:
    """A kink in one line breaks a match for a few metres."""
    is_short = lengths(runs.edges.ranges) < _BRIEF_M
    return np.asarray(runs.is_matched | (is_short & _has_neighbours(runs).all(axis=0)))


def _without_brief_matches(runs: Stretches) -> Bools:
    """A road that forks off or crosses at a slant matches for a few metres."""
    length = lengths(runs.edges.ranges)
    is_short = length < _BRIEF_M * _has_neighbours(runs).sum(axis=0)
    return np.asarray(
        runs.is_matched & ~(is_short & (_beside(runs, length).max(axis=0) > 2 * length))
    )


def _without_scraps(runs: Stretches, min_length: float, is_new: bool) -> Bools:
    """Two drawings of a road differ at its junctions and ends."""
    differs = np.flatnonzero(~runs.is_matched)
    length, ends = lengths(runs.edges.ranges[differs]), runs.edges.ends[differs]
    nodes, local = np.unique(ends, return_inverse=True)
    local, count = local.reshape(-1, 2), len(nodes)
    group = components(local, count)[local[:, 0]]
    on_match = runs.is_on_match()[ends]
    is_small = sum_by(group, length, count)[group] < min_length
    # A short mapped road that is nowhere near a match is still not seen.
    is_small &= is_new | (sum_by(group, on_match.sum(axis=1), count)[group] > 0)
    is_part = _has_neighbours(runs)[:, differs].any(axis=0)
    is_matched = runs.is_matched.copy()
    is_matched[differs] = is_small | ((length < min_length) & on_match.all(axis=1) & is_part)
    return is_matched
