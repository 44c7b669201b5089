"""What a result was made from: for its reader, and to tell one run's checkpoints from another's."""

import hashlib
from dataclasses import fields, replace
from typing import Any
from uuid import uuid4

from tiledroads.geo.paths import short_name
from tiledroads.geo.shapes import read_shapes
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.options import flag
from tiledroads.version import VERSION

_HOW_IT_RAN = {"workers", "scheduler", "work_dir", "sign", "requester_pays", "tile_size"}
_FILES = {"model", "hints", "aoi", "exclude", "speeds"}
_MOST_SOURCES = 1000


def about(plan: Plan, options: RoadOptions) -> dict[str, Any]:
    """Outputs get passed on, so this names local files without their folders."""

    def shown(name: str, value: Any) -> str:
        if name == "morphology":
            return ",".join(f"{operator}:{size}" for operator, size in value) or "none"
        if isinstance(value, tuple):
            return ",".join(map(str, value))
        if name in _FILES:
            return short_name(value) if isinstance(value, str) else type(value).__name__
        return str(value)

    sources = plan.mosaic.sources
    more = [f"and {len(sources) - _MOST_SOURCES:,} more"] * (len(sources) > _MOST_SOURCES)
    return {
        "version": VERSION,
        "options": {flag(name): shown(name, value) for name, value in _chosen(options).items()},
        "sources": [short_name(source.path) for source in sources[:_MOST_SOURCES]] + more,
        "dates": sorted({source.date for source in sources if source.date}),
    }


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
    plain = {key: value for key, value in _chosen(options).items() if key not in {*_FILES, "crs"}}
    return plain, model, hints, pictures, plan.tile_size


def _chosen(options: RoadOptions) -> dict[str, Any]:
    values = {spec.name: getattr(options, spec.name) for spec in fields(options)}
    return {k: value for k, value in values.items() if value is not None and k not in _HOW_IT_RAN}
