"""Streets from texture: label part of a town, and turn the road probability into a network."""

import geopandas as gpd
import shapely
from scene import folder, imagery, truth

import tiledroads

known = gpd.read_file(truth)
west, south, east, north = known.total_bounds
half, lines = shapely.box(west, south, (west + east) / 2, north), known.union_all()
areas = [lines.buffer(3) & half, half - lines.buffer(7)]
labels = gpd.GeoDataFrame({"class": [1, 2]}, geometry=areas, crs=known.crs)

chances = folder / "street-probability.tif"
small = {"window": 5, "smooth": 5}  # A street is only some ten pixels wide.
tiledroads.texture(
    imagery, training=labels, class_names="Road,Other", probability=chances, overwrite=True, **small
)
roads = tiledroads.extract(chances, evidence="mask", bands=1)
print(roads, tiledroads.score(roads, truth))
