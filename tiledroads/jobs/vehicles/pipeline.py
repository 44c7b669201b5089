"""The vehicle pipeline: plan, fit, find in each tile, count on the roads, write."""

from typing import Any

import numpy as np

from tiledroads.engine.checkpoints import digest
from tiledroads.engine.run import TileWork
from tiledroads.jobs.driver import Job, Run, dry_run, run_job
from tiledroads.jobs.provenance import about
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.vehicles.fit import Fit, fit_scene, fits_alike
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.jobs.vehicles.plan import Plan, plan_run
from tiledroads.jobs.vehicles.roads import Roads
from tiledroads.jobs.vehicles.tile import VehicleTiles
from tiledroads.jobs.vehicles.traffic import CLASSES, OnRoads, Traffic, classes_of
from tiledroads.kernels.detector import Detector
from tiledroads.options import takes


@takes(VehicleOptions)
def vehicles(options: VehicleOptions) -> Traffic:
    """Find the vehicles in a raster, or in several as a mosaic.

    With `roads`, only those near its lines are kept, and they are counted on each line.

    Returns
    -------
    Traffic
        With `vehicles` and the counted `edges` as GeoDataFrames, and `to_file()`.

    Examples
    --------
    >>> traffic = tiledroads.vehicles("ortho.tif", roads="roads.gpkg")
    >>> traffic.edges.vehicles_per_km.max()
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
        self.roads = None
        if options.roads is not None:
            self.roads = Roads.read(options.roads, self.mosaic, options.road_distance)

    def recipe(self) -> object:
        finder = self.scene.finder
        return digest(finder.runner.onnx) if isinstance(finder, Detector) else None

    def fit(self, run: Run) -> TileWork:
        arrays = run.checkpoints.fitted(
            lambda: fit_scene(self.scene, run.engine).to_arrays(), fits_alike
        )
        self.fitted = Fit.from_arrays(arrays)
        return VehicleTiles.of(self.scene, self.fitted, with_overview=self.tile_settings())

    def tile_settings(self) -> bool:
        return self.options.report is not None

    def join(self, run: Run) -> Traffic:
        return _traffic_of(self.scene, self.fitted, run.records, self.roads)

    def write(self, run: Run, result: Traffic) -> Traffic:
        if path := run.file("output"):
            result.write(path)
        if path := run.file("edges"):
            result.write(path, "edges")
        return result

    def report(self, run: Run, result: Traffic) -> bytes:
        from tiledroads.jobs.vehicles.reporting import report_page

        return report_page(result, self.fitted, run.records, run.engine, run.timings)


def _traffic_of(plan: Plan, fit: Fit, records: RegionRecords, roads: Roads | None) -> Traffic:
    mosaic, grid = plan.mosaic, plan.mosaic.grid
    boxes = records.joined("vehicles")
    boxes = boxes[np.lexsort(boxes.T[::-1])]
    coverage, pixels = records.coverage()
    made, on_roads = about(mosaic, plan.options), None
    more: dict[str, Any] = {"dates": made["dates"]} if made["dates"] else {}
    if roads:
        edge_ids = roads.nearest(boxes[:, :2])
        more["off_road"] = int((edge_ids < 0).sum())
        boxes, edge_ids = boxes[edge_ids >= 0], edge_ids[edge_ids >= 0]
        on_roads = OnRoads(roads, edge_ids, roads.counted(edge_ids, coverage, grid.resolution))
        more["road_km"] = round(float(np.sum(on_roads.columns["observed_m"].to_numpy())) / 1000, 3)
    if len(fit.centres):
        more |= fit.summary(plan.options.road_clusters)
    counts = np.bincount(classes_of(boxes, grid), minlength=len(CLASSES)).tolist()
    totals = {
        "vehicles": len(boxes),
        "classes": dict(zip(CLASSES, counts, strict=True)),
        "observed_km2": round(pixels * grid.resolution**2 / 1e6, 6),
    }
    return Traffic(mosaic, boxes, on_roads, totals | more, made)
