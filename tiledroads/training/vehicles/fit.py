"""Training the detector, on a CPU or a GPU: a teacher labels real pictures, and it learns them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.training.optimise import low_precision, optimise
from tiledroads.training.vehicles.bodies import Body, cut_or_drawn, cut_outs
from tiledroads.training.vehicles.crops import Scene, random_crop
from tiledroads.training.vehicles.drawn import draw_scene
from tiledroads.training.vehicles.labels import Picture, model_labelled, read_corrected, read_rgb
from tiledroads.training.vehicles.network import DetectorNet, Teacher, losses

BACKDROPS = {"mass-train": 40, "vegas-train": 18, "shanghai-train": 17, "dubai-train": 12}
"""How many scenes of sets too coarse to show vehicles. Enlarged, their houses are like cars."""
CHIP_M = 0.3048
REAL = (
    (("chips/parkinglot/*[0-3]?.tif",), CHIP_M, 0.14),
    (
        tuple(f"chips/{kind}/*[0-3]?.tif" for kind in ("freeway", "intersection", "overpass")),
        CHIP_M,
        0.17,
    ),
    (("chips/*residential/*[0-3]?.tif", "chips/buildings/*[0-3]?.tif"), CHIP_M, 0.07),
    (
        tuple(
            f"chips/{kind}/*[0-3][048].tif"
            for kind in ("harbor", "forest", "agricultural", "chaparral")
        ),
        CHIP_M,
        0.02,
    ),
    (("roads/japan-train/*.tif",), 0.2, 0.12),
)
"""Sets of real pictures, their pixel size, and their share of the crops. Chips from 40 up are
kept for scoring. Drawn scenes have the remaining share."""
_FRAMES_SHARE = 0.18
_TEACHER_ROUNDS = 0.19, 0.16
"""The share of the time that each takes."""
_BACKBONE_RATE = 6e-5

Shares = list[tuple[list[Scene], float]]
"""Sets of scenes, and the chance that a crop comes from each."""
Network = TypeVar("Network", DetectorNet, Teacher)


@dataclass(frozen=True)
class Material:
    """What there is to learn from."""

    backdrops: list[Bytes]
    pictures: list[tuple[list[Picture], float]]
    frames: list[tuple[Bytes, Scene]] = field(default_factory=list)
    """A user's own pictures, each with its labels."""


