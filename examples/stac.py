"""Roads in part of a STAC catalog. Needs the `stac` extra.

A search works alike: give the URL of one, or what `pystac_client.Client.search` returns.
"""

from datetime import UTC, datetime

import geopandas as gpd
import pystac
import shapely
from scene import folder, imagery, truth

import tiledroads

west, south, east, north = bounds = gpd.read_file(truth).to_crs(4326).total_bounds.tolist()
outline = shapely.box(*bounds).__geo_interface__
item = pystac.Item("town", outline, bounds, datetime(2024, 6, 1, tzinfo=UTC), {})
item.add_asset("visual", pystac.Asset(str(imagery), media_type=pystac.MediaType.COG))
catalog = pystac.Catalog("flights", "One flight over a generated town")
catalog.add_item(item)
catalog.normalize_and_save(str(folder / "stac"), pystac.CatalogType.SELF_CONTAINED)

western_half = west, south, (west + east) / 2, north
roads = tiledroads.extract(folder / "stac/catalog.json", datetime="2024", aoi=western_half)
print(roads.summary())
