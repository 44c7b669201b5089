"""What the network is asked to get right."""

import torch
from torch import Tensor
from torch.nn import functional


def road_loss(logit: Tensor, distance: Tensor) -> Tensor:
    """Cross-entropy and Dice on a band round the centreline, plus recall of the line itself.

    A break costs few pixels of the band but cuts every route through it, hence the last term.
    Pixels whose distance is NaN count for nothing.
    """
    known = distance.isfinite()
    distance = distance.nan_to_num(100.0)
    target = ((5 - distance) / 2.5).clamp(0, 1)
    found = logit.sigmoid() * known
    entropy = functional.binary_cross_entropy_with_logits(logit, target, known.float())
    dice = 1 - (2 * (found * target).sum() + 1) / (found.sum() + target.sum() + 1)
    line = distance < 1.5
    missed = (functional.softplus(-logit) * line).sum() / line.numel()
    return 2 * entropy + dice + 2 * missed


def heading_loss(heading: Tensor, distance: Tensor) -> Tensor:
    """The error in each road's direction, as the cosine and sine of twice its angle.

    Only training asks for it: to tell a road's direction, features must follow it.
    """
    distance = distance.nan_to_num(100.0)[:, None]
    down, right = torch.gradient(distance.clamp(max=12), spacing=2.0, dim=(2, 3))
    target = torch.cat([right**2 - down**2, 2 * right * down], dim=1)
    target = functional.avg_pool2d(target, 6, stride=2, padding=2)
    near = functional.avg_pool2d(distance, 2) < 5
    return (((heading - 1.3 * target) ** 2) * near).sum() / (near.sum() + 1)
