"""Accuracy on labels that lie apart from those that were learnt from."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from tiledroads.assess.classes import ClassScore, Pairs, score_classes
from tiledroads.errors import InputError
from tiledroads.jobs.classes.plan import Model, Planes
from tiledroads.jobs.classes.sample import Sample
from tiledroads.jobs.classes.tiles import Mapper
from tiledroads.kernels.arrays import Floats, Ints

FOLDS = 3


def held_out_score(sample: Sample, learn: Callable[[Sample], Model]) -> ClassScore | None:
    """Each class's labels are cut into strips, and each strip is mapped by a model of the rest.

    Samples count by the pixels that they stand for. None if the labels are too few to spare any.
    """
    plan, strips = sample.plan, _strips(sample)
    values = np.array([category.value for category in sample.legend])
    found = np.zeros(len(strips), int)
    for strip in range(FOLDS):
        try:
            model = learn(sample.where(sample.is_trusted & (strips != strip)))
        except InputError:
            return None
        mapper = Mapper(plan.training, model, plan.smoothing, plan.halo)
        mapped = sample.where(strips == strip).measure(partial(_mapped, mapper), plan.halo)
        found[strips == strip] = mapped[0] - 1
    weights = sample.pixels / np.bincount(sample.classes)
    pairs: Pairs = Counter()
    for (true, proposed), count in Counter(zip(sample.classes, found, strict=True)).items():
        pairs[int(values[true]), int(values[proposed])] = round(count * weights[true])
    return score_classes(pairs)


def _strips(sample: Sample) -> Ints:
    """Equal shares of each class, across the direction in which it is spread most."""
    strips = np.zeros(len(sample.classes), int)
    for index in range(len(sample.legend)):
        members = np.flatnonzero(sample.classes == index)
        along = sample.positions[members, sample.positions[members].std(axis=0).argmax()]
        ranks = np.arange(len(members)) * FOLDS // len(members)
        strips[members[np.argsort(along, kind="stable")]] = ranks
    return strips


def _mapped(mapper: Mapper, rows: Ints, columns: Ints, *blocks: Planes) -> Floats:
    classes = mapper.classify(*blocks)[0]
    return classes[None, rows - mapper.halo, columns - mapper.halo].astype(float)
