"""Bringing the files of a mosaic to one scale of values, since one model classifies them all.

Where two files meet or overlap they show the same ground, so a difference in their values there is
one of exposure, sensor or bit depth. It is undone by a gain and an offset for each band. The
sheets of one survey already agree, and are left exactly as they are.
"""

import logging
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from tiledroads.engine.run import Engine
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.kernels.arrays import Bools, Floats
from tiledroads.kernels.graphs import components, kruskal

_REACH = 2
"""Pixels by which two files may miss each other, and still be compared."""
_WINDOW, _WINDOWS = 128, 6
"""The side of the windows that are read where two files meet, and their number."""
_CELL = 32
_FEWEST_CELLS = 4
_SAME_GROUND = 0.6
"""The correlation that shows a cell to be the same ground in both files, and not cloud in one."""
_NOTICEABLE = 0.1
"""A difference between two files, as a share of the standard deviation of their values."""
_OTHER_RANGE = 2
"""How many times larger the values of another type are, if they are on another scale."""

_log = logging.getLogger("tiledroads")


class Levels(NamedTuple):
    """A linear change of values. Each field has a number for each band."""

    gain: Floats
    offset: Floats

    @classmethod
    def between(cls, ours: Floats, theirs: Floats) -> "Levels":
        """What gives our (band, sample) values the means and the deviations of theirs."""
        spreads = ours.std(axis=1), theirs.std(axis=1)
        gain = np.divide(spreads[1], spreads[0], out=np.ones(len(ours)), where=np.all(spreads, 0))
        return cls(gain, theirs.mean(axis=1) - gain * ours.mean(axis=1))

    def then(self, other: "Levels") -> "Levels":
        return Levels(self.gain * other.gain, self.offset * other.gain + other.offset)

    def inverse(self) -> "Levels":
        return Levels(1 / self.gain, -self.offset / self.gain)


def levelled(mosaic: Mosaic, engine: Engine) -> Mosaic:
    """The mosaic, with the `levels` that make the values of each file match those of the first."""
    sources = mosaic.sources
    if len(sources) == 1:
        return mosaic
    boxes = shapely.box(*np.transpose([box.grown(_REACH) for box in mosaic.footprints]))
    pairs = shapely.STRtree(boxes).query(boxes).T
    pairs = np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)
    measured = engine.each(partial(_across_seam, mosaic), pairs.tolist())
    seams = {
        (first, second): found
        for (first, second), found in zip(pairs.tolist(), measured, strict=True)
        if found is not None
    }
    # Each file is reached by one path, along the seams with most evidence.
    links = np.array(sorted(seams, key=lambda pair: -seams[pair][1]), int).reshape(-1, 2)
    links = links[kruskal(links, len(sources))]
    ends = tuple(links.T.astype(np.int32))
    tree = coo_array((np.ones(len(links)), ends), shape=(len(sources),) * 2).tocsr()
    roots = np.unique(components(links, len(sources)), return_index=True)[1].tolist()
    samples = engine.each(partial(_typical_values, mosaic), roots) if len(roots) > 1 else []

    levels = {}
    for place, root in enumerate(roots):
        levels[root] = _unchanged(mosaic)
        if place and _is_on_another_scale(mosaic, root, samples[place], samples[0]):
            levels[root] = Levels.between(samples[place], samples[0])
            _log.warning(
                f"{sources[root].name} has another range of values than {sources[0].name}, and no "
                "seam to compare them by. They are taken to show similar ground: check the map."
            )
        order, parents = breadth_first_order(tree, root, directed=False)
        for file, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
            step = seams[parent, file][0] if parent < file else seams[file, parent][0].inverse()
            levels[file] = step.then(levels[parent])
    changed = {
        sources[file]: np.array(own, np.float32)
        for file, own in sorted(levels.items())
        if not np.array_equal(own, _unchanged(mosaic))
    }
    if changed:
        _log.info(f"The values of {len(changed):,} file(s) are matched to {sources[0].name}.")
    return replace(mosaic, levels=changed)


def _unchanged(mosaic: Mosaic) -> Levels:
    count = mosaic.sources[0].count
    return Levels(np.ones(count), np.zeros(count))


