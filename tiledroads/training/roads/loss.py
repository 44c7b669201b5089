"""What the road models are asked to get right."""

import torch
from torch import Tensor
from torch.nn import functional

from tiledroads.training.roads.examples import Label

_WEIGHTS = {
    Label.SURFACE: 1.5,
    Label.DECK: 3.0,
    Label.UPPER: 3.0,
    Label.MOTORWAY: 0.7,
    Label.UNPAVED: 0.7,
}
_DECK_WEIGHT = 3.0
"""Of a pixel of a deck against one of anything else. Decks are rare."""
_TEACHER_SHARE = 0.4
CAUTION = 1.4
"""Logits to take off a trained model's centreline. The cost of breaks makes it too bold."""


def at_2m(planes: Tensor) -> Tensor:
    """A model's planes as (crop, label, row, column) logits."""
    fine, coarse = planes.float().split([8, 4], dim=1)
    coarse = functional.interpolate(coarse, scale_factor=2.0, mode="bilinear")
    return torch.cat([functional.pixel_shuffle(fine, 2), coarse], dim=1)


def losses(planes: Tensor, heading: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The loss on the centrelines, and that on all else.

    `labels` are as `random_crop` gives them. A teacher's centreline is blended with the true one.
    """
    logits, distance = at_2m(planes), labels[:, Label.CENTRELINE]
    targets, taught = labels[:, : Label.TAUGHT].clone(), labels[:, Label.TAUGHT]
    for label in (Label.CENTRELINE, Label.UPPER):
        targets[:, label] = ((5 - labels[:, label]) / 2.5).clamp(0, 1)
    line = targets[:, Label.CENTRELINE]
    line += _TEACHER_SHARE * (taught - line).nan_to_num()
    weights, targets = targets.isfinite().float(), targets.nan_to_num()
    on_road = targets[:, Label.CENTRELINE] > 0.3
    on_deck = targets[:, Label.DECK] > 0.5
    weights[:, Label.DECK] *= 1 + (_DECK_WEIGHT - 1) * on_deck
    weights[:, Label.UPPER] *= on_road * _highest(on_deck.float(), 5)
    weights[:, Label.MOTORWAY :] *= on_road[:, None]
    entropy = functional.binary_cross_entropy_with_logits(
        logits, targets, weights, reduction="none"
    ).mean(dim=(0, 2, 3))

    road = Label.CENTRELINE
    found, wanted = logits[:, road].sigmoid() * weights[:, road], targets[:, road]
    dice = 1 - (2 * (found * wanted).sum() + 1) / (found.sum() + wanted.sum() + 1)
    main = 2 * entropy[road] + dice + _breaks(logits[:, road], distance < 1.5)
    side = 0.4 * _heading_error(heading.float(), distance)
    return main, side + sum(weight * entropy[label] for label, weight in _WEIGHTS.items())


def _breaks(logit: Tensor, line: Tensor) -> Tensor:
    """A break costs few pixels but cuts every route, so a line pays for its weakest spot nearby.

    The road may lie a pixel to the side, since labels do.
    """
    missed = functional.softplus(-_highest(logit, 3)) * line
    worst = _highest(missed, 11)
    return ((functional.softplus(-logit) + 1.5 * worst) * line).mean()


def _highest(planes: Tensor, side: int) -> Tensor:
    """The highest value in the square round each pixel of (crop, row, column) planes."""
    pooled = planes[None].contiguous(memory_format=torch.channels_last)  # Much faster on a CPU.
    for shape in ((1, side), (side, 1)):
        pooled = functional.max_pool2d(pooled, shape, 1, (shape[0] // 2, shape[1] // 2))
    return pooled[0]


def _heading_error(heading: Tensor, distance: Tensor) -> Tensor:
    """In each road's direction, as the cosine and sine of twice its angle.

    To tell a road's direction, the features must follow it.
    """
    distance = distance.nan_to_num(100.0)[:, None]
    down, right = torch.gradient(distance.clamp(max=12), spacing=2.0, dim=(2, 3))
    target = torch.cat([right**2 - down**2, 2 * right * down], dim=1)
    target = functional.avg_pool2d(target, 6, stride=2, padding=2)
    near = functional.avg_pool2d(distance, 2) < 5
    return (((heading - 1.3 * target) ** 2) * near).sum() / (near.sum() + 1)
