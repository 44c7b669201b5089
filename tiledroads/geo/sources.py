"""From what the user names to checked descriptions of rasters. Only headers are read."""

import glob
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyproj
import rasterio
from rasterio import Affine
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from tiledroads.errors import InputError
from tiledroads.kernels.arrays import Bytes
from tiledroads.options import SceneOptions

PathLike = str | os.PathLike[str]
Sources = PathLike | Iterable[PathLike]

_RASTER_SUFFIXES = {".tif", ".tiff", ".jp2", ".img", ".png", ".jpg", ".jpeg"}
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)

# Set once, since `catch_warnings` is not thread-safe. `describe` refuses such files itself.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@dataclass(frozen=True, eq=False)
class Source:
    """What is needed to place and read one raster. It holds no open file."""

    path: str
    shape: tuple[int, int]
    transform: Affine
    crs: pyproj.CRS | None
    dtype: str
    bands: tuple[int, ...]
    nodata: float | None
    alpha: int | None
    has_mask_band: bool
    palette: Bytes | None
    """(band, index) colours of a paletted image."""


def find_paths(sources: Sources) -> list[str]:
    """Files and URLs in the order given, with folders and globs expanded in name order."""
    several = isinstance(sources, Iterable) and not isinstance(sources, str)
    named: list[Any] = list(cast(Iterable[PathLike], sources)) if several else [sources]
    if not all(isinstance(item, str | os.PathLike) for item in named):
        raise InputError(f"A source cannot be a {type(sources).__name__}. Give paths of rasters.")
    paths = [path for item in named for path in _expand(os.fspath(item))]
    if not paths:
        raise InputError("No source was given. Name a raster, a folder or a glob.")
    return paths


def _expand(name: str) -> list[str]:
    if "://" in name or name.startswith("/vsi"):
        return [name]
    path = Path(name).expanduser()
    if path.is_file():
        return [str(path)]
    is_folder = bool(name) and path.is_dir()
    matches = path.iterdir() if is_folder else map(Path, glob.glob(str(path)))  # noqa: PTH207
    found = [m for m in matches if m.suffix.lower() in _RASTER_SUFFIXES and m.name[0] != "."]
    if not found:
        problem = "holds no rasters" if is_folder else "does not exist"
        raise InputError(f"{name} {problem}. Check the path.")
    return sorted(map(str, found))


@contextmanager
def opened(path: str) -> Iterator[Any]:
    """A dataset whose failures, at opening or reading, name the file."""
    try:
        dataset = rasterio.open(path)
    except RasterioError as error:
        raise InputError(
            f"Cannot open {path} as a raster: {str(error).rstrip('.')}. "
            "Check that it is a complete image, such as a GeoTIFF."
        ) from error
    with dataset:
        try:
            yield dataset
        except RasterioError as error:
            raise InputError(
                f"Cannot read the pixels of {path}: it is truncated or damaged. Copy or download "
                f"it again. GDAL says: {error.__cause__ or error}"
            ) from error


def describe(path: str, options: SceneOptions, *, is_mask: bool = False) -> Source:
    with opened(path) as dataset:
        if not dataset.count:
            raise InputError(f"{path} has no bands. Convert the layer you want to a GeoTIFF.")
        if "complex" in dataset.dtypes[0]:
            raise InputError(f"{path} holds complex numbers. Give optical imagery.")
        tags = dataset.colorinterp
        bands = _choose_bands(path, tags, options.bands)
        alpha = tags.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in tags else None
        nodata = dataset.nodata if options.nodata is None else options.nodata
        if is_mask and options.nodata is None and nodata == 0:
            nodata = None  # Masks declare it to draw their background transparent.
        palette = None
        if tags[bands[0] - 1] == ColorInterp.palette and not is_mask:
            colours = dataset.colormap(bands[0])
            palette = np.array([colours[i][:3] for i in range(len(colours))], np.uint8).T
        return Source(
            path,
            dataset.shape,
            *_georeferencing(path, dataset, options),
            dtype="uint8" if palette is not None else dataset.dtypes[bands[0] - 1],
            bands=bands,
            nodata=nodata,
            alpha=None if alpha in bands else alpha,
            has_mask_band=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
            palette=palette,
        )


def _choose_bands(
    path: str, tags: tuple[ColorInterp, ...], asked: tuple[int, ...] | None
) -> tuple[int, ...]:
    if asked:
        if max(asked) > len(tags):
            raise InputError(
                f"{path} has no band {max(asked)}. Give --bands from 1 to {len(tags)}."
            )
        return asked
    if all(colour in tags for colour in _RGB):
        return tuple(tags.index(colour) + 1 for colour in _RGB)
    if len(tags) > 4:
        raise InputError(
            f"{path} has {len(tags)} bands, and does not say which are red, green and blue. "
            "Name them with --bands, such as --bands 5,3,2 for WorldView."
        )
    return (1, 2, 3) if len(tags) > 2 else (1,)


def _georeferencing(
    path: str, dataset: Any, options: SceneOptions
) -> tuple[Affine, pyproj.CRS | None]:
    if (
        dataset.transform.is_identity
        and (dataset.gcps[0] or dataset.rpcs)
        and not options.pixel_size
    ):
        raise InputError(
            f"{path} is placed by control points or RPCs, not on a map grid. "
            "Orthorectify it first, for example with gdalwarp."
        )
    placed = not dataset.transform.is_identity and not dataset.transform.is_degenerate
    try:
        declared = options.source_crs or dataset.crs
        crs = pyproj.CRS(declared).to_2d() if declared else None
    except pyproj.exceptions.CRSError as error:
        raise InputError(
            f"{declared} is not a CRS. Give --source-crs as EPSG:32633, say."
        ) from error
    if crs is not None and placed and (crs.is_projected or crs.is_geographic):
        if options.pixel_size:
            raise InputError(f"{path} is georeferenced and has its own scale. Drop --pixel-size.")
        return dataset.transform, crs
    if not options.pixel_size:
        raise InputError(
            f"{path} has no {'CRS' if placed else 'georeferencing'}. Give --source-crs if it has "
            "map coordinates (a world file, say), or else --pixel-size in metres."
        )
    size = options.pixel_size
    return Affine(size, 0, 0, 0, -size, dataset.height * size), None
