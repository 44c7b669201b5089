"""Making sense of a delivery: archives, files of one band each, previews and quality masks."""

import logging
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from rasterio.errors import RasterioError

from tiledroads.errors import InputError, TiledroadsError, redact
from tiledroads.geo.crs import reproject
from tiledroads.geo.grid import outline_points, pixel_size
from tiledroads.geo.rasters import names
from tiledroads.geo.rasters.sources import (
    MOST_MASK_LEVELS,
    Source,
    describe_mask,
    levels_in,
    stack_bands,
)
from tiledroads.geo.storage.access import Access, is_remote, opened
from tiledroads.geo.storage.paths import RASTER_SUFFIXES, expand, is_url, short_name
from tiledroads.geo.storage.stores import objects_in
from tiledroads.options import SceneOptions

_ARCHIVES = {".zip": "/vsizip/", ".tar": "/vsitar/", ".tgz": "/vsitar/", ".tar.gz": "/vsitar/"}
_WITH_LAYERS = (".gpkg", ".zarr", ".nc", ".h5")
_PICTURES = (".png", ".jpg", ".jpeg")
_MOST_NESTED = 4
_UDM2_BANDS = 8
_log = logging.getLogger("tiledroads")


class File(NamedTuple):
    """One raster that GDAL can open."""

    path: str
    is_named: bool = True
    """False if it was found in a folder, in an archive or by a glob."""
    container: str | None = None
    """The archive, GeoPackage or Zarr store that it is in."""


def files_in(name: str, options: SceneOptions) -> list[File]:
    """The rasters that a path, URL, folder, glob, `@list`, archive or `FILE#LAYER` stands for."""
    access = Access(options.sign, options.requester_pays)
    file, _, layer = name.rpartition("#")
    if not (_suffix(file) in _WITH_LAYERS and not os.path.exists(name)):  # noqa: PTH110
        file, layer = name, ""
    folder = Path(file).expanduser()
    if _suffix(file) == ".zarr" or (not is_url(file) and _is_zarr(folder)):
        return _layers(file if is_url(file) else str(folder.absolute()), layer, access)
    if file.startswith("s3://") and (file.endswith("/") or "*" in file):
        paths, is_named = objects_in(file, requester_pays=options.requester_pays), False
    elif file and not is_url(file) and folder.is_dir():
        paths, is_named = _in_folder(folder), False
    else:
        paths = expand(file)
        is_named = is_url(file) or file.startswith("@") or not any(c in file for c in "*?[")
        is_named |= not is_url(file) and folder.is_file()
    found = []
    for path in paths:
        if _suffix(path) in _ARCHIVES:
            if not (members := _members(access.url(path), _suffix(path), access)) and is_named:
                raise InputError(f"{path} holds no rasters. Check the archive.")
            found += [File(member, False, path) for member in members]
        elif _suffix(path) in _WITH_LAYERS:
            found += _layers(path, layer, access)
        else:
            found.append(File(path, is_named))
    return found


def _suffix(name: str) -> str:
    name = (name.partition("?")[0] if is_url(name) else name).rstrip("/").lower()
    return ".tar.gz" if name.endswith(".tar.gz") else PurePosixPath(name).suffix


def _is_zarr(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (".zgroup", ".zarray", "zarr.json"))  # noqa: PTH113


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.split("/"))


def _in_folder(folder: Path) -> list[str]:
    """Its rasters. With none but previews, those of its subfolders, or else its archives."""
    for pattern, suffixes in (
        ("*", RASTER_SUFFIXES),
        ("**/*", RASTER_SUFFIXES),
        ("**/*", {*_ARCHIVES, ".zarr"}),
    ):
        found = sorted(
            str(path.absolute())
            for path in folder.glob(pattern)
            if _suffix(path.name) in suffixes and not _is_hidden(str(path.relative_to(folder)))
        )
        if not all(map(names.is_preview, found)):
            return found
    return expand(folder)


