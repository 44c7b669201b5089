"""Scoring a network against the truth."""

from typing import TypeAlias

import geopandas as gpd

from tiledroads.assess.networks import NetworkScore, score_networks
from tiledroads.geo.sources import PathLike
from tiledroads.geo.vectors import read_lines
from tiledroads.jobs.roads.network import RoadNetwork

Lines: TypeAlias = RoadNetwork | gpd.GeoDataFrame | gpd.GeoSeries | PathLike


def score(proposal: Lines, truth: Lines) -> NetworkScore:
    """Compare two road networks, each a result of `extract`, a GeoDataFrame or a vector file."""
    return score_networks(_geometry(proposal), _geometry(truth))


def _geometry(lines: Lines) -> gpd.GeoSeries:
    if isinstance(lines, RoadNetwork):
        return lines.edges.geometry
    return (
        lines.geometry if isinstance(lines, gpd.GeoDataFrame | gpd.GeoSeries) else read_lines(lines)
    )
