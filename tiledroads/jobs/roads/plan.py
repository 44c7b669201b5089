"""What is settled before any pixel is read: the model, the mosaic, its grid and its regions."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from uuid import uuid4

from tiledroads.engine.checkpoints import fingerprints_of
from tiledroads.engine.layers import ALIGN, Region
from tiledroads.engine.run import plan_regions
from tiledroads.errors import InputError
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.shapes import read_shapes
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.size import check_tile_count
from tiledroads.kernels.arrays import round_up
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import ShapeModel

COARSEST_M = 5.0
"""The largest pixel that roads are looked for in. Web maps at zoom 15 have up to 4.8 m."""
MAX_TREE_KM2 = 10_000


@dataclass(frozen=True)
class Plan:
    mosaic: Mosaic
    model: ShapeModel | None
    """None where the source is a mask."""
    tile_size: int
    heights: Mosaic | None = None
    """A surface model, on the same grid."""

    @cached_property
    def regions(self) -> list[Region]:
        return plan_regions(self.mosaic, self.tile_size)


def plan_run(source: Sources, options: RoadOptions) -> Plan:
    """Load the model and read the sources' headers."""
    is_mask = options.evidence == "mask"
    model = None if is_mask else ShapeModel.load(options)
    # A model knows roads at one scale only. Raster outputs are resampled from its grid.
    is_mapped = model is not None and options.evidence != "fcm"
    resolution = (None if is_mapped else options.resolution) or (model.resolution if model else 1.0)
    mosaic = Mosaic.open(
        source, options, resolution, coarsest=COARSEST_M, is_mask=is_mask, screen=not is_mask
    )
    tile_size = options.tile_size or _default_tile_size(mosaic, model)
    check_tile_count(mosaic, tile_size)
    if options.tree and mosaic.pixels * resolution**2 > MAX_TREE_KM2 * 1e6:
        raise InputError(
            f"--tree holds all nodes in memory, and so takes up to {MAX_TREE_KM2:,} km2. "
            "Drop it, or give --aoi."
        )
    heights = None
    if options.heights is not None:
        if model is None or not model.has_details or options.evidence == "fcm":
            raise InputError("--heights helps the shipped models alone. Drop it, or use those.")
        heights = mosaic.overlay(options.heights, options, "heights")
    return Plan(mosaic, model, tile_size, heights)


def _default_tile_size(mosaic: Mosaic, model: ShapeModel | None) -> int:
    if model and model.scaling != "local":
        return 1024  # Most models need far more memory for a pixel than the shipped ones.
    side = max(mosaic.extent.snapped(ALIGN).shape)
    if model and model.anchor and 1024 < side < 4096:
        return round_up(side / 2, ALIGN)  # A tile of the best model takes seconds: share them out.
    return 2048


def recipe(plan: Plan, options: RoadOptions) -> object:
    """The content of the model, hints and heights. A callable may have changed: it matches none."""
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
    return model, hints, plan.heights and fingerprints_of(plan.heights)
