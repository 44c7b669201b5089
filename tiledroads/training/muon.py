"""Muon (Jordan et al. 2024): momentum whose step is orthogonalised.

PyTorch's own takes no convolution kernels, and always works in bfloat16, which is slow on AVX2.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02


class Muon:
    """Steps convolution kernels, each seen as an (output, everything else) matrix."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        self._velocities = [(kernel, torch.zeros_like(kernel)) for kernel in kernels]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for kernel, velocity in self._velocities:
            assert kernel.grad is not None
            velocity.lerp_(kernel.grad, 1 - _MOMENTUM)
            direction = _orthogonalise(kernel.grad.lerp(velocity, _MOMENTUM).flatten(1))
            kernel.mul_(1 - rate * _WEIGHT_DECAY).sub_(direction.view(kernel.shape), alpha=rate)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by a quintic Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
