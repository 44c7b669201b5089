"""How well one road network matches another."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from geopandas import GeoSeries

from tiledroads.assess.apls import apls
from tiledroads.assess.lines import edges_of, length_within, nodes_of, offset_rmse
from tiledroads.assess.plane import on_one_plane, share
from tiledroads.errors import InputError
from tiledroads.geo.vectors.shapes import features_in, named_layers


@dataclass(frozen=True)
class NetworkScore:
    """The first five run from 0 to 1, and are 0 if either network is empty."""

    completeness: float
    """The share of the truth's length that is within the buffer of the proposal."""
    correctness: float
    """The share of the proposal's length that is within the buffer of the truth."""
    quality: float
    """Matched length as a share of matched, false and missed length together."""
    f1: float
    apls: float
    rmse_x_m: float | None
    """East-west offset from the truth of the proposal's junctions and ends within the buffer."""
    rmse_y_m: float | None
    proposal_km: float
    truth_km: float


def score_networks(proposal: GeoSeries, truth: GeoSeries, *, buffer_m: float = 5.0) -> NetworkScore:
    """Score lines in any two CRSs, in ground metres. With no CRS, see `crs_of_each`.

    Lines connect where they share a vertex, not where they merely cross.
    """
    if not 0 < buffer_m < math.inf:
        raise InputError(f"The buffer is {buffer_m} m. Give a positive number of metres.")
    lines = _lines(proposal, "The proposal"), _lines(truth, "The truth")
    proposed, true = map(edges_of, on_one_plane(*lines))
    proposal_m, truth_m = float(shapely.length(proposed).sum()), float(shapely.length(true).sum())
    _, rmse_x, rmse_y = offset_rmse(nodes_of(proposed)[0], true, buffer_m)
    return _from_lengths(
        (length_within(true, proposed, buffer_m), truth_m),
        (length_within(proposed, true, buffer_m), proposal_m),
        apls(proposed, true),
        (rmse_x, rmse_y),
    )


def pool_networks(scores: list[NetworkScore]) -> NetworkScore:
    """One score for several scenes.

    Lengths are added up. APLS is the mean over the scenes whose truth has roads, and each scene
    counts in the RMSE by its matched length.
    """
    truth_m = 1000 * np.array([score.truth_km for score in scores])
    proposal_m = 1000 * np.array([score.proposal_km for score in scores])
    found_m = truth_m * [score.completeness for score in scores]
    right_m = proposal_m * [score.correctness for score in scores]
    rmse = np.array([(score.rmse_x_m, score.rmse_y_m) for score in scores], float)
    weight = right_m * np.isfinite(rmse[:, 0])
    x, y = np.sqrt(weight @ np.nan_to_num(rmse) ** 2 / max(weight.sum(), 1e-9)).tolist()
    return _from_lengths(
        (float(found_m.sum()), float(truth_m.sum())),
        (float(right_m.sum()), float(proposal_m.sum())),
        share(sum(score.apls for score in scores), int(np.count_nonzero(truth_m))),
        (x, y) if weight.any() else (None, None),
    )


def _from_lengths(
    truth_m: tuple[float, float],
    proposal_m: tuple[float, float],
    path_similarity: float,
    rmse_m: tuple[float | None, float | None],
) -> NetworkScore:
    """Each pair of lengths is the matched part and the whole."""
    completeness, correctness = share(*truth_m), share(*proposal_m)
    product, total = completeness * correctness, completeness + correctness
    return NetworkScore(
        completeness=completeness,
        correctness=correctness,
        quality=share(product, total - product),
        f1=share(2 * product, total),
        apls=path_similarity,
        rmse_x_m=rmse_m[0],
        rmse_y_m=rmse_m[1],
        proposal_km=proposal_m[1] / 1000,
        truth_km=truth_m[1] / 1000,
    )


def _lines(series: GeoSeries, name: str) -> GeoSeries:
    return features_in(name, named_layers(series, False)[1], "lines").geometry
