"""The arguments of `compare` and `score`."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

from tiledroads.options import (
    VECTOR_FILES,
    Crs,
    EngineOptions,
    File,
    ImageryOptions,
    Names,
    Numbers,
    Options,
    Shapes,
    WritesFiles,
    anything,
    describe,
    number,
    option,
    output_file,
    path,
    report_file,
    switch,
    vector,
)

COMPARISON_FILES = (*VECTOR_FILES, ".graphml", ".osm", ".pbf", ".osc")
TASK_FILES = (".geojson", ".json")


def _as_for_imagery(name: str) -> Any:
    """An option that every command that reads imagery has. Here it applies to --imagery."""
    spec = next(spec for spec in fields(ImageryOptions) if spec.name == name)
    return field(default=spec.default, metadata={**spec.metadata, "group": "Review"})


# fmt: off
@dataclass
class CompareOptions(WritesFiles, EngineOptions):
    new: Any = field(metadata=describe(
        anything, "NEW", "Layers",
        "The roads in the imagery: a result of extract, or any line layer.", "source"))
    existing: Any = field(metadata=describe(
        anything, "EXISTING", "Layers",
        "The map: any line layer in any CRS, or OpenStreetMap data.", "source"))
    output: File = output_file(
        COMPARISON_FILES, "OUT",
        "A .gpkg with the changes and the merged network; the network alone as .osm, .osm.pbf, "
        ".graphml or another vector file; or the edits to an OpenStreetMap file as .osc.")
    _: KW_ONLY
    report: File = report_file()
    maproulette: File = output_file(
        TASK_FILES, "OUT.geojson", "Also write a MapRoulette task for each road that is merged.")
    changes_only: bool = option(
        False, switch, "", "Output",
        "Write only the layer `changes`, and read only the part of an OpenStreetMap file that is "
        "near NEW.", "run")
    crs: Crs = option(
        None, str, "CRS", "Output",
        "The CRS of the output. Default: that of EXISTING.", "join")
    max_offset: float = option(
        20, number(0, 100), "METRES", "Matching",
        "The largest offset between imagery and map to look for and remove.")
    tolerance: float = option(
        10, number(1, 50), "METRES", "Matching",
        "Once the offset is removed, parallel lines this close can be the same road.")
    min_length: float = option(
        20, number(0, 10_000), "METRES", "Matching",
        "Ignore differences that are shorter than this, with all that they connect to.")
    join_crossings: bool = option(
        False, switch, "", "Matching",
        "Join lines that cross with no shared vertex, unless they are on different levels.")
    mapped_area: Shapes = option(
        None, vector, "FILE", "Matching",
        "Polygons of the area that EXISTING covers. Default: the bounds that its file states, or "
        "else the outline of its roads.", "input")
    min_likelihood: float = option(
        0.5, number(0, 1), "SHARE", "Review",
        "Merge the new roads that are at least this likely to be real. With 0, all are merged.",
        "join")
    decisions: File = option(
        None, path, "FILE", "Review",
        "Merge exactly the roads that this file, saved from the review page, accepts.", "input")
    imagery: Any = option(
        None, anything, "SOURCE...", "Review",
        "Make the report a review page, which shows each new road over this imagery.", "input")
    bands: Numbers = _as_for_imagery("bands")
    nodata: float | None = _as_for_imagery("nodata")
    source_crs: Crs = _as_for_imagery("source_crs")
    pixel_size: float | None = _as_for_imagery("pixel_size")
    asset: Names = _as_for_imagery("asset")
    datetime: str | None = _as_for_imagery("datetime")
    sign: Any = _as_for_imagery("sign")
    requester_pays: bool = _as_for_imagery("requester_pays")


@dataclass
class ScoreOptions(Options):
    proposal: Any = field(metadata=describe(
        anything, "PROPOSAL", "Layers",
        "A network, polygons, a raster of classes, or a folder with one for each scene.", "source"))
    truth: Any = field(metadata=describe(
        anything, "TRUTH", "Layers", "The truth, of the same kind, in any CRS.", "source"))
    _: KW_ONLY
    buffer_m: float = option(
        5.0, number(0, 1e6), "METRES", "Matching",
        "Lines this close match each other.", flag="--buffer")
    min_iou: float = option(
        0.4, number(0, 1), "SHARE", "Matching",
        "Polygons that overlap this much match.")
# fmt: on
