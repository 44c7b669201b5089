"""Reading windows of one source, and laying them on the working grid."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial, reduce
from itertools import groupby
from operator import or_
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.errors import RasterioError
from rasterio.windows import Window

from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid, pixel_size
from tiledroads.geo.rasters.sources import Source, has_mask_band
from tiledroads.geo.storage.access import gdal_errors
from tiledroads.kernels.arrays import Bools, Floats

Patch = tuple[NDArray[Any], Bools]
"""(band, row, column) values, and which pixels hold imagery."""

_PIXELS_AT_ONCE = 8_000_000
_USUAL_FILL = (-9999, -32767, -32768, -99999, -999999, -(2**31))
"""Taken for no-data in a file that declares none."""
_HUGE = 1e30


def overview_for(source: Source, resolution: float) -> int:
    """The factor of the coarsest overview that is as fine as the grid, or 1."""
    most = resolution / max(pixel_size(source)) + 0.02
    return max((factor for factor in source.overviews if factor <= most), default=1)


class Reader:
    """A view of a source whose pixels are means of whole cells of the file's or an overview's.

    So a pixel's value does not depend on the window. Files open on first use, and afresh after
    a failure.
    """

    def __init__(self, source: Source, resolution: float) -> None:
        self.source, self._resolution = source, resolution
        self._overview = overview_for(source, resolution)
        self._datasets: dict[Source, Any] = {}
        # Kept open: a new VRT at the same address would inherit the files that this one failed on.
        self._failed: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for dataset in (*self._datasets.values(), *self._failed):
            dataset.close()

    @property
    def scale(self) -> Floats:
        """The source's pixels in one of the view's, down and across."""
        return np.asarray(np.divide(self.source.shape, self._level.shape) * self._cell)

    @property
    def extent(self) -> Box:
        return Box(0, 0, *np.ceil(np.divide(self._level.shape, self._cell)).astype(int).tolist())

    def read(self, window: Box) -> Patch:
        down, across = self._cell
        if down == across == 1:
            return self._read_level(window)
        rows = max(_PIXELS_AT_ONCE // (down * across * window.shape[1]), 1)
        strips = []
        for top in range(window.top, window.bottom, rows):
            bottom = min(top + rows, window.bottom)
            cells = Box(top * down, window.left * across, bottom * down, window.right * across)
            shrink = _picked if self.source.holds == "labels" else _averaged
            strips.append(shrink(_filled(self._read_level(cells & self._level), cells), self._cell))
        values, valid = zip(*strips, strict=True)
        return np.concatenate(values, axis=1), np.concatenate(valid)

    @cached_property
    def _level(self) -> Box:
        file = self.source
        if self._overview == 1:
            return Box(0, 0, *file.shape)
        return Box(
            0, 0, *file.access.persist(file.path, "the header", partial(self._open, file)).shape
        )

    @cached_property
    def _cell(self) -> tuple[int, int]:
        sizes = np.multiply(pixel_size(self.source), self.source.shape) / self._level.shape
        down, across = np.maximum(self._resolution / sizes + 0.02, 1).astype(int).tolist()
        return down, across

    def _read_level(self, window: Box) -> Patch:
        if self.source.array is not None:
            return _read(self.source.array, self.source, window)
        top, left, bottom, right = np.multiply(window, self._overview)
        what = f"rows {top}-{bottom}, columns {left}-{right}"

        def attempt(file: Source, fresh: bool) -> Patch:
            dataset = self._open(file, fresh)
            values, valid = _read(dataset, file, window)
            if dataset.driver == "VRT" and not (valid.all() and values[:, ::16, ::16].all()):
                _confirm(dataset, file, window)
            return values, valid

        files = self.source, *self.source.other_bands
        patches = [
            file.access.persist(file.path, what, partial(attempt, file), file.sidecars)
            for file in files
        ]
        if len(patches) == 1:
            return patches[0]
        values, valid = zip(*patches, strict=True)
        # A dark pixel may hold the no-data value 0 in one band. Any other marks a missing band.
        is_dark = all(file.nodata == 0 for file in files)
        seen = np.logical_or.reduce(valid) if is_dark else np.logical_and.reduce(valid)
        return np.concatenate(values) * seen, seen

    def _open(self, file: Source, fresh: bool) -> Any:
        if fresh and file in self._datasets:
            self._failed.append(self._datasets.pop(file))
        if file not in self._datasets:
            open_file = partial(file.access.open, file.path, sidecars=bool(file.sidecars))
            if file.path.lower().endswith((".tif", ".tiff")):
                # Its place is known, and looking up its CRS would take most of the time.
                open_file = partial(open_file, GEOREF_SOURCES="NONE")
            dataset = self._datasets[file] = open_file()
            # GDAL takes a mask or an overview that it failed to fetch for one that is not there.
            factors = tuple(dataset.overviews(1))
            found = dataset.shape, factors[: len(file.overviews)], has_mask_band(dataset)
            if found != (file.shape, file.overviews, file.has_mask_band):
                raise RasterioError("its header is not what it was at the start")
            if self._overview > 1:
                self._datasets[file] = open_file(overview_level=factors.index(self._overview))
                dataset.close()
                if has_mask_band(self._datasets[file]) != file.has_mask_band:
                    raise RasterioError("its overviews have lost their mask")
        return self._datasets[file]


def _read(dataset: Any, source: Source, box: Box) -> Patch:
    window = (box.top, box.bottom), (box.left, box.right)
    dtype = np.uint8 if source.depth == "uint8" and source.palette is None else np.float32
    values = dataset.read(source.bands, window=window, out_dtype=dtype)
    valid = np.ones(box.shape, bool)
    if source.nodata is not None:
        # Beside a float, bytes would be converted, which takes longer than decoding them.
        is_byte = dtype is np.uint8 and source.nodata in range(256)
        with np.errstate(over="ignore"):  # The least float64 is -inf here, as are its pixels.
            has_data = values != (int(source.nodata) if is_byte else source.nodata)
        valid &= has_data.all(axis=0) if source.holds == "heights" else has_data.any(axis=0)
    if source.alpha:
        valid &= dataset.read(source.alpha, window=window) > 0
    if source.has_mask_band:
        valid &= dataset.read_masks(1, window=window) > 0
    if not source.dtype.startswith("uint"):
        least = values.min(axis=0)
        valid &= (least > -_HUGE) & (values.max(axis=0) < _HUGE)
        is_declared = source.nodata is not None and not np.isnan(source.nodata)
        if not is_declared and (least <= _USUAL_FILL[0]).any():
            is_fill = np.isin(values, _USUAL_FILL)
            valid &= ~(is_fill.any(axis=0) if source.holds == "heights" else is_fill.all(axis=0))
    if source.palette is not None:
        values = source.palette.take(values[0].astype(np.int32), axis=1, mode="clip")
    if source.has_scale:
        np.copyto(values, 0, where=~valid)
        for plane, (gain, offset) in zip(values, source.scaling, strict=True):
            plane *= gain
            plane += offset
    if not valid.all():
        np.copyto(values, 0, where=~valid)
    return values, valid


def _confirm(dataset: Any, source: Source, box: Box) -> None:
    """A VRT reports a file that it cannot open only once, and then gives zeros for it."""
    window = Window.from_slices((box.top, box.bottom), (box.left, box.right))
    with suppress(RasterioError), gdal_errors():
        if all(dataset.checksum(band, window) >= 0 for band in source.bands):
            return
    raise RasterioError("one of the files that it refers to cannot be opened")


def _filled(patch: Patch, cells: Box) -> Patch:
    """Cells cut by the file's edge are filled out."""
    values, valid = patch
    if valid.shape != cells.shape:
        more = [(0, whole - have) for whole, have in zip(cells.shape, valid.shape, strict=True)]
        values, valid = np.pad(values, [(0, 0), *more], "edge"), np.pad(valid, more, "edge")
    return values, valid


