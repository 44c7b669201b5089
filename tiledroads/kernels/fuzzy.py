"""Fuzzy c-means (FCM) of colours."""

import warnings

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bytes, Floats

_BITS = 6
_DROPPED = 8 - _BITS


def fit_centres(colours: Floats, clusters: int, fuzziness: float, seed: int) -> Floats:
    """FCM centres of (pixel, band) colours, started from C-means, from dark to bright.

    There are fewer than `clusters` where the sample has fewer distinct colours.
    """
    import skfuzzy  # Slow to import, and most runs fit no clusters.
    from scipy.cluster.vq import kmeans2

    centres = np.unique(colours, axis=0)
    if len(centres) > clusters:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # FCM refills a cluster that fell empty.
            hard = kmeans2(colours, clusters, minit="++", rng=seed)[0]
        start = membership(colours, hard, fuzziness)
        centres = skfuzzy.cmeans(colours.T, clusters, fuzziness, 0.05, 40, init=start)[0]
    return np.asarray(centres[np.argsort(centres.sum(axis=1), kind="stable")])


def membership(colours: Floats, centres: Floats, fuzziness: float) -> Floats:
    """The (cluster, pixel) memberships of (pixel, band) colours. Each pixel's sum to 1."""
    squared = np.zeros((len(centres), len(colours)), colours.dtype)
    for band, centre in zip(colours.T, centres.T.astype(colours.dtype), strict=True):
        squared += (band - centre[:, None]) ** 2
    np.maximum(squared, 1e-20, out=squared)
    closeness = (squared.min(axis=0) / squared) ** (1 / (fuzziness - 1))
    return np.asarray(closeness / closeness.sum(axis=0))


def membership_table(centres: Floats, fuzziness: float, weights: Floats) -> Bytes:
    """The weighted sum of memberships, from 0 to 255, of every colour at 6 bits a band.

    A look-up costs the same for any number of clusters, and gives the same on every CPU.
    """
    total = (weights[:, None] * membership(table_colours(), centres, fuzziness)).sum(axis=0)
    return np.asarray(np.rint(255 * total), np.uint8)


def table_colours() -> Floats:
    """The (colour, band) colours that a `membership_table` has an entry for, in its order."""
    levels = np.arange(2**_BITS, dtype=np.float32) * 2**_DROPPED + (2**_DROPPED - 1) / 2
    return np.stack(np.meshgrid(levels, levels, levels, indexing="ij")).reshape(3, -1).T


def look_up(table: Bytes, image: Bytes) -> Bytes:
    """The table's value for each pixel of a (band, row, column) image."""
    result = np.empty(image.shape[1:], np.uint8)
    for row in range(0, len(result), 64):  # Strips keep the indices in the CPU's cache.
        red, green, blue = image[:, row : row + 64] >> _DROPPED
        index = (red.astype(np.int32) << _BITS | green) << _BITS | blue
        table.take(index, out=result[row : row + 64], mode="clip")
    return result


def halve(image: Bytes) -> Bytes:
    """The mean colour of each 2 x 2 pixels."""
    return np.stack(
        [cv2.resize(band, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for band in image]
    )
