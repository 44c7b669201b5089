"""The work on one tile: probabilities, smoothing, and what is kept of it."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.layers import Layer, Region, Task, gather
from tiledroads.geo.box import Box
from tiledroads.jobs.classes.plan import Model, Planes, Scene
from tiledroads.jobs.records import picture_record, pictures_in
from tiledroads.kernels.arrays import Bytes, trim
from tiledroads.kernels.smoothing import Smoothing


@dataclass(frozen=True)
class Mapper:
    """All that a worker needs."""

    scene: Scene
    model: Model
    smoothing: Smoothing
    keeps_probabilities: bool = False

    @property
    def halo(self) -> int:
        return self.smoothing.halo(self.model.reach)

    def __call__(self, region: Region) -> list[Task]:
        layers = [Layer.read(read, region, halo=self.halo) for read in self.scene.readers]
        return gather(self._record, *layers, reach=self.halo)

    def classify(self, box: Box, *blocks: Planes) -> tuple[Bytes, Bytes]:
        """The classes in a box, from 1, and their probabilities. The blocks have the halo too."""
        spare = self.halo - self.smoothing.reach
        probabilities = trim(self.model(box.grown(self.halo), *blocks), spare)
        valid = (trim(blocks[0][-1], spare) > 0) & (probabilities.max(axis=0) > 0)
        return self.smoothing(probabilities, valid)

    def _record(self, tile: Box, *blocks: Planes) -> Arrays:
        if not trim(blocks[0][-1], self.halo).any():
            return {"pixels": np.zeros((1, 256), np.int64)}
        classes, probabilities = self.classify(tile, *blocks)
        pixels = cv2.calcHist([classes], [0], None, [256], [0, 256]).reshape(1, -1)
        record = {
            "pixels": pixels.astype(np.int64),
            **picture_record("classes", tile, classes[None]),
        }
        if not self.keeps_probabilities:
            return record
        # The class counts for the least step, so that only no-data has no probability at all.
        is_class = classes == np.arange(1, len(probabilities) + 1, dtype=np.uint8)[:, None, None]
        kept = np.maximum(probabilities, is_class) * (classes > 0)
        return {**record, **picture_record("probabilities", tile, kept)}


def places_in(records: Iterable[Arrays], box: Box) -> Bytes:
    """Each pixel's place in the legend, from 1, or 0 where it has no class, from the records."""
    places = np.zeros(box.shape, np.uint8)
    for tile, (plane,) in pictures_in(records, "classes", box):
        places[(tile & box).within(box)] = plane[(tile & box).within(tile)]
    return places
