"""The new roads as a person reviews them: in short pieces, the likeliest first."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import expit

from tiledroads.assess.measured import lengths
from tiledroads.assess.noding import Edges
from tiledroads.jobs.compare.changes import REVIEW_M, Changes
from tiledroads.jobs.compare.inputs import RoadLayer
from tiledroads.jobs.compare.merging import Candidates
from tiledroads.kernels.arrays import Bools, Floats, Ints, argmin_by, sum_by
from tiledroads.kernels.graphs import components

# A logistic regression on `evidence`, as `benchmarks/compare.py mass-collar --fit` prints it.
_WEIGHTS = np.array([1.76, 0.67, -0.92, -1.45, -0.53, 0.1, 1.57, 1.38, -0.26])
_PRIOR_M = 1000.0
_WIDE_ENOUGH_M = 10.0  # For a street, even where the map has only main roads.
_BORDER_M = 15.0
_LONGEST_BRANCH = 20  # In stretches. Anything deeper is as good as a through road.
_STRAIGHT_COSINE = np.cos(np.radians(45))
_HALF_WORTH_M = 100.0
_WEIGHT_OF_WORTH = 1 / 8  # Length and links only order the roads that are about as likely.


@dataclass(frozen=True)
class Ranking:
    """The roads to review, numbered from 0 in their order in NEW."""

    road: Ints
    """The road that each candidate stretch is part of. The rest have a value for each road."""
    rank: Ints
    """The order of review, from 1."""
    likelihood: Floats
    """The estimated chance that it is a real road."""
    priority: Floats
    links: Ints
    """Its junctions with EXISTING."""
    connects_m: Floats
    """The length of the separate parts of EXISTING that it ties to a larger part."""

    def columns(self, stretch: Ints) -> dict[str, Floats | Ints]:
        """The columns of the layer `changes`, for some stretches."""
        road = self.road[stretch]
        return {
            "rank": self.rank[road],
            "road_id": road + 1,
            "likelihood": self.likelihood[road],
            "priority": self.priority[road].round(3),
            "links": self.links[road],
            "connects_m": self.connects_m[road].round(),
        }


def rank_roads(new: RoadLayer, old_edges: Edges, changes: Changes, found: Candidates) -> Ranking:
    """Lines with no `confidence` were not extracted from imagery, and are taken as certain."""
    signs = evidence(new, changes, found)
    chance = np.nan_to_num(expit(signs @ _WEIGHTS), nan=1)
    road = _roads(found, chance >= 0.5)
    count, metres = int(road.max(initial=-1)) + 1, lengths(found.added.ranges)
    length = sum_by(road, metres, count)
    likelihood = (sum_by(road, metres * chance, count) / length.clip(1e-9)).round(3)
    links, connects = _connections(old_edges, found, road, count)
    reach = 1 + np.minimum(links, 2) / 4 + connects / (connects + 1000) / 2
    priority = likelihood * (length / (length + _HALF_WORTH_M) * reach / 2) ** _WEIGHT_OF_WORTH
    rank = np.argsort(np.argsort(-priority, kind="stable")) + 1
    return Ranking(road, rank, likelihood, priority, links, connects)


def evidence(new: RoadLayer, changes: Changes, found: Candidates) -> Floats:
    """(stretch, 9) signs of a real road, with NaN for a line that has no `confidence`.

    The columns are 1; the log of its confidence's percentile; whether it is on a dead-end branch;
    whether it is on an island; the share of it that was inferred; the log of its length; the log
    of its width as a share of the matched roads', if it is narrower; whether NEW goes on along
    mapped roads at both its ends; and whether another part of its line is matched.
    """
    added, metres = found.added, lengths(found.added.ranges)
    line = new.lines.line_at(added.ranges[:, 0])
    is_anchor = np.zeros(added.node_count, bool)
    is_anchor[found.node] = True
    is_anchor |= found.is_on_match
    if new.coverage is not None:  # A road that leaves the imagery is no dead end.
        border, tips = new.coverage.boundary, shapely.points(new.lines.at(added.ranges))
        shapely.prepare(border)
        leaves_imagery = added.ends[shapely.dwithin(border, tips, _BORDER_M)]
    else:
        leaves_imagery = np.empty(0, int)
    group = components(added.ends, added.node_count)
    joined = np.append(np.flatnonzero(is_anchor), added.ends[found.moved.line_at(found.crossing)])
    is_island = ~np.isin(group[added.ends[:, 0]], group[joined])
    is_anchor[leaves_imagery] = True
    inferred_m = new.numbers("bridged_m", 0)[line]
    return np.column_stack(
        [
            np.ones(len(added)),
            np.log(_percentiles(new, changes.matched_m, line).clip(1e-3)),
            _is_dead_end(added, is_anchor),
            is_island,
            (inferred_m / metres.clip(1)).clip(0, 1),
            np.log(metres.clip(20, 400) / 100),
            np.log(_relative_widths(new, changes.matched_m, line).clip(0.3, 1)),
            found.is_on_match[added.ends].all(axis=1),
            changes.matched_m[line] > 0,
        ]
    )


def _percentiles(new: RoadLayer, matched_m: Floats, line: Ints) -> Floats:
    """For some lines of NEW, the share of its matched length that has no more confidence.

    Matched roads are known to be real, so they show what confidence a real road gets from this
    model on this imagery. Where there are few, confidences from 0.5 to 1 stand in for them.
    """
    confidence = new.numbers("confidence", np.nan)
    levels, level = np.unique(confidence[line], return_inverse=True)
    is_known = np.isfinite(confidence)
    metres = sum_by(
        levels.searchsorted(confidence[is_known]), matched_m[is_known], len(levels) + 1
    ).cumsum()
    below = metres[level]
    prior = (2 * confidence[line] - 1).clip(0, 1)
    return np.asarray((below + _PRIOR_M * prior) / (metres[-1] + _PRIOR_M))


def _relative_widths(new: RoadLayer, matched_m: Floats, line: Ints) -> Floats:
    """For some lines of NEW, their width as a share of the matched roads' mean; 1 if not known.

    What is much narrower than the mapped roads is mostly a drive, a track or a path.
    """
    width = new.numbers("width_m", 0)
    weight = matched_m * (width > 0)
    if not weight.any():
        return np.ones(len(line))
    usual = min(float(np.average(width, weights=weight)), _WIDE_ENOUGH_M)
    return np.where(width[line] > 0, width[line] / usual, 1)


def _is_dead_end(edges: Edges, is_anchor: Bools) -> Bools:
    """Which edges are on no way from one anchor node to another, and on no loop."""
    is_pruned = np.zeros(len(edges), bool)
    for _ in range(_LONGEST_BRANCH):
        degree = np.bincount(edges.ends[~is_pruned].ravel(), minlength=len(is_anchor))
        is_pruned |= ((degree == 1) & ~is_anchor)[edges.ends].any(axis=1)
    return is_pruned


def _roads(found: Candidates, is_likely: Bools) -> Ints:
    """The road of each stretch.

    A road follows the straightest way through each junction. It ends at a mapped road, where it
    goes from likely to unlikely, and before it is longer than `REVIEW_M`.
    """
    node, ranges = found.added.ends.ravel(), found.moved.ranges
    inward = found.moved.direction_at(ranges.ravel(), 10) * np.tile([1, -1], len(ranges))
    tips = np.flatnonzero(~found.is_on_match[node])
    tips = tips[np.argsort(node[tips], kind="stable")]
    pairs = np.vstack([np.column_stack([tips[:-step], tips[step:]]) for step in (1, 2, 3)])
    pairs = pairs[(np.diff(node[pairs]) == 0).ravel() & ~np.diff(is_likely[pairs // 2]).ravel()]
    straightness = -(inward[pairs[:, 0]] * inward[pairs[:, 1]].conj()).real
    fits = (straightness > _STRAIGHT_COSINE) | (np.bincount(node)[node[pairs[:, 0]]] == 2)
    pairs = pairs[fits][np.argsort(-straightness[fits].round(6), kind="stable")]

    roads, metres, joined = DisjointSet(np.unique(pairs // 2).tolist()), lengths(ranges), []
    taken: set[int] = set()
    for one, other in pairs.tolist():
        first, second = roads[one // 2], roads[other // 2]
        total = metres[first] + metres[second]
        if first != second and total <= REVIEW_M and not {one, other} & taken:
            roads.merge(first, second)
            metres[roads[first]] = total
            taken |= {one, other}
            joined.append((first, second))
    return components(np.array(joined, int).reshape(-1, 2), len(ranges))


def _connections(old: Edges, found: Candidates, road: Ints, count: int) -> tuple[Ints, Floats]:
    """Each road's junctions with EXISTING, and the mapped metres that it ties to a larger part."""
    part = components(old.ends, old.node_count)[old.ends[:, 0]]
    size = sum_by(part, lengths(old.ranges), len(part))
    target = np.full(found.added.node_count, np.nan)
    target[found.node] = found.target
    owner = np.append(road.repeat(2), road[found.moved.line_at(found.crossing)])
    measure = np.append(target[found.added.ends], found.crossed)
    owner, measure = np.unique(np.column_stack([owner, measure])[np.isfinite(measure)], axis=0).T
    owner, edge = owner.astype(int), old.ranges[:, 0].searchsorted(measure, "right") - 1
    links = np.bincount(owner, minlength=count)
    owner, joined = np.unique(np.column_stack([owner, part[edge]]), axis=0).T
    metres = size[joined]
    metres[argmin_by(owner, -metres)] = 0
    return links, sum_by(owner, metres, count)
