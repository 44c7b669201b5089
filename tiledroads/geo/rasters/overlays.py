"""Heights and labels, in any grid or CRS, laid over the imagery's grid."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.inputs import Sources, describe_all
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.sources import Source
from tiledroads.options import SceneOptions


class _AsStored(SceneOptions):
    as_stored = True


def lay_over(
    imagery: Mosaic, named: Sources, options: SceneOptions, holds: Literal["heights", "labels"]
) -> Mosaic:
    """All bands of other rasters. Refuses those that miss the imagery."""
    plain = _AsStored(sign=options.sign, requester_pays=options.requester_pays)
    is_labels = holds == "labels"
    described = describe_all(named, plain, coarsest=math.inf, is_mask=is_labels)
    sources = [replace(_placed(source, imagery), holds=holds) for source in described]
    if is_labels:
        sources = [replace(source, overviews=()) for source in sources]
    elif any(source.has_scale for source in sources):
        sources = [replace(source, dtype="float32") for source in sources]
    placed = {source: _footprint(source, imagery) for source in sources}
    if not (kept := {source: box for source, box in placed.items() if imagery.reaches(box)}):
        raise InputError(
            f"The {holds} in {sources[0].path} miss the imagery. "
            f"Check the CRS of both, or give {holds} of this area."
        )
    return Mosaic(imagery.grid, tuple(kept), tuple(kept.values()), imagery.output_crs, True)


def _placed(source: Source, imagery: Mosaic) -> Source:
    """Where one of the two has no CRS, they share their coordinates or else their pixels."""
    grid, extent = imagery.grid, imagery.extent
    if source.crs is not None and grid.crs is not None:
        return source
    if not (source.transform.is_identity or grid.transform.is_identity):
        in_same_coordinates = replace(source, crs=grid.crs)
        if imagery.reaches(_footprint(in_same_coordinates, imagery)):
            return in_same_coordinates
    if source.shape != extent.shape:
        raise InputError(
            f"{source.path} and the imagery differ in size, and one has no CRS to align them by. "
            "Georeference both, or give two of one size."
        )
    return replace(source, crs=grid.crs, transform=grid.transform_of(extent))


def _footprint(source: Source, imagery: Mosaic) -> Box:
    try:
        return imagery.grid.footprint(source)
    except InputError:  # It is far away, or so large that this grid cannot hold its corners.
        corners = np.reshape(imagery.extent, (2, 2)).astype(float)
        with np.errstate(invalid="ignore"):
            is_near = Box(0, 0, *source.shape).holds(imagery.grid.in_source(corners, source)).any()
        return imagery.extent if is_near else Box(0, 0, 0, 0)
