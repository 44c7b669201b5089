"""Accuracy on labels that lie apart from those that were learnt from, which chooses the method."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from tiledroads.assess.classes import ClassScore, Pairs, score_classes
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.jobs.classes.plan import Model
from tiledroads.jobs.classes.sample import Sample
from tiledroads.jobs.classes.tiles import Mapper
from tiledroads.kernels.arrays import Bytes, Ints

FOLDS = 3
_LEAST_GAIN, _LEAST_SHARE_OF_ERRORS = 0.001, 0.03
"""What a slower method must gain in accuracy, and put right of the errors, to be chosen."""

Learner = Callable[[Sample], Model]
"""Fits a model to a sample, or to a part of it."""


def best_method(
    sample: Sample, methods: list[tuple[str, Learner]]
) -> tuple[str, Learner, dict[str, ClassScore]]:
    """The method that does best on held-out labels, and the scores of those that were tried.

    `methods` runs from fast to slow. The first stands if the labels are too few to hold any out.
    """
    name, learn = methods[0]
    scores: dict[str, ClassScore] = {}
    to_beat = -1.0
    for other, learner in methods:
        if to_beat < 1 and (score := held_out_score(sample, learner)):
            scores[other] = score
            if (accuracy := score.overall_accuracy) > to_beat:
                name, learn = other, learner
                to_beat = accuracy + max(_LEAST_GAIN, _LEAST_SHARE_OF_ERRORS * (1 - accuracy))
        if not scores:
            return name, learn, scores
    tried = ", ".join(f"{key} {score.overall_accuracy:.3f}" for key, score in scores.items())
    logging.getLogger("tiledroads").info(f"Using {name}. Accuracy on held-out labels: {tried}")
    return name, learn, scores


def held_out_score(sample: Sample, learn: Learner) -> ClassScore | None:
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
        mapper, groups = Mapper(plan.training, model, plan.smoothing), sample.where(strips == strip)
        mapped = sample.engine.each(partial(_mapped, mapper), groups.groups())
        found[strips == strip] = np.concatenate(mapped) - 1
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


def _mapped(mapper: Mapper, group: tuple[Box, Ints]) -> Bytes:
    box, positions = group
    classes = mapper.classify(box, *mapper.scene.read(box.grown(mapper.halo)))[0]
    return np.asarray(classes[*(positions - box.corner).T])
