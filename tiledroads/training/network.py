"""The shape model's architecture, and its way to ONNX and back."""

import copy
import io
import warnings

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from tiledroads.errors import InputError
from tiledroads.kernels import contrast
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import FORMAT, METADATA_PREFIX

REACH = 124
"""The receptive field's radius in input pixels."""


def _block(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class ShapeNet(nn.Module):
    """A U-Net from normalised RGB at 1 m to road logits at 2 m.

    Nearly all the work is done at 4 m and coarser, where a parameter costs least to run.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down4 = nn.Sequential(
            _block(3, 16, stride=2), _block(16, 32, stride=2), _block(32, 32)
        )
        self.down8 = nn.Sequential(_block(32, 64, stride=2), _block(64, 64))
        self.down16 = _block(64, 128, stride=2)
        self.context = nn.ModuleList([_block(128, 128, dilation=step) for step in (1, 2, 1)])
        self.narrow16, self.up8 = nn.Conv2d(128, 64, 1), _block(64, 64)
        self.narrow8, self.up4 = nn.Conv2d(64, 32, 1), _block(32, 32)
        self.head = nn.Conv2d(32, 4, 3, padding=1)
        self.heading = nn.Conv2d(32, 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.with_heading(image)[0]

    def with_heading(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the roads' direction at 4 m."""
        at4 = self.down4((image.float() - contrast.NEUTRAL) * (1 / contrast.LEVELS_PER_SIGMA))
        at8 = self.down8(at4)
        at16 = self.down16(at8)
        for block in self.context:
            at16 = at16 + block(at16)
        at8 = self.up8(at8 + functional.interpolate(self.narrow16(at16), scale_factor=2.0))
        at4 = self.up4(at4 + functional.interpolate(self.narrow8(at8), scale_factor=2.0))
        return functional.pixel_shuffle(self.head(at4), 2), self.heading(at4)

    def hidden_kernels(self) -> list[Tensor]:
        outputs = {self.head.weight, self.heading.weight}
        return [p for p in self.parameters() if p.ndim == 4 and p not in outputs]


def to_onnx(network: ShapeNet, resolution: float) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor writes source paths into the file.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            copy.deepcopy(network).eval(),
            (torch.zeros(1, 3, 64, 64, dtype=torch.uint8),),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["logit"],
            dynamic_axes={"image": {2: "rows", 3: "columns"}, "logit": {2: "r", 3: "c"}},
            opset_version=17,
            dynamo=False,
            do_constant_folding=False,  # Keeps the batch norms apart, for further training.
        )
    model = onnx.load_from_string(buffer.getvalue())
    declared = {"format": FORMAT, "bands": "rgb", "scaling": "local", "output": "logit"}
    declared |= {"resolution": resolution, "halo": REACH}
    onnx.helper.set_model_props(model, {METADATA_PREFIX + k: str(v) for k, v in declared.items()})
    return bytes(model.SerializeToString())


def from_onnx(model: ShapeModel) -> ShapeNet:
    """A network to go on training. Its heading is not in the file, and starts from nothing."""
    network = ShapeNet()
    nn.init.zeros_(network.heading.weight)
    stored = {}
    if isinstance(model.runner, OnnxRunner):
        for tensor in onnx.load_from_string(model.runner.onnx).graph.initializer:
            stored[tensor.name] = torch.tensor(onnx.numpy_helper.to_array(tensor))
    for name, tensor in network.state_dict().items():
        if name in stored and stored[name].shape == tensor.shape:
            tensor.copy_(stored[name])
        elif not name.startswith("heading") and not name.endswith("num_batches_tracked"):
            raise InputError(
                f"{model.name} is of another make. Only the shipped model, and those that "
                "`tiledroads train` wrote, can be trained further."
            )
    return network
