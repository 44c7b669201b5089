"""Imagery in; a GeoPackage, a report and a score out."""

from scene import folder, imagery, truth

import tiledroads

roads = tiledroads.extract(
    imagery, folder / "roads.gpkg", report=folder / "report.html", overwrite=True
)
print(roads)
print(roads.edges.nlargest(3, "length_m").drop(columns="geometry"))
print(tiledroads.score(roads, truth))
