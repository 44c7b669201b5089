"""Two ways to a network from a model of your own: its raster, or the model itself."""

import numpy as np
import rasterio
from scene import folder, imagery, truth
from scipy.special import expit

import tiledroads


def greyness(image: np.ndarray) -> np.ndarray:
    """Stands in for your model: road logits of a (band, row, column) image from 0 to 1."""
    return 4 - 100 * np.ptp(image, axis=0) - 20 * np.abs(image.mean(axis=0) - 0.55)


with rasterio.open(imagery) as source:
    probability = expit(greyness(source.read() / 255)).astype(np.float32)
    grid = {key: source.profile[key] for key in ("width", "height", "crs", "transform")}
with rasterio.open(folder / "probability.tif", "w", count=1, dtype="float32", **grid) as target:
    target.write(probability, 1)
from_raster = tiledroads.extract(folder / "probability.tif", evidence="mask", morphology="close:2")

from_model = tiledroads.extract(
    imagery,
    evidence="model",
    model=greyness,
    model_bands="rgb",
    model_scaling="unit",
    model_resolution=1,
    model_halo=0,
    model_output="logit",
)
for roads in (from_raster, from_model):
    print(roads, tiledroads.score(roads, truth))
