"""Fine-tuning a model on the user's imagery and road layer."""

import time
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from tiledroads.assess.networks import NetworkScore, score_networks
from tiledroads.engine.checkpoints import Checkpoints
from tiledroads.engine.run import Engine, Progress, embedded, thread_count
from tiledroads.engine.sample import sample_windows
from tiledroads.errors import InputError, require
from tiledroads.geo import areas
from tiledroads.geo.box import Box
from tiledroads.geo.files import Staging, check_distinct, check_output
from tiledroads.geo.inputs import Sources
from tiledroads.geo.paths import PathLike
from tiledroads.geo.shapes import Vector, on_grid, read_shapes
from tiledroads.jobs.roads.fit import fit_scene, fit_stretch
from tiledroads.jobs.roads.hints import squares_along
from tiledroads.jobs.roads.options import RoadOptions, TrainOptions
from tiledroads.jobs.roads.pipeline import map_regions, network_of
from tiledroads.jobs.roads.plan import Plan, plan_run
from tiledroads.jobs.roads.records import Recorder
from tiledroads.jobs.roads.stages import Stages
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.training import labels
from tiledroads.training.examples import UNKNOWN, Example, distance_to, read_example

PACE = 0.25
"""Of the learning rate that training from scratch has."""
_SQUARES_A_MINUTE, _MOST_SQUARES, _MOST_HELD_OUT = 100, 500, 32
_SURROUND = 96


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


def train(
    source: Sources,
    roads: Vector,
    output: PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Training:
    """Fine-tune the shipped model, or `model`, within `minutes`, and write it for `extract`.

    `roads` are centrelines. They may lack roads and lie some metres off.
    """
    start = time.monotonic()
    chosen = TrainOptions.from_keywords(options)
    check_output(output, [".onnx"], overwrite=overwrite)
    check_distinct([output], [roads])
    if chosen.scheduler or chosen.work_dir:
        raise InputError(
            "Training runs on this machine, in one go. Drop --scheduler and --work-dir."
        )
    require("torch", "train")
    require("onnx", "train")
    import torch

    from tiledroads.training.fit import fit
    from tiledroads.training.network import from_onnx, to_onnx

    plan = plan_run(source, replace(chosen, crs=None))
    assert plan.model is not None
    network, resolution = from_onnx(plan.model), plan.mosaic.grid.resolution
    lines = on_grid(read_shapes(roads, "lines"), plan.mosaic.grid, plan.mosaic.source_crs)
    with embedded(chosen.workers) as engine:
        examples, held_out, offset = _prepare(plan, lines, chosen, engine)
        scoring = time.monotonic()
        before = _score(plan, held_out, engine)
        begin = time.monotonic()
        # The second scoring and the export come out of the minutes too.
        seconds = start + 60 * chosen.minutes - begin - 1.5 * (begin - scoring) - 4
        steps = 0

        def share_done(step: int) -> float:
            nonlocal steps
            steps, spent = step, time.monotonic() - begin
            if progress:
                progress(int(spent), max(int(seconds), 1))
            return spent / max(seconds, 0.5)

        torch.set_num_threads(thread_count(chosen.workers))
        weights = [example.area for example in examples]
        tuned = fit(network, examples, weights, share_done=share_done, pace=PACE, seed=chosen.seed)
        onnx = to_onnx(tuned, chosen.resolution or plan.model.resolution)
        with Staging(overwrite=overwrite) as staging:
            staging.scratch(output, [".onnx"]).write_bytes(onnx)
        after = _score(
            replace(plan, model=replace(plan.model, runner=OnnxRunner(onnx))), held_out, engine
        )
    km2 = resolution**2 / 1e6
    trained, held = (round(pixels * km2, 3) for pixels in (held_out.others, held_out.pixels))
    return Training(before, after, steps, trained, held, round(offset * resolution, 1))


@dataclass(frozen=True)
class _HeldOut:
    squares: list[Box]
    lines: list[shapely.Geometry]
    pixels: int
    others: int


def _prepare(
    plan: Plan, lines: shapely.STRtree, options: TrainOptions, engine: Engine
) -> tuple[list[Example], _HeldOut, float]:
    """Examples round a sample of the squares that have roads, a fifth of which are held out."""
    mosaic, model = plan.mosaic, plan.model
    assert model is not None
    side = 512 if mosaic.pixels > 8e6 else 256 if mosaic.pixels > 1e6 else 128
    stretch = fit_stretch(mosaic, sample_windows(mosaic, engine, options.seed))
    most = min(max(int(_SQUARES_A_MINUTE * options.minutes), 10), _MOST_SQUARES)
    squares = list(islice(squares_along(lines, mosaic, side, options.seed), most))
    boxes = [mosaic.shrunk(square.grown(_SURROUND)) for square in squares]
    read = engine.each(lambda box: read_example(mosaic, stretch, lines, box), boxes)
    cores = [e.distance[(s & b).within(b)] for e, s, b in zip(read, squares, boxes, strict=True)]
    usable = [i for i, core in enumerate(cores) if (core < 8).sum() > 40]
    if len(usable) < 2:
        raise InputError(
            "Too few of the roads lie on the imagery to learn from some and score on others. "
            "Check the CRS of --roads, or give a larger area."
        )
    seen = engine.each(lambda i: labels.road_probability(model, read[i]), usable)
    shifts = dict(zip(usable, labels.offsets([read[i] for i in usable], seen), strict=True))
    held = usable[: min(max(len(usable) // 5, 1), _MOST_HELD_OUT)]

    def corrected(item: tuple[int, Any]) -> Example:
        index, probability = item
        box = boxes[index]
        distance = distance_to(lines, box.moved(*-shifts[index]))
        distance[read[index].distance == UNKNOWN] = UNKNOWN
        for square in (squares[i] & box for i in held if (squares[i] & box).area):
            distance[square.within(box)] = UNKNOWN
        return labels.without_suspected_roads(replace(read[index], distance=distance), probability)

    examples = engine.each(corrected, list(zip(usable, seen, strict=True))[len(held) :])
    truth = [
        shapely.transform(line, lambda points, i=i: points + shifts[i])
        for i in held
        for line in areas.near(lines, squares[i].moved(*-shifts[i]))
    ]
    pixels = [int((cores[i] != UNKNOWN).sum()) for i in usable]
    counts = sum(pixels[: len(held)]), sum(pixels[len(held) :])
    offset = float(np.median([np.hypot(*shift) for shift in shifts.values()]))
    return examples, _HeldOut([squares[i] for i in held], truth, *counts), offset


def _score(plan: Plan, held_out: _HeldOut, engine: Engine) -> NetworkScore:
    """Of the default pipeline, on the grid in metres."""
    area = shapely.STRtree(shapely.box(*np.transpose(held_out.squares)))
    plan, options = replace(plan, mosaic=plan.mosaic.restricted(area)), RoadOptions()
    job = Recorder(Stages.of(plan, fit_scene(plan, options, engine), options), ())
    roads = network_of(
        plan, map_regions(plan, job, engine, Checkpoints(plan.mosaic, None), None), options
    )
    found, observed = (
        shapely.transform(layer.geometry.to_numpy(), plan.mosaic.from_output)
        for layer in (roads.edges, roads.coverage)
    )
    true = shapely.intersection(held_out.lines, shapely.union_all(shapely.buffer(observed, 1)))
    metres = plan.mosaic.grid.resolution
    found, true = (gpd.GeoSeries(shapely.transform(x, lambda p: p * metres)) for x in (found, true))
    return score_networks(found, true)
