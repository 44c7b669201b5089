"""The options of `landcover`."""

from dataclasses import dataclass, fields
from typing import Any

from tiledroads.errors import InputError
from tiledroads.jobs.classes.options import ClassOptions, names
from tiledroads.options import (
    RASTER_FILES,
    VECTOR_FILES,
    File,
    Names,
    anything,
    choice,
    flag,
    number,
    option,
    output_file,
    switch,
)

PUBLISHED = ("maximum-likelihood", "minimum-distance", "parallelepiped")
_NEED_LABELS = ("method", "no_shadows", "class_column", "shrink", "outliers", "priors")


# fmt: off
@dataclass(kw_only=True)
class LandcoverOptions(ClassOptions):
    segments: File = output_file(
        VECTOR_FILES, "OUT.gpkg", f"Also write polygons: {', '.join(VECTOR_FILES)}.")
    buildings: Names = option(
        None, names, "NAMES", "Output",
        "The classes, by name or value, whose segments get square outlines and a height, or none. "
        "Default: those named building, house or roof.", "join")
    save_heights: File = output_file(
        RASTER_FILES, "OUT.tif",
        "Also write what a point cloud gave: the height above ground, first less last echo, the "
        "share of early echoes, the surface and the ground.")
    method: str = option(
        "auto", choice("auto", *PUBLISHED, "context", "backbone"), "NAME", "Classifier",
        "maximum-likelihood, minimum-distance or parallelepiped look at one pixel; context at its "
        "neighbours too; backbone adds a pretrained network. auto chooses by held-out labels.")
    clusters: int | None = option(
        None, number(2, 64, whole=True), "N", "Classifier",
        "With neither labels nor heights, make this many clusters. Default: 8.")
    no_shadows: bool = option(
        False, switch, "", "Classifier",
        "Do not split each class into a sunlit and a shadow subclass.")
    no_index: bool = option(
        False, switch, "", "Classifier",
        "Do not add a vegetation index to the bands.")
    heights: Any = option(
        None, anything, "RASTER_OR_LAZ", "Heights",
        "Rasters of heights, or LAS, LAZ or COPC point clouds, in any CRS: a file, folder, glob or "
        "@list.txt. Each band of a raster is used, such as two echoes.",
        "input")
    heights_are: str = option(
        "auto", choice("auto", "above-ground", "surface"), "KIND", "Heights",
        "above-ground, or surface. auto takes them as above ground if the ground lies near 0.")
    terrain: Any = option(
        None, anything, "RASTER", "Heights",
        "The ground under a surface model. Default: estimated from the surface.", "input")
    ground_window: float = option(
        40.0, number(2, 1000), "METRES", "Heights",
        "To estimate the ground: more than the width of the widest building.")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        for spec in fields(self) if self.training is None else ():
            if spec.name in _NEED_LABELS and getattr(self, spec.name) != spec.default:
                raise InputError(f"{flag(spec.name)} is for learning from labels. Give --training.")
        if self.clusters and not (self.training is None and self.heights is None):
            raise InputError("--clusters is for imagery with no --training or --heights. Drop it.")
        if self.buildings and self.segments is None:
            raise InputError("--buildings shapes the segments. Give --segments too.")
        if self.terrain is not None and self.heights is None:
            raise InputError("--terrain is the ground under a surface model. Give --heights too.")
        if self.terrain is not None and self.heights_are == "above-ground":
            raise InputError("Heights above ground need no --terrain. Drop it, or --heights-are.")
