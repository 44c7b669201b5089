"""The commands `compare` and `score`, and what they print."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tiledroads.jobs.commands import Command, Totals, class_score_lines, network_score_lines
from tiledroads.jobs.compare.options import CompareOptions
from tiledroads.options import (
    File,
    Options,
    WritesFiles,
    anything,
    describe,
    number,
    option,
    output_file,
    report_file,
)

_SUMMARY = (
    "new           {new_km:10,.2f} km in {new_roads:,} road(s)",
    "matched       {matched_km:10,.2f} km, once a median offset of {offset_m:g} m is removed",
    "not_seen      {not_seen_km:10,.2f} km",
    "not_observed  {not_observed_km:10,.2f} km",
    "The merged network has {edges:,} edges and {nodes:,} nodes",
)


# fmt: off
@dataclass
class CompareArguments(WritesFiles, CompareOptions):
    new: Any = field(metadata=describe(
        anything, "NEW", "Layers", "The roads in the imagery, as from extract.", "source"))
    existing: Any = field(metadata=describe(
        anything, "EXISTING", "Layers", "Any line layer in any CRS, or an .osm.pbf.", "source"))
    output: File = output_file((".gpkg",), "OUT.gpkg", "The changes, and the merged network.")
    _: KW_ONLY
    report: File = report_file()


@dataclass
class ScoreArguments(Options):
    proposal: Any = field(metadata=describe(
        anything, "PROPOSAL", "Layers", "A network, polygons, or a raster of classes.", "source"))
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


def _score(result: Totals) -> list[str]:
    if "precision" not in result:
        return class_score_lines(result) if "kappa" in result else network_score_lines(result)
    return [
        "F1 {f1:.3f} (precision {precision:.3f}, recall {recall:.3f})".format(**result),
        "{matched:,} of {proposed:,} {compared} match one of {true:,} true".format(**result),
    ]


def _changes(totals: Totals) -> list[str]:
    return [line.format(**totals) for line in _SUMMARY]


COMMANDS = [
    Command(
        "compare",
        CompareArguments,
        "Find which roads are new, and merge them into the existing network.",
        "roads.gpkg region.osm.pbf -o changes.gpkg --report changes.html",
        _changes,
    ),
    Command(
        "score",
        ScoreArguments,
        "Score a road network, polygons or a raster against the truth.",
        "roads.gpkg truth.geojson",
        _score,
    ),
]
