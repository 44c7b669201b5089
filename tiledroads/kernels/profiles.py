"""Cross-sections of a road, and the widths read from them. All lengths are in pixels."""

import numpy as np

from tiledroads.kernels.arrays import Bytes, Floats, Ints

MASK_REACH = 28
IMAGE_REACH = 16
_VERGE = 3
_BITS = 15
"""Of the fraction of a position. The rest of 32 holds a tile of 65,536 pixels."""


def across(
    layer: Bytes, corner: tuple[int, int], points: Floats, normals: Floats, reach: int
) -> Bytes:
    """Sample a layer on a line across the road at each point.

    `layer` is (..., row, column), with its first pixel at `corner`. `points` and their unit
    `normals` are (point, 2). Returns (..., step, side, point) values: `reach` steps of one pixel
    outwards, on the normal's side and then on the other.
    """
    # In fixed point, which is quick and rounds alike wherever the layer starts.
    starts = np.rint(points * 2**_BITS).astype(np.int64) - (np.array(corner) << _BITS)
    half_steps = np.rint(normals * 2 ** (_BITS - 1)).astype(np.int32)
    counts = np.outer(np.arange(1, 2 * reach, 2), [1, -1]).astype(np.int32)[..., None]
    rows, columns = (
        (start.astype(np.int32) + counts * half_step.copy()) >> _BITS
        for start, half_step in zip(starts.T, half_steps.T, strict=True)
    )
    flat = layer.reshape(*layer.shape[:-2], -1)
    return np.asarray(flat.take(rows * layer.shape[-1] + columns, axis=-1))


def peak(layer: Bytes, corner: tuple[int, int], points: Floats) -> Bytes:
    """The highest value among the 4 x 4 pixels round each point."""
    rows, columns = (np.rint(points).astype(np.int64) - corner).T
    near = (np.arange(-2, 2)[:, None] * layer.shape[1] + np.arange(-2, 2)).reshape(-1, 1)
    return np.asarray(layer.take(near + rows * layer.shape[1] + columns).max(axis=0))


def mask_sides(profile: Bytes) -> Ints:
    """The (side, point) distances to the mask's edge, from `across` of a 0/1 mask."""
    steps = np.arange(len(profile), dtype=np.uint8)[:, None, None]
    return np.asarray(np.maximum(steps, profile * np.uint8(len(profile))).min(axis=0), np.int64)


def surface_sides(profile: Bytes) -> Ints:
    """How far the surface under each point runs to each side, from a colour profile.

    The kerb is where the verge differs most from the surface so far, less the largest change
    already passed. So a lane mark does not end the road, and a roof does not outdo the kerb.
    """
    colour = profile.astype(np.float32)
    surface = np.median(colour[:, :_VERGE], axis=(1, 2))[:, None]  # Not that of a centre line.
    passed = np.zeros(colour.shape[2:], np.float32)
    scores = []
    for step in range(1, colour.shape[1] - _VERGE + 1):
        change = np.abs(colour[:, step : step + _VERGE] - surface[:, None]).sum(axis=0)
        lasting = (change.min(axis=0) + change[1:].min(axis=0)) / 2
        scores.append(lasting / (passed + 25))
        passed = np.maximum(passed, lasting)
        surface = (surface * (step + _VERGE) + colour[:, step]) / (step + _VERGE + 1)
    return np.asarray(np.argmax(scores, axis=0) + 1)
