"""What hints and `tiledroads train` gain in a region that the model has never seen.

python benchmarks/training.py MODEL_BUILT_WITHOUT_DUBAI.onnx [--minutes 5]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from accuracy import measure, truth_of
from data import require_data

import tiledroads


def clicks(scene: Path, _: Path) -> dict[str, object]:
    """Twelve points on roads, picked by length."""
    roads = truth_of(scene).to_crs(32640)
    if roads.empty:
        return {}
    picked = roads.sample(12, replace=True, weights=roads.length, random_state=0)
    return {"hints": picked.interpolate(np.random.default_rng(0).random(12), normalized=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--minutes", type=float, default=5)
    arguments = parser.parse_args()
    scenes = require_data() / "roads/dubai-train"
    scratch = tempfile.TemporaryDirectory()
    spoilt, rng, deleted = Path(scratch.name), np.random.default_rng(0), {}
    for scene in sorted(scenes.glob("*.tif")):
        roads = truth_of(scene).to_crs(32640)
        gone = rng.random(len(roads)) < 0.3
        deleted[scene] = roads[gone]
        roads[~gone].translate(2.4, 3.2).to_file(spoilt / f"{scene.stem}.geojson")
    layers = {"Trained on all roads": scenes, "30% deleted, the rest shifted 4 m": spoilt}

    print("| Model | F1 / APLS on `dubai-test` | Recall of the deleted roads |\n|---|---|---|")

    def report(label: str, model: str | Path) -> None:
        scores = [
            tiledroads.score(tiledroads.extract(s, model=model), d) for s, d in deleted.items()
        ]
        recall = np.average([s.completeness for s in scores], weights=[s.truth_km for s in scores])
        tested = measure("dubai-test", model=model)
        print(f"| {label} | {tested} | {recall:.3f} |", flush=True)

    report("Built without Dubai", arguments.model)
    hinted = measure("dubai-test", clicks, model=arguments.model)
    print(f"| With 12 hints in each scene | {hinted} | |")
    with scratch as folder:
        for index, (label, layer) in enumerate(layers.items()):
            tuned = Path(folder, f"{index}.onnx")
            tiledroads.train(scenes, layer, tuned, model=arguments.model, minutes=arguments.minutes)
            report(label, tuned)


if __name__ == "__main__":
    main()
