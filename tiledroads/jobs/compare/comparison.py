"""The result of `compare`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd

from tiledroads.geo.files import Staging
from tiledroads.geo.paths import PathLike
from tiledroads.geo.vectors import VectorLayer, write_layers

SUFFIXES = (".gpkg",)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The changes and the merged network. docs/compare.md describes the columns.

    The GeoDataFrames are made on first use. `to_file` streams, and makes none.
    """

    layers: dict[str, VectorLayer]
    totals: dict[str, Any]
    about: dict[str, Any]
    """The version, options and sources that it was made with."""

    @cached_property
    def changes(self) -> gpd.GeoDataFrame:
        """Stretches by `status`: the new ones in order of `rank`, and then all of EXISTING."""
        return self.layers["changes"].to_frame()

    @cached_property
    def edges(self) -> gpd.GeoDataFrame:
        """The existing roads and the new ones, from node `u` to node `v`."""
        return self.layers["edges"].to_frame()

    @cached_property
    def nodes(self) -> gpd.GeoDataFrame:
        return self.layers["nodes"].to_frame()

    def summary(self) -> dict[str, Any]:
        return dict(self.totals)

    def __repr__(self) -> str:
        text = "<Comparison: {new_km} km new, {matched_km} km matched, {not_seen_km} km not seen>"
        return text.format(**self.totals)

    def to_file(self, path: PathLike, *, overwrite: bool = False) -> None:
        with Staging(overwrite=overwrite) as staging:
            write_layers(staging.scratch(path, SUFFIXES), self.layers, self.about)