@dataclass(frozen=True)
class Budget:
    """Steps for each network, or else minutes for all of the training."""

    steps: int | None = None
    minutes: float = 0
    workers: int = 0
    """Processes that draw scenes and cut crops."""
    began: float = field(default_factory=time.monotonic)

    def progress(self, share: float | None = None) -> Callable[[int], float]:
        """From steps taken to the share done, of a stage that gets `share` or else the rest."""
        if steps := self.steps:
            return lambda step: step / steps
        now, total = time.monotonic(), 60 * self.minutes
        seconds = max(share * total if share else self.began + total - now, 1)
        return lambda _: (time.monotonic() - now) / seconds

    @property
    def drawings(self) -> int:
        if self.steps:
            return min(self.steps // 12 + 1, 1000)
        return int(min(25 * self.minutes * max(self.workers, 1) + 1, 2000))


def read_material(data: Path) -> Material:
    """The backdrops and real pictures that the folder holds. Missing sets are left out."""
    backdrops = [
        read_rgb(path)[:512, :512].copy()
        for name, count in BACKDROPS.items()
        for path in sorted(data.glob(f"roads/{name}/*.tif"))[:count]
    ]
    pictures = []
    for patterns, pixel_size, share in REAL:
        if paths := sorted(path for pattern in patterns for path in data.glob(pattern)):
            pictures.append(([read_corrected(path, pixel_size) for path in paths], share))
    return Material(backdrops, pictures)


def train(
    material: Material,
    budget: Budget,
    start: DetectorNet | None = None,
    backbone: Mapping[str, Tensor] | None = None,
) -> tuple[DetectorNet, Shares]:
    """The trained detector, on the CPU, and the scenes that it learnt from.

    Without `start` it learns from drawn scenes alone. With it, `start` labels the real pictures;
    a teacher learns from those labels and makes better ones, twice over. The teacher builds on
    DINOv2's weights in `backbone`, or else is the detector itself.
    """
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    detector = (start or DetectorNet()).to(device)
    real = _labelled(material, detector, wary=True) if start else []
    drawn: list[Scene] = []
    if start:
        teacher: Any = Teacher(detector, backbone).to(device) if backbone else detector
        drawn = _drawn(material, real, budget.drawings // 2 + 1, budget.workers)
        for share in _TEACHER_ROUNDS:
            teacher = _learn(teacher, _mixed(material, real, drawn), budget, share, pace=1)
            real = _labelled(material, teacher, wary=False)
        detector = detector if backbone else teacher
    drawn += _drawn(material, real, budget.drawings, budget.workers)
    shares = _mixed(material, real, drawn)
    return _learn(detector, shares, budget, None, pace=1.3 if start else 2).cpu(), shares


def random_batch(shares: Shares, size: int, rng: Generator) -> list[Any]:
    """Arrays of images, heat, codes and known cells, as `random_crop` makes them."""
    sets = rng.choice(len(shares), size, p=[share for _, share in shares])
    crops = [random_crop(shares[i][0][rng.integers(len(shares[i][0]))], rng) for i in sets]
    images, *wanted = (np.stack(part) for part in zip(*crops, strict=True))
    return [np.rint(images).astype(np.uint8), *(part.astype(np.float16) for part in wanted)]


def _labelled(material: Material, network: DetectorNet | Teacher, wary: bool) -> Shares:
    real = [
        ([model_labelled(picture, network, wary) for picture in pictures], share)
        for pictures, share in material.pictures
    ]
    counts = [sum(len(scene.boxes) for scene in scenes) for scenes, _ in real]
    print(f"vehicles labelled in each set: {counts}", flush=True)
    return real


def _mixed(material: Material, real: Shares, drawn: list[Scene]) -> Shares:
    if material.frames:
        real = [*real, ([scene for _, scene in material.frames], _FRAMES_SHARE)]
    return [*real, (drawn, 1 - sum(share for _, share in real))]


def _drawn(material: Material, real: Shares, count: int, workers: int) -> list[Scene]:
    """Drawn scenes, among whose vehicles are the surest of the real ones."""
    bodies = [body for image, scene in material.frames for body in cut_outs(image, scene.boxes)]
    for (pictures, _), (scenes, _) in zip(material.pictures, real, strict=False):
        for picture, scene in zip(pictures, scenes, strict=True):
            sure: Floats = scene.boxes[scene.boxes[:, 5] > 0.75]
            bodies += cut_outs(picture.image, sure[np.argsort(-sure[:, 5])[:20]])
    return list(_made(partial(_draw, material.backdrops, bodies), count, workers))


def _draw(backdrops: Sequence[Bytes], bodies: Sequence[Body], rng: Generator) -> Scene:
    return Scene.of(*draw_scene(rng, backdrops, partial(cut_or_drawn, bodies)))


def _learn(
    network: Network, shares: Shares, budget: Budget, share: float | None, pace: float
) -> Network:
    device = next(network.parameters()).device
    size = 16 if device.type == "cpu" else 48 if isinstance(network, Teacher) else 80
    batches = _made(partial(random_batch, shares, size), 10**7, budget.workers)
    recent = []

    def next_loss() -> tuple[Tensor, Tensor]:
        images, *wanted = (torch.from_numpy(part).to(device) for part in next(batches))
        with low_precision(device):
            output = network(images.permute(0, 3, 1, 2))
        return losses(output.float(), *(part.float() for part in wanted))

    def tell(step: int, loss: float, _: Network) -> None:
        recent.append(loss)
        if step % 500 == 0:
            seconds = time.monotonic() - budget.began
            print(f"step {step}, {seconds:.0f} s: loss {np.mean(recent[-500:]):.3f}", flush=True)

    pretrained = []
    if isinstance(network, Teacher):
        pretrained = [(list[Tensor](network.transformer.parameters()), _BACKBONE_RATE)]
    return optimise(
        network,
        network.hidden_kernels(),
        next_loss,
        share_done=budget.progress(share),
        pace=pace,
        pretrained=pretrained,
        on_step=tell,
    )


@dataclass
class _Seeded(Dataset[Any]):
    """Item `index` is what `make` gives for a seed of its own."""

    make: Callable[[Generator], Any]
    seed: int

    def __getitem__(self, index: int) -> Any:
        return self.make(np.random.default_rng([self.seed, index]))


def _made(make: Callable[[Generator], Any], count: int, workers: int) -> Iterator[Any]:
    """`count` random items, made ahead in `workers` processes."""
    cv2.setNumThreads(0)  # Its threads do not survive a fork.
    loader = DataLoader(
        _Seeded(make, int(torch.randint(2**31, ()))),
        batch_size=None,
        sampler=range(count),
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=torch.cuda.is_available(),
    )
    return iter(loader)


def _unchanged(item: Any) -> Any:
    return item
