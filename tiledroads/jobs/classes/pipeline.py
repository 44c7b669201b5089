"""The supervised pipeline: sample the labels, learn, map the tiles, write, assess."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.engine.run import TileWork, thread_count
from tiledroads.engine.store import scratch_folder
from tiledroads.geo.box import Box
from tiledroads.geo.rasters import cog
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.storage.paths import is_url
from tiledroads.jobs.classes.holdout import held_out_score
from tiledroads.jobs.classes.options import ClassOptions
from tiledroads.jobs.classes.plan import Model, Plan
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.classes.sample import Sample, draw_sample
from tiledroads.jobs.classes.tiles import Mapper
from tiledroads.jobs.driver import Job, Run
from tiledroads.jobs.provenance import about

Chosen = TypeVar("Chosen", bound=ClassOptions)


class ClassJob(Job[Chosen, ClassMap]):
    """What `landcover` and `texture` share. Each adds its plan, and how it learns a model."""

    tile_bytes = 250

    @abstractmethod
    def open(self) -> Plan:
        """Open the imagery and the labels, and settle the method's reach."""

    @abstractmethod
    def learn(self, sample: Sample) -> Model:
        """Fit a model to labelled pixels."""

    def plan(self) -> None:
        self.scene = scene = self.open()
        self.mosaic, self.regions, self.halo = scene.mosaic, scene.regions(), scene.halo
        self.region_bytes = scene.pixel_bytes

    def inputs(self) -> list[str]:
        return [path for mosaic in self.scene.files for path in mosaic.paths]

    def recipe(self) -> object:
        return self.scene.recipe()

    def fit(self, run: Run) -> TileWork:
        plan, keeps_probabilities = self.scene, self.tile_settings()
        self.sample = sample = draw_sample(plan, run.engine)
        model = self.learn(sample.where(sample.is_trusted))
        self.regions = plan.regions(len(sample.legend))
        self.record_weight = 1 + 2 * len(sample.legend) * keeps_probabilities
        return Mapper(plan.scene, model, plan.smoothing, plan.halo, keeps_probabilities)

    def tile_settings(self) -> bool:
        return self.options.probability is not None

    def join(self, run: Run) -> ClassMap:
        """The tiles are joined by writing them into the rasters."""
        result = _write(self.scene, self.sample.legend, run)
        if self.options.report is None:
            return result
        return replace(result, held_out=held_out_score(self.sample, self.learn))

    def write(self, run: Run, result: ClassMap) -> ClassMap:
        """The result reads the staged raster until that is published, and then the output."""
        self.staged = result
        if (output := self.options.output) is None:
            return result
        return replace(
            result, path=output if is_url(output) else Path(output).expanduser().resolve()
        )

    def report(self, run: Run, result: ClassMap) -> bytes:
        from tiledroads.jobs.classes.reporting import report_page

        return report_page(self.scene, self.staged, run.records, run.engine, run.timings)


def _write(plan: Plan, legend: list[Category], run: Run) -> ClassMap:
    records = run.records
    mosaic, made, count = plan.mosaic, about(plan.mosaic, plan.options), len(legend)
    values = np.zeros(256, np.min_scalar_type(legend[-1].value))
    values[1 : count + 1] = [category.value for category in legend]
    pixels = np.zeros(count, int)

    def classes() -> Iterator[tuple[Box, NDArray[Any]]]:
        for box, (plane,) in records.pictures("classes"):
            pixels[:] += (
                cv2.calcHist([plane], [0], None, [count], [1, count + 1]).ravel().astype(int)
            )
            yield box, cv2.LUT(plane, values)[None]

    def probabilities() -> Iterator[tuple[Box, NDArray[Any]]]:
        for box, planes in records.pictures("probabilities"):
            total = planes.sum(axis=0, dtype=np.float32)
            total[total == 0] = np.nan
            yield box, np.rint(planes * (1024 / total)) / 1024  # Fewer bits pack better.

    threads = thread_count(plan.options.workers)
    write = partial(
        cog.write_cog, grid=mosaic.grid, extent=mosaic.extent, about=made, threads=threads
    )
    folder = None
    if (path := run.file("output")) is None:
        path = Path((folder := scratch_folder()).name, "classes.tif")
    write(path, pieces=classes(), dtype=values.dtype.name, nodata=0, legend=legend)
    if chances := run.file("probability"):
        write(
            chances,
            pieces=probabilities(),
            dtype="float32",
            nodata=np.nan,
            count=count,
            band_names=[category.name for category in legend],
        )
    return ClassMap(path, mosaic, legend, pixels.tolist(), made, scratch=folder)
