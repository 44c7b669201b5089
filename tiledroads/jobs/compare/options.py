"""The options of `compare`."""

from dataclasses import dataclass

from tiledroads.options import Options, number, option, switch


# fmt: off
@dataclass(kw_only=True)
class CompareOptions(Options):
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
        "Join lines that cross with no shared vertex, unless one is tagged as a bridge or tunnel.")
    crs: str | None = option(
        None, str, "CRS", "Output",
        "The CRS of the output. Default: that of EXISTING.")
# fmt: on
