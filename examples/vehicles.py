"""Outline the vehicles in a drawn photo that has no georeferencing."""

import sys
from pathlib import Path

import cv2
import numpy as np

import tiledroads
from tiledroads.training.vehicles.drawn import draw_scene
from tiledroads.training.vehicles.pen import PIXEL

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output")
folder.mkdir(exist_ok=True)
grass = np.full((8, 8, 3), (95, 120, 80), np.uint8)
picture, boxes = draw_scene(np.random.default_rng(3), [grass])
cv2.imwrite(str(folder / "photo.png"), picture[..., ::-1])

traffic = tiledroads.vehicles(
    folder / "photo.png",
    folder / "vehicles.gpkg",
    pixel_size=PIXEL,
    report=folder / "vehicles.html",
    overwrite=True,
)
print(f"Found {len(traffic)} of {len(boxes)}")
print(traffic.vehicles.nlargest(3, "length_m").drop(columns="geometry"))
