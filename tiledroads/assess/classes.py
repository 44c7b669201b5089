"""How well one class raster matches another."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tiledroads.errors import InputError
from tiledroads.geo.rasters.classes import Masked
from tiledroads.kernels.arrays import Floats

MAX_CLASSES = 256

Pairs = Counter[tuple[int, int]]
"""Pixels by (true, proposed) value."""


@dataclass(frozen=True)
class ClassScore:
    """Lists follow `classes`. A figure that would be 0 / 0 is None."""

    classes: list[int]
    confusion: list[list[int]]
    """Pixels, with a row for each true class and a column for each proposed one."""
    overall_accuracy: float
    kappa: float | None
    users_accuracy: list[float | None]
    """The share of each proposed class that is right. Commission is the rest."""
    producers_accuracy: list[float | None]
    """The share of each true class that was found. Omission is the rest."""
    commission: list[float | None]
    omission: list[float | None]


def count_pairs(
    blocks: Iterable[tuple[Masked, Masked]], zero_is_class: bool | None = None
) -> Pairs:
    """Tally (proposal, truth) blocks where both have data.

    Two rasters of 0 and one other value each are road masks, and become 0 and 1. In any other
    pair, 0 is no data unless `zero_is_class`. If that is None, 0 is a class where both have it.
    """
    pairs: Pairs = Counter()
    for found, true in blocks:
        seen = ~(np.ma.getmaskarray(found) | np.ma.getmaskarray(true))
        values = [np.asarray(layer)[seen] for layer in (true, found)]
        rows, columns = labels = [np.unique(layer) for layer in values]
        if any(len(label) > MAX_CLASSES or (label % 1).any() for label in labels):
            raise InputError(
                f"A class raster holds up to {MAX_CLASSES} whole numbers. "
                "Threshold a probability, or classify an image, before you score it."
            )
        cell = rows.searchsorted(values[0]) * len(columns) + columns.searchsorted(values[1])
        counts = np.bincount(cell)
        for at in np.flatnonzero(counts):
            pairs[int(rows[at // len(columns)]), int(columns[at % len(columns)])] += int(counts[at])
    in_truth, proposed = ({pair[side] for pair in pairs} for side in (0, 1))
    if zero_is_class is None:
        zero_is_class = 0 in in_truth & proposed
    in_truth, proposed = in_truth - {0}, proposed - {0}
    if pairs and not in_truth:
        raise InputError("The truth is all 0 or no-data here. Check its no-data value.")
    if len(in_truth) <= 1 and len(proposed) <= 1:
        return Counter({(int(t != 0), int(f != 0)): count for (t, f), count in pairs.items()})
    if (
        not in_truth & proposed
        or min(len(in_truth), len(proposed)) == 1 < max(len(in_truth), len(proposed)) - 8
    ):
        raise InputError(
            f"The truth has {len(in_truth)} classes and the proposal {len(proposed)}, which do not "
            "match. Give both the same codes. A mask saved as JPEG needs a threshold first."
        )
    return Counter({pair: count for pair, count in pairs.items() if zero_is_class or 0 not in pair})


def score_classes(pairs: Pairs) -> ClassScore:
    if not pairs.total():
        raise InputError("The two have no pixel with data in common. Check that they overlap.")
    classes = sorted({value for pair in pairs for value in pair})
    confusion = [[pairs[true, found] for found in classes] for true in classes]
    shares = np.divide(confusion, pairs.total())
    right, true, found = shares.diagonal(), shares.sum(axis=1), shares.sum(axis=0)
    overall, chance = float(right.sum()), float(true @ found)
    return ClassScore(
        classes=classes,
        confusion=confusion,
        overall_accuracy=overall,
        kappa=(overall - chance) / (1 - chance) if chance < 1 else None,
        users_accuracy=_ratios(right, found),
        producers_accuracy=_ratios(right, true),
        commission=_ratios(found - right, found),
        omission=_ratios(true - right, true),
    )


def _ratios(parts: Floats, wholes: Floats) -> list[float | None]:
    return [
        float(part / whole) if whole else None for part, whole in zip(parts, wholes, strict=True)
    ]
