"""The shape model's architecture."""

from torch import Tensor, nn
from torch.nn import functional

from tiledroads.kernels import contrast

REACH = 124
"""The receptive field's radius in input pixels."""


class Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(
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
        self.down4 = nn.Sequential(Block(3, 16, stride=2), Block(16, 32, stride=2), Block(32, 32))
        self.down8 = nn.Sequential(Block(32, 64, stride=2), Block(64, 64))
        self.down16 = Block(64, 128, stride=2)
        self.context = nn.ModuleList([Block(128, 128, dilation=step) for step in (1, 2, 1)])
        self.narrow16, self.up8 = nn.Conv2d(128, 64, 1), Block(64, 64)
        self.narrow8, self.up4 = nn.Conv2d(64, 32, 1), Block(32, 32)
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
