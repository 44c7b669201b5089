"""The result of `compare`, and the files that it writes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tiledroads.assess.measured import first_and_last
from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors.formats import local_copy
from tiledroads.geo.vectors.layers import OSM_SUFFIXES, SUFFIXES, write_layers
from tiledroads.geo.vectors.osm import has_positions_on_ways
from tiledroads.geo.vectors.osm_writer import (
    Edits,
    Way,
    in_parts,
    tags_of,
    to_lon_lat,
    write_change,
    write_edited,
)
from tiledroads.jobs.compare.inputs import RoadLayer, digest_of
from tiledroads.jobs.compare.options import COMPARISON_FILES
from tiledroads.jobs.compare.tables import Outcome
from tiledroads.jobs.result import NetworkResult
from tiledroads.jobs.roads.network import RoadNetwork

if TYPE_CHECKING:
    import networkx as nx

_SAME_NODE_M = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(NetworkResult):
    """The changes and the merged network. docs/compare.md describes the columns."""

    outcome: Outcome

    @cached_property
    def changes(self) -> gpd.GeoDataFrame:
        """Stretches by `status`: the new ones in order of `rank`, and then all the others."""
        return self.stored["changes"].to_frame()

    def __repr__(self) -> str:
        text = "<Comparison: {new_km} km new, {matched_km} km matched, {not_seen_km} km not seen>"
        return text.format(**self.totals)

    def to_networkx(self) -> "nx.MultiDiGraph":
        """The merged network in OSMnx's conventions. A one-way road runs only its own way."""
        return _Routable(self.layers, self.totals, self.about).to_networkx()

    def to_file(self, path: PathLike, *, layer: str | None = None, overwrite: bool = False) -> None:
        """Write the result, in the format that the suffix names.

        Parameters
        ----------
        path
            A GeoPackage gets `changes`, `edges` and `nodes`. `.osc` gets the edits to EXISTING,
            which must be OpenStreetMap data. The other formats get the merged network.
        layer
            The one layer to write, to a GeoPackage or another vector file.
        overwrite
            Replace the file if it exists.
        """
        with self._staged(path, SUFFIXES if layer else COMPARISON_FILES, overwrite) as scratch:
            self.write(scratch, layer)

    def write(self, path: Path, layer: str | None = None) -> None:
        """As `to_file`, but straight to a local path."""
        layers, old = self.layers, self.outcome.old
        if layer is not None and layer not in layers:
            raise InputError(f"There is no layer {layer!r}. Give one of {', '.join(layers)}.")
        if path.suffix == ".osc" or (path.suffix in OSM_SUFFIXES and _has_real_ids(old)):
            self._write_osm(path)
        elif path.suffix == ".graphml":
            _Routable(layers, self.totals, self.about).write(path)
        else:
            names = [layer] if layer else list(layers) if path.suffix == ".gpkg" else ["edges"]
            write_layers(path, {name: layers[name] for name in names}, self.about)

    def write_tasks(self, path: Path) -> None:
        """Write MapRoulette's line-by-line GeoJSON: a task for each merged road, by rank."""
        roads = self.outcome.merged_roads()
        with path.open("w", encoding="utf-8") as file:
            for rank, stretches in roads.groupby("rank"):
                features = [
                    {
                        "type": "Feature",
                        "geometry": json.loads(shapely.to_geojson(row.pop("geometry"))),
                        "properties": {**row, "id": f"road-{row['road_id']}", "rank": rank},
                    }
                    for row in stretches.to_dict("records")
                ]
                file.write("\x1e" + json.dumps({"type": "FeatureCollection", "features": features}))
                file.write("\n")

    def _write_osm(self, path: Path) -> None:
        check_editable(self.outcome.old)
        osm = self.outcome.old.osm
        assert osm is not None
        edges = self.layers["edges"]
        is_edited = edges is not self.stored["edges"]
        with local_copy(osm.name) as source:
            if digest_of(source) != osm.digest:
                raise InputError("EXISTING has changed since it was compared. Compare it again.")
            if path.suffix == ".osc":
                write_change(path, source, _edits(self.outcome, self._new_edges(is_edited)))
            elif has_positions_on_ways(source):  # Then the file has no nodes to copy.
                write_layers(path, {"edges": edges}, self.about)
            else:
                write_edited(path, source, _edits(self.outcome, self._new_edges(is_edited)))

    def _new_edges(self, is_edited: bool) -> gpd.GeoDataFrame:
        if not is_edited:
            return self.outcome.new_edges()
        before, is_new = self.stored["edges"].to_frame(), self.edges["status"] == "new"
        before = before[before["status"] != "new"].reset_index(drop=True)
        after = self.edges[~is_new].reset_index(drop=True)
        if not before.equals(after.reindex(columns=before.columns)):
            raise InputError(
                "Edits to existing edges cannot be written back to their OpenStreetMap ways. "
                "Edit only the new edges, or write a .gpkg file."
            )
        return self.edges[is_new]


