"""Training a road model on random crops of examples."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tiledroads.training.optimise import low_precision, optimise, stacked
from tiledroads.training.roads.augment import random_crop
from tiledroads.training.roads.examples import Example
from tiledroads.training.roads.loss import losses
from tiledroads.training.roads.networks import RoadNet

Net = TypeVar("Net", bound=RoadNet)


@dataclass(frozen=True)
class Crops(Dataset[list[Tensor]]):
    """Numbered groups of crops. Each depends on its number and the seed alone."""

    examples: Sequence[Example]
    weights: Sequence[float]
    """Examples are drawn in proportion to these."""
    group: int = 6
    seed: int = 0

    def __getitem__(self, number: int) -> list[Tensor]:
        rng = np.random.default_rng([self.seed, number])
        chances = np.divide(self.weights, sum(self.weights))
        picks = rng.choice(len(self.examples), self.group, p=chances)
        images, labels = stacked([random_crop(self.examples[i], rng) for i in picks])
        return [images.permute(0, 3, 1, 2), labels.half()]


def fit(
    network: Net,
    crops: Crops,
    *,
    share_done: Callable[[int], float],
    pace: float = 1,
    reuse: int = 1,
    processes: int = 0,
    on_step: Callable[[int, float, Net], None] | None = None,
) -> Net:
    """Train `network` on its own device, and return the result. See `optimise` for the rest.

    A GPU is faster than its `processes` can cut crops. So each group of them can serve in `reuse`
    batches, turned another way each time; a batch then has that many groups.
    """
    device = network.head.weight.device
    batches = _batches(crops, device, reuse, processes)

    def next_loss() -> tuple[Tensor, Tensor]:
        images, labels = next(batches)
        with low_precision(device):
            planes, heading = network.with_heading(images)
        return losses(planes, heading, labels.float())

    return optimise(
        network,
        network.hidden_kernels(),
        next_loss,
        share_done=share_done,
        pace=pace,
        pretrained=network.pretrained_groups(),
        on_step=on_step,
    )


def _batches(
    crops: Crops, device: torch.device, reuse: int, processes: int
) -> Iterator[list[Tensor]]:
    """Images and their labels, without end."""
    loader = DataLoader(
        crops,
        batch_size=None,
        sampler=count(),
        num_workers=processes,
        pin_memory=device.type == "cuda",
        worker_init_fn=lambda _: cv2.setNumThreads(1),
    )
    apart = 40  # Steps between two uses of a group.
    recent: deque[list[Tensor]] = deque(maxlen=1 + apart * (reuse - 1))
    for group in loader:
        recent.appendleft([part.to(device, non_blocking=True) for part in group])
        uses = [[_turned(part, use) for part in recent[at]] for use, at in
                enumerate(range(0, len(recent), apart))]  # fmt: skip
        images, labels = (torch.cat(parts) for parts in zip(*uses, strict=True))
        yield [images.contiguous(memory_format=torch.channels_last), labels]


def _turned(planes: Tensor, way: int) -> Tensor:
    """One of the eight ways to turn and mirror squares."""
    return torch.rot90(planes.flip(3) if way % 8 > 3 else planes, way, (2, 3))
