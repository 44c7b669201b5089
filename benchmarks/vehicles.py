"""The figures of docs/vehicles.md: accuracy, the genetic fit, and the cost of an orthomosaic."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio
from data import require_data
from rasterio.enums import Resampling
from rasterio.windows import Window
from timing import median_of_three

import tiledroads
from tiledroads.kernels import fuzzy, genetic
from tiledroads.training.vehicles.photos import read_picture

CITIES = "minsk", "munich"
SCENES = "minsk-cloud", "minsk-sun", "munich-a", "munich-b"
SEEDS = 20
DECODE = """
import sys, rasterio
with rasterio.Env(GDAL_CACHEMAX=2**25), rasterio.open(sys.argv[1]) as file:
    for _, window in file.block_windows():
        file.read(window=window)
"""


def frames(prefix: str = "") -> list[Path]:
    return sorted(require_data().glob(f"vehicles/{prefix}*.tif"))


def coarsened(frame: Path, path: Path, pixel_size: float) -> Path:
    with rasterio.open(frame) as fine:
        rows, columns = (round(side * fine.res[0] / pixel_size) for side in fine.shape)
        transform = rasterio.transform.from_bounds(*fine.bounds, columns, rows)
        image = fine.read(out_shape=(3, rows, columns), resampling=Resampling.average)
        with rasterio.open(path, "w", "GTiff", columns, rows, 3, fine.crs, transform, "uint8") as f:
            f.write(image)
    return path


def accuracy(arguments: argparse.Namespace) -> None:
    """By the independent judge. --model may have {city}, which stands for the city scored."""
    with tempfile.TemporaryDirectory() as folder:
        for city in CITIES:
            model = arguments.model and arguments.model.format(city=city)
            for frame in frames(city):
                output = Path(folder, f"{frame.stem}.gpkg")
                if arguments.pixel_size:
                    frame = coarsened(frame, output.with_suffix(".tif"), arguments.pixel_size)
                tiledroads.vehicles(frame, output, method=arguments.method, model=model)
        judge = sys.executable, require_data() / "tools/judge_vehicles.py"
        for prefix in (*CITIES, ""):
            scores = subprocess.check_output([*judge, folder, require_data() / "vehicles", prefix])
            print(f"{prefix or 'all':<8}", json.loads(scores))


def genetic_fit(_: argparse.Namespace) -> None:
    """The FCM objective that each fit reaches, on the first frame of each scene."""
    print("| Scene | Fit | Median | Best | Worst | CPU, ms |\n|---|---|---|---|---|---|")
    for scene in SCENES:
        pixels = read_picture(frames(scene)[0], 0.2)[0][::2, ::2].reshape(-1, 3).astype(float)
        histogram = genetic.Histogram.of(pixels)
        for name in ("Genetic", "FCM"):
            start = time.process_time()
            fits = [
                genetic.evolve(histogram, 4, seed=seed)
                if name == "Genetic"
                else fuzzy.fit_centres(pixels, 4, 2, seed)
                for seed in range(SEEDS)
            ]
            each = 1000 * (time.process_time() - start) / SEEDS
            figures = np.percentile(genetic.objective(histogram, np.array(fits)), [50, 0, 100])
            print(f"| {scene} | {name}", *(f"{x:.1f}" for x in figures), f"{each:.0f} |", sep=" | ")


def orthomosaic(path: Path, side: int) -> Path:
    """A frame at 5 cm, mirrored and repeated. It has no overviews, so every pixel is decoded."""
    if path.exists():
        return path
    with rasterio.open(frames("minsk-sun")[0]) as frame:
        zoom = frame.res[0] / 0.05
        tile = np.stack([cv2.resize(band, None, fx=zoom, fy=zoom) for band in frame.read()])
    tile = np.pad(tile, [(0, 0), (0, tile.shape[1]), (0, 0)], "symmetric")
    tile = np.pad(tile, [(0, 0), (0, 0), (0, max(side - tile.shape[2], 0))], "symmetric")
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.05, 0, 5e5, 0, -0.05, 53e5)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "bigtiff": "yes"}
    packing = {"compress": "deflate", "predictor": 2, "zlevel": 1}
    partial = path.with_suffix(".partial")
    with rasterio.open(
        partial, "w", "GTiff", side, side, 3, dtype="uint8", **place, **layout, **packing
    ) as file:
        for top in range(0, side, 512):
            rows = np.arange(top, min(top + 512, side))
            file.write(tile[:, rows % tile.shape[1], :side], window=Window(0, top, side, len(rows)))
    return partial.replace(path)


def cost(arguments: argparse.Namespace) -> None:
    """Whole processes, as the median of three. Decoding is on one thread."""
    arguments.folder.mkdir(parents=True, exist_ok=True)
    scene = orthomosaic(arguments.folder / f"ortho-{arguments.side}.tif", arguments.side)
    decoding = median_of_three(sys.executable, "-c", DECODE, scene).seconds
    print(
        f"| Run | Seconds | Times decoding | GB |\n|---|---|---|---|\n| Decoding | {decoding:.1f} |"
    )
    for method in ("model", "fuzzy"):
        command = "vehicles", scene, "--method", method, "-o", arguments.folder / "vehicles.gpkg"
        run = median_of_three(sys.executable, "-m", "tiledroads", *command, "--overwrite")
        figures = run.seconds, run.seconds / decoding, run.gigabytes
        print(f"| `{method}` | {{:.1f}} | {{:.1f}} | {{:.2f}} |".format(*figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"accuracy": accuracy, "genetic": genetic_fit, "cost": cost}
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), help="for `cost`'s scene")
    parser.add_argument("--method", default="model")
    parser.add_argument("--model", help=accuracy.__doc__)
    parser.add_argument("--pixel-size", type=float, help="coarsen the frames to this first")
    parser.add_argument("--side", type=int, default=20_000)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
