"""From a network to an ONNX file in 8-bit integers, and back.

Integers run two to four times as fast as floats, and add up alike in any order. ONNX Runtime's
own quantiser leaves the first and last layers on slow paths, which then take most of the time.
"""

import copy
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tiledroads.errors import InputError
from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Floats
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import FORMAT, METADATA_PREFIX
from tiledroads.training.augment import random_crop
from tiledroads.training.examples import Example
from tiledroads.training.network import REACH, Block, ShapeNet

_TOP_WEIGHT = 63
"""With 8-bit weights, the sums would saturate on CPUs that have only AVX2."""
_LOGIT_STEP = 1 / 16
_CALIBRATION_CROPS = 48


def to_onnx(network: ShapeNet, resolution: float, examples: Sequence[Example]) -> bytes:
    """A shape model's file."""
    rng = np.random.default_rng(0)
    picks = rng.integers(len(examples), size=_CALIBRATION_CROPS)
    crops = np.stack([random_crop(examples[i], rng)[0] for i in picks])
    declared = {"format": FORMAT, "bands": "rgb", "scaling": "local", "output": "logit"}
    return quantised(network, crops, 1, declared | {"resolution": resolution, "halo": REACH})


def quantised(network: nn.Module, crops: Floats, planes: int, declared: dict[str, Any]) -> bytes:
    """Activations are scaled to fit the crops. The floats go along, for further training."""
    network = copy.deepcopy(network).eval()
    writer = _Writer(network)
    with torch.no_grad():
        writer.run(torch.from_numpy(crops).permute(0, 3, 1, 2))
    floats = [numpy_helper.from_array(t.numpy(), name) for name, t in network.state_dict().items()]
    writer.nodes[-1].output[0] = "logit"
    graph = helper.make_graph(
        writer.nodes,
        "tiledroads",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, [1, 3, "rows", "columns"])],
        [helper.make_tensor_value_info("logit", TensorProto.FLOAT, [1, planes, "r", "c"])],
        writer.constants + floats,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {METADATA_PREFIX + k: str(v) for k, v in declared.items()})
    return bytes(model.SerializeToString())


def from_onnx(model: ShapeModel) -> ShapeNet:
    network = ShapeNet()
    try:
        restore(network, model.runner.onnx if isinstance(model.runner, OnnxRunner) else b"")
    except (KeyError, RuntimeError):
        raise InputError(
            f"{model.name} is of another make. Only the shipped model, and those that "
            "`tiledroads train` wrote, can be trained further."
        ) from None
    return network


def restore(network: nn.Module, file: bytes) -> None:
    """Give a network the floats that went along in a file."""
    stored = {tensor.name: tensor for tensor in onnx.load_from_string(file).graph.initializer}
    network.load_state_dict(
        {name: torch.tensor(numpy_helper.to_array(stored[name])) for name in network.state_dict()}
    )


class _Coded(NamedTuple):
    """A tensor of the ONNX graph, whose bytes stand for `step * (byte - zero)`."""

    name: str
    step: float
    zero: int
    stack: int = 1
    """The side of the squares of pixels that are stacked in its bands."""


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, Block | nn.Conv2d)


