"""Fine-tuning a road model on the user's imagery, with or without a road layer."""

import time
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import shapely

from tiledroads.assess.networks import NetworkScore, score_networks
from tiledroads.engine.checkpoints import Checkpoints
from tiledroads.engine.run import Engine, embedded, thread_count
from tiledroads.errors import require
from tiledroads.geo.rasters.areas import outline
from tiledroads.geo.storage.outputs import Staging
from tiledroads.jobs.driver import check_outputs
from tiledroads.jobs.records import RegionRecords
from tiledroads.jobs.roads.fit import Fit
from tiledroads.jobs.roads.join import join_tiles
from tiledroads.jobs.roads.options import RoadOptions, TrainOptions
from tiledroads.jobs.roads.tiles.stages import RoadTiles, Stages
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import ModelOptions
from tiledroads.options import takes
from tiledroads.training.roads.sites import Square, cut_squares, open_sites

PACE = 0.3
"""Of the learning rate that training from scratch has."""


@dataclass(frozen=True)
class Training:
    """Scores on the held-out squares, against your roads or else those of the `best` model.

    Roads that your layer lacks count as errors, both before and after.
    """

    before: NetworkScore
    after: NetworkScore
    steps: int
    trained_km2: float
    held_out_km2: float
    offset_m: float
    """The typical shift that was needed to lay the layer on the imagery."""


@takes(TrainOptions)
def train(options: TrainOptions) -> Training:
    """Fine-tune a road model on your imagery, and write it for `extract`.

    It learns from `roads`. Without them, the `best` model labels a sample of the imagery, and the
    `fast` one learns from that.

    Returns
    -------
    Training
        The scores on held-out squares, `before` and `after`.

    Examples
    --------
    >>> tiledroads.train("scene.tif", "mapped.gpkg", "mine.onnx", minutes=10)
    >>> tiledroads.train("scene.tif", output="taught.onnx", steps=2000)
    >>> tiledroads.extract("scene.tif", model="mine.onnx")
    """
    start = time.monotonic()
    check_outputs(options)
    require("torch", "train")
    require("onnx", "train")
    import torch

    from tiledroads.training.roads.export import from_onnx, to_onnx
    from tiledroads.training.roads.fit import Crops, fit
    from tiledroads.training.roads.loss import CAUTION
    from tiledroads.training.roads.networks import BestNet

    with embedded(options.workers) as engine:
        sites = open_sites(options.source, options.roads, options, engine)
        check_outputs(options, [path for site in sites for path in site.plan.mosaic.paths])
        model = sites[0].plan.model
        assert model is not None and options.output is not None
        network = from_onnx(model)
        if isinstance(network, BestNet):
            network.backbone.freeze(4)
        labeller = model
        if options.roads is None or not model.has_details:
            quality = "best" if options.roads is None else "fast"
            labeller = ShapeModel.load(ModelOptions(quality=quality))
        squares, held_out = cut_squares(sites, labeller, options, engine)
        examples = engine.each(
            lambda square: square.for_training(held_out, is_complete=options.complete), squares
        )
        truth = _side_by_side(held_out, labeller if options.roads is None else None, engine)
        scoring = time.monotonic()
        before = score_networks(_side_by_side(held_out, model, engine), truth)
        begin = time.monotonic()
        # The second scoring and the export come out of the minutes too.
        spare = 1.5 * (begin - scoring) + (15 if model.anchor else 6)
        seconds = max(start + 60 * options.planned_minutes - begin - spare, 1)
        steps = 0

        def share_done(step: int) -> float:
            nonlocal steps
            steps = step
            share = step / options.steps if options.steps else (time.monotonic() - begin) / seconds
            if options.progress:
                options.progress(min(int(100 * share), 100), 100)
            return share if step else 0

        torch.set_num_threads(thread_count(options.workers))
        torch.manual_seed(options.seed)
        weights = [example.area for example in examples]
        crops = Crops(examples, weights, 3 if model.anchor else 6, options.seed)
        network.to("cuda" if torch.cuda.is_available() else "cpu")
        network.raise_roads(CAUTION)
        tuned = fit(network, crops, share_done=share_done, pace=PACE).cpu()
        tuned.raise_roads(-CAUTION)
        onnx = to_onnx(tuned, model.resolution, examples)
        with Staging(overwrite=options.overwrite) as staging:
            staging.scratch(options.output, [".onnx"]).write_bytes(onnx)
        result = replace(model, runner=OnnxRunner(onnx), has_details=True)
        after = score_networks(_side_by_side(held_out, result, engine), truth)

    def km2(squares: list[Square]) -> float:
        return round(sum(square.core_pixels for square in squares) * model.resolution**2 / 1e6, 3)

    offset = model.resolution * float(np.median([np.hypot(*square.shift) for square in squares]))
    return Training(before, after, steps, km2(squares), km2(held_out), round(offset, 1))


def _side_by_side(squares: list[Square], model: ShapeModel | None, engine: Engine) -> gpd.GeoSeries:
    """The roads that a model finds in the squares, or else the user's, in one plane in metres."""
    result: list[shapely.Geometry] = []
    for index, square in enumerate(squares):
        if model:
            lines = _extracted(square, model, engine)
        else:
            seen = outline(square.seen.view(np.uint8), square.box)
            lines = shapely.intersection(square.lines, seen & shapely.box(*square.core))
        corner = np.subtract(square.core.corner, (0, 1000 * index))
        metres = square.site.plan.mosaic.grid.resolution
        result += list(
            gpd.GeoSeries(lines).translate(*-corner).scale(metres, metres, origin=(0, 0))
        )
    return gpd.GeoSeries(result)


def _extracted(square: Square, model: ShapeModel, engine: Engine) -> np.ndarray:
    """The edges that `extract` finds in a square's core, on the grid."""
    options = RoadOptions()
    mosaic = square.site.plan.mosaic.restricted(shapely.STRtree([shapely.box(*square.core)]))
    plan = replace(square.site.plan, mosaic=mosaic, model=model)
    work = RoadTiles(Stages.of(plan, Fit(square.site.stretch), options), ())
    records = RegionRecords(Checkpoints(mosaic, None), plan.regions, engine)
    records.checkpoints.complete(
        engine, work, plan.regions, halo=work.stages.halo, settings=None, progress=None
    )
    edges = (
        join_tiles(records, mosaic, options, ["edges"])[0]["edges"].to_frame().geometry.to_numpy()
    )
    return np.asarray(shapely.transform(edges, mosaic.from_output))