def _members(archive: str, suffix: str, access: Access, depth: int = 0) -> list[str]:
    """GDAL's names of the rasters in an archive, and in the archives within it."""
    import pyogrio  # Rasterio cannot list an archive. This is slow to import.

    if not archive.startswith("/vsi") and "://" in archive:
        scheme, _, rest = archive.partition("://")
        is_bucket = scheme in ("s3", "gs", "az")
        archive = f"/vsi{scheme}/{rest}" if is_bucket else "/vsicurl/" + archive.replace(" ", "%20")
        with access.environment():  # It has a GDAL of its own, which needs the same endpoint.
            settings = rasterio.env.getenv()
        pyogrio.set_gdal_config_options({k: v for k, v in settings.items() if k[:4] == "AWS_"})
    root = f"{_ARCHIVES[suffix]}{{{archive}}}"
    try:
        entries = sorted(pyogrio.vsi_listtree(root))
    except NotADirectoryError:  # GDAL takes an archive of one file for that file.
        try:
            return _members(root, ".zip", access, depth + 1) if depth < _MOST_NESTED else [root]
        except InputError:
            return [root]
    except FileNotFoundError:
        raise InputError(
            f"Cannot open {archive.removeprefix('/vsicurl/')} as an archive. Check that it is "
            "there and complete" + ", and that its server takes range requests." * is_remote(root)
        ) from None
    members = []
    for entry in (entry for entry in entries if not _is_hidden(entry.removeprefix(root))):
        if (kind := PurePosixPath(entry).suffix.lower()) in RASTER_SUFFIXES:
            members.append(entry)
        elif kind in _ARCHIVES and depth < _MOST_NESTED:
            members += _members(entry, kind, access, depth + 1)
    return members


def _layers(path: str, layer: str, access: Access) -> list[File]:
    """The raster tables of a GeoPackage, or the images among a store's arrays."""
    with opened(path, access) as dataset:
        listed = {k: v for k, v in dataset.tags(ns="SUBDATASETS").items() if k.endswith("_NAME")}
        only = dataset.tags().get("IDENTIFIER", layer)
    layers = {names.file_name(name): name for name in listed.values()} or {only: path}
    layer = next((name for name in layers if name.lower() == layer.lower()), layer)
    if layer and layer not in layers:
        raise InputError(f"{path} has no raster {layer!r}. It has: {', '.join(layers)}.")
    if layer or not listed:
        return [File(layers[layer or only], True, path)]
    return [File(name, False, path) for name in layers.values() if _is_image(name, access)]


def _is_image(name: str, access: Access) -> bool:
    """Coordinates and other lists are arrays too."""
    try:
        with access.open(name) as dataset:
            return bool(min(dataset.shape) > 1)
    except RasterioError:
        return False


def is_harmless(file: File, problem: TiledroadsError, usable: list[Source]) -> bool:
    """Whether a file that cannot be used is a preview or a quality mask beside the imagery."""
    if not usable or not isinstance(problem, InputError):
        return False
    is_unplaced = "georeferencing" in str(problem) and not file.is_named
    return _is_extra(file.path, usable if is_unplaced else [])


def _is_extra(path: str, placed: list[Source]) -> bool:
    """Named as a preview or a quality mask, or a picture of another format than all `placed`."""
    is_stray = _suffix(path) in set(_PICTURES) - {_suffix(source.path) for source in placed}
    return bool(names.is_preview(path) or names.quality_kind(path) or (placed and is_stray))


def report_left_out(paths: list[str], why: str) -> None:
    if paths:
        shown = ", ".join(short_name(redact(path)) for path in paths[:3])
        more = f" and {len(paths) - 3:,} more" * (len(paths) > 3)
        _log.warning(f"Not read as imagery ({why}): {shown}{more}.")


def sort_out(sources: list[Source], options: SceneOptions, *, is_mask: bool) -> list[Source]:
    """The imagery of a delivery, in the order given.

    Files of one band each are stacked. Previews and quality masks that lie on other sources are
    left out, and each cloud mask is tied to its image.
    """
    if len(sources) < 2 or any(source.photo for source in sources):
        return sources
    if not is_mask:
        sources = _stacked(sources, options)
    if any(source.crs is None for source in sources):
        placed = [source for source in sources if source.crs is not None]
        extras = [s for s in sources if s.transform.is_identity and _is_extra(s.path, placed)]
        if not placed or len(placed) + len(extras) < len(sources):
            return sources
        report_left_out([source.path for source in extras], "previews and quality masks")
        sources = placed
    crs = sources[0].crs
    outlines = [
        shapely.multipoints(np.nan_to_num(reproject(outline_points(source), source.crs, crs)))
        for source in sources
    ]
    ground = shapely.convex_hull(outlines)
    index, kept, left_out = shapely.STRtree(ground), dict(enumerate(sources)), []
    for at in reversed(range(len(sources))):
        near = np.sort(index.query(ground[at]))
        shared = shapely.area(shapely.intersection(ground[near], ground[at]))
        areas = shapely.area(ground[near])
        beneath = [i for i in near[shared > 0.5 * areas].tolist() if i != at and i in kept]
        is_twin = shared > 0.8 * np.maximum(areas, ground[at].area)
        twins = [sources[i] for i in near[is_twin].tolist() if i != at and i in kept]
        source = sources[at]
        if beneath and _is_quality(source, twins, is_mask=is_mask):
            images = [i for i in beneath if not _is_quality(sources[i], [], is_mask=is_mask)]
            if not images:
                continue
            owner = max(images, key=lambda i: _likeness(sources[i].path, source.path))
            if not is_mask:
                kept[owner] = _with_mask(kept[owner], source, options)
        elif not (beneath and _is_preview(source, twins)):
            _check_one_layer(source, twins)
            continue
        left_out.append(kept.pop(at).path)
    report_left_out(left_out[::-1], "previews and quality masks")
    return list(kept.values())


