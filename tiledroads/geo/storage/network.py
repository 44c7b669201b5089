"""One set of network settings for every client: GDAL, fsspec and pystac-client.

Each library has its own names for the S3 endpoint and for the certificates to trust. A user
sets any one of them, and this module passes it on to the others.
"""

import atexit
import logging
import os
import re
import ssl
import string
import tempfile
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from rasterio.env import get_gdal_config

from tiledroads.errors import redact

CONNECT_TIMEOUT_S, READ_TIMEOUT_S = 20, 60
RETRY_STATUSES = (429, 500, 502, 503, 504)

_ENDPOINTS = ("FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_GDAL_CA_BUNDLES = ["GDAL_CURL_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"]
_CA_BUNDLES = [*_GDAL_CA_BUNDLES, "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]
_LOGGERS_OF_URLS = (
    *("rasterio" + part for part in ("", "._base", "._env", "._err", "._io", ".env")),
    *("urllib3" + part for part in (".connectionpool", ".poolmanager", ".util.retry")),
    *("fsspec.http", "s3fs", "pystac_client.stac_api_io"),
)


def _without_secrets(record: logging.LogRecord) -> bool:
    message = re.sub(r"(Authorization': ')[^']*", r"\1", record.getMessage())
    record.msg, record.args, record.exc_info = redact(message), None, None
    return True


for _name in _LOGGERS_OF_URLS:
    logging.getLogger(_name).addFilter(_without_secrets)


def quoted(url: str) -> str:
    """The URL with its spaces and non-ASCII letters escaped. What is escaped already stays."""
    return quote(url, safe=string.punctuation)


def s3_endpoint() -> str | None:
    """The URL of the S3 service, or None for Amazon's."""
    if host := _setting("AWS_S3_ENDPOINT"):
        scheme = "https" if _is_on("AWS_HTTPS", default=True) else "http"
        return host if "://" in host else f"{scheme}://{host}"
    return next(filter(None, map(os.environ.get, _ENDPOINTS)), None)


def trusted_certificates() -> str | bool:
    """The file of certificates to trust: True for the library's own, False to check none."""
    if _is_on("GDAL_HTTP_UNSAFESSL"):
        return False
    named = filter(None, map(_setting, _CA_BUNDLES))
    files = sorted({Path(name).resolve() for name in named if Path(name).is_file()})
    if len(files) > 1:
        return _joined(tuple(files))
    return str(files[0]) if files else True


def client_certificate() -> tuple[str, str] | None:
    """The files of the certificate and the key by which a server knows the user."""
    certificate = _setting("GDAL_HTTP_SSLCERT")
    return (certificate, _setting("GDAL_HTTP_SSLKEY") or certificate) if certificate else None


def proxies() -> dict[str, str]:
    """GDAL's proxy for each scheme. Every client reads HTTP_PROXY and HTTPS_PROXY itself."""
    plain = _setting("GDAL_HTTP_PROXY")
    named = {"http": plain, "https": _setting("GDAL_HTTPS_PROXY") or plain}
    return {key: url if "://" in url else f"http://{url}" for key, url in named.items() if url}


def gdal_options() -> dict[str, str]:
    """The settings that were given under other libraries' names, under GDAL's."""
    options: dict[str, str] = {}
    if isinstance(bundle := trusted_certificates(), str):
        options |= dict.fromkeys(_GDAL_CA_BUNDLES, bundle)  # Which wins depends on its version.
    if endpoint := s3_endpoint():
        url = urlsplit(endpoint)
        options["AWS_S3_ENDPOINT"] = url.netloc + url.path.rstrip("/")
        options["AWS_HTTPS"] = "YES" if url.scheme == "https" else "NO"
        options["AWS_VIRTUAL_HOSTING"] = _setting("AWS_VIRTUAL_HOSTING") or "FALSE"
    return {name: value for name, value in options.items() if value != os.environ.get(name)}


def s3fs_options(*, reading: bool, requester_pays: bool = False) -> dict[str, Any]:
    """Keywords for s3fs. Only `reading` can be anonymous, so a public source may go to a bucket."""
    client: dict[str, Any] = {"verify": trusted_certificates()}
    if region := _setting("AWS_REGION"):
        client["region_name"] = region
    config: dict[str, Any] = {"client_cert": client_certificate(), "proxies": proxies() or None}
    if _is_on("AWS_VIRTUAL_HOSTING"):
        config["s3"] = {"addressing_style": "virtual"}
    return {
        "endpoint_url": s3_endpoint(),
        "anon": reading and _is_on("AWS_NO_SIGN_REQUEST"),
        "requester_pays": requester_pays or _setting("AWS_REQUEST_PAYER") == "requester",
        "client_kwargs": client,
        "config_kwargs": config,
        "use_listings_cache": False,
    }


def http_options(url: str) -> dict[str, Any]:
    """Keywords for fsspec's HTTP file system, which passes most of them to aiohttp."""
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(sock_connect=CONNECT_TIMEOUT_S, sock_read=READ_TIMEOUT_S)
    options = {
        "encoded": True,  # Escaping a URL afresh would break its signature.
        "client_kwargs": {"trust_env": True, "timeout": timeout},
        "proxy": proxies().get(urlsplit(url).scheme),
    }
    return options | {"ssl": _tls_context(trusted_certificates(), client_certificate())}


@cache
def _tls_context(trusted: str | bool, certificate: tuple[str, str] | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=trusted if isinstance(trusted, str) else None)
    if trusted is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(*certificate)
    return context


@cache
def _joined(files: tuple[Path, ...]) -> str:
    """One temporary file of several, which lasts as long as the process."""
    handle, name = tempfile.mkstemp(prefix="tiledroads-", suffix=".pem")
    atexit.register(Path(name).unlink, missing_ok=True)
    with os.fdopen(handle, "wb") as joined:
        joined.write(b"\n".join(file.read_bytes() for file in files))
    return name


def _setting(name: str) -> str | None:
    """From the environment, or else from `rasterio.Env` or GDAL's configuration file."""
    return os.environ.get(name) or get_gdal_config(name, normalize=False) or None


def _is_on(name: str, *, default: bool = False) -> bool:
    value = _setting(name)
    return default if value is None else value.upper() not in ("NO", "FALSE", "OFF", "0")
