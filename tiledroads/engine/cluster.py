"""Choosing where a job runs: on threads here, or on a `distributed` cluster."""

import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from dask.base import is_dask_collection

from tiledroads.engine.run import Engine, embedded
from tiledroads.errors import InputError, TiledroadsError, require
from tiledroads.options import EngineOptions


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

    from tiledroads.engine.workers import Cluster, check_versions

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
        check_versions(client)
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
