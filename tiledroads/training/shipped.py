"""Build the shipped model from the public training sets. docs/model.md describes them."""

import argparse
import copy
from pathlib import Path

import torch

from tiledroads.engine.run import embedded
from tiledroads.engine.sample import fit_stretch, sample_windows
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.outputs import Staging
from tiledroads.geo.vectors.shapes import on_grid, read_shapes
from tiledroads.jobs.roads.plan import COARSEST_M
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import ModelOptions
from tiledroads.options import SceneOptions
from tiledroads.training.examples import Example, read_example
from tiledroads.training.fit import fit
from tiledroads.training.network import ShapeNet
from tiledroads.training.roads.export import from_onnx, to_onnx

SHARES = {
    "mass-train": 0.28,
    "mass-collar": 0.24,
    "vegas-train": 0.12,
    "shanghai-train": 0.12,
    "dubai-train": 0.22,
    "japan-train": 0.02,
}
"""Of the crops. By area alone, Massachusetts would be most of them."""
STEPS = 90_000
RESOLUTION = 1.0
CAUTION = 0.6
"""Logits taken off, since the loss leans towards road. Known regions would like twice as much,
and unseen ones none."""


def training_scenes(folder: Path) -> list[Path]:
    """Nine in ten. The graph's constants are chosen on the others, never on a scoring set."""
    return [path for i, path in enumerate(sorted(folder.glob("*.tif"))) if i % 10 != 5]


def load(scene: Path) -> Example:
    mosaic = Mosaic.open(scene, SceneOptions(), RESOLUTION, coarsest=COARSEST_M)
    with embedded(1) as engine:
        stretch = fit_stretch(mosaic, sample_windows(mosaic, engine, seed=0))
    lines = on_grid(read_shapes(scene.with_suffix(".truth.geojson"), "lines"), mosaic.grid, None)
    return read_example(mosaic, stretch, lines, mosaic.extent)


def finished(network: ShapeNet, examples: list[Example]) -> bytes:
    network = copy.deepcopy(network)
    network.state_dict()["head.bias"].sub_(CAUTION)
    return to_onnx(network, RESOLUTION, examples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roads", type=Path, help="the folder that holds the training sets")
    parser.add_argument("output", type=Path, help="the ONNX file, which is renewed as it learns")
    parser.add_argument("--without", nargs="*", default=[], choices=SHARES, help="sets to omit")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--start", type=Path, help="a model to carry on from, at a slower pace")
    arguments = parser.parse_args()

    examples: list[Example] = []
    weights: list[float] = []
    for name in (name for name in SHARES if name not in arguments.without):
        if not (loaded := list(map(load, training_scenes(arguments.roads / name)))):
            parser.error(f"{arguments.roads / name} holds no scenes")
        area = sum(example.area for example in loaded)
        examples += loaded
        weights += [SHARES[name] * example.area / area for example in loaded]

    losses: list[float] = []

    def save(step: int, loss: float, network: ShapeNet) -> None:
        losses.append(loss)
        if step % 1000 == 0 or step == arguments.steps:
            print(f"step {step}: loss {sum(losses) / len(losses):.3f}", flush=True)
            losses.clear()
            with Staging(overwrite=True) as staging:
                staging.scratch(arguments.output, [".onnx"]).write_bytes(
                    finished(network, examples)
                )

    torch.manual_seed(0)
    start = arguments.start and from_onnx(ShapeModel.load(ModelOptions(model=arguments.start)))
    fit(
        start or ShapeNet(),
        examples,
        weights,
        share_done=lambda step: step / arguments.steps,
        pace=0.7 if start else 1,
        seed=1 if start else 0,
        on_step=save,
    )


if __name__ == "__main__":
    main()
