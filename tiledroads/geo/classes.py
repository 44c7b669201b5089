"""Reading two class rasters side by side."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from rasterio.vrt import WarpedVRT

from tiledroads.errors import InputError, redact
from tiledroads.geo.access import opened
from tiledroads.geo.box import Box
from tiledroads.geo.paths import RASTER_SUFFIXES, PathLike, expand

Masked = np.ma.MaskedArray[Any, Any]


def is_raster(name: object) -> TypeGuard[PathLike]:
    suffix = isinstance(name, str | os.PathLike) and Path(redact(os.fspath(name))).suffix.lower()
    return suffix in {*RASTER_SUFFIXES, ".vrt"}


def paired_blocks(proposal: PathLike, truth: PathLike) -> Iterator[tuple[Masked, Masked]]:
    """Blocks of both on the truth's grid. A declared no-data value of 0 is left as 0."""
    (found_path, *_), (true_path, *_) = expand(proposal), expand(truth)
    with opened(found_path) as found, opened(true_path) as true:
        same_grid = found.shape == true.shape and found.transform.almost_equals(
            true.transform, 1e-9
        )
        if found.crs and true.crs and not (same_grid and found.crs == true.crs):
            grid = {key: getattr(true, key) for key in ("crs", "transform", "width", "height")}
            found = WarpedVRT(
                found, nodata=np.nan, dtype="float64", **grid, **_source_nodata(found)
            )
        elif found.shape != true.shape:
            raise InputError(
                f"{found_path} and {true_path} differ in size, and one has no CRS to align them "
                "by. Georeference both, or give two of one size."
            )
        for box in Box(0, 0, *true.shape).split(2048):
            yield _read(found, box), _read(true, box)


def _source_nodata(dataset: Any) -> dict[str, Any]:
    return {"src_nodata": None} if dataset.nodata == 0 else {}


def _read(dataset: Any, box: Box) -> Masked:
    window = (box.top, box.bottom), (box.left, box.right)
    first = dataset.read(1, window=window, masked=dataset.nodata != 0)
    if dataset.count > 2 and np.ma.any(
        np.ma.masked_invalid(first) != dataset.read([2, 3], window=window)
    ):
        raise InputError(f"{dataset.name} is in colour. Give one band of classes.")
    return np.ma.masked_invalid(first)
