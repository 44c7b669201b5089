"""The result of `extract`."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import geopandas as gpd

from tiledroads.errors import InputError
from tiledroads.geo.storage.outputs import Staging
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors import layers as vectors
from tiledroads.jobs.result import NetworkResult

if TYPE_CHECKING:
    import networkx as nx

SUFFIXES = (*vectors.SUFFIXES, ".graphml")
MAX_GRAPHML_EDGES = 1_000_000


class RoadNetwork(NetworkResult):
    """Roads from junction to junction. docs/outputs.md describes the columns."""

    @cached_property
    def active_nodes(self) -> gpd.GeoDataFrame:
        """The grid nodes that C-means moved onto a road, before any clean-up."""
        return self.layers["active_nodes"].to_frame()

    @cached_property
    def coverage(self) -> gpd.GeoDataFrame:
        """Polygons of the ground that had imagery."""
        return self.layers["coverage"].to_frame()

    @property
    def observed_km2(self) -> float:
        return float(self.totals["observed_km2"])

    def __repr__(self) -> str:
        return "<RoadNetwork: {edges} edges, {nodes} nodes, {length_km} km>".format(**self.totals)

    def to_file(self, path: PathLike, *, layer: str | None = None, overwrite: bool = False) -> None:
        """Write the network as it was extracted, in the format that the suffix names.

        A GeoPackage gets `edges`, `nodes` and `coverage`, and GraphML the graph. The other
        formats hold one layer: `edges`, unless `layer` names another.
        """
        with Staging(overwrite=overwrite) as staging:
            self.write(staging.scratch(path, vectors.SUFFIXES if layer else SUFFIXES), layer)

    def write(self, path: Path, layer: str | None = None) -> None:
        if layer is not None and layer not in self.layers:
            raise InputError(f"There is no layer {layer!r}. Give one of {', '.join(self.layers)}.")
        if path.suffix == ".graphml":
            self._write_graphml(path)
            return
        names = [layer] if layer else ["edges", "nodes", "coverage"]
        vectors.write_layers(path, {name: self.layers[name] for name in names}, self.about)

    def to_networkx(self) -> "nx.MultiDiGraph":
        """A graph in OSMnx's conventions, with each road once in each direction."""
        import networkx as nx

        crs = self.edges.crs
        graph = nx.MultiDiGraph(crs=crs and crs.to_string(), simplified=True)
        for node in self.nodes.itertuples():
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
