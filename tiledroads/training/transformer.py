"""The first layers of DINOv2 (Oquab et al. 2024), run on square windows of an image."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH = 8
"""Pixels in the side of a token. DINOv2 has 14, so it sees the image enlarged."""
SIDE = 16
"""Tokens in the side of a window: as many as DINOv2 was trained on."""
WINDOW = SIDE * PATCH
WIDTH = 384
HEADS = 6
_SKIP_CHANCE = 0.1


class Layer(nn.Module):
    """Attention among the tokens of a window, and then a perceptron on each."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, 1e-6), nn.LayerNorm(WIDTH, 1e-6)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.gain1, self.gain2 = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.ones(WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = _attention(*heads).transpose(1, 2).flatten(2)
        tokens = torch.addcmul(tokens, self.mix(attended), self._or_skipped(self.gain1, tokens))
        widened = functional.gelu(self.widen(self.norm2(tokens)))
        return torch.addcmul(tokens, self.narrow(widened), self._or_skipped(self.gain2, tokens))

    def _or_skipped(self, gain: Tensor, tokens: Tensor) -> Tensor:
        """In training, some windows skip a step (stochastic depth)."""
        kept = functional.dropout(tokens.new_ones(len(tokens), 1, 1), _SKIP_CHANCE, self.training)
        return gain * kept


def _attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.is_cuda:
        return functional.scaled_dot_product_attention(query, key, value)
    with torch.autocast("cpu", enabled=False):  # On a CPU, this is twice as fast as the fused one.
        return torch.softmax(query * query.shape[3] ** -0.5 @ key.mT, dim=3) @ value


class Transformer(nn.Module):
    """From (window, 3, WINDOW, WINDOW) colours, of mean 0 and spread 1, to features of tokens."""

    def __init__(self, taps: tuple[int, ...]) -> None:
        """`taps` are the layers, from 1, whose outputs are joined as the features."""
        super().__init__()
        self.taps = taps
        self.embed = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.summary = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.places = nn.Parameter(torch.zeros(1, SIDE * SIDE, WIDTH))
        self.layers = nn.ModuleList([Layer() for _ in range(max(taps))])

    def forward(self, windows: Tensor) -> Tensor:
        """The result is (window, SIDE * SIDE, WIDTH * len(taps)), each tap standardised."""
        tokens = self.embed(windows).flatten(2).transpose(1, 2) + self.places
        tokens = torch.cat([self.summary.expand(len(tokens), -1, -1), tokens], dim=1)
        tapped = []
        for depth, layer in enumerate(self.layers, 1):
            tokens = layer(tokens)
            if depth in self.taps:
                tapped.append(functional.layer_norm(tokens[:, 1:], (WIDTH,)))
        return torch.cat(tapped, dim=2)

    def freeze(self, count: int) -> None:
        """Leave the first `count` layers out of training, which spares their gradients."""
        if count:
            for part in (self.embed, self.summary, self.places, self.layers[:count]):
                part.requires_grad_(False)

    def pretrained(self, weights: Mapping[str, Tensor]) -> Self:
        """Take the weights of facebook/dinov2-small, by the names that they have there."""
        weights = {name: tensor.float() for name, tensor in weights.items()}
        kernel = weights["embeddings.patch_embeddings.projection.weight"]
        pixels = torch.eye(PATCH * PATCH).view(-1, 1, PATCH, PATCH)
        enlarged = functional.interpolate(pixels, kernel.shape[2:], mode="bicubic")
        places = weights["embeddings.position_embeddings"]
        grid = places[:, 1:].unflatten(1, (37, 37)).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, (SIDE, SIDE), mode="bicubic")
        state = {
            "embed.weight": (kernel.flatten(2) @ enlarged.flatten(1).T).unflatten(2, (PATCH, -1)),
            "embed.bias": weights["embeddings.patch_embeddings.projection.bias"],
            "summary": weights["embeddings.cls_token"] + places[:, :1],
            "places": grid.flatten(2).transpose(1, 2),
        }
        parts = {
            "norm1": ["norm1"],
            "norm2": ["norm2"],
            "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
            "mix": ["attention.output.dense"],
            "widen": ["mlp.fc1"],
            "narrow": ["mlp.fc2"],
        }
        for index in range(len(self.layers)):
            ours, theirs = f"layers.{index}.", f"encoder.layer.{index}."
            for step in (1, 2):
                state[f"{ours}gain{step}"] = weights[f"{theirs}layer_scale{step}.lambda1"]
            for name, sources in parts.items():
                for kind in ("weight", "bias"):
                    tensors = [weights[f"{theirs}{source}.{kind}"] for source in sources]
                    state[f"{ours}{name}.{kind}"] = torch.cat(tensors)
        self.load_state_dict(state)
        return self
