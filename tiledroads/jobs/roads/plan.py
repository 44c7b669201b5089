"""What is settled before any pixel is read: the model, the mosaic, its grid and its regions."""

from dataclasses import dataclass
from functools import cached_property

from tiledroads.engine.layers import Region
from tiledroads.engine.run import plan_regions
from tiledroads.errors import InputError
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.size import check_tile_count
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import ModelOptions

COARSEST_M = 4.0
MAX_TREE_KM2 = 10_000


@dataclass(frozen=True)
class Plan:
    mosaic: Mosaic
    model: ShapeModel | None
    """None where the source is a mask."""
    tile_size: int

    @cached_property
    def regions(self) -> list[Region]:
        return plan_regions(self.mosaic, self.tile_size)


def plan_run(source: Sources, options: ModelOptions) -> Plan:
    is_mask = getattr(options, "evidence", None) == "mask"
    model = None if is_mask else ShapeModel.load(options)
    resolution = options.resolution or (model.resolution if model else 1.0)
    mosaic = Mosaic.open(source, options, resolution, coarsest=COARSEST_M, is_mask=is_mask)
    # Most models need far more memory for a pixel than the shipped one and its offspring.
    tile_size = options.tile_size or (2048 if model is None or model.scaling == "local" else 1024)
    check_tile_count(mosaic, tile_size)
    if getattr(options, "tree", False) and mosaic.pixels * resolution**2 > MAX_TREE_KM2 * 1e6:
        raise InputError(
            f"--tree holds all nodes in memory, and so takes up to {MAX_TREE_KM2:,} km2. "
            "Drop it, or give --aoi."
        )
    return Plan(mosaic, model, tile_size)
