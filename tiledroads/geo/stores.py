"""Files on a local disk or in an object store, through fsspec."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import fsspec
from rasterio.errors import RasterioError

from tiledroads.errors import InputError, TiledroadsError, require
from tiledroads.geo.access import is_remote, s3_endpoint
from tiledroads.geo.paths import PathLike
from tiledroads.geo.sources import Source


def locate(name: PathLike, **options: Any) -> tuple[Any, str]:
    """The file system, and the path within it."""
    url = str(name)
    if url.startswith(("http:", "https:", "/vsi")):
        raise InputError(f"Cannot write to {url}. Give a local path, or s3://BUCKET/KEY.")
    if url.startswith("s3://"):
        require("s3fs", "s3")
        options |= {"endpoint_url": s3_endpoint(), "use_listings_cache": False}
    try:
        system, path = fsspec.core.url_to_fs(url, **options) if "://" in url else (None, url)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot use {url}: {error}.") from None
    return (system, path) if system else (fsspec.filesystem("file"), str(Path(url).expanduser()))


@contextmanager
def writing(name: PathLike) -> Iterator[None]:
    """Name the file in any failure of the disk or the store."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith("botocore"):
            raise
        cause = getattr(error, "strerror", None) or error
        raise TiledroadsError(
            f"Cannot write {name}: {cause}. Check the free space and the permissions."
        ) from None


def stamp(source: Source) -> str:
    """Changes when the source's content does, and not when its URL is signed anew."""
    files = (source, *source.other_bands)
    paths = [path for file in files for path in (file.path, *file.sidecars)]
    return repr([_stamp(path, source) for path in paths])


def _stamp(path: str, source: Source) -> tuple[object, ...]:
    path = path.removeprefix("/vsicurl/").replace("/vsis3/", "s3://")
    if not is_remote(path):
        file = next(p for p in _with_parents(path) if p.exists())  # It may lie in an archive.
        return path, file.stat().st_size, file.stat().st_mtime_ns

    def ask(_: bool) -> object:
        url = source.access.url(path)
        try:
            if url.startswith(("http:", "https:")):  # A signature for GET does not allow HEAD.
                with urlopen(Request(url, headers={"Range": "bytes=0-0"}), timeout=30) as reply:
                    return [
                        reply.headers[key] for key in ("ETag", "Last-Modified", "Content-Range")
                    ]
            options = {"requester_pays": source.access.requester_pays} if url[:3] == "s3:" else {}
            system, key = locate(url, **options)
            info = system.info(key)
            return info.get("ETag") or info.get("etag"), info["size"]
        except OSError as error:
            if getattr(error, "code", None) in (401, 403) or isinstance(error, PermissionError):
                return None  # Only GDAL has the credentials. The header must then speak for it.
            raise RasterioError(str(error)) from None

    content = None if path.startswith("/vsi") else source.access.persist(path, "the header", ask)
    return path.partition("?")[0], content, source.shape, source.transform


def _with_parents(path: str) -> list[Path]:
    inner = Path(path.split("/", 2)[2] if path.startswith("/vsi") else path)
    return [inner, *inner.parents]
