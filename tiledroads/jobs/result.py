"""What the results that hold a network have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd

from tiledroads.geo.vectors.layers import VectorLayer, attributes_of, table_of
from tiledroads.jobs.notebook import ShowsShapes
from tiledroads.jobs.saving import SavesFiles


@dataclass(frozen=True, eq=False, repr=False)
class NetworkResult(ShowsShapes, SavesFiles):
    """The GeoDataFrames are loaded on first use. Edits to them reach every later output."""

    stored: dict[str, VectorLayer]
    """The layers as they were made."""
    totals: dict[str, Any]
    about: dict[str, Any]
    """The version, options and sources that it was made with."""

    @property
    def layers(self) -> dict[str, VectorLayer]:
        """The layers to write. Those that were never loaded are streamed."""
        return self.stored | edited_layers(self, self.stored)

    @cached_property
    def edges(self) -> gpd.GeoDataFrame:
        """Lines from node `u` to node `v`."""
        return self.stored["edges"].to_frame()

    @cached_property
    def nodes(self) -> gpd.GeoDataFrame:
        """Junctions and dead ends, with `node_id` (which `u` and `v` refer to) and `degree`."""
        return self.stored["nodes"].to_frame()

    def summary(self) -> dict[str, Any]:
        """The totals, as --json prints them."""
        return dict(self.totals)

    def _main_layer(self) -> tuple[gpd.GeoDataFrame, str]:
        if hasattr(self, "changes"):
            return self.changes, "status"
        return self.edges, "confidence"


def edited_layers(result: object, stored: dict[str, VectorLayer]) -> dict[str, VectorLayer]:
    """The layers that a user has loaded as attributes of `result`, and then changed."""
    loaded = {name: frame for name, frame in vars(result).items() if name in stored}
    return {
        name: _layer_of(frame, stored[name].kind)
        for name, frame in loaded.items()
        if frame.crs != stored[name].crs or not frame.equals(stored[name].to_frame())
    }


def _layer_of(frame: gpd.GeoDataFrame, kind: str | None) -> VectorLayer:
    columns = attributes_of(frame)
    table = table_of(
        frame.geometry.to_numpy(), **{key: columns[key] for key in columns.schema.names}
    )
    kinds = set(frame.geom_type.dropna()) or {kind}
    return VectorLayer(
        kinds.pop() if len(kinds) == 1 else "Unknown", frame.crs, lambda: iter([table])
    )
