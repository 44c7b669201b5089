"""How well `compare` finds roads that were deleted from a shifted map, and what it costs.

python benchmarks/compare.py [SET]            the tables of docs/compare.md; default mass-large
python benchmarks/compare.py --edges 1000000  time and memory, on a generated street grid
"""

import argparse
import sys
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from data import require_data
from timing import cost_of

import tiledroads

DELETED, SHIFT_M, BUFFER_M, DRAWS = 0.1, 8.0, 5.0, 5


def outdated(truth: gpd.GeoDataFrame, seed: int) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """A shifted map that lacks some lines, and those lines."""
    rng = np.random.default_rng(seed)
    is_deleted = rng.permutation(len(truth)) < round(DELETED * len(truth))
    shift = SHIFT_M * np.exp(2j * np.pi * rng.random())
    kept = truth[~is_deleted]
    return kept.set_geometry(kept.translate(shift.real, shift.imag)), truth[is_deleted]


def metres_near(lines: gpd.GeoDataFrame, others: gpd.GeoDataFrame) -> pd.Series:
    return lines.intersection(others.buffer(BUFFER_M).union_all()).length


def accuracy(name: str, scenes: int | None) -> None:
    stretches, recall = [], []
    for scene in sorted((require_data() / "roads" / name).glob("*.tif"))[:scenes]:
        truth = gpd.read_file(scene.with_suffix(".truth.geojson"))
        truth = truth.to_crs(truth.estimate_utm_crs())
        for source, new in (("The truth", truth), ("Extracted", tiledroads.extract(scene))):
            for seed in range(DRAWS):
                existing, deleted = outdated(truth, seed)
                found = tiledroads.compare(new, existing).changes.query("status == 'new'")
                recall.append((source, metres_near(deleted, found).sum(), deleted.length.sum()))
                columns = {
                    "source": source,
                    "quarter": np.ceil(4 * found["rank"] / found["rank"].max()),
                    "metres": found.length,
                    "right": metres_near(found, deleted),
                }
                stretches.append(pd.DataFrame(columns))
    found = pd.concat(stretches)
    shares = pd.DataFrame(recall).groupby(0, sort=False).sum()
    print("| NEW | Deleted length that is `new` | `new` length that is right |\n|---|---|---|")
    for source, (hit, whole) in shares.iterrows():
        own = found[found["source"] == source]
        print(f"| {source} | {hit / whole:.1%} | {own['right'].sum() / own['metres'].sum():.1%} |")
    print("\n| Extracted roads, by rank | Share of `new` length | Right |\n|---|---|---|")
    sums = found[found["source"] == "Extracted"].groupby("quarter")[["metres", "right"]].sum()
    for label, (metres, right) in zip(
        ("First", "Second", "Third", "Last"), sums.values, strict=True
    ):
        print(f"| {label} quarter | {metres / sums['metres'].sum():.0%} | {right / metres:.1%} |")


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
    with tempfile.TemporaryDirectory() as folder:
        new, existing, output = (Path(folder, f"{name}.gpkg") for name in ("new", "old", "out"))
        grid = street_grid(round(edges / (1 - DELETED)))
        grid.to_file(new, SPATIAL_INDEX="NO")
        outdated(grid, 0)[0].to_crs(4326).to_file(existing, SPATIAL_INDEX="NO")
        count, kilometres = len(grid), grid.length.sum() / 1000
        del grid
        used = cost_of(sys.executable, "-m", "tiledroads", "compare", new, existing, "-o", output)
    print(
        "| Edges in NEW | Edges in EXISTING | Road in NEW | Time | Memory |\n|---|---|---|---|---|"
    )
    print(
        f"| {count:,} | {edges:,} | {kilometres:,.0f} km "
        f"| {used.seconds:.0f} s | {used.gigabytes:.1f} GB |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="mass-large")
    parser.add_argument("--scenes", type=int, help="Use only the first few.")
    parser.add_argument("--edges", type=int)
    arguments = parser.parse_args()
    cost(arguments.edges) if arguments.edges else accuracy(arguments.set, arguments.scenes)
