"""How well `compare` finds roads that were deleted from a shifted map, and what it costs.

python benchmarks/compare.py [SET]            the tables of docs/compare.md; default mass-large
python benchmarks/compare.py --edges 1000000  time and memory, on a generated street grid
python benchmarks/compare.py mass-collar --fit  the weights of the likelihood, on a training set
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from data import require_data
from scipy.optimize import minimize
from timing import cost_of

import tiledroads
from tiledroads.assess.measured import linestrings
from tiledroads.jobs.compare.ranking import evidence

DELETED, SHIFT_M, BUFFER_M, DRAWS = 0.1, 8.0, 5.0, 5
KEPT = 0.9
"""The share of the right length that the fitted likelihood is to merge."""


def outdated(truth: gpd.GeoDataFrame, seed: int) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """A shifted map that lacks some lines, and those lines."""
    rng = np.random.default_rng(seed)
    is_deleted = rng.permutation(len(truth)) < round(DELETED * len(truth))
    shift = SHIFT_M * np.exp(2j * np.pi * rng.random())
    kept = truth[~is_deleted]
    return kept.set_geometry(kept.translate(shift.real, shift.imag)), truth[is_deleted]


def metres_near(lines: gpd.GeoDataFrame, others: gpd.GeoDataFrame) -> pd.Series:
    return lines.intersection(others.buffer(BUFFER_M).union_all()).length


def trials(
    name: str, scenes: int | None, saved: Path | None, *, with_truth: bool
) -> Iterator[tuple[str, Any, Any]]:
    """What NEW was, the comparison, and the deleted lines, for each scene and draw."""
    for scene in sorted((require_data() / "roads" / name).glob("*.tif"))[:scenes]:
        truth = gpd.read_file(scene.with_suffix(".truth.geojson"))
        extracted = saved / f"{scene.stem}.gpkg" if saved else tiledroads.extract(scene)
        if len(truth) < 1 / DELETED or (saved and not extracted.exists()):
            continue
        truth = truth.to_crs(truth.estimate_utm_crs())
        for source, new in [("The truth", truth)] * with_truth + [("Extracted", extracted)]:
            for seed in range(DRAWS):
                existing, deleted = outdated(truth, seed)
                yield source, tiledroads.compare(new, existing), deleted


def accuracy(runs: Iterator[tuple[str, Any, Any]]) -> None:
    rows = []
    for source, result, deleted in runs:
        new = result.changes.query("status == 'new'")
        for kind, found in (("All `new`", new), ("Merged", new[new["merged"].astype(bool)])):
            held, right = metres_near(deleted, found).sum(), metres_near(found, deleted).sum()
            rows.append((source, kind, held, deleted.length.sum(), right, found.length.sum()))
    print("| NEW | Roads | Deleted length that they hold | Their length that is right |")
    print("|---|---|---|---|")
    sums = pd.DataFrame(rows).groupby([0, 1], sort=False).sum()
    for (source, kind), (held, deleted, right, found) in sums.iterrows():
        print(f"| {source} | {kind} | {held / deleted:.1%} | {right / found:.1%} |")


def fit(runs: Iterator[tuple[str, Any, Any]]) -> None:
    """Print `_WEIGHTS` of ranking.py: a logistic regression in which each metre counts."""
    signs, metres, right = [], [], []
    for _, result, deleted in runs:
        found = result.outcome
        signs.append(evidence(found.new, found.changes, found.candidates))
        lines = linestrings(*found.new.as_given.cut(found.candidates.added.ranges))
        lines = gpd.GeoSeries(lines, crs=found.new.crs).to_crs(deleted.crs)
        metres.append(lines.length)
        right.append(metres_near(lines, deleted))
    signs, metres, right = map(np.concatenate, (signs, metres, right))

    def loss(weights: np.ndarray) -> float:
        logit = signs @ weights
        wrongness = metres @ np.logaddexp(0, logit) - right @ logit
        return wrongness / metres.sum() + 1e-3 * weights[1:] @ weights[1:]

    weights = minimize(loss, np.zeros(signs.shape[1])).x
    # The truth lacks many real drives and lanes, so the plain fit would merge too little.
    order = np.argsort(-signs @ weights)
    weights[0] -= signs[order[right[order].cumsum().searchsorted(KEPT * right.sum())]] @ weights
    print(weights.round(2).tolist())


def street_grid(edges: int) -> gpd.GeoDataFrame:
    """Crooked blocks of about 100 m, with five vertices to an edge."""
    rng, side = np.random.default_rng(0), int(np.ceil(np.sqrt(edges / 2))) + 1
    nodes = np.dstack(np.mgrid[:side, :side]) * 100 + rng.normal(0, 12, (side, side, 2))
    start = np.vstack([nodes[:-1].reshape(-1, 2), nodes[:, :-1].reshape(-1, 2)])[:edges]
    end = np.vstack([nodes[1:].reshape(-1, 2), nodes[:, 1:].reshape(-1, 2)])[:edges]
    points = np.linspace(start, end, 5, axis=1) + np.array([450_000, 5_000_000])
    points[:, 1:-1] += rng.normal(0, 2, (edges, 3, 2))
    columns = {"name": [f"Street {n}" for n in range(edges)], "confidence": rng.random(edges)}
    return gpd.GeoDataFrame(columns, geometry=shapely.linestrings(points), crs=32633)


def cost(edges: int) -> None:
    """Print the time and memory for a tenth of this many edges, and for all of them."""
    print("| Edges in NEW | Edges in EXISTING | Road in NEW | Time | Memory |")
    print("|---|---|---|---|---|")
    for size in (edges // 10, edges):
        with tempfile.TemporaryDirectory() as folder:
            new, old, output = (Path(folder, f"{name}.gpkg") for name in ("new", "old", "out"))
            grid = street_grid(round(size / (1 - DELETED)))
            grid.to_file(new, SPATIAL_INDEX="NO")
            outdated(grid, 0)[0].to_crs(4326).to_file(old, SPATIAL_INDEX="NO")
            count, kilometres = len(grid), grid.length.sum() / 1000
            del grid
            used = cost_of(sys.executable, "-m", "tiledroads", "compare", new, old, "-o", output)
        print(
            f"| {count:,} | {size:,} | {kilometres:,.0f} km "
            f"| {used.seconds:.0f} s | {used.gigabytes:.2f} GB |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="mass-large")
    parser.add_argument("--scenes", type=int, help="Use only the first few.")
    parser.add_argument("--edges", type=int)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--extracted", type=Path, help="A folder with NAME.gpkg for each scene.")
    arguments = parser.parse_args()
    if arguments.edges:
        cost(arguments.edges)
    else:
        runs = trials(
            arguments.set, arguments.scenes, arguments.extracted, with_truth=not arguments.fit
        )
        fit(runs) if arguments.fit else accuracy(runs)
