"""The road pipeline: plan, fit, map, gather, stitch, finish."""

from functools import partial
from typing import Any

import shapely

from tiledroads.engine.checkpoints import Checkpoints, checkpoints_for
from tiledroads.engine.cluster import engine_for
from tiledroads.engine.run import Engine, Progress
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.storage.outputs import Staging
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors.layers import VectorLayer
from tiledroads.jobs.provenance import about
from tiledroads.jobs.records import merge
from tiledroads.jobs.roads.finish import join_tiles
from tiledroads.jobs.roads.fit import Fit, fit_scene, fits_alike
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.outputs import Outputs
from tiledroads.jobs.roads.plan import Plan, plan_run
from tiledroads.jobs.roads.provenance import recipe
from tiledroads.jobs.roads.records import Recorder, Records
from tiledroads.jobs.roads.speeds import SpeedTable
from tiledroads.jobs.roads.stages import Stages
from tiledroads.jobs.timings import timed


def extract(
    source: Sources,
    output: PathLike | None = None,
    *,
    active_nodes: PathLike | None = None,
    mask: PathLike | None = None,
    membership: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    client: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> RoadNetwork:
    """Extract one road network from a raster, or from several as a mosaic.

    The keywords are the options of `tiledroads extract`, with underscores: `evidence="fcm"`,
    `road_clusters=[2, 5]`, `max_gap=20`. `client` is a Dask client to run on, and `progress` is
    told the tiles done and their number. Raises `InputError` for what cannot be used.
    """
    timings: dict[str, float] = {}
    with timed(timings, "plan"):
        chosen = RoadOptions.from_keywords(options)
        SpeedTable.load(chosen.speeds)  # A bad one is refused now, not at the end.
        outputs = Outputs(output, active_nodes, mask, membership, report)
        outputs.check_names(overwrite=overwrite)
        plan = plan_run(source, chosen)
        outputs.check_against(plan.mosaic, chosen)
    made_of = partial(recipe, plan, chosen, outputs.pictures)
    with (
        engine_for(chosen, client) as engine,
        checkpoints_for(plan.mosaic, made_of, chosen.work_dir, output) as checkpoints,
        Staging(overwrite=overwrite) as staging,
    ):
        with timed(timings, "fit"):
            fit = checkpoints.fitted(
                lambda: fit_scene(plan, chosen, engine).to_arrays(), fits_alike
            )
            stages = Stages.of(plan, Fit.from_arrays(fit), chosen)
        with timed(timings, "map and gather"):
            records = map_regions(
                plan, Recorder(stages, outputs.pictures), engine, checkpoints, progress
            )
        with timed(timings, "stitch and finish"):
            roads = network_of(plan, records, chosen)
        with timed(timings, "write"):
            outputs.write_data(staging, roads, records, plan.mosaic)
        if report:
            from tiledroads.jobs.roads.reporting import report_page

            page = report_page(roads, records, stages, engine, timings)
            outputs.scratch(staging, "report").write_bytes(page)
    return roads


def map_regions(
    plan: Plan, job: Recorder, engine: Engine, checkpoints: Checkpoints, progress: Progress | None
) -> Records:
    halo = job.stages.halo
    checkpoints.complete(engine, job, plan.regions, halo=halo, merge=merge, progress=progress)
    return Records(checkpoints, plan.regions)


def network_of(plan: Plan, records: Records, options: RoadOptions) -> RoadNetwork:
    mosaic = plan.mosaic
    cores = [region.core for region in plan.regions]
    layers, totals = join_tiles(records.graphs_in, cores, mosaic, options)
    observed, pixels = records.coverage()
    # A straight border is a curve in another projection.
    polygons = shapely.transform(shapely.get_parts(observed.segmentize(512)), mosaic.to_output)
    layers["coverage"] = VectorLayer.of("Polygon", mosaic.output_crs, polygons)
    made = about(mosaic, options)
    extra = {"dates": made["dates"]} if made["dates"] else {}
    area = round(pixels * mosaic.grid.resolution**2 / 1e6, 6)
    return RoadNetwork(layers, {**totals, "observed_km2": area, **extra}, made)
