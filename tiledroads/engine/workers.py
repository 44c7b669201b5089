"""The engine on a `distributed` cluster. A region is one task there."""

import pickle
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

import cloudpickle
import dask.config

from tiledroads.engine.calls import Call, Shipped
from tiledroads.engine.layers import Region
from tiledroads.engine.run import Finish, Item, Result, TileWork, as_finished, finished
from tiledroads.errors import InputError
from tiledroads.version import VERSION

_COUNT_THREADS_EVERY_S = 2
_ANY_SIZE = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
"""Where no folder is shared, a task carries its checkpoints, and Dask would warn of that."""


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
            task = Call(_task_name(getattr(item, "task", function)), plugin, VERSION)
            with dask.config.set(_ANY_SIZE):
                return executor.submit(task, pickle.dumps(item))

        @lru_cache(maxsize=1)
        def threads(period: float) -> int:
            return max(int(sum(self.client.nthreads().values())), 1)

        def room(finished: int) -> int:
            """Towards the end nothing may queue on one worker while another falls idle."""
            now = threads(time.monotonic() // _COUNT_THREADS_EVERY_S)
            return now * (2 if count - finished > 4 * now else 1)

        self.client.register_plugin(Shipped(cloudpickle.dumps(function)), name=plugin)
        try:
            for place, result in as_finished(submit, items, room):
                yield place, pickle.loads(result)
        finally:
            with suppress(OSError, RuntimeError):  # The scheduler or a worker is gone.
                self.client.unregister_worker_plugin(plugin)


def _map_region(work: TileWork, finish: Finish | None, region: Region) -> Any:
    return finished(work, region, finish=finish)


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
