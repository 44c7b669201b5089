"""Files on a disk, a web server or an object store. All but rasters' pixels go through fsspec."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from tiledroads.errors import InputError, TiledroadsError, redact, require
from tiledroads.geo.storage import network
from tiledroads.geo.storage.paths import RASTER_SUFFIXES, PathLike, is_url, plain_name

_log = logging.getLogger("tiledroads")

_RETRY_WAITS_S = (0.1, 0.4, 1.5)
# The other files of a Shapefile, and whether it can be read without each.
_SHAPEFILE_PARTS = {".shx": False, ".dbf": False, ".prj": True, ".cpg": True}


def locate(
    name: PathLike, *, reading: bool = False, requester_pays: bool = False
) -> tuple[Any, str]:
    """The fsspec file system that holds `name`, and the path within it.

    A web server is refused unless it is only for `reading`.
    """
    url = plain_name(name)
    if not is_url(url):
        return fsspec.filesystem("file"), str(Path(url).expanduser())
    is_web = url.startswith(("http:", "https:"))
    if url.startswith("/vsi") or (is_web and not reading):
        verb = "read" if reading else "write to"
        raise InputError(f"Cannot {verb} {url}. Give a local path, or s3://BUCKET/KEY.")
    if is_web:
        return fsspec.filesystem("http", **network.http_options(url)), network.quoted(url)
    options = {}
    if url.startswith("s3://"):
        require("s3fs", "s3")
        options = network.s3fs_options(reading=reading, requester_pays=requester_pays)
    try:
        system, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot use {url}: {error}.") from None
    return system, path


def is_store_error(error: BaseException) -> bool:
    """Whether the disk, the network or the store is at fault, and not the program."""
    return isinstance(error, OSError) or type(error).__module__.startswith(("botocore", "aiohttp"))


def is_denied(error: BaseException) -> bool:
    """Whether a store refused the credentials, or found none to send."""
    status = getattr(error, "status", None) or getattr(error.__cause__, "status", None)
    is_keyless = "Credentials" in type(error).__name__
    return status in (401, 403) or isinstance(error, PermissionError) or is_keyless


@contextmanager
def writing(name: PathLike) -> Iterator[None]:
    """Turn any failure of the disk or the store into an error that names the file."""
    try:
        yield
    except Exception as error:
        if not is_store_error(error):
            raise
        cause = getattr(error, "strerror", None) or error
        raise TiledroadsError(
            f"Cannot write {name}: {cause}. Check the free space and the permissions."
        ) from None


def objects_in(pattern: str, *, requester_pays: bool) -> list[str]:
    """The URLs of the rasters under an s3:// prefix, or of those that match a glob."""
    whole = pattern + "*" * pattern.endswith("/")
    system, path = locate(whole, reading=True, requester_pays=requester_pays)
    try:
        keys = [key for key in system.glob(path) if Path(key).suffix.lower() in RASTER_SUFFIXES]
    except Exception as error:
        if not is_store_error(error):
            raise
        raise InputError(f"Cannot list {pattern}: {error}. Check it, or give an @list.") from None
    if not keys:
        raise InputError(f"{pattern} holds no rasters. Check the bucket and the prefix.")
    return sorted(f"s3://{key}" for key in keys)


def names_in(folder: PathLike) -> set[str]:
    """The names of what a folder of checkpoints holds: none, if it does not exist yet."""
    system, path = locate(folder)
    with writing(folder):
        if "s3" in system.protocol:
            # s3fs would ask about the folder's parent, which keys for one prefix may not see.
            bucket, prefix, _ = system.split_path(path)
            query = {"Bucket": bucket, "Prefix": prefix and f"{prefix}/", "MaxKeys": 1}
            try:
                exists = "Contents" in system.call_s3("list_objects_v2", **query)
            except PermissionError:
                _log.warning(f"The keys cannot list {redact(str(folder))}, so nothing is resumed.")
                exists = False
        else:
            exists = system.exists(path)
        return {PurePosixPath(name).name for name in system.ls(path, False)} if exists else set()


def download(url: str, folder: Path) -> Path:
    """Copy a file into `folder`, and return its path there. A Shapefile comes with its parts."""
    stem, mark, query = url.partition("?")
    target = folder / ("layer" + "".join(Path(stem).suffixes[-2:]))
    _fetch(url, target)
    if stem.lower().endswith(".shp"):
        for suffix, is_optional in _SHAPEFILE_PARTS.items():
            suffix = suffix.upper() if stem.endswith(".SHP") else suffix
            _fetch(stem[:-4] + suffix + mark + query, target.with_suffix(suffix), is_optional)
    return target


def _fetch(url: str, target: Path, is_optional: bool = False) -> None:
    system, key = locate(url, reading=True)
    for wait in (*_RETRY_WAITS_S, None):
        try:
            system.get_file(key, str(target))
            return
        except Exception as error:
            if not is_store_error(error):
                raise
            # Where it may not be listed, a bucket denies a file that it does not have.
            is_absent = isinstance(error, FileNotFoundError) or is_denied(error)
            if is_absent and is_optional:
                target.unlink(missing_ok=True)
                return
            if is_absent or wait is None:
                cause = (
                    "it does not exist" if isinstance(error, FileNotFoundError) else cause_of(error)
                )
                raise InputError(
                    f"Cannot fetch {url}: {cause or 'it timed out'}. Check the URL."
                ) from None
            time.sleep(wait)


def cause_of(error: BaseException) -> str:
    """Why a request failed. aiohttp's own words for a failed connection list its TLS settings."""
    if (failure := getattr(error, "os_error", None)) is None:
        return str(error)
    is_refused = isinstance(failure, ConnectionRefusedError)
    reason = "it refused the connection" if is_refused else failure.strerror or failure
    return f"the server cannot be reached ({reason})"
