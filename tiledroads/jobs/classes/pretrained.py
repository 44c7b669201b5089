"""Classes from the features of the pretrained backbone, by a linear classifier (a "probe").

The backbone sees one square window at a time, and gives a vector, or token, for each small cell
of it. Windows are fixed to the grid, so the tile size plays no part.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.labels import Labels
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.classes.plan import Planes, colour_bands
from tiledroads.jobs.classes.sample import Sample
from tiledroads.kernels.arrays import Bytes, Floats, Ints
from tiledroads.kernels.backbone import TOKEN, WINDOW, features
from tiledroads.kernels.classifiers import linear_discriminant, principal_axes
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.windows import fixed_point, mirrored

MOST_WINDOWS = 400
"""--method auto tries the backbone only on imagery of up to so many, as it is slow."""

_DIRECTIONS = 256
_FEWEST_EXAMPLES, _MOST_EXAMPLES, _FOR_DIRECTIONS = 12, 192, 24
_COVERINGS = 3
"""How many times over the examples hold the labelled ground, where that is small."""
_TEMPERATURE = 3
"""The probe's log-likelihoods are divided by this: neighbouring tokens are no independent proof."""


@dataclass(frozen=True)
class Encoder:
    """From a window of the imagery to its tokens."""

    bands: list[int]
    stretch: Stretch
    zoom: int
    """The backbone sees the imagery enlarged so many times."""
    axes: Floats | None = None
    """(direction, channel), which the tokens are reduced to."""
    _seen: dict[bytes, Floats] = field(default_factory=dict, init=False, repr=False)

    @property
    def side(self) -> int:
        """Of a window, in the imagery's pixels."""
        return WINDOW // self.zoom

    @property
    def cell(self) -> int:
        """Of a token, in the imagery's pixels."""
        return TOKEN // self.zoom

    def picture(self, planes: Planes) -> Bytes:
        """Red, green and blue bytes, with no-data filled by the mirror image of the rest."""
        return mirrored(self.stretch.to_bytes(planes[self.bands]), planes[-1] > 0, self.side)

    def __call__(self, picture: Bytes) -> Floats:
        """(channel, token) features. The latest are remembered, as each fold maps them again."""
        key = hashlib.sha256(picture.tobytes()).digest()
        if (tokens := self._seen.get(key)) is None:
            enlarged = partial(cv2.resize, dsize=(WINDOW, WINDOW), interpolation=cv2.INTER_CUBIC)
            tokens = features(np.stack(list(map(enlarged, picture))))
            tokens = tokens.reshape(len(tokens), -1)
            tokens = (tokens if self.axes is None else self.axes @ tokens).astype(np.float16)
            if len(self._seen) > 2 * MOST_WINDOWS:
                self._seen.clear()
            self._seen[key] = tokens
        return tokens.astype(np.float32)


@dataclass(frozen=True)
class Probe:
    """Scores each token for each class."""

    encoder: Encoder
    weights: Floats
    """(class, direction)"""
    offsets: Floats

    @property
    def reach(self) -> int:
        return self.encoder.side + self.encoder.cell

    def __call__(self, box: Box, image: Planes, stride: int = 1) -> Bytes:
        """Probabilities out of 255 for each `stride` pixels of `box`, which `image` covers."""
        side, cell, across = self.encoder.side, self.encoder.cell, WINDOW // TOKEN
        around = box.snapped(side)
        scores = np.zeros((len(self.weights), *np.divide(around.shape, cell).astype(int)), "f4")
        for window in around.split(side):
            if window == window & box and (planes := image[:, *window.within(box)])[-1].any():
                found = self.weights @ self.encoder(self.encoder.picture(planes))
                found += self.offsets[:, None]
                relative = fixed_point(np.maximum(found - found.max(axis=0), -30))
                scores[:, *_coarser(window, around, cell)] = relative.reshape(-1, across, across)
        size = around.shape[1] // stride, around.shape[0] // stride
        kept = _coarser(box, around, stride)
        shares = np.exp([cv2.resize(plane, size)[kept] for plane in scores])
        return np.asarray(np.rint(shares * (255 / shares.sum(axis=0))), np.uint8)


