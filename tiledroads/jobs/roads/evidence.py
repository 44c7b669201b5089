"""From pixels to the evidence that each is road: 1 to 255, with 0 for no-data."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from scipy.special import expit

from tiledroads.engine.layers import ALIGN
from tiledroads.engine.run import Engine
from tiledroads.engine.sample import sample_windows
from tiledroads.geo.mosaic import Mosaic
from tiledroads.jobs.roads.fit import fit_clusters, fit_stretch
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.kernels import collar, contrast, fuzzy
from tiledroads.kernels.arrays import Bytes, round_up, translate, trim
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.shape_model import ShapeModel

COLOUR_WEIGHT = 1.0
"""Logits between a colour that is never road and the one that is most often."""

_LEVELS_PER_LOGIT = 16
_PROBABILITY = np.rint(255 * expit((np.arange(256) - 128) / _LEVELS_PER_LOGIT)).astype(np.uint8)
_COLLAR_REACH = round_up(collar.REACH, ALIGN)


class Evidence(Protocol):
    @property
    def reach(self) -> int: ...

    def __call__(self, planes: Bytes, /) -> Bytes: ...


class MaskEvidence:
    """The source says it all."""

    reach = 0

    def __call__(self, planes: Bytes) -> Bytes:
        return _marked(planes[0], planes[3])


@dataclass(frozen=True)
class ColourEvidence:
    """Membership of the road clusters: the published method."""

    table: Bytes
    reach = _COLLAR_REACH

    def __call__(self, planes: Bytes) -> Bytes:
        valid = trim(collar.without_collar(planes[:3], planes[3].view(bool)), self.reach)
        return _marked(
            fuzzy.look_up(self.table, trim(planes[:3], self.reach)), valid.view(np.uint8)
        )


@dataclass(frozen=True)
class ShapeEvidence:
    """The shape model's logit, plus road membership where there is a table of it."""

    model: ShapeModel
    table: Bytes | None = None
    usual_membership: float = 0
    """Of road pixels. Taking it off leaves the model's calibration as it was."""

    @property
    def _context(self) -> int:
        """What the model must see round a tile, in whole strides of its deepest level."""
        return round_up(self.model.reach + 2, 32)

    @property
    def reach(self) -> int:
        return _COLLAR_REACH + contrast.REACH + round_up(self._context, ALIGN)

    def __call__(self, planes: Bytes) -> Bytes:
        if not trim(planes[3], self.reach).any():
            return np.zeros_like(trim(planes[3:], self.reach))
        image = planes[:3]
        valid = collar.without_collar(image, planes[3].view(bool))
        context = self._context
        normalised = contrast.normalise(trim(image, _COLLAR_REACH), trim(valid, _COLLAR_REACH))
        logit = self.model.logits(trim(normalised, self.reach - _COLLAR_REACH - context))
        if self.table is not None:
            member = fuzzy.look_up(self.table, fuzzy.halve(trim(image, self.reach - context)))
            logit += COLOUR_WEIGHT * (member * np.float32(1 / 255) - self.usual_membership)
        levels = np.rint(logit * _LEVELS_PER_LOGIT + 128).clip(0, 255).astype(np.uint8)
        doubled = cv2.resize(levels, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR_EXACT)
        road = translate(trim(doubled, context), _PROBABILITY)
        return _marked(road, trim(valid, self.reach).view(np.uint8))


def _marked(road: Bytes, valid: Bytes) -> Bytes:
    return np.asarray((road | (road == 0)) * valid, np.uint8)[None]


def fit_evidence(mosaic: Mosaic, options: RoadOptions, engine: Engine) -> tuple[Stretch, Evidence]:
    """How to turn this scene's values into bytes, and those into evidence."""
    windows = sample_windows(mosaic, engine, options.seed)
    stretch = fit_stretch(mosaic, windows, is_mask=options.evidence == "mask")
    if options.evidence == "mask":
        return stretch, MaskEvidence()
    model = ShapeModel.load(options.model)
    if options.evidence == "model":
        return stretch, ShapeEvidence(model)

    clusters = fit_clusters(mosaic, windows, stretch, model, options, engine)
    if options.road_clusters or options.evidence == "fcm":
        weights = clusters.weights_of(options.road_clusters or clusters.suggested)
    else:
        weights = clusters.road_share / (clusters.road_share.max() + 1e-12)
    table = fuzzy.membership_table(clusters.centres, clusters.fuzziness, weights)
    if options.evidence == "fcm":
        return stretch, ColourEvidence(table)
    road = clusters.area * clusters.road_share
    return stretch, ShapeEvidence(model, table, float(road @ weights / (road.sum() + 1e-12)))