def _picked(patch: Patch, cell: tuple[int, int]) -> Patch:
    middles = tuple(slice(side // 2, None, side) for side in cell)
    return patch[0][:, *middles], patch[1][middles]


def _averaged(patch: Patch, cell: tuple[int, int]) -> Patch:
    """The mean of each cell's valid pixels."""
    values, valid = patch
    size = valid.shape[1] // cell[1], valid.shape[0] // cell[0]

    def mean(plane: NDArray[Any]) -> NDArray[Any]:
        return cv2.resize(plane, size, interpolation=cv2.INTER_AREA)

    means = np.stack(list(map(mean, values)))
    if valid.all():
        return means, np.ones(size[::-1], bool)
    share = mean(valid.astype(np.float32))
    partly = (share > 0.5) & (share < 1 - 0.5 / (cell[0] * cell[1]))
    mended = means[:, partly] / share[partly]
    means[:, partly] = np.rint(mended).clip(0, 255) if means.dtype == np.uint8 else mended
    return means, share > 0.5


BLOCK = 512
"""Sources are warped in fixed blocks, so a pixel's value does not depend on who asks for it.
Within one, a change of projection is affine to a few centimetres."""

_CORNERS = np.array([(0, 0), (0, BLOCK), (BLOCK, 0), (BLOCK, BLOCK)], float)
_STRIP = 2 * BLOCK


def pieces(
    reader: Reader, grid: Grid, footprint: Box, box: Box, wanted: Callable[[Box], Box]
) -> Iterator[tuple[Box, Patch]]:
    """A source's share of a box, copied or else warped. `wanted` shrinks a piece to what counts."""
    box &= footprint
    if grid.shares_pixels_with(reader.source):
        for top in range(box.top - (box.top - footprint.top) % _STRIP, box.bottom, _STRIP):
            if (strip := wanted(box & Box(top, box.left, top + _STRIP, box.right))).area:
                rows, columns = strip.within(footprint)
                yield strip, reader.read(Box(rows.start, columns.start, rows.stop, columns.stop))
        return
    blocks = (block for block in box.snapped(BLOCK).split(BLOCK) if wanted(block & box).area)
    for _, row in groupby(blocks, lambda block: block.top):
        for block, (values, valid) in _warped(reader, grid, list(row)):
            rows, columns = (block & box).within(block)
            yield block & box, (values[:, rows, columns], valid[rows, columns])


def _warped(reader: Reader, grid: Grid, blocks: list[Box]) -> Iterator[tuple[Box, Patch]]:
    """Those of a row of blocks that the source reaches, resampled bilinearly unless labels.

    Unless it runs aslant, the row is read at once: a striped file would be decoded for each block.
    """
    placed = []
    for block in blocks:
        corners = grid.in_source(_CORNERS + block.corner, reader.source) / reader.scale
        window = Box(*map(int, [*corners.min(axis=0), *corners.max(axis=0)])).grown(3)
        if (window := window & reader.extent).area:
            placed.append((block, corners, window))
    windows = [window for *_, window in placed]
    row = reduce(or_, windows) if windows else None
    whole = reader.read(row) if row and row.area < 2 * sum(w.area for w in windows) else None
    for block, corners, window in placed:
        if whole and row:
            values, valid = (array[..., *window.within(row)] for array in whole)
        else:
            values, valid = reader.read(window)
        if valid.any():
            yield block, _resampled((values, valid), corners - window.corner, reader.source.holds)


def _resampled(patch: Patch, corners: Floats, holds: str) -> Patch:
    """`corners` are the block's, in the patch's pixels."""
    values, valid = patch
    down, right = (corners[[2, 1]] + corners[3] - corners[0] - corners[[1, 2]]) / 2
    linear = np.column_stack([down, right]) / BLOCK
    # OpenCV counts (column, row), with pixel centres on integers.
    offset = corners.mean(axis=0) + linear.sum(axis=1) * (0.5 - BLOCK / 2) - 0.5
    matrix = np.column_stack([linear[::-1, ::-1], offset[::-1]])

    def resample(plane: NDArray[Any], method: int, border: int) -> NDArray[Any]:
        flags = method | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, matrix, (BLOCK, BLOCK), flags=flags, borderMode=border)

    def mixed(plane: NDArray[Any]) -> NDArray[Any]:
        method = cv2.INTER_NEAREST if holds == "labels" else cv2.INTER_LINEAR
        return resample(plane, method, cv2.BORDER_REPLICATE)

    inside = resample(valid.view(np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)
    if holds == "heights" and not valid.all():
        # Laser grids are full of pinholes, which must not grow: the known neighbours share out.
        share = np.maximum(mixed(valid.astype(np.float32)), 1e-6)
        planes = np.stack([mixed(plane.astype(np.float32)) / share for plane in values])
        return (np.rint(planes).astype(np.uint8) if values.dtype == np.uint8 else planes), inside
    if holds == "imagery" and not valid.all():
        inside &= mixed(valid * np.uint8(255)) == 255
    return np.stack(list(map(mixed, values))), inside
