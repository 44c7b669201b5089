"""Steps that run on the workers after the tiles, and the data that passes between them.

A step reads checkpoints and the *parts* that earlier steps wrote, and writes parts of its own.
Workers that can reach the run's folder do that there. For the others, the bytes travel with the
step and its result. A step's code is the same either way, on threads too.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self
from uuid import uuid4

from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine, as_finished
from tiledroads.engine.store import Arrays, Folder, SharedFolder, Store, scratch_folder, unpack
from tiledroads.errors import TiledroadsError

_FETCHED_AT_ONCE = 16


@dataclass(frozen=True)
class Step:
    """One task: `function(context, workspace, *arguments)`. Its result should be small."""

    function: Callable[..., Any]
    """Of a module or a class, so that it pickles. Dask's dashboard shows its name."""
    arguments: tuple[Any, ...] = ()
    regions: Sequence[Region] = ()
    """Those whose checkpoints it reads."""
    parts: Sequence[str] = ()
    """The names of the parts that it reads."""


@dataclass
class Workspace:
    """What a step reads from and writes to: a `Store` of parts, and its regions' checkpoints."""

    step: Step
    inputs: dict[Region | str, bytes | str]
    """The bytes, or their name in the shared folder."""
    shared: SharedFolder | None
    prefix: str | None
    """Of the names of new parts in the shared folder. None if they go to the client."""
    written: dict[str, bytes | None] = field(default_factory=dict)
    """The bytes of each new part, or None if they are in the shared folder."""

    @property
    def task(self) -> Callable[..., Any]:
        """What the engine names the task after."""
        return self.step.function

    @cached_property
    def folder(self) -> Folder | None:
        """The shared folder, if this worker can reach it."""
        return self.shared.folder if self.shared and self.shared.is_reachable() else None

    def records(self) -> Iterator[Arrays]:
        """The arrays that the tiles kept, for each of the step's regions in turn."""
        for region in self.step.regions:
            if isinstance(name := self.inputs[region], str) and self.folder:
                yield self.folder.arrays(name)
            else:
                yield unpack(self[region])

    def __getitem__(self, key: Region | str) -> bytes:
        if isinstance(given := self.inputs[key], bytes):
            return given
        assert self.folder is not None
        return self.folder[given]

    def __setitem__(self, name: str, data: bytes) -> None:
        self.written[name] = data
        if self.prefix and self.folder:
            with suppress(TiledroadsError):  # The worker may only read there.
                self.folder[f"{self.prefix}/{name}"] = data
                self.written[name] = None


class Exchange:
    """Runs steps, and knows where each part is. Parts last until its `with` block ends.

    `checkpoints` holds each region under its name in `names`. It is the `shared` folder if there
    is one, and else in memory.
    """

    def __init__(
        self,
        engine: Engine,
        checkpoints: Store,
        names: Mapping[Region, str],
        shared: SharedFolder | None,
    ) -> None:
        self._engine, self._shared = engine, shared
        self._checkpoints, self._names = checkpoints, names
        self._prefix = f"parts-{uuid4().hex}"
        self._here: set[str] = set()
        self._there: set[str] = set()

    @cached_property
    def _own(self) -> Store:
        """A run that is short enough to keep its checkpoints in memory keeps its parts there."""
        return scratch_folder() if self._shared else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._shared and self._engine.is_cluster:
            self._shared.folder.discard(self._prefix, self._there)

    def run(self, context: object, steps: Sequence[Step]) -> list[Any]:
        """The result of each step. `context` is sent to each worker once, and not with each."""
        results: dict[int, Any] = {}
        for with_bytes in False, True:
            if not (left := [at for at in range(len(steps)) if at not in results]):
                break
            workspaces = (self._workspace(steps[at], with_bytes) for at in left)
            for at, done in self._engine.stream(partial(_run, context), workspaces, len(left)):
                if done is not None:
                    results[left[at]], written = done
                    self._note(written)
        return [results[at] for at in range(len(steps))]

    def __getitem__(self, name: str) -> bytes:
        """A part, wherever it is."""
        if name in self._here:
            return self._own[name]
        return self._checkpoints[f"{self._prefix}/{name}"]

    def stream(self, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        """The place in `names` and the bytes of each part, in any order. A few are read at once."""
        with ThreadPoolExecutor(_FETCHED_AT_ONCE) as pool:
            fetch = self.__getitem__
            yield from as_finished(
                lambda name: pool.submit(fetch, name), names, lambda _: _FETCHED_AT_ONCE
            )

    def collect(self, names: Collection[str]) -> Store:
        """These parts, in a store of this process that outlasts the run. The others are dropped."""
        own, wanted = self._own, set(names)
        for name in self._here - wanted:
            del own[name]
        if self._shared and isinstance(own, Folder):
            folder = self._shared.folder
            with ThreadPoolExecutor(_FETCHED_AT_ONCE) as pool:
                away = self._there & wanted
                list(pool.map(lambda name: own.take(folder, f"{self._prefix}/{name}", name), away))
        self._here = wanted
        return own

    def _note(self, written: dict[str, bytes | None]) -> None:
        for name, data in written.items():
            (self._there if data is None else self._here).add(name)
            if data is not None:
                self._own[name] = data

    def _workspace(self, step: Step, with_bytes: bool) -> Workspace:
        by_name = self._shared is not None and not with_bytes
        inputs: dict[Region | str, bytes | str] = {}
        for region, name in ((region, self._names[region]) for region in step.regions):
            inputs[region] = name if by_name else self._checkpoints[name]
        for name in step.parts:
            is_there = by_name and name not in self._here
            inputs[name] = f"{self._prefix}/{name}" if is_there else self[name]
        prefix = self._prefix if self._engine.is_cluster else None
        return Workspace(step, inputs, self._shared, prefix)


def _run(context: object, workspace: Workspace) -> tuple[Any, dict[str, bytes | None]] | None:
    """On a worker: the step's result and its parts, or None if it cannot reach its inputs."""
    if any(isinstance(given, str) for given in workspace.inputs.values()) and not workspace.folder:
        return None
    step = workspace.step
    return step.function(context, workspace, *step.arguments), workspace.written
