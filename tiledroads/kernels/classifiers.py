"""Supervised classifiers of feature vectors. Features are (feature, sample) arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints

RIDGE = 1e-3
"""Of a feature's overall variance, added to each class's, so that a flat class has a density."""
BOX_DEVIATIONS = 2.5
_OUTSIDE = 1000
_CACHED_VALUES = 400_000
_LANES = 384
"""Every product of matrices is a multiple of this wide, so each pixel is rounded alike."""


@dataclass(frozen=True)
class Classifier:
    """Each subclass scores a pixel by a quadratic in its standardised features."""

    centre: Floats
    gain: Floats
    weights: Floats
    """(subclass, term), for the terms 1, x, and the upper triangle of x x'."""
    owners: Ints
    """The class of each subclass, from 0."""
    boxes: Floats | None = None
    """(subclass, low or high, feature). A subclass whose box holds a pixel beats all others."""

    @classmethod
    def fit(
        cls,
        features: Floats,
        subclasses: Ints,
        owners: Ints,
        priors: Floats,
        kind: str = "maximum-likelihood",
        *,
        pooling: float = 0,
        ridge: float = RIDGE,
    ) -> Self:
        """`pooling` is the share of the common covariance in each subclass's."""
        centre, gain = standardisation(features)
        standard = (features - centre[:, None]) * gain[:, None]
        means, covariances = moments(standard, subclasses, len(owners))
        identity, common = np.eye(len(centre)), covariances.mean(axis=0)
        variances = np.diagonal(covariances, axis1=1, axis2=2) + ridge
        if kind == "maximum-likelihood":
            covariances = (1 - pooling) * covariances + pooling * common + ridge * identity
        else:
            covariances, priors = 0 * covariances + variances.mean() * identity, 0 * priors + 1
        precisions = np.linalg.inv(covariances)
        linear = np.einsum("sij,sj->si", precisions, means)
        spread = np.linalg.slogdet(covariances)[1]
        constant = np.log(priors) - (spread + (linear * means).sum(axis=1)) / 2
        quadratic = (precisions * (identity / 2 - 1))[:, *np.triu_indices(len(centre))]
        weights = np.column_stack([constant, linear, quadratic]).astype(np.float32)
        fitted = cls(centre.astype(np.float32), gain.astype(np.float32), weights, owners)
        if kind != "parallelepiped":
            return fitted
        half = BOX_DEVIATIONS * np.sqrt(variances)
        return replace(fitted, boxes=np.stack([means - half, means + half], 1).astype(np.float32))

    def probabilities(self, features: Floats) -> Bytes:
        """(class, sample), out of 255. Subclasses are merged by adding theirs."""
        count, total = features.shape
        width = max(_CACHED_VALUES // self.weights.shape[1] // _LANES, 4) * _LANES
        terms = np.ones((self.weights.shape[1], width), np.float32)
        standard = terms[1 : count + 1]
        merging = (self.owners == np.arange(self.owners.max() + 1)[:, None]).astype(np.float32)
        result = np.empty((len(merging), total), np.uint8)
        for start in range(0, total, width):
            part = features[:, start : start + width]
            used = standard[:, : part.shape[1]]
            np.subtract(part, self.centre[:, None], out=used)
            used *= self.gain[:, None]
            row = count + 1
            for first in range(count):
                np.multiply(standard[first], standard[first:], terms[row : row + count - first])
                row += count - first
            scores = self.weights @ terms
            for score, (low, high) in zip(
                scores, () if self.boxes is None else self.boxes, strict=False
            ):
                score[((standard < low[:, None]) | (standard > high[:, None])).any(0)] -= _OUTSIDE
            scores -= scores.max(axis=0)
            scores.clip(-30, 0, out=scores)  # Denormal numbers are slow.
            shares = merging @ np.exp(scores, out=scores)
            shares *= 255 / shares.sum(axis=0)
            result[:, start : start + width] = np.rint(shares, out=shares)[:, : part.shape[1]]
        return result


def standardisation(features: Floats) -> tuple[Floats, Floats]:
    """The centre and gain of each feature. A constant one has no gain, and so no say."""
    varies = np.ptp(features, axis=1) > 0
    deviation = np.where(varies, features.std(axis=1, dtype=float), np.inf)
    return features.mean(axis=1, dtype=float), 1 / deviation


def moments(features: Floats, groups: Ints, count: int) -> tuple[Floats, Floats]:
    """The mean and the covariance of each group."""
    members = [features[:, groups == group] for group in range(count)]
    covariances = [np.atleast_2d(np.cov(member, bias=True)) for member in members]
    return np.array([member.mean(axis=1) for member in members]), np.array(covariances)


def discriminants(features: Floats, classes: Ints, most: int) -> Floats:
    """(direction, feature): where the classes differ most, in mean or in spread."""
    centre, gain = standardisation(features)
    standard = (features - centre[:, None]) * gain[:, None]
    means, covariances = moments(standard, classes, int(classes.max()) + 1)
    covariances += 1e-4 * np.eye(len(gain))
    whiten = np.linalg.inv(np.linalg.cholesky(covariances.mean(axis=0)))
    means = (means - means.mean(axis=0)) @ whiten.T
    sizes, axes = np.linalg.eigh(whiten @ covariances @ whiten.T)
    scatter = means.T @ means + np.einsum("kia,ka,kja->ij", axes, np.log(sizes) ** 2 / 4, axes)
    return np.asarray(np.linalg.eigh(scatter)[1][:, ::-1][:, :most].T @ whiten * gain)


def principal_axes(features: Floats, most: int) -> Floats:
    """(direction, feature): where the features vary most."""
    return np.asarray(np.linalg.eigh(np.cov(features))[1][:, ::-1][:, :most].T)


def linear_discriminant(features: Floats, classes: Ints, count: int) -> tuple[Floats, Floats]:
    """The (class, feature) weights and the offsets that give each class's log-likelihood.

    The classes are Gaussians with one covariance, which suits many features and few samples.
    """
    means = np.array([features[:, classes == at].mean(axis=1, dtype=float) for at in range(count)])
    covariance = np.cov(features - means.T.astype(features.dtype)[:, classes])
    covariance += (0.01 * covariance.diagonal().mean() + 1e-9) * np.eye(len(features))
    weights = np.linalg.solve(covariance, means.T).T
    return weights, -(weights * means).sum(axis=1) / 2


def inliers(features: Floats, classes: Ints, share: float) -> Bools:
    """All but those samples, up to `share` of each class, that look most like another class.

    The worst go first, in rounds, since wrong labels widen the class that should expose them.
    """
    count, kept = int(classes.max()) + 1, np.ones(len(classes), bool)
    for step in (1, 2, 3, 4) if share else ():
        equal = np.ones(count)
        model = Classifier.fit(
            features[:, kept], classes[kept], np.arange(count), equal, pooling=0.3
        )
        own = model.probabilities(features)[classes, np.arange(len(classes))]
        kept[:] = True
        for members in (np.flatnonzero(classes == index) for index in range(count)):
            worst = members[np.argsort(own[members], kind="stable")]
            worst = worst[: int(len(members) * share * step / 4)]
            kept[worst[own[worst] < 0.05 * 255]] = False
    return kept
