"""How an option is declared, and the options that all jobs share.

An option is one dataclass field. The keyword of the Python function, its type and line of help,
the command line's flag, the check of its value and its row in the manual all come from that field.
"""

import difflib
import inspect
import os
import pkgutil
import reprlib
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    cast,
    get_args,
    get_origin,
)

from tiledroads.errors import KEYWORDS, InputError, with_keywords

VECTOR_FILES = (".gpkg", ".parquet", ".geojson", ".fgb", ".shp")
RASTER_FILES = (".tif", ".tiff")

Parser = Callable[[Any], Any]
"""Takes text or a Python value. Raises ValueError, saying what it expects."""
Progress = Callable[[int, int], None]
"""Told how many tiles are done, and how many there are."""
Role = Literal["fit", "tiles", "join", "run", "source", "input", "output"]
"""What an option bears on, which decides what a change of it makes a resumed run do again.

fit: everything. tiles: the work on tiles, but neither the fit nor a model's cached output.
join: only what follows the tiles. run: how the work is done, and never its result.
source: a positional argument. input: another file, which no output may replace. output: a file.
"""

Given = TypeVar("Given")
Kept = TypeVar("Kept")
Result = TypeVar("Result")
Chosen = TypeVar("Chosen", bound="Options")
Arguments = ParamSpec("Arguments")


class Parsed(Generic[Given, Kept]):
    """The type of an option that users give as one type, and that its parser turns into another."""

    if TYPE_CHECKING:  # Type checkers take a keyword's type from __set__.

        def __get__(self, options: object, owner: object) -> Kept: ...

        def __set__(self, options: object, value: Given) -> None: ...


class GeoFrame(Protocol):
    """A GeoDataFrame or a GeoSeries."""

    @property
    def geometry(self) -> Any: ...


File = Parsed[str | os.PathLike[str] | None, str | None]
Shapes = Parsed[str | os.PathLike[str] | GeoFrame | None, Any]
Numbers = Parsed[int | Iterable[int] | str | None, tuple[int, ...] | None]
Names = Parsed[str | Iterable[str] | None, tuple[str, ...] | None]
Crs = Parsed[Any, str | None]


def describe(
    parse: Parser, metavar: str, group: str, help: str, role: Role = "fit", **more: Any
) -> dict[str, Any]:
    """The metadata of an option. One with no default is `field(metadata=describe(...))`.

    `group` is its heading in --help; with an empty one it is for Python only. `more` may hold
    `flag`, where that is not the keyword with dashes, and the `suffixes` that an output may have.
    """
    return {"parse": parse, "metavar": metavar, "group": group, "help": help, "role": role, **more}


def option(
    default: Any,
    parse: Parser,
    metavar: str,
    group: str,
    help: str,
    role: Role = "fit",
    **more: Any,
) -> Any:
    """Declare an option. `describe` explains the arguments."""
    return field(default=default, metadata=describe(parse, metavar, group, help, role, **more))


def output_file(suffixes: tuple[str, ...], metavar: str, help: str) -> Any:
    """Declare a file that is written if the user names it. Its name is checked before any work."""
    return option(None, path, metavar, "Output", help, "output", suffixes=suffixes)


def flag(name: str) -> str:
    """The command line's spelling of a keyword."""
    return "--" + name.replace("_", "-")


def anything(value: Any) -> Any:
    """For a source or a layer, which is checked when it is opened."""
    return value


