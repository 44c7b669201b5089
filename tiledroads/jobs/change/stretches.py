"""Cutting the roads of both dates into stretches, and judging each by what the dates show."""

import numpy as np
import pyarrow as pa
import shapely
from scipy.special import expit, logit

from tiledroads.geo.box import Box
from tiledroads.geo.crs import line_lengths
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.layers import table_of
from tiledroads.jobs.change.tiles import SAMPLE, SPACING, Samples, keys_of
from tiledroads.jobs.records import RegionRecords
from tiledroads.kernels.alignment import STEPS_IN_PIXEL
from tiledroads.kernels.arrays import Floats, Ints, norm, spans, sum_by

STATUSES = ("unchanged", "new", "gone", "not_observed")
UNCHANGED, NEW, GONE, NOT_OBSERVED = range(4)

SWITCH_M = 25.0
"""What it costs to start or end a stretch, in metres of road at log-odds of 1."""
_PARALLEL_BY_CHANCE = 20  # Images of unrelated places exceed it at a tenth of their roads.
_MOST_ODDS = 4.0
_IMPOSSIBLE = -20.0


def judge(edges: pa.Table, records: RegionRecords, mosaic: Mosaic) -> pa.Table:
    """The rows of the layer `changes`, for one batch of the edges of the road network."""
    lines = shapely.transform(shapely.from_wkb(edges["geometry"]), mosaic.from_output)
    vertices, line = shapely.get_coordinates(shapely.segmentize(lines, SPACING), return_index=True)
    step = np.flatnonzero(np.diff(line) == 0)
    starts, ends, line = vertices[step], vertices[step + 1], line[step]
    metres = norm(ends - starts) * mosaic.grid.resolution
    samples = _samples_at((starts + ends) / 2, records)

    odds = log_odds(samples, line)
    status = likeliest_statuses(odds * metres[:, None], line)
    is_first = (np.diff(line, prepend=-1) != 0) | (np.diff(status, prepend=-1) != 0)
    stretch, first = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    status = status[first]

    def mean(values: Floats) -> Floats:
        """Over each stretch, but for the gaps that were bridged without evidence."""
        weight = metres * samples["evidence"].any(axis=1) + 1e-9
        return sum_by(stretch, values * weight, len(first)) / sum_by(stretch, weight, len(first))

    before, after = (mean(evidence / 255) for evidence in samples["evidence"].T)
    new, gone = (expit(mean(odds[:, kind].clip(-_MOST_ODDS))) for kind in (NEW, GONE))
    confidence = np.choose(status, [1 - np.maximum(new, gone), new, gone, before + after])
    # A stretch's vertices are those of its steps, which lie one after another.
    counts = np.bincount(stretch)
    owner, vertex = spans(step[first], counts + 1)
    drawn = shapely.linestrings(vertices[vertex], indices=owner) if len(first) else []
    positions, owner = shapely.get_coordinates(shapely.simplify(drawn, 1e-3), return_index=True)
    points = mosaic.to_output(positions)
    pixel_m = mosaic.grid.resolution / STEPS_IN_PIXEL
    down, right = (mean(shift) * pixel_m for shift in samples["shift"].T)
    return table_of(
        shapely.linestrings(points, indices=owner) if len(first) else [],
        status=pa.array(np.take(STATUSES, status), pa.string()),
        confidence=confidence.clip(0, 1).round(3),
        length_m=line_lengths(points, owner, mosaic.output_crs),
        evidence_before=_unless_unseen(before, after, status),
        evidence_after=_unless_unseen(after, before, status),
        shift_east_m=right.round(1),
        shift_north_m=0 - down.round(1),
    )


