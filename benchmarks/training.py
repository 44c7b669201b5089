"""What hints and `tiledroads train` gain in a region that the models have never seen.

python benchmarks/training.py [fast best hints teacher roads spoilt] [--minutes 5] [--workers N]

Every other scene of the set is trained on, and the rest are scored. The models are then deleted.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import measure, scenes_of, truth_of

import tiledroads

ROWS = {
    "fast": "`fast`",
    "best": "`best`",
    "hints": "`fast` with 12 hints in each scene",
    "teacher": "`train` with no `--roads`",
    "roads": "`train` on the true roads",
    "spoilt": "The same, with 30% deleted and the rest shifted 4 m",
}


def clicks(scene: Path, _: Path) -> dict[str, Any]:
    """Twelve points on roads, picked by length."""
    if (roads := truth_of(scene)).empty:
        return {}
    roads = roads.to_crs(roads.estimate_utm_crs())
    picked = roads.sample(12, replace=True, weights=roads.length, random_state=0)
    return {"hints": picked.interpolate(np.random.default_rng(0).random(12), normalized=True)}


def spoil(scenes: list[Path], folder: Path) -> Path:
    """Write each scene's roads to `folder` as an incomplete and misplaced layer."""
    rng = np.random.default_rng(0)
    for scene in scenes:
        roads = truth_of(scene)
        roads = roads.to_crs(roads.estimate_utm_crs())[rng.random(len(roads)) >= 0.3]
        roads.translate(2.4, 3.2).to_file(folder / f"{scene.stem}.geojson")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--set", default="deepglobe-test")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    seen, scored = scenes_of(arguments.set)[::2], scenes_of(arguments.set)[1::2]
    print(f"| | F1 / APLS on half of `{arguments.set}` |\n|---|---|")
    for row in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            options: dict[str, Any] = {"quality": "best"} if row == "best" else {}
            if row in ("teacher", "roads", "spoilt"):
                roads = {"teacher": None, "roads": seen[0].parent}.get(row)
                roads = spoil(seen, Path(scratch)) if row == "spoilt" else roads
                options["model"] = Path(scratch, "tuned.onnx")
                effort = {"minutes": arguments.minutes, "workers": arguments.workers}
                tiledroads.train(seen, roads, options["model"], **effort)
            scores = measure(scored, clicks if row == "hints" else None, **options)
        print(f"| {ROWS[row]} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
