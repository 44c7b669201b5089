"""What a cluster's task is made of. The scheduler loads this module, so it imports little."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from distributed import WorkerPlugin, get_worker

from tiledroads.errors import InputError
from tiledroads.version import VERSION


class Shipped(WorkerPlugin):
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
class Call:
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
        import cv2

        from tiledroads.geo.rasters.mosaic import bounded_cache

        cv2.setNumThreads(1)
        shipped = cast("Shipped", get_worker().plugins[self.plugin])
        with bounded_cache():
            return pickle.dumps(shipped.function(pickle.loads(item)))
