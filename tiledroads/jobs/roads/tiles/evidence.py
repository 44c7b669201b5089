"""From pixels to the evidence that each is road: 1 to 255, with 0 for no-data."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from tiledroads.engine.layers import ALIGN
from tiledroads.geo.box import Box
from tiledroads.jobs.roads.fit import Clusters
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.tiles import details
from tiledroads.kernels import fuzzy
from tiledroads.kernels.arrays import Bytes, bounds, expit, round_up, translate, trim
from tiledroads.kernels.shape_model import ShapeModel

COLOUR_WEIGHT = 1.0
"""Logits between a colour that is never road and the one that is most often."""
MOST_LIFT = 2.0
"""Logits by which the colours of hints are raised, where the model overlooks the hints."""

_LEVELS_PER_LOGIT = 16
_LOGITS = (np.arange(256) - 128) / _LEVELS_PER_LOGIT
_PROBABILITY = np.rint(255 * expit(_LOGITS)).clip(1).astype(np.uint8)


class Evidence(Protocol):
    @property
    def reach(self) -> int: ...

    @property
    def planes(self) -> int:
        """1 for the evidence alone, or 2 with a model's `details` after it."""

    def __call__(self, box: Box, planes: Bytes, /) -> Bytes: ...


class MaskEvidence:
    """The source says it all."""

    reach = 0
    planes = 1

    def __call__(self, box: Box, planes: Bytes) -> Bytes:
        return _marked(planes[0], planes[-1])


@dataclass(frozen=True)
class ColourEvidence:
    """Membership of the road clusters: the published method."""

    table: Bytes
    reach = 0
    planes = 1

    def __call__(self, box: Box, planes: Bytes) -> Bytes:
        return _marked(fuzzy.look_up(self.table, planes[:3]), planes[3])


@dataclass(frozen=True)
class ShapeEvidence:
    """The shape model's logit, plus road membership where there is a table of it."""

    model: ShapeModel
    table: Bytes | None = None
    colour_weight: float = 0
    offset: float = 0

    @property
    def reach(self) -> int:
        return self.model.preparation_reach + round_up(self.model.context, ALIGN)

    @property
    def planes(self) -> int:
        return 1 + self.model.has_details

    def __call__(self, box: Box, planes: Bytes) -> Bytes:
        seen = trim(planes[3], self.reach)
        evidence = np.zeros((self.planes, *seen.shape), np.uint8)
        rows, columns = bounds(seen)  # The model is spared the no-data round the imagery.
        if (part := Box(rows.start, columns.start, rows.stop, columns.stop)).area:
            part = part.moved(*box.corner).grown(1).snapped(ALIGN) & box
            window = part.grown(self.reach).within(box.grown(self.reach))
            self._fill(evidence[:, *part.within(box)], part, planes[:, *window])
        return evidence

    def _fill(self, evidence: Bytes, box: Box, planes: Bytes) -> None:
        """Write the evidence of a box, from `planes` that have `reach` round it."""
        image, context = planes[:3], self.model.context
        prepared = self.model.prepare(image, planes[3].view(bool), self.reach - context)
        # One logit more all round, to interpolate up to the edge.
        logit, more = self.model.predict(prepared, box.grown(context).corner, context - 2)
        logit = trim(logit, context // 2 - 1)
        if self.table is not None:
            member = fuzzy.look_up(self.table, fuzzy.halve(trim(image, self.reach - 2)))
            logit = logit + np.float32(self.offset) + member * np.float32(self.colour_weight / 255)
        levels = cv2.addWeighted(logit, _LEVELS_PER_LOGIT, logit, 0, 128, dtype=cv2.CV_8U)
        doubled = cv2.resize(levels, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR_EXACT)
        road = translate(trim(doubled, 2), _PROBABILITY)
        np.multiply(road, trim(planes[3], self.reach), out=evidence[0])
        if more is not None:
            red, _, blue = trim(image, self.reach)[:: -1 if self.model.bands == "bgr" else 1]
            evidence[1] = details.packed(trim(more, context // 4), red, blue)


def _marked(road: Bytes, valid: Bytes) -> Bytes:
    return np.asarray(cv2.max(road * valid, valid), np.uint8)[None]


def evidence_of(
    model: ShapeModel | None, clusters: Clusters | None, options: RoadOptions
) -> Evidence:
    if model is None:
        return MaskEvidence()
    if clusters is None:
        return ShapeEvidence(model)
    if options.road_clusters or options.evidence == "fcm":
        weights = clusters.weights_of(options.road_clusters or clusters.suggested)
    else:
        weights = clusters.road_share / (clusters.road_share.max() + 1e-12)
    table = fuzzy.membership_table(clusters.centres, clusters.fuzziness, weights)
    if options.evidence == "fcm":
        return ColourEvidence(table)
    # A road of the usual colour keeps the model's logit, so its calibration holds.
    road = clusters.area * clusters.road_share
    usual = float(road @ weights / (road.sum() + 1e-12))
    lift = min(clusters.logit_shortfall, MOST_LIFT)
    weight = COLOUR_WEIGHT + lift
    return ShapeEvidence(model, table, weight, lift - weight * usual)


def evidence_reach(model: ShapeModel | None, options: RoadOptions) -> int:
    """The `reach` of what `evidence_of` gives, whatever the clusters."""
    if model is None:
        return MaskEvidence.reach
    return ColourEvidence.reach if options.evidence == "fcm" else ShapeEvidence(model).reach
