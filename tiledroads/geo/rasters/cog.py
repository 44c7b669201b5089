"""Cloud-optimized GeoTIFFs whose tiles are compressed in parallel, and reading them back.

GDAL compresses each square of tiles on a worker, and makes the file's header. `Cog.write` then only
copies bytes into place. GDAL's own COG driver would decode and compress them all in one process.
"""

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.io import MemoryFile
from rasterio.windows import Window

from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.classes import Category, write_legend
from tiledroads.geo.storage.access import opened
from tiledroads.kernels.arrays import Ints

SUFFIXES = (".tif", ".tiff")
TILE = 512
_WIDTH, _HEIGHT, _TILE_OFFSETS, _TILE_SIZES = 256, 257, 324, 325
_LONG, _LONG8 = 4, 16
_FRAME = 4
"""Bytes before each tile, which tell its size, and after it, which repeat its last ones."""
_LARGEST_CLASSIC = 4 * 10**9


class Tiles(NamedTuple):
    """Some compressed tiles of one level. Level 0 is the raster, and the rest its overviews."""

    level: int
    corner: tuple[int, int]
    """The row and column of the first, counted in tiles."""
    sizes: Ints
    """(row, column) bytes in each, with its frame."""


@dataclass(frozen=True)
class Cog:
    """What a raster is to be. Positions in a level count from its own corner."""

    grid: Grid
    extent: Box
    dtype: str
    nodata: float | None = None
    count: int = 1
    about: dict[str, Any] | None = None
    band_names: Sequence[str] = ()
    legend: Sequence[Category] = ()

    @property
    def levels(self) -> list[Box]:
        """The raster and its overviews, down to one that fits into a tile."""
        levels = [Box(0, 0, *self.extent.shape)]
        while max(levels[-1].shape) > TILE:
            levels.append(Box(0, 0, *(-(-side // 2) for side in levels[-1].shape)))
        return levels

    @property
    def pixel_bytes(self) -> int:
        return self.count * np.dtype(self.dtype).itemsize

    def painted(self, box: Box, pieces: Iterable[tuple[Box, NDArray[Any]]]) -> NDArray[Any]:
        """(band, row, column) values of a box, from pieces of such values, and else no-data."""
        values = np.full((self.count, *box.shape), self.nodata or 0, self.dtype)
        for place, piece in pieces:
            if (part := place & box).area:
                values[:, *part.within(box)] = piece[:, *part.within(place)]
        return values

    def halved(self, values: NDArray[Any]) -> NDArray[Any]:
        """The next level's values: one pixel of four for classes, or else their mean."""
        if self.legend:
            return values[:, ::2, ::2]
        return np.stack([_mean_of_four(band, self.nodata) for band in values])

    def compressed(self, values: NDArray[Any], level: int, box: Box) -> tuple[Tiles, bytes]:
        """The tiles of (band, row, column) values in a box of a level, and their bytes in order."""
        layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "interleave": "pixel"}
        with MemoryFile() as file:
            with file.open(
                **self._profile(box.shape), **layout, compress="deflate", zlevel=3
            ) as out:
                out.write(values)
            shape = [-(-side // TILE) for side in box.shape]
            with file.open() as written:
                tiles = [_framed(written, file.getbuffer(), *at) for at in np.ndindex(*shape)]
        sizes = np.reshape(list(map(len, tiles)), shape)
        return Tiles(level, (box.top // TILE, box.left // TILE), sizes), b"".join(tiles)

    def write(
        self, path: Path, layout: list[list[Tiles]], data: Iterable[tuple[int, bytes]]
    ) -> None:
        """Put the file together. Tiles that are not given take no room, and read as no-data.

        `data` gives, in any order, a place in `layout` and the bytes of all that is listed there.
        """
        shapes = [[-(-side // TILE) for side in level.shape] for level in self.levels]
        sizes = [np.zeros(shape, np.int64) for shape in shapes]
        for level, (top, left), own in (tiles for listed in layout for tiles in listed):
            sizes[level][top : top + len(own), left : left + own.shape[1]] = own
        is_big = sum(level.sum() + 16 * level.size for level in sizes) > _LARGEST_CLASSIC
        header, offsets = _with_tiles(self._header(path, is_big), self.levels, sizes)
        with path.open("wb") as file:
            file.write(header)
            for place, part in data:
                rest = memoryview(part)
                for level, (top, left), own in layout[place]:
                    for row, size in enumerate(own.sum(axis=1).tolist(), top):
                        file.seek(offsets[level][row, left])
                        file.write(rest[:size])
                        rest = rest[size:]

    def _profile(self, shape: tuple[int, int]) -> dict[str, Any]:
        size = {"height": shape[0], "width": shape[1], "count": self.count, "dtype": self.dtype}
        place = {"crs": self.grid.crs, "transform": self.grid.transform_of(self.extent)}
        return {"driver": "GTiff", "nodata": self.nodata, **size, **place}

    def _header(self, path: Path, is_big: bool) -> bytes:
        """An empty COG of one row, with this raster's tags and its number of overviews."""
        overviews = len(self.levels) - 1
        options = {"compress": "deflate", "sparse_ok": True, "bigtiff": "yes" if is_big else "no"}
        options |= {"overview_count": overviews} if overviews else {"overviews": "none"}
        with MemoryFile() as plain, MemoryFile() as empty:
            with plain.open(**self._profile((1, 2**overviews))) as dataset:
                dataset.update_tags(**{"tiledroads": json.dumps(self.about)} if self.about else {})
                for band, name in enumerate(self.band_names, 1):
                    dataset.set_band_description(band, name)
                if self.legend:
                    write_legend(dataset, path, self.legend)
            rasterio.shutil.copy(plain.name, empty.name, driver="COG", blocksize=TILE, **options)
            return bytes(empty.getbuffer())


def read_back(path: str | Path, extent: Box, box: Box) -> NDArray[Any]:
    """A box of the first band of a raster that covers `extent`. It is 0 beyond the extent."""
    with opened(str(path)) as dataset:
        values, part = np.zeros(box.shape, dataset.dtypes[0]), box & extent
        if part.area:
            window = Window.from_slices(*part.within(extent))
            values[part.within(box)] = dataset.read(1, window=window)
    return values


def _mean_of_four(band: NDArray[Any], nodata: float | None) -> NDArray[Any]:
    def mean(plane: NDArray[Any]) -> NDArray[Any]:
        return cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    if band.shape[0] % 2 or band.shape[1] % 2:
        band = np.pad(band, [(0, side % 2) for side in band.shape], "edge")
    missing = np.isnan(band) if band.dtype.kind == "f" else band == nodata
    if not missing.any():
        return mean(band)
    share = mean((~missing).astype(np.float32))
    means = mean(np.where(missing, 0, band).astype(np.float32)) / np.maximum(share, 0.25)
    means = means if band.dtype.kind == "f" else np.floor(means + 0.5)
    return np.where(share > 0, means, nodata or 0).astype(band.dtype)


def _framed(dataset: Any, file: Any, row: int, column: int) -> bytes:
    start, size = (
        int(dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", bidx=1))
        for item in ("OFFSET", "SIZE")
    )
    tile = bytes(file[start : start + size])
    return size.to_bytes(_FRAME, "little") + tile + tile[-_FRAME:]


def _with_tiles(empty: bytes, levels: list[Box], sizes: list[Ints]) -> tuple[bytearray, list[Ints]]:
    """An empty COG's bytes as the header of one with these levels and (row, column) tile sizes.

    Also gives where each tile goes. As in any COG, the smallest level comes first.
    """
    header, is_big = bytearray(empty + bytes(len(empty) % 2)), empty[2] == 43
    word, kind = ("Q", _LONG8) if is_big else ("I", _LONG)
    width = struct.calcsize(word)
    end = len(header) + 2 * width * sum(level.size for level in sizes)
    offsets: list[Ints] = []
    for level in reversed(sizes):
        offsets.insert(0, end + np.cumsum(level).reshape(level.shape) - level)
        end += int(level.sum())
    for tags, box, size, offset in zip(_directories(empty), levels, sizes, offsets, strict=True):
        for tag, side in zip((_HEIGHT, _WIDTH), box.shape, strict=True):
            struct.pack_into(f"<HH2{word}", header, tags[tag], tag, _LONG, 1, side)
        for tag, values in (_TILE_OFFSETS, offset + _FRAME), (_TILE_SIZES, size - 2 * _FRAME):
            values = np.where(size > 0, values, 0).astype(f"<u{width}")
            held = values.item() if values.size == 1 else len(header)  # One value needs no array.
            struct.pack_into(f"<HH2{word}", header, tags[tag], tag, kind, values.size, held)
            header += values.tobytes()
    return header, offsets


def _directories(tiff: bytes) -> Iterator[dict[int, int]]:
    """For each image in a little-endian TIFF or BigTIFF, where the entry of each tag starts."""

    def number(start: int, size: int) -> int:
        return int.from_bytes(tiff[start : start + size], "little")

    word, counter = (8, 8) if tiff[2] == 43 else (4, 2)
    entry, start = 4 + 2 * word, number(word, word)
    while start:
        entries = [start + counter + entry * at for at in range(number(start, counter) + 1)]
        yield {number(at, 2): at for at, _ in pairwise(entries)}
        start = number(entries[-1], word)
