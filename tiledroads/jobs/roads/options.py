"""The options of the functions for roads. Each function takes only those that it uses."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tiledroads.errors import InputError
from tiledroads.model_options import ModelOptions
from tiledroads.options import (
    RASTER_FILES,
    VECTOR_FILES,
    EngineOptions,
    File,
    FromImagery,
    JobOptions,
    Numbers,
    Parsed,
    SceneOptions,
    Shapes,
    ShowsProgress,
    ThreadOptions,
    TileOptions,
    WritesFiles,
    anything,
    choice,
    describe,
    flag,
    number,
    numbers,
    option,
    output_file,
    report_file,
    switch,
    vector,
)

OPERATORS = ("open", "close", "bridge", "clean", "majority", "thicken")
NETWORK_FILES = (*VECTOR_FILES, ".graphml", ".osm", ".pbf")
MAX_CLUSTERS = 32
MAX_GAP_M = 200
MAX_STEPS = 16
MAX_STEP_SIZE = 16

Steps = tuple[tuple[str, int], ...]
"""Morphology: each operator, with its size."""


def _morphology(value: Any) -> Steps:
    expected = (
        f"none, or up to {MAX_STEPS} of {', '.join(OPERATORS)}, "
        f"each with an optional size from 1 to {MAX_STEP_SIZE}, such as open:1,close:2,clean"
    )
    if isinstance(value, list | tuple):
        value = ",".join(":".join(map(str, s)) if isinstance(s, tuple) else str(s) for s in value)
    words = re.sub(r"\s*:\s*", ":", str(value).lower()).replace(",", " ").split()
    steps = []
    for word in [] if words == ["none"] else words:
        name, size = word.split(":", 1) if ":" in word else (word, "1")
        if name not in OPERATORS or not size.isdecimal() or not 1 <= int(size) <= MAX_STEP_SIZE:
            raise ValueError(expected)
        steps.append((name, int(size)))
    if len(steps) > MAX_STEPS:
        raise ValueError(expected)
    return tuple(steps)


def _gap(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= (gap := float(value)) <= MAX_GAP_M or gap == math.inf:
            return gap
    raise ValueError(f"a number from 0 to {MAX_GAP_M}, or inf with --tree")


# fmt: off
@dataclass(kw_only=True)
class ColourOptions(ModelOptions):
    """What decides the clusters and their numbers."""

    clusters: int = option(
        6, number(2, MAX_CLUSTERS, whole=True), "C", "Evidence",
        "How many fuzzy colour clusters to fit.")
    fuzziness: float = option(
        2.0, number(1.05, 10), "M", "Evidence",
        "The fuzzifier: near 1, each pixel belongs to one cluster; higher, to several.")
    hints: Shapes = option(
        None, vector, "VECTOR", "Evidence",
        "Points or lines known to be on roads. They decide which clusters are road.", "input")

    @property
    def uses_colour(self) -> bool:
        return True


@dataclass(kw_only=True)
class EvidenceOptions(ColourOptions):
    """What decides each pixel's evidence of being road."""

    evidence: str = option(
        "auto", choice("auto", "fcm", "model", "mask"), "KIND", "Evidence",
        "auto: shape model, and colour if roads are pointed out. fcm: colour alone. "
        "model: shape alone. mask: the source is a road mask or probability.")
    road_clusters: Numbers = option(
        None, numbers(MAX_CLUSTERS), "2,5", "Evidence",
        "The road clusters, numbered as by `tiledroads clusters`. Default: its suggestion.")

    def __post_init__(self) -> None:
        super().__post_init__()
        picks = [flag(key) for key in ("road_clusters", "hints") if getattr(self, key) is not None]
        if picks and self.evidence in ("model", "mask"):
            raise InputError(
                f"--evidence {self.evidence} uses no clusters. "
                f"Drop {picks[0]}, or give --evidence auto or fcm."
            )
        if len(picks) == 2:
            raise InputError("--road-clusters and --hints both pick the road clusters. Drop one.")
        if self.road_clusters and max(self.road_clusters) > self.clusters:
            raise InputError(
                f"--road-clusters names {max(self.road_clusters)}, but clusters are numbered from "
                f"1 to {self.clusters}. `tiledroads clusters` shows them."
            )
        if self.model and self.evidence == "mask":
            raise InputError("--evidence mask uses no model. Drop --model.")
        if self.quality != "fast" and self.evidence in ("fcm", "mask"):
            raise InputError(f"--evidence {self.evidence} maps no model. Drop --quality.")

    @property
    def uses_colour(self) -> bool:
        """Unless the user points roads out, colour adds nothing to the model. It would also tie
        each road to a sample of the whole mosaic."""
        return self.evidence == "fcm" or self.hints is not None or self.road_clusters is not None


