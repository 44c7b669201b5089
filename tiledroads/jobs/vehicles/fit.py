"""What is fitted on a sample: the stretch, and for the fuzzy method the colour clusters."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.run import Engine
from tiledroads.engine.sample import fit_stretch, sample_windows
from tiledroads.geo.box import Box
from tiledroads.geo.mosaic import Mosaic
from tiledroads.jobs.vehicles.plan import Plan
from tiledroads.kernels import fuzzy, genetic
from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.holes import Holes
from tiledroads.kernels.radiometry import Stretch

_CAR_M = 4.5, 1.9
_GREYISH = 0.25
"""The saturation at which a cluster's claim to be road has fallen to a third."""
_ALIKE_LEVELS = 8
_LOOKS, _MARGIN = 8, 32
"""The windows that the road cluster is picked on, and the pixels read round each."""


@dataclass(frozen=True)
class Fit:
    stretch: Stretch
    centres: Floats
    """(cluster, band), from dark to bright. None at all for the detector."""
    area: Floats
    """Each cluster's share of the sample."""
    road_share: Floats
    """And of the car-shaped holes in greyish clusters."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        stretch = Stretch(*arrays["stretch"].tolist())
        return cls(stretch, arrays["centres"], arrays["area"], arrays["road_share"])

    def to_arrays(self) -> Arrays:
        return {name: np.asarray(value, float) for name, value in vars(self).items()}

    @property
    def suggested(self) -> tuple[int, ...]:
        return (int(np.lexsort((self.area, self.road_share))[-1]) + 1,)

    def summary(self, chosen: tuple[int, ...] | None) -> dict[str, Any]:
        columns = np.rint(self.centres).astype(int), self.area.round(3), self.road_share.round(3)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        clusters = [
            {"number": number, "colour": colour, "area": area, "road_share": share}
            for number, (colour, area, share) in enumerate(rows, 1)
        ]
        used = list(chosen or self.suggested)
        return {"clusters": clusters, "suggested": list(self.suggested), "road_clusters": used}


def fit_scene(plan: Plan, engine: Engine) -> Fit:
    mosaic, options, holes = plan.mosaic, plan.options, plan.finder
    needs_sample = isinstance(holes, Holes) or mosaic.sources[0].dtype != "uint8"
    windows = sample_windows(mosaic, engine, options.seed) if needs_sample else []
    stretch = fit_stretch(mosaic, windows)
    if not isinstance(holes, Holes) or not windows:
        count = options.clusters * isinstance(holes, Holes)
        return Fit(stretch, np.zeros((count, 3)), np.zeros(count), np.zeros(count))

    values = np.concatenate([window.values.reshape(3, -1) for window in windows], axis=1)
    histogram = genetic.Histogram.of(stretch.to_bytes(values[:, ~np.isnan(values[0])]).T)
    centres = genetic.evolve(
        histogram,
        options.clusters,
        generations=options.generations,
        crossover=options.crossover,
        mutation=options.mutation,
        seed=options.seed,
    )
    labels = genetic.memberships(histogram.colours, centres).argmax(axis=0)
    area = np.bincount(labels, histogram.counts, len(centres)) / histogram.counts.sum()
    count_cars = partial(_cars_in_each, mosaic, stretch, holes, label_table(centres), len(centres))
    cars = np.sum(engine.each(count_cars, [window.box for window in windows[:_LOOKS]]), axis=0)
    cars *= np.exp(-((np.ptp(centres, axis=1) / (centres.max(axis=1) + 1) / _GREYISH) ** 2))
    return Fit(stretch, centres, area, cars / (cars.sum() or 1))


def fits_alike(earlier: Arrays, now: Arrays) -> bool:
    first, second = Fit.from_arrays(earlier), Fit.from_arrays(now)
    step = (first.stretch.high - first.stretch.low) / 255
    apart = np.subtract(first.stretch, second.stretch) / step, first.centres - second.centres
    return all((np.abs(levels) <= _ALIKE_LEVELS).all() for levels in apart)


def label_table(centres: Floats) -> Bytes:
    """For `fuzzy.look_up`: each colour's most similar cluster, numbered from 1."""
    labels = genetic.memberships(fuzzy.table_colours(), centres).argmax(axis=0)
    return np.asarray(labels + 1, np.uint8)


def _cars_in_each(
    mosaic: Mosaic, stretch: Stretch, holes: Holes, table: Bytes, clusters: int, box: Box
) -> Floats:
    """The holes in each cluster, each counted by how like a car it is."""
    planes = mosaic.read(box.grown(_MARGIN), stretch)
    labels, counts = fuzzy.look_up(table, planes[:3]), []
    for number in range(1, clusters + 1):
        found = holes((labels == number).view(np.uint8), planes[3].view(bool))
        misfit = (np.log(found[:, 2:4] * holes.resolution / _CAR_M) ** 2).sum(axis=1)
        counts.append(found[:, 5] ** 8 @ np.exp(-8 * misfit))
    return np.array(counts)
