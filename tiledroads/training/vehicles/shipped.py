"""Build the shipped detector. docs/vehicles.md describes the steps and the data."""

import argparse
import copy
from pathlib import Path

import numpy as np
import torch

from tiledroads.geo.storage.outputs import Staging
from tiledroads.kernels.detector import DECLARED, PLANES, Detector
from tiledroads.training.export import quantised, restore
from tiledroads.training.vehicles import fit, photos
from tiledroads.training.vehicles.crops import Scene
from tiledroads.training.vehicles.network import DetectorNet

_CALIBRATION_CROPS = 96
_LOGIT_SHIFT = -0.25
"""Brings the confidence with the best F1, on drawn scenes and the training chips, to 0.5."""


def to_onnx(network: DetectorNet, shares: fit.Shares) -> bytes:
    """The detector's file, in 8-bit integers that are scaled to fit crops of these scenes."""
    crops = fit.random_batch(shares, _CALIBRATION_CROPS, np.random.default_rng(0))[0]
    network = copy.deepcopy(network)
    assert network.head.bias is not None
    network.head.bias.data[0] += _LOGIT_SHIFT
    return quantised(network, crops.astype(np.float32), PLANES, DECLARED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that holds roads/, chips/ and vehicles/"
    )
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    parser.add_argument("--start", type=Path, help="a detector to carry on from")
    parser.add_argument("--backbone", type=Path, help="DINOv2-small's state dict, for a teacher")
    parser.add_argument("--cities", nargs="*", default=[], help="how the frames' names begin")
    parser.add_argument("--workers", type=int, default=0, help="processes that prepare crops")
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--steps", type=int, help="for each network that is trained")
    length.add_argument("--minutes", type=float, help="for all of the training")
    arguments = parser.parse_args()
    if (arguments.cities or arguments.backbone) and not arguments.start:
        parser.error("--cities and --backbone need --start, whose detector makes the first labels")
    if (arguments.steps or arguments.minutes or 0) <= 0:
        parser.error("--steps and --minutes must be above 0")
    frames = [f"vehicles/{city}*.tif" for city in arguments.cities]
    for wanted in ["roads/mass-train/*", *frames]:
        if not any(arguments.data.glob(wanted)):
            parser.error(f"there is no {arguments.data / wanted}")

    budget = fit.Budget(arguments.steps, arguments.minutes or 0, arguments.workers)
    material, start = fit.read_material(arguments.data), None
    if arguments.start:
        earlier, start = Detector.load(arguments.start), DetectorNet()
        restore(start, earlier.runner.onnx)
        for path in sorted(path for pattern in frames for path in arguments.data.glob(pattern)):
            image, boxes, known = photos.read_frame(path, earlier)
            material.frames.append((image, Scene.of(image, boxes, known)))
    backbone = torch.load(arguments.backbone, weights_only=True) if arguments.backbone else None
    with Staging(overwrite=True) as staging:
        file = staging.scratch(arguments.output, [".onnx"])
        file.write_bytes(to_onnx(*fit.train(material, budget, start, backbone)))


if __name__ == "__main__":
    main()
