"""A fuzzy c-partition of colour, whose centres a genetic algorithm fits (Li 2008)."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from tiledroads.kernels.arrays import Bytes, Floats, Ints, sum_by

K1, K2 = 0.0001, 0.2
POPULATION = 48
_ELITE = 2
_FITNESS_BITS, _START_BITS = 5, 3
_MUTATION_LEVELS = 24


class Histogram(NamedTuple):
    """A colour histogram, without its empty bins."""

    colours: Floats
    """(bin, band): the mean colour of each bin's pixels."""
    counts: Floats

    @classmethod
    def of(cls, pixels: Bytes | Floats) -> Self:
        """Of (pixel, band) colours from 0 to 255."""
        bins = np.unique(_bin_of(pixels, _FITNESS_BITS), return_inverse=True)[1]
        counts = np.bincount(bins).astype(float)
        return cls(sum_by(bins, pixels, len(counts)) / counts[:, None], counts)


def memberships(colours: Floats, centres: Floats) -> Floats:
    """(cluster, colour) similarities, exp(-k1 distance) cos(k2 angle), scaled to sum to 1."""
    lengths = np.outer(np.linalg.norm(centres, axis=1), np.linalg.norm(colours, axis=1))
    cosine = np.divide(centres @ colours.T, lengths, out=np.ones_like(lengths), where=lengths > 0)
    distance = np.sqrt(_squared_distances(centres, colours))
    similarity = np.exp(-K1 * distance) * np.cos(K2 * np.arccos(cosine.clip(-1, 1)))
    return np.asarray(similarity / similarity.sum(axis=0))


def objective(histogram: Histogram, centres: Floats) -> Floats:
    """The fuzzy c-means objective per pixel, at fuzziness 2, for (..., cluster, band) centres.

    The similarities all lie between 0.91 and 1, too close together to serve as the fitness.
    """
    closeness = 1 / (_squared_distances(centres, histogram.colours) + 1e-9)
    return np.asarray((1 / closeness.sum(axis=-2)) @ histogram.counts / histogram.counts.sum())


def evolve(
    histogram: Histogram,
    clusters: int,
    *,
    generations: int = 50,
    crossover: float = 0.2,
    mutation: float = 0.2,
    seed: int = 0,
) -> Floats:
    """The fittest (cluster, band) centres, from dark to bright."""
    rng = np.random.default_rng(seed)
    population = first_population(histogram, clusters, rng)
    for generation in range(generations):
        ranked = _from_dark(population[np.argsort(objective(histogram, population), kind="stable")])
        # Tournaments of three, in which the least rank wins.
        children = ranked[rng.integers(POPULATION, size=(3, POPULATION - _ELITE)).min(axis=0)]
        _cross(children, crossover, rng)
        mutates = rng.random((len(children), clusters, 1)) < mutation
        # Mostly along the grey axis, where colours lie, and by less as the search settles.
        steps = rng.standard_cauchy(mutates.shape) + rng.normal(0, 0.4, children.shape)
        children += mutates * steps * _MUTATION_LEVELS * (1 - generation / generations) ** 2
        population = np.concatenate([ranked[:_ELITE], children.clip(0, 255)])
    return np.asarray(_from_dark(population)[objective(histogram, population).argmin()])


def first_population(histogram: Histogram, clusters: int, rng: Generator) -> Floats:
    """Each member has one colour from each of the highest bins of a coarse histogram."""
    bins = _bin_of(histogram.colours, _START_BITS)
    heights = np.bincount(bins, histogram.counts)
    highest = np.argsort(-heights, kind="stable")[: np.count_nonzero(heights)]
    chances = [histogram.counts * (bins == at) / heights[at] for at in np.resize(highest, clusters)]
    return np.stack([rng.choice(histogram.colours, POPULATION, p=p) for p in chances], axis=1)


def _cross(children: Floats, chance: float, rng: Generator) -> None:
    """Pairs swap their centres from one point on."""
    first, second = children[::2], children[1::2]
    pairs, clusters = first.shape[:2]
    swapped = np.arange(clusters) >= rng.integers(1, clusters, (pairs, 1))
    swapped &= rng.random((pairs, 1)) < chance
    first[swapped], second[swapped] = second[swapped], first[swapped]


def _from_dark(population: Floats) -> Floats:
    order = np.argsort(population.sum(axis=2), axis=1, kind="stable")
    return np.take_along_axis(population, order[..., None], axis=1)


def _squared_distances(centres: Floats, colours: Floats) -> Floats:
    lengths = (centres**2).sum(axis=-1)[..., None] + (colours**2).sum(axis=1)
    return np.asarray(np.maximum(lengths - 2 * centres @ colours.T, 0))


def _bin_of(colours: Bytes | Floats, bits: int) -> Ints:
    return np.asarray((colours.astype(np.int64) >> (8 - bits)) @ (1 << bits * np.arange(3)))
