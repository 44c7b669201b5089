"""The training loop that all models share, on a CPU or a GPU."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

MUON_RATE = 0.008
ADAM_RATE = 0.0015
_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02

Network = TypeVar("Network", bound=nn.Module)


def optimise(
    network: Network,
    hidden: list[Tensor],
    next_loss: Callable[[], tuple[Tensor, Tensor]],
    *,
    share_done: Callable[[int], float],
    pace: float = 1,
    pretrained: Sequence[tuple[list[Tensor], float]] = (),
    on_step: Callable[[int, float, Network], None] | None = None,
) -> Network:
    """Lower the sum of a main and a side loss, and return a running average of the network.

    Args:
        network: What is trained, on the device where it lies.
        hidden: The convolution kernels that Muon steps. Adam steps all else.
        next_loss: Runs the network on the next batch, and gives the two losses.
        share_done: From the steps taken to the share of the training that is over.
            The learning rate falls to zero as it nears 1.
        pace: A factor on all learning rates.
        pretrained: Groups of parameters, each with a learning rate of its own.
        on_step: Is told the steps taken, the main loss and the average so far.
    """
    network.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(network, multi_avg_fn=_blend, use_buffers=True)
    averaged = cast(Network, average.module)
    placed = {*hidden, *(parameter for group, _ in pretrained for parameter in group)}
    others = [p for p in network.parameters() if p.requires_grad and p not in placed]
    groups = [(others, ADAM_RATE), *pretrained]
    adam = torch.optim.Adam([{"params": group} for group, _ in groups], fused=True)
    velocities = [torch.zeros_like(kernel) for kernel in hidden]

    step = 0
    while (done := share_done(step)) < 1:
        step += 1
        loss, side = next_loss()
        network.zero_grad()
        torch.autograd.backward(loss + side)
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        rate = pace * min(step / 100, 1, (1 - done) / 0.8)
        with low_precision(loss.device):
            _muon_step(hidden, velocities, MUON_RATE * rate)
        for settings, (_, full_rate) in zip(adam.param_groups, groups, strict=True):
            settings["lr"] = full_rate * rate
        adam.step()
        average.update_parameters(network)
        if on_step:
            on_step(step, loss.item(), averaged)
    return averaged


def stacked(crops: Sequence[tuple[Any, ...]]) -> list[Tensor]:
    """One batch for each part of the crops."""
    return [torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True)]


def low_precision(device: torch.device | None = None) -> torch.autocast:
    """A context that computes in bfloat16, unless a CPU would have to emulate it."""
    if device is not None and device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16)
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16)


def _blend(averages: Any, latest: Any, count: Any) -> None:
    """Move a running average towards the latest weights. It forgets the start of a short run."""
    get_ema_multi_avg_fn(min(1 - 9 / (int(count) + 10), 0.995))(averages, latest, count)


@torch.no_grad()
def _muon_step(kernels: list[Tensor], velocities: list[Tensor], rate: float) -> None:
    """Muon (Jordan et al. 2024): momentum whose step is orthogonalised.

    PyTorch's own takes no convolution kernels, and always works in bfloat16, which is slow on AVX2.
    """
    for kernel, velocity in zip(kernels, velocities, strict=True):
        assert kernel.grad is not None
        velocity.lerp_(kernel.grad, 1 - _MOMENTUM)
        matrix = kernel.grad.lerp(velocity, _MOMENTUM).flatten(1)
        matrix = matrix / (matrix.norm() + 1e-7)
        for _ in range(5):  # A quintic Newton-Schulz iteration brings all singular values near 1.
            gram = matrix @ matrix.T
            polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
        kernel.mul_(1 - rate * _WEIGHT_DECAY).sub_(matrix.view(kernel.shape), alpha=rate)
