"""The work on one region: the roads of either date, and what each date shows along them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.layers import ALIGN, Layer, Region, Task, gather
from tiledroads.geo.box import Box
from tiledroads.jobs.records import overview_record
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.jobs.roads.tiles.stages import RoadTiles, Stages
from tiledroads.jobs.roads.tiles.stages import halo_of as road_halo
from tiledroads.kernels import alignment
from tiledroads.kernels.arrays import Bytes, Floats, Ints, round_up, trim

SPACING = 4
"""Pixels between the samples that are kept along the roads."""
SAMPLE = np.dtype(
    [
        ("key", np.int64),  # From `keys_of`.
        ("evidence", np.uint8, 2),  # Before and after: 1 to 255, or 0 with no imagery.
        ("evidence_beside", np.uint8, 2),  # The most within a wide road's width.
        ("parallelism", np.int8),  # Of the edges in the two images, from -100 to 100.
        ("similarity", np.int8),  # Of the two images, from -100 to 100.
        ("similarity_around", np.int8),  # Its mean over the land on both sides.
        ("near_border", np.bool_),  # Of either date's imagery, where the model sees less.
        ("shift", np.int8, 2),  # Down and right, in half pixels, to the same ground before.
    ]
)
Samples = NDArray[np.void]

_TOLERANCE = 3  # Pixels by which a road may miss its place in the other date.
_BESIDE = 10
_BORDER = 10
_AROUND = 40


def keys_of(positions: Floats | Ints) -> Ints:
    """One number for the sample that is nearest to each (row, column) position."""
    rows, columns = (positions // SPACING).astype(np.int64).T
    return np.asarray((rows << 32) + columns)


def halo_of(plan: Plan, options: RoadOptions, radius: int) -> int:
    """At least the pixels that are read round a region, to try shifts of up to `radius`."""
    return max(road_halo(plan, options), 2 * alignment.shift_reach(radius)) + 2 * ALIGN


@dataclass(frozen=True)
class ChangeTiles:
    """The tasks of a region. Each gives a tile's road graph and samples along it.

    The graph is of the stronger date's evidence at each pixel. So a road is drawn once, whether
    it is in one date or in both.
    """

    before: Stages
    after: Stages
    radius: int
    """The longest shift to try, in pixels."""
    scene_agreement: Floats
    overview: Box | None
    """The extent of the report's small picture, if there is to be one."""

    def __call__(self, region: Region) -> list[Task]:
        first, second = self._first_reach, self._second_reach
        images = Layer.read(self.read, region, halo=first + second)
        observed = images.map(self._observe, reach=first)
        shown = [images] if self.overview else []
        return gather(self._record, observed, *shown, reach=second)

    def read(self, box: Box) -> Bytes:
        """The four planes of the earlier date, then those of the later one."""
        planes = np.empty((8, *box.shape), np.uint8)
        for own, date in zip(np.split(planes, 2), (self.before, self.after), strict=True):
            own[:] = date.mosaic.read(box, date.stretch)
        return planes

    @property
    def _first_reach(self) -> int:
        needed = max(self.after.to_evidence.reach, alignment.shift_reach(self.radius))
        return round_up(needed, ALIGN)

    @property
    def _second_reach(self) -> int:
        roads = self.after.to_mask.reach + self.after.to_graph.reach
        needed = max(roads, _AROUND + alignment.SIMILARITY_REACH) + self.radius + 2
        return round_up(needed, ALIGN)  # The model runs on this too, and only on whole cells.

    def _observe(self, box: Box, planes: Bytes) -> Bytes:
        """Two planes of shift; then for each date a grey image and the road job's evidence."""
        images, reach = np.split(planes, 2), alignment.shift_reach(self.radius)
        before, after = (trim(image, self._first_reach - reach) for image in images)
        corner = box.grown(reach).corner
        shift = alignment.shifts(before, after, corner, self.radius, self.scene_agreement)
        result = [shift.view(np.uint8)]
        for date, image in zip((self.before, self.after), images, strict=True):
            result.append(alignment.grey(trim(image, self._first_reach))[None])
            around = trim(image, self._first_reach - date.to_evidence.reach)
            result.append(date.to_evidence(box, around))
        return np.concatenate(result)

    def _record(self, tile: Box, observed: Bytes, images: Bytes | None = None) -> Arrays:
        stages, shift = self.after, observed[:2].view(np.int8)
        before, after = np.split(observed[2:], 2)
        # Blending at the border of the imagery would make no-data into weak evidence.
        before = np.stack(
            [alignment.shifted(plane, shift, smoothly=not i) for i, plane in enumerate(before)]
        )
        either = np.where(before[1] > after[1], before, after)
        reach = stages.to_graph.reach
        unused = self._second_reach - reach
        mask = stages.to_mask(tile.grown(reach), trim(either[1:], unused - stages.to_mask.reach))
        grey = np.stack([trim(either[0], unused)] * 3)
        both = trim(np.minimum(before[1], after[1]), self._second_reach)
        record = {
            **RoadTiles(stages, ()).record(tile, mask, trim(either[1:], unused), grey),
            "samples": _samples(tile, trim(mask[0], reach - SPACING), before, after, shift),
            "compared": np.array([np.count_nonzero(both)]),
        }
        if images is not None and self.overview:
            planes = trim(images, self._second_reach)
            shown = np.where(planes[7] > 0, planes[4:], planes[:4])
            record |= overview_record(tile, shown, self.overview)
        return record


def _samples(tile: Box, mask: Bytes, before: Bytes, after: Bytes, shift: Ints) -> Samples:
    """Rows of SAMPLE, on and beside the roads of a tile.

    `mask` has SPACING pixels round the tile. The others have one wider margin; the dates' planes
    are grey and evidence, and are aligned.
    """
    lattice = np.s_[SPACING // 2 :: SPACING, SPACING // 2 :: SPACING]
    near_road = trim(cv2.dilate(mask, _square(SPACING)), SPACING)[lattice]
    positions = np.argwhere(near_road) * SPACING + SPACING // 2
    margin = (after.shape[1] - tile.shape[0]) // 2
    rows, columns = positions.T + margin
    samples = np.zeros(len(positions), SAMPLE)
    samples["key"] = keys_of(positions + tile.corner)
    for index, evidence in enumerate((before[1], after[1])):
        best = cv2.dilate(evidence, _square(_TOLERANCE))[rows, columns]
        samples["evidence"][:, index] = best
        samples["evidence_beside"][:, index] = cv2.dilate(evidence, _square(_BESIDE))[rows, columns]
    samples["parallelism"] = alignment.parallelism(before[0], after[0], (rows, columns))
    wider = slice(margin - _AROUND + SPACING // 2, _AROUND - margin, SPACING)
    alike, steps = alignment.similarity(before[0], after[0], (wider, wider)), _AROUND // SPACING
    total = cv2.boxFilter(alike, cv2.CV_32S, (2 * steps + 1,) * 2, normalize=False)
    samples["similarity"] = trim(alike, steps)[near_road > 0]
    samples["similarity_around"] = trim(total, steps)[near_road > 0] // (2 * steps + 1) ** 2
    least = cv2.erode(np.minimum(before[1], after[1]), _square(_BORDER))
    samples["near_border"] = least[rows, columns] == 0
    samples["shift"] = shift[:, rows, columns].T
    return samples


def _square(reach: int) -> Bytes:
    return np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)
