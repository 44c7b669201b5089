"""Opening rasters, here or in the cloud, and trying again when the network fails."""

import logging
import os
import re
import string
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from tiledroads.errors import InputError, TiledroadsError, redact

Result = TypeVar("Result")

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
ATTEMPTS = 14
FIRST_WAIT_S, LONGEST_WAIT_S = 0.05, 8.0

_PREFIXES = {"s3": "/vsis3/", "gs": "/vsigs/", "az": "/vsiaz/"}
_UNCACHED = {"CPL_VSIL_CURL_NON_CACHED": "/vsi"}
_MISSING = re.compile(r"code: (400|404|410)|does not exist|NoSuch|[Rr]ange downloading not supp")
_DENIED = re.compile(r"code: 40[13]|[Dd]enied|[Cc]redentials|AWS_SECRET|[Ss]ignature|Access Key")

# Set once, since `catch_warnings` is not thread-safe. `describe` refuses such files itself.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


for _name in ("", "._base", "._env", "._err", "._io", ".env"):
    logging.getLogger("rasterio" + _name).addFilter(_without_secrets)


def is_remote(path: str) -> bool:
    return "://" in path or bool(re.search(r"/vsi(s3|gs|az|adls|oss|swift|curl)", path))


@dataclass(frozen=True)
class Access:
    """Credentials are not here: each process takes them from its own environment."""

    sign: Callable[[str], str] | None = None
    requester_pays: bool = False

    def url(self, path: str) -> str:
        if not (self.sign and is_remote(path)):
            return path
        try:
            return str(self.sign(path))
        except Exception as error:  # The user's code.
            raise RasterioError(f"the signing function raised {error!r}") from None

    def open(self, path: str, *, sidecars: bool = True, **keywords: Any) -> Any:
        name = _gdal_name(self.url(path))
        options = {}
        if is_remote(path) or not sidecars:  # Listing a big folder takes longer than the read.
            options["GDAL_DISABLE_READDIR_ON_OPEN"] = "TRUE" if sidecars else "EMPTY_DIR"
        with self.environment(**options):
            return rasterio.open(name, **keywords)

    def may_have_sidecars(self, path: str) -> bool:
        """GDAL's own search for them holds the GIL, and takes a failed request for a no."""
        if not (is_remote(path) and urlsplit(path).path.lower().endswith((".tif", ".tiff"))):
            return True
        stem, mark, query = path.partition("?")
        is_signed = "?" in self.url(path)
        for suffix in (".msk",) if is_signed else (".msk", ".ovr", ".aux.xml", ".tfw"):
            name = stem.rpartition(".")[0] + suffix if suffix == ".tfw" else stem + suffix
            try:
                self.open(name + mark + query, sidecars=False).close()
            except GDAL_ERRORS as error:
                if _MISSING.search(str(error)) or _DENIED.search(str(error)):
                    continue
                if "not recognized" not in str(error):
                    raise
            if is_signed:
                raise InputError(
                    f"{path} has its mask in a .msk file, which GDAL cannot reach by a signed URL. "
                    "Put the mask inside it (gdal_translate -of COG), or read it with credentials."
                )
            return True
        return False

    def environment(self, **options: str) -> Any:
        options |= {
            "GTIFF_IGNORE_READ_ERRORS": "NO",
            "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # It makes up what a truncated file lacks.
            "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
            "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
        }
        unless_set = {
            "GDAL_HTTP_CONNECTTIMEOUT": "20",
            "GDAL_HTTP_LOW_SPEED_TIME": "30",
            "GDAL_HTTP_LOW_SPEED_LIMIT": "1000",
            "GDAL_HTTP_MAX_RETRY": "3",
            "GDAL_HTTP_RETRY_DELAY": str(FIRST_WAIT_S),
            "GDAL_HTTP_RETRY_CODES": "429,500,502,503,504",
            "GDAL_MAX_RAW_BLOCK_CACHE_SIZE": str(64 * 2**20),
            **_gdal_endpoint(),
        }
        if self.requester_pays:
            options["AWS_REQUEST_PAYER"] = "requester"
        return rasterio.Env(
            **options, **{k: v for k, v in unless_set.items() if k not in os.environ}
        )

    def persist(
        self, path: str, what: str, attempt: Callable[[bool], Result], parts: tuple[str, ...] = ()
    ) -> Result:
        """The result of `attempt(is_retry)`. A failure never turns into empty pixels.

        A retry gets past GDAL's cache, which also remembers failures and truncated bodies.
        `parts` are the other files that it reads, such as a VRT's.
        """
        for number in range(ATTEMPTS):
            try:
                with self.environment(**_UNCACHED if number else {}):
                    return attempt(number > 0)
            except GDAL_ERRORS as error:
                cause = str(error.__cause__ or error).rstrip(". \n")
            if not any(map(is_remote, (path, *parts, cause))):
                raise _local_failure(path, what, cause)
            if number > 2 and _MISSING.search(cause):
                raise InputError(f"Cannot read {path}: {cause}. Check the URL and the server.")
            if _DENIED.search(cause) and number > (4 if self.sign else 0):
                raise InputError(
                    f"Access to {path} is denied: {cause}. Check the credentials, and give --sign "
                    "for signatures that expire, or --requester-pays for a bucket that bills."
                )
            time.sleep(min(FIRST_WAIT_S * 2**number, LONGEST_WAIT_S))
        raise TiledroadsError(
            f"Cannot read {what} of {path} in {ATTEMPTS} attempts: {cause}. "
            "Check the file and the server, and run the same command again."
        )


