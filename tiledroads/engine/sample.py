"""A seeded sample of a mosaic, which does not depend on tiles or workers."""

from dataclasses import dataclass

import numpy as np

from tiledroads.engine.layers import ALIGN
from tiledroads.engine.run import Engine
from tiledroads.geo.box import Box
from tiledroads.geo.mosaic import Mosaic
from tiledroads.geo.warp import BLOCK
from tiledroads.kernels.arrays import Floats

WINDOWS = 16


@dataclass(frozen=True)
class Window:
    box: Box
    values: Floats
    """(band, pixel) values of some of its pixels with imagery, as the files hold them."""


def sample_windows(mosaic: Mosaic, engine: Engine, seed: int) -> list[Window]:
    """Random windows that show something. Flat ones count only if the scene has nothing else."""

    def look(box: Box) -> Window:
        parts = [
            np.broadcast_to(values, (3, *valid.shape))[:, ::3, ::3][:, valid[::3, ::3]]
            for _, (values, valid) in mosaic.patches(box)
        ]
        return Window(box, np.concatenate([np.empty((3, 0), np.float32), *parts], axis=1))

    extent = mosaic.extent.snapped(ALIGN)
    boxes = mosaic.cover(BLOCK, BLOCK)
    order = np.random.default_rng(seed).permutation(len(boxes))
    varied: list[Window] = []
    flat: list[Window] = []
    for start in range(0, len(boxes), WINDOWS):
        for window in engine.each(
            look, [boxes[i] & extent for i in order[start : start + WINDOWS]]
        ):
            if window.values.size and np.ptp(window.values, axis=1).any():
                varied.append(window)
            elif window.values.size:
                flat = [window]
        if len(varied) >= WINDOWS:
            break
    return varied[:WINDOWS] or flat
