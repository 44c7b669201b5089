"""Telling whether a source has changed, without reading its pixels."""

from collections.abc import Iterator
from pathlib import Path
from urllib.request import urlopen

from rasterio.errors import RasterioError

from tiledroads.errors import InputError, redact
from tiledroads.geo.rasters.sources import Source
from tiledroads.geo.storage.access import Access, is_remote
from tiledroads.geo.storage.stores import is_store_error, locate, reading_options, request_for


def stamp(source: Source) -> str | None:
    """Changes when the content does, and not when a URL is signed anew. None if unknown."""
    if source.array is not None:
        return None
    files = source, *source.other_bands
    paths = [path for file in files for path in (file.path, *_nested(file.sidecars, file.access))]
    stamps = [_stamp(path, source.access) for path in paths]
    return None if None in stamps else repr((list(map(redact, paths)), stamps))


def _nested(paths: tuple[str, ...], access: Access) -> Iterator[str]:
    """GDAL lists a VRT's files, but not those of the VRTs among them."""
    for path in paths:
        yield path
        if path.lower().endswith(".vrt"):

            def files(_: bool, path: str = path) -> tuple[str, ...]:
                with access.open(path) as dataset:
                    return tuple(dataset.files[1:])

            yield from _nested(access.persist(path, "the header", files), access)


def _stamp(path: str, access: Access) -> object:
    path = path.removeprefix("/vsicurl/").replace("/vsis3/", "s3://")
    if not is_remote(path):
        inner = Path(path.split("/", 2)[2] if path.startswith("/vsi") else path)  # In an archive.
        file = next((p for p in (inner, *inner.parents) if p.is_file()), None)
        return file and (file.stat().st_size, file.stat().st_mtime_ns)

    def ask(_: bool) -> object:
        url = access.url(path)
        try:
            if url.startswith(("http:", "https:")):
                return _headers(url)
            is_s3 = url.startswith("s3:")
            system, key = locate(url, **reading_options(access.requester_pays) if is_s3 else {})
            info = system.info(key)
            return info.get("ETag") or info.get("etag")
        except InputError:  # Only GDAL can read this store.
            return None
        except Exception as error:
            if not is_store_error(error):
                raise
            denied = getattr(error, "code", None) in (401, 403) or isinstance(
                error, PermissionError
            )
            if denied or "Credentials" in type(error).__name__:  # Only GDAL has them.
                return None
            raise RasterioError(str(error)) from None

    return access.persist(path, "the header", ask)


def _headers(url: str) -> object:
    """By GET, since a signature for that does not allow HEAD."""
    with urlopen(request_for(url, Range="bytes=0-0"), timeout=30) as reply:
        found = [reply.headers[key] for key in ("ETag", "Last-Modified", "Content-Range")]
    return found if any(found[:2]) else None
