"""The files that `extract` can write. They appear together, or not at all."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tiledroads.geo.rasters import cog
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.outputs import Staging, check_distinct, check_output, suffix_of
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors import layers as vectors
from tiledroads.jobs.roads import network
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.records import MASK_NO_DATA, Records

_SUFFIXES = {
    "output": network.SUFFIXES,
    "active_nodes": vectors.SUFFIXES,
    "mask": cog.SUFFIXES,
    "membership": cog.SUFFIXES,
    "report": (".html",),
}
_MEMBERSHIP = np.append(np.nan, np.linspace(0, 1, 256)[1:].round(3)).astype(np.float32)


@dataclass(frozen=True)
class Outputs:
    output: PathLike | None
    active_nodes: PathLike | None
    mask: PathLike | None
    membership: PathLike | None
    report: PathLike | None

    @property
    def asked(self) -> dict[str, PathLike]:
        named = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def pictures(self) -> tuple[str, ...]:
        """What the tiles must keep for them."""
        needs = {"mask": "mask", "membership": "membership", "report": "overview"}
        return tuple(picture for role, picture in needs.items() if role in self.asked)

    def check_names(self, *, overwrite: bool) -> None:
        for role, name in self.asked.items():
            check_output(name, _SUFFIXES[role], overwrite=overwrite)

    def check_against(self, mosaic: Mosaic, options: RoadOptions) -> None:
        inputs = *mosaic.paths, options.hints, options.aoi, options.exclude
        check_distinct(self.asked.values(), inputs)
        for name in self.asked.values():
            vectors.check_crs(suffix_of(name), mosaic.output_crs)

    def scratch(self, staging: Staging, role: str) -> Any:
        return staging.scratch(self.asked[role], _SUFFIXES[role])

    def write_data(
        self, staging: Staging, roads: network.RoadNetwork, records: Records, mosaic: Mosaic
    ) -> None:
        if self.output:
            roads.write(self.scratch(staging, "output"))
        if self.active_nodes:
            roads.write(self.scratch(staging, "active_nodes"), "active_nodes")
        where = mosaic.grid, mosaic.extent
        if self.mask:
            path, pieces = self.scratch(staging, "mask"), records.pictures("mask")
            cog.write_cog(path, *where, pieces, "uint8", MASK_NO_DATA, about=roads.about)
        if self.membership:
            path = self.scratch(staging, "membership")
            shares = ((box, _MEMBERSHIP[levels]) for box, levels in records.pictures("membership"))
            cog.write_cog(path, *where, shares, "float32", np.nan, about=roads.about)
