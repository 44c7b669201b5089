"""The classifier of textures: each class's field, and maximum likelihood on the features."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tiledroads.errors import InputError
from tiledroads.jobs.classes.plan import Planes
from tiledroads.jobs.classes.sample import MIN_SAMPLES, Sample
from tiledroads.jobs.texture.features import Texture
from tiledroads.kernels import fields
from tiledroads.kernels.arrays import Bytes, Floats, Ints
from tiledroads.kernels.classifiers import Classifier, discriminants
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.smoothing import relaxed
from tiledroads.kernels.textures import equalising_table

DIRECTIONS = 32
POOLING = 0.3
_ANNEALED_SAMPLES = 2000


@dataclass(frozen=True)
class TextureModel:
    texture: Texture
    directions: Floats
    """(direction, feature), which the features are reduced to."""
    classifier: Classifier
    smooth: int

    @classmethod
    def learn(cls, texture: Texture, smooth: int, sample: Sample) -> Self:
        terms = len(fields.offsets(texture.order)) + 1 if texture.has_fields else 0
        sample.require(max(MIN_SAMPLES, 2 * terms))
        texture = replace(texture, stretch=_stretch(sample))
        if texture.has_levels:
            greys = sample.measure(texture.greys, texture.reach).astype(np.uint8)
            texture = replace(
                texture, tables=tuple(equalising_table(g, texture.levels) for g in greys)
            )
        if texture.has_fields:
            texture = replace(texture, parameters=_fields(texture, sample))
        features = sample.measure(texture.at, texture.reach)
        directions = discriminants(features, sample.classes, DIRECTIONS).astype(np.float32)
        reduced = directions @ features
        kept, owners = sample.inliers(reduced), np.arange(len(sample.legend))
        classifier = Classifier.fit(
            reduced[:, kept], sample.classes[kept], owners, sample.priors, pooling=POOLING
        )
        return cls(texture, directions, classifier, smooth)

    def __call__(self, *blocks: Planes) -> Bytes:
        stride = self.texture.window.stride
        shape = [side // stride for side in blocks[0].shape[1:]]
        reduced = np.zeros((len(self.directions), *shape), np.float32)
        # A feature at a time: little is held, and each pixel is rounded alike.
        for weights, plane in zip(self.directions.T, self.texture(blocks[0]), strict=True):
            for total, weight in zip(reduced, weights, strict=True):
                total += weight * plane
        cells = self.classifier.probabilities(reduced.reshape(len(reduced), -1))
        valid = blocks[0][-1].reshape(shape[0], stride, -1).any(axis=1)
        cells = cells.reshape(-1, *shape) * valid.reshape(*shape, stride).any(axis=2)
        return relaxed(cells, self.smooth // stride).repeat(stride, axis=2).repeat(stride, axis=1)


def _stretch(sample: Sample) -> Stretch:
    values, source = sample.measure(_bands, 0), sample.plan.training.imagery.sources[0]
    if not np.ptp(values, axis=1).any():
        raise InputError(
            f"{source.path} has one value under all the labels. Check it, and --bands."
        )
    low, high = np.percentile(values, [0.1, 99.9]).tolist()
    return Stretch(low, high) if high > low else Stretch(float(values.min()), float(values.max()))


def _bands(rows: Ints, columns: Ints, block: Planes) -> Floats:
    return block[:-1, rows, columns].astype(np.float32)


def _fields(texture: Texture, sample: Sample) -> tuple[Floats, ...]:
    scales = np.split(sample.measure(texture.neighbourhoods, texture.reach), texture.scales)
    count = len(sample.legend)
    members = [scale[:, sample.classes == index] for scale in scales for index in range(count)]
    if texture.method == "binomial":
        thinned = [known[:, :: -(-known.shape[1] // _ANNEALED_SAMPLES)] for known in members]
        anneal = partial(_annealed, texture.levels, sample.plan.options.seed)
        fitted = sample.engine.each(anneal, thinned)
    else:
        fitted = [fields.fit_gaussian(known[0], known[1:])[0] for known in members]
    return tuple(np.reshape(fitted, (texture.scales, count, -1)))


def _annealed(levels: int, seed: int, known: Floats) -> Floats:
    return fields.fit_binomial(known[0], known[1:], levels, seed)
