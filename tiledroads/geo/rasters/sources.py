"""Checked descriptions of rasters, from their headers."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
import pyproj
import rasterio
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import CRSError, RasterioError

from tiledroads.errors import InputError
from tiledroads.geo.crs import parse_crs
from tiledroads.geo.rasters import names
from tiledroads.geo.rasters.photos import Photo, read_photo, time_taken
from tiledroads.geo.storage.access import Access, opened
from tiledroads.kernels.arrays import Bytes
from tiledroads.options import SceneOptions

MAX_BLOCK_BYTES = 2**31
MOST_MASK_LEVELS = 16
"""A photograph or a probability has more."""

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_DATE_TAGS = (
    "acquisitiondatetime|acquisition_?(date|time)|(date_?)?acquired|sensing_time|date(time)?"
)
_MAXAR_CLOUDS = re.compile(r"[0-9A-F]{16}-clouds\.tif")
_METRES = {r"\bft|foot|feet": 0.3048, r"\bcm\b|centimet": 0.01, r"\bmm\b|millimet": 0.001}


class AllBands(SceneOptions):
    """Options for rasters that go with the imagery, which --bands and --nodata are not about."""

    as_stored = True

    @classmethod
    def like(cls, options: SceneOptions, bands: tuple[int, ...] | None = None) -> "AllBands":
        return cls(bands=bands, sign=options.sign, requester_pays=options.requester_pays)


@dataclass(frozen=True, eq=False)
class Source:
    """What is needed to place and read one raster. It holds no open file."""

    path: str = field(repr=False)  # It may be signed.
    shape: tuple[int, int]
    transform: Affine
    crs: pyproj.CRS | None
    dtype: str
    """As stored."""
    bands: tuple[int, ...]
    """The numbers of the bands that are read, from 1."""
    nodata: float | None
    alpha: int | None
    """The number of the alpha band."""
    has_mask_band: bool
    overviews: tuple[int, ...]
    palette: Bytes | None
    """(band, index) colours of a paletted image."""
    sidecars: tuple[str, ...] = field(repr=False)
    access: Access
    other_bands: tuple["Source", ...] = ()
    """Where each band is a file of its own."""
    is_stack: bool = False
    """Whether it was picked from such files."""
    is_our_output: bool = False
    date: str | None = None
    """When it was taken, as 2024-05-31."""
    time: str | None = None
    """The same to the second, in ISO 8601."""
    item_id: str | None = None
    """Of its STAC item."""
    photo: Photo | None = None
    """The camera's tags, of a picture with no georeferencing."""
    array: Any = field(default=None, repr=False)
    """Stands in for the file, where the imagery is in memory."""
    container: str | None = field(default=None, repr=False)
    """The archive, GeoPackage or Zarr store that it is in."""
    band_names: tuple[str, ...] = ()
    """Such as "red" and "nir", from the descriptions, the files' names or the colour tags."""
    holds: Literal["imagery", "heights", "labels"] = "imagery"
    """Heights are missing where any band is. Labels are never averaged or scaled."""
    scaling: tuple[tuple[float, float], ...] = ()
    """The declared gain and offset of each band. With a unit of length, they give metres."""
    masks: tuple["Source", ...] = ()
    """Cloud masks that hide this source alone."""
    mask_kind: str = "cloud"
    """Of such a mask: the vendor's scheme, as `names.quality_kind` tells."""
    mask_classes: tuple[tuple[int, str], ...] = ()
    """Of such a mask: its values and their names, where STAC lists them."""

    @property
    def has_scale(self) -> bool:
        """Whether the values that are read differ from those stored."""
        is_plain = self.holds == "labels" or self.palette is not None
        return not is_plain and any(pair != (1, 0) for pair in self.scaling)

    @property
    def depth(self) -> str:
        """The type of the values once they are scaled."""
        files = self, *self.other_bands
        is_scaled = any(file.has_scale or "float" in file.dtype for file in files)
        return "float32" if is_scaled else np.result_type(*(file.dtype for file in files)).name

    @property
    def count(self) -> int:
        """Of the bands that are read."""
        return 3 if self.palette is not None else len(self.bands) + len(self.other_bands)

    @property
    def name(self) -> str:
        """Fit to pass on in an output: the STAC item's id, or the file's name."""
        return self.item_id or names.file_name(self.path.removesuffix("}"))

    def is_called(self, pattern: str) -> bool:
        """Whether a glob matches its name, with or without the suffix, its path or its date."""
        known = self.name, Path(self.name).stem, self.path, self.date or ""
        return any(text == pattern or fnmatch(text, pattern) for text in known) or (
            Path(pattern).absolute() == Path(self.path)
        )

    @property
    def paths(self) -> list[str]:
        """Of all the files that it is read from."""
        others = [path for file in (*self.other_bands, *self.masks) for path in file.paths]
        return [self.container or self.path, *self.sidecars, *others]


