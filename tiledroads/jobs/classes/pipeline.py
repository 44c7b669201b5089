"""The supervised pipeline: sample the labels, learn, map the tiles, write, assess."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.engine.checkpoints import checkpoints_for
from tiledroads.engine.cluster import engine_for
from tiledroads.engine.run import Progress, thread_count
from tiledroads.engine.store import scratch_folder
from tiledroads.geo.box import Box
from tiledroads.geo.rasters import cog
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.storage.outputs import Staging, check_distinct, check_output
from tiledroads.geo.storage.paths import PathLike, is_url
from tiledroads.jobs.classes.holdout import held_out_score
from tiledroads.jobs.classes.plan import Plan
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.classes.sample import draw_sample
from tiledroads.jobs.classes.tiles import Mapper
from tiledroads.jobs.provenance import about
from tiledroads.jobs.records import RegionRecords, merge
from tiledroads.jobs.timings import timed

_PAGE = (".html",)


@dataclass(frozen=True)
class Outputs:
    output: PathLike | None
    probability: PathLike | None
    report: PathLike | None
    overwrite: bool

    def check(self, plan: Plan, *others: PathLike | None) -> None:
        names = self.output, self.probability, self.report
        for name, suffixes in zip(names, (cog.SUFFIXES, cog.SUFFIXES, _PAGE), strict=True):
            if name is not None:
                check_output(name, suffixes, overwrite=self.overwrite)
        inputs = [path for mosaic in plan.files for path in mosaic.paths]
        options = plan.options
        check_distinct([*names, *others], [*inputs, options.training, options.aoi, options.exclude])


def classify(
    plan: Plan,
    outputs: Outputs,
    client: Any,
    progress: Progress | None,
    derive: Callable[[ClassMap, Staging], dict[str, Any]] | None = None,
) -> ClassMap:
    """`derive` writes more outputs from the class raster, and gives their totals."""
    timings: dict[str, float] = {}
    mosaic, options, output = plan.mosaic, plan.options, outputs.output
    with engine_for(options, client) as engine:
        with timed(timings, "learn"):
            sample = draw_sample(plan, engine)
            model, legend = plan.learn(sample.where(sample.is_trusted)), sample.legend
        keeps = outputs.probability is not None
        mapper = Mapper(plan.scene, model, plan.smoothing, plan.halo, keeps)
        regions, recipe = plan.regions(len(legend)), partial(plan.recipe, ("probability",) * keeps)
        weight = 1 + 2 * len(legend) * keeps
        with (
            checkpoints_for(mosaic, recipe, options.work_dir, output, weight) as checkpoints,
            Staging(overwrite=outputs.overwrite) as staging,
        ):
            with timed(timings, "map"):
                checkpoints.complete(
                    engine, mapper, regions, halo=plan.halo, merge=merge, progress=progress
                )
            with timed(timings, "write"):
                records = RegionRecords(checkpoints, regions)
                result = _write(plan, records, legend, outputs, staging)
            if derive:
                with timed(timings, "segments"):
                    result = replace(result, more=derive(result, staging))
            if outputs.report is not None:
                from tiledroads.jobs.classes.reporting import report_page

                with timed(timings, "assess"):
                    result = replace(result, held_out=held_out_score(sample))
                page = report_page(plan, result, records, engine, timings)
                staging.scratch(outputs.report, _PAGE).write_bytes(page)
    if output is None:
        return result
    return replace(
        result, path=str(output) if is_url(output) else Path(output).expanduser().resolve()
    )


def _write(
    plan: Plan, records: RegionRecords, legend: list[Category], outputs: Outputs, staging: Staging
) -> ClassMap:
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
    if outputs.output is None:
        path = Path((folder := scratch_folder()).name, "classes.tif")
    else:
        path, folder = staging.scratch(outputs.output, cog.SUFFIXES), None
    write(path, pieces=classes(), dtype=values.dtype.name, nodata=0, legend=legend)
    if outputs.probability is not None:
        write(
            staging.scratch(outputs.probability, cog.SUFFIXES),
            pieces=probabilities(),
            dtype="float32",
            nodata=np.nan,
            count=count,
            band_names=[category.name for category in legend],
        )
    return ClassMap(path, mosaic, legend, pixels.tolist(), made, scratch=folder)
