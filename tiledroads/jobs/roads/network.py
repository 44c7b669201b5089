"""The result of `extract`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import geopandas as gpd

from tiledroads.geo.files import staged
from tiledroads.geo.sources import PathLike
from tiledroads.geo.vectors import write_geopackage

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False, repr=False)
class RoadNetwork:
    """Roads from junction to junction. Lengths are ground metres in every CRS."""

    edges: gpd.GeoDataFrame
    """Lines with `u`, `v`, `key`, `length_m`, `width_m`, `confidence` and `bridged_m`."""
    nodes: gpd.GeoDataFrame
    """Junctions and dead ends, with `node_id` (which `u` and `v` refer to) and `degree`."""
    observed_km2: float
    """The area that had imagery."""
    _active_nodes: Callable[[], gpd.GeoDataFrame] = field()

    @cached_property
    def active_nodes(self) -> gpd.GeoDataFrame:
        """The grid nodes that C-means moved onto a road, before any clean-up."""
        return self._active_nodes()

    def summary(self) -> dict[str, Any]:
        return {
            "edges": len(self.edges),
            "nodes": len(self.nodes),
            "length_km": round(float(self.edges["length_m"].sum()) / 1000, 3),
            "bridged_km": round(float(self.edges["bridged_m"].sum()) / 1000, 3),
            "observed_km2": round(self.observed_km2, 6),
        }

    def __repr__(self) -> str:
        return "<RoadNetwork: {edges} edges, {nodes} nodes, {length_km} km>".format(
            **self.summary()
        )

    def to_file(
        self, path: PathLike, *, active_nodes: PathLike | None = None, overwrite: bool = False
    ) -> None:
        """Write a GeoPackage, and the active nodes to another. Neither appears unless both can."""
        with ExitStack() as files:
            write_geopackage(
                files.enter_context(staged(path, ".gpkg", overwrite=overwrite)),
                {"edges": (self.edges, "LineString"), "nodes": (self.nodes, "Point")},
            )
            if active_nodes is not None:
                write_geopackage(
                    files.enter_context(staged(active_nodes, ".gpkg", overwrite=overwrite)),
                    {"active_nodes": (self.active_nodes, "Point")},
                )

    def to_networkx(self) -> "nx.MultiDiGraph":
        """A graph in OSMnx's conventions, with each road once in each direction."""
        import networkx as nx

        graph = nx.MultiDiGraph(crs=self.edges.crs, simplified=True)
        for node in self.nodes.itertuples():
            point = node.geometry
            graph.add_node(node.node_id, x=point.x, y=point.y, street_count=node.degree)
        for osmid, edge in enumerate(self.edges.to_dict("records")):
            u, v, _, line = (edge.pop(name) for name in ("u", "v", "key", "geometry"))
            edge |= {"osmid": osmid, "length": edge["length_m"], "oneway": False}
            graph.add_edge(u, v, geometry=line, reversed=False, **edge)
            graph.add_edge(v, u, geometry=line.reverse(), reversed=True, **edge)
        return graph
