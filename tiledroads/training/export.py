"""From a convolutional network to an ONNX file in 8-bit integers, and back.

Integers run two to four times as fast as floats, and add up alike in any order. ONNX Runtime's
own quantiser leaves the first and last layers on slow paths, which then take most of the time.
"""

import copy
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Floats
from tiledroads.model_options import METADATA_PREFIX
from tiledroads.training.network import Block

TOP_WEIGHT = 63
"""With 8-bit weights, the sums would saturate on CPUs that have only AVX2."""
LOGIT_STEP = 1 / 16
"""A network's last layer gives bytes: logits in these steps, with 128 for 0."""


class Graph:
    """An ONNX graph that is being written. Its tensors are known by their names."""

    def __init__(self, name: str = "tiledroads") -> None:
        self.name = name
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operation: str, *inputs: Any, into: Any = None, **attributes: Any) -> Any:
        """Apply an operation to tensors and arrays. `into` names its output, or a list of them."""
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        into = into or f"{self.name}/{operation}{len(self.nodes)}"
        outputs = [into] if isinstance(into, str) else into
        self.nodes.append(helper.make_node(operation, names, outputs, **attributes))
        return into

    def constant(self, values: Any, name: str = "") -> str:
        name = name or f"{self.name}/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def keep(self, weights: Mapping[str, Tensor]) -> None:
        """Store floats that the graph does not use, for `restore` and further training."""
        for name, tensor in weights.items():
            self.constant((tensor.half() if tensor.ndim > 1 else tensor).numpy(), name)

    def finished(
        self, inputs: Mapping[str, tuple[int, Any]], outputs: Mapping[str, tuple[int, Any]]
    ) -> onnx.GraphProto:
        """Inputs and outputs are given as their element types and shapes, by name."""
        takes, gives = (
            [helper.make_tensor_value_info(name, *form) for name, form in end.items()]
            for end in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, self.name, takes, gives, self.constants)


IMAGE = {"image": (TensorProto.UINT8, [1, 3, "rows", "columns"])}


def model_file(graph: onnx.GraphProto, declared: Mapping[str, Any]) -> bytes:
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {METADATA_PREFIX + k: str(v) for k, v in declared.items()})
    return bytes(model.SerializeToString())


def quantised(network: nn.Module, crops: Floats, planes: int, declared: dict[str, Any]) -> bytes:
    """The file of a network with one output. Its activations are scaled to fit the crops."""
    graph, network = Graph(), copy.deepcopy(network).eval()
    last = write_network(graph, network, {"image": torch.from_numpy(crops).permute(0, 3, 1, 2)})
    as_logits(graph, graph.add("Slice", last, [0], [planes], [1]), into="logit")
    graph.keep(network.state_dict())
    outputs = {"logit": (TensorProto.FLOAT, [1, planes, "r", "c"])}
    return model_file(graph.finished(IMAGE, outputs), declared)


def write_network(graph: Graph, network: nn.Module, inputs: Mapping[str, Tensor]) -> str:
    """Add a network to a graph, and return the name of the bytes that its last layer gives.

    `inputs` are a typical batch for each of its arguments, by their names in the graph: first the
    image as bytes, and then any floats.
    """
    with torch.no_grad():
        return _Writer(graph, network, list(inputs)).written(*inputs.values())


def as_logits(graph: Graph, name: str, into: str | None = None) -> str:
    return str(graph.add("DequantizeLinear", name, *_parameters(LOGIT_STEP, 128), into=into))


def stored_in(file: bytes) -> dict[str, Tensor]:
    """The weights that `Graph.keep` stored, among all other constants."""
    constants = onnx.load_from_string(file).graph.initializer
    return {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in constants}


