"""Large areas, clusters, slow and failing servers, and kills.

python benchmarks/scale.py SCRATCH_FOLDER [CHECK...] [--side PX] [--regions N]

central  The client's and the scheduler's CPU and memory beside the workers', on 50,000 px
workers  Two workers against one, on 24,000 px
country  A replay of 13,000 regions through a real scheduler; it needs 15 GB in the folder
area     Time and memory on one machine, on 50,000 px; it keeps a scene of 8 GB in the folder
http     A slow server, and one that fails
files    One file against 400
kills    SIGKILL at random moments, and a rerun
"""

import argparse
import inspect
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch
from xml.sax.saxutils import escape

import numpy as np
import rasterio
from distributed import Client
from imagery import big_scene, crop, pieces
from runs import Run
from timing import cost_of, median_cost

import tiledroads

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from scenes import assert_same
from servers import dask_cluster, process, range_server

SIDE = 12_000


def extract_command(source: Any, output: Path, **options: Any) -> list[object]:
    return Run("extract", [source], options, output).shell


def area(folder: Path, side: int = 50_000) -> None:
    output = folder / "roads.gpkg"
    large_scene = big_scene(folder, side)
    small = median_cost(*extract_command(big_scene(folder, SIDE), output))
    large = cost_of(*extract_command(large_scene, output))
    per_pixel = large.seconds / side**2 / (small.seconds / SIDE**2)
    print(f"{side:,} px: {large.seconds:.0f} s, {per_pixel:.2f}x the time per pixel of 12,000 px")
    print(f"  peak {large.gigabytes:.2f} GB, {large.gigabytes / small.gigabytes:.2f}x")


def central(folder: Path, side: int = 50_000) -> None:
    """The client is the command line, in a new process for each run."""

    def run(scene: Path) -> tuple[np.ndarray, str]:
        """CPU seconds of the client, the scheduler and the workers, and the first two's memory."""
        command = extract_command(
            scene, folder / "roads.parquet", scheduler=client.scheduler.address
        )
        before = _cpu_seconds(client)
        _, status, usage = os.wait4(subprocess.Popen(list(map(str, command))).pid, 0)
        assert status == 0, "the command failed"
        seconds = [usage.ru_utime + usage.ru_stime, *(_cpu_seconds(client) - before)]
        peaks = usage.ru_maxrss * 1024 / 1e9, client.run_on_scheduler(_peak_gigabytes)
        return np.array(seconds), "client {:.2f} GB, scheduler {:.2f} GB".format(*peaks)

    with _cluster(folder, 2) as (client, _):
        start_up, _ = run(crop())
        client.run(_import_the_job)
        for size in SIDE, side:
            (own, scheduler, theirs), peaks = run(_repeated(folder, size))
            print(
                f"{size:,} px: CPU of the client {own:.1f} s, scheduler {scheduler:.1f} s, ", end=""
            )
            print(f"workers {theirs:.0f} s: {(own + scheduler) / theirs:.1%}. Peaks: {peaks}")
    share = (own - start_up[0] + scheduler) / theirs
    print(f"  {share:.1%} without the {start_up[0]:.1f} s that the client takes for 400 px")


def workers(folder: Path, side: int = 24_000) -> None:
    def run() -> np.ndarray:
        """Seconds in all, and seconds of mapping."""
        client.run(_import_the_job)
        start, marks = time.perf_counter(), []
        tiledroads.extract(
            scene, client=client, progress=lambda *_: marks.append(time.perf_counter())
        )
        return np.array([time.perf_counter() - start, marks[-1] - marks[0]])

    scene = _repeated(folder, side)
    with _cluster(folder, 1) as (client, add_worker):
        tiledroads.extract(crop(), client=client)
        one = run()
        add_worker()
        client.wait_for_workers(2)
        whole, mapping = one / run()
    print(f"{side:,} px: two workers are {whole:.2f}x as fast as one, which takes {one[0]:.0f} s")
    print(f"  the mapping alone: {mapping:.2f}x")


