"""Lines and tables that are kept in a temporary file, and loaded a chunk at a time.

A *chunk* is a batch of lines that follow one another in their layer. Memory then holds a few
numbers for each line, but never all the vertices or attributes.
"""

import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from tiledroads.assess.measured import MeasuredLines
from tiledroads.geo.storage.stores import writing
from tiledroads.kernels.arrays import Floats, Ints

Item = TypeVar("Item")
Result = TypeVar("Result")

_IN_MEMORY_BYTES = 2**23


class Spill(Generic[Item]):
    """A list whose items move to a temporary file once they are large. Threads may share it."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self._lock = [0], threading.Lock()
        for item in items:
            self.append(item)

    def append(self, item: Item) -> int:
        """Add an item, and return its index."""
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        with self._lock, writing(f"a temporary file in {tempfile.gettempdir()}"):
            self._file.seek(self._offsets[-1])
            self._offsets.append(self._offsets[-1] + self._file.write(data))
            self._file.flush()
            return len(self) - 1

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Item:
        with self._lock:
            self._file.seek(self._offsets[index])
            data = self._file.read(self._offsets[index + 1] - self._offsets[index])
        item: Item = pickle.loads(data)
        return item

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, (list(self),)


@dataclass(frozen=True)
class StoredLines:
    """`MeasuredLines` in chunks. A call loads each chunk that it needs once, so make few calls."""

    chunks: Spill[MeasuredLines]
    """Each numbers its lines from 0, while the measures run on through all."""
    first_line: Ints
    """Of each chunk."""
    starts: Floats
    """The measure at which each line starts."""

    def line_at(self, measures: Floats) -> Ints:
        return self.starts.searchsorted(measures, "right") - 1

    def at(self, measures: Floats) -> Floats:
        """The x and y of each measure, along a new last axis."""
        flat, points = measures.ravel(), np.empty((measures.size, 2))
        for chunk, chosen in _by_chunk(self.starts[self.first_line], flat):
            points[chosen] = self.chunks[chunk].at(flat[chosen])
        return points.reshape(*measures.shape, 2)

    def cut(self, ranges: Floats) -> tuple[Floats, Ints]:
        """The vertices of each range, ends included, and the range that each belongs to."""
        points: list[Floats] = [np.empty((0, 2))]
        owners = [np.empty(0, np.int64)]
        for chunk, chosen in _by_chunk(self.starts[self.first_line], ranges[:, 0]):
            found, owner = self.chunks[chunk].cut(ranges[chosen])
            points.append(found)
            owners.append(chosen[owner])
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        return np.concatenate(points).take(order, axis=0), owner[order]

    def ranges(self) -> Floats:
        """(line, 2): the range of each whole line."""
        return np.vstack([np.empty((0, 2)), *(chunk.ranges for chunk in self.chunks)])

    def whole(self) -> MeasuredLines:
        """All the lines, in memory."""
        return joined(list(self.chunks))


@dataclass(frozen=True)
class StoredTable:
    """A row for each line, in the same chunks as the lines."""

    chunks: Spill[pa.Table]
    first_row: Ints
    """Of each chunk."""
    schema: pa.Schema

    def column(self, index: int) -> pa.ChunkedArray:
        # Each is copied, or it would keep its whole chunk in memory.
        arrays = [pa.concat_arrays(chunk[index].chunks) for chunk in self.chunks]
        return pa.chunked_array(arrays, self.schema[index].type)

    def take(self, rows: Ints) -> pa.Table:
        groups = list(_by_chunk(self.first_row, rows))
        if not groups or not len(self.schema):
            return self.schema.empty_table()
        parts = [self.chunks[at].take(rows[chosen] - self.first_row[at]) for at, chosen in groups]
        order = np.concatenate([chosen for _, chosen in groups])
        return pa.concat_tables(parts).take(np.argsort(order, kind="stable"))


def joined(parts: list[MeasuredLines]) -> MeasuredLines:
    """Lines that follow one another in their layer, numbered through."""
    parts = [MeasuredLines.of(np.empty((0, 2)), np.empty(0, np.int32)), *parts]
    first = np.cumsum([0, *(part.count for part in parts[:-1])]).tolist()
    return MeasuredLines(
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.along for part in parts]),
        np.concatenate([part.line + line for part, line in zip(parts, first, strict=True)]),
    )


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> Iterator[Result]:
    """Like `map`, but other threads work on the next few items while the caller uses one."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _by_chunk(firsts: Floats | Ints, values: Floats | Ints) -> Iterator[tuple[int, Ints]]:
    """Each chunk that holds some of the values, and their indices. Chunks start at `firsts`."""
    chunk = firsts.searchsorted(values, "right") - 1
    order = np.argsort(chunk, kind="stable")
    for index, chosen in enumerate(np.split(order, np.bincount(chunk).cumsum()[:-1])):
        if len(chosen):
            yield index, chosen
