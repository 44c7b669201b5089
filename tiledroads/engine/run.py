"""Running a job's tasks, region by region, on threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Semaphore
from typing import Any, Protocol, TypeVar

import cv2
import dask
from dask import local, threaded
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from tiledroads.engine.layers import ALIGN, Region, Task
from tiledroads.geo.rasters.mosaic import Mosaic, bounded_cache
from tiledroads.kernels.arrays import round_up

REGION_SIDE = 6144
"""The halo adds about half to what is read for a region this large, and more for a smaller."""
MAX_TILES_ACROSS = 4
_MOST_STREAMED = 8
"""Such tasks hold the GIL for part of their time, so more threads would only take more memory."""

TileWork = Callable[[Region], list[Task]]
"""Makes one task for each tile of a region. It is sent to the workers, so it holds plain data."""
Finish = Callable[[Region, list[Any]], Any]
"""Takes the results of a region's tiles, on the worker that made them."""
Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine(Protocol):
    """Where tasks run: on `Threads` in this process, or on a `Cluster`."""

    @property
    def is_cluster(self) -> bool:
        """Whether its tasks run in other processes."""

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item, in their order. On a cluster, all three must pickle."""

    def stream(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int
    ) -> Iterator[tuple[int, Result]]:
        """Each of `count` items' place and result, as they finish.

        Only a few items are taken at a time, so they and the results may be large.
        """

    def run(
        self, work: TileWork, regions: Iterable[Region], finish: Finish | None = None
    ) -> Iterator[tuple[Region, Any]]:
        """Each region as it finishes, with its tiles' results or what `finish` made of them."""


def plan_regions(mosaic: Mosaic, tile_size: int, side: int = REGION_SIDE) -> list[Region]:
    """Cut the imagery into regions of up to `side` pixels, leaving out those with no source."""
    tile_size = round_up(tile_size, ALIGN)
    across = min(max(side // tile_size, 1), MAX_TILES_ACROSS)
    squares = mosaic.cover(across * tile_size, ALIGN)
    return [Region(mosaic.shrunk(square).snapped(ALIGN), tile_size) for square in squares]


def compute(work: TileWork, region: Region, pool: Executor | None = None) -> list[Any]:
    """Run the tasks of one region, on a pool or on this thread, and return each tile's result."""
    # Asked for a scheduler by its name, Dask would import `distributed`.
    how = {"scheduler": threaded.get, "pool": pool} if pool else {"scheduler": local.get_sync}
    return list(dask.compute(*work(region), optimize_graph=False, **how))  # type: ignore[attr-defined, no-untyped-call]


def finished(
    work: TileWork,
    region: Region,
    pool: Executor | None = None,
    finish: Finish | None = None,
    turn: Semaphore | None = None,
) -> Any:
    """The results of a region's tiles, passed through `finish` if there is one.

    The region is read at once. Its tiles wait for `turn`, if one is given.
    """
    tasks = work(region)
    with turn or nullcontext():
        results = compute(lambda _: tasks, region, pool)
    return finish(region, results) if finish else results


def as_finished(
    submit: Callable[[Item], "Future[Result]"], items: Iterable[Item], room: Callable[[int], int]
) -> Iterator[tuple[int, Result]]:
    """Submit the items, and yield the place of each with its result as it finishes.

    No more than `room(finished)` are in flight, so that memory does not grow with the job.
    """
    waiting, finished = enumerate(items), 0
    flying: dict[Future[Result], int] = {}
    done: SimpleQueue[Future[Result]] = SimpleQueue()
    try:
        while True:
            for place, item in islice(waiting, max(room(finished) - len(flying), 0)):
                flying[future := submit(item)] = place
                future.add_done_callback(done.put)
            if not flying:
                return
            try:
                ready = [done.get(timeout=2)]  # Workers may have joined, which makes room.
            except Empty:
                continue
            ready += [done.get() for _ in range(done.qsize())]
            finished += len(ready)
            for future in sorted(ready, key=lambda future: future.exception() is not None):
                yield flying.pop(future), future.result()
    finally:
        for future in flying:
            future.cancel()


@dataclass(frozen=True)
class Threads:
    """An `Engine` on a pool of threads in this process."""

    pool: Executor
    workers: int
    is_cluster = False

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self.pool.map(function, items))

    def stream(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int
    ) -> Iterator[tuple[int, Result]]:
        room = min(self.workers, _MOST_STREAMED)
        return as_finished(lambda item: self.pool.submit(function, item), items, lambda _: room)

    def run(
        self, work: TileWork, regions: Iterable[Region], finish: Finish | None = None
    ) -> Iterator[tuple[Region, Any]]:
        """A few regions share the pool: enough to keep it busy while the next is being read."""
        room, regions = regions_in_flight(self.workers), list(regions)
        drivers = ThreadPoolExecutor(room)
        # If all shared the pool, each would hold its half-finished layers at the same time.
        turn = Semaphore(max(room - 1, 1))

        def submit(region: Region) -> Future[Any]:
            return drivers.submit(finished, work, region, self.pool, finish, turn)

        try:
            for place, results in as_finished(submit, regions, lambda _: room):
                yield regions[place], results
        finally:
            drivers.shutdown(wait=False)


THIS_THREAD = Threads(local.synchronous_executor, 1)
"""Its `each` starts no thread."""


def regions_in_flight(workers: int) -> int:
    """How many regions are held in memory at once, to keep this many threads busy."""
    return 1 if workers == 1 else 2 + workers // 6


def thread_count(workers: int | None) -> int:
    """The number asked for, or else one for each core that this process may use."""
    return workers or int(CPU_COUNT)


@contextmanager
def embedded(workers: int | None) -> Iterator[Threads]:
    """An engine in this process. It opens no port, and each kernel keeps to one thread."""
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(thread_count(workers))
    with bounded_cache(), threadpool_limits(1, "blas"):
        try:
            yield Threads(pool, thread_count(workers))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            raise
        else:
            pool.shutdown()
        finally:
            cv2.setNumThreads(opencv_threads)
