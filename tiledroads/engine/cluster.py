"""Running a job on a `distributed` cluster. A region is one task there."""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import Lock
from typing import Any
from uuid import uuid4

import cloudpickle
import cv2
from dask.base import is_dask_collection

from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine, Item, Result, TileWork, as_finished, compute, embedded
from tiledroads.errors import InputError, TiledroadsError, require
from tiledroads.geo.rasters.mosaic import bounded_cache
from tiledroads.options import EngineOptions
from tiledroads.version import VERSION

_FETCHING = Lock()


@contextmanager
def engine_for(options: EngineOptions) -> Iterator[Engine]:
    """The cluster of `client`, of `--scheduler` or of a Dask-backed source; else threads here."""
    client = options.client
    if client is None and not (options.scheduler or options.workers):
        client = _client_of_arrays(options)
    if client is None and not options.scheduler:
        with embedded(options.workers) as threads:
            yield threads
        return
    if client is not None and options.scheduler:
        raise InputError("client and scheduler both name a cluster. Drop one.")
    require("distributed", "cluster")
    from distributed import Client, KilledWorker

    with ExitStack() as stack:
        if client is None:
            try:
                client = stack.enter_context(Client(options.scheduler, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise InputError(
                    f"Cannot reach a Dask scheduler at {options.scheduler}: {error}. "
                    "Check the address, and that `dask scheduler` is running."
                ) from None
        elif not isinstance(client, Client):
            raise InputError(f"client cannot be a {type(client).__name__}: give a Dask Client.")
        _check_versions(client)
        try:
            yield Cluster(client)
        except KilledWorker:
            raise TiledroadsError(
                "Several workers died on one region, most likely for lack of memory. Give each "
                "thread what --dry-run says, and run the same command again."
            ) from None
        except CancelledError:
            raise TiledroadsError(
                "The cluster dropped the work. Check the scheduler, and run the same command again."
            ) from None


def _client_of_arrays(options: EngineOptions) -> Any:
    """The client that Dask itself would compute the user's arrays with, if there is one."""
    given = options.with_role("source", "input").values()
    listed = [item for value in given for item in (value if type(value) is list else [value])]
    if "distributed" not in sys.modules or not any(map(is_dask_collection, listed)):
        return None
    from distributed import default_client

    with suppress(ValueError):  # There is none.
        return default_client()
    return None


@dataclass(frozen=True)
class Cluster:
    client: Any

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        results = dict(self._map(function, items))
        return [results[index] for index in range(len(results))]

    def run(self, work: TileWork, regions: Iterable[Region]) -> Iterator[tuple[Region, list[Any]]]:
        regions = list(regions)
        for index, results in self._map(partial(compute, work), regions):
            yield regions[index], results

    def _map(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[int, Result]]:
        # Each worker fetches it once. As a dependency, it would draw all tasks to its holder.
        key = f"tiledroads-{uuid4().hex}"
        self.client.set_metadata(key, cloudpickle.dumps(function))
        executor, pickled = self.client.get_executor(pure=False), list(map(pickle.dumps, items))

        def room(unfinished: int) -> int:
            """Towards the end nothing may queue on one worker while another falls idle."""
            threads = max(sum(self.client.nthreads().values()), 1)
            return threads * (2 if unfinished > 4 * threads else 1)

        try:
            for index, result in as_finished(
                lambda i: executor.submit(_call, VERSION, key, pickled[i]),
                range(len(pickled)),
                room,
            ):
                yield index, pickle.loads(result)
        finally:
            with suppress(OSError):  # The scheduler is gone.
                self.client.set_metadata(key, None)


def _call(version: str, key: str, item: bytes) -> bytes:
    """Items and results travel pickled: Dask would turn a named tuple into a plain one."""
    if version != VERSION:  # On a worker that joined after the start.
        raise InputError(f"A worker has tiledroads {VERSION}. Install {version} on every worker.")
    cv2.setNumThreads(1)
    with _FETCHING:
        function = _fetched(key)
    with bounded_cache():
        return pickle.dumps(function(pickle.loads(item)))


@lru_cache(maxsize=2)
def _fetched(key: str) -> Any:
    from distributed import get_client

    return pickle.loads(get_client().get_metadata(key))


def _check_versions(client: Any) -> None:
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