def country(folder: Path, regions: int = 13_000) -> None:
    """The client is this process. Two workers claim 500 threads each, and use one."""
    import generated

    from tiledroads.geo.box import Box
    from tiledroads.jobs.commands import outputs_only
    from tiledroads.jobs.driver import run_job
    from tiledroads.jobs.roads import join
    from tiledroads.jobs.roads.options import ExtractOptions

    def mark() -> np.ndarray:
        return np.array([time.process_time(), client.run_on_scheduler(time.process_time)])

    class Replay(generated.GeneratedJob):
        def fit(self, run: Any) -> Any:
            marks.append(mark())
            return partial(generated.nothing, self.mosaic)  # As real work, it carries the sources.

        def join(self, run: Any) -> Any:
            marks.append(mark())
            roads = super().join(run)
            marks.append(mark())
            return roads

    side, output = int(np.ceil(regions**0.5)) * generated.REGION_SIDE, folder / "country.parquet"
    shutil.rmtree(f"{output}.work", ignore_errors=True)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # The workers import `generated` too.
    with (
        _cluster(folder, 2, threads=500) as (client, _),
        patch.object(join, "Joiner", generated.ReplayedJoiner),
        outputs_only(),
    ):
        client.run(_import_the_job)
        client.run(lambda dask_worker: dask_worker.executors.update(default=ThreadPoolExecutor(1)))
        given = {"evidence": "mask", "client": client, "overwrite": True}
        options = ExtractOptions(generated.placeholder(folder), output, **given)
        job, marks = Replay(options, Box(0, 0, side, side), None), [mark()]
        totals = run_job(job).totals
        marks.append(mark())
        peaks = _peak_gigabytes(), client.run_on_scheduler(_peak_gigabytes)
    print(f"{len(job.regions):,} regions, {totals['observed_km2']:,.0f} km2, ", end="")
    print(f"{totals['edges']:,} edges, {output.stat().st_size / 1e9:.1f} GB of GeoParquet")
    output.unlink()
    print("| Stage | Client, CPU s | Scheduler, CPU s |\n|---|---|---|")
    stages = dict(zip(("Plan", "Map", "Join", "Write"), np.diff(marks, axis=0), strict=True))
    for stage, (own, scheduler) in (stages | {"In all": marks[-1] - marks[0]}).items():
        print(f"| {stage} | {own:.1f} | {scheduler:.1f} |")
    print("| Peak memory | {:.2f} GB | {:.2f} GB |".format(*peaks))


def http(folder: Path) -> None:
    scene, output = big_scene(folder, SIDE), folder / "roads.gpkg"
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
    assert_same(*(tiledroads.extract(make(folder, SIDE)) for make in (big_scene, pieces)))
    print("One file and 400: the same network")


def kills(folder: Path) -> None:
    scene, work, dice = big_scene(folder, SIDE), folder / "work", random.Random(0)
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


@contextmanager
def _cluster(folder: Path, count: int, threads: int = 1) -> Iterator[tuple[Client, Any]]:
    """A client of new processes on this machine, and a function that adds a worker."""
    shutil.rmtree(folder / "cluster", ignore_errors=True)
    with (
        dask_cluster(folder / "cluster", count, threads) as (address, add_worker, _),
        Client(address) as client,
    ):
        client.wait_for_workers(count)
        yield client, add_worker


def _import_the_job() -> None:
    from tiledroads.jobs.roads import join, pipeline  # noqa: F401


def _cpu_seconds(client: Client) -> np.ndarray:
    """Of the scheduler, and of all workers."""
    workers = sum(client.run(time.process_time).values())
    return np.array([client.run_on_scheduler(time.process_time), workers])


def _peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _repeated(folder: Path, side: int) -> Path:
    """A VRT that repeats the 12,000 px scene. It costs as much to decode as a file of its size."""
    if side <= SIDE:
        return big_scene(folder, side)
    with rasterio.open(scene := big_scene(folder, SIDE)) as dataset:
        place = f"<SRS>{dataset.crs}</SRS><GeoTransform>{str(dataset.get_transform())[1:-1]}"
    size, starts = f'xSize="{SIDE}" ySize="{SIDE}"', range(0, side, SIDE)
    text = f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{place}</GeoTransform>'
    for band in 1, 2, 3:
        copies = (
            f"<SimpleSource><SourceFilename>{escape(str(scene))}</SourceFilename>"
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{left}" yOff="{top}" {size}/></SimpleSource>'
            for top in starts
            for left in starts
        )
        text += f'<VRTRasterBand dataType="Byte" band="{band}">{"".join(copies)}</VRTRasterBand>'
    (path := folder / f"repeated-{side}.vrt").write_text(f"{text}</VRTDataset>")
    return path


def main() -> None:
    everything = central, workers, country, area, http, files, kills
    checks = {check.__name__: check for check in everything}
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checks", nargs="*", default=list(checks))
    parser.add_argument("--side", type=int, help="of the scene for central, workers and area")
    parser.add_argument("--regions", type=int, help="of the country")
    given = vars(parser.parse_args())
    (folder := given.pop("folder").absolute()).mkdir(parents=True, exist_ok=True)
    for check in (checks[name] for name in given.pop("checks")):
        takes = inspect.signature(check).parameters
        check(folder, **{name: value for name, value in given.items() if value and name in takes})


if __name__ == "__main__":
    main()
