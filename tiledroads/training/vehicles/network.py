"""The architectures of the detector and its teacher, and what they are asked to get right."""

import copy
from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional

from tiledroads.kernels import contrast
from tiledroads.kernels.detector import PLANES
from tiledroads.training.network import Block
from tiledroads.training.transformer import SIDE, WIDTH, Transformer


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
        at4 = self.fine(_centred(image))
        return self.decode(at4, self.middle(at4))

    def decode(self, at4: Tensor, at8: Tensor) -> Tensor:
        """From the features of cells of 4 and 8 pixels to the output."""
        at8 = at8 + functional.interpolate(self.coarse(at8), scale_factor=2.0)
        at4 = at4 + functional.interpolate(self.up8(at8), scale_factor=2.0)
        output: Tensor = self.head(self.up4(at4))
        return output

    def hidden_kernels(self) -> list[Tensor]:
        return [p for p in self.parameters() if p.ndim == 4 and p is not self.head.weight]


class Teacher(nn.Module):
    """The detector, helped by DINOv2's features. It is slow, and only labels pictures.

    It takes windows of 128 pixels, and at first says what `start` says.
    """

    def __init__(self, start: DetectorNet, backbone: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.detector = copy.deepcopy(start)
        self.transformer = Transformer((4, 7, 10)).pretrained(backbone)
        self.mix = Block(3 * WIDTH, 256)
        self.to8, self.to4 = nn.Conv2d(256, 80, 1), nn.Conv2d(256, 4 * 48, 1)
        for parameter in (*self.to8.parameters(), *self.to4.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> Tensor:
        image = _centred(image)
        features = self.mix(self.transformer(image).unflatten(1, (SIDE, SIDE)).permute(0, 3, 1, 2))
        at4 = self.detector.fine(image) + functional.pixel_shuffle(self.to4(features), 2)
        return self.detector.decode(at4, self.detector.middle(at4) + self.to8(features))

    def hidden_kernels(self) -> list[Tensor]:
        return [*self.detector.hidden_kernels(), next(self.mix.parameters())]


def _centred(image: Tensor) -> Tensor:
    return (image.float() - contrast.NEUTRAL) * (1 / contrast.LEVELS_PER_SIGMA)


def losses(output: Tensor, heat: Tensor, codes: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Of the middles, by cross-entropy that spares the easy cells; and of the boxes there."""
    logit, total = output[:, 0], heat.sum() + 20
    entropy = functional.binary_cross_entropy_with_logits(logit, heat, reduction="none")
    middles = (entropy * (logit.sigmoid() - heat).abs() * known).sum() / total
    errors = functional.smooth_l1_loss(output[:, 1:], codes, reduction="none", beta=0.2)
    shares = errors.new_tensor([0.12, 0.12, 0.3, 0.2, 0.06, 0.06])[:, None, None]
    return middles, ((errors * shares).sum(dim=1) * heat).sum() / total
