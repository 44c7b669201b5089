"""Large areas, clusters, slow and failing servers, and kills.

python benchmarks/scale.py SCRATCH_FOLDER [area workers http files kills]

`area` keeps a scene of 8 GB in the folder.
"""

import argparse
import random
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import rasterio
from distributed import Client
from imagery import big_scene, pieces
from runs import Run
from timing import cost_of, median_cost

import tiledroads

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from scenes import assert_same
from servers import dask_cluster, process, range_server


def extract_command(source: Any, output: Path, **options: Any) -> list[object]:
    return Run("extract", [source], options, output).shell


def area(folder: Path) -> None:
    output = folder / "roads.gpkg"
    large_scene = big_scene(folder, 50_000)
    small = median_cost(*extract_command(big_scene(folder, 12_000), output))
    large = cost_of(*extract_command(large_scene, output))
    per_pixel = large.seconds / 50**2 / (small.seconds / 12**2)
    print(f"50,000 px: {large.seconds:.0f} s, {per_pixel:.2f}x the time per pixel of 12,000 px")
    print(f"  peak {large.gigabytes:.2f} GB, {large.gigabytes / small.gigabytes:.2f}x")


def workers(folder: Path) -> None:
    def run(client: Client, side: int) -> tuple[float, float, float]:
        """Seconds in all, seconds of mapping, and the scheduler's CPU seconds."""
        scene, marks = big_scene(folder, side), []
        start, busy = time.perf_counter(), client.run_on_scheduler(time.process_time)
        tiledroads.extract(
            scene, client=client, progress=lambda *_: marks.append(time.perf_counter())
        )
        whole = time.perf_counter() - start
        return whole, marks[-1] - marks[0], client.run_on_scheduler(time.process_time) - busy

    shutil.rmtree(folder / "cluster", ignore_errors=True)
    runs = {}
    with dask_cluster(folder / "cluster", 0) as (address, add_worker, _), Client(address) as client:
        for count in (1, 2):
            add_worker()
            client.wait_for_workers(count)
            run(client, 6_000)  # Their imports.
            runs |= {(side, count): run(client, side) for side in (12_000, 24_000)}
    for side in (12_000, 24_000):
        one, two = runs[side, 1], runs[side, 2]
        print(f"{side:,} px: two workers are {one[0] / two[0]:.2f}x as fast as one", end="; ")
        print(
            f"mapping {one[1] / two[1]:.2f}x, {one[1]:.1f} s on one; scheduler CPU {two[2]:.2f} s"
        )


def http(folder: Path) -> None:
    scene, output = big_scene(folder, 12_000), folder / "roads.gpkg"
    with range_server(folder) as server:
        url, ratios = f"{server.url}/{scene.name}", []
        for _ in range(3):
            local = cost_of(*extract_command(scene, output))
            server.set(delay=0.05)
            ratios.append(cost_of(*extract_command(url, output)).seconds / local.seconds)
        fetched = sum(request["bytes"] for request in server.set(failing=0.2))
        with rasterio.open(scene) as dataset:
            level = sum(dataset.block_size(1, *at) for at, _ in dataset.block_windows(1))
        print(f"50 ms a request: {statistics.median(ratios):.2f}x the local time")
        print(f"  {fetched / level:.2f}x the bytes of the level read")
        assert_same(tiledroads.extract(scene), tiledroads.extract(url))
        log = server.set()
        failed = sum(bool(request.get("fault")) for request in log)
        print(f"{failed} of {len(log)} requests failed: the same network")


def files(folder: Path) -> None:
    assert_same(*(tiledroads.extract(make(folder, 12_000)) for make in (big_scene, pieces)))
    print("One file and 400: the same network")


def kills(folder: Path) -> None:
    scene, work, dice = big_scene(folder, 12_000), folder / "work", random.Random(0)
    shutil.rmtree(work, ignore_errors=True)
    command = extract_command(scene, folder / "killed.gpkg", work_dir=work, tile_size=256)
    written: dict[Path, int] = {}
    for _ in range(20):
        with process(*command):
            time.sleep(dice.uniform(0.3, 3.5))
        now = {path: path.stat().st_mtime_ns for path in work.glob("*/region-*.npz")}
        assert written.items() <= now.items(), "a finished region was redone"
        written = now
    resumed = tiledroads.extract(scene, work_dir=work, tile_size=256)
    assert_same(tiledroads.extract(scene), resumed)
    print(f"20 kills, with {len(written)} regions kept and none redone: the same network")


def main() -> None:
    checks = {check.__name__: check for check in (area, workers, http, files, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checks", nargs="*", default=list(checks))
    arguments = parser.parse_args()
    for name in arguments.checks:
        checks[name](arguments.folder.absolute())


if __name__ == "__main__":
    main()
