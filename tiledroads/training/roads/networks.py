"""The two road models. Both take locally normalised RGB at 1 m, and give the same planes at 4 m."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tiledroads.kernels import contrast
from tiledroads.training.network import Block
from tiledroads.training.transformer import SIDE, WIDTH, WINDOW, Transformer

REACH = 124
"""How far the convolutions look, in pixels. The transformer adds the rest of their windows."""
PLANES = 12
"""Logits: four of the centreline and four of the surface, which are 2 m pixels; then one each of
a bridge's deck, the road on that deck, motorway and unpaved."""


class RoadNet(nn.Module):
    """What training needs of either model."""

    head: nn.Conv2d
    heading: nn.Conv2d

    def features(self, image: Tensor) -> Tensor:
        """At 4 m, from colours of mean 0 and spread 1."""
        raise NotImplementedError

    def forward(self, image: Tensor) -> Tensor:
        planes: Tensor = self.head(self.features(standardised(image)))
        return planes

    def with_heading(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The planes, and the roads' direction, which only training asks for."""
        features = self.features(standardised(image))
        return self.head(features), self.heading(features)

    def raise_roads(self, logits: float) -> None:
        """Make the centreline more likely everywhere, or less if `logits` is negative."""
        assert self.head.bias is not None
        self.head.bias.data[:4] += logits

    def hidden_kernels(self) -> list[Tensor]:
        blocks = [module for module in self.modules() if isinstance(module, Block)]
        return [block.get_parameter("0.weight") for block in blocks]

    def pretrained_groups(self) -> list[tuple[list[Tensor], float]]:
        """Parameters that must change slowly, with their learning rates."""
        return []


def standardised(image: Tensor) -> Tensor:
    return (image.float() - contrast.NEUTRAL) * (1 / contrast.LEVELS_PER_SIGMA)


class FastNet(RoadNet):
    """A small U-Net. Nearly all its work is at 4 m and coarser, where a parameter costs least."""

    def __init__(self) -> None:
        super().__init__()
        self.down4 = nn.Sequential(Block(3, 16, stride=2), Block(16, 32, stride=2), Block(32, 32))
        self.down8 = nn.Sequential(Block(32, 64, stride=2), Block(64, 64))
        self.down16 = Block(64, 128, stride=2)
        self.context = nn.ModuleList([Block(128, 128, dilation=step) for step in (1, 2, 1)])
        self.narrow16, self.up8 = nn.Conv2d(128, 64, 1), Block(64, 64)
        self.narrow8, self.up4 = nn.Conv2d(64, 32, 1), Block(32, 32)
        self.head = nn.Conv2d(32, PLANES, 3, padding=1)
        self.heading = nn.Conv2d(32, 2, 1)

    def features(self, image: Tensor) -> Tensor:
        at4 = self.down4(image)
        return _decoded(self, at4, self.down8(at4))


class BestNet(RoadNet):
    """A pretrained transformer on windows of 128 m, under a U-Net that joins them up.

    Only a thin branch sees the pixels themselves, to place the lines. So what is a road is left
    to the pretrained features, which hold in places that the training sets do not show.
    """

    def __init__(self, backbone_rate: float = 5e-5) -> None:
        super().__init__()
        self.backbone_rate = backbone_rate
        self.backbone = Transformer(taps=(3, 6, 9))
        self.project = nn.Linear(3 * WIDTH, 128)
        self.down4 = nn.Sequential(Block(3, 16, stride=2), Block(16, 48, stride=2))
        self.down8 = Block(128, 128)
        self.down16 = Block(128, 192, stride=2)
        self.context = nn.ModuleList([Block(192, 192, dilation=step) for step in (1, 2, 1)])
        self.narrow16, self.up8 = nn.Conv2d(192, 128, 1), Block(128, 128)
        self.narrow8, self.up4 = nn.Conv2d(128, 48, 1), nn.Sequential(Block(48, 64), Block(64, 48))
        self.head = nn.Conv2d(48, PLANES, 3, padding=1)
        self.heading = nn.Conv2d(48, 2, 1)
        self.partner: FastNet | None = None

    def joined_with(self, partner: FastNet, share: float) -> None:
        """From now on give a weighted mean of this model's logits and the partner's.

        The two err in different places: the partner knows the training regions in finer detail.
        """
        for network, weight in ((self, 1 - share), (partner, share)):
            for parameter in network.head.parameters():
                parameter.data *= weight
        self.partner = partner

    def forward(self, image: Tensor) -> Tensor:
        return self.plus_partner(super().forward(image), image)

    def with_heading(self, image: Tensor) -> tuple[Tensor, Tensor]:
        planes, heading = super().with_heading(image)
        return self.plus_partner(planes, image), heading

    def plus_partner(self, planes: Tensor, image: Tensor) -> Tensor:
        return planes if self.partner is None else planes + self.partner(image)

    def features(self, image: Tensor) -> Tensor:
        return self.decode(image, self.tokens(image))

    def tokens(self, image: Tensor) -> Tensor:
        """The transformer's features, at 8 m."""
        rows, columns = image.shape[2] // WINDOW, image.shape[3] // WINDOW
        windows = image.reshape(-1, 3, rows, WINDOW, columns, WINDOW).permute(0, 2, 4, 1, 3, 5)
        windows = windows.flatten(0, 2)
        # A window of no-data has no features, which spares the transformer round small scenes.
        shows_something = (windows != 0).flatten(1).any(dim=1)[:, None, None]
        tokens = self.project(self.backbone(windows)) * shows_something
        grid = tokens.view(-1, rows, columns, SIDE, SIDE, tokens.shape[2]).permute(0, 1, 3, 2, 4, 5)
        tokens = grid.reshape(len(image), rows * SIDE, columns * SIDE, -1)
        return torch.permute(tokens, (0, 3, 1, 2))

    def decode(self, image: Tensor, tokens: Tensor) -> Tensor:
        return _decoded(self, self.down4(image), self.down8(tokens))

    def pretrained_groups(self) -> list[tuple[list[Tensor], float]]:
        """Early layers know what holds everywhere, and change the least."""
        layers = self.backbone.layers
        first = [*self.backbone.embed.parameters(), self.backbone.summary, self.backbone.places]
        groups = [first, *(list(layer.parameters()) for layer in layers)]
        return [
            (list(group), self.backbone_rate * 0.8 ** (len(layers) - depth))
            for depth, group in enumerate(groups)
        ]


def _decoded(net: FastNet | BestNet, at4: Tensor, at8: Tensor) -> Tensor:
    """Down to 16 m for context, and back up through the features at 8 and 4 m."""
    at16 = net.down16(at8)
    for block in net.context:
        at16 = at16 + block(at16)
    at8 = net.up8(at8 + functional.interpolate(net.narrow16(at16), scale_factor=2.0))
    features: Tensor = net.up4(at4 + functional.interpolate(net.narrow8(at8), scale_factor=2.0))
    return features
