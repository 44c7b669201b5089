"""The options that `landcover` and `texture` share."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from tiledroads.errors import InputError
from tiledroads.options import (
    RASTER_FILES,
    VECTOR_FILES,
    File,
    JobOptions,
    Names,
    Numbers,
    Parsed,
    Shapes,
    anything,
    choice,
    number,
    numbers,
    option,
    output_file,
    report_file,
    vector,
)


def names(value: Any) -> tuple[str, ...]:
    """Parses a list, or text with commas."""
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(str(name).strip() for name in (value if is_list else str(value).split(",")))


def _class_names(value: Any) -> tuple[str, ...]:
    """As "value=name"."""
    items = [f"{k}={v}" for k, v in value.items()] if isinstance(value, Mapping) else names(value)
    named = [item if "=" in item else f"{at}={item}" for at, item in enumerate(items, 1)]
    pairs = [tuple(map(str.strip, item.split("=", 1))) for item in named]
    if not all(key.isdecimal() and name for key, name in pairs):
        raise ValueError("names for the labels from 1 up, or pairs such as 10=Trees,20=Grass")
    return tuple(map("=".join, pairs))


# fmt: off
@dataclass
class ClassOptions(JobOptions):
    as_stored: ClassVar[bool] = True
    resolution: ClassVar[None] = None  # type: ignore[misc]

    output: File = output_file(RASTER_FILES, "OUT.tif", "The class raster: a path or an s3:// URL.")
    _: KW_ONLY
    probability: File = output_file(
        RASTER_FILES, "OUT.tif", "Also write a band of probabilities for each class.")
    report: File = report_file()
    zones: Shapes = option(
        None, vector, "POLYGONS", "Output",
        "Districts or parcels, in any CRS, to sum the area of each class in.", "input")
    zone_table: File = output_file(
        (".csv", *VECTOR_FILES), "OUT.csv",
        "Where those sums go: a table, or a vector file. Default: OUT.zones.csv beside the output.")
    bands: Numbers = option(
        None, numbers(1000), "1,2,3,4", "Imagery",
        "Band numbers, from 1. Default: all but a real alpha band.")
    asset: Names = option(
        None, names, "NAME", "Imagery",
        "The STAC asset to read, or one for each band. Default: the visual one.")
    seed: int = option(
        0, number(0, 2**32 - 1, whole=True), "N", "Run",
        "Seed of the sample of the labels.")
    tile_size: int | None = option(
        None, number(16, 4096, whole=True), "PX", "Run",
        "Side of a tile in pixels. Same result for all. Default: 1024, or less with many classes.",
        "run")
    training: Any = option(
        None, anything, "LABELS", "Training",
        "A raster of class numbers, with no-data where unlabelled, or a GIS layer. Any CRS.",
        "input")
    class_column: str | None = option(
        None, str, "NAME", "Training",
        "The layer's column of class names or numbers. Default: `class`, or its only column.")
    class_names: Parsed[Mapping[int, str] | Iterable[str] | None, tuple[str, ...] | None] = option(
        None, _class_names, "1=Trees,2=Grass", "Training",
        "Names for numbered classes. Default: those that the labels have.")
    shrink: int | None = option(
        None, number(0, 32, whole=True), "PX", "Training",
        "Distrust labels this close to their border. Default: 1 for a layer, 0 for a raster.")
    outliers: float | None = option(
        None, number(0, 0.5), "SHARE", "Training",
        "Drop up to this share of a class's samples, if they look like another class. "
        "Default: 0.1 for a layer, 0 for a raster.")
    priors: str = option(
        "labels", choice("labels", "equal"), "KIND", "Training",
        "How likely each class is beforehand: as common as its labels, or equal.")
    smooth: int | None = option(
        None, number(0, 255, whole=True), "PX", "Cleaning",
        "Average the probabilities over a window this wide, or 0. "
        "Default: 5 for landcover, and 2.5 times --window for texture.")
    min_size: int = option(
        12, number(0, 1000, whole=True), "PIXELS", "Cleaning",
        "Give smaller patches, and lines of one pixel, to their neighbours. 0 keeps them.")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zone_table is not None and self.zones is None:
            raise InputError("--zone-table holds the sums for each zone. Give --zones too.")
        if self.zones is not None and self.zone_table is None and self.output is not None:
            self.zone_table = f"{self.output.rpartition('.')[0]}.zones.csv"
