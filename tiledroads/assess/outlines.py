"""How well one set of outlines matches another, one to one."""

from dataclasses import dataclass

import numpy as np
import shapely
from geopandas import GeoSeries
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from tiledroads.assess.plane import Shapes, on_one_plane, share
from tiledroads.errors import InputError

_UPRIGHT = 0.85
"""An upright box fills this much of its envelope, even in a CRS that is turned a little."""


@dataclass(frozen=True)
class OutlineScore:
    """The first three run from 0 to 1, and are 0 if either set is empty."""

    precision: float
    recall: float
    f1: float
    matched: int
    proposed: int
    true: int
    compared: str
    """Either "outlines" or, where the truth is upright boxes, "boxes" round the outlines."""


def score_outlines(proposal: GeoSeries, truth: GeoSeries, *, min_iou: float = 0.4) -> OutlineScore:
    """Polygons in any two CRSs match if their intersection is `min_iou` of their union or more."""
    if not 0 < min_iou <= 1:
        raise InputError(f"--min-iou cannot be {min_iou}: give a number above 0 and up to 1.")
    placed = on_one_plane(proposal, truth)
    if (
        proposal.crs
        and truth.crs
        and truth.crs.is_projected
        and _are_upright_boxes(truth.to_numpy())
    ):
        # Its north may be far from true north. Overlaps are the same share in any projection.
        moved = proposal.to_crs(truth.crs).to_numpy()
        if np.isfinite(shapely.bounds(moved)).all():
            placed = moved, truth.to_numpy()
    proposed, true = (shapely.make_valid(shapes) for shapes in placed)
    if is_boxes := _are_upright_boxes(true):
        proposed, true = shapely.envelope(proposed), shapely.envelope(true)
    first, second = shapely.STRtree(true).query(proposed, "intersects")
    both = shapely.area(shapely.intersection(proposed[first], true[second]))
    either = shapely.area(proposed[first]) + shapely.area(true[second]) - both
    is_match = (both > 0) & (both >= (min_iou - 1e-9) * either)
    pairs = (
        np.ones(is_match.sum()),
        (first[is_match].astype(np.int32), second[is_match].astype(np.int32)),
    )
    matching = maximum_bipartite_matching(csr_array(pairs, shape=(len(proposed), len(true))))
    matched = int((matching >= 0).sum())
    return _from_counts(matched, len(proposed), len(true), "boxes" if is_boxes else "outlines")


def pool_outlines(scores: list[OutlineScore]) -> OutlineScore:
    """One score for several scenes, from their counts together."""
    matched, proposed, true = np.sum([(s.matched, s.proposed, s.true) for s in scores], 0).tolist()
    is_boxes = all(score.compared == "boxes" for score in scores if score.true)
    return _from_counts(matched, proposed, true, "boxes" if is_boxes else "outlines")


def _from_counts(matched: int, proposed: int, true: int, compared: str) -> OutlineScore:
    return OutlineScore(
        precision=share(matched, proposed),
        recall=share(matched, true),
        f1=share(2 * matched, proposed + true),
        matched=matched,
        proposed=proposed,
        true=true,
        compared=compared,
    )


def _are_upright_boxes(shapes: Shapes) -> bool:
    filled = shapely.area(shapes) >= _UPRIGHT * shapely.area(shapely.envelope(shapes))
    return bool(len(shapes) and filled.mean() > 0.9)
