"""Writing rasters, and reading them back."""

import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.errors import RasterioError
from rasterio.windows import Window

from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.classes import Category, write_legend
from tiledroads.geo.rasters.mosaic import bounded_cache
from tiledroads.geo.storage.access import gdal_errors, opened

SUFFIXES = (".tif", ".tiff")


def write_cog(
    path: Path,
    grid: Grid,
    extent: Box,
    pieces: Iterable[tuple[Box, NDArray[Any]]],
    dtype: str,
    nodata: float | None = None,
    *,
    count: int = 1,
    about: dict[str, Any] | None = None,
    band_names: Sequence[str] = (),
    legend: Sequence[Category] = (),
    threads: int = 1,
) -> None:
    """A cloud-optimized GeoTIFF of `extent`, from (band, row, column) pieces in any order.

    They go to a plain tiled file first: overviews can only be made of pixels that are all there.
    """
    plain = path.with_name("plain.tif")
    profile = {"count": count, "dtype": dtype, "nodata": nodata, "crs": grid.crs}
    profile["transform"] = grid.transform_of(extent)
    storage = {"tiled": True, "sparse_ok": True, "compress": "zstd", "zstd_level": 1}
    checksums = []
    try:
        with bounded_cache(), gdal_errors():
            with rasterio.open(
                plain, "w", "GTiff", *extent.shape[::-1], **profile, **storage, bigtiff="yes"
            ) as dataset:
                dataset.update_tags(**{"tiledroads": json.dumps(about)} if about else {})
                for band, name in enumerate(band_names, 1):
                    dataset.set_band_description(band, name)
                if legend:
                    write_legend(dataset, path, legend)
                for box, values in pieces:
                    if (part := box & extent).area:
                        window = Window.from_slices(*part.within(extent))
                        values = np.ascontiguousarray(values[:, *part.within(box)], dtype)
                        dataset.write(values, window=window)
                        checksums.append((window, zlib.crc32(values.data)))
            packing = {"compress": "deflate", "level": 3, "bigtiff": "if_safer"}
            packing["num_threads"] = threads
            resampling = "nearest" if legend else "average"
            rasterio.shutil.copy(plain, path, driver="COG", resampling=resampling, **packing)
            with rasterio.open(path) as written:  # GDAL drops the errors of its last writes.
                if any(zlib.crc32(written.read(window=at)) != crc for at, crc in checksums):
                    raise OSError("it does not read back as it was written")
    except RasterioError as error:
        raise OSError(str(error.__cause__ or error)) from error
    plain.unlink()


def read_back(path: str | Path, extent: Box, box: Box) -> NDArray[Any]:
    """A box of the first band of what `write_cog` wrote. It is 0 beyond the extent."""
    with opened(str(path)) as dataset:
        values, part = np.zeros(box.shape, dataset.dtypes[0]), box & extent
        if part.area:
            window = Window.from_slices(*part.within(extent))
            values[part.within(box)] = dataset.read(1, window=window)
    return values
