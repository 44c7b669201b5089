"""The training loop."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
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

Network = TypeVar("Network", bound=nn.Module)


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
    """Train on crops of `examples`, drawn in proportion to `weights`, as `descend` does."""
    rng = np.random.default_rng(seed)
    chances = np.divide(weights, sum(weights))

    def next_loss() -> tuple[Tensor, Tensor]:
        picks = rng.choice(len(examples), BATCH, p=chances)
        images, distances = stacked([random_crop(examples[i], rng) for i in picks])
        with low_precision():
            logit, heading = network.with_heading(images.permute(0, 3, 1, 2))
        road = road_loss(logit[:, 0].float(), distances)
        return road, HEADING_WEIGHT * heading_loss(heading.float(), distances)

    hidden = network.hidden_kernels()
    return descend(network, hidden, next_loss, share_done=share_done, pace=pace, on_step=on_step)


def descend(
    network: Network,
    hidden: list[Tensor],
    next_loss: Callable[[], tuple[Tensor, Tensor]],
    *,
    share_done: Callable[[int], float],
    pace: float = 1,
    on_step: Callable[[int, float, Network], None] | None = None,
) -> Network:
    """Lower the sum of a main and a side loss. Returns a running average of the network.

    Muon steps the `hidden` kernels, and Adam the rest.
    `share_done` is told the steps taken; the learning rate falls to zero as it nears 1.
    `on_step` is told the steps taken, the main loss and the average so far.
    """
    network.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.995), use_buffers=True)
    averaged = cast(Network, average.module)
    muon = Muon(hidden)
    adam = torch.optim.Adam([p for p in network.parameters() if p not in set(hidden)], fused=True)

    step = 0
    while (done := share_done(step)) < 1:
        step += 1
        loss, side = next_loss()
        network.zero_grad()
        torch.autograd.backward(loss + side)
        rate = pace * min(step / 100, 1, (1 - done) / 0.8)
        with low_precision():
            muon.step(MUON_RATE * rate)
        adam.param_groups[0]["lr"] = ADAM_RATE * rate
        adam.step()
        average.update_parameters(network)
        if on_step:
            on_step(step, loss.item(), averaged)
    return averaged


def stacked(crops: Sequence[tuple[Any, ...]]) -> list[Tensor]:
    """One batch for each part of the crops."""
    return [torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True)]


def low_precision() -> torch.autocast:
    """In bfloat16, unless the CPU would have to emulate it."""
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16)
