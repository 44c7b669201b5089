"""Fine-tuning a model on the user's imagery and road layer."""

import time
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import shapely

from tiledroads.assess.networks import NetworkScore, score_networks
from tiledroads.engine.checkpoints import Checkpoints
from tiledroads.engine.run import Engine, embedded, thread_count
from tiledroads.errors import require
from tiledroads.geo.storage.outputs import Staging
from tiledroads.jobs.driver import check_outputs
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.roads.fit import fit_scene
from tiledroads.jobs.roads.options import RoadOptions, TrainOptions
from tiledroads.jobs.roads.pipeline import network_of
from tiledroads.jobs.roads.tiles.stages import RoadTiles, Stages
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.options import takes
from tiledroads.training.examples import UNKNOWN
from tiledroads.training.sites import Square, cut_squares, open_sites

PACE = 0.5
"""Of the learning rate that training from scratch has."""


@dataclass(frozen=True)
class Training:
    """Scores on the held-out squares. Roads that the layer lacks count as errors in both."""

    before: NetworkScore
    after: NetworkScore
    steps: int
    trained_km2: float
    held_out_km2: float
    offset_m: float
    """The typical shift that was needed to lay the layer on the imagery."""


@takes(TrainOptions)
def train(chosen: TrainOptions) -> Training:
    """Fine-tune the shipped model, or `model`, on your imagery and roads, within `minutes`.

    Returns
    -------
    Training
        The scores on held-out squares, `before` and `after`.

    Examples
    --------
    >>> tiledroads.train("scene.tif", "mapped.gpkg", "mine.onnx", minutes=10)
    >>> tiledroads.extract("scene.tif", model="mine.onnx")
    """
    start, progress = time.monotonic(), chosen.progress
    check_outputs(chosen)
    require("torch", "train")
    require("onnx", "train")
    import torch

    from tiledroads.training.export import from_onnx, to_onnx
    from tiledroads.training.fit import fit

    with embedded(chosen.workers) as engine:
        sites = open_sites(chosen.source, chosen.roads, chosen, engine)
        model = sites[0].plan.model
        assert model is not None
        network, resolution = from_onnx(model), chosen.resolution or model.resolution
        squares, held_out = cut_squares(sites, chosen, engine)
        examples = engine.each(lambda square: square.for_training(held_out), squares)
        scoring = time.monotonic()
        before = _score(model, held_out, engine)
        begin = time.monotonic()
        # The second scoring and the export come out of the minutes too.
        seconds = start + 60 * chosen.minutes - begin - 1.5 * (begin - scoring) - 6
        steps = 0

        def share_done(step: int) -> float:
            nonlocal steps
            steps, spent = step, time.monotonic() - begin
            if progress:
                progress(int(spent), max(int(seconds), 1))
            return spent / max(seconds, 1) if step else 0

        torch.set_num_threads(thread_count(chosen.workers))
        weights = [example.area for example in examples]
        tuned = fit(network, examples, weights, share_done=share_done, pace=PACE, seed=chosen.seed)
        onnx = to_onnx(tuned, resolution, examples)
        with Staging(overwrite=chosen.overwrite) as staging:
            staging.scratch(chosen.output, [".onnx"]).write_bytes(onnx)
        after = _score(replace(model, runner=OnnxRunner(onnx)), held_out, engine)

    def km2(squares: list[Square]) -> float:
        pixels = sum(int((square.distance != UNKNOWN).sum()) for square in squares)
        return round(pixels * resolution**2 / 1e6, 3)

    offset = resolution * float(np.median([np.hypot(*square.shift) for square in squares]))
    return Training(before, after, steps, km2(squares), km2(held_out), round(offset, 1))


def _score(model: ShapeModel, squares: list[Square], engine: Engine) -> NetworkScore:
    """Of the default pipeline, with the squares laid side by side in one plane."""
    found: list[shapely.Geometry] = []
    true: list[shapely.Geometry] = []
    options = RoadOptions()
    for index, square in enumerate(squares):
        mosaic = square.site.plan.mosaic.restricted(shapely.STRtree([shapely.box(*square.core)]))
        plan = replace(square.site.plan, mosaic=mosaic, model=model)
        job = RoadTiles(Stages.of(plan, fit_scene(plan, options, engine), options), ())
        records = RegionRecords(Checkpoints(mosaic, None), plan.regions)
        records.checkpoints.complete(
            engine, job, plan.regions, halo=job.stages.halo, settings=None, progress=None
        )
        edges = network_of(mosaic, records, options).edges.geometry.to_numpy()
        seen = shapely.intersection(square.lines, records.coverage()[0].buffer(1))
        corner, metres = np.subtract(square.core.corner, (0, 1000 * index)), mosaic.grid.resolution
        for total, lines in ((found, shapely.transform(edges, mosaic.from_output)), (true, seen)):
            total += list(
                gpd.GeoSeries(lines).translate(*-corner).scale(metres, metres, origin=(0, 0))
            )
    return score_networks(gpd.GeoSeries(found), gpd.GeoSeries(true))
