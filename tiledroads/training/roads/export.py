"""From a road network's weights to its ONNX file, and back. docs/model.md has the file's format."""

import argparse
import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch import Tensor, nn

from tiledroads.errors import InputError
from tiledroads.kernels import contrast
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import FORMAT
from tiledroads.training.export import (
    IMAGE,
    TOP_WEIGHT,
    Graph,
    as_logits,
    model_file,
    stored_in,
    write_network,
)
from tiledroads.training.roads.augment import random_crop
from tiledroads.training.roads.examples import Example
from tiledroads.training.roads.loss import CAUTION
from tiledroads.training.roads.networks import (
    PLANES,
    REACH,
    BestNet,
    FastNet,
    RoadNet,
    standardised,
)
from tiledroads.training.roads.shipped import load_sets
from tiledroads.training.transformer import HEADS, PATCH, SIDE, WIDTH, WINDOW, Layer

_CALIBRATION_CROPS = 32
_FLOAT = TensorProto.FLOAT


def to_onnx(network: RoadNet, resolution: float, examples: Sequence[Example]) -> bytes:
    """A road model's file. Its integers are scaled to fit crops of `examples`."""
    rng, graph = np.random.default_rng(0), Graph()
    picks = rng.integers(len(examples), size=_CALIBRATION_CROPS)
    crops = np.stack([random_crop(examples[i], rng)[0] for i in picks])
    images = torch.from_numpy(crops).permute(0, 3, 1, 2)
    network = copy.deepcopy(network).eval().requires_grad_(False)
    inputs = dict(IMAGE)
    outputs = {"logit": (_FLOAT, [1, 1, "r", "c"]), "details": (TensorProto.UINT8, None)}
    declared = {"format": FORMAT, "bands": "rgb", "scaling": "local", "output": "logit"}
    declared |= {"resolution": resolution, "halo": REACH, "details": 1}
    if isinstance(network, BestNet):
        tokens = network.tokens(standardised(images))
        last = write_network(
            graph, _Decoder(network), {"image": images, _write_backbone(graph, network): tokens}
        )
        inputs["channels"], outputs["features"] = (TensorProto.INT64, [1]), (_FLOAT, None)
        declared["anchor"] = WINDOW
    else:
        last = write_network(graph, network, {"image": images})
    road = as_logits(graph, graph.add("Slice", last, [0], [4], [1]))
    graph.add("DepthToSpace", road, blocksize=2, into="logit")
    graph.add("Slice", last, [4], [PLANES], [1], into="details")
    written = {constant.name for constant in graph.constants}
    graph.keep({k: v for k, v in network.state_dict().items() if k not in written})
    return model_file(graph.finished(inputs, outputs), declared)


def from_onnx(model: ShapeModel) -> RoadNet:
    """The network in a file that `to_onnx` wrote, ready for more training."""
    stored = stored_in(model.runner.onnx) if isinstance(model.runner, OnnxRunner) else {}
    network = BestNet() if "project.weight" in stored else FastNet()
    if isinstance(network, BestNet) and "partner.head.bias" in stored:
        network.joined_with(FastNet(), 0)
    try:
        weights = {name: stored[name].float() for name in network.state_dict()}
        for name in (name for name in weights if f"{name}.scale" in stored):
            weights[name] = (weights[name] * stored[f"{name}.scale"]).T
        for name in ("head.weight", "head.bias"):  # A model with no details has four planes.
            lacking = torch.zeros(PLANES - len(weights[name]), *weights[name].shape[1:])
            weights[name] = torch.cat([weights[name], lacking])
        network.load_state_dict(weights)
    except (KeyError, RuntimeError):
        raise InputError(
            f"{model.name} is of another make. Only the shipped models, and those that "
            "`tiledroads train` wrote, can be trained further."
        ) from None
    return network


class _Decoder(nn.Module):
    """The convolutions of a `BestNet`, which take the transformer's tokens as an input."""

    def __init__(self, network: BestNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, tokens: Tensor) -> Any:
        planes = self.network.head(self.network.decode(standardised(image), tokens))
        return self.network.plus_partner(planes, image)


def _write_backbone(graph: Graph, network: BestNet) -> str:
    """Run the transformer on one window at a time, and return the name of the grid of tokens.

    So its memory stays in the CPU's cache, and a window's integers are scaled by that window
    alone. The first `channels` features of each token, none by default, are an output too.
    """
    add = graph.add
    graph.constant([0], "channels")
    rows, columns = (
        add("Div", add("Shape", "image", start=n, end=n + 1), [WINDOW]) for n in (2, 3)
    )
    shape = add("Concat", [3], rows, [SIDE, PATCH], columns, [SIDE, PATCH], axis=0)
    patches = add("Transpose", add("Reshape", "image", shape), perm=[1, 4, 2, 5, 0, 3, 6])
    windows = add("Reshape", patches, [-1, SIDE * SIDE, 3 * PATCH * PATCH])

    width = network.project.out_features
    blank, body = Graph("blank"), Graph("window")
    zeros = [
        blank.add("ConstantOfShape", [SIDE * SIDE, width]),
        blank.add("ConstantOfShape", blank.add("Concat", [SIDE * SIDE], "channels", axis=0)),
    ]
    centred = body.add("Sub", body.add("Cast", "patches", to=_FLOAT), np.float32(contrast.NEUTRAL))
    largest = body.add("ReduceMax", body.add("Abs", centred), keepdims=0)
    results = body.add(
        "If",
        body.add("Greater", largest, np.float32(0)),
        then_branch=_Transformer(graph, network).written(centred),
        else_branch=blank.finished({}, dict.fromkeys(zeros, (_FLOAT, None))),
        into=["window/tokens", "window/features"],
    )
    window = body.finished(
        {"patches": (TensorProto.UINT8, None)}, dict.fromkeys(results, (_FLOAT, None))
    )
    tokens, _ = add("Scan", windows, body=window, num_scan_inputs=1, into=["tokens", "features"])
    grid = add("Reshape", tokens, add("Concat", rows, columns, [SIDE, SIDE, width], axis=0))
    grid = add("Reshape", add("Transpose", grid, perm=[0, 2, 1, 3, 4]),
               add("Concat", [1], add("Mul", rows, [SIDE]), [-1, width], axis=0))  # fmt: skip
    return str(add("Transpose", grid, perm=[0, 3, 1, 2]))


