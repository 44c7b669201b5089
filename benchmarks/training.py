"""What `tiledroads train` gains in a region that the model has never seen.

python benchmarks/training.py MODEL_BUILT_WITHOUT_DUBAI.onnx [--minutes 5]
"""

import argparse
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from accuracy import measure
from data import require_data

import tiledroads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--minutes", type=float, default=5)
    arguments = parser.parse_args()
    scenes = require_data() / "roads/dubai-train"
    roads = pd.concat(map(gpd.read_file, sorted(scenes.glob("*.truth.geojson"))), ignore_index=True)
    roads = roads.to_crs(roads.estimate_utm_crs())
    deleted = np.random.default_rng(0).random(len(roads)) < 0.3
    layers = {
        "Trained on all roads": roads,
        "30% deleted, the rest shifted 4 m": roads[~deleted].translate(2.4, 3.2),
    }

    print("| Model | F1 / APLS on `dubai-test` | Recall of the deleted roads |\n|---|---|---|")

    def report(label: str, model: str | Path) -> None:
        recall = tiledroads.score(tiledroads.extract(scenes, model=model), roads[deleted])
        tested = measure("dubai-test", model=model)
        print(f"| {label} | {tested} | {recall.completeness:.3f} |", flush=True)

    report("Built without Dubai", arguments.model)
    with tempfile.TemporaryDirectory() as folder:
        for index, (label, layer) in enumerate(layers.items()):
            tuned = Path(folder, f"{index}.onnx")
            tiledroads.train(scenes, layer, tuned, model=arguments.model, minutes=arguments.minutes)
            report(label, tuned)


if __name__ == "__main__":
    main()
