"""Telling whether a source has changed since a checkpoint, without reading its pixels."""

from collections.abc import Iterator
from pathlib import Path

from rasterio.errors import RasterioError

from tiledroads.errors import InputError, redact
from tiledroads.geo.rasters.sources import Source
from tiledroads.geo.storage.access import Access, is_remote
from tiledroads.geo.storage.paths import files_behind, plain_name
from tiledroads.geo.storage.stores import cause_of, is_denied, is_store_error, locate


def fingerprint(source: Source) -> str | None:
    """Text that changes when the source's files do, but not when a URL is signed anew.

    It is None where there is no telling: for an array, or a server that gives no ETag or date.
    """
    if source.array is not None:
        return None
    paths = files_of(source)
    versions = [_version(path, source.access) for path in paths]
    return None if None in versions else repr((list(map(redact, [source.path, *paths])), versions))


def files_of(source: Source) -> list[str]:
    """Every file that is read for a source: its bands, their sidecars, and the files of a VRT."""
    if source.array is not None:
        return []
    files = source, *source.other_bands, *source.masks
    return [
        path
        for file in files
        for path in (file.container or file.path, *_nested(file.sidecars, file.access))
    ]


def _nested(paths: tuple[str, ...], access: Access) -> Iterator[str]:
    """GDAL lists a VRT's files, but not those of the VRTs among them."""
    for path in paths:
        yield path
        if path.lower().endswith(".vrt"):

            def files(_: bool, path: str = path) -> tuple[str, ...]:
                with access.open(path) as dataset:
                    return tuple(dataset.files[1:])

            yield from _nested(access.persist(path, "the header", files), access)


def _version(name: str, access: Access) -> object:
    """The size and time of a local file, or the ETag and date of a remote one."""
    if not is_remote(name := plain_name(name)):
        return _local_version(name)

    def ask(_: bool) -> object:
        try:
            url = access.url(name)
            system, key = locate(url, reading=True, requester_pays=access.requester_pays)
            info = system.info(key)
        except InputError:  # Only GDAL can read this store.
            return None
        except Exception as error:
            if not is_store_error(error):
                raise
            if is_denied(error):  # Only GDAL has the credentials.
                return None
            if getattr(error.__cause__, "status", None) == 404:  # A folder, as a Zarr store is.
                return None
            raise RasterioError(cause_of(error.__cause__ or error)) from None
        found = [info.get(key) for key in ("ETag", "etag", "Last-Modified")]
        return [*found, info.get("size")] if any(found) else None

    return access.persist(name, "the header", ask)


def _local_version(name: str) -> list[tuple[int, int]] | None:
    """A folder, as a Zarr store is, counts by all the files in it."""
    for path in map(Path, files_behind(name)):
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        if found := [file.stat() for file in files if file.is_file()]:
            return [(status.st_size, status.st_mtime_ns) for status in found]
    return None
