"""The options of `change`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tiledroads.model_options import ModelOptions
from tiledroads.options import (
    VECTOR_FILES,
    File,
    RunOptions,
    anything,
    describe,
    number,
    option,
    output_file,
    report_file,
)


# fmt: off
@dataclass
class ChangeOptions(RunOptions, ModelOptions):
    before: Any = field(metadata=describe(
        anything, "SOURCE...", "Imagery",
        "The earlier imagery: rasters, URLs, folders, globs, @list.txt or STAC; in Python also an "
        "xarray. Several make one mosaic.", "input"))
    after: Any = field(metadata=describe(
        anything, "SOURCE...", "Imagery",
        "The later imagery, given in the same ways. The output has its CRS and lies on its roads.",
        "input"))
    output: File = output_file(
        VECTOR_FILES, "OUT.gpkg", f"The layer `changes`: {', '.join(VECTOR_FILES)}.")
    _: KW_ONLY
    max_shift: float = option(
        20.0, number(0, 60), "METRES", "Change",
        "The furthest that the two dates may be out of register. 0 takes them as aligned.")
    report: File = report_file()
# fmt: on
