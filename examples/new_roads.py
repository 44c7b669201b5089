"""From imagery and an out-of-date OpenStreetMap file to a route over a new road."""

import geopandas as gpd
import networkx as nx
from scene import folder, imagery, truth

import tiledroads

# A stand-in for a download: the town's true roads, some metres off and with some missing.
old_map = gpd.read_file(truth).sample(frac=0.85, random_state=0)
old_map.geometry = old_map.translate(6, -5)
tiledroads.compare(old_map, old_map, folder / "old-map.osm", overwrite=True)

result = tiledroads.compare(
    tiledroads.extract(imagery),
    folder / "old-map.osm",
    folder / "changes.gpkg",
    report=folder / "review.html",
    imagery=imagery,
    overwrite=True,
)
print(result, f"once an offset of {result.totals['offset_m']} m is removed")
print(result.changes.query("rank <= 3")[["rank", "length_m", "likelihood", "links"]])
result.to_file(folder / "new-roads.osc", overwrite=True)  # For an editor.
result.to_file(folder / "merged.osm.pbf", overwrite=True)  # For a router.

after = result.to_networkx()
before = after.edge_subgraph(e[:3] for e in after.edges(keys=True, data="status") if e[3] != "new")
road = result.edges.query("status == 'new'").sort_values("rank").iloc[0]
for name, graph in (("Before", before), ("After", after)):
    try:
        metres = nx.shortest_path_length(graph, road.u, road.v, weight="length")
        print(f"{name}: {metres:,.0f} m from one end of the first new road to the other")
    except (nx.NetworkXNoPath, nx.NodeNotFound):
        print(f"{name}: no route from one end of the first new road to the other")