@contextmanager
def opened(path: str, access: Access | None = None) -> Iterator[Any]:
    """A dataset whose failures, at opening or reading, name the file."""
    access = access or Access()
    with access.persist(path, "the header", lambda _: access.open(path)) as dataset:
        try:
            with access.environment():
                yield dataset
        except GDAL_ERRORS as error:
            raise _local_failure(path, "the pixels", str(error.__cause__ or error)) from None


def _local_failure(path: str, what: str, cause: str) -> InputError:
    if "No such file" in cause:
        return InputError(
            f"Cannot read {what} of {path}: {cause}. It must stay in place during the run, "
            "and on a cluster every worker must find it there."
        )
    if what == "the header":
        return InputError(
            f"Cannot open {path} as a raster: {cause}. "
            "Check that it is a complete image, such as a GeoTIFF."
        )
    return InputError(
        f"Cannot read {what} of {path}: it is truncated or damaged. Copy or download it again. "
        f"GDAL says: {cause}"
    )


def quoted(url: str) -> str:
    """Spaces and other letters as people paste them. What is escaped already stays."""
    return quote(url, safe=string.punctuation)


def _gdal_name(path: str) -> str:
    scheme, found, rest = path.partition("://")
    if scheme in ("http", "https", "ftp"):
        return "/vsicurl/" + quoted(path)
    return _PREFIXES[scheme] + rest if found and scheme in _PREFIXES else path


def s3_endpoint() -> str | None:
    """As GDAL, fsspec or the AWS tools would be told it. Any one of them serves all."""
    if host := os.environ.get("AWS_S3_ENDPOINT"):
        plain = os.environ.get("AWS_HTTPS", "").upper() in ("NO", "FALSE", "OFF", "0")
        return host if "://" in host else f"{'http' if plain else 'https'}://{host}"
    names = "FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
    return next(filter(None, map(os.environ.get, names)), None)


def _gdal_endpoint() -> dict[str, str]:
    if not (endpoint := s3_endpoint()):
        return {}
    url = urlsplit(endpoint)
    return {
        "AWS_S3_ENDPOINT": url.netloc,
        "AWS_HTTPS": "YES" if url.scheme == "https" else "NO",
        "AWS_VIRTUAL_HOSTING": "FALSE",
    }
