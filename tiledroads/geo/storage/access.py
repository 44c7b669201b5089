"""Opening rasters, here or in the cloud, and trying again when the network fails."""

import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, urlsplit

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from tiledroads.errors import InputError, TiledroadsError
from tiledroads.geo.storage import network

Result = TypeVar("Result")

ATTEMPTS = 14
FIRST_WAIT_S, LONGEST_WAIT_S = 0.05, 8.0

_PREFIXES = {"s3": "/vsis3/", "gs": "/vsigs/", "az": "/vsiaz/"}
_UNCACHED = {"CPL_VSIL_CURL_NON_CACHED": "/vsi"}
_MISSING = re.compile(r"code: (400|404|410)|does not exist|NoSuch|[Rr]ange downloading not supp")
_UNTRUSTED = re.compile(r"SSL certificate|certificate verif|CERTIFICATE_VERIFY")
_DENIED = re.compile(r"code: 40[13]|[Dd]enied|[Cc]redentials|AWS_SECRET|[Ss]ignature|Access Key")

# Set once, since `catch_warnings` is not thread-safe. `describe` refuses such files itself.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@contextmanager
def gdal_errors() -> Iterator[None]:
    """Raise GDAL's errors as `RasterioError`. Rasterio lets some through under private classes."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RasterioError) or not type(error).__name__.startswith("CPLE_"):
            raise
        raise RasterioError(str(error)) from None


def is_remote(path: str) -> bool:
    """Whether reading `path` takes a network, also from inside an archive."""
    return "://" in path or bool(re.search(r"/vsi(s3|gs|az|adls|oss|swift|curl)", path))


@dataclass(frozen=True)
class Access:
    """How to open rasters. It holds no credentials: each process has its own."""

    sign: Callable[[str], str] | None = None
    requester_pays: bool = False

    def url(self, path: str) -> str:
        """`path` with a valid signature, if there is a function to sign it."""
        if not (is_remote(path) and (sign := self.sign or _default_signer(path))):
            return path
        try:
            return _signed_anew(path, sign)
        except Exception as error:  # The user's code.
            raise RasterioError(f"the signing function raised {error!r}") from None

    def open(self, path: str, *, sidecars: bool = True, **keywords: Any) -> Any:
        """A rasterio dataset. Without `sidecars`, GDAL looks for no other file beside it."""
        name = _gdal_name(self.url(path))
        options = {}
        if is_remote(path) or not sidecars:  # Listing a big folder takes longer than the read.
            options["GDAL_DISABLE_READDIR_ON_OPEN"] = "TRUE" if sidecars else "EMPTY_DIR"
        with self.environment(path, **options):
            return rasterio.open(name, **keywords)

    def may_have_sidecars(self, path: str) -> bool:
        """Whether a mask, overviews or a world file may lie beside `path`.

        GDAL's own search for them holds the GIL, and takes a failed request for a no.
        """
        if not (is_remote(path) and urlsplit(path).path.lower().endswith((".tif", ".tiff"))):
            return True
        stem, mark, query = path.partition("?")
        is_signed = "?" in self.url(path)
        for suffix in (".msk",) if is_signed else (".msk", ".ovr", ".aux.xml", ".tfw"):
            name = stem.rpartition(".")[0] + suffix if suffix == ".tfw" else stem + suffix
            try:
                self.open(name + mark + query, sidecars=False).close()
            except RasterioError as error:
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

    @contextmanager
    def environment(self, *paths: str, **options: str) -> Iterator[None]:
        """GDAL's settings for reading `paths`, and any other `options`, within a block."""
        if not paths or any(is_remote(path) or ".vrt" in path.lower() for path in paths):
            options |= network.gdal_options()
        options |= {
            "GTIFF_IGNORE_READ_ERRORS": "NO",
            "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # It makes up what a truncated file lacks.
            "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
            "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
        }
        unless_set = {
            "GDAL_HTTP_CONNECTTIMEOUT": str(network.CONNECT_TIMEOUT_S),
            "GDAL_HTTP_LOW_SPEED_TIME": "30",
            "GDAL_HTTP_LOW_SPEED_LIMIT": "1000",
            "GDAL_HTTP_MAX_RETRY": "3",
            "GDAL_HTTP_RETRY_DELAY": str(FIRST_WAIT_S),
            "GDAL_HTTP_RETRY_CODES": ",".join(map(str, network.RETRY_STATUSES)),
            "GDAL_MAX_RAW_BLOCK_CACHE_SIZE": str(64 * 2**20),
        }
        if self.requester_pays:
            options["AWS_REQUEST_PAYER"] = "requester"
        options |= {name: value for name, value in unless_set.items() if name not in os.environ}
        with rasterio.Env(**options), gdal_errors():
            yield

    def persist(
        self, path: str, what: str, attempt: Callable[[bool], Result], parts: tuple[str, ...] = ()
    ) -> Result:
        """Call `attempt(is_retry)` until it succeeds, or raise an error that names the cause.

        `what` names the part of `path` that it reads, such as "the header", and `parts` the other
        files, such as a VRT's. Only a remote read is tried again. A retry gets past GDAL's cache,
        which also remembers failures and truncated bodies.
        """
        for number in range(ATTEMPTS):
            try:
                with self.environment(path, *parts, **_UNCACHED if number else {}):
                    return attempt(number > 0)
            except RasterioError as error:
                cause = str(error.__cause__ or error).rstrip(". \n")
            if not any(map(is_remote, (path, *parts, cause))):
                raise _local_failure(path, what, cause)
            if _UNTRUSTED.search(cause):
                raise InputError(
                    f"The server of {path} is not trusted: {cause}. "
                    "Set CURL_CA_BUNDLE to the file of its certificate authority."
                )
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
            with access.environment(path, *dataset.files):
                yield dataset
        except RasterioError as error:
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


def _gdal_name(path: str) -> str:
    scheme, found, rest = path.partition("://")
    if scheme in ("http", "https", "ftp"):
        return "/vsicurl/" + network.quoted(path)
    return _PREFIXES[scheme] + rest if found and scheme in _PREFIXES else path


def _signed_anew(url: str, sign: Callable[[str], str]) -> str:
    """Planetary Computer's `sign` leaves a signed URL as it is, even one that has expired."""
    signed, bare = str(sign(url)), url.partition("?")[0]
    if signed != url or bare == url:
        return signed
    return url if (signed := str(sign(bare))) == bare else signed


def _default_signer(url: str) -> Callable[[str], str] | None:
    """Planetary Computer's, if it is installed and the URL's Azure token is about to expire."""
    query = dict(parse_qsl(urlsplit(url).query))
    soon = datetime.now(UTC) + timedelta(minutes=1)
    if "sig" in query and query.get("se", "never") < f"{soon:%FT%T}":
        with suppress(ImportError):
            return cast(Callable[[str], str], import_module("planetary_computer").sign)
    return None
