"""A fastest route and an isochrone with OSMnx. The speeds are assumed from the roads' widths."""

import networkx as nx
import osmnx
from scene import folder, imagery

import tiledroads

graph = osmnx.truncate.largest_component(tiledroads.extract(imagery).to_networkx())
start, goal = (pick(graph, key=lambda node: graph.nodes[node]["x"]) for pick in (min, max))
route = osmnx.shortest_path(graph, start, goal, weight="travel_time")
legs = osmnx.routing.route_to_gdf(graph, route, weight="travel_time")
print(f"West to east: {legs['length'].sum():.0f} m in {legs['travel_time'].sum():.0f} s")

reached = nx.ego_graph(graph, start, radius=90, distance="travel_time")
isochrone = osmnx.graph_to_gdfs(reached, nodes=False).buffer(25).to_frame("geometry").dissolve()
isochrone.to_file(folder / "isochrone.gpkg")
print(f"Within 90 s: {len(reached)} junctions, {isochrone.area.sum() / 1e4:.0f} ha")
