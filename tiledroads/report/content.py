"""What a job gives the page to show.

Positions are (row, column) on a grid whose pixel corners are on integers. A picture is a
(4, row, column) array of red, green, blue, and validity as 0 or 1; `pictures` makes them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.report.pictures import Colour
from tiledroads.report.sketch import Lines


@dataclass(frozen=True)
class Legend:
    title: str
    categories: Sequence[tuple[str, Colour]] = ()
    """Up to 256, and a line's value is its place among them. With none, values run from 0 to 1."""


@dataclass(frozen=True)
class Stage:
    """A picture of a close-up's whole box, at any resolution."""

    title: str
    caption: str
    picture: Bytes
    is_crisp: bool = False
    """It has flat colours, which JPEG would smear."""


@dataclass(frozen=True)
class CloseUp:
    """One window of the map at full resolution, beside the stages that led to it."""

    box: Box
    backdrop: Bytes | None = None
    overlay: Bytes | None = None
    stages: Sequence[Stage] = ()
    caption: str = ""
    title: str = ""
    """Follows its number in the heading."""


@dataclass(frozen=True)
class Table:
    """The first row and the first column are headings."""

    title: str
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    subject: str
    """What the lines or the overlay show, in a word."""
    extent: Box
    resolution: float
    """Ground metres in a pixel."""
    legend: Legend
    backdrop: Bytes | None = None
    """A picture that covers exactly `extent`, at any resolution."""
    overlay: Bytes | None = None
    """Another, which the backdrop shows through."""
    lines: Iterable[tuple[Lines, Floats]] = ()
    """Batches of single lines or polygons, and their values. Read once."""
    close_ups: Sequence[CloseUp] = ()
    """The first `page.MOST_CLOSE_UPS` are shown."""
    notice: str = ""
    totals: Mapping[str, tuple[float, str]] = field(default_factory=dict)
    """Each with its unit."""
    tables: Sequence[Table] = ()
    timings: Mapping[str, float] = field(default_factory=dict)
    """Seconds in each stage, in order."""
    sources: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)
