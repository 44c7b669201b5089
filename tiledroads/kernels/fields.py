"""Markov random fields of texture: Gaussian, and auto-binomial (Besag 1974; Cross and Jain 1983).

A pixel depends on `neighbour_sums`: a constant, and the sum of each pair of opposite neighbours.
A field's parameters weigh those.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.windows import fixed_point, shifted

_ANNEALING_STEPS = 20
_MOST_COUPLING = 4.0


def offsets(order: int) -> list[tuple[int, int]]:
    """One of each pair of neighbours at the `order` nearest distances."""
    half = [(r, c) for r in range(4) for c in range(-3, 4) if (r, c) > (0, 0)]
    distances = sorted({r * r + c * c for r, c in half})[:order]
    return [(r, c) for distance in distances for r, c in half if r * r + c * c == distance]


def radius(order: int) -> int:
    return int(np.abs(offsets(order)).max())


def neighbour_sums(plane: NDArray[Any], order: int, step: int = 1) -> Floats:
    """(term, row, column). The plane wraps round."""
    margin = radius(order) * step
    padded = np.pad(plane.astype(np.float32), margin, "wrap")
    sums = np.ones((len(offsets(order)) + 1, *plane.shape), np.float32)
    for target, (down, right) in zip(sums[1:], np.multiply(offsets(order), step), strict=True):
        np.add(shifted(padded, margin, down, right), shifted(padded, margin, -down, -right), target)
    return sums


def fit_gaussian(values: Floats, sums: Floats) -> tuple[Floats, float]:
    """Conditional least squares: the parameters, and the conditional variance."""
    parameters = np.linalg.lstsq(sums.T.astype(float), values, rcond=1e-7)[0]
    return parameters, float(np.mean((values - parameters @ sums) ** 2))


def fit_binomial(values: Floats, sums: Floats, levels: int, seed: int = 0) -> Floats:
    """Maximum pseudo-likelihood, by simulated annealing and a last descent."""
    from scipy.optimize import dual_annealing
    from scipy.special import expit

    trials, centre = levels - 1, np.append(0, sums[1:].mean(axis=1, dtype=float))
    terms = sums - centre[:, None]  # Otherwise the constant and the rest are all but one.
    observed = terms @ values / len(values)

    def cost(parameters: Floats) -> float:
        logits = parameters @ terms
        return float(trials * _softplus(logits).mean() - parameters @ observed)

    def slope(parameters: Floats) -> Floats:
        return np.asarray(trials * terms @ expit(parameters @ terms) / len(values) - observed)

    bounds = [(-_MOST_COUPLING, _MOST_COUPLING)] * len(terms)
    descent = {"method": "L-BFGS-B", "jac": slope, "bounds": bounds}
    best = dual_annealing(
        cost, bounds, maxiter=_ANNEALING_STEPS, minimizer_kwargs=descent, rng=seed, x0=0 * centre
    ).x
    return np.append(best[0] - best @ centre, best[1:])


def gaussian_misfits(plane: Bytes, sums: Floats, fields: Floats) -> Iterator[Floats]:
    """What each field fails to predict."""
    for parameters in fixed_point(fields):
        yield np.asarray(plane - np.tensordot(parameters, sums, 1), np.float32)


def binomial_misfits(plane: Bytes, sums: Floats, fields: Floats, levels: int) -> Iterator[Floats]:
    """The deviance of each pixel's level under each field."""
    trials, values = levels - 1, plane.astype(np.float32)
    shares = np.arange(levels) / trials
    entropy = shares * np.log(np.maximum(shares, 1e-9))
    best = (trials * (entropy + entropy[::-1])).astype(np.float32)[plane]
    for parameters in fixed_point(fields):
        logits = np.tensordot(parameters, sums, 1)
        yield fixed_point(trials * _softplus(logits) - values * logits + best)


def sample_gaussian(
    couplings: Floats, order: int, shape: tuple[int, int], rng: np.random.Generator
) -> Floats:
    """An exact sample on a torus, of mean 0 and conditional variance 1."""
    impulse = np.zeros(shape)
    impulse[0, 0] = 1
    kernel = impulse - np.tensordot(couplings, neighbour_sums(impulse, order)[1:], 1)
    if (spectrum := np.fft.fft2(kernel).real).min() <= 0:
        raise ValueError("These couplings are too strong for a stationary field.")
    return np.fft.ifft2(np.fft.fft2(rng.normal(size=shape)) / np.sqrt(spectrum)).real


def sample_binomial(
    parameters: Floats,
    order: int,
    levels: int,
    shape: tuple[int, int],
    rng: np.random.Generator,
    sweeps: int = 30,
) -> Bytes:
    """Gibbs sampling on a torus, whose sides should be multiples of the radius plus one."""
    plane, step = rng.integers(levels, size=shape, dtype=np.uint8), radius(order) + 1
    for _, row, column in np.ndindex(sweeps, step, step):  # No two of these are neighbours.
        sums = neighbour_sums(plane, order)[:, row::step, column::step]
        chances = np.exp(-_softplus(-np.tensordot(parameters, sums, 1)))
        plane[row::step, column::step] = rng.binomial(levels - 1, chances)
    return plane


def _softplus(logits: Floats) -> Floats:
    return np.asarray(np.maximum(logits, 0) + np.log(1 + np.exp(-np.abs(logits).clip(0, 30))))
