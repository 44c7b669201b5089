"""Buildings, trees, low vegetation and ground, from heights and colour, with no labels."""

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Floats
from tiledroads.kernels.windows import fixed_point, shifted

NAMES = ("Building", "Tree", "Low vegetation", "Ground")

_LOW_M, _TREE_M, ROOF_M = 0.2, 1.5, 2.2
"""The least height of low vegetation that is known by its height alone, of a tree and of a roof."""
_ROUGH_M = 0.11
"""Roofs are smoother than this, and crowns rougher."""
_EARLY_SHARE = 0.2
_VOTE_STEPS = 3


def reach(step: int) -> int:
    """How many pixels away a pixel can change the result."""
    return (2 + 2 * _VOTE_STEPS) * step


def cover_probabilities(
    height: Floats, early_share: Floats | None, green: Floats | None, step: int
) -> Bytes:
    """(class, row, column) probabilities out of 255, for the classes in `NAMES`.

    What is tall is a roof if it is smooth, stops the laser and is not green, and else a tree. What
    is low is vegetation if it is green, or stands a little above the ground and is not grey.

    `height` is in metres above the ground. `early_share` is the share of laser echoes whose pulse
    went on. `green` runs from -1, for surely no plant, to 1. `step` is the pixels in half a metre.
    """
    is_tall = height > ROOF_M
    leafy = np.clip(np.log((_roughness(height, step) + 0.01) / _ROUGH_M), -1, 1)
    if early_share is not None:
        leafy += np.clip(early_share / _EARLY_SHARE - 0.5, -0.5, 0.5)
    if green is not None:
        leafy += 1.5 * green
    # The tall pixels nearby vote, so that a chimney is no tree, nor the top of a crown a roof.
    side = (2 * _VOTE_STEPS * step + 1,) * 2
    votes, voters = (
        _sums(_sums(plane, side), side) for plane in (fixed_point(leafy * is_tall), is_tall)
    )
    is_plant = _soft(8 * votes / np.maximum(voters, 1))
    colour = np.zeros_like(height) if green is None else green
    # Cars, walls and fences are as high as shrubs, and have no class of their own.
    is_shrub = _soft(6 * (colour + 0.5)) * (height > _LOW_M)
    building = is_tall * (1 - is_plant)
    tree = np.where(is_tall, is_plant, is_shrub * (height > _TREE_M))
    low = np.maximum(is_shrub, _soft(8 * (colour - 0.6))) * (height <= _TREE_M)
    shares = np.stack([building, tree, low, 1 - building - tree - low])
    return np.asarray(np.rint(255 * shares.clip(0, 1)), np.uint8)


def _roughness(height: Floats, step: int) -> Floats:
    """Metres by which the surface departs from a plane, in the smoothest patch that holds a pixel.

    So the edge and the ridge of a roof are as smooth as its faces.
    """
    padded = np.pad(height, step, "edge")
    bends = [
        np.abs(
            shifted(padded, step, down, right) + shifted(padded, step, -down, -right) - 2 * height
        )
        for down, right in ((0, step), (step, 0), (step, step), (step, -step))
    ]
    square = np.ones((2 * step + 1,) * 2, np.uint8)
    return np.asarray(cv2.erode(np.mean(bends, axis=0), square), np.float32)


def _sums(plane: Floats | Bools, side: tuple[int, ...]) -> Floats:
    """In double precision they are exact, and so do not depend on where a tile starts."""
    return np.asarray(cv2.boxFilter(plane.astype(float), -1, side, normalize=False), float)


def _soft(evidence: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(evidence, -20, 20))))