@dataclass(kw_only=True)
class MaskOptions(EvidenceOptions):
    """What turns the evidence into a road mask."""

    threshold: float = option(
        0.5, number(0.01, 0.99), "T", "Evidence",
        "Evidence above this is road.", "tiles")
    morphology: Parsed[str | Iterable[str | tuple[str, int]] | None, Steps | None] = option(
        None, _morphology, "STEPS", "Evidence",
        "Any of open:R, close:R, bridge, clean, majority and thicken, in order, or none. "
        "Default: open:1,close:2 for fcm, else none.", "tiles")

    @property
    def steps(self) -> Steps:
        if self.morphology is not None:
            return self.morphology
        return (("open", 1), ("close", 2)) if self.evidence == "fcm" else ()


@dataclass(kw_only=True)
class NodeOptions(MaskOptions):
    """What places the active nodes on the mask."""

    grid_spacing: float = option(
        8.0, number(2, 64), "METRES", "Network",
        "Distance between the nodes of the starting grid, rounded to two working pixels.", "tiles")


@dataclass(kw_only=True)
class RoadOptions(NodeOptions, SceneOptions):
    """All that the stages of the road pipeline look at."""

    max_gap: float = option(
        40.0, _gap, "METRES", "Network",
        "The longest break in a road to bridge. With --tree, inf joins all active nodes.", "tiles")
    speeds: Any = option(
        None, anything, "TABLE.csv", "Network",
        "Rows of min_width_m, highway and speed_kph, in place of the assumed ones.", "input")
    heights: Any = option(
        None, anything, "RASTER", "Network",
        "A surface model, in metres or feet. It helps to tell overpasses from junctions.", "input")
    tree: bool = option(
        False, switch, "", "Network",
        "Leave the loops out, and so the city blocks: the published method's spanning tree.",
        "join")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_single_tree and not self.tree:
            raise InputError("--max-gap inf joins all nodes in a tree. Add --tree, or give metres.")

    @property
    def is_single_tree(self) -> bool:
        return self.max_gap == math.inf


@dataclass
class ExtractOptions(RoadOptions, JobOptions):
    output: File = output_file(
        NETWORK_FILES, "OUT", f"The network: {', '.join(NETWORK_FILES)}; a path or an s3:// URL.")
    _: KW_ONLY
    active_nodes: File = output_file(VECTOR_FILES, "OUT", "Also write the active nodes.")
    mask: File = output_file(
        RASTER_FILES, "OUT.tif", "Also write the road mask: a band round each centreline.")
    membership: File = output_file(
        RASTER_FILES, "OUT.tif", "Also write each pixel's membership of the roads, 0 to 1.")
    report: File = report_file()
    zones: Shapes = option(
        None, vector, "POLYGONS", "Output",
        "Districts to total the roads by, as the layer `zones` of a GeoPackage.", "input")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_one_layer = self.output is not None and not str(self.output).lower().endswith(".gpkg")
        if self.zones is not None and is_one_layer:
            raise InputError("--zones adds a layer, which only a .gpkg output can hold.")


@dataclass
class ClustersOptions(WritesFiles, EngineOptions, ColourOptions, FromImagery):
    output: File = output_file((".png",), "SHEET.png", "The picture to write.")


@dataclass
class EvaluateOptions(TileOptions, NodeOptions, FromImagery):
    truth: Any = field(metadata=describe(
        anything, "FILE", "Truth", "True centrelines, or a mask.", "input"))
    _: KW_ONLY
    truth_width: float = option(
        8.0, number(1, 100), "METRES", "Truth",
        "How wide true centrelines are drawn. Active nodes further off are left out of the RMSE.")


@dataclass(kw_only=True)
class TuningOptions(ThreadOptions, ModelOptions):
    """How a model is fine-tuned."""

    minutes: float | None = option(
        None, number(0.05, 7 * 24 * 60), "N", "Training",
        "How long the whole command may take. Default: 10.")
    steps: int | None = option(
        None, number(1, 10**7, whole=True), "N", "Training",
        "Train for this many steps instead, which gives the same model each time.")
    complete: bool = option(
        False, switch, "", "Training",
        "--roads holds every road on the imagery, so that all else is learnt as no road.")
    no_road: Shapes = option(
        None, vector, "POLYGONS", "Training",
        "Areas known to have no road, such as fields in which roads were drawn.", "input")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.minutes and self.steps:
            raise InputError("--minutes and --steps both say how long to train. Drop one.")

    @property
    def planned_minutes(self) -> float:
        """As given, or roughly what `steps` take."""
        return self.steps / 600 if self.steps else self.minutes or 10


@dataclass
class TrainOptions(ShowsProgress, WritesFiles, TuningOptions, FromImagery):
    roads: Any = option(
        None, anything, "VECTOR", "Training",
        "Centrelines, which may lack roads and lie some metres off. Or a folder with a file of "
        "them named after each image. Default: those that the best model finds.", "input")
    output: File = output_file((".onnx",), "MODEL.onnx", "The model to write.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output is None:
            raise InputError("Name the model to write, as in --output mine.onnx.")
        if self.roads is None and self.complete:
            raise InputError("--complete speaks of a road layer. Give --roads too.")
        if self.roads is None and self.quality == "best":
            raise InputError("The best model cannot teach itself. Give --roads, or drop --quality.")
# fmt: on
