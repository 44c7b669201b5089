"""The errors that users see. Each message names the cause and the fix.

Messages are written with the command line's flags, as in "Give --max-gap 20". A Python program
reads them with keywords, as in "Give max_gap=20". That holds for the text of every
`TiledroadsError`, and for whatever is logged to the logger "tiledroads".
"""

import importlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

KEYWORDS: dict[str, str] = {"--dry-run": "estimate()"}
"""Python's spelling of switches, choices and renamed flags. Declaring an option adds to it."""

_URL_SECRETS = re.compile(
    r"(://|(?<=http):/|(?<=https):/|(?<=ftp):/)"  # `Path` leaves a URL one slash.
    r"(?:[^/\s:@]*:(?!\d+(?:[/?\s]|$))[^\n@]*@(?:[^/\s]*@)?|[^/\s]*@)?"  # A user and a password.
    r"([^\s?]*)(?:\?[^\s'\"]*)?"  # The host and path, and a query.
)
# GDAL also names a file without the rest of its URL.
_BARE_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\"]*")
_FLAG_AND_WORD = re.compile(
    r"(?<![^\s(`])(--[a-z]+(?:-[a-z]+)*)(?![\w/]|\.\w)(?: (-?\w(?:[\w.,:#-]*\w)?))?"
)
_on_command_line = False


class TiledroadsError(Exception):
    """A run failed for a known reason. The command line exits with 1."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))

    def __str__(self) -> str:
        return _for_reader(super().__str__())


class InputError(TiledroadsError, ValueError):
    """A source or an option was refused. The command line exits with 2."""


def redact(text: str) -> str:
    """Take passwords and signatures out of the URLs in a message."""
    return _BARE_QUERY.sub("", _URL_SECRETS.sub(r"\1\2", text))


def require(module: str, extra: str) -> None:
    """Import an optional library, or refuse with the name of the extra that installs it."""
    try:
        importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"This needs {module}, which is not installed. Run: pip install 'tiledroads[{extra}]'"
        ) from None


def with_keywords(text: str) -> str:
    """Respell the flags in a text, and any values that follow them, as Python's keywords."""

    def respell(match: re.Match[str]) -> str:
        flag, word = match[1], match[2] or ""
        if word and match[0] in KEYWORDS:
            return KEYWORDS[match[0]]
        keyword = KEYWORDS.get(flag, flag[2:].replace("-", "_"))
        if keyword.isidentifier():
            if re.fullmatch(r"-?[\d.]+", word):
                return f"{keyword}={word}"
            if word == "inf" or re.search(r"[.,:]", word):
                return f'{keyword}="{word}"'
            keyword = f"`{keyword}`"
        return f"{keyword} {word}".rstrip()

    return _FLAG_AND_WORD.sub(respell, text)


@contextmanager
def speaking_flags() -> Iterator[None]:
    """Leave the flags in messages as they are, for as long as a command runs."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def _for_reader(text: str) -> str:
    return text if _on_command_line else with_keywords(text)


def _respell_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = _for_reader(record.getMessage()), None
    return True


logging.getLogger("tiledroads").addFilter(_respell_record)
