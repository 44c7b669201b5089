"""The peer of `--evidence mask`: scikit-image's skeleton, sknw's graph, and a GeoPackage.

python benchmarks/skeleton.py MASK.tif OUT.gpkg
"""

import sys

import geopandas as gpd
import numpy as np
import rasterio
import shapely
import sknw
from skimage.morphology import skeletonize

with rasterio.open(sys.argv[1]) as source:
    mask, transform, crs = source.read(1) == 1, source.transform, source.crs
graph = sknw.build_sknw(skeletonize(mask), multi=True)
pixels = [points for _, _, points in graph.edges(data="pts")]
rows, columns = np.concatenate(pixels).T + 0.5
line = np.repeat(np.arange(len(pixels)), list(map(len, pixels)))
lines = shapely.linestrings(*(transform * (columns, rows)), indices=line)
gpd.GeoDataFrame(geometry=lines, crs=crs).to_file(sys.argv[2])
