"""Scoring a result against the truth."""

import geopandas as gpd

from tiledroads.assess.classes import ClassScore, count_pairs, score_classes
from tiledroads.assess.networks import NetworkScore, score_networks
from tiledroads.errors import InputError
from tiledroads.geo.classes import is_raster, paired_blocks
from tiledroads.geo.shapes import Vector, read_shapes
from tiledroads.jobs.roads.network import RoadNetwork


def score(
    proposal: RoadNetwork | Vector, truth: RoadNetwork | Vector, *, buffer_m: float = 5.0
) -> NetworkScore | ClassScore:
    """Compare two road networks, or two class rasters or road masks, in any two CRSs.

    A network is a result of `extract`, a GeoDataFrame or a vector file.
    """
    if is_raster(proposal) and is_raster(truth):
        return score_classes(count_pairs(paired_blocks(proposal, truth)))
    if is_raster(proposal) or is_raster(truth):
        raise InputError(
            "A raster cannot be scored against lines. Give two of a kind: "
            "`extract --evidence mask` turns a road mask into lines."
        )
    return score_networks(lines_of(proposal), lines_of(truth), buffer_m=buffer_m)


def lines_of(network: RoadNetwork | Vector) -> gpd.GeoSeries:
    return read_shapes(network.edges if isinstance(network, RoadNetwork) else network, "lines")
