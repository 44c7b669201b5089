"""From evidence to a tidy road mask."""

from dataclasses import dataclass

import cv2
import numpy as np

from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.kernels import morphology
from tiledroads.kernels.arrays import Bytes, round_up, trim

FAINT, ROAD = 1, 2

FAINT_SHARE = 0.2
"""Of the threshold: the least evidence that is followed through a gap."""
_CREST_WINDOW = 13


@dataclass(frozen=True)
class RoadMask:
    """ROAD above the threshold, after morphology; FAINT along crests of weaker evidence.

    A faint crest becomes part of the network only where it turns out to bridge a gap.
    """

    options: RoadOptions

    @property
    def reach(self) -> int:
        return round_up(max(morphology.reach(self.options.steps), _CREST_WINDOW // 2), 2)

    def __call__(self, planes: Bytes) -> Bytes:
        evidence, options = planes[0], self.options
        level = int(255 * options.threshold)
        above = evidence > level
        mask = morphology.apply(above.view(np.uint8), options.steps) * np.uint8(ROAD)
        if options.evidence != "fcm" and options.max_gap and not options.is_single_tree:
            around = cv2.blur(evidence, (_CREST_WINDOW, _CREST_WINDOW))
            faint = (evidence > max(int(FAINT_SHARE * level), 1)) & (evidence > around) & ~above
            np.maximum(mask, faint.view(np.uint8), out=mask)
        mask *= evidence > 0
        return trim(mask, self.reach)[None]