def _with_mask(image: Source, file: Source, options: SceneOptions) -> Source:
    """`image` with a quality file tied to it, if that is a cloud mask whose values we know."""
    kind = "udm2" if "clear" in file.band_names else names.quality_kind(file.path)
    if kind is None or kind in ("other", "quality"):
        return image
    mask = replace(describe_mask(file.path, kind, options), crs=file.crs, container=file.container)
    is_whole = kind != "udm2" or mask.count >= _UDM2_BANDS
    return replace(image, masks=(*image.masks, mask)) if is_whole else image


def _likeness(first: str, second: str) -> list[int]:
    """How far two files' names agree, and then their folders."""
    pairs = [names.file_name(first), names.file_name(second)], [first, second]
    return [len(os.path.commonprefix(pair)) for pair in pairs]  # noqa: RUF071


def _is_quality(source: Source, twins: list[Source], *, is_mask: bool) -> bool:
    if source.array is not None or source.other_bands:
        return False
    kind = names.quality_kind(source.path)
    if is_mask:  # A road mask may be called anything.
        return kind not in (None, "other", "quality")
    if "clear" in source.band_names or kind == "udm2":
        return True
    is_beside_colour = any(twin.count >= 3 and twin.palette is None for twin in twins)
    if kind and len(source.bands) == 1 and is_beside_colour:
        return True
    if not (kind or (is_beside_colour and len(source.bands) not in (3, 4))):
        return False
    is_coded = kind in ("udm", "scl", "qa_pixel", "fmask", "cloud probability")
    return is_coded or (len(source.bands) != 3 and len(levels_in(source)) <= MOST_MASK_LEVELS)


def _is_preview(source: Source, twins: list[Source]) -> bool:
    """Named as one, or a small copy of another source with far coarser pixels."""
    size = min(pixel_size(source))
    is_small = max(source.shape) <= 2048 and not source.date
    is_copy = any(
        size > 3.9 * max(pixel_size(twin)) and twin.count >= source.count for twin in twins
    )
    is_finest = any(size < 0.9 * min(pixel_size(twin)) for twin in twins)
    return (names.is_preview(source.path) and not is_finest) or (is_small and is_copy)


def _check_one_layer(source: Source, twins: list[Source]) -> None:
    """Layers have no order that would say which is on top."""
    others = [twin for twin in twins if twin.container == source.container]
    if others and source.container and not source.path.startswith("/vsi"):
        layers = [names.file_name(layer.path) for layer in (*others, source)]
        raise InputError(
            f"{source.container} has several rasters of the same ground: {', '.join(layers)}. "
            f"Name one, as in '{source.container}#{layers[0]}'."
        )


def _stacked(sources: list[Source], options: SceneOptions) -> list[Source]:
    """Each scene whose bands are files of their own becomes one source."""
    scenes: dict[object, list[tuple[Source, str]]] = defaultdict(list)
    for source in sources:
        if source.count == 1 and source.array is None:
            described = names.colour_of(source.band_names[0])
            if (split := names.split_band(source.path)) and not (
                described and split[1].isdecimal()
            ):
                scenes[split[0]].append((source, split[1]))
            elif described:
                scenes[source.shape, source.transform, source.date].append((source, described))
    replaced: dict[Source, Source | None] = {}
    for files in scenes.values():
        grids = defaultdict(list)
        for source, band in files:
            grids[source.shape, source.transform].append((source, band))
        stacks = [group for group in grids.values() if _are_bands([band for _, band in group])]
        if not stacks:
            continue
        # Sentinel-2 and Landsat have bands at several pixel sizes.
        finest = min(stacks, key=lambda group: pixel_size(group[0][0]))
        others = [source for source, _ in files if source not in dict(finest)]
        report_left_out([source.path for source in others], "bands at another pixel size")
        replaced |= {source: None for source, _ in files}
        replaced[finest[0][0]] = stack_bands(finest, options)
    return [new for source in sources if (new := replaced.get(source, source))]


def _are_bands(bands: list[str]) -> bool:
    """Bare numbers may be years or flights, unless they count from 1 to at least 3."""
    if any(band.isdecimal() for band in bands):
        numbers = sorted(names.band_number(band) or 0 for band in bands)
        return len(bands) >= 3 and numbers == list(range(1, len(bands) + 1))
    return len(bands) > 1 and len({band.lower() for band in bands}) == len(bands)
