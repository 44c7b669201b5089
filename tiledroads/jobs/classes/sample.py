"""A seeded sample of the labelled pixels, of bounded size, whatever the tiles and workers."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import cv2
import numpy as np

from tiledroads.engine.run import Engine
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.rasters.labels import Labels, Values
from tiledroads.geo.rasters.reader import BLOCK
from tiledroads.jobs.classes.legend import given_names, legend_of
from tiledroads.jobs.classes.plan import Plan, Planes, Scene
from tiledroads.kernels.arrays import Bools, Floats, Ints, round_up, trim
from tiledroads.kernels.classifiers import inliers
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.windows import MAX_STRIDE

MIN_SAMPLES = 10
_MOST_IN_CLASS, _MOST_IN_ALL = 20_000, 160_000
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 1000
"""That a class is sampled from, if it has them. The most is for scattered points."""
_SCAN = 4 * BLOCK

_log = logging.getLogger("tiledroads")


@dataclass(frozen=True)
class Sample:
    """Where the sampled pixels are, and their classes. Their values are read on demand."""

    plan: Plan
    labels: Labels
    engine: Engine
    legend: list[Category]
    pixels: Ints
    """How many each class has among all the labels that have imagery."""
    positions: Ints
    """(sample, 2), block after block."""
    classes: Ints
    """Places in the legend."""
    is_trusted: Bools
    """False near the border of a label."""
    ids: Ints
    """Places in the whole sample, of which this may be a part."""

    @property
    def priors(self) -> Floats:
        weights = self.pixels ** float(self.plan.options.priors == "labels")
        return np.asarray(weights / weights.sum())

    def where(self, kept: Bools) -> Self:
        """The part that `kept` marks."""
        arrays = ("positions", "classes", "is_trusted", "ids")
        return replace(self, **{name: getattr(self, name)[kept] for name in arrays})

    def groups(self) -> list[tuple[Box, Ints]]:
        """The positions in each block of the imagery, with a box round them."""
        changes = np.diff(self.positions // BLOCK, axis=0).any(axis=1)
        return [
            (Box(*at.min(axis=0).tolist(), *(at.max(axis=0) + 1).tolist()).snapped(MAX_STRIDE), at)
            for at in np.split(self.positions, np.flatnonzero(changes) + 1)
        ]

    def measure(self, function: Callable[..., Floats], reach: int) -> Floats:
        """Join the (feature, sample) results of `function(rows, columns, *blocks)`.

        The blocks are the scene's, with at least `reach` pixels round those rows and columns.
        """
        read = partial(_measure, self.plan.training, function, round_up(reach, MAX_STRIDE))
        return np.concatenate(self.engine.each(read, self.groups()), axis=1)

    def stretch(self, bands: list[int] | slice = slice(-1)) -> Stretch:
        """What turns the values of these bands under the labels into bytes."""
        values = self.measure(values_at, 0)[: self.plan.training.imagery.sources[0].count + 1]
        if not np.ptp(values[:-1], axis=1).any():
            raise InputError(
                f"{self.plan.training.imagery.sources[0].path} has one value under all the labels. "
                "Check it, and --bands."
            )
        low, high = np.percentile(values[bands], [0.1, 99.9]).tolist()
        return Stretch(low, high) if high > low else Stretch(*np.percentile(values[:-1], [0, 100]))

    def require(self, least: int, among: Bools | None = None, of: str = "") -> None:
        """Refuse classes with fewer than `least` samples, of all or `among` those with `of`."""
        classes = self.classes if among is None else self.classes[among]
        counts = np.bincount(classes, minlength=len(self.legend)).tolist()
        few = [f"{c.name} has {n}" for c, n in zip(self.legend, counts, strict=True) if n < least]
        if few:
            raise InputError(
                f"A class needs {least} labelled pixels with {of or 'imagery'}, but in "
                f"{self.labels.name} class {', class '.join(few[:10])}. "
                "Label more of it, or leave it out."
            )

    def inliers(self, features: Floats, among: Bools | None = None) -> Bools:
        """Which of the samples, or of those `among` them, to learn from."""
        classes = self.classes if among is None else self.classes[among]
        share = self.plan.options.outliers
        default = 0.1 if self.labels.raster is None else 0
        return inliers(features, classes, default if share is None else share)


def values_at(rows: Ints, columns: Ints, *blocks: Planes) -> Floats:
    """The (plane, sample) values of all blocks, each with its plane of validity."""
    return np.vstack([block[:, rows, columns] for block in blocks], dtype=np.float32)


def draw_sample(plan: Plan, labels: Labels, engine: Engine) -> Sample:
    """Count the labels in each block, choose blocks, and pick pixels of each class in them."""
    options, imagery = plan.options, plan.training.imagery
    squares = list(filter(labels.draw.reaches, map(imagery.shrunk, imagery.cover(_SCAN, BLOCK))))
    found = engine.each(partial(_count, labels, plan.most_classes), squares)
    counts: dict[Box, Counter[int]] = defaultdict(Counter)
    totals: Counter[int] = Counter()
    for *block, value, count in (row for square in found for row in square.tolist()):
        counts[Box(*block)][value] = count
        totals[value] += count
    _check_classes(totals, labels, plan.most_classes)
    quota = min(_MOST_IN_CLASS, _MOST_IN_ALL // len(totals))
    blocks = _choose_blocks(counts, quota, np.random.default_rng(options.seed))
    rates = {value: quota / sum(counts[block][value] for block in blocks) for value in totals}
    shrink = int(labels.raster is None) if options.shrink is None else options.shrink
    pick = partial(_pick, plan.training, labels, rates, shrink, options.seed)
    picked = np.concatenate(engine.each(pick, blocks))
    drawn = Counter(picked[:, 2].tolist())
    picked = picked[picked[:, 4] > 0]
    seen = Counter(picked[:, 2].tolist())
    values = sorted(seen if len(seen) > 1 else totals)  # Else they are refused by name, below.
    names = labels.names | given_names(options.class_names)
    legend = legend_of([value - labels.offset for value in values], names, labels.colours)
    classes, is_inner = np.searchsorted(values, picked[:, 2]), picked[:, 3] > 0
    # Points, lines and narrow shapes are all border, and are trusted as they are.
    inner, every = (np.bincount(c, minlength=len(values)) for c in (classes[is_inner], classes))
    is_trusted = is_inner | (inner < np.maximum(every / 5, 10 * MIN_SAMPLES))[classes]
    pixels = np.array([totals[value] * seen[value] // max(drawn[value], 1) for value in values])
    ids = np.arange(len(classes))
    sample = Sample(plan, labels, engine, legend, pixels, picked[:, :2], classes, is_trusted, ids)
    sample.require(MIN_SAMPLES)
    # A raster's legend may list more classes than it holds.
    known = labels.names if labels.raster is None else [code - labels.offset for code in totals]
    if absent := [str(labels.names.get(v, v)) for v in known if v + labels.offset not in seen]:
        _log.warning(f"{labels.name} labels no pixel of the imagery as {', '.join(absent[:20])}.")
    return sample


def _check_classes(totals: Counter[int], labels: Labels, most: int) -> None:
    if not totals:
        raise InputError(
            f"The labels in {labels.name} miss the imagery, or are all 0 or blank. "
            "Check the CRS of both, or give labels of this area."
        )
    if len(totals) == 1:
        only = labels.names.get(value := min(totals) - labels.offset, value)
        raise InputError(
            f"{labels.name} has only the class {only} on the imagery. Label at least two classes."
            + " 0 is unlabelled, unless the file declares another no-data value."
            * (labels.raster is not None and not labels.offset)
        )
    _check_count(len(totals), labels, most)


def _check_count(count: int, labels: Labels, most: int) -> None:
    if count > most:
        raise InputError(
            f"{labels.name} has over {most} classes. Check that it holds labels, or merge some."
        )


def _count(labels: Labels, most: int, square: Box) -> Ints:
    """Rows of a block's four sides, a label, and its pixels there."""
    drawn, rows = labels.draw(square), []
    for block in square.snapped(BLOCK).split(BLOCK):
        part = drawn[(block & square).within(square)]
        if top := int(part.max(initial=0)):
            tally = cv2.calcHist([part], [0], None, [top], [1, top + 1]).ravel()
            _check_count(len(present := np.flatnonzero(tally)), labels, most)
            rows += [(*block, at + 1, tally[at]) for at in present]
    return np.array(rows, int)


