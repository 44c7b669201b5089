"""Train a shipped model on the examples that `datasets.py` wrote. docs/model.md has the steps.

This needs PyTorch, NumPy and OpenCV alone, and uses a GPU if there is one.
"""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from tiledroads.kernels.contrast import NEUTRAL
from tiledroads.training.optimise import low_precision
from tiledroads.training.roads.examples import STEPS_PER_PIXEL, UNKNOWN, Example, Label
from tiledroads.training.roads.fit import Crops, fit
from tiledroads.training.roads.loss import at_2m
from tiledroads.training.roads.networks import BestNet, FastNet, RoadNet
from tiledroads.training.transformer import WINDOW

SHARES = {
    "mass-train": 0.225,
    "mass-collar": 0.19,
    "vegas-train": 0.08,
    "shanghai-train": 0.11,
    "dubai-train": 0.19,
    "japan-train": 0.03,
    "interchanges": 0.04,
    "overpass": 0.035,
    "freeway": 0.02,
    "intersection": 0.025,
    "other-chips": 0.055,
}
"""Of the crops. By area alone, Massachusetts would be most of them."""


def load_sets(
    folder: Path, without: Sequence[str] = (), doubled: Sequence[str] = ()
) -> tuple[list[Example], list[float], dict[str, list[Example]]]:
    """The examples to train on and their weights, and the examples held out from each set.

    Every tenth is held out, and all of the sets `without`. Constants are chosen on those, and
    never on a scoring set.
    """
    examples: list[Example] = []
    weights: list[float] = []
    held_out = {}
    for name, share in SHARES.items():
        loaded = [Example.load(path) for path in sorted((folder / name).glob("*.npz"))]
        kept = [] if name in without else [e for i, e in enumerate(loaded) if i % 10 != 5]
        held_out[name] = loaded[5::10] if kept else loaded[:20]
        area = sum(example.area for example in kept)
        examples += kept
        share *= 2 if name in doubled else 1
        weights += [share * example.area / area for example in kept]
    return examples, weights, held_out


@torch.no_grad()
def pixel_f1(network: RoadNet, examples: list[Example]) -> float:
    """A quick stand-in for the network's F1: lines that are found, and road near a line."""
    counts = np.full(4, 1e-9)
    for example in examples:
        rows, columns = example.distance.shape
        image = torch.from_numpy(example.image).permute(2, 0, 1)[None]
        image = functional.pad(image, (0, -columns % WINDOW, 0, -rows % WINDOW), value=NEUTRAL)
        with low_precision(device := network.head.weight.device):
            logit = at_2m(network(image.to(device)))[0, Label.CENTRELINE]
        distance = torch.from_numpy(example.distance[: rows - 1 : 2, : columns - 1 : 2]).to(device)
        road = (logit[: rows // 2, : columns // 2] > 0) & (distance != UNKNOWN)
        near, line = functional.max_pool2d(road[None].float(), 3, 1, 1)[0] > 0, distance < 8
        right = road & (distance < 7 * STEPS_PER_PIXEL)
        counts += [int(mask.sum()) for mask in (line & near, line, right, road)]
    recall, precision = counts[0] / counts[1], counts[2] / counts[3]
    return float(2 * recall * precision / (recall + precision))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=Path, help="the folder that datasets.py wrote")
    parser.add_argument("output", type=Path, help="the weights, for export.py")
    parser.add_argument("--backbone", type=Path, help="DINOv2's weights: train `best`, not `fast`")
    parser.add_argument("--pace", type=float, default=1, help="a factor on the learning rates")
    parser.add_argument("--start", type=Path, help="weights to carry on from")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--group", type=int, default=24, help="new crops in each step")
    parser.add_argument("--reuse", type=int, default=2, help="steps in which each crop serves")
    parser.add_argument("--processes", type=int, default=(os.cpu_count() or 1) - 1)
    parser.add_argument("--backbone-rate", type=float, default=BestNet().backbone_rate)
    parser.add_argument("--frozen", type=int, default=0, help="backbone layers to leave alone")
    parser.add_argument("--without", nargs="*", default=[], choices=SHARES, help="sets to omit")
    parser.add_argument("--doubled", nargs="*", default=[], choices=SHARES, help="sets to favour")
    arguments = parser.parse_args()

    examples, weights, held_out = load_sets(
        arguments.examples, arguments.without, arguments.doubled
    )
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    earlier = torch.load(arguments.start) if arguments.start else {}
    is_best = arguments.backbone or "project.weight" in earlier
    network: RoadNet = BestNet(arguments.backbone_rate) if is_best else FastNet()
    if isinstance(network, BestNet):
        network.backbone.freeze(arguments.frozen)
        if arguments.backbone:
            network.backbone.pretrained(torch.load(arguments.backbone))
    if earlier:
        network.load_state_dict(earlier)

    start, recent = time.monotonic(), []

    def tell(step: int, loss: float, _: RoadNet) -> None:
        recent.append(loss)
        if step % 200 == 0:
            print(f"step {step}, {time.monotonic() - start:.0f} s: {np.mean(recent[-200:]):.3f}")

    trained = fit(
        network.to(device),
        Crops(examples, weights, arguments.group, seed=int(arguments.minutes * 1000)),
        share_done=lambda _: (time.monotonic() - start) / (60 * arguments.minutes),
        pace=arguments.pace,
        reuse=arguments.reuse,
        processes=arguments.processes,
        on_step=tell,
    ).eval()
    torch.save({k: v.cpu().half() for k, v in trained.state_dict().items()}, arguments.output)
    torch.backends.cudnn.benchmark = False
    scores = {name: round(pixel_f1(trained, part), 3) for name, part in held_out.items() if part}
    print(f"{len(recent)} steps. Held-out F1 by pixels: {scores}")


if __name__ == "__main__":
    main()