def describe_file(
    path: str, options: SceneOptions, container: str | None = None, *, is_mask: bool
) -> Source:
    """Reads a raster's header, trying again if the network fails."""
    access = Access(options.sign, options.requester_pays)

    def attempt(_: bool) -> Source:
        sidecars = bool(container) or access.may_have_sidecars(path)
        with access.open(path, sidecars=sidecars) as dataset:
            return describe(path, dataset, options, access, is_mask=is_mask)

    return replace(access.persist(path, "the header", attempt), container=container)


def describe_mask(
    path: str, kind: str, options: SceneOptions, classes: tuple[tuple[int, str], ...] = ()
) -> Source:
    """A vendor's cloud mask, with all its bands. `classes` are its values and their names."""
    mask = describe_file(path, AllBands.like(options), is_mask=True)
    if kind == "cloud" and not classes:
        if _MAXAR_CLOUDS.search(path):
            classes = (1, "clear"), (2, "cloud"), (3, "cloud shadow")
        elif len(levels := levels_in(mask)) > MOST_MASK_LEVELS and 1 < levels[-1] <= 100:
            kind = "cloud probability"
    return replace(mask, holds="labels", overviews=(), mask_kind=kind, mask_classes=classes)


def levels_in(source: Source) -> NDArray[Any]:
    """The different values in a coarse sample of a file's first band, in order."""
    with opened(source.path, source.access) as dataset:
        return np.unique(
            dataset.read(source.bands[0], out_shape=(32, 32), masked=True).compressed()
        )


def stack_bands(files: list[tuple[Source, str]], options: SceneOptions) -> Source:
    """One source of files that hold a band each, given with the bands' names, such as "B04".

    `--bands` picks by the numbers in those names, or else counts red, green, blue and the rest.
    """

    def rank(file: tuple[Source, str]) -> tuple[int, str]:
        colour = names.colour_of(file[1])
        return names.band_number(file[1]) or (*names.RGB, colour).index(colour), file[1]

    sources, labels = zip(*sorted(files, key=rank), strict=True)
    band_names = names.plain_band_names(labels, sources[0].path)
    numbers = [names.band_number(label) for label in labels]
    numbers = numbers if all(numbers) else list(range(1, len(files) + 1))
    if missing := [band for band in options.bands or () if band not in numbers]:
        raise InputError(
            f"The files of {sources[0].path} have no band {missing[0]}. "
            f"Give --bands among {', '.join(map(str, numbers))}."
        )
    if options.bands:
        order = list(map(numbers.index, options.bands))
    elif options.as_stored:
        order = list(range(len(files)))
    else:
        order = [band - 1 for band in _colour_bands(band_names)]
    chosen: list[Source] = [sources[at] for at in order]
    if len({source.overviews for source in chosen}) > 1:
        chosen = [replace(source, overviews=()) for source in chosen]
    first, *others = chosen
    picked = tuple(band_names[at] for at in order)
    return replace(first, other_bands=tuple(others), band_names=picked, is_stack=True)


def describe(
    path: str, dataset: Any, options: SceneOptions, access: Access, *, is_mask: bool
) -> Source:
    """Checks an open dataset, and picks the bands that the job will read."""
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
    is_file = dataset.driver != "xarray"
    is_picture = is_file and dataset.transform.is_identity and not (dataset.gcps[0] or dataset.rpcs)
    photo = read_photo(dataset) if is_picture and not (is_mask or options.as_stored) else None
    georeferencing: tuple[Affine, pyproj.CRS | None]
    if photo and options.pixel_size:
        georeferencing = photo.upright(options.pixel_size), None
    elif photo and (photo.position or photo.height is not None):
        georeferencing = photo.placement()
    else:
        georeferencing = _georeferencing(path, dataset, options)
    tags = dataset.colorinterp
    described = names.plain_band_names([str(text or "") for text in dataset.descriptions], path)
    bands = _choose_bands(path, tags, described, asked)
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
        date=_date_taken(dataset),
        time=time_taken(dataset) if is_file else None,
        photo=photo,
        band_names=tuple(described[band - 1] or tags[band - 1].name for band in bands),
        scaling=tuple(_scaling(dataset, band - 1) for band in bands),
    )


