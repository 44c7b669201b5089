"""The classifier of bands and heights, with a sunlit and a shadow subclass in each class."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.classes.plan import Planes
from tiledroads.jobs.classes.sample import MIN_SAMPLES, Sample, values_at
from tiledroads.jobs.landcover.options import PUBLISHED, LandcoverOptions
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints
from tiledroads.kernels.classifiers import Classifier
from tiledroads.kernels.radiometry import plain_stretch

_SAMPLES_FOR_FEATURE = 5
"""A subclass with fewer than this for each feature is not split off."""
_PIXELS_AT_ONCE = 130_000
_INFRARED = ("nir", "nir1", "nir08", "near-infrared", "near infrared", "infrared", "b08", "b8")
_RED = ("red", "b04", "b4")


@dataclass(frozen=True)
class Features:
    """The bands, a vegetation index, and the roots of the heights, which tell low things apart."""

    index: tuple[int, int] | None
    """The near-infrared and the red band."""
    dark: float
    """Keeps the index quiet in deep shadow."""

    @classmethod
    def of(cls, imagery: Mosaic, bands: Floats, no_index: bool) -> Self:
        """From a (band, sample) array of the imagery's values."""
        index = None if no_index else _index_bands(imagery.sources[0].band_names, len(bands))
        if index and not np.ptp(bands[list(index)], axis=1).all():
            index = None
        return cls(index, 0.1 * float(np.abs(bands).mean()) or 1)

    def __call__(self, bands: Planes, heights: Planes | None = None) -> Floats:
        """(feature, pixel), from planes or samples without their validity."""
        count, first = len(bands), len(bands) + bool(self.index)
        total = first + (0 if heights is None else len(heights))
        features = np.empty((total, *bands.shape[1:]), np.float32)
        features[:count] = bands
        if self.index:
            infrared, red = (features[band] for band in self.index)
            np.divide(infrared - red, np.abs(infrared + red) + self.dark, out=features[count])
        if heights is not None:
            features[first:] = heights if heights.dtype == np.uint8 else np.maximum(heights, 0)
            np.sqrt(features[first:], out=features[first:])
        return features.reshape(total, -1)


@dataclass(frozen=True)
class Landcover:
    """The published method, which classifies each pixel by itself."""

    features: Features
    spectral: Classifier
    """For where there are no heights."""
    fused: Classifier | None
    reach: int = 0

    @classmethod
    def learn(cls, options: LandcoverOptions, sample: Sample) -> Self:
        imagery = sample.plan.training.imagery.sources[0]
        sample.require(least := max(MIN_SAMPLES, imagery.count + 2))
        values = sample.measure(values_at, 0)
        bands, heights = values[: imagery.count], values[imagery.count + 1 :]
        if not np.ptp(np.vstack([bands, heights[:-1]]), axis=1).any():
            raise InputError(
                f"{imagery.path} has one value under all the labels. Check it, and --bands."
            )
        features = Features.of(sample.plan.training.imagery, bands, options.no_index)
        method = options.method if options.method in PUBLISHED else PUBLISHED[0]
        shadow = np.zeros(len(sample.classes), bool) if options.no_shadows else in_shadow(bands)

        def fit(vectors: Floats, among: Bools) -> Classifier:
            vectors = vectors[:, among]
            kept = sample.inliers(vectors, among)
            classes, dark = sample.classes[among][kept], shadow[among][kept]
            return _with_subclasses(vectors[:, kept], classes, dark, sample.priors, method)

        spectral = fit(features(bands), values[imagery.count] > 0)
        if not len(heights):
            return cls(features, spectral, None)
        names = " and ".join(mosaic.sources[0].path for mosaic in sample.plan.overlays)
        sample.require(least, heights[-1] > 0, f"heights in {names or 'the point cloud'}")
        return cls(features, spectral, fit(features(bands, heights[:-1]), heights[-1] > 0))

    def __call__(self, box: Box, *blocks: Planes) -> Bytes:
        rows, columns = blocks[0].shape[1:]
        step = max(_PIXELS_AT_ONCE // columns, 1)
        strips = [
            self._strip(*(block[:, top : top + step] for block in blocks))
            for top in range(0, rows, step)
        ]
        return np.concatenate(strips, axis=1).reshape(-1, rows, columns)

    def _strip(self, image: Planes, heights: Planes | None = None) -> Bytes:
        if self.fused is None or heights is None or not heights[-1].any():
            return self.spectral.probabilities(self.features(image[:-1]))
        features = self.features(image[:-1], heights[:-1])
        probabilities = self.fused.probabilities(features)
        if len(gaps := np.flatnonzero(image[-1] > heights[-1])):
            spectral = features[: len(self.spectral.centre), gaps]
            probabilities[:, gaps] = self.spectral.probabilities(spectral)
        return probabilities


def in_shadow(bands: Floats) -> Bools:
    """Otsu's threshold parts dark from bright, and then shadow from what is merely dark."""
    brightness = bands.mean(axis=0)
    levels = plain_stretch(brightness).to_bytes(brightness)
    shadow = np.ones(len(levels), bool)
    for _ in range(2):
        shadow &= levels <= cv2.threshold(levels[shadow], 0, 1, cv2.THRESH_OTSU)[0]
    return shadow


def _with_subclasses(
    features: Floats, classes: Ints, shadow: Bools, priors: Floats, method: str
) -> Classifier:
    sizes = np.bincount(2 * classes + shadow, minlength=2 * len(priors)).reshape(-1, 2)
    is_split = sizes.min(axis=1) >= _SAMPLES_FOR_FEATURE * (len(features) + 1)
    codes, subclasses, counts = np.unique(
        2 * classes + (shadow & is_split[classes]), return_inverse=True, return_counts=True
    )
    owners = codes // 2
    shares = priors[owners] * counts / sizes.sum(axis=1)[owners]
    return Classifier.fit(features, subclasses, owners, shares, method)


def _index_bands(names: tuple[str, ...], count: int) -> tuple[int, int] | None:
    """By their names. Otherwise four bands are taken for red, green, blue and near-infrared."""
    infrared, red = ([at for at, n in enumerate(names) if n in kind] for kind in (_INFRARED, _RED))
    if infrared and red:
        return infrared[0], red[0]
    if count == 4 and (pair := ((infrared or [3])[0], (red or [0])[0]))[0] != pair[1]:
        return pair
    return None
