"""Files on a local disk or in an object store, through fsspec."""

import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

import fsspec

from tiledroads.errors import InputError, TiledroadsError, require
from tiledroads.geo.storage.access import quoted, s3_endpoint
from tiledroads.geo.storage.paths import RASTER_SUFFIXES, PathLike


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


def is_store_error(error: Exception) -> bool:
    return isinstance(error, OSError) or type(error).__module__.startswith("botocore")


def reading_options(requester_pays: bool = False) -> dict[str, Any]:
    """For s3fs, from what GDAL is told."""
    is_public = os.environ.get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON", "1")
    return {"anon": is_public, "requester_pays": requester_pays}


def objects_in(pattern: str, *, requester_pays: bool) -> list[str]:
    """The rasters under an s3:// prefix, or those that match a glob."""
    system, path = locate(pattern + "*" * pattern.endswith("/"), **reading_options(requester_pays))
    try:
        keys = [key for key in system.glob(path) if Path(key).suffix.lower() in RASTER_SUFFIXES]
    except Exception as error:
        if not is_store_error(error):
            raise
        raise InputError(f"Cannot list {pattern}: {error}. Check it, or give an @list.") from None
    if not keys:
        raise InputError(f"{pattern} holds no rasters. Check the bucket and the prefix.")
    return sorted(f"s3://{key}" for key in keys)


def request_for(url: str, **headers: str) -> Request:
    """urllib would take a name and password in the URL for part of the host."""
    parts = urlsplit(quoted(url))
    login, _, host = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=host).geturl(), headers=headers)
    if login:
        secret = b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    return request


def download(url: str, folder: Path) -> Path:
    """A Shapefile comes with its companions."""
    stem, mark, query = url.partition("?")
    target = folder / ("layer" + "".join(Path(stem).suffixes[-2:]))
    for suffix in ("", ".shx", ".dbf", ".prj") if stem.endswith(".shp") else ("",):
        name = (stem[:-4] + suffix if suffix else stem) + mark + query
        path = target.with_suffix(suffix) if suffix else target
        try:
            if url.startswith(("http:", "https:")):
                with urlopen(request_for(name), timeout=60) as reply:
                    path.write_bytes(reply.read())
            else:
                system, key = locate(name, **reading_options() if url.startswith("s3:") else {})
                system.get_file(key, str(path))
        except Exception as error:
            if not (is_store_error(error) or isinstance(error, HTTPException)):
                raise
            raise InputError(f"Cannot fetch {name}: {error!r}. Check the URL.") from None
    return target


@contextmanager
def writing(name: PathLike) -> Iterator[None]:
    """Name the file in any failure of the disk or the store."""
    try:
        yield
    except Exception as error:
        if not is_store_error(error):
            raise
        cause = getattr(error, "strerror", None) or error
        raise TiledroadsError(
            f"Cannot write {name}: {cause}. Check the free space and the permissions."
        ) from None
