"""What the results that hold a network have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd

from tiledroads.geo.vectors.layers import VectorLayer


@dataclass(frozen=True, eq=False, repr=False)
class NetworkResult:
    """The GeoDataFrames are loaded on first use. Writing streams, and loads none."""

    layers: dict[str, VectorLayer]
    totals: dict[str, Any]
    about: dict[str, Any]
    """The version, options and sources that it was made with."""

    @cached_property
    def edges(self) -> gpd.GeoDataFrame:
        """Lines from node `u` to node `v`."""
        return self.layers["edges"].to_frame()

    @cached_property
    def nodes(self) -> gpd.GeoDataFrame:
        """Junctions and dead ends, with `node_id` (which `u` and `v` refer to) and `degree`."""
        return self.layers["nodes"].to_frame()

    def summary(self) -> dict[str, Any]:
        return dict(self.totals)
