"""Names and numbers as the page prints them."""

import re
from collections.abc import Iterable, Sequence

from markupsafe import escape

_LONGEST = 1000
_LIST_BYTES = 400_000
_TABLE_BYTES = 300_000
_ITEM_MARKUP = len("<li></li>")
# Controls, marks that reorder what follows, and the surrogates of an undecodable file name.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def legible(name: str, longest: int = _LONGEST) -> str:
    """`name` with what cannot be shown spelt out, and without its middle if it is very long."""
    if len(name) > longest:
        name = f"{name[: longest // 2]}…{name[-longest // 2 :]}"
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), name)


def listed(names: Iterable[str]) -> list[str]:
    """The first `names`, as many as the page has room for."""
    shown, size = [], 0
    for name in map(legible, names):
        size += len(escape(name).encode()) + _ITEM_MARKUP
        if size > _LIST_BYTES:
            break
        shown.append(name)
    return shown


def tabled(rows: Sequence[Sequence[str]], share: float) -> list[list[str]]:
    """The first `rows`, as many as fit in this share of the room for tables."""
    shown, size = [], 0
    for row in ([legible(cell) for cell in row] for row in rows):
        size += len(escape("".join(row)).encode()) + _ITEM_MARKUP * (len(row) + 2)
        if size > share * _TABLE_BYTES:
            break
        shown.append(row)
    return shown


def amount(value: float) -> str:
    """Three significant figures, or the whole number where that has more."""
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}"


def distance(metres: float) -> str:
    """Such as 850 m or 1.2 km."""
    return f"{amount(metres)} m" if metres < 1000 else f"{amount(metres / 1000)} km"


def duration(seconds: float) -> str:
    """Such as 4.25 s, 3 min 20 s or 2 h 5 min."""
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
