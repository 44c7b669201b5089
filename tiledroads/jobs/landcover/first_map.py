"""A first map with no labels: four classes by rule where there are heights, and else clusters."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2

from tiledroads.engine.run import Engine
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.classes import Category
from tiledroads.jobs.classes.legend import given_names, legend_of
from tiledroads.jobs.classes.plan import Model, Planes, Scene, colour_bands
from tiledroads.jobs.landcover.laser import cell_pixels
from tiledroads.jobs.landcover.model import Features, Landcover
from tiledroads.jobs.landcover.options import LandcoverOptions
from tiledroads.kernels import cover_rules
from tiledroads.kernels.arrays import Bytes, Floats, Ints, trim
from tiledroads.kernels.classifiers import Classifier, standardisation

CLUSTERS = 8
_BLOCK, _BLOCKS, _PIXELS_IN_BLOCK, _MOST_PIXELS = 256, 32, 20_000, 100_000
_USUAL_NDVI, _USUAL_EXCESS_GREEN = (-0.05, 0.3), (0.01, 0.13)
"""Of roofs and of trees, for a scene that has too few of either."""
_FEWEST_SURE = 200


def clusters(
    scene: Scene, options: LandcoverOptions, engine: Engine
) -> tuple[Model, list[Category]]:
    """K-means clusters of the bands, numbered from dark to bright. Those of one name are merged."""
    bands = _sampled(scene, _bands, 0, options.seed, engine)
    features = Features.of(scene.imagery, bands, options.no_index)
    vectors = features(bands)
    centre, gain = standardisation(vectors)
    standard = (vectors.T - centre) * gain
    count = min(options.clusters or CLUSTERS, len(np.unique(standard, axis=0)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # A cluster that fell empty is left out.
        found = kmeans2(standard, count, 20, minit="++", rng=options.seed)[1]
    _, found, sizes = np.unique(found, return_inverse=True, return_counts=True)
    brightness = np.bincount(found, bands.mean(axis=0)) / sizes
    names = {number: f"Cluster {number}" for number in range(1, len(sizes) + 1)}
    legend, owners = _named(names, options)
    owners = owners[np.argsort(np.argsort(brightness, kind="stable"))]
    classifier = Classifier.fit(vectors, found, owners, sizes / sizes.sum(), "minimum-distance")
    return Landcover(features, classifier, None), legend


@dataclass(frozen=True)
class Rules:
    """Applies `cover_rules` to a scene. Where it has no heights there is no class."""

    features: Features
    colours: list[int]
    step: int
    """The pixels in about half a metre."""
    is_laser: bool
    """The third plane of heights is then the share of early echoes."""
    levels: tuple[float, float] | None = None
    """The greenness of roofs and of trees. None if colour does not tell them apart."""

    @property
    def reach(self) -> int:
        return cover_rules.reach(self.step) + 2 * self.step

    def __call__(self, box: Box, *blocks: Planes) -> Bytes:
        height, early_share, known = self._heights(blocks[1])
        green = None
        if self.levels:
            roofs, trees = self.levels
            green = np.clip(2 * (self._greenness(blocks[0]) - roofs) / (trees - roofs) - 1, -1, 1)
            green *= blocks[0][-1]
        return cover_rules.cover_probabilities(height, early_share, green, self.step) * known

    def by_shape(self, *blocks: Planes) -> Floats:
        """The greenness, and the probabilities of roof and of tree by the heights alone."""
        shares = self(Box(0, 0, 0, 0), *blocks)[:2]
        is_tall = blocks[1][0] > 2 * cover_rules.ROOF_M
        return np.stack([self._greenness(blocks[0]), *(shares * is_tall)])

    def _heights(self, planes: Planes) -> tuple[Floats, Floats | None, Bytes]:
        """With pinholes filled from the highest of their neighbours."""
        square = np.ones((2 * self.step + 1,) * 2, np.uint8)
        height, known = planes[0].astype(np.float32), (planes[-1] > 0).astype(np.uint8)
        height = np.where(known, height, cv2.dilate(height, square))
        known = np.asarray(cv2.morphologyEx(known, cv2.MORPH_CLOSE, square), np.uint8)
        return height, planes[2] if self.is_laser else None, known

    def _greenness(self, image: Planes) -> Floats:
        """The vegetation index, or with no near-infrared, the excess of green."""
        if self.features.index:
            return np.asarray(self.features(image[:-1])[-1].reshape(image.shape[1:]))
        red, green, blue = image[self.colours].astype(np.float32)
        total = np.abs(red + green + blue) + np.float32(self.features.dark)
        return np.asarray((2 * green - red - blue) / total)


def rules(
    scene: Scene, options: LandcoverOptions, engine: Engine, *, is_laser: bool
) -> tuple[Model, list[Category]]:
    """Learns what green is in this imagery from what the heights show to be roofs and trees.

    So false colour serves as well as true colour, and leafless trees are not taken for roofs.
    """
    imagery = scene.imagery
    bands = _sampled(Scene(imagery), _bands, 0, options.seed, engine)
    features = Features.of(imagery, bands, options.no_index)
    model = Rules(features, colour_bands(imagery), cell_pixels(imagery), is_laser)
    green, *shares = _sampled(scene, model.by_shape, model.reach, options.seed, engine)
    roofs, trees = (green[share > 240] for share in shares)
    levels: tuple[float, float] | None = _USUAL_NDVI if features.index else _USUAL_EXCESS_GREEN
    if min(len(roofs), len(trees)) >= _FEWEST_SURE:
        levels = float(np.median(roofs)), float(np.median(trees))
        agreement = ((roofs < np.mean(levels)).mean() + (trees > np.mean(levels)).mean()) / 2
        levels = levels if abs(agreement - 0.5) > 0.15 and levels[0] != levels[1] else None
    elif not np.ptp(green):
        levels = None
    names = dict(enumerate(cover_rules.NAMES, 1))
    legend = legend_of(list(names), names | _given(names, options), {})
    return replace(model, levels=levels), legend


def _given(names: dict[int, str], options: LandcoverOptions) -> dict[int, str]:
    given = given_names(options.class_names)
    if unknown := given.keys() - names.keys():
        raise InputError(
            f"There is no class {min(unknown)}. Give --class-names numbers from 1 to {len(names)}."
        )
    return given


def _named(names: dict[int, str], options: LandcoverOptions) -> tuple[list[Category], Ints]:
    """The legend, and each number's place in it. A class has the least number of its name."""
    names = names | _given(names, options)
    firsts: dict[str, int] = {}
    numbers = [firsts.setdefault(name.casefold(), number) for number, name in names.items()]
    values, places = np.unique(numbers, return_inverse=True)
    return legend_of(values.tolist(), names, {}), places


