"""The method's stages against the truth, as Ameri et al. (2008) report them."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely

from tiledroads.assess.classes import ClassScore, Pairs, score_classes
from tiledroads.assess.lines import offset_rmse
from tiledroads.engine.cluster import engine_for
from tiledroads.engine.layers import Region, Task, gather
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters import areas
from tiledroads.geo.rasters.classes import is_raster
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.shapes import on_grid
from tiledroads.jobs.roads.fit import fit_scene, fit_stretch_of_mask
from tiledroads.jobs.roads.options import EvaluateOptions, RoadOptions
from tiledroads.jobs.roads.pipeline import extract
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.roads.tiles.mask import ROAD
from tiledroads.jobs.roads.tiles.stages import Stages
from tiledroads.jobs.score import lines_of
from tiledroads.kernels.arrays import Bools, Bytes, Floats, trim
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import takes


@dataclass(frozen=True)
class Evaluation:
    """Class 1 is road, and 0 the rest."""

    before_morphology: ClassScore
    after_morphology: ClassScore
    active_nodes: int
    matched_nodes: int
    """Those within the true road's width of its centreline. The RMSE is of these."""
    rmse_x_m: float | None
    rmse_y_m: float | None


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Score the road mask before and after morphology, and the places of the active nodes.

    Returns
    -------
    Evaluation
        Two confusion matrices of pixels, and the nodes' RMSE in metres.

    Examples
    --------
    >>> tiledroads.evaluate("scene.tif", "truth.gpkg", evidence="fcm").after_morphology.kappa
    """
    chosen, truth = options.to(RoadOptions), options.truth
    plan = plan_run(options.source, chosen)
    mosaic, resolution = plan.mosaic, plan.mosaic.grid.resolution
    width = options.truth_width / resolution
    centrelines = truth
    if is_raster(truth):
        centrelines = extract(truth, evidence="mask", max_gap=0, pixel_size=chosen.pixel_size).edges
    lines = on_grid(lines_of(centrelines), mosaic.grid, mosaic.source_crs)
    if not len(lines.query(shapely.box(*mosaic.extent))):
        raise InputError("The truth has no roads on the imagery. Check its CRS.")

    totals: list[Pairs] = [Counter(), Counter()]
    nodes = []
    with engine_for(options) as engine:
        stages = Stages.of(plan, fit_scene(plan, chosen, engine), chosen)
        if is_raster(truth):
            overlay = mosaic.overlay(truth, chosen)
            drawn = partial(_read_truth, overlay, fit_stretch_of_mask(overlay, engine))
        else:
            drawn = partial(_draw_truth, lines, width)
        for _, results in engine.run(partial(_tasks, stages, drawn), plan.regions):
            for *pairs, positions in results:
                for total, more in zip(totals, pairs, strict=True):
                    total.update(more)
                nodes.append(positions)
    points = np.concatenate(nodes) * resolution
    in_metres = shapely.transform(lines.geometries, lambda positions: positions * resolution)
    matched, rmse_y, rmse_x = offset_rmse(points, in_metres, options.truth_width)
    before, after = map(score_classes, totals)
    return Evaluation(before, after, len(points), matched, rmse_x, rmse_y)


def _draw_truth(lines: shapely.STRtree, width: float, tile: Box) -> Bytes:
    near = np.array(areas.near(lines, tile.grown(int(width) + 1)), object)
    road = areas.inside(shapely.STRtree(shapely.buffer(near, width / 2)), tile)
    return np.stack([road, np.ones_like(road)]).view(np.uint8)


def _read_truth(overlay: Mosaic, stretch: Stretch, tile: Box) -> Bytes:
    planes = overlay.read(tile, stretch)
    return np.stack([planes[0] > 127, planes[-1]])


def _tasks(stages: Stages, drawn: Any, region: Region) -> list[Task]:
    def tally(tile: Box, *layers: Bytes) -> tuple[Pairs, Pairs, Floats]:
        nodes = stages.to_graph(tile, *layers).nodes
        mask, evidence = (trim(layer[0], reach) for layer in layers)
        road, known = drawn(tile)
        seen = (evidence > 0) & (known > 0)

        def pairs(found: Bools) -> Pairs:
            counts = np.bincount((2 * road + found)[seen], minlength=4).tolist()
            return Counter({divmod(cell, 2): count for cell, count in enumerate(counts)})

        before, after = pairs(evidence > stages.to_mask.level), pairs(mask == ROAD)
        return before, after, nodes["position"][~nodes["faint"]]

    reach = stages.to_graph.reach
    return gather(tally, *stages.layers(region)[:2], reach=reach)
