"""From the graph of active nodes to edges that run from junction to junction, on the map."""

import geopandas as gpd
import numpy as np
import shapely

from tiledroads.geo.crs import ground_distance
from tiledroads.geo.mosaic import Mosaic
from tiledroads.jobs.roads.graph import Graph
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.kernels.arrays import Floats, Ints, sum_by

SIMPLIFY_PX = 0.6


def to_network(
    graph: Graph, active: Graph, mosaic: Mosaic, *, simplify: bool, observed: int
) -> RoadNetwork:
    crs = mosaic.output_crs
    chains = graph.chains
    vertex, chain = chains.vertices()
    positions, line = graph.points[vertex], chain
    if simplify and len(chains):
        lines = shapely.simplify(shapely.linestrings(positions, indices=chain), SIMPLIFY_PX)
        positions, line = shapely.get_coordinates(lines, return_index=True)
    points = mosaic.to_output(positions)
    within = line[1:] == line[:-1]
    steps = ground_distance(points[:-1][within], points[1:][within], crs)
    length = sum_by(line[1:][within], steps, len(chains))

    junctions, ends = np.unique(chains.ends, return_inverse=True)
    drawn = chains.total(graph.lengths)
    edges = gpd.GeoDataFrame(
        {
            "u": ends[:, 0],
            "v": ends[:, 1],
            "key": _keys(ends),
            "length_m": length,
            "width_m": (_median(chain, graph.nodes["width"][vertex]) * graph.resolution).round(1),
            "confidence": (chains.total(graph.lengths * graph.evidence) / drawn).round(3),
            "bridged_m": length * (chains.total(graph.lengths * graph.inferred) / drawn),
        },
        geometry=shapely.linestrings(points, indices=line) if len(chains) else [],
        crs=crs,
    )
    nodes = gpd.GeoDataFrame(
        {"node_id": np.arange(len(junctions)), "degree": graph.degree[junctions]},
        geometry=shapely.points(mosaic.to_output(graph.points[junctions])),
        crs=crs,
    )

    def active_nodes() -> gpd.GeoDataFrame:
        seen = ~active.nodes["faint"] | (not simplify)
        return gpd.GeoDataFrame(
            {"evidence": active.nodes["evidence"][seen].astype(float).round(3)},
            geometry=shapely.points(mosaic.to_output(active.points[seen])),
            crs=crs,
        )

    return RoadNetwork(edges, nodes, observed * graph.resolution**2 / 1e6, active_nodes)


def _keys(ends: Ints) -> Ints:
    """0, 1, 2... among the edges that join the same two nodes, whichever way they run."""
    low, high = np.sort(ends, axis=1).T
    pair = (low << 32) + high
    order = np.argsort(pair, kind="stable")
    keys = np.empty(len(ends), np.int64)
    keys[order] = np.arange(len(ends)) - np.searchsorted(pair[order], pair[order])
    return keys


def _median(group: Ints, values: Floats) -> Floats:
    counts = np.bincount(group)
    ordered, start = values[np.lexsort((values, group))], np.cumsum(counts) - counts
    middle = start + np.stack([counts - 1, counts]) // 2
    return np.asarray(ordered[middle].mean(axis=0), float)