def _date_taken(dataset: Any) -> str | None:
    """From tags of the acquisition, or else TIFF's own, which some writers use for it."""
    tags = {**dataset.tags(ns="IMAGERY"), **dataset.tags()}
    keys = [key for key in tags if re.fullmatch(_DATE_TAGS, key, re.I)]
    for text in (tags.get(key, "") for key in (*keys, "NITF_IDATIM", "TIFFTAG_DATETIME")):
        if found := re.match(r"\s*(\d{4})[-:/]?(\d\d)[-:/]?(\d\d)", text):
            with suppress(ValueError):
                return date(*map(int, found.groups())).isoformat()
    return None


def _scaling(dataset: Any, index: int) -> tuple[float, float]:
    """GDAL gives a vertical CRS's unit as the band's."""
    unit = str(dataset.units[index]).lower()
    metres = next((size for words, size in _METRES.items() if re.search(words, unit)), 1)
    return dataset.scales[index] * metres, dataset.offsets[index] * metres


def has_mask_band(dataset: Any) -> bool:
    """Whether one mask serves all bands: a mask band, a `.msk` file or a no-data colour."""
    flags = dataset.mask_flag_enums[0]
    return MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags


def _usable_overviews(dataset: Any) -> tuple[int, ...]:
    """A mask in a file of its own seldom has overviews to match."""
    has_own_file = any(name.lower().endswith(".msk") for name in dataset.files)
    is_lost = has_mask_band(dataset) and (has_own_file or dataset.driver != "GTiff")
    return () if is_lost else tuple(dataset.overviews(1))


def _unasked_bands(dataset: Any, options: SceneOptions, *, is_mask: bool) -> tuple[int, ...]:
    """All, for a job that takes all. Of class probabilities, the one band that is named road."""
    if options.as_stored:
        return _all_bands(dataset)
    classes = [str(text).lower().removesuffix("s") for text in dataset.descriptions]
    roads = tuple(band for band, name in enumerate(classes, 1) if name in ("road", "street"))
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
    described: tuple[str, ...],
    asked: tuple[int, ...],
) -> tuple[int, ...]:
    """A file of one band may yet be stacked with others, so it is not refused here."""
    if len(tags) == 1:
        return asked if set(asked) == {1} else (1,)
    if asked:
        if max(asked) > len(tags):
            raise InputError(
                f"{path} has no band {max(asked)}. Give --bands from 1 to {len(tags)}."
            )
        return asked
    # Writers tag the first three of any bands red, green and blue, even a satellite's eight.
    if set(names.RGB) <= set(described) or (len(tags) >= 8 and tags[:3] == _RGB):
        return _colour_bands(described)
    return _colour_bands(tuple(tag.name for tag in tags))


def _colour_bands(band_names: tuple[str, ...]) -> tuple[int, ...]:
    """The numbers of red, green and blue, or of one grey band. All, if there is no telling."""
    if set(names.RGB) <= set(band_names):
        return tuple(band_names.index(colour) + 1 for colour in names.RGB)
    count = len(band_names)
    return tuple(range(1, count + 1)) if count > 4 else (1, 2, 3) if count > 2 else (1,)


def _crs_beside(path: str, dataset: Any) -> str | None:
    """The CRS in a `.prj` beside the image, or where GDAL and xarray put that of a Zarr store."""
    if dataset.driver == "Zarr":
        with suppress(OSError, ElementTree.ParseError):  # GDAL writes this, and does not read it.
            return ElementTree.parse(Path(path, "pam.aux.xml")).findtext(".//SRS")
        store = path.rpartition(":")[0] if path.startswith("ZARR:") else f'ZARR:"{path}"'
        mapping = dataset.tags().get("grid_mapping", "spatial_ref")
        with suppress(RasterioError), rasterio.open(f"{store}:/{mapping}") as variable:
            return variable.tags().get("crs_wkt") or None
    elif dataset.driver != "xarray" and "?" not in path:
        for stem, suffix in product((path.rpartition(".")[0], path), (".prj", ".PRJ")):
            name = "/vsicurl/" * stem.startswith("http") + stem.replace("s3://", "/vsis3/") + suffix
            with suppress(CRSError):  # GDAL reads the file, be it in an archive or a bucket.
                return str(rasterio.CRS.from_user_input(name).to_wkt())
    return None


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
    if placed and not (declared or options.pixel_size):
        declared = _crs_beside(path, dataset)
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
