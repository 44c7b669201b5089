"""The options of `vehicles`."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from tiledroads.errors import InputError
from tiledroads.options import (
    VECTOR_FILES,
    File,
    JobOptions,
    Numbers,
    Shapes,
    anything,
    choice,
    flag,
    number,
    numbers,
    option,
    output_file,
    path,
    report_file,
    vector,
)

OUTPUT_FILES = (*VECTOR_FILES, ".csv")
_FUZZY = "The fuzzy method"
_MAX_CLUSTERS = 16
_FINEST_M, _COARSEST_M = 0.15, 0.25
"""On a working grid beyond these the detector loses vehicles, and gets their sizes wrong."""


# fmt: off
@dataclass
class VehicleOptions(JobOptions):
    output: File = output_file(
        OUTPUT_FILES, "OUT",
        f"The vehicles ({', '.join(VECTOR_FILES)}), or only their counts (.csv); "
        "a path or an s3:// URL.")
    _: KW_ONLY
    counts: File = output_file(
        (".csv",), "OUT.csv",
        "Also write the counts for each frame, or with --zones for each zone, as a table.")
    edges: File = output_file(
        VECTOR_FILES, "OUT",
        "Also write the roads with their counts. A .gpkg output has them as a layer.")
    report: File = report_file()
    roads: Any = option(
        None, anything, "NETWORK", "Vehicles",
        "Keep the vehicles near these lines, and count them on each: any line layer in any CRS.",
        "input")
    zones: Shapes = option(
        None, vector, "POLYGONS", "Vehicles",
        "Count the vehicles in each of these car parks or districts, and give their density.",
        "input")
    frames: str = option(
        "auto", choice("auto", "each", "mosaic"), "KIND", "Imagery",
        "each: count each source by itself. mosaic: join them, the last on top. "
        "auto: each for photographs, and for rasters that cover the same place.")
    max_tilt: float = option(
        15.0, number(0, 180), "DEGREES", "Imagery",
        "A photograph is oblique, and is not used, if it points further from straight down.")
    pixel_size: float | None = option(
        None, number(0.001, 1000), "METRES", "Imagery",
        "Ground size of a pixel, for pictures with no georeferencing. "
        "Default: from a drone's height and lens.")
    tile_size: int | None = option(
        None, number(16, 4096, whole=True), "PX", "Run",
        "Side of a tile in working pixels. Same result for all. Default: 1280.", "run")
    resolution: float = option(
        0.2, number(0.1, 0.3), "METRES", "Imagery",
        "Pixel size of the working grid. The detector was trained at the default.")
    method: str = option(
        "model", choice("model", "fuzzy"), "NAME", "Vehicles",
        "model: a small detector. fuzzy: holes in the road's colour cluster, as published.")
    threshold: float = option(
        0.5, number(0.05, 0.99), "T", "Vehicles",
        "Keep the vehicles of this confidence or more.", "tiles")
    model: File = option(
        None, path, "FILE.onnx", "Vehicles",
        "A detector to use in place of the shipped one.", "input")
    road_distance: float = option(
        12.0, number(0.1, 1000), "METRES", "Vehicles",
        "With --roads, keep the vehicles whose centre is this close to a line.", "join")
    clusters: int = option(
        4, number(2, _MAX_CLUSTERS, whole=True), "C", _FUZZY,
        "How many colour clusters to fit.")
    road_clusters: Numbers = option(
        None, numbers(_MAX_CLUSTERS), "2,3", _FUZZY,
        "The road clusters, as the summary and the report number them. Default: the likeliest.")
    generations: int = option(
        50, number(0, 10_000, whole=True), "N", _FUZZY,
        "Generations of the genetic algorithm.")
    crossover: float = option(
        0.2, number(0, 1), "CHANCE", _FUZZY,
        "That a pair of parents swap centres.")
    mutation: float = option(
        0.2, number(0, 1), "CHANCE", _FUZZY,
        "That a child's centre is moved.")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.edges is not None and self.roads is None:
            raise InputError("--edges writes the roads with their counts. Give --roads too.")
        if self.roads is None and self.road_distance != VehicleOptions.road_distance:
            raise InputError("--road-distance is measured from roads. Give --roads too.")
        for spec in (spec for spec in fields(self) if spec.metadata["group"] == _FUZZY):
            if self.method != "fuzzy" and getattr(self, spec.name) != spec.default:
                raise InputError(f"{flag(spec.name)} needs --method fuzzy. Add that, or drop it.")
        if self.method == "fuzzy" and self.model:
            raise InputError("--method fuzzy uses no model. Drop --model.")
        if self.method == "model" and not _FINEST_M <= self.resolution <= _COARSEST_M:
            raise InputError(
                f"The detector needs a --resolution from {_FINEST_M} to {_COARSEST_M}. "
                "Drop the option: finer and coarser imagery is resampled to suit it."
            )
        if self.road_clusters and max(self.road_clusters) > self.clusters:
            raise InputError(
                f"There is no cluster {max(self.road_clusters)}: they are numbered from 1 to "
                f"{self.clusters}. A run without --road-clusters lists them."
            )
