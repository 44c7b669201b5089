"""F1 and APLS on the scoring sets, by the independent judge, with default options.

python benchmarks/accuracy.py [SET...] [--evidence auto fcm model] [--model FILE.onnx]
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import geopandas as gpd
import rasterio
from data import DATA, load_judge
from rasterio.features import rasterize

import tiledroads

SETS = ["mass-large", "mass-test", "vegas-test", "shanghai-test", "dubai-test"]
judge = load_judge()


def measure(name: str, source_of: Callable[[Path], Path] = Path, **options: Any) -> str:
    tallies = []
    with tempfile.TemporaryDirectory() as folder:
        for scene in sorted((DATA / "roads" / name).glob("*.tif")):
            output = Path(folder, scene.stem + ".gpkg")
            tiledroads.extract(source_of(scene), **options).to_file(output)
            tallies.append(judge.compare_files(output, scene.with_suffix(".truth.geojson")))
    return "{f1:.3f} / {apls:.3f}".format(**judge.summarise(tallies))


def draw_truth(scene: Path, path: Path, width_m: float = 8) -> Path:
    with rasterio.open(scene) as source:
        grid = {key: source.profile[key] for key in ("width", "height", "crs", "transform")}
    truth = gpd.read_file(scene.with_suffix(".truth.geojson")).to_crs(grid["crs"])
    with rasterio.open(path, "w", count=1, dtype="uint8", **grid) as mask:
        mask.write(rasterize(truth.buffer(width_m / 2), mask.shape, transform=mask.transform), 1)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--evidence", nargs="*", default=["auto", "model", "fcm"])
    parser.add_argument("--model")
    arguments = parser.parse_args()

    print("| F1 / APLS | " + " | ".join(f"`{kind}`" for kind in arguments.evidence) + " |")
    print("|---" * (len(arguments.evidence) + 1) + "|")
    for name in arguments.sets:
        cells = [measure(name, evidence=kind, model=arguments.model) for kind in arguments.evidence]
        print(f"| `{name}` | " + " | ".join(cells) + " |", flush=True)
    if "mass-large" not in arguments.sets:
        return
    print("\n| `--evidence mask` on `mass-large` | F1 / APLS |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        masks: dict[str, Callable[[Path], Path]] = {
            "The truth, drawn 8 m wide": lambda scene: draw_truth(scene, Path(folder, scene.name)),
            "A public U-Net's probabilities": lambda s: s.parent / "probability" / s.name,
        }
        for label, source_of in masks.items():
            print(f"| {label} | {measure('mass-large', source_of, evidence='mask')} |", flush=True)


if __name__ == "__main__":
    main()
