"""Scenes with vehicles whose places are known."""

import geopandas as gpd
import numpy as np
import shapely
from rasterio import Affine
from scenes import CRS, LEFT, TOP, write

from tiledroads.kernels.boxes import corners
from tiledroads.training.vehicles.bodies import any_vehicle
from tiledroads.training.vehicles.drawn import SIDE
from tiledroads.training.vehicles.pen import PIXEL, Pen, slab

TRANSFORM = Affine(PIXEL, 0, LEFT, 0, -PIXEL, TOP)
ROADS_AT_M = 20, 60
"""South of the top. Each runs from west to east, 80 m through the scene."""


def plain_street(seed=0, *, drawn=True):
    """Ten cars on the first road and five on the second, at any angle. Else plain blocks."""
    rng = np.random.default_rng(seed)
    pen = Pen(np.full((SIDE, SIDE, 3), (70, 120, 60), np.uint8))
    boxes = []
    for south, count in zip(ROADS_AT_M, (10, 5), strict=True):
        pen.fill(slab(-1, 81, 16) + 1j * south, 125)
        for east in np.linspace(6, 74, count):
            while (body := any_vehicle(rng, 0)).length > 5.2 or body.length < 3.8:
                pass
            angle, centre = rng.uniform(0, np.pi), east + 1j * (south + rng.uniform(-3, 3))
            place = pen.at(centre, np.exp(1j * angle))
            outline = slab(-body.length / 2, body.length / 2, body.width)
            if drawn:
                place.fill(outline * 1.04, 70)
                body.draw(place, body, rng)
            else:
                place.fill(outline, 235 if len(boxes) % 2 else 25)
            boxes.append((centre.imag, centre.real, body.length, body.width, angle))
    boxes = np.array(boxes)
    polygons = shapely.polygons(corners(boxes)[..., ::-1] * [1, -1] + [LEFT, TOP])
    columns = {"length_m": boxes[:, 2], "bearing": (np.degrees(boxes[:, 4]) + 90) % 180}
    return pen.image.transpose(2, 0, 1), gpd.GeoDataFrame(columns, geometry=polygons, crs=CRS)


def write_street(path, image, **profile):
    return write(path, image, **{"transform": TRANSFORM, **profile})


def road(south, west=0, east=80):
    return shapely.LineString([(LEFT + west, TOP - south), (LEFT + east, TOP - south)])