class _Transformer:
    """Writes what is done to one window. The matrices are the outer graph's constants."""

    def __init__(self, outer: Graph, network: BestNet) -> None:
        self.outer, self.network, self.graph = outer, network, Graph("transformer")
        self.names = {module: name for name, module in network.named_modules()}

    def written(self, centred: str) -> onnx.GraphProto:
        add, backbone = self.graph.add, self.network.backbone
        kernel = backbone.embed.weight.flatten(1).T / contrast.LEVELS_PER_SIGMA
        assert backbone.embed.bias is not None
        places = (backbone.places[0] + backbone.embed.bias).numpy()
        tokens = add("Add", add("MatMul", centred, kernel.numpy()), places)
        tokens = add("Concat", backbone.summary[0].numpy(), tokens, axis=0)
        taps = []
        for depth, layer in enumerate(backbone.layers, 1):
            assert isinstance(layer, Layer)
            tokens = self._layer(tokens, layer)
            if depth in backbone.taps:
                of_patches = add("Slice", tokens, [1], [SIDE * SIDE + 1], [0])
                taps.append(add("LayerNormalization", of_patches, np.ones(WIDTH, np.float32)))
        features = add("Concat", *taps, axis=1)
        results = [
            self._linear(features, self.network.project),
            add("Slice", features, [0], "channels", [1]),
        ]
        return self.graph.finished({}, dict.fromkeys(results, (_FLOAT, None)))

    def _layer(self, tokens: str, layer: Layer) -> str:
        add, depth = self.graph.add, WIDTH // HEADS
        scale = torch.ones(3 * WIDTH)
        scale[:WIDTH] = depth**-0.5
        joined = self._linear(self._norm(tokens, layer.norm1), layer.qkv, scale)
        heads = add("Transpose", add("Reshape", joined, [-1, 3 * HEADS, depth]), perm=[1, 0, 2])
        names = [f"{heads}/{part}" for part in ("query", "key", "value")]
        query, key, value = add("Split", heads, axis=0, into=names)
        shares = add("Softmax", add("MatMul", query, add("Transpose", key, perm=[0, 2, 1])))
        attended = add("Transpose", add("MatMul", shares, value), perm=[1, 0, 2])
        attended = add("Reshape", attended, [-1, WIDTH])
        tokens = add("Add", tokens, self._linear(attended, layer.mix, layer.gain1))
        wide = self._linear(self._norm(tokens, layer.norm2), layer.widen)
        # ONNX Runtime knows these five steps for GELU, and runs them as one.
        gate = add("Add", add("Erf", add("Div", wide, np.float32(2**0.5))), np.float32(1))
        wide = add("Mul", add("Mul", wide, gate), np.float32(0.5))
        return str(add("Add", tokens, self._linear(wide, layer.narrow, layer.gain2)))

    def _norm(self, tokens: str, norm: nn.LayerNorm) -> str:
        weights = norm.weight.numpy(), norm.bias.numpy()
        return str(self.graph.add("LayerNormalization", tokens, *weights, epsilon=norm.eps))

    def _linear(self, floats: str, linear: nn.Linear, gain: Tensor | None = None) -> str:
        """`gain * linear(floats)` in integers, by steps that ONNX Runtime runs as one."""
        add, name = self.graph.add, f"{self.names[linear]}.weight"
        gain = torch.ones(linear.out_features) if gain is None else gain
        scale = (linear.weight.abs().amax(dim=1) / TOP_WEIGHT).clamp(min=1e-9)
        self.outer.constant((linear.weight.T / scale).round().to(torch.int8).numpy(), name)
        self.outer.constant(scale.numpy(), f"{name}.scale")
        parts = [f"transformer/{name}/{part}" for part in ("bytes", "step", "zero")]
        coded, step, zero = add("DynamicQuantizeLinear", floats, into=parts)
        sums = add("MatMulInteger", coded, name, zero, np.zeros(linear.out_features, np.int8))
        product = add("Mul", add("Cast", sums, to=_FLOAT), add("Mul", step, (scale * gain).numpy()))
        return str(add("Add", product, (linear.bias * gain).numpy()))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the ONNX file of a shipped road model.")
    parser.add_argument("examples", type=Path, help="the folder that datasets.py wrote")
    parser.add_argument("weights", type=Path, help="the file that shipped.py wrote")
    parser.add_argument("output", type=Path)
    parser.add_argument("--caution", type=float, default=CAUTION, help="logits off the roads")
    parser.add_argument("--partner", type=Path, help="the weights of `fast`, to join with `best`")
    parser.add_argument("--partner-share", type=float, default=0.5)
    arguments = parser.parse_args()
    weights = torch.load(arguments.weights)
    network = BestNet() if "project.weight" in weights else FastNet()
    network.load_state_dict(weights)
    if isinstance(network, BestNet) and arguments.partner:
        (partner := FastNet()).load_state_dict(torch.load(arguments.partner))
        network.joined_with(partner, arguments.partner_share)
    network.raise_roads(-arguments.caution)
    arguments.output.write_bytes(to_onnx(network, 1.0, load_sets(arguments.examples)[0]))


if __name__ == "__main__":
    main()
