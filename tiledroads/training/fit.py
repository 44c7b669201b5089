"""The training loop."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tiledroads.training.augment import random_crop
from tiledroads.training.examples import Example
from tiledroads.training.loss import heading_loss, road_loss
from tiledroads.training.muon import Muon
from tiledroads.training.network import ShapeNet

BATCH = 8
MUON_RATE = 0.008
ADAM_RATE = 0.0015
HEADING_WEIGHT = 0.4


def fit(
    network: ShapeNet,
    examples: Sequence[Example],
    weights: Sequence[float],
    *,
    share_done: Callable[[int], float],
    pace: float = 1,
    seed: int = 0,
    on_step: Callable[[int, float, ShapeNet], None] | None = None,
) -> ShapeNet:
    """Train on crops of `examples`, drawn in proportion to `weights`. Returns a running average.

    `share_done` is told the steps taken; the learning rate falls to zero as it nears 1.
    `on_step` is told the steps taken, the loss and the average so far.
    """
    rng = np.random.default_rng(seed)
    chances = np.divide(weights, sum(weights))
    network = network.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.995), use_buffers=True)
    averaged = cast(ShapeNet, average.module)
    hidden = network.hidden_kernels()
    muon = Muon(hidden)
    adam = torch.optim.Adam([p for p in network.parameters() if p not in set(hidden)], fused=True)
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))  # Else it is emulated.

    def batch() -> list[Tensor]:
        crops = [random_crop(examples[i], rng) for i in rng.choice(len(examples), BATCH, p=chances)]
        return [torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True)]

    step = 0
    while (done := share_done(step)) < 1:
        step += 1
        images, distances = batch()
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            logit, heading = network.with_heading(images.permute(0, 3, 1, 2))
        loss = road_loss(logit[:, 0].float(), distances)
        network.zero_grad()
        torch.autograd.backward(loss + HEADING_WEIGHT * heading_loss(heading.float(), distances))
        rate = pace * min(step / 100, 1, (1 - done) / 0.8)
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            muon.step(MUON_RATE * rate)
        adam.param_groups[0]["lr"] = ADAM_RATE * rate
        adam.step()
        average.update_parameters(network)
        if on_step:
            on_step(step, loss.item(), averaged)
    return averaged