def path(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a path or a URL")
    return value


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

    parse.choices = names  # type: ignore[attr-defined]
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


@dataclass(kw_only=True)
class Options:
    """Fields made by `option`, each parsed and checked on the way in.

    Subclasses are dataclasses that are not frozen: mypy would lose the types of `Parsed` fields.
    """

    def __init_subclass__(cls) -> None:
        """Teach the error messages how Python spells this class's flags."""
        for name, spec in vars(cls).items():
            if isinstance(spec, Field):
                own = spec.metadata.get("flag", flag(name))
                KEYWORDS[own] = f"{name}=True" if spec.default is False else name
                for value in getattr(spec.metadata["parse"], "choices", ()):
                    KEYWORDS[f"{own} {value}"] = f'{name}="{value}"'

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            is_default = value is None and spec.default is not MISSING
            try:
                parsed = spec.default if is_default else spec.metadata["parse"](value)
            except ValueError as error:
                shown = reprlib.Repr()
                shown.maxstring = 200
                own = spec.metadata.get("flag", flag(spec.name))
                raise InputError(f"{own} cannot be {shown.repr(value)}: give {error}.") from None
            setattr(self, spec.name, parsed)

    def __getstate__(self) -> dict[str, Any]:
        """Options travel to a cluster's workers without the sources, the client and callbacks."""
        python_only = [spec.name for spec in fields(self) if not spec.metadata["group"]]
        return vars(self) | dict.fromkeys([*python_only, *self.with_role("source")])

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any], *positional: Any) -> Self:
        """As the constructor, but a misspelt keyword is refused with the nearest right one."""
        known = [spec.name for spec in fields(cls)]
        for name in keywords.keys() - known:
            hint = difflib.get_close_matches(name, known, n=1) or known
            raise InputError(f"There is no option {name!r}. Try {', '.join(hint)}.")
        return cls(*positional, **keywords)

    def with_role(self, *roles: Role) -> dict[str, Any]:
        """The options of these roles that have a value, by keyword."""
        names = (spec.name for spec in fields(self) if spec.metadata["role"] in roles)
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def to(self, other: type[Chosen]) -> Chosen:
        """These values in another class of options, with its defaults for the rest."""
        shared = {spec.name for spec in fields(self)} & {spec.name for spec in fields(other)}
        return other(**{name: getattr(self, name) for name in shared})


