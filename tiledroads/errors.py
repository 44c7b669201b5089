"""The errors that users see. Each message names the cause and the fix."""

import importlib
import re

_URL_SECRETS = re.compile(r"(://)(?:[^/\s]*@)?([^\s?]*)(?:\?[^\s'\"]*)?")
# GDAL also names a file without the rest of its URL.
_BARE_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\"]*")


class TiledroadsError(Exception):
    """A run failed for a known reason. The command line exits with 1."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class InputError(TiledroadsError, ValueError):
    """A source or an option was refused. The command line exits with 2."""


def redact(text: str) -> str:
    """Take passwords and signatures out of the URLs in a message."""
    return _BARE_QUERY.sub("", _URL_SECRETS.sub(r"\1\2", text))


def require(module: str, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"This needs {module}, which is not installed. Run: pip install 'tiledroads[{extra}]'"
        ) from None