def check_editable(existing: RoadLayer) -> None:
    """Refuse to write an .osc for a layer whose nodes are not OpenStreetMap's."""
    if not _has_real_ids(existing):
        raise InputError(
            "An .osc file joins new ways to OpenStreetMap's own nodes, and EXISTING does not have "
            "their ids. Give an .osm or .osm.pbf extract with no unsaved edits, or write .osm."
        )


def _has_real_ids(layer: RoadLayer) -> bool:
    return layer.osm is not None and bool((layer.osm.node_ids > 0).all())


class _Routable(RoadNetwork):
    """A merged network, whose edges may be one-way."""

    def to_networkx(self) -> "nx.MultiDiGraph":
        edges = self.edges.drop(columns="reversed", errors="ignore")
        vars(plain := RoadNetwork(self.stored, self.totals, self.about))["edges"] = edges
        graph = plain.to_networkx()
        for u, v, key, edge in list(graph.edges(keys=True, data=True)):
            edge["oneway"] = (direction := edge.get("direction", "both")) != "both"
            if direction == ("forward" if edge["reversed"] else "backward"):
                graph.remove_edge(u, v, key)
            for name in [name for name, value in edge.items() if pd.isna(value) is True]:
                del edge[name]
        return graph


def _edits(outcome: Outcome, edges: gpd.GeoDataFrame) -> Edits:
    """New ways for the new `edges`, and a node in each old way that one joins midway."""
    old, merged = outcome.old, outcome.merged
    assert old.osm is not None
    edits, lines, real = Edits([], [], {}), old.lines.whole(), old.osm.node_ids
    way_ids = old.ids.column(0).to_numpy()

    def add_node(place: list[float]) -> int:
        edits.nodes.append((place[0], place[1]))
        return -len(edits.nodes)

    # Every place on EXISTING at which a new edge ends: several, where ways lie on each other.
    is_joint = np.isin(outcome.node_ids, edges[["u", "v"]].to_numpy())[merged.old.ends]
    measures, first = np.unique(merged.old.ranges[is_joint], return_index=True)
    joints = outcome.node_ids[merged.old.ends[is_joint][first]].tolist()
    before = lines.along.searchsorted(measures, "right") - 1
    after = np.minimum(before + 1, len(real) - 1)
    nearest = np.where(
        measures - lines.along[before] <= abs(lines.along[after] - measures), before, after
    )
    is_at_node = abs(lines.along[nearest] - measures) < _SAME_NODE_M
    osm_ids = {joints[at]: int(real[nearest[at]]) for at in np.flatnonzero(is_at_node)}
    places = to_lon_lat(old.as_given.at(measures), old.crs).tolist()
    for at in np.flatnonzero(~is_at_node):  # In order along each way.
        if joints[at] not in osm_ids:
            osm_ids[joints[at]] = add_node(places[at])
        if osm_ids[joints[at]] < 0:
            between = edits.insertions.setdefault(int(way_ids[lines.line[before[at]]]), {})
            step = int(real[before[at]]), int(real[after[at]])
            between.setdefault(step, []).append(osm_ids[joints[at]])

    for row, vertices in zip(edges.to_dict("records"), _vertices(edges), strict=True):
        for node, place in ((row["u"], vertices[0]), (row["v"], vertices[-1])):
            if node not in osm_ids:
                osm_ids[node] = add_node(place)
        nodes = [osm_ids[row["u"]], *map(add_node, vertices[1:-1]), osm_ids[row["v"]]]
        tags = tags_of({key: value for key, value in row.items() if pd.isna(value) is not True})
        edits.ways.extend(Way(part, tags) for part in in_parts(nodes))
    return edits


def _vertices(edges: gpd.GeoDataFrame) -> Iterator[list[list[float]]]:
    """The longitudes and latitudes of each line."""
    points, line = shapely.get_coordinates(edges.geometry.to_numpy(), return_index=True)
    degrees = to_lon_lat(points, edges.crs)
    return (degrees[first : last + 1].tolist() for first, last in first_and_last(line))