def takes(
    declared: Callable[Arguments, Chosen],
) -> Callable[[Callable[[Chosen], Result]], Callable[Arguments, Result]]:
    """Turn `function(options)` into a public function, whose arguments are the options' fields.

    Type checkers, editors and `inspect.signature` then see each keyword with its type and
    default, and the docstring gains a Parameters section.
    """
    kind = cast("type[Chosen]", declared)

    def publish(function: Callable[[Chosen], Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def public(*positional: Any, **keywords: Any) -> Result:
            return function(kind.from_keywords(keywords, *positional))

        parameters = [
            p.replace(annotation=get_args(p.annotation)[0])
            if get_origin(p.annotation) is Parsed
            else p
            for p in inspect.signature(kind).parameters.values()
        ]
        returns = function.__annotations__["return"]
        vars(public)["__signature__"] = inspect.Signature(parameters, return_annotation=returns)
        public.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": returns}
        summary, *rest = inspect.cleandoc(function.__doc__ or "").partition("\nReturns\n---")
        public.__doc__ = f"{summary.rstrip()}\n\n{_parameters_section(kind, parameters)}"
        public.__doc__ += "".join(rest)
        return public

    return publish


def _parameters_section(kind: type[Options], parameters: list[inspect.Parameter]) -> str:
    lines, specs = ["Parameters", "----------"], {spec.name: spec for spec in fields(kind)}
    for parameter in parameters:
        metadata = specs[parameter.name].metadata
        shown = inspect.formatannotation(parameter.annotation)
        for module in ("collections.abc.", "typing.", f"{__name__}."):
            shown = shown.replace(module, "")
        if parameter.default not in (None, parameter.empty):
            shown += f", default {parameter.default!r}"
        unit = {"METRES": " In metres.", "PX": " In pixels."}.get(metadata["metavar"], "")
        text = with_keywords(metadata["help"]) + unit
        lines += [f"{parameter.name} : {shown}", textwrap.indent(textwrap.fill(text, 84), "    ")]
    return "\n".join(lines) + "\n"


# fmt: off
@dataclass
class FromImagery(Options):
    """The first argument of a function that reads imagery."""

    source: Any = field(metadata=describe(
        anything, "SOURCE...", "Imagery",
        "Rasters, URLs, folders, globs, @list.txt or STAC; in Python also an xarray. "
        "Several make one mosaic.", "source"))


@dataclass(kw_only=True)
class WritesFiles(Options):
    overwrite: bool = option(
        False, switch, "", "Output",
        "Replace outputs that exist.", "run")


@dataclass(kw_only=True)
class ShowsProgress(Options):
    progress: Progress | None = option(
        None, _function, "", "",
        "A function that is told how much of the work is done, and how much there is.", "run")


@dataclass(kw_only=True)
class ThreadOptions(Options):
    workers: int | None = option(
        None, number(1, 512, whole=True), "N", "Run",
        "Threads to use. Default: one for each core. Same result for all.", "run")


@dataclass(kw_only=True)
class EngineOptions(ThreadOptions):
    """Where the work is done: on threads here, or on a Dask cluster."""

    scheduler: str | None = option(
        None, str, "ADDRESS", "Cloud",
        "Run on the Dask cluster at this address, such as tcp://10.0.0.5:8786.", "run")
    client: Any = option(
        None, anything, "", "",
        "A `distributed.Client`, to run on its cluster.", "run")


@dataclass(kw_only=True)
class ImageryOptions(Options):
    """How the imagery is read."""

    as_stored: ClassVar[bool] = False
    """The job takes all bands and the source's own grid, be that georeferenced or not."""

    bands: Numbers = option(
        None, _bands, "R,G,B", "Imagery",
        "Band numbers, from 1: red, green and blue, or one grey band. Default: by the file's tags.")
    nodata: float | None = option(
        None, _pixel_value, "VALUE", "Imagery",
        "The pixel value that means no imagery, in place of the one that the file declares.")
    source_crs: Crs = option(
        None, str, "CRS", "Imagery",
        "The sources' CRS, such as EPSG:32633, in place of the one that they declare.")
    pixel_size: float | None = option(
        None, number(0.001, 1000), "METRES", "Imagery",
        "Ground size of a pixel, for a picture with no georeferencing. The output has no CRS.")
    resolution: float | None = option(
        None, number(0.2, 5), "METRES", "Imagery",
        "Pixel size of the working grid. Default: the model's, which is 1 for the shipped one.")
    aoi: Any = option(
        None, _area, "BBOX_OR_VECTOR", "Imagery",
        "Read only this area: west,south,east,north in degrees or the sources' CRS, or polygons.",
        "input")
    exclude: Shapes = option(
        None, vector, "FILE", "Imagery",
        "Areas to treat as no-data: polygons, or a raster that is not 0 there. SOURCE=FILE hides "
        "only that source.",
        "input")
    asset: Names = option(
        None, _assets, "NAME", "Imagery",
        "The STAC asset to read, or three as red,green,blue. Default: the visual one.")
    datetime: str | None = option(
        None, str, "PERIOD", "Imagery",
        "Use only the STAC items of this period, such as 2023 or 2021-05/2023-09-15.")
    sign: Parsed[Callable[[str], str] | str | None, Any] = option(
        None, _function, "MODULE:FUNCTION", "Cloud",
        "Turns a URL into a signed one. Called at each opening, and again when access is denied.",
        "run")
    requester_pays: bool = option(
        False, switch, "", "Cloud",
        "Accept the charges of an S3 bucket that bills its readers.", "run")
    seed: int = option(
        0, number(0, 2**32 - 1, whole=True), "N", "Run",
        "Seed of the sample that the clusters are fitted on.")


@dataclass(kw_only=True)
class TileOptions(EngineOptions):
    tile_size: int | None = option(
        None, number(16, 4096, whole=True), "PX", "Run",
        "Side of a tile in working pixels. Same result for all. Default: 2048, or "
        "less with a model of another make, or the best one on a small scene.", "run")


@dataclass(kw_only=True)
class SceneOptions(TileOptions, ImageryOptions):
    """How the imagery is read, and how the work is split and resumed."""

    crs: Crs = option(
        None, str, "CRS", "Output",
        "The CRS of vector outputs. Default: the sources', or WGS 84 if they have several.", "join")
    work_dir: File = option(
        None, path, "PATH_OR_URL", "Cloud",
        "Keep checkpoints here, so that the same command resumes. Long runs have one by default.",
        "run")


@dataclass(kw_only=True)
class RunOptions(ShowsProgress, WritesFiles, SceneOptions):
    """What the driver needs of any job's options."""


@dataclass(kw_only=True)
class JobOptions(RunOptions, FromImagery):
    """The base of a job that reads one `source`. It adds its outputs and its own options."""
# fmt: on


def report_file() -> Any:
    """Declare --report. The driver asks the job for the page."""
    return output_file((".html",), "OUT.html", "Also write a page to look at.")
