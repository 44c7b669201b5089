"""The figures of docs/vehicles.md: accuracy in cities and on chips, and the genetic fit."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from data import require_data
from rasterio.enums import Resampling
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import tiledroads
from tiledroads.kernels import fuzzy, genetic
from tiledroads.kernels.arrays import Bools, Floats, Ints
from tiledroads.training.vehicles.photos import read_picture

CITIES = "minsk", "munich"
SCENES = "minsk-cloud", "minsk-sun", "munich-a", "munich-b"
SEEDS = 20
LABELS = json.loads(Path(__file__).with_name("vehicle_labels.json").read_text("utf-8"))
CHIP_M = 0.3048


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


def found_in(chip: str, arguments: argparse.Namespace) -> tuple[Floats, Bools]:
    """The (row, column) centres of a chip's vehicles, and which are classed as heavy."""
    path = require_data() / "chips" / chip[:-2] / f"{chip}.tif"
    found = tiledroads.vehicles(path, method=arguments.method, model=arguments.model).vehicles
    with rasterio.open(path) as file:
        left, top = file.bounds.left, file.bounds.top
    centres = np.column_stack([top - found.centre_y, found.centre_x - left]) / CHIP_M
    return centres, (found["class"] == "heavy").to_numpy()


def matched(found: Floats, labels: list[list[float]], metres: float) -> Ints:
    """Those of `found` that pair, one to one, with a label within this distance."""
    is_near = cdist(found, np.reshape(labels, (-1, 2))) * CHIP_M <= metres
    rows, columns = linear_sum_assignment(is_near, maximize=True)
    return np.asarray(rows[is_near[rows, columns]])


def chips(arguments: argparse.Namespace) -> None:
    """Cars in car parks, and buses and lorries on roads, against model-labelled centres."""
    totals = {"cars": np.zeros(3, int), "heavy": np.zeros(3, int)}
    for chip, labels in LABELS["cars"].items():
        centres, window = found_in(chip, arguments)[0], labels["window"]
        right = matched(centres, labels["centres"], 1.5)
        inside = np.flatnonzero(((centres >= window[:2]) & (centres < window[2:])).all(axis=1))
        totals["cars"] += len(labels["centres"]), len(right), len(np.setdiff1d(inside, right))
    for kind in ("freeway", "intersection", "overpass"):
        for chip in (f"{kind}{number}" for number in range(40, 60)):
            (centres, is_heavy), labels = found_in(chip, arguments), LABELS["heavy"].get(chip, [])
            right = matched(centres[is_heavy], labels, 4)
            totals["heavy"] += len(labels), len(right), is_heavy.sum() - len(right)
    for name, (labelled, found, false) in totals.items():
        print(f"{name}: {found} of {labelled} found ({found / labelled:.1%}), and {false} false")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"accuracy": accuracy, "chips": chips, "genetic": genetic_fit}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--method", default="model")
    parser.add_argument("--model", help=accuracy.__doc__)
    parser.add_argument("--pixel-size", type=float, help="coarsen the frames to this first")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
