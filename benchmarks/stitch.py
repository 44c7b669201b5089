"""The stitch and the writer, on the tile graphs of a generated country.

python benchmarks/stitch.py OUT.gpkg [--edges 10000000]

Its roads are a wavy lattice, with an active node every 11 m and a gap in one edge of fifty.
"""

import argparse
import resource
import time

import numpy as np
import shapely
from pyproj import CRS

from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.layers import VectorLayer
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.stitch.finish import join_tiles
from tiledroads.jobs.roads.tiles.nodes import CANDIDATE, NODE, TileGraph

STEP, LINKS = 11, 6
REGION = 96 * STEP * LINKS


def region_graph(region: Box, extent: Box) -> TileGraph:
    """Nodes are numbered by their (row, column) in steps, so that regions agree on them."""
    rows, columns = (np.arange(region[i] // STEP, region[i + 2] // STEP) for i in (0, 1))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--edges", type=int, default=10_000_000)
    arguments = parser.parse_args()
    side = (int(np.sqrt(arguments.edges / 2)) + 2) * STEP * LINKS
    extent, crs = Box(0, 0, side, side).moved(REGION, REGION), CRS(32633)
    regions = list(extent.split(REGION))
    mosaic = Mosaic(Grid.with_corner(crs, (440_000, 5_500_000)), (), (extent,), crs)

    def graphs_in(box: Box) -> list[TileGraph]:
        parts = ((region & box.snapped(STEP * LINKS)) for region in regions)
        return [region_graph(part, extent) for part in parts if part.area]

    start = time.perf_counter()
    layers, totals = join_tiles(graphs_in, regions, shapely.box(*extent), mosaic, RoadOptions())
    stitched = time.perf_counter()
    layers["coverage"] = VectorLayer.of("Polygon", crs, [])
    RoadNetwork(layers, totals, {}).to_file(arguments.output, overwrite=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(totals)
    print(f"Generating and stitching {stitched - start:.0f} s, ", end="")
    print(f"writing {time.perf_counter() - stitched:.0f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
