"""The stitch and the writer, on the tile graphs of a generated country.

python benchmarks/stitch.py OUT.parquet [--edges 10000000]

Its roads are a wavy lattice, with an active node every 11 m and a gap in one edge of fifty.
"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from generated import GeneratedJob, placeholder

from tiledroads.engine.layers import Region
from tiledroads.geo.box import Box
from tiledroads.jobs.commands import outputs_only
from tiledroads.jobs.driver import run_job
from tiledroads.jobs.records import coverage_record
from tiledroads.jobs.roads.options import ExtractOptions
from tiledroads.jobs.roads.tiles.nodes import CANDIDATE, NODE, TileGraph

STEP, LINKS = 11, 6


def region_graph(region: Box, extent: Box) -> TileGraph:
    """Nodes are numbered by their (row, column) in steps, so that regions agree on them."""
    rows, columns = (np.arange(-(-region[i] // STEP), -(-region[i + 2] // STEP)) for i in (0, 1))
    on_road = (rows[:, None] % LINKS == 0) | (columns % LINKS == 0)
    steps = np.argwhere(on_road) + np.array([rows[0], columns[0]])

    def exists(at: np.ndarray) -> np.ndarray:
        in_gap = (at.sum(axis=1) % LINKS == 3) & ((at // LINKS) @ [7, 13] % 50 == 0)
        return ~in_gap & (at * STEP < extent[2:]).all(axis=1)

    def place(at: np.ndarray) -> np.ndarray:
        return at * STEP + 1.5 * np.sin(at[:, ::-1] * (np.pi / LINKS)) * (at % LINKS == 0)

    steps = steps[exists(steps)]
    nodes = np.zeros(len(steps), NODE)
    nodes["id"], nodes["position"] = steps @ [1 << 32, 1], place(steps)
    nodes["evidence"], nodes["width"], nodes["radius"], nodes["clearance"] = 0.9, 7, 3, 60
    parts = []
    for axis in (0, 1):
        tail = steps[steps[:, 1 - axis] % LINKS == 0]
        head = tail + np.eye(2, dtype=int)[axis]
        tail, head = tail[exists(head)], head[exists(head)]
        parts.append(links := np.zeros(len(tail), CANDIDATE))
        links["ids"] = np.stack([tail, head], axis=1) @ [1 << 32, 1]
        links["weight"] = 64 * ((place(tail) - place(head)) ** 2).sum(axis=1)
    return TileGraph(nodes, np.concatenate(parts))


def generate(extent: Box, region: Region) -> list[Any]:
    """In place of a region's tasks."""
    graph, core = region_graph(region.core, extent), region.core & extent
    seen = coverage_record(core, np.ones((4, 4), np.uint8)) | {"observed": np.array([core.area])}
    return [{"nodes": graph.nodes, "candidates": graph.candidates, **seen}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--edges", type=int, default=10_000_000)
    arguments = parser.parse_args()
    side = (int(np.sqrt(arguments.edges / 2)) + 2) * STEP * LINKS
    extent, marks = Box(0, 0, side, side).moved(512, 512), []
    with tempfile.TemporaryDirectory() as folder, outputs_only():
        options = ExtractOptions(
            placeholder(Path(folder)),
            arguments.output,
            evidence="mask",
            overwrite=True,
            progress=lambda *_: marks.append(time.perf_counter()),
        )
        roads = run_job(GeneratedJob(options, extent, partial(generate, extent)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(roads.summary())
    print(f"Stitching and writing {time.perf_counter() - marks[-1]:.0f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
