"""The one run loop, and what a job must give it.

A job plans, fits, maps tiles, joins their results and writes. The driver checks the outputs,
starts the threads or the cluster, resumes from checkpoints, reports progress, and publishes all
outputs together or none.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from tiledroads.engine.checkpoints import Checkpoints, checkpoints_for
from tiledroads.engine.cluster import engine_for
from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine, TileWork
from tiledroads.geo.rasters.fingerprints import files_of
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.outputs import Staging, check_distinct, check_output, suffix_of
from tiledroads.geo.vectors.layers import check_crs
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.saving import protect_inputs
from tiledroads.jobs.size import size_of
from tiledroads.options import Options, RunOptions

Chosen = TypeVar("Chosen", bound=RunOptions)
Result = TypeVar("Result")


class Job(ABC, Generic[Chosen, Result]):
    """One run of one kind of work. The driver calls the methods in the order written here."""

    options: Chosen
    mosaic: Mosaic
    """The imagery, on the grid that the tiles are cut from."""
    regions: list[Region]
    """From `plan_regions`. `fit` may still change them."""
    halo: int = 0
    """How many pixels the work on a tile reads round it."""
    tile_bytes: int = 25
    """Memory for each pixel of a tile in work, for --dry-run."""
    region_bytes: int = 6
    """Memory for each pixel of a region that has been read, for --dry-run."""
    record_weight: int = 1
    """Above 1 if tiles keep much data, so that a smaller scene already spills it to disk."""

    def __init__(self, options: Chosen) -> None:
        self.options = options

    @abstractmethod
    def plan(self) -> None:
        """Set `mosaic`, `regions` and `halo`, from headers alone. Refuse what cannot be done."""

    def inputs(self) -> list[str]:
        """The rasters that are read, which no output may replace."""
        return self.mosaic.paths

    def recipe(self) -> object:
        """What decides the tiles' results, besides `mosaic` and the plain options.

        That is the content of any other input, such as a model's hash or `fingerprints_of` a
        second mosaic. Runs share checkpoints only if the `repr` of this is equal.
        """
        return None

    @abstractmethod
    def fit(self, run: "Run") -> TileWork:
        """Learn what all tiles share, and return the work on tiles: see `tile_by_tile`.

        Each tile gives a dict of arrays. Those of a region are joined by name, and checkpointed.
        """

    def tile_settings(self) -> object:
        """What else decides the tiles' results but not the fit, such as the pictures to keep."""
        return None

    @abstractmethod
    def join(self, run: "Run") -> Result:
        """Make the result from `run.records`."""

    @abstractmethod
    def write(self, run: "Run", result: Result) -> Result:
        """Write each output for which `run.file(keyword)` gives a path. Return the result."""

    def report(self, run: "Run", result: Result) -> bytes:
        """The HTML page, for a job that declares the option `report`."""
        raise NotImplementedError


@dataclass
class Run:
    """What the driver lends to a job."""

    job: Job[Any, Any]
    engine: Engine
    """`engine.each(function, items)` maps on the threads or the cluster."""
    staging: Staging
    timings: dict[str, float]
    """Seconds by stage."""
    _cleanup: ExitStack = field(repr=False)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        """Opened on first use. `checkpoints.fitted` keeps a fit for the next run."""
        job, options = self.job, self.job.options

        def recipe() -> object:
            return type(job).__name__, options.with_role("fit"), job.recipe()

        output = getattr(options, "output", None)
        return self._cleanup.enter_context(
            checkpoints_for(job.mosaic, recipe, options.work_dir, output, job.record_weight)
        )

    @property
    def records(self) -> RegionRecords:
        """What the tiles gave."""
        return RegionRecords(self.checkpoints, self.job.regions, self.engine)

    def file(self, keyword: str) -> Path | None:
        """Where to write an output until it is published, or None if it was not asked for."""
        name = getattr(self.job.options, keyword, None)
        return None if name is None else self.staging.scratch(name, [suffix_of(name)])


def run_job(job: Job[Any, Result]) -> Result:
    """Run a job from its plan to its published outputs."""
    options: RunOptions = job.options
    timings: dict[str, float] = {}
    with timed(timings, "plan"):
        _plan_and_check(job, options)
    with (
        engine_for(options) as engine,
        ExitStack() as cleanup,  # Checkpoints outlast the publishing, which may yet fail.
        Staging(overwrite=options.overwrite) as staging,
    ):
        run = Run(job, engine, staging, timings, cleanup)
        with timed(timings, "fit"):
            work = job.fit(run)
        with timed(timings, "map"):
            settings = options.with_role("tiles"), job.tile_settings()
            run.checkpoints.complete(
                engine,
                work,
                job.regions,
                halo=job.halo,
                settings=settings,
                progress=options.progress,
            )
        with timed(timings, "join"):
            result = job.join(run)
        with timed(timings, "write"):
            result = job.write(run, result)
        protect_inputs(result, options, _files_read(job))
        if page := run.file("report"):
            page.write_bytes(job.report(run, result))
    return result


def dry_run(job: Job[Any, Any]) -> dict[str, Any]:
    """Plan a job and check its outputs' names, and return its size. No pixel is read."""
    _plan_and_check(job, replace(job.options, overwrite=True))
    memory = {"tile_bytes": job.tile_bytes, "region_bytes": job.region_bytes}
    return size_of(job.mosaic, job.regions, job.options, halo=job.halo, **memory)


def check_outputs(options: Options, inputs: Iterable[object] = ()) -> None:
    """Refuse an output that cannot be written, or would replace an input or another output.

    `inputs` are the files that are read, besides those that the options name themselves.
    """
    outputs = options.with_role("output")
    check_distinct(outputs.values(), [*inputs, *options.with_role("source", "input").values()])
    for spec in (spec for spec in fields(options) if spec.name in outputs):
        overwrite = getattr(options, "overwrite", False)
        check_output(outputs[spec.name], spec.metadata["suffixes"], overwrite=overwrite)


def _files_read(job: Job[Any, Any]) -> Iterator[str]:
    yield from job.inputs()
    for source in job.mosaic.sources:
        yield from files_of(source)


def _plan_and_check(job: Job[Any, Any], options: RunOptions) -> None:
    check_outputs(options)  # At once: planning may read thousands of headers.
    job.plan()
    outputs = options.with_role("output").values()
    if outputs:
        check_distinct(outputs, _files_read(job))
    for name in outputs:
        check_crs(suffix_of(name), job.mosaic.output_crs)


@contextmanager
def timed(timings: dict[str, float], stage: str) -> Iterator[None]:
    """Put the seconds that the block takes into `timings[stage]`."""
    start = time.perf_counter()
    yield
    timings[stage] = time.perf_counter() - start
