"""Writing rasters."""

from pathlib import Path

import rasterio
from rasterio import Affine

from tiledroads.kernels.arrays import Bytes


def write_geotiff(path: Path, image: Bytes, crs: str, corner: tuple[float, float]) -> None:
    """Write a (band, row, column) image with pixels one map unit wide, its top left at `corner`."""
    count, height, width = image.shape
    with rasterio.open(
        path,
        "w",
        driver="COG",
        count=count,
        height=height,
        width=width,
        dtype=image.dtype,
        crs=crs,
        transform=Affine(1, 0, corner[0], 0, -1, corner[1]),
        compress="deflate",
    ) as dataset:
        dataset.write(image)
