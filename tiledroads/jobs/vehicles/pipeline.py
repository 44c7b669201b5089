"""The vehicle pipeline: plan, fit, find in each tile, count on the roads, write."""

from functools import partial
from typing import Any

import numpy as np

from tiledroads.engine.checkpoints import checkpoints_for
from tiledroads.engine.cluster import engine_for
from tiledroads.engine.run import Progress
from tiledroads.errors import InputError
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.storage.outputs import Staging, check_distinct, check_output, suffix_of
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors import layers as vectors
from tiledroads.geo.vectors.shapes import Vector
from tiledroads.jobs.provenance import about
from tiledroads.jobs.records import RegionRecords, merge
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.timings import timed
from tiledroads.jobs.vehicles.fit import Fit, fit_scene, fits_alike
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.jobs.vehicles.plan import Plan, plan_run
from tiledroads.jobs.vehicles.roads import Roads
from tiledroads.jobs.vehicles.tile import Search
from tiledroads.jobs.vehicles.traffic import CLASSES, OnRoads, Traffic, classes_of

_PAGE = (".html",)


def vehicles(
    source: Sources,
    output: PathLike | None = None,
    *,
    roads: RoadNetwork | Vector | None = None,
    edges: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    client: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Traffic:
    """Find the vehicles in a raster, or in several as a mosaic.

    With `roads`, only those near its lines are kept, and counted on each. The other keywords are
    the options of `tiledroads vehicles`, with underscores; `client` and `progress` are as for
    `extract`. Raises `InputError` for what cannot be used.
    """
    timings: dict[str, float] = {}
    with timed(timings, "plan"):
        chosen = VehicleOptions.from_keywords(options)
        if edges is not None and roads is None:
            raise InputError("--edges writes the roads with their counts. Give --roads too.")
        if roads is None and chosen.road_distance != VehicleOptions.road_distance:
            raise InputError("--road-distance is measured from roads. Give --roads too.")
        plan = plan_run(source, chosen)
        _check_outputs(plan, [output, edges], report, roads, overwrite=overwrite)
        lines = None if roads is None else Roads.read(roads, plan.mosaic, chosen.road_distance)
    recipe = partial(plan.recipe, with_overview=report is not None)
    with (
        engine_for(chosen, client) as engine,
        checkpoints_for(plan.mosaic, recipe, chosen.work_dir, output) as checkpoints,
        Staging(overwrite=overwrite) as staging,
    ):
        with timed(timings, "fit"):
            fitted = checkpoints.fitted(lambda: fit_scene(plan, engine).to_arrays(), fits_alike)
            fit = Fit.from_arrays(fitted)
        with timed(timings, "find"):
            search = Search.of(plan, fit, with_overview=report is not None)
            checkpoints.complete(
                engine, search, plan.regions, halo=plan.halo, merge=merge, progress=progress
            )
            records = RegionRecords(checkpoints, plan.regions)
        with timed(timings, "count and write"):
            traffic = _traffic_of(plan, fit, records, lines)
            for name, layer in ((output, None), (edges, "edges")):
                if name is not None:
                    traffic.write(staging.scratch(name, vectors.SUFFIXES), layer)
        if report is not None:
            from tiledroads.jobs.vehicles.reporting import report_page

            page = report_page(traffic, fit, records, engine, timings)
            staging.scratch(report, _PAGE).write_bytes(page)
    return traffic


def _check_outputs(
    plan: Plan, layers: list[PathLike | None], report: Any, roads: Any, *, overwrite: bool
) -> None:
    for name in (name for name in layers if name is not None):
        check_output(name, vectors.SUFFIXES, overwrite=overwrite)
        vectors.check_crs(suffix_of(name), plan.mosaic.output_crs)
    if report is not None:
        check_output(report, _PAGE, overwrite=overwrite)
    inputs = *plan.mosaic.paths, roads, plan.options.aoi, plan.options.exclude
    check_distinct([*layers, report], inputs)


def _traffic_of(plan: Plan, fit: Fit, records: RegionRecords, roads: Roads | None) -> Traffic:
    mosaic, grid = plan.mosaic, plan.mosaic.grid
    boxes = np.concatenate([records.checkpoints[region]["vehicles"] for region in plan.regions])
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
