"""The result of `extract`."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geopandas as gpd

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors import layers as vectors
from tiledroads.geo.vectors.styles import Style, Symbol
from tiledroads.jobs.result import NetworkResult, edited_layers
from tiledroads.jobs.roads.options import NETWORK_FILES

if TYPE_CHECKING:
    import networkx as nx

MAX_GRAPHML_EDGES = 1_000_000

_BY_CLASS: dict[str | int, Symbol] = {
    "motorway": Symbol("#d7301f", 1.1),
    "motorway_link": Symbol("#d7301f", 0.6),
    "primary": Symbol("#fc8d19", 0.9),
    "secondary": Symbol("#f5c211", 0.8),
    "tertiary": Symbol("#33a02c", 0.65),
    "residential": Symbol("#1f78b4", 0.45),
    "service": Symbol("#7f9db9", 0.3),
    "track": Symbol("#8c510a", 0.35, dashed=True),
}
_STYLES = {
    "edges": Style(Symbol("#555555"), "highway", _BY_CLASS),
    "nodes": Style(Symbol("#222222", 1.0)),
    "coverage": Style(Symbol("#777777", 0.3, opacity=0, dashed=True)),
    "surface": Style(Symbol("#999999", 0, opacity=0.5)),
    "zones": Style(Symbol("#6a3d9a", 0.4, opacity=0.08)),
}
"""The layers of a GeoPackage, in its order, and how QGIS draws them."""


class RoadNetwork(NetworkResult):
    """Roads from junction to junction. docs/outputs.md describes the columns."""

    @cached_property
    def active_nodes(self) -> gpd.GeoDataFrame:
        """The grid nodes that C-means moved onto a road, before any clean-up."""
        return self.stored["active_nodes"].to_frame()

    @cached_property
    def coverage(self) -> gpd.GeoDataFrame:
        """Polygons of the ground that had imagery."""
        return self.stored["coverage"].to_frame()

    @cached_property
    def surface(self) -> gpd.GeoDataFrame:
        """Polygons of the ground that the roads cover, from kerb to kerb."""
        return self.stored["surface"].to_frame()

    @cached_property
    def zones(self) -> gpd.GeoDataFrame:
        """The polygons of `zones`, each with its lengths of road, paved area and junctions."""
        if "zones" not in self.stored:
            raise AttributeError("This network has no zones. Give `zones` to `extract`.")
        return self.stored["zones"].to_frame()

    @property
    def observed_km2(self) -> float:
        return float(self.totals["observed_km2"])

    def summary(self) -> dict[str, Any]:
        """The totals, as --json prints them. They follow edits to `edges` and `nodes`."""
        edited = edited_layers(self, self.stored)
        totals = self.totals | {key: len(vars(self)[key]) for key in edited.keys() & self.totals}
        for name in ("length", "bridged"):
            if "edges" in edited and f"{name}_m" in self.edges:
                totals[f"{name}_km"] = round(float(self.edges[f"{name}_m"].sum()) / 1000, 3)
        return totals

    def __repr__(self) -> str:
        return "<RoadNetwork: {edges} edges, {nodes} nodes, {length_km} km>".format(
            **self.summary()
        )

    def to_file(self, path: PathLike, *, layer: str | None = None, overwrite: bool = False) -> None:
        """Write the network with any edits, in the format that the suffix names.

        A GeoPackage gets all layers but the active nodes, and GraphML the graph. The other
        formats hold one layer: `edges`, unless `layer` names another.
        """
        with self._staged(path, vectors.SUFFIXES if layer else NETWORK_FILES, overwrite) as scratch:
            self.write(scratch, layer)

    def write(self, path: Path, layer: str | None = None) -> None:
        if layer is not None and layer not in self.stored:
            raise InputError(f"There is no layer {layer!r}. Give one of {', '.join(self.stored)}.")
        if path.suffix == ".graphml":
            self._write_graphml(path)
            return
        names = [layer] if layer else [name for name in _STYLES if name in self.stored]
        layers = self.layers
        layers |= {name: layers[name].styled(_STYLES[name]) for name in layers.keys() & _STYLES}
        vectors.write_layers(path, {name: layers[name] for name in names}, self.about)

    def to_networkx(self) -> "nx.MultiDiGraph":
        """A graph in OSMnx's conventions, with each road once in each direction."""
        import networkx as nx

        crs = self.edges.crs
        graph = nx.MultiDiGraph(crs=crs and crs.to_string(), simplified=True)
        for node in (self.nodes.to_crs(crs) if crs and self.nodes.crs else self.nodes).itertuples():
            point = node.geometry
            graph.add_node(node.node_id, x=point.x, y=point.y, street_count=node.degree)
        for osmid, edge in enumerate(self.edges.to_dict("records")):
            u, v, _, line = (edge.pop(name) for name in ("u", "v", "key", "geometry"))
            edge |= {"osmid": osmid, "length": edge["length_m"], "oneway": False}
            graph.add_edge(u, v, geometry=line, reversed=False, **edge)
            graph.add_edge(v, u, geometry=line.reverse(), reversed=True, **edge)
        return graph

    def _write_graphml(self, path: Path) -> None:
        import networkx as nx

        if self.totals["edges"] > MAX_GRAPHML_EDGES:
            raise InputError(
                f"GraphML is written for up to {MAX_GRAPHML_EDGES:,} edges. Write a .gpkg file."
            )
        graph = self.to_networkx()
        graph.graph |= {"crs": graph.graph["crs"] or "", "tiledroads": json.dumps(self.about)}
        for *_, attributes in (*graph.nodes(data=True), *graph.edges(data=True)):
            attributes |= {key: str(value) for key, value in attributes.items()}  # As OSMnx does.
        nx.write_graphml(graph, path)
