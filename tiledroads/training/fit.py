"""The training loop, scheduled by the clock."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tiledroads.training.augment import Example, random_crop
from tiledroads.training.muon import Muon
from tiledroads.training.network import ShapeNet

BATCH = 8
MUON_RATE = 0.012
ADAM_RATE = 0.002


def fit(
    examples: Sequence[Example],
    weights: Sequence[float],
    *,
    minutes: float,
    seed: int = 0,
    on_step: Callable[[int, float, nn.Module], None] | None = None,
) -> nn.Module:
    """Train a new network on crops of `examples`, drawn in proportion to `weights`.

    `on_step` gets the step's number, its loss and the running average of the network.
    """
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    chances = np.divide(weights, sum(weights))
    network = ShapeNet().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.995), use_buffers=True)
    hidden = {p for p in network.parameters() if p.ndim == 4 and p is not network.head.weight}
    muon = Muon(hidden)
    adam = torch.optim.Adam([p for p in network.parameters() if p not in hidden])

    start, step = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / (60 * minutes)) < 1:
        step += 1
        crops = [random_crop(examples[i], rng) for i in rng.choice(len(examples), BATCH, p=chances)]
        images, distances = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        loss = road_loss(network(images.permute(0, 3, 1, 2))[:, 0], distances)
        network.zero_grad()
        torch.autograd.backward(loss)
        pace = min(step / 100, 1, (1 - progress) / 0.8)
        muon.step(MUON_RATE * pace)
        adam.param_groups[0]["lr"] = ADAM_RATE * pace
        adam.step()
        average.update_parameters(network)
        if on_step:
            on_step(step, loss.item(), average.module)
    return average.module


def road_loss(logit: Tensor, distance: Tensor) -> Tensor:
    """Cross-entropy and Dice on a band round the centreline, plus recall of the line itself.

    A break costs few pixels of the band but cuts every route through it, hence the last term.
    """
    known = distance.isfinite()
    distance = distance.nan_to_num(100.0)
    target = ((5 - distance) / 2.5).clamp(0, 1)
    found = logit.sigmoid() * known
    entropy = functional.binary_cross_entropy_with_logits(logit, target, known.float())
    dice = 1 - (2 * (found * target).sum() + 1) / (found.sum() + target.sum() + 1)
    line = distance < 1.5
    missed = (functional.softplus(-logit) * line).sum() / line.numel()
    return 2 * entropy + dice + 3 * missed
