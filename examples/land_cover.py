"""Kiema's five classes, from four bands and a surface model of a small generated suburb."""

import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from rasterio.features import rasterize

import tiledroads

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output")
folder.mkdir(parents=True, exist_ok=True)
SIDE, CRS = 400, "EPSG:32632"
PLACE = rasterio.Affine(0.5, 0, 456_000, 0, -0.5, 5_429_000)
# Red, green, blue, near-infrared, and height in metres. Special is sports courts and the like.
LOOKS = {
    "Grass": (85, 125, 65, 185, 0),
    "Pavement": (135, 132, 128, 105, 0),
    "Special": (185, 95, 70, 125, 0),
    "Buildings": (140, 128, 124, 108, 9),
    "Trees": (75, 118, 62, 180, 12),
}

rng, things = np.random.default_rng(0), [("Grass", shapely.box(0, 0, SIDE, SIDE))]
things += [("Pavement", shapely.box(0, y, SIDE, y + 16)) for y in range(0, SIDE, 80)]
for x, y in np.mgrid[8:SIDE:50, 28:SIDE:80].reshape(2, -1).T:
    things.append(
        ("Special" if rng.random() < 0.2 else "Buildings", shapely.box(x, y, x + 28, y + 22))
    )
    things.append(
        ("Trees", shapely.Point(x + rng.uniform(5, 35), y + 38).buffer(rng.uniform(6, 11)))
    )
truth = rasterize([(shape, list(LOOKS).index(kind)) for kind, shape in things], (SIDE, SIDE))

*bands, heights = np.array(list(LOOKS.values()), float).T[:, truth]
is_shaded = np.roll(heights, (-7, -5), (0, 1)) > heights
image = np.array(bands) * np.where(is_shaded, 0.3, 1) + rng.normal(0, 6, (4, SIDE, SIDE))
surface = 110 + np.linspace(0, 6, SIDE) + heights + rng.normal(0, 0.2, (1, SIDE, SIDE))
for name, planes in (("suburb.tif", image), ("surface.tif", surface)):
    profile = SIDE, SIDE, len(planes), CRS, PLACE, "float32"
    with rasterio.open(folder / name, "w", "GTiff", *profile) as target:
        target.write(planes)

# The existing map covers the western half, and lies half a metre off.
kinds, shapes = zip(*things, strict=True)
mapped = gpd.GeoSeries(shapes).clip_by_rect(0, 0, SIDE / 2, SIDE).translate(1, 0)
labels = gpd.GeoDataFrame(
    {"kind": kinds}, geometry=mapped.affine_transform(PLACE.to_shapely()), crs=CRS
)

cover = tiledroads.landcover(
    folder / "suburb.tif",
    folder / "cover.tif",
    training=labels,
    class_column="kind",
    heights=folder / "surface.tif",
    segments=folder / "segments.gpkg",
    report=folder / "cover.html",
    overwrite=True,
)
print(cover, f"held-out accuracy {cover.held_out.overall_accuracy:.2f}")
print(gpd.read_file(folder / "segments.gpkg").groupby("name")[["area_m2", "mean_height"]].median())
