"""From everything that the user names as a source to checked descriptions of rasters."""

import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tiledroads.errors import InputError, TiledroadsError
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.rasters import deliveries
from tiledroads.geo.rasters.arrays import describe_array, is_xarray
from tiledroads.geo.rasters.deliveries import File
from tiledroads.geo.rasters.names import RGB
from tiledroads.geo.rasters.sources import (
    AllBands,
    Source,
    describe_file,
    describe_mask,
    stack_bands,
)
from tiledroads.geo.rasters.stac import Scene, find_scenes, is_stac
from tiledroads.geo.storage.access import is_remote
from tiledroads.geo.storage.paths import listing
from tiledroads.options import SceneOptions

Sources = Any
"""A path, URL, folder, glob, `@list`, archive, STAC object or xarray, or a list of those."""

_REMOTE_AT_ONCE, _LOCAL_AT_ONCE = 16, 4
"""Headers. Threads hide the wait for a server, but each must first set up PROJ."""


def describe_all(
    named: Sources,
    options: SceneOptions,
    *,
    coarsest: float,
    is_mask: bool,
    as_frames: bool = False,
) -> tuple[tuple[Source, ...], tuple[str, ...]]:
    """The imagery from bottom to top, and the paths of all files that no output may replace.

    Reads only headers, in parallel, and lists all the bad ones in one `InputError`. Pixels may be
    up to `coarsest` metres. `is_mask` says that the sources are masks or labels, not imagery.
    With `as_frames`, the caller checks a camera's photographs itself, and takes them one by one.
    """

    def describe(entry: Any) -> Source | TiledroadsError:
        try:
            if isinstance(entry, File):
                source = describe_file(entry.path, options, entry.container, is_mask=is_mask)
            elif isinstance(entry, Scene):
                source = _describe_scene(entry, options, is_mask=is_mask)
            else:
                source = describe_array(entry, options, is_mask=is_mask)
            pixel_size(source)  # It refuses coordinates that do not fit the CRS.
        except TiledroadsError as error:
            return error
        return source

    entries = _entries(named, options)
    is_local = all(isinstance(entry, File) and not is_remote(entry.path) for entry in entries)
    pool = ThreadPoolExecutor(_LOCAL_AT_ONCE if is_local else _REMOTE_AT_ONCE)
    try:
        results = list(zip(entries, pool.map(describe, entries), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    # A mask that an earlier run left in the folder is no input, and may be written again.
    results = [pair for pair in results if not _is_left_over(*pair)] or results
    usable = [result for _, result in results if isinstance(result, Source)]
    paths = [path for source in usable for path in source.paths]
    problems, extras = [], []
    for entry, result in results:
        if isinstance(result, TiledroadsError):
            if isinstance(entry, File) and deliveries.is_harmless(entry, result, usable):
                extras.append(entry.path)
            else:
                problems.append(result)
    deliveries.report_left_out(extras, "previews and quality masks")
    sources = deliveries.sort_out(usable, options, is_mask=is_mask)
    checked = [source for source in sources if not (as_frames and source.photo)]
    problems += filter(None, (_problem_with(source, options, coarsest) for source in checked))
    if len(problems) > 1:
        lines = listing(list(map(str, problems)))
        raise InputError(f"{len(problems):,} of {len(results):,} sources cannot be used:{lines}")
    if problems:
        raise problems[0]
    if options.as_stored and not options.bands:
        sources = _in_one_band_order(_with_false_alpha(sources))
    if len(checked) == len(sources):
        _check_together(sources, options, is_mask=is_mask)
    return tuple(sources), (*paths, *extras)


def _entries(named: Sources, options: SceneOptions) -> list[Any]:
    """Files and arrays in the order given, and then STAC items from old to new."""
    is_one = isinstance(named, str) or is_xarray(named) or hasattr(named, "shape")
    entries: list[Any] = []
    dated: list[Scene] = []
    for item in named if isinstance(named, Iterable) and not is_one else [named]:
        if is_xarray(item):
            entries.append(item)
        elif isinstance(item, str | os.PathLike):
            for file in deliveries.files_in(os.fspath(item), options):
                if is_stac(file.path) and not file.container:
                    dated += find_scenes(file.path, options)
                else:
                    entries.append(file)
        elif is_stac(item):
            dated += find_scenes(item, options)
        else:
            raise InputError(
                f"A source cannot be a {type(item).__name__}. "
                "Give paths, URLs, STAC objects or an xarray.DataArray."
            )
    if not dated and (options.asset or options.datetime):
        raise InputError("--asset and --datetime choose among STAC items, and no source is one.")
    if not entries and not dated:
        raise InputError("No source was given. Name a raster, a folder or a glob.")
    return entries + sorted(dated, key=lambda scene: (scene.time, scene.paths))


def _describe_scene(scene: Scene, options: SceneOptions, *, is_mask: bool) -> Source:
    """A STAC item's image, or its red, green and blue files, with its date and cloud masks."""
    files = [describe_file(path, options, is_mask=is_mask) for path in scene.paths]
    source = files[0]
    if len(files) > 1:
        if (
            len({(file.shape, file.transform, file.count) for file in files}) > 1
            or source.count > 1
        ):
            raise InputError(
                f"{' and '.join(scene.paths)} are not single bands on one grid. "
                "Give --asset one asset, or three that are."
            )
        source = stack_bands(list(zip(files, RGB, strict=True)), options)
    if scene.time:
        source = replace(source, date=f"{scene.time:%Y-%m-%d}", time=scene.time.isoformat())
    masks = []
    for mask in () if is_mask else scene.masks:
        try:
            masks.append(describe_mask(mask.path, mask.kind, options, mask.classes))
        except InputError as error:  # Some catalogs list masks in a bucket that is not public.
            logging.getLogger("tiledroads").warning(f"A cloud mask is not used. {error}")
    return replace(source, item_id=scene.item_id, masks=tuple(masks))


def _is_left_over(entry: Any, result: Source | TiledroadsError) -> bool:
    is_found = isinstance(entry, File) and not entry.is_named
    return is_found and isinstance(result, Source) and result.is_our_output


def _problem_with(source: Source, options: SceneOptions, coarsest: float) -> InputError | None:
    """What rules out a source that has turned out to be imagery."""
    if source.photo and (cause := source.photo.problem(options.pixel_size)):
        return InputError(f"{source.path} {cause}")
    if (size := max(pixel_size(source))) > coarsest * 1.02:
        return InputError(
            f"{source.path} has pixels of {size:,.1f} m, too coarse for this job. "
            f"Give imagery of {coarsest:g} m a pixel or finer."
        )
    if options.bands and source.bands != options.bands and not source.is_stack:
        return InputError(f"{source.path} has no band {max(options.bands)}. It has only one.")
    if source.count > 3 and not options.as_stored:
        return InputError(
            f"{source.path} has {source.count} bands, and does not say which are red, green and "
            "blue. Name them with --bands, such as --bands 5,3,2 for WorldView."
        )
    return None


def _check_together(sources: list[Source], options: SceneOptions, *, is_mask: bool) -> None:
    first = sources[0]
    if len(sources) > 1 and any(source.crs is None for source in sources):
        raise InputError("Pictures with no georeferencing make no mosaic. Give one at a time.")
    if len(sources) > 1 and any(source.photo for source in sources):
        raise InputError("Photographs make no mosaic. Give one at a time, or their orthomosaic.")
    # A mask, labels or heights have one scale. Imagery is stretched or levelled file by file.
    other = next((source for source in sources if source.depth != first.depth), None)
    if other and (is_mask or isinstance(options, AllBands)):
        raise InputError(
            f"{first.path} holds {first.dtype} and {other.path} {other.dtype}, and no scale says "
            "how they compare. Convert them to one type, or run them separately."
        )
    if options.as_stored and (other := next((s for s in sources if s.count != first.count), None)):
        raise InputError(
            f"{first.path} has {first.count} band(s) and {other.path} {other.count}. "
            "Give files with the same bands, or choose some with --bands."
        )


def _with_false_alpha(sources: list[Source]) -> list[Source]:
    """Near-infrared that is tagged alpha looks like alpha in a file of sea or collar."""
    model = next((source for source in sources if "alpha" in source.band_names), None)
    if model is None:
        return sources
    same = {key: getattr(model, key) for key in ("bands", "band_names", "scaling", "alpha")}
    return [
        replace(source, **same) if {*source.bands, source.alpha} == {*model.bands} else source
        for source in sources
    ]


def _in_one_band_order(sources: list[Source]) -> list[Source]:
    """Files that name the same bands in another order are read in that of the first."""
    wanted = sources[0].band_names

    def reordered(source: Source) -> Source:
        if source.other_bands or not (
            len(set(wanted)) == len(wanted) and sorted(source.band_names) == sorted(wanted)
        ):
            return source
        order = [source.band_names.index(name) for name in wanted]
        bands, scaling = (tuple(row[at] for at in order) for row in (source.bands, source.scaling))
        return replace(source, bands=bands, scaling=scaling, band_names=wanted)  # type: ignore[arg-type]

    return list(map(reordered, sources))