def _coarser(box: Box, outer: Box, step: int) -> tuple[slice, ...]:
    return tuple(slice(side.start // step, side.stop // step) for side in box.within(outer))


class _Example(NamedTuple):
    """A window to learn from, pieced together from patches round labelled pixels."""

    anchors: Ints
    """(patch, 2) positions of those pixels in the imagery."""
    seats: Ints
    """(patch, 2) positions of them in the window. Each pixel is from the nearest one's patch."""


@dataclass(frozen=True)
class Tokens:
    """The labelled tokens. They are made on first use, and serve each part of the sample."""

    sample: Sample
    zoom: int
    patches: int
    """In each window. Where textures were labelled apart, a token would otherwise learn its class
    from the whole window, and fail near borders."""

    @property
    def is_affordable(self) -> bool:
        plan = self.sample.plan
        pixels = max(plan.mosaic.pixels, plan.training.imagery.pixels)
        return pixels * self.zoom**2 <= MOST_WINDOWS * WINDOW**2

    def probe(self, part: Sample) -> Probe:
        """Fitted to the tokens whose nearest sampled pixel is in `part`."""
        encoder, tokens, nearest = self._labelled
        kept = np.isin(nearest, part.ids)
        classes, count = self.sample.classes[nearest[kept]], len(part.legend)
        if missing := [part.legend[at].name for at in np.setdiff1d(range(count), classes)]:
            raise InputError(
                f"{part.labels.name} has too little of {missing[0]} for --method backbone. "
                "Label more of it, or choose another method."
            )
        weights, offsets = linear_discriminant(tokens[:, kept], classes, count)
        offsets = offsets / _TEMPERATURE + np.log(part.priors)
        return Probe(encoder, (weights / _TEMPERATURE).astype("f4"), offsets.astype("f4"))

    @cached_property
    def _labelled(self) -> tuple[Encoder, Floats, Ints]:
        """The encoder, the (direction, token) features, and each one's nearest sampled pixel."""
        sample, imagery = self.sample, self.sample.plan.training.imagery
        bands, examples = colour_bands(imagery), self._examples()
        encoder = Encoder(bands, sample.stretch(bands), self.zoom)
        encode = partial(_encoded, imagery, sample.labels)
        first = sample.engine.each(partial(encode, encoder), examples[:_FOR_DIRECTIONS])
        axes = principal_axes(np.hstack([tokens for tokens, _ in first]), _DIRECTIONS).astype("f4")
        encoder = Encoder(bands, encoder.stretch, self.zoom, axes)
        found = [(axes @ tokens, places) for tokens, places in first]
        found += sample.engine.each(partial(encode, encoder), examples[_FOR_DIRECTIONS:])
        tokens, places = map(np.hstack, zip(*found, strict=True))
        # With the class as a far larger coordinate, the nearest pixel is one of the same class.
        values = np.array([category.value for category in sample.legend])[sample.classes]
        apart = np.array([1, 1, 2.0**30])
        tree = KDTree(np.column_stack([sample.positions, values]) * apart)
        distances, nearest = tree.query(places.T * apart)
        return encoder, tokens[:, distances < apart[2]], nearest[distances < apart[2]]

    def _examples(self) -> list[_Example]:
        """Round pixels of each class in turn."""
        sample, side, cell = self.sample, WINDOW // self.zoom, TOKEN // self.zoom
        rng, classes = np.random.default_rng(sample.plan.options.seed), len(sample.legend)
        count = min(_COVERINGS * int(sample.pixels.sum()) // side**2, _MOST_EXAMPLES)
        count = max(count, _FEWEST_EXAMPLES, -(-6 * classes // self.patches))
        turns = np.concatenate([rng.permutation(classes) for _ in range(count * self.patches)])
        members = [np.flatnonzero(sample.classes == index) for index in range(classes)]
        picks = [rng.choice(members[index]) for index in turns[: count * self.patches]]
        anchors = sample.positions[picks].reshape(count, self.patches, 2)
        # On a token's middle, so that a label of one pixel still gives a token.
        seats = rng.integers(side // cell, size=anchors.shape) * cell + cell // 2
        return list(map(_Example, anchors, seats))


def _encoded(
    imagery: Mosaic, labels: Labels, encoder: Encoder, example: _Example
) -> tuple[Floats, Ints]:
    """An example's labelled tokens, and for each its row, column and class in the imagery."""
    side, cell = encoder.side, encoder.cell
    pixels = np.indices((side, side))
    owner = np.square(pixels - example.seats[:, :, None, None]).sum(axis=1).argmin(axis=0)
    picture, places = np.zeros((3, side, side), np.uint8), np.zeros((3, side, side), int)
    for patch, corner in enumerate(example.anchors - example.seats):
        box = Box(*corner.tolist(), *(corner + side).tolist())
        planes = imagery.values(box)
        drawn = labels.draw(box).astype(int)
        classes = np.where((planes[-1] > 0) & (drawn > 0), drawn - labels.offset, -1)
        np.copyto(picture, encoder.picture(planes), where=owner == patch)
        np.copyto(places, [*(pixels + corner[:, None, None]), classes], where=owner == patch)
    centres = places[:, cell // 2 :: cell, cell // 2 :: cell].reshape(3, -1)
    return encoder(picture)[:, centres[2] >= 0], centres[:, centres[2] >= 0]
