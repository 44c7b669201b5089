"""What is fitted on a sample: the stretch, and for the fuzzy method the colour clusters."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.run import Engine
from tiledroads.engine.sample import Window, fit_stretch, sample_windows
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.vehicles.plan import Plan, with_black_and_white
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
    """(cluster, band) colours, from dark to bright. Empty for the detector."""
    area: Floats
    """Each cluster's share of the sample."""
    road_share: Floats
    """Each cluster's share of the car-shaped holes, weighted by how grey it is."""

    @classmethod
    def blank(cls, stretch: Stretch, clusters: int) -> Self:
        return cls(stretch, np.zeros((clusters, 3)), np.zeros(clusters), np.zeros(clusters))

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
    options, holes = plan.options, plan.finder
    sample = partial(sample_windows, engine=engine, seed=options.seed)
    is_deep = plan.mosaic.dtype != np.uint8
    stretch = fit_stretch(plan.mosaic, sample(plan.mosaic) if is_deep else [])
    if not isinstance(holes, Holes):
        return Fit.blank(stretch, 0)
    windows = sample(mosaic := with_black_and_white(plan.mosaic))
    if not (windows and len(colours := _colours(windows, stretch))):
        return Fit.blank(stretch, options.clusters)

    histogram = genetic.Histogram.of(colours)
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


def _colours(windows: list[Window], stretch: Stretch) -> Bytes:
    """(pixel, band), less the cells of a black or white collar, which would take a cluster."""
    values = np.concatenate([window.values for window in windows], axis=1)
    colours, missing = stretch.to_bytes(np.nan_to_num(values)), np.isnan(values[0])
    is_collar = (missing | (colours == 0).all(axis=0) | (colours == 255).all(axis=0)).all(axis=1)
    return np.asarray(colours[:, ~missing & ~is_collar[:, None]].T)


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
