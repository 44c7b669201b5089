"""The classifier of textures: what each method measures in a window, and how it is judged."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from tiledroads.geo.box import Box
from tiledroads.jobs.classes.plan import Planes
from tiledroads.jobs.classes.pretrained import Probe, Tokens
from tiledroads.jobs.classes.sample import MIN_SAMPLES, Sample
from tiledroads.jobs.texture.options import TextureOptions
from tiledroads.kernels import fields, textures
from tiledroads.kernels.arrays import Bytes, Floats, Ints, translate
from tiledroads.kernels.classifiers import Classifier, discriminants
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.smoothing import ROUNDS, relaxed
from tiledroads.kernels.textures import equalising_table
from tiledroads.kernels.windows import MAX_STRIDE, Window, mirrored, scales_of


@dataclass(frozen=True)
class Texture:
    """The features are the mean of each band, and then the method's, from fine to coarse."""

    method: str
    window: Window
    order: int
    scales: int
    levels: int
    laws_length: int
    stretch: Stretch = field(default_factory=Stretch)
    tables: tuple[Bytes, ...] = ()
    """For each scale, from grey to levels, if the method counts in those."""
    parameters: tuple[Floats, ...] = ()
    """For each scale, the (class, term) of the fields."""

    @classmethod
    def unfitted(cls, options: TextureOptions) -> "Texture":
        length = options.laws_length or (5 if options.method == "laws" else 3)
        window = Window.about(options.window)
        method = options.method if options.method not in ("auto", "backbone") else "combined"
        return cls(method, window, options.order, options.scales, options.levels, length)

    @property
    def has_fields(self) -> bool:
        return self.method in ("combined", "gmrf", "binomial")

    @property
    def has_levels(self) -> bool:
        return self.method in ("binomial", "glcm")

    @property
    def reach(self) -> int:
        return 3 * self._support

    def __call__(self, block: Planes) -> Iterator[Floats]:
        """Planes with a value for each of the window's cells."""
        bands, copies = self.prepared(block)
        yield from map(self.window.mean, bands)
        for scale, plane in enumerate(copies):
            yield from self._at_scale(plane, scale)

    def prepared(self, block: Planes) -> tuple[Bytes, list[Bytes]]:
        """The bands as bytes, and their mean at each scale, in levels once there are tables."""
        bands = mirrored(self.stretch.to_bytes(block[:-1]), block[-1] > 0, self._support)
        grey = (bands.sum(axis=0, dtype=np.uint16) // len(bands)).astype(np.uint8)
        copies = scales_of(grey, self.scales)
        return bands, list(map(translate, copies, self.tables)) if self.tables else copies

    def greys(self, rows: Ints, columns: Ints, block: Planes) -> Floats:
        return np.array([plane[rows, columns] for plane in self.prepared(block)[1]], np.float32)

    def neighbourhoods(self, rows: Ints, columns: Ints, block: Planes) -> Floats:
        """For each scale, a pixel's value and then its neighbour sums."""
        parts = []
        for scale, plane in enumerate(self.prepared(block)[1]):
            sums = fields.neighbour_sums(plane, self.order, 2**scale)
            parts += [plane[None, rows, columns], sums[:, rows, columns]]
        return np.vstack(parts, dtype=np.float32)

    def at(self, rows: Ints, columns: Ints, block: Planes) -> Floats:
        cells = rows // self.window.stride, columns // self.window.stride
        return np.array([plane[cells] for plane in self(block)])

    @property
    def _support(self) -> int:
        """How far a feature looks."""
        radius = max(fields.radius(self.order) * self.has_fields, self.laws_length // 2)
        return self.window.reach + MAX_STRIDE + ((radius + 1) << (self.scales - 1))

    def _at_scale(self, plane: Bytes, scale: int) -> Iterator[Floats]:
        window, step = self.window, 2**scale
        if self.method == "glcm":
            for down, right in textures.DIRECTIONS:
                offset = down * step, right * step
                contrast, energy, entropy = textures.cooccurrence(
                    plane, self.levels, offset, window
                )
                yield from (np.log(contrast + np.float32(0.01)), np.log(energy), entropy)
        if self.method in ("laws", "combined"):
            yield from textures.laws_energies(plane, self.laws_length, step, window)
        if not self.has_fields:
            return
        known = plane, fields.neighbour_sums(plane, self.order, step), self.parameters[scale]
        if self.method == "binomial":
            yield from map(window.energy, fields.binomial_misfits(*known, self.levels))
        else:
            yield from map(window.energy, fields.gaussian_misfits(*known))
        # The spread of the values, which a field that predicts them well does not show.
        values = plane.astype(np.float32)
        variance = window.mean(values * values) - window.mean(values) ** 2
        yield np.log(np.maximum(variance, 0) + np.float32(0.1))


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