def restore(network: nn.Module, file: bytes) -> None:
    """Give a network the floats that went along in a file."""
    stored = stored_in(file)
    network.load_state_dict({name: stored[name] for name in network.state_dict()})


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

    def __init__(self, graph: Graph, network: nn.Module, names: Sequence[str]) -> None:
        traced = fx.GraphModule(network, _Tracer().trace(network))
        traced.graph.eliminate_dead_code()
        super().__init__(traced)
        self.target, self._names = graph, iter(names)
        self._coded: dict[fx.Node, _Coded] = {}

    def written(self, *inputs: Tensor) -> str:
        self.run(*inputs)
        return list(self._coded.values())[-1].name

    def run_node(self, node: fx.Node) -> Any:
        value, add = super().run_node(node), self.target.add
        inputs = [self._coded[source] for source in node.all_input_nodes]
        is_last = any(user.op == "output" for user in node.users)
        if node.op == "placeholder" and not self._coded:
            coded = self._stacked(next(self._names))
        elif node.op == "placeholder":
            coded = self._encode(next(self._names), *_coding(value))
        elif node.op == "call_module":
            coding = (LOGIT_STEP, 128) if is_last else _coding(value)
            coded = self._convolve(inputs[0], self.fetch_attr(str(node.target)), *coding)
        elif node.target is operator.add:
            coding = (LOGIT_STEP, 128) if is_last else _coding(value)
            coded = self._encode(add("Add", *map(self._decode, inputs)), *coding)
        elif node.target is functional.interpolate:
            coded = inputs[0]._replace(name=self._doubled(inputs[0].name))
        else:  # The output; or the image's centring and scaling, which its coding stands for.
            coded = inputs[0]
        self._coded[node] = coded
        return value

    def _stacked(self, image: str) -> _Coded:
        """Each 4 x 4 pixels as one of 48 bands, since the kernels are fast on many bands.

        SpaceToDepth does this, but takes no bytes before ONNX Runtime 1.28. Two transposes that
        each move one axis are five times as fast as one that moves several.
        """
        add = self.target.add
        rows, columns = (add("Div", add("Shape", image, start=n, end=n + 1), [4]) for n in (2, 3))
        strips = add("Reshape", image, add("Concat", [3], rows, [-1], axis=0))
        strips = add("Transpose", strips, perm=[1, 0, 2])
        lines = add("Reshape", strips, add("Concat", rows, [12], columns, [4], axis=0))
        squares = add("Transpose", lines, perm=[0, 2, 1, 3])
        bands_last = add("Reshape", squares, add("Concat", [1], rows, columns, [48], axis=0))
        stacked = add("Transpose", bands_last, perm=[0, 3, 1, 2])
        return _Coded(stacked, 1 / contrast.LEVELS_PER_SIGMA, contrast.NEUTRAL, 4)

    def _doubled(self, planes: str) -> str:
        """Each pixel as 2 x 2. Resize does this, but takes ten times as long on bytes.

        The convolutions run with their bands last, so the runtime drops both transposes.
        """
        add = self.target.add
        bands_last = add("Transpose", planes, perm=[0, 2, 3, 1])
        shape = add("Mul", add("Shape", bands_last), [1, 2, 2, 1])
        doubled = add("Reshape", add("Tile", bands_last, [1, 1, 2, 2]), shape)
        return str(add("Transpose", doubled, perm=[0, 3, 1, 2]))

    def _encode(self, floats: str, step: float, zero: int) -> _Coded:
        name = self.target.add("QuantizeLinear", floats, *_parameters(step, zero))
        return _Coded(name, step, zero)

    def _convolve(self, source: _Coded, layer: Any, step: float, zero: int) -> _Coded:
        """A block's ReLU is in its coding, which has no room below zero."""
        conv: Any = layer if isinstance(layer, nn.Conv2d) else fuse_conv_bn_eval(layer[0], layer[1])
        more = -conv.out_channels % 16
        weight = np.pad(conv.weight.numpy(), [(0, more), (0, 0), (0, 0), (0, 0)])
        bias, strides, pads = np.pad(conv.bias.numpy(), (0, more)), conv.stride, 2 * conv.padding
        if source.stack > 1:
            weight, strides, pads = _for_stacked(weight, source.stack), (1, 1), (1, 1, 0, 0)
            bias = np.resize(bias, len(weight))
        scale = np.maximum(np.abs(weight).max(axis=(1, 2, 3)) / TOP_WEIGHT, 1e-6, dtype=np.float32)
        name = self.target.add(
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
        coding = _parameters(coded.step, coded.zero)
        return str(self.target.add("DequantizeLinear", coded.name, *coding))


def _for_stacked(weight: Floats, stack: int) -> Floats:
    """A 3 x 3 kernel of stride 2, as a 2 x 2 one that makes the same sums from stacked pixels."""
    outputs, inputs = weight.shape[:2]
    spread = np.zeros((stack // 2, stack // 2, outputs, inputs, 2 * stack, 2 * stack), np.float32)
    for row, column in np.ndindex(spread.shape[:2]):
        spread[row, column, ..., stack + 2 * row - 1 :, stack + 2 * column - 1 :][..., :3, :3] = (
            weight
        )
    # The image is stacked by band and then by pixel, and a layer's output the other way round.
    order = (1, 3, 5) if stack == 4 else (3, 5, 1)
    taps = spread.reshape(-1, inputs, 2, stack, 2, stack).transpose(0, *order, 2, 4)
    return taps.reshape(len(taps), -1, 2, 2)


def _coding(value: Tensor) -> tuple[float, int]:
    """The step and zero that cover all but the rarest values."""
    low, high = np.percentile(value.flatten()[::7].numpy(), [0.003, 99.997]).tolist()
    low, high = min(low, 0), max(high, 1e-3)
    step = (high - low) / 255
    return step, round(-low / step)


def _parameters(step: float, zero: int) -> tuple[np.float32, np.uint8]:
    return np.float32(step), np.uint8(zero)
