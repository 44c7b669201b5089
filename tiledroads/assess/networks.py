"""How well one road network matches another."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from geopandas import GeoSeries

from tiledroads.assess.apls import apls
from tiledroads.assess.lines import Lines, edges_of, length_within, nodes_of, offset_rmse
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
    """Score lines in any two CRSs, in ground metres. With no CRS, coordinates are metres.

    Lines connect where they share a vertex, not where they merely cross.
    """
    if not 0 < buffer_m < math.inf:
        raise InputError(f"The buffer is {buffer_m} m. Give a positive number of metres.")
    proposed, true = map(edges_of, on_one_plane(proposal, truth, _lines))
    proposal_m, truth_m = float(shapely.length(proposed).sum()), float(shapely.length(true).sum())
    completeness = share(length_within(true, proposed, buffer_m), truth_m)
    correctness = share(length_within(proposed, true, buffer_m), proposal_m)
    product, total = completeness * correctness, completeness + correctness
    _, rmse_x, rmse_y = offset_rmse(nodes_of(proposed)[0], true, buffer_m)
    return NetworkScore(
        completeness=completeness,
        correctness=correctness,
        quality=share(product, total - product),
        f1=share(2 * product, total),
        apls=apls(proposed, true),
        rmse_x_m=rmse_x,
        rmse_y_m=rmse_y,
        proposal_km=proposal_m / 1000,
        truth_km=truth_m / 1000,
    )


def _lines(series: GeoSeries, name: str) -> Lines:
    return np.asarray(features_in(f"The {name}", named_layers(series, False)[1], "lines").geometry)
