"""From evidence to a tidy road mask."""

from dataclasses import dataclass

import cv2
import numpy as np

from tiledroads.geo.box import Box
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.kernels import morphology
from tiledroads.kernels.arrays import Bools, Bytes, round_up, trim

FAINT, ROAD = 1, 2

FAINT_SHARE = 0.2
"""Of the threshold: the least evidence that is followed through a gap."""
FLANK_SHARE = 0.75
"""Of the best evidence close by. Less is a road's flank, which would tie it to its neighbour."""
_FLANK_REACH = 4
_CREST_REACH = 6
_CREST_RISE = 1.3
_CREST_SPREAD = 2
"""Carries a crest through corners and into the side of a road, where nothing falls away."""


@dataclass(frozen=True)
class RoadMask:
    """ROAD above the threshold, after morphology; FAINT along crests of weaker evidence.

    A faint crest becomes part of the network only where it turns out to bridge a gap.
    """

    options: RoadOptions
    downsampling: int
    """Working pixels in about a metre."""

    @property
    def reach(self) -> int:
        road = self.downsampling * _FLANK_REACH + morphology.reach(self.options.steps)
        return round_up(max(road, self.downsampling * (_CREST_REACH + _CREST_SPREAD)), 2)

    @property
    def level(self) -> int:
        return int(255 * self.options.threshold)

    def __call__(self, box: Box, planes: Bytes) -> Bytes:
        evidence, options, level = planes[0], self.options, self.level
        if not evidence.max():
            return trim(planes[:1], self.reach)
        above = evidence > level
        least = max(int(FAINT_SHARE * level), 1)
        # A mask of 0 and 1 has neither flanks nor crests.
        has_shades = options.evidence != "fcm" and cv2.inRange(evidence, least + 1, 254).max()
        if has_shades:
            peaks = cv2.dilate(evidence, self._square(_FLANK_REACH))
            above &= evidence >= cv2.convertScaleAbs(peaks, alpha=FLANK_SHARE)
        mask = morphology.apply(above.view(np.uint8), options.steps) * np.uint8(ROAD)
        if has_shades and options.max_gap and not options.is_single_tree:
            faint = (evidence > least) > above
            crests = (_crests(evidence, self.downsampling * _CREST_REACH) & faint).view(np.uint8)
            spread = cv2.dilate(crests, self._square(_CREST_SPREAD))
            np.maximum(mask, spread & faint.view(np.uint8), out=mask)
        mask *= (evidence > 0).view(np.uint8)
        return trim(mask, self.reach)[None]

    def _square(self, reach: int) -> Bytes:
        return np.ones((2 * self.downsampling * reach + 1,) * 2, np.uint8)


def _crests(evidence: Bytes, reach: int) -> Bools:
    """Where the evidence falls away on both sides: not a road's flank, nor the dip between two."""
    rows, columns = trim(evidence, reach).shape
    slant = round(reach / 2**0.5)

    def shifted(down: int, right: int) -> Bytes:
        return evidence[reach + down :, reach + right :][:rows, :columns]

    sides = np.full_like(evidence, 255)
    inner = trim(sides, reach)
    for down, right in ((0, reach), (reach, 0), (slant, slant), (slant, -slant)):
        np.minimum(inner, np.maximum(shifted(down, right), shifted(-down, -right)), out=inner)
    return np.asarray(evidence > cv2.convertScaleAbs(sides, alpha=_CREST_RISE))
