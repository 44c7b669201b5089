"""The methods that look round a pixel too. Each votes alongside the published classifier."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from tiledroads.geo.box import Box
from tiledroads.jobs.classes.plan import Planes
from tiledroads.jobs.classes.pretrained import Probe, Tokens
from tiledroads.jobs.classes.sample import MIN_SAMPLES, Sample, values_at
from tiledroads.jobs.landcover.model import Features, Landcover
from tiledroads.jobs.landcover.options import LandcoverOptions
from tiledroads.kernels.arrays import Bytes, Floats, Ints
from tiledroads.kernels.classifiers import Classifier, standardisation
from tiledroads.kernels.windows import fixed_point

_NEAR, _FAR = 5, 13
"""Pixels in the sides of the two windows."""
_REACH = _FAR // 2
_MOST_PLANES = 10
_RIDGE = 0.03


@dataclass(frozen=True)
class Neighbourhood:
    """A pixel's features, their means in two windows, and how much they vary in the smaller."""

    features: Features
    chosen: Ints
    """Of many features, only these few are used."""
    centre: Floats
    gain: Floats

    def __call__(self, *blocks: Planes) -> Floats:
        """(feature, row, column). Pixels that any block lacks have no say in the means."""
        valid = np.logical_and.reduce([block[-1] > 0 for block in blocks]).astype(np.float32)
        own = self.features(*(block[:-1] for block in blocks))[self.chosen]
        own = fixed_point(((own - self.centre[:, None]) * self.gain[:, None]).clip(-20, 20))
        counts = {side: np.maximum(_sums(valid, side), 1) for side in (3, _NEAR, _FAR)}

        def mean(plane: Floats, side: int) -> Floats:
            return np.asarray(_sums(plane * valid, side) / counts[side])

        planes = []
        for plane in own.reshape(-1, *valid.shape):
            detail = fixed_point(np.abs(plane - mean(plane, 3)))
            planes += [plane, mean(plane, _NEAR), mean(plane, _FAR), np.sqrt(mean(detail, _NEAR))]
        return np.array(planes)

    def at(self, rows: Ints, columns: Ints, *blocks: Planes) -> Floats:
        return self(*blocks)[:, rows, columns]


def _sums(plane: Floats, side: int) -> Floats:
    return np.asarray(cv2.boxFilter(plane, -1, (side, side), normalize=False), np.float32)


@dataclass(frozen=True)
class InContext:
    """The mean of the probabilities from a pixel, from its neighbourhood, and from a backbone."""

    pixel: Landcover
    neighbourhood: Neighbourhood
    classifier: Classifier
    probe: Probe | None

    @classmethod
    def learn(cls, options: LandcoverOptions, tokens: Tokens | None, sample: Sample) -> Self:
        pixel = Landcover.learn(options, sample)
        values, bands = sample.measure(values_at, 0), sample.plan.mosaic.sources[0].count
        known = values[-1] > 0
        sample.require(MIN_SAMPLES, known)
        heights = values[bands + 1 : -1, known] if pixel.fused else None
        own = pixel.features(values[:bands, known], heights)
        # The index and the heights come last, and are kept before any band.
        spare = max(_MOST_PLANES - (len(own) - bands), 3)
        chosen = np.union1d(np.linspace(0, bands - 1, spare).round(), range(bands, len(own)))
        centre, gain = standardisation(own[chosen.astype(int)])
        around = Neighbourhood(
            pixel.features, chosen.astype(int), centre.astype("f4"), gain.astype("f4")
        )
        kept = np.flatnonzero(known)[sample.inliers(own, known)]
        features, owners = sample.measure(around.at, _REACH)[:, kept], np.arange(len(sample.legend))
        classifier = Classifier.fit(
            features, sample.classes[kept], owners, sample.priors, ridge=_RIDGE
        )
        return cls(pixel, around, classifier, tokens.probe(sample) if tokens else None)

    @property
    def reach(self) -> int:
        return self.probe.reach if self.probe else _REACH

    def __call__(self, box: Box, *blocks: Planes) -> Bytes:
        alone = self.pixel(box, *blocks)
        features = self.neighbourhood(*blocks)
        around = self.classifier.probabilities(features.reshape(len(features), -1))
        # Without its heights, a pixel is left to the classifier of the bands alone.
        votes = [alone, np.where(blocks[-1][-1] > 0, around.reshape(alone.shape), alone)]
        if self.probe:
            votes.append(self.probe(box, blocks[0]))
        total = np.sum(votes, axis=0, dtype=np.uint16) + len(votes) - 1
        return np.asarray(total // len(votes), np.uint8)
