"""Reading windows of one source."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import Resampling
from rasterio.errors import RasterioError

from tiledroads.geo.box import Box
from tiledroads.geo.sources import Source, has_mask_band
from tiledroads.kernels.arrays import Bools

Patch = tuple[NDArray[Any], Bools]
"""(band, row, column) values, and which pixels hold imagery."""


class Reader:
    """Opens the source's files on first use, and afresh after a failure."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._datasets: dict[Source, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for dataset in self._datasets.values():
            dataset.close()

    def read(self, window: Box, shape: tuple[int, int]) -> Patch:
        """Source pixels, averaged down to `shape` (from an overview, where there is one)."""
        if self.source.array is not None:
            return _read(self.source.array, self.source, window, shape)
        what = f"rows {window.top}-{window.bottom}, columns {window.left}-{window.right}"
        patches = [
            file.access.persist(file.path, what, partial(self._attempt, file, window, shape))
            for file in (self.source, *self.source.other_bands)
        ]
        if len(patches) == 1:
            return patches[0]
        values, valid = zip(*patches, strict=True)
        return np.concatenate(values), np.logical_or.reduce(valid)

    def _attempt(self, file: Source, window: Box, shape: tuple[int, int], fresh: bool) -> Patch:
        if fresh and file in self._datasets:
            self._datasets.pop(file).close()
        if (dataset := self._datasets.get(file)) is None:
            dataset = file.access.open(file.path, sidecars=bool(file.sidecars), fresh=fresh)
            self._datasets[file] = dataset
            # GDAL takes a mask or an overview that it failed to fetch for one that is not there.
            found = dataset.shape, tuple(dataset.overviews(1)), has_mask_band(dataset)
            if found != (file.shape, file.overviews, file.has_mask_band):
                raise RasterioError("its header is not what it was at the start")
        return _read(dataset, file, window, shape)


def _read(dataset: Any, source: Source, window: Box, shape: tuple[int, int]) -> Patch:
    ranges = (window.top, window.bottom), (window.left, window.right)
    where = {"window": ranges, "out_shape": shape}
    averaged = shape != window.shape and source.palette is None
    values = dataset.read(
        source.bands,
        resampling=Resampling.average if averaged else Resampling.nearest,
        out_dtype=None if source.dtype == "uint8" else np.float32,
        **where,
    )
    valid = np.ones(shape, bool)
    if source.nodata is not None:
        with np.errstate(over="ignore"):  # The least float64 is -inf here, as are its pixels.
            valid &= (values != source.nodata).any(axis=0)
    if source.alpha:
        valid &= dataset.read(source.alpha, **where) > 0
    if source.has_mask_band:
        valid &= dataset.read_masks(1, **where) > 0
    if values.dtype.kind == "f":
        valid &= np.isfinite(values).all(axis=0)
        np.copyto(values, 0, where=~valid)
    if source.palette is not None:
        values = source.palette.take(values[0], axis=1, mode="clip")
    return values, valid
