"""The options of `landcover`."""

from dataclasses import dataclass
from typing import Any

from tiledroads.errors import InputError
from tiledroads.jobs.classes.options import ClassOptions
from tiledroads.options import (
    VECTOR_FILES,
    File,
    anything,
    choice,
    number,
    option,
    output_file,
    switch,
)


# fmt: off
@dataclass(kw_only=True)
class LandcoverOptions(ClassOptions):
    segments: File = output_file(
        VECTOR_FILES, "OUT.gpkg", f"Also write polygons: {', '.join(VECTOR_FILES)}.")
    method: str = option(
        "maximum-likelihood", choice("maximum-likelihood", "minimum-distance", "parallelepiped"),
        "NAME", "Classifier",
        "maximum-likelihood, minimum-distance or parallelepiped.")
    no_shadows: bool = option(
        False, switch, "", "Classifier",
        "Do not split each class into a sunlit and a shadow subclass.")
    no_index: bool = option(
        False, switch, "", "Classifier",
        "Do not add a vegetation index to the bands.")
    heights: Any = option(
        None, anything, "RASTER", "Heights",
        "Laser or stereo heights on any grid or CRS. Each band is used, such as two echoes.",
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
        if self.terrain is not None and self.heights is None:
            raise InputError("--terrain is the ground under a surface model. Give --heights too.")
        if self.terrain is not None and self.heights_are == "above-ground":
            raise InputError("Heights above ground need no --terrain. Drop it, or --heights-are.")
