"""The classifier of textures: each class's field, and maximum likelihood on the features."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tiledroads.geo.box import Box
from tiledroads.jobs.classes.plan import Planes
from tiledroads.jobs.classes.pretrained import Probe, Tokens
from tiledroads.jobs.classes.sample import MIN_SAMPLES, Sample
from tiledroads.jobs.texture.features import Texture
from tiledroads.kernels import fields
from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.classifiers import Classifier, discriminants
from tiledroads.kernels.smoothing import ROUNDS, relaxed
from tiledroads.kernels.textures import equalising_table
from tiledroads.kernels.windows import MAX_STRIDE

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
        texture = replace(texture, stretch=sample.stretch())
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

    @property
    def reach(self) -> int:
        return self.texture.reach + ROUNDS * (self.smooth // 2)

    def __call__(self, box: Box, *blocks: Planes) -> Bytes:
        stride = self.texture.window.stride
        shape = [side // stride for side in blocks[0].shape[1:]]
        reduced = np.zeros((len(self.directions), *shape), np.float32)
        # A feature at a time: little is held, and each pixel is rounded alike.
        for weights, plane in zip(self.directions.T, self.texture(blocks[0]), strict=True):
            for total, weight in zip(reduced, weights, strict=True):
                total += weight * plane
        cells = self.classifier.probabilities(reduced.reshape(len(reduced), -1))
        return _relaxed_pixels(cells.reshape(-1, *shape), blocks[0][-1], self.smooth)


@dataclass(frozen=True)
class BackboneModel:
    """Textures by the pretrained backbone's features, smoothed as the other methods' are."""

    probe: Probe
    smooth: int

    @classmethod
    def learn(cls, tokens: Tokens, smooth: int, sample: Sample) -> Self:
        return cls(tokens.probe(sample), smooth)

    @property
    def reach(self) -> int:
        return self.probe.reach + ROUNDS * (self.smooth // 2)

    def __call__(self, box: Box, *blocks: Planes) -> Bytes:
        return _relaxed_pixels(self.probe(box, blocks[0], MAX_STRIDE), blocks[0][-1], self.smooth)


def _relaxed_pixels(cells: Bytes, valid: Planes, smooth: int) -> Bytes:
    """From the probabilities of cells to those of pixels, by way of the Potts model."""
    rows, columns = cells.shape[1:]
    stride = len(valid) // rows
    has_data = valid.reshape(rows, stride, -1).any(axis=1).reshape(rows, columns, -1).any(axis=2)
    return relaxed(cells * has_data, smooth // stride).repeat(stride, 2).repeat(stride, 1)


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
