"""Road change: fit each date, align them, draw the roads of either, and judge each stretch."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.run import Engine, TileWork, plan_regions
from tiledroads.engine.sample import sample_windows
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.change.options import ChangeOptions
from tiledroads.jobs.change.result import RoadChanges, changes_of
from tiledroads.jobs.change.stretches import judge
from tiledroads.jobs.change.tiles import ChangeTiles, halo_of
from tiledroads.jobs.driver import Job, Run, dry_run, run_job
from tiledroads.jobs.provenance import about
from tiledroads.jobs.roads.fit import Fit, fit_scene, fits_alike
from tiledroads.jobs.roads.join import join_tiles
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import COARSEST_M, plan_run, recipe
from tiledroads.jobs.roads.tiles.stages import Stages
from tiledroads.jobs.size import check_tile_count
from tiledroads.kernels import alignment
from tiledroads.kernels.arrays import Floats
from tiledroads.options import takes

DATES = ("before", "after")
# Less than for one date, since each holds the imagery of two.
_TILE_SIZE, _REGION_SIDE = 1280, 2560


@takes(ChangeOptions)
def change(options: ChangeOptions) -> RoadChanges:
    """Find the roads that were built or removed between two dates of imagery.

    The dates are aligned, and each stretch of road is judged by the evidence in both.

    Returns
    -------
    RoadChanges
        With `changes` as a GeoDataFrame, whose `status` is new, gone, unchanged or not_observed.

    Raises
    ------
    InputError
        If a source or an option cannot be used, or the dates share no ground.

    Examples
    --------
    >>> found = tiledroads.change(before="2019.tif", after="2024.tif", output="changes.gpkg")
    >>> found.changes.query("status == 'new'").length_m.sum()
    """
    return run_job(ChangeJob(options))


@takes(ChangeOptions)
def estimate_change(options: ChangeOptions) -> dict[str, Any]:
    """Say what `change` would take on with the same arguments, from headers alone.

    Returns
    -------
    dict
        The area in km2, the grid, the tiles, the bytes to read, and the memory in bytes.

    Examples
    --------
    >>> tiledroads.estimate_change(before="2019.tif", after="2024.tif")["area_km2"]
    """
    return dry_run(ChangeJob(options))


class ChangeJob(Job[ChangeOptions, RoadChanges]):
    tile_bytes = 60
    region_bytes = 20

    def plan(self) -> None:
        options = self.options
        self.roads = options.to(RoadOptions)
        after = plan_run(options.after, self.roads)
        before = replace(after, mosaic=_open_before(options, after.mosaic))
        self.plans = {"before": before, "after": after}
        # Never read: it says where there is work, and which files a checkpoint depends on.
        self.mosaic = replace(
            after.mosaic,
            sources=before.mosaic.sources + after.mosaic.sources,
            footprints=before.mosaic.footprints + after.mosaic.footprints,
        )
        tile_size = options.tile_size or min(after.tile_size, _TILE_SIZE)
        check_tile_count(self.mosaic, tile_size)
        self.regions = plan_regions(self.mosaic, tile_size, _REGION_SIDE)
        self.radius = math.ceil(round(options.max_shift / self.mosaic.grid.resolution, 3))
        if self.radius > alignment.MOST_SHIFT:
            most = int(alignment.MOST_SHIFT * self.mosaic.grid.resolution)
            raise InputError(f"With this model, give a --max-shift of {most} or less.")
        self.halo = halo_of(after, self.roads, self.radius)

    def inputs(self) -> list[str]:
        return [path for plan in self.plans.values() for path in plan.mosaic.paths]

    def recipe(self) -> object:
        return recipe(self.plans["after"], self.roads), len(self.plans["before"].mosaic.sources)

    def fit(self, run: Run) -> TileWork:
        def alike(earlier: Arrays, now: Arrays) -> bool:
            return all(fits_alike(_of(date, earlier), _of(date, now)) for date in DATES)

        self.tiles = self._tiles(run.checkpoints.fitted(partial(self._fit, run.engine), alike))
        return self.tiles

    def tile_settings(self) -> bool:
        return self.options.report is not None

    def join(self, run: Run) -> RoadChanges:
        roads, _ = join_tiles(run.records, self.mosaic, self.roads, ["edges"])
        made = about(self.mosaic, self.options)
        for date, plan in self.plans.items():
            own = about(plan.mosaic, self.options)
            made[date] = {"sources": own["sources"], "dates": own["dates"]}
        judged = (judge(e, run.records, self.mosaic) for e in roads["edges"].batches())
        compared_m2 = int(run.records.joined("compared").sum()) * self.mosaic.grid.resolution**2
        return changes_of(judged, self.mosaic.output_crs, round(compared_m2 / 1e6, 6), made)

    def write(self, run: Run, result: RoadChanges) -> RoadChanges:
        if path := run.file("output"):
            result.write(path)
        return result

    def report(self, run: Run, result: RoadChanges) -> bytes:
        from tiledroads.jobs.change.reporting import report_page

        return report_page(result, self.tiles, run)

    def _fit(self, engine: Engine) -> Arrays:
        """Each date's own radiometry and colours, then how the two line up over the scene."""
        arrays = {
            f"{date} {name}": array
            for date, plan in self.plans.items()
            for name, array in fit_scene(plan, self.roads, engine).to_arrays().items()
        }
        tiles = self._tiles({**arrays, "agreement": np.zeros(())})
        smaller = min((plan.mosaic for plan in self.plans.values()), key=lambda m: m.pixels)
        boxes = [window.box for window in sample_windows(smaller, engine, self.options.seed)]
        windows = engine.each(partial(_agreement_in, tiles), boxes)
        return {**arrays, "agreement": np.sum(windows, axis=0) / max(len(windows), 1)}

    def _tiles(self, arrays: Arrays) -> ChangeTiles:
        before, after = (
            Stages.of(plan, Fit.from_arrays(_of(date, arrays)), self.roads)
            for date, plan in self.plans.items()
        )
        overview = self.mosaic.extent if self.tile_settings() else None
        return ChangeTiles(before, after, self.radius, arrays["agreement"], overview)


def _open_before(options: ChangeOptions, after: Mosaic) -> Mosaic:
    """The earlier imagery on the later one's grid. Refuses two that share no ground."""
    before = Mosaic.open(
        options.before, options, None, coarsest=COARSEST_M, screen=after.screen, grid=after.grid
    )
    if (before.source_crs is None) != (after.source_crs is None):
        raise InputError("Only one of --before and --after has a CRS. Georeference both.")
    if not any(map(after.reaches, before.footprints)):
        raise InputError(
            "--before and --after share no ground. Check their CRS, or give imagery of one place."
        )
    return before


def _of(date: str, arrays: Arrays) -> Arrays:
    """One date's part of the fit."""
    prefix = f"{date} "
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _agreement_in(tiles: ChangeTiles, box: Box) -> Floats:
    window = box.snapped(alignment.CELL).grown(alignment.search_reach(tiles.radius))
    before, after = np.split(tiles.read(window), 2)
    return np.asarray(alignment.agreement(before, after, tiles.radius).mean(axis=(0, 1)))
