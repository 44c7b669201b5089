"""Scoring a result against the truth."""

import geopandas as gpd

from tiledroads.assess.classes import ClassScore, count_pairs, score_classes
from tiledroads.assess.networks import NetworkScore, score_networks
from tiledroads.assess.outlines import OutlineScore, score_outlines
from tiledroads.errors import InputError
from tiledroads.geo.rasters.classes import is_raster, paired_blocks
from tiledroads.geo.vectors.formats import Layers
from tiledroads.geo.vectors.shapes import Vector, features_in, kinds_in, named_layers, read_shapes
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.vehicles.traffic import Traffic

Scored = RoadNetwork | Traffic | Vector
_MAIN = "vehicles", "edges"


def score(
    proposal: Scored, truth: Scored, *, buffer_m: float = 5.0, min_iou: float = 0.4
) -> NetworkScore | OutlineScore | ClassScore:
    """Compare two road networks, two sets of polygons, or two class rasters, in any two CRSs.

    Lines and polygons are a result of `extract` or `vehicles`, a GeoDataFrame or a vector file.
    """
    if is_raster(proposal) and is_raster(truth):
        return score_classes(count_pairs(paired_blocks(proposal, truth)))
    if is_raster(proposal) or is_raster(truth):
        raise InputError(
            "A raster cannot be scored against lines or polygons. Give two of a kind: "
            "`extract --evidence mask` turns a road mask into lines."
        )
    both = [named_layers(_vector_of(side), False, main=_MAIN) for side in (proposal, truth)]
    kinds = _kind(proposal, both[0][1]), _kind(truth, both[1][1])
    if set(kinds) == {"lines", "polygons"}:
        one, other = ("proposal", "truth") if kinds[0] == "polygons" else ("truth", "proposal")
        raise InputError(
            f"The {one} has polygons and no lines, but the {other} has lines. "
            "Give two of a kind. FILE#LAYER names another layer, as in vehicles.gpkg#edges."
        )
    kind = "polygons" if "polygons" in kinds else "lines"
    found, true = (features_in(*side, kind).geometry for side in both)
    if kind == "polygons":
        return score_outlines(found, true, min_iou=min_iou)
    return score_networks(found, true, buffer_m=buffer_m)


def lines_of(network: RoadNetwork | Vector) -> gpd.GeoSeries:
    return read_shapes(_vector_of(network), "lines")


def _vector_of(scored: Scored) -> Vector:
    if isinstance(scored, Traffic):
        return scored.vehicles
    return scored.edges if isinstance(scored, RoadNetwork) else scored


def _kind(scored: Scored, layers: Layers) -> str | None:
    held = set().union(*map(kinds_in, layers.values()))
    if not held and (isinstance(scored, Traffic) or "vehicles" in layers):
        return "polygons"
    return next((kind for kind in ("lines", "polygons") if kind in held), None)
