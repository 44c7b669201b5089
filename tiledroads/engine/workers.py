"""The engine on a `distributed` cluster. A region is one task there."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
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


@dataclass(frozen=True)
class Cluster:
    """An `Engine` whose tasks run on the workers of a Dask client."""

    client: Any

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        results = dict(self._map(function, items, _task_name(function)))
        return [results[index] for index in range(len(results))]

    def run(
        self, work: TileWork, regions: Iterable[Region], finish: Finish | None = None
    ) -> Iterator[tuple[Region, Any]]:
        regions = list(regions)
        function = partial(finished, work, finish=finish)
        for index, results in self._map(function, regions, "tiledroads-map-region"):
            yield regions[index], results

    def _map(
        self, function: Callable[[Item], Result], items: Iterable[Item], name: str
    ) -> Iterator[tuple[int, Result]]:
        """Each item's place and result, as they finish."""
        if not (pickled := list(map(pickle.dumps, items))):
            return
        task = _Call(name, plugin := f"{name}-{uuid4().hex}", VERSION)
        executor = self.client.get_executor(pure=False)

        def room(unfinished: int) -> int:
            """Towards the end nothing may queue on one worker while another falls idle."""
            threads = max(sum(self.client.nthreads().values()), 1)
            return threads * (2 if unfinished > 4 * threads else 1)

        self.client.register_plugin(_Shipped(cloudpickle.dumps(function)), name=plugin)
        try:
            places = range(len(pickled))
            for at, result in as_finished(
                lambda i: executor.submit(task, pickled[i]), places, room
            ):
                yield at, pickle.loads(result)
        finally:
            with suppress(OSError, RuntimeError):  # The scheduler or a worker is gone.
                self.client.unregister_worker_plugin(plugin)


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
