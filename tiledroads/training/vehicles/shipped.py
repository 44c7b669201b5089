"""Build the shipped detector. docs/vehicles.md describes the steps and the data."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from tiledroads.geo.storage.outputs import Staging
from tiledroads.kernels.detector import DECLARED, PLANES, Detector
from tiledroads.training.export import quantised, restore
from tiledroads.training.fit import descend, low_precision, stacked
from tiledroads.training.vehicles import photos
from tiledroads.training.vehicles.crops import Scene, random_crop
from tiledroads.training.vehicles.drawn import draw_scene
from tiledroads.training.vehicles.network import DetectorNet, losses

BATCH = 16
BACKDROPS = ("mass-train", "vegas-train", "shanghai-train", "dubai-train")
"""Too coarse to show vehicles. Enlarged a little, their houses are as large as cars."""
STEPS_PER_DRAWING = 12

Shares = Sequence[tuple[Sequence[Scene], int]]
"""Sets of scenes, and how many crops of a batch come from each."""


def gather(data: Path, cities: list[str], earlier: Detector | None, drawings: int) -> Shares:
    rng = np.random.default_rng([drawings, len(cities)])
    paths = [path for city in cities for path in sorted(data.glob(f"vehicles/{city}*.tif"))]
    frames = [photos.read_frame(path, earlier) for path in paths] if earlier else []
    bodies = [body for picture, boxes, _ in frames for body in photos.cut_outs(picture, boxes)]
    coarse = [path for name in BACKDROPS for path in sorted(data.glob(f"roads/{name}/*.tif"))[:40]]
    backdrops = [photos.read_picture(path, 1)[0] for path in coarse]
    vehicle = partial(photos.cut_or_drawn, bodies)
    drawn = [Scene.of(*draw_scene(rng, backdrops, vehicle)) for _ in range(drawings)]
    unlabelled = sorted(data.glob("roads/japan-train/*.tif"))
    japan = [photos.model_labelled(path, earlier) for path in unlabelled] if earlier else []
    real = [share for share in (([Scene.of(*f) for f in frames], 3), (japan, 3)) if share[0]]
    return [(drawn, BATCH - sum(count for _, count in real)), *real]


def train(shares: Shares, steps: int, earlier: Detector | None = None) -> bytes:
    """A detector's file. It starts from the earlier one, if there is one."""
    torch.manual_seed(0)
    network, rng, recent = DetectorNet(), np.random.default_rng(steps), []
    if earlier:
        restore(network, earlier.runner.onnx)

    def next_loss() -> tuple[Tensor, Tensor]:
        images, *wanted = _batch(shares, rng)
        with low_precision():
            output = network(images.permute(0, 3, 1, 2))
        return losses(output.float(), *wanted)

    def tell(step: int, loss: float, _: DetectorNet) -> None:
        recent.append(loss)
        if step % 500 == 0:
            print(f"step {step}: loss {np.mean(recent[-500:]):.3f}", flush=True)

    averaged = descend(
        network,
        network.hidden_kernels(),
        next_loss,
        share_done=lambda step: step / steps,
        pace=1 if earlier else 2,
        on_step=tell,
    )
    crops = np.concatenate([_batch(shares, rng)[0] for _ in range(6)])
    return quantised(averaged, crops, PLANES, DECLARED)


def _batch(shares: Shares, rng: Generator) -> list[Tensor]:
    picks = [scenes[i] for scenes, count in shares for i in rng.integers(len(scenes), size=count)]
    return stacked([random_crop(scene, rng) for scene in picks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds roads/ and vehicles/")
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    parser.add_argument("--start", type=Path, help="a detector to carry on from")
    parser.add_argument("--cities", nargs="*", default=[], help="how the frames' names begin")
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()
    if arguments.cities and not arguments.start:
        parser.error("--cities needs --start, whose detector tells the vehicles' angles")
    for wanted in [f"roads/{BACKDROPS[0]}/*", *(f"vehicles/{city}*" for city in arguments.cities)]:
        if not any(arguments.data.glob(wanted)):
            parser.error(f"there is no {arguments.data / wanted}")

    earlier = Detector.load(arguments.start) if arguments.start else None
    drawings = min(arguments.steps // STEPS_PER_DRAWING + 1, 1000)
    shares = gather(arguments.data, arguments.cities, earlier, drawings)
    with Staging(overwrite=True) as staging:
        file = staging.scratch(arguments.output, [".onnx"])
        file.write_bytes(train(shares, arguments.steps, earlier))


if __name__ == "__main__":
    main()
