"""Checked descriptions of rasters, from their headers."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyproj
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.enums import ColorInterp, MaskFlags

from tiledroads.errors import InputError
from tiledroads.geo.crs import parse_crs
from tiledroads.geo.storage.access import Access
from tiledroads.kernels.arrays import Bytes
from tiledroads.options import SceneOptions

MAX_BLOCK_BYTES = 2**31

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_METRES = {r"\bft|foot|feet": 0.3048, r"\bcm\b|centimet": 0.01, r"\bmm\b|millimet": 0.001}


@dataclass(frozen=True, eq=False)
class Source:
    """What is needed to place and read one raster. It holds no open file."""

    path: str = field(repr=False)  # It may be signed.
    shape: tuple[int, int]
    transform: Affine
    crs: pyproj.CRS | None
    dtype: str
    bands: tuple[int, ...]
    nodata: float | None
    alpha: int | None
    has_mask_band: bool
    overviews: tuple[int, ...]
    palette: Bytes | None
    """(band, index) colours of a paletted image."""
    sidecars: tuple[str, ...] = field(repr=False)
    access: Access
    other_bands: tuple["Source", ...] = ()
    """Where each band is a file of its own."""
    is_our_output: bool = False
    date: str | None = None
    array: Any = field(default=None, repr=False)
    """Stands in for the file, where the imagery is in memory."""
    band_names: tuple[str, ...] = ()
    """In lower case, from the descriptions or else the colour tags."""
    holds: Literal["imagery", "heights", "labels"] = "imagery"
    """Heights are missing where any band is. Labels are never averaged."""
    to_metres: tuple[tuple[float, float], ...] = ()
    """The gain and offset of each band, by its declared scale and unit. For heights alone."""

    @property
    def has_scale(self) -> bool:
        return any(pair != (1, 0) for pair in self.to_metres)

    @property
    def count(self) -> int:
        """Of the bands that are read."""
        return 3 if self.palette is not None else len(self.bands) + len(self.other_bands)


def describe_files(paths: tuple[str, ...], options: SceneOptions, *, is_mask: bool) -> Source:
    """One file, or one for each band."""
    access = Access(options.sign, options.requester_pays)

    def header(path: str) -> Source:
        def attempt(_: bool) -> Source:
            sidecars = access.may_have_sidecars(path)
            with access.open(path, sidecars=sidecars) as dataset:
                return describe(path, dataset, options, access, is_mask=is_mask)

        return access.persist(path, "the header", attempt)

    first, *others = map(header, paths)
    for other in others:
        alike = [
            (s.shape, s.transform, s.crs, s.dtype, s.overviews, len(s.bands))
            for s in (first, other)
        ]
        if alike[0] != alike[1] or len(other.bands) > 1:
            raise InputError(
                f"{first.path} and {other.path} are not single bands on one grid. "
                "Give --asset one asset, or three that are."
            )
    return replace(first, other_bands=tuple(others))


def describe(
    path: str, dataset: Any, options: SceneOptions, access: Access, *, is_mask: bool
) -> Source:
    if not dataset.count:
        raise InputError(f"{path} has no bands. Convert the layer you want to a GeoTIFF.")
    if "complex" in dataset.dtypes[0]:
        raise InputError(f"{path} holds complex numbers. Give optical imagery.")
    if dataset.driver == "GTI":  # It fills in zeros for a file that it cannot read.
        raise InputError(f"{path} is a tile index. Give its files, as a folder or an @list.")
    block = np.prod(dataset.block_shapes[0], dtype=float) * np.dtype(dataset.dtypes[0]).itemsize
    if block * dataset.count > MAX_BLOCK_BYTES:
        raise InputError(
            f"{path} is stored in blocks of over {MAX_BLOCK_BYTES >> 30} GB. Check its header, or "
            "tile it: gdal_translate -of COG."
        )
    if dataset.driver == "ENVI" and Path(path).is_file():  # GDAL fills in what it lacks.
        size = np.prod([dataset.count, *dataset.shape]) * np.dtype(dataset.dtypes[0]).itemsize
        if Path(path).stat().st_size < size:
            raise InputError(f"{path} is truncated. Copy or download it again.")
    asked = options.bands or _unasked_bands(dataset, options, is_mask=is_mask)
    if is_mask and dataset.count == 2 and not (asked or ColorInterp.alpha in dataset.colorinterp):
        raise InputError(f"{path} has two bands. Name the road's with --bands, such as --bands 2.")
    georeferencing = _georeferencing(path, dataset, options)
    tags = dataset.colorinterp
    bands = _choose_bands(path, tags, dataset.descriptions, asked)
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
        *georeferencing,
        dtype="uint8" if palette is not None else dataset.dtypes[bands[0] - 1],
        bands=bands,
        nodata=nodata,
        alpha=_alpha_band(dataset, bands),
        has_mask_band=has_mask_band(dataset),
        overviews=_usable_overviews(dataset),
        palette=palette,
        sidecars=tuple(dataset.files[1:]),
        access=access,
        is_our_output="tiledroads" in dataset.tags(),
        band_names=tuple(
            str(dataset.descriptions[b - 1] or tags[b - 1].name).lower() for b in bands
        ),
        to_metres=tuple(_to_metres(dataset, band - 1) for band in bands),
    )


def _to_metres(dataset: Any, index: int) -> tuple[float, float]:
    """GDAL gives a vertical CRS's unit as the band's."""
    unit = str(dataset.units[index]).lower()
    metres = next((size for names, size in _METRES.items() if re.search(names, unit)), 1)
    return dataset.scales[index] * metres, dataset.offsets[index] * metres


def has_mask_band(dataset: Any) -> bool:
    return bool(dataset.mask_flag_enums[0] == [MaskFlags.per_dataset])


def _usable_overviews(dataset: Any) -> tuple[int, ...]:
    """A mask in a file of its own seldom has overviews to match."""
    has_own_file = any(name.lower().endswith(".msk") for name in dataset.files)
    is_lost = has_mask_band(dataset) and (has_own_file or dataset.driver != "GTiff")
    return () if is_lost else tuple(dataset.overviews(1))


def _unasked_bands(dataset: Any, options: SceneOptions, *, is_mask: bool) -> tuple[int, ...]:
    """All, for a job that takes all. Of class probabilities, the one band that is named road."""
    if options.as_stored:
        return _all_bands(dataset)
    names = [str(text).lower().removesuffix("s") for text in dataset.descriptions]
    roads = tuple(band for band, name in enumerate(names, 1) if name in ("road", "street"))
    return roads if is_mask and len(roads) == 1 else ()


def _all_bands(dataset: Any) -> tuple[int, ...]:
    alpha = _alpha_band(dataset, ())
    if alpha and dataset.driver == "xarray" and not dataset.has_alpha:
        alpha = None
    return tuple(band for band in range(1, dataset.count + 1) if band != alpha) or (1,)


def _alpha_band(dataset: Any, bands: tuple[int, ...]) -> int | None:
    tags = dataset.colorinterp
    if ColorInterp.alpha not in tags or (band := tags.index(ColorInterp.alpha) + 1) in bands:
        return None
    is_lazy = dataset.driver == "xarray"  # It judges for itself, once it is read.
    return int(band) if is_lazy or looks_like_alpha(dataset.read(band, out_shape=(5, 5))) else None


def looks_like_alpha(sample: NDArray[Any]) -> bool:
    """Near-infrared is often tagged alpha. A real one is nearly all clear or opaque."""
    sample = np.nan_to_num(sample.astype(float))
    between = (sample > 0.05 * sample.max()) & (sample < 0.95 * sample.max())
    return bool(between.sum() <= 0.3 * np.count_nonzero(sample))


def _choose_bands(
    path: str,
    tags: tuple[ColorInterp, ...],
    descriptions: tuple[str | None, ...],
    asked: tuple[int, ...],
) -> tuple[int, ...]:
    if asked:
        if max(asked) > len(tags):
            raise InputError(
                f"{path} has no band {max(asked)}. Give --bands from 1 to {len(tags)}."
            )
        return asked
    # Writers tag the first three of any bands red, green and blue, even a satellite's eight.
    tagged = [] if len(tags) >= 8 and tags[:3] == _RGB else [tag.name for tag in tags]
    for names in ([str(text).lower() for text in descriptions], tagged):
        if all(colour.name in names for colour in _RGB):
            return tuple(names.index(colour.name) + 1 for colour in _RGB)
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
    declared = options.source_crs or (dataset.crs and dataset.crs.to_wkt())
    crs = parse_crs(declared, "--source-crs") if declared else None
    if crs is not None and placed and (crs.is_projected or crs.is_geographic):
        if options.pixel_size:
            raise InputError(f"{path} is georeferenced and has its own scale. Drop --pixel-size.")
        return dataset.transform, crs
    if options.as_stored and not options.pixel_size:
        return dataset.transform if placed else Affine.identity(), None
    if not options.pixel_size:
        raise InputError(
            f"{path} has no {'CRS' if placed else 'georeferencing'}. Give --source-crs if it has "
            "map coordinates (a world file, say), or else --pixel-size in metres."
        )
    size = options.pixel_size
    return Affine(size, 0, 0, 0, -size, dataset.height * size), None
