"""The engine on a `distributed` cluster. A region is one task there."""

import pickle
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, cast
from uuid import uuid4

import cloudpickle
import cv2
from distributed import WorkerPlugin, get_worker

from tiledroads.engine.layers import Region
from tiledroads.engine.run import Finish, Item, Result, TileWork, as_finished, finished
from tiledroads.errors import InputError
from tiledroads.geo.rasters.mosaic import bounded_cache
from tiledroads.version import VERSION

_COUNT_THREADS_EVERY_S = 2


@dataclass(frozen=True)
class Cluster:
    """An `Engine` whose tasks run on the workers of a Dask client."""

    client: Any
    is_cluster = True

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        items = list(items)
        results = dict(self.stream(function, items, len(items)))
        return [results[index] for index in range(len(results))]

    def run(
        self, work: TileWork, regions: Iterable[Region], finish: Finish | None = None
    ) -> Iterator[tuple[Region, Any]]:
        regions = list(regions)
        for index, results in self.stream(
            partial(_map_region, work, finish), regions, len(regions)
        ):
            yield regions[index], results

    def stream(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int
    ) -> Iterator[tuple[int, Result]]:
        """A task is named after its item's attribute `task`, or else after the function."""
        if not count:
            return
        plugin = f"{_task_name(function)}-{uuid4().hex}"
        executor = self.client.get_executor(pure=False)

        def submit(item: Item) -> Any:
            task = _Call(_task_name(getattr(item, "task", function)), plugin, VERSION)
            return executor.submit(task, pickle.dumps(item))

        @lru_cache(maxsize=1)
        def threads(period: float) -> int:
            return max(int(sum(self.client.nthreads().values())), 1)

        def room(finished: int) -> int:
            """Towards the end nothing may queue on one worker while another falls idle."""
            now = threads(time.monotonic() // _COUNT_THREADS_EVERY_S)
            return now * (2 if count - finished > 4 * now else 1)

        self.client.register_plugin(_Shipped(cloudpickle.dumps(function)), name=plugin)
        try:
            for place, result in as_finished(submit, items, room):
                yield place, pickle.loads(result)
        finally:
            with suppress(OSError, RuntimeError):  # The scheduler or a worker is gone.
                self.client.unregister_worker_plugin(plugin)


def _map_region(work: TileWork, finish: Finish | None, region: Region) -> Any:
    return finished(work, region, finish=finish)


class _Shipped(WorkerPlugin):
    """Brings a function once to every worker, also to those that join later.

    As the tasks' dependency, it would draw them all to the worker that holds it.
    """

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        """Unpickled within a task, where a failure reaches the user."""
        return cast("Callable[[Any], Any]", pickle.loads(self._pickled))


@dataclass(frozen=True)
class _Call:
    """Calls a shipped function. Items and results are pickled: Dask would unpack named tuples."""

    name: str
    plugin: str
    version: str

    @property
    def __name__(self) -> str:
        """What the dashboard calls the task."""
        return self.name

    def __call__(self, item: bytes) -> bytes:
        if self.version != VERSION:  # On a worker that joined after the start.
            raise InputError(
                f"A worker has tiledroads {VERSION}. Install {self.version} on every worker."
            )
        cv2.setNumThreads(1)
        shipped = cast("_Shipped", get_worker().plugins[self.plugin])
        with bounded_cache():
            return pickle.dumps(shipped.function(pickle.loads(item)))


def _task_name(function: object) -> str:
    """Such as tiledroads-close-up, for `_close_up`. Dask groups tasks by their words."""
    while isinstance(function, partial):
        function = function.func
    words = re.findall("[A-Z]?[a-z]+", getattr(function, "__name__", type(function).__name__))
    return "-".join(["tiledroads", *words]).lower()


def check_versions(client: Any) -> None:
    """Refuse a cluster whose workers lack this very version of the package."""

    def installed() -> str:  # Nested, so that a worker without the package can run it.
        try:
            from tiledroads.version import VERSION
        except ImportError:
            return "no tiledroads"
        return VERSION

    versions = client.run(installed, on_error="ignore")
    if odd := [f"{worker} has {found}" for worker, found in versions.items() if found != VERSION]:
        raise InputError(
            f"Every worker needs tiledroads {VERSION}, but {'; '.join(odd[:10])}. Install it there."
        )