def _choose_blocks(counts: dict[Box, Counter[int]], quota: int, rng: Any) -> list[Box]:
    pixels: Counter[int] = Counter()
    places: Counter[int] = Counter()
    blocks, chosen = sorted(counts), []
    for block in (blocks[index] for index in rng.permutation(len(blocks))):
        tally = counts[block]
        if any(places[v] < (_MOST_BLOCKS if pixels[v] < quota else _FEWEST_BLOCKS) for v in tally):
            chosen.append(block)
            pixels.update(tally)
            places.update(tally.keys())
    return sorted(chosen)


def _pick(
    scene: Scene, labels: Labels, rates: dict[int, float], shrink: int, seed: int, block: Box
) -> Ints:
    """Rows of row, column, label, whether it is clear of the label's border, and has imagery."""
    around: Values = labels.draw(block.grown(shrink))
    square = np.ones((2 * shrink + 1,) * 2, np.uint8)
    is_inner = trim(cv2.erode(around, square) == cv2.dilate(around, square), shrink)
    drawn = trim(around, shrink)
    chances = np.zeros(int(max(drawn.max(), *rates)) + 1, np.float32)
    chances[list(rates)] = list(rates.values())
    rng = np.random.default_rng([seed, *(side % 2**32 for side in block.corner)])
    at = np.nonzero(rng.random(block.shape, np.float32) < chances.take(drawn))
    facts = drawn[at], is_inner[at], scene.imagery.values(block)[-1][at] > 0
    return np.column_stack([at[0] + block.top, at[1] + block.left, *facts])


def _measure(
    scene: Scene, function: Callable[..., Floats], reach: int, group: tuple[Box, Ints]
) -> Floats:
    box = group[0].grown(reach)
    return function(*(group[1] - box.corner).T, *scene.read(box))