def log_odds(samples: Samples, line: Ints) -> Floats:
    """(sample, status) log-odds against `unchanged`. `line` numbers the samples' lines in order.

    There are two ways to show a change. A road that merely flickers round the threshold looks the
    same at both dates, and meets neither. The constants were chosen on the training scenes.
    """
    evidence = samples["evidence"]
    before, after = logit((evidence + 0.5) / 256).T
    alike, around = samples["similarity"] / 100, samples["similarity_around"] / 100
    # Images differ for many reasons, such as the season, so that alone proves little.
    images_differ = np.minimum(8 * (0.6 - alike), 1)
    # A resurfaced road keeps its outline, though its contrast may be reversed.
    mismatch = (1.1 - _mean_along(np.abs(samples["similarity"]), line, 3) / 100) / (1.1 - around)
    only_road_differs = np.minimum(4 * np.log(mismatch) - 1, 10 * (around - 0.45))
    lead = _mean_along(np.rint(100 * (after - before)) * evidence.all(axis=1), line, 25) / 100
    # Where all the ground looks different, as to another sensor or in another season, the model
    # may follow another lane of one road, or miss a road whose edges are plain at both dates.
    is_unlike = ((0.55 - around) / 0.15).clip(0, 1)
    beside = logit((samples["evidence_beside"] + 0.5) / 256).T
    same_edges = (samples["parallelism"] - _PARALLEL_BY_CHANCE).clip(0) / 10

    odds = np.zeros((len(samples), len(STATUSES)))
    for status, present, absent, ahead in (
        (NEW, after, before + is_unlike * (beside[0] - before), lead),
        (GONE, before, after + is_unlike * (beside[1] - after), -lead),
    ):
        # One date is sure of a road and the other sure of none.
        by_evidence = np.minimum(np.minimum(present, 1) - absent - 3, 2) + images_differ
        # The model takes a strip of bare ground for a road too, but is less sure of it.
        by_images = np.min([only_road_differs, 2 * ahead - 0.5, present + 2], axis=0)
        odds[:, status] = np.maximum(by_evidence, by_images) - is_unlike * same_edges
    odds = odds.clip(-_MOST_ODDS, _MOST_ODDS)
    odds[samples["near_border"]] = np.minimum(odds[samples["near_border"]], 0)
    dates_seen = np.count_nonzero(evidence, axis=1)
    odds[dates_seen == 2, NOT_OBSERVED] = _IMPOSSIBLE
    odds[dates_seen == 1] = _IMPOSSIBLE * (np.arange(len(STATUSES)) != NOT_OBSERVED)
    odds[dates_seen == 0] = 0  # A bridged gap takes the status of the road on either side.
    return odds


def likeliest_statuses(scores: Floats, line: Ints) -> Ints:
    """The status of each step, so that each line's scores less its switches sum to the most.

    `scores` is (step, status), and `line` numbers the steps' lines in order. This is Viterbi's
    algorithm, run along all lines at once. A line starts and ends as `unchanged` for free, and as
    a change at half the cost of a switch.
    """
    counts = np.bincount(line)
    order = np.argsort(-counts, kind="stable")
    firsts, counts = (np.cumsum(counts) - counts)[order], counts[order]
    # The steps that are nth on their lines. Lines are sorted by length, so the first ones go on.
    reaching = np.searchsorted(-counts, -np.arange(counts.max(initial=0)))
    at_end = SWITCH_M / 2 * np.isin(np.arange(len(STATUSES)), (NEW, GONE))
    total = scores.copy()
    for nth, count in enumerate(reaching):
        steps = firsts[:count] + nth
        if nth:
            earlier = total[steps - 1]
            total[steps] += np.maximum(earlier, earlier.max(axis=1, keepdims=True) - SWITCH_M)
        else:
            total[steps] -= at_end
    status = np.zeros(len(line), np.int64)
    for nth in reversed(range(len(reaching))):
        steps = firsts[: reaching[nth]] + nth
        goes_on = counts[: len(steps)] > nth + 1
        cost = np.tile(at_end, (len(steps), 1))
        cost[goes_on] = SWITCH_M * (status[steps[goes_on] + 1, None] != np.arange(len(STATUSES)))
        status[steps] = (total[steps] - cost).argmax(axis=1)
    return status


def _mean_along(values: Floats | Ints, line: Ints, reach: int) -> Floats:
    """The mean over `reach` steps each way on the same line. Whole numbers keep it exact."""
    sums, at = np.append(0, np.cumsum(values, dtype=np.int64)), np.arange(len(line))
    low = np.maximum(np.searchsorted(line, line), at - reach)
    high = np.minimum(np.searchsorted(line, line, "right"), at + reach + 1)
    return np.asarray((sums[high] - sums[low]) / (high - low))


def _samples_at(positions: Floats, records: RegionRecords) -> Samples:
    """The nearest sample to each position, or one of zeros where the tiles kept none."""
    keys, place = np.unique(keys_of(positions), return_inverse=True)
    found = np.zeros(len(keys), SAMPLE)
    if len(keys):
        around = Box(*np.floor(positions.min(axis=0)), *np.floor(positions.max(axis=0)) + 1)
        for region in records.regions_in(around):
            kept = records.checkpoints[region]["samples"]
            at = np.searchsorted(keys, kept["key"]).clip(max=len(keys) - 1)
            is_wanted = keys[at] == kept["key"]
            found[at[is_wanted]] = kept[is_wanted]
    return found[place]


def _unless_unseen(evidence: Floats, other: Floats, status: Ints) -> pa.Array:
    """A date's evidence, left empty on the stretches where it has no imagery."""
    return pa.array(evidence.round(3), mask=(status == NOT_OBSERVED) & (evidence < other))
