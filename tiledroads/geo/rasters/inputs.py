"""From everything that the user names as a source to descriptions of rasters."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tiledroads.errors import InputError, TiledroadsError
from tiledroads.geo.grid import pixel_size
from tiledroads.geo.rasters.arrays import describe_array, is_xarray
from tiledroads.geo.rasters.sources import Source, describe_files
from tiledroads.geo.rasters.stac import Scene, find_scenes, is_stac
from tiledroads.geo.storage.paths import PathLike, expand, listing
from tiledroads.geo.storage.stores import objects_in
from tiledroads.options import SceneOptions

Sources = Any
"""A path, URL, folder, glob, `@list`, STAC object or xarray, or a list of those."""

_HEADERS_AT_ONCE = 16


def describe_all(
    named: Sources, options: SceneOptions, *, coarsest: float, is_mask: bool
) -> tuple[Source, ...]:
    """Read the headers in parallel, and list all the bad ones at once."""

    def check(entry: Any) -> Source | TiledroadsError:
        try:
            if isinstance(entry, Scene):
                source = describe_files(entry.paths, options, is_mask=is_mask)
                source = replace(source, date=f"{entry.time:%Y-%m-%d}" if entry.time else None)
            else:
                source = describe_array(entry, options, is_mask=is_mask)
            if (size := max(pixel_size(source))) > coarsest * 1.02:
                raise InputError(
                    f"{source.path} has pixels of {size:,.1f} m, too coarse for this job. "
                    f"Give imagery of {coarsest:g} m a pixel or finer."
                )
        except TiledroadsError as error:
            return error
        return source

    pool = ThreadPoolExecutor(_HEADERS_AT_ONCE)
    try:
        checked = list(pool.map(check, _entries(named, options)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    problems = [problem for problem in checked if isinstance(problem, TiledroadsError)]
    if len(problems) > 1:
        lines = listing(list(map(str, problems)))
        raise InputError(f"{len(problems):,} of {len(checked):,} sources cannot be used:{lines}")
    if problems:
        raise problems[0]
    sources = tuple(source for source in checked if isinstance(source, Source))
    # A mask that an earlier run left in the folder would hide the imagery.
    sources = tuple(source for source in sources if not source.is_our_output) or sources
    first = sources[0]
    if other := next((source for source in sources if source.dtype != first.dtype), None):
        raise InputError(
            f"{first.path} holds {first.dtype} and {other.path} {other.dtype}. "
            "Convert them to one type, or run them separately."
        )
    if options.as_stored and not options.bands:
        sources = _with_false_alpha(sources)
        first = sources[0]
    if options.as_stored and (other := next((s for s in sources if s.count != first.count), None)):
        raise InputError(
            f"{first.path} has {first.count} band(s) and {other.path} {other.count}. "
            "Give files with the same bands, or choose some with --bands."
        )
    if len(sources) > 1 and any(source.crs is None for source in sources):
        raise InputError("Pictures with no georeferencing make no mosaic. Give one at a time.")
    return sources


def _with_false_alpha(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    """Near-infrared that is tagged alpha looks like it in a file of sea or collar."""
    model = next((source for source in sources if "alpha" in source.band_names), None)
    if model is None:
        return sources
    same = {key: getattr(model, key) for key in ("bands", "band_names", "to_metres", "alpha")}
    return tuple(
        replace(source, **same) if {*source.bands, source.alpha} == {*model.bands} else source
        for source in sources
    )


def _expanded(name: PathLike, options: SceneOptions) -> list[str]:
    text = os.fspath(name)
    if text.startswith("s3://") and (text.endswith("/") or "*" in text):
        return objects_in(text, requester_pays=options.requester_pays)
    return expand(name)


def _entries(named: Sources, options: SceneOptions) -> list[Any]:
    """Files and arrays in the order given, and then STAC items from old to new."""
    is_one = isinstance(named, str) or is_xarray(named) or hasattr(named, "shape")
    entries: list[Any] = []
    dated: list[Scene] = []
    for item in named if isinstance(named, Iterable) and not is_one else [named]:
        if is_xarray(item):
            entries.append(item)
            continue
        if not isinstance(item, str | os.PathLike) and not is_stac(item):
            raise InputError(
                f"A source cannot be a {type(item).__name__}. "
                "Give paths, URLs, STAC objects or an xarray.DataArray."
            )
        for one in _expanded(item, options) if isinstance(item, str | os.PathLike) else [item]:
            if is_stac(one):
                dated += find_scenes(one, options)
            else:
                entries.append(Scene((one,)))
    if not dated and (options.asset or options.datetime):
        raise InputError("--asset and --datetime choose among STAC items, and no source is one.")
    if not entries and not dated:
        raise InputError("No source was given. Name a raster, a folder or a glob.")
    return entries + sorted(dated, key=lambda scene: (scene.time, scene.paths))
