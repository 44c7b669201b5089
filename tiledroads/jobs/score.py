"""Scoring a result against the truth."""

import logging
import os
import re
from pathlib import Path
from typing import Any, overload

import geopandas as gpd

from tiledroads.assess.classes import ClassScore, count_pairs, score_classes
from tiledroads.assess.networks import NetworkScore, pool_networks, score_networks
from tiledroads.assess.outlines import OutlineScore, pool_outlines, score_outlines
from tiledroads.errors import InputError
from tiledroads.geo.rasters.classes import is_raster, paired_blocks, zero_is_class
from tiledroads.geo.storage.paths import RASTER_SUFFIXES
from tiledroads.geo.vectors.formats import Layers
from tiledroads.geo.vectors.shapes import Vector, features_in, kinds_in, named_layers, read_shapes
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.vehicles.traffic import Traffic

Scored = RoadNetwork | Traffic | Vector
_MAIN = "vehicles", "edges"
_VECTOR_SUFFIXES = {".gpkg", ".geojson", ".parquet", ".fgb", ".shp", ".graphml", ".osm", ".pbf"}
_TRUTH_MARK = re.compile(r"[._-](truth|labels?|gt)$", re.IGNORECASE)


@overload
def score(
    proposal: RoadNetwork, truth: Scored, *, buffer_m: float = ..., min_iou: float = ...
) -> NetworkScore: ...
@overload
def score(
    proposal: Traffic, truth: Scored, *, buffer_m: float = ..., min_iou: float = ...
) -> OutlineScore: ...
@overload
def score(
    proposal: Vector, truth: Scored, *, buffer_m: float = ..., min_iou: float = ...
) -> Any: ...
def score(
    proposal: Scored, truth: Scored, *, buffer_m: float = 5.0, min_iou: float = 0.4
) -> NetworkScore | OutlineScore | ClassScore:
    """Score a road network, a set of polygons or a class raster against the truth.

    Parameters
    ----------
    proposal
        A result of `extract` or `vehicles`, a GeoDataFrame, a vector file, a class raster, or a
        folder with one such file for each scene.
    truth
        The truth, of the same kind, in any CRS. In folders, `NAME.gpkg` goes with
        `NAME.truth.geojson` and the like, and the scenes are pooled into one score.
    buffer_m
        Lines that are within this many metres of each other match.
    min_iou
        Polygons match if their intersection is at least this share of their union.

    Returns
    -------
    NetworkScore, OutlineScore or ClassScore
        For lines, polygons and rasters. What a file holds is not known until it is read, so for
        a file, type checkers accept the fields of any of them.

    Examples
    --------
    >>> roads = tiledroads.extract("scene.tif")
    >>> tiledroads.score(roads, "truth.gpkg").f1
    """
    if _is_folder(proposal) and _is_folder(truth):
        return _score_folders(Path(str(proposal)), Path(str(truth)), buffer_m, min_iou)
    if is_raster(proposal) and is_raster(truth):
        blocks = paired_blocks(proposal, truth)
        return score_classes(count_pairs(blocks, zero_is_class(proposal, truth)))
    if is_raster(proposal) or is_raster(truth):
        raise InputError(
            "A raster cannot be scored against lines or polygons. Give two of a kind: "
            "`extract --evidence mask` turns a road mask into lines."
        )
    kind, found, true = _read_pair(proposal, truth)
    if kind == "polygons":
        return score_outlines(found, true, min_iou=min_iou)
    return score_networks(found, true, buffer_m=buffer_m)


def _read_pair(proposal: Scored, truth: Scored) -> tuple[str | None, gpd.GeoSeries, gpd.GeoSeries]:
    """Whether they are "lines" or "polygons" (None if both are empty), and the shapes of each."""
    both = [named_layers(_vector_of(side), False, main=_MAIN) for side in (proposal, truth)]
    kinds = _kind(proposal, both[0][1]), _kind(truth, both[1][1])
    if set(kinds) == {"lines", "polygons"}:
        one, other = ("proposal", "truth") if kinds[0] == "polygons" else ("truth", "proposal")
        raise InputError(
            f"The {one} has polygons and no lines, but the {other} has lines. "
            "Give two of a kind. FILE#LAYER names another layer, as in vehicles.gpkg#edges."
        )
    kind = kinds[0] or kinds[1]
    found, true = (features_in(*side, kind or "lines").geometry for side in both)
    return kind, found, true


def _is_folder(side: Scored) -> bool:
    """A file geodatabase is a folder too, but it is one file to its users."""
    path = Path(side).expanduser() if isinstance(side, str | os.PathLike) else None
    return path is not None and path.is_dir() and path.suffix.lower() != ".gdb"


def _score_folders(
    proposals: Path, truths: Path, buffer_m: float, min_iou: float
) -> NetworkScore | OutlineScore | ClassScore:
    """Every truth counts. One with no proposal counts as all missed."""
    are_rasters = not _scenes_in(proposals, _VECTOR_SUFFIXES, is_truth=False)
    suffixes = RASTER_SUFFIXES if are_rasters else _VECTOR_SUFFIXES
    found = _scenes_in(proposals, suffixes, is_truth=False)
    true = _scenes_in(truths, suffixes, is_truth=True)
    if len(found) == len(true) == 1:  # Two folders of one Shapefile each need not share a name.
        found = dict(zip(true, found.values(), strict=True))
    missing = sorted(true.keys() - found.keys())
    if len(missing) == len(true) or (missing and are_rasters):
        raise InputError(
            f"{proposals} has no file for {', '.join(missing[:3]) or 'any truth'} in {truths}. "
            "Name each pair alike, as NAME.gpkg and NAME.truth.geojson."
        )
    if missing:
        logging.getLogger(__name__).warning(
            f"{len(missing)} of {len(true)} scenes, such as {missing[0]}, have no file in "
            f"{proposals}. All their truth counts as missed."
        )
    if are_rasters:
        blocks = (pair for name in true for pair in paired_blocks(found[name], true[name]))
        return score_classes(count_pairs(blocks, zero_is_class(*found.values(), *true.values())))
    networks, outlines = [], []
    for name, path in true.items():
        kind, proposed, real = _read_pair(found.get(name, gpd.GeoSeries([])), path)
        if kind == "polygons":
            outlines.append(score_outlines(proposed, real, min_iou=min_iou))
        else:
            networks.append(score_networks(proposed, real, buffer_m=buffer_m))
    if outlines and any(each.truth_km or each.proposal_km for each in networks):
        raise InputError(f"{truths} has both lines and polygons. Keep one kind in a folder.")
    return pool_outlines(outlines) if outlines else pool_networks(networks)


def _scenes_in(folder: Path, suffixes: set[str], *, is_truth: bool) -> dict[str, Path]:
    """The files by the name of their scene. If some are marked as truth, only those are."""
    files = sorted(folder.expanduser().iterdir())
    files = [file for file in files if file.suffix.lower() in suffixes and file.name[0] != "."]
    marked = [file for file in files if _TRUTH_MARK.search(file.stem)]
    scenes: dict[str, Path] = {}
    for file in (marked if is_truth else sorted({*files} - {*marked})) or files:
        if (other := scenes.setdefault(_TRUTH_MARK.sub("", file.stem), file)) != file:
            raise InputError(f"{other} and {file.name} are of one scene. Keep one in the folder.")
    return scenes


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
