"""The detector's architecture, and what it is asked to get right."""

from torch import Tensor, nn
from torch.nn import functional

from tiledroads.kernels import contrast
from tiledroads.kernels.detector import PLANES
from tiledroads.training.network import Block


class DetectorNet(nn.Module):
    """A U-Net from normalised RGB to one box for each cell of 4 pixels. It sees 67 pixels far."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(Block(3, 16, stride=2), Block(16, 48, stride=2), Block(48, 48))
        self.middle = nn.Sequential(Block(48, 80, stride=2), Block(80, 80))
        self.coarse = nn.Sequential(Block(80, 96, stride=2), Block(96, 96), nn.Conv2d(96, 80, 1))
        self.up8 = nn.Sequential(Block(80, 80), nn.Conv2d(80, 48, 1))
        self.up4 = Block(48, 48)
        self.head = nn.Conv2d(48, PLANES, 1)
        assert self.head.bias is not None
        self.head.bias.data[0] = -4  # Vehicles are rare.

    def forward(self, image: Tensor) -> Tensor:
        at4 = self.fine((image.float() - contrast.NEUTRAL) * (1 / contrast.LEVELS_PER_SIGMA))
        at8 = self.middle(at4)
        at8 = at8 + functional.interpolate(self.coarse(at8), scale_factor=2.0)
        at4 = at4 + functional.interpolate(self.up8(at8), scale_factor=2.0)
        output: Tensor = self.head(self.up4(at4))
        return output

    def hidden_kernels(self) -> list[Tensor]:
        return [p for p in self.parameters() if p.ndim == 4 and p is not self.head.weight]


def losses(output: Tensor, heat: Tensor, codes: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Of the middles, by cross-entropy that spares the easy cells; and of the boxes there."""
    logit, total = output[:, 0], heat.sum() + 20
    entropy = functional.binary_cross_entropy_with_logits(logit, heat, reduction="none")
    middles = (entropy * (logit.sigmoid() - heat).abs() * known).sum() / total
    errors = functional.smooth_l1_loss(output[:, 1:], codes, reduction="none", beta=0.2)
    shares = errors.new_tensor([0.12, 0.12, 0.3, 0.2, 0.06, 0.06])[:, None, None]
    return middles, ((errors * shares).sum(dim=1) * heat).sum() / total
