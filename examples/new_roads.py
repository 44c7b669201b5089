"""Find the roads that an old, slightly misplaced map lacks, and route on the merged network."""

import geopandas as gpd
import networkx as nx
from scene import folder, imagery, truth

import tiledroads

old_map = gpd.read_file(truth).sample(frac=0.85, random_state=0)
old_map.geometry = old_map.translate(6, -5)

result = tiledroads.compare(
    tiledroads.extract(imagery),
    old_map,
    folder / "changes.gpkg",
    report=folder / "changes.html",
    overwrite=True,
)
print(result, f"once an offset of {result.totals['offset_m']} m is removed")
print(result.changes.query("rank <= 3")[["rank", "length_m", "confidence", "links"]])

for name, edges in (("Before", result.edges.query("status != 'new'")), ("After", result.edges)):
    graph = nx.from_pandas_edgelist(edges, "u", "v", "length_m", nx.MultiGraph)
    print(f"{name}: {nx.number_connected_components(graph)} separate parts")