def _bands(image: Planes) -> Floats:
    return image[:-1].astype(np.float32)


def _sampled(
    scene: Scene, function: Callable[..., Floats], reach: int, seed: int, engine: Engine
) -> Floats:
    """The (plane, sample) values of `function(*blocks)` at seeded pixels that have all planes."""
    imagery = scene.imagery
    rng, squares = np.random.default_rng(seed), imagery.cover(16 * _BLOCK, _BLOCK)
    # Some squares first, so that the blocks of a country are never all listed.
    squares = [squares[at] for at in rng.permutation(len(squares))[:256]]
    blocks = [block for square in squares for block in square.split(_BLOCK)]
    blocks = [blocks[at] for at in rng.permutation(len(blocks))]
    found: list[Floats] = []
    read = partial(_sample_block, scene, function, reach, seed)
    for start in range(0, len(blocks), _BLOCKS):
        parts = engine.each(read, filter(imagery.reaches, blocks[start : start + _BLOCKS]))
        found += [part for part in parts if part.size]
        if len(found) >= _BLOCKS:
            break
    if not found:
        raise InputError(
            f"{imagery.sources[0].path} has no pixel with data{' and heights' * bool(scene.more)}. "
            "Check it, and --nodata."
        )
    values = np.hstack(found)
    return values[:, :: -(-values.shape[1] // _MOST_PIXELS)]


def _sample_block(
    scene: Scene, function: Callable[..., Floats], reach: int, seed: int, box: Box
) -> Floats:
    blocks = scene.read(box.grown(reach))
    valid = np.logical_and.reduce([trim(block[-1], reach) > 0 for block in blocks])
    values = trim(function(*blocks), reach)[:, valid]
    return values[:, np.random.default_rng(seed).permutation(values.shape[1])[:_PIXELS_IN_BLOCK]]
