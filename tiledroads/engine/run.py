"""Running a job's tasks, region by region, on threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import cv2
import dask
from dask.system import CPU_COUNT

from tiledroads.engine.layers import ALIGN, Region, Task
from tiledroads.geo.mosaic import Mosaic, bounded_cache
from tiledroads.kernels.arrays import round_up

REGION_SIDE = 4096
MAX_TILES_ACROSS = 4

Progress = Callable[[int, int], None]
"""Told how many tiles are done, and how many there are."""
Item = TypeVar("Item")
Result = TypeVar("Result")


def plan_regions(mosaic: Mosaic, tile_size: int) -> list[Region]:
    tile_size = round_up(tile_size, ALIGN)
    across = min(max(REGION_SIDE // tile_size, 1), MAX_TILES_ACROSS)
    return [Region(core, tile_size) for core in mosaic.cover(across * tile_size, ALIGN)]


@dataclass(frozen=True)
class Engine:
    pool: ThreadPoolExecutor
    workers: int

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self.pool.map(function, items))

    def run(
        self,
        tasks_of: Callable[[Region], list[Task]],
        regions: list[Region],
        progress: Progress | None = None,
    ) -> list[Any]:
        """The results of all the regions' tasks.

        A few regions are in flight and share the pool: enough to keep it busy while one is
        being read, and no more, so that memory follows the workers and not the area.
        """

        def compute(region: Region) -> Any:
            return dask.compute(  # type: ignore[attr-defined, no-untyped-call]
                *tasks_of(region), scheduler="threads", pool=self.pool, optimize_graph=False
            )

        total = sum(len(region.tiles) for region in regions)
        report = progress or (lambda done, total: None)
        results: list[Any] = []
        report(0, total)
        drivers = ThreadPoolExecutor(self.workers // 2 + 1)
        try:
            for finished in drivers.map(compute, regions):
                results += finished
                report(len(results), total)
        finally:
            drivers.shutdown(wait=False, cancel_futures=True)
        return results


@contextmanager
def embedded(workers: int | None) -> Iterator[Engine]:
    """An engine in this process. It opens no port, and each kernel keeps to one thread."""
    workers = workers or CPU_COUNT
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(workers)
    with bounded_cache():
        try:
            yield Engine(pool, workers)
        finally:
            pool.shutdown()
            cv2.setNumThreads(opencv_threads)
