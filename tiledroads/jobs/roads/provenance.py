"""What tells one run's checkpoints from another's."""

import hashlib
from dataclasses import replace
from uuid import uuid4

from tiledroads.geo.vectors.shapes import read_shapes
from tiledroads.jobs.provenance import plain_options
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.kernels.runtime import OnnxRunner


def recipe(plan: Plan, options: RoadOptions, pictures: tuple[str, ...]) -> object:
    """Files count by what they hold. A callable may have changed, so it matches nothing."""
    model: object = None
    if plan.model:
        runner = plan.model.runner
        content = (
            hashlib.sha256(runner.onnx).digest() if isinstance(runner, OnnxRunner) else uuid4()
        )
        model = content, {**vars(replace(plan.model, name="")), "runner": None}
    hints = None
    if options.hints is not None:
        shapes = read_shapes(options.hints, "points", "lines")
        hints = shapes.to_wkb().tolist(), str(shapes.crs)
    return plain_options(options), model, hints, pictures, plan.tile_size