def _across_seam(mosaic: Mosaic, pair: list[int]) -> tuple[Levels, int] | None:
    """What makes the second file match the first, and on how many cells. None if it is unclear."""
    first, second = (mosaic.footprints[file].grown(_REACH) for file in pair)
    cells = [cell for box in _windows(first & second) for cell in _cells(mosaic, pair, box)]
    alike = [(theirs, ours) for theirs, ours in cells if _correlation(theirs, ours) > _SAME_GROUND]
    if len(alike) < max(_FEWEST_CELLS, len(cells) / 3):
        return None
    theirs, ours = (np.hstack(side) for side in zip(*alike, strict=True))
    levels = Levels.between(ours, theirs)
    # The two sides of any seam differ a little by chance, which no gain or offset explains.
    wanted, found = (
        np.array([cell.mean(axis=1) for cell in side]) for side in zip(*alike, strict=True)
    )
    before = np.sqrt(np.mean((wanted - found) ** 2))
    after = np.sqrt(np.mean((wanted - found * levels.gain - levels.offset) ** 2))
    differs = before > 2 * after and before > _NOTICEABLE * theirs.std(axis=1).mean()
    return levels if differs else _unchanged(mosaic), len(alike)


def _windows(box: Box) -> list[Box]:
    """A few windows that are spread over a box. None, where two files meet only at a corner."""
    if max(box.shape) < _CELL:
        return []
    windows = list(box.split(_WINDOW))
    return [
        windows[at]
        for at in np.unique(np.linspace(0, len(windows) - 1, _WINDOWS).round().astype(int))
    ]


def _cells(mosaic: Mosaic, pair: list[int], box: Box) -> list[tuple[Floats, Floats]]:
    """For each cell of a window, both files' (band, pixel) values at the same places.

    They are local means, which reach a little beyond the edge of a file.
    """
    means, is_shared = [], np.ones(box.shape, bool)
    for file in pair:
        values, valid = _read(mosaic, file, box)
        weight, *sums = (
            cv2.GaussianBlur(plane, (2 * _REACH + 1,) * 2, 0.7, borderType=cv2.BORDER_CONSTANT)
            for plane in (valid.astype(np.float32), *values)
        )
        means.append(np.array(sums, float) / np.maximum(weight, 1e-6))
        is_shared &= weight > 0.05
    cells = [cell.within(box) for cell in box.split(_CELL)]
    return [
        (means[0][:, *cell][:, is_shared[cell]], means[1][:, *cell][:, is_shared[cell]])
        for cell in cells
        if is_shared[cell].sum() >= _CELL
    ]


def _read(mosaic: Mosaic, file: int, box: Box) -> tuple[Floats, Bools]:
    """One file's (band, row, column) values, and where they are neither missing nor a collar."""
    values = np.zeros((mosaic.sources[file].count, *box.shape), np.float32)
    valid = np.zeros(box.shape, bool)
    for part, (own, seen) in mosaic.patches(box, [file]):
        values[:, *part.within(box)], valid[part.within(box)] = own, seen
    white = 255 if mosaic.sources[file].depth == "uint8" else 2**16 - 1
    valid &= (values != 0).any(axis=0) & (values != white).any(axis=0)
    return values * valid, valid


def _correlation(one: Floats, other: Floats) -> float:
    """Of the brightness of two (band, pixel) samples. It is 0 if either is flat."""
    first, second = (values.mean(axis=0) - values.mean() for values in (one, other))
    scale = np.sqrt((first @ first) * (second @ second))
    is_flat = (
        min(np.ptp(first) / (abs(one).max() or 1), np.ptp(second) / (abs(other).max() or 1)) < 1e-4
    )
    return 0.0 if is_flat else float(first @ second / scale)


def _typical_values(mosaic: Mosaic, file: int) -> Floats:
    """(band, 91) percentiles from 5 to 95 of windows all over a file. NaN if it is blank."""
    windows = (
        _read(mosaic, file, box)
        for box in _windows(mosaic.footprints[file]) or [mosaic.footprints[file]]
    )
    sample = np.hstack([values[:, valid] for values, valid in windows])
    if not sample.size:
        return np.full((len(sample), 91), np.nan)
    return np.asarray(np.percentile(sample, range(5, 96), axis=1).T)


def _is_on_another_scale(mosaic: Mosaic, file: int, ours: Floats, first: Floats) -> bool:
    """Whether a file's typical values cannot be in the units of the first file's."""
    if np.isnan(ours).any() or np.isnan(first).any():
        return False
    if mosaic.sources[file].depth == mosaic.sources[0].depth:
        return False  # Then they may as well be of a forest and a desert.
    tops = abs(ours).max(), abs(first).max()
    return bool(max(tops) > _OTHER_RANGE * min(tops))
