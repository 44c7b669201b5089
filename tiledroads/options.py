"""How an option is declared, and the options that all jobs share.

An option is one dataclass field. Python's keyword, the command line's flag, the check of its
value and the reference in the manual all come from that field.
"""

import difflib
import os
import pkgutil
import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from tiledroads.errors import InputError

Parser = Callable[[Any], Any]
"""Takes text or a Python value. Raises ValueError, saying what it expects."""


def option(default: Any, parse: Parser, metavar: str, group: str, help: str) -> Any:
    return field(
        default=default, metadata={"parse": parse, "metavar": metavar, "group": group, "help": help}
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def number(low: float, high: float, *, whole: bool = False) -> Parser:
    def parse(value: Any) -> float:
        expected = f"{'a whole' if whole else 'a'} number from {low:.10g} to {high:.10g}"
        try:
            result = float(value)
        except (TypeError, ValueError):
            raise ValueError(expected) from None
        if not low <= result <= high or (whole and not result.is_integer()):
            raise ValueError(expected)
        return int(result) if whole else result

    return parse


def numbers(high: int) -> Parser:
    def parse(value: Any) -> tuple[int, ...]:
        if isinstance(value, str):
            value = value.replace(",", " ").split()
        items = list(value) if isinstance(value, Iterable) else [value]
        try:
            return tuple(map(number(1, high, whole=True), items or [None]))
        except ValueError:
            raise ValueError(f"whole numbers from 1 to {high}, separated by commas") from None

    return parse


def choice(*names: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).lower() not in names:
            raise ValueError("one of " + ", ".join(names))
        return str(value).lower()

    return parse


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def vector(value: Any) -> Any:
    if not (isinstance(value, str) or hasattr(value, "geometry")):
        raise ValueError("the path of a vector file, or a GeoDataFrame")
    return value


def _area(value: Any) -> Any:
    if hasattr(value, "geometry") or hasattr(value, "wkb"):
        return value
    words = value.strip("[]() ").replace(",", " ").split() if isinstance(value, str) else value
    try:
        west, south, east, north = map(number(-1e9, 1e9), words)
    except (TypeError, ValueError):
        if isinstance(value, str) and any(letter.isalpha() for letter in value):
            return value
        raise ValueError("west,south,east,north, or a file of polygons") from None
    return west, south, east, north


def _assets(value: Any) -> tuple[str, ...]:
    names = tuple(str(n).strip() for n in (value.split(",") if isinstance(value, str) else value))
    if len(names) not in (1, 3):
        raise ValueError("one name, or three in the order red, green, blue")
    return names


def _function(value: Any) -> Any:
    try:
        function = pkgutil.resolve_name(value) if isinstance(value, str) else value
    except (ImportError, AttributeError, ValueError):
        function = None
    if not callable(function):
        raise ValueError("a function that Python can import, such as planetary_computer:sign")
    return function


def _bands(value: Any) -> tuple[int, ...]:
    bands: tuple[int, ...] = numbers(1000)(value)
    if len(bands) not in (1, 3):
        raise ValueError("one band, or three in the order red, green, blue")
    return bands


def _pixel_value(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ValueError("a number") from None


@dataclass(frozen=True, kw_only=True)
class Options:
    """Fields made by `option`, each parsed and checked on the way in."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            try:
                parsed = spec.default if value is None else spec.metadata["parse"](value)
            except ValueError as error:
                shown = reprlib.Repr()
                shown.maxstring = 200
                message = f"{flag(spec.name)} cannot be {shown.repr(value)}: give {error}."
                raise InputError(message) from None
            object.__setattr__(self, spec.name, parsed)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        known = [spec.name for spec in fields(cls)]
        for name in keywords.keys() - known:
            hint = difflib.get_close_matches(name, known, n=1) or known
            raise InputError(f"There is no option {name!r}. Try {', '.join(hint)}.")
        return cls(**keywords)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class SceneOptions(Options):
    """How the imagery is read, and how the work is split."""

    as_stored: ClassVar[bool] = False
    """The job takes all bands and the source's own grid, be that georeferenced or not."""

    bands: tuple[int, ...] | None = option(
        None, _bands, "R,G,B", "Imagery",
        "Band numbers, from 1: red, green and blue, or one grey band. Default: by the file's tags.")
    nodata: float | None = option(
        None, _pixel_value, "VALUE", "Imagery",
        "The pixel value that means no imagery, in place of the one that the file declares.")
    source_crs: str | None = option(
        None, str, "CRS", "Imagery",
        "The sources' CRS, such as EPSG:32633, in place of the one that they declare.")
    pixel_size: float | None = option(
        None, number(0.001, 1000), "METRES", "Imagery",
        "Ground size of a pixel, for a picture with no georeferencing. The output has no CRS.")
    resolution: float | None = option(
        None, number(0.2, 4), "METRES", "Imagery",
        "Pixel size of the working grid. Default: the model's, which is 1 for the shipped one.")
    aoi: Any = option(
        None, _area, "BBOX_OR_VECTOR", "Imagery",
        "Read only this area: west,south,east,north in degrees or the sources' CRS, or polygons.")
    exclude: Any = option(
        None, vector, "FILE", "Imagery",
        "Clouds or other areas to treat as no-data: polygons, or a raster that is not 0 there.")
    asset: tuple[str, ...] | None = option(
        None, _assets, "NAME", "Imagery",
        "The STAC asset to read, or three as red,green,blue. Default: the visual one.")
    datetime: str | None = option(
        None, str, "PERIOD", "Imagery",
        "Use only the STAC items of this period, such as 2023 or 2021-05/2023-09-15.")
    crs: str | None = option(
        None, str, "CRS", "Output",
        "The CRS of vector outputs. Default: the sources', or WGS 84 if they have several.")
    sign: Any = option(
        None, _function, "MODULE:FUNCTION", "Cloud",
        "Turns a URL into a signed one. Called at each opening, and again when access is denied.")
    requester_pays: bool = option(
        False, switch, "", "Cloud",
        "Accept the charges of an S3 bucket that bills its readers.")
    scheduler: str | None = option(
        None, str, "ADDRESS", "Cloud",
        "Run on the Dask cluster at this address, such as tcp://10.0.0.5:8786.")
    work_dir: str | None = option(
        None, str, "PATH_OR_URL", "Cloud",
        "Keep checkpoints here, so that the same command resumes. Long runs have one by default.")
    seed: int = option(
        0, number(0, 2**32 - 1, whole=True), "N", "Run",
        "Seed of the sample that the clusters are fitted on.")
    tile_size: int | None = option(
        None, number(16, 4096, whole=True), "PX", "Run",
        "Side of a tile in working pixels. Same result for all. Default: 2048, or "
        "1024 with a model of another make.")
    workers: int | None = option(
        None, number(1, 512, whole=True), "N", "Run",
        "Threads to use. Default: one for each core. Same result for all.")
# fmt: on
