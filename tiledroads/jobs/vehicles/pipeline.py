"""The vehicle pipeline: plan, fit, find in each tile, count, write."""

from typing import Any

import numpy as np

from tiledroads.engine.checkpoints import digest
from tiledroads.engine.run import TileWork
from tiledroads.jobs.driver import Job, Run, dry_run, run_job
from tiledroads.jobs.provenance import about
from tiledroads.jobs.vehicles.counts import CLASSES, Tally
from tiledroads.jobs.vehicles.fit import Fit, fit_scene, fits_alike
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.jobs.vehicles.plan import plan_run
from tiledroads.jobs.vehicles.roads import Roads
from tiledroads.jobs.vehicles.tile import VehicleTiles
from tiledroads.jobs.vehicles.traffic import Traffic
from tiledroads.jobs.zones import Zones
from tiledroads.kernels.detector import Detector
from tiledroads.options import takes


@takes(VehicleOptions)
def vehicles(options: VehicleOptions) -> Traffic:
    """Find the vehicles in an orthomosaic, or in each of a drone's photographs.

    With `roads`, only those near its lines are kept, and they are counted on each line. With
    `zones`, they are counted in each polygon.

    Returns
    -------
    Traffic
        With `vehicles`, `edges`, `zones` and `frames` as GeoDataFrames, `counts` and `to_file()`.

    Examples
    --------
    >>> traffic = tiledroads.vehicles("ortho.tif", roads="roads.gpkg")
    >>> traffic.edges.vehicles_per_km.max()
    >>> tiledroads.vehicles("flight/", zones="car_parks.gpkg").counts
    """
    return run_job(VehicleJob(options))


@takes(VehicleOptions)
def estimate_vehicles(options: VehicleOptions) -> dict[str, Any]:
    """Say what `vehicles` would take on with the same arguments, from headers alone.

    Returns
    -------
    dict
        As from `estimate`.

    Examples
    --------
    >>> tiledroads.estimate_vehicles("ortho.tif")["tiles"]
    """
    return dry_run(VehicleJob(options))


class VehicleJob(Job[VehicleOptions, Traffic]):
    def plan(self) -> None:
        options = self.options
        self.scene = scene = plan_run(options)
        self.mosaic, self.regions, self.halo = scene.mosaic, scene.regions, scene.halo
        ground, self.roads, self.zones = scene.survey.ground, None, None
        if options.roads is not None:
            self.roads = Roads.read(options.roads, ground, options.road_distance)
        if options.zones is not None:
            self.zones = Zones.read(options.zones, ground)

    def inputs(self) -> list[str]:
        return [*self.scene.survey.paths, *self.scene.survey.ground.paths]

    def recipe(self) -> object:
        finder = self.scene.finder
        model = digest(finder.runner.onnx) if isinstance(finder, Detector) else None
        return model, [frame.laid.transform[:6] for frame in self.scene.survey.frames]

    def fit(self, run: Run) -> TileWork:
        arrays = run.checkpoints.fitted(
            lambda: fit_scene(self.scene, run.engine).to_arrays(), fits_alike
        )
        self.fitted = Fit.from_arrays(arrays)
        return VehicleTiles.of(self.scene, self.fitted, with_overview=self.tile_settings())

    def tile_settings(self) -> bool:
        return self.options.report is not None

    def join(self, run: Run) -> Traffic:
        tally = Tally(self.scene.survey, self.roads, self.zones)
        tally.count(run.records)
        totals, made = _totals(tally), about(tally.survey.ground, self.options)
        if made["dates"]:
            totals["dates"] = made["dates"]
        if len(self.fitted.centres):
            totals |= self.fitted.summary(self.options.road_clusters)
        return Traffic(tally, totals, made)

    def write(self, run: Run, result: Traffic) -> Traffic:
        for keyword, layer in (("output", None), ("counts", None), ("edges", "edges")):
            if path := run.file(keyword):
                result.write(path, layer)
        return result

    def report(self, run: Run, result: Traffic) -> bytes:
        from tiledroads.jobs.vehicles.reporting import report_page

        return report_page(result, self.fitted, run.records, run.engine, run.timings)


def _totals(tally: Tally) -> dict[str, Any]:
    """What --json prints. With frames, the counts and areas are sums over them."""
    classes, survey = np.sum(tally.classes, axis=0).tolist(), tally.survey
    totals = {
        "vehicles": sum(classes),
        "classes": dict(zip(CLASSES, classes, strict=True)),
        "observed_km2": round(sum(tally.observed_m2) / 1e6, 6),
    }
    if survey.frames:
        totals["frames"] = [
            {"frame": frame.name, "time": frame.time, "vehicles": int(counts.sum())}
            for frame, counts in zip(survey.frames, tally.classes, strict=True)
        ]
    if survey.left_out:
        totals["left_out"] = survey.left_out
    if tally.roads:
        totals["off_road"] = tally.off_road
        totals["road_km"] = round(float(tally.edge_metres.sum()) / 1000, 3)
    if tally.zones:
        totals["zones"] = len(tally.zones)
    return totals