class _Writer(fx.Interpreter):
    """Runs the network on a batch, and writes each step again for the range of values seen."""

    def __init__(self, network: nn.Module) -> None:
        traced = fx.GraphModule(network, _Tracer().trace(network))
        traced.graph.eliminate_dead_code()
        super().__init__(traced)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._coded: dict[fx.Node, _Coded] = {}

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        inputs = [self._coded[source] for source in node.all_input_nodes]
        if node.op == "placeholder":
            # The kernels are fast on few pixels of many bands.
            stacked = self._add("SpaceToDepth", "image", blocksize=4)
            coded = _Coded(stacked, 1 / contrast.LEVELS_PER_SIGMA, contrast.NEUTRAL, 4)
        elif node.op == "call_module":
            is_last = any(u.target in (functional.pixel_shuffle, "output") for u in node.users)
            coding = (_LOGIT_STEP, 128) if is_last else _coding(value)
            coded = self._convolve(inputs[0], self.fetch_attr(str(node.target)), *coding)
        elif node.target is operator.add:
            total = self._add("Add", *map(self._decode, inputs))
            step, zero = _coding(value)
            coded = _Coded(self._add("QuantizeLinear", total, *_parameters(step, zero)), step, zero)
        elif node.target is functional.interpolate:
            doubled = self._add("Resize", self._decode(inputs[0]), "", np.array([1, 1, 2, 2], "f4"))
            coded = inputs[0]
            coded = coded._replace(
                name=self._add("QuantizeLinear", doubled, *_parameters(coded.step, coded.zero))
            )
        elif node.target is functional.pixel_shuffle:
            coded = inputs[0]._replace(name=self._add("Slice", inputs[0].name, [0], [4], [1]))
            self._add("DepthToSpace", self._decode(coded), blocksize=2)
        elif node.op == "output" and node.all_input_nodes[0].op == "call_module":
            planes = self._add("Slice", inputs[0].name, [0], [value.shape[1]], [1])
            self._decode(coded := inputs[0]._replace(name=planes))
        else:  # The input's centring and scaling, which its coding stands for.
            coded = inputs[0]
        self._coded[node] = coded
        return value

    def _convolve(self, source: _Coded, layer: Any, step: float, zero: int) -> _Coded:
        """A block's ReLU is in its coding, which has no room below zero."""
        conv: Any = layer if isinstance(layer, nn.Conv2d) else fuse_conv_bn_eval(layer[0], layer[1])
        more = -conv.out_channels % 16
        weight = np.pad(conv.weight.numpy(), [(0, more), (0, 0), (0, 0), (0, 0)])
        bias, strides, pads = np.pad(conv.bias.numpy(), (0, more)), conv.stride, 2 * conv.padding
        if source.stack > 1:
            weight, strides, pads = _for_stacked(weight, source.stack), (1, 1), (1, 1, 0, 0)
            bias = np.resize(bias, len(weight))
        scale = np.maximum(np.abs(weight).max(axis=(1, 2, 3)) / _TOP_WEIGHT, 1e-6, dtype=np.float32)
        name = self._add(
            "QLinearConv",
            source.name,
            *_parameters(source.step, source.zero),
            np.rint(weight / scale[:, None, None, None]).astype(np.int8),
            scale,
            np.zeros(len(scale), np.int8),
            *_parameters(step, zero),
            np.rint(bias / (scale * source.step)).astype(np.int32),
            kernel_shape=weight.shape[2:],
            strides=strides,
            dilations=conv.dilation,
            pads=pads,
        )
        return _Coded(name, step, zero, max(source.stack // 2, 1))

    def _decode(self, coded: _Coded) -> str:
        return self._add("DequantizeLinear", coded.name, *_parameters(coded.step, coded.zero))

    def _add(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for given in inputs:
            names.append(given if isinstance(given, str) else f"constant{len(self.constants)}")
            if not isinstance(given, str):
                self.constants.append(numpy_helper.from_array(np.asarray(given), names[-1]))
        output = f"{operation}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [output], **attributes))
        return output


def _for_stacked(weight: Floats, stack: int) -> Floats:
    """A 3 x 3 kernel of stride 2, as a 2 x 2 one that makes the same sums from stacked pixels."""
    outputs, inputs = weight.shape[:2]
    spread = np.zeros((stack // 2, stack // 2, outputs, inputs, 2 * stack, 2 * stack), np.float32)
    for row, column in np.ndindex(spread.shape[:2]):
        spread[row, column, ..., stack + 2 * row - 1 :, stack + 2 * column - 1 :][..., :3, :3] = (
            weight
        )
    taps = spread.reshape(-1, inputs, 2, stack, 2, stack).transpose(0, 3, 5, 1, 2, 4)
    return taps.reshape(len(taps), -1, 2, 2)


def _coding(value: Tensor) -> tuple[float, int]:
    """The step and zero that cover all but the rarest values."""
    low, high = np.percentile(value.flatten()[::7].numpy(), [0.003, 99.997]).tolist()
    low, high = min(low, 0), max(high, 1e-3)
    step = (high - low) / 255
    return step, round(-low / step)


def _parameters(step: float, zero: int) -> tuple[np.float32, np.uint8]:
    return np.float32(step), np.uint8(zero)
