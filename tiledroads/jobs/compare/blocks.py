"""The layers in square blocks, which are the engine's tasks.

Where a line has a junction, what it matches and where it joins the map all depend only on what is
near it. So a task takes a square with a halo round it, and reports on what lies in the square. The
result is the same for any size of block.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from tiledroads.assess.measured import MeasuredLines, divided, first_and_last, lengths
from tiledroads.assess.noding import Edges
from tiledroads.engine.run import Engine, Threads
from tiledroads.jobs.compare.inputs import RoadLayer
from tiledroads.jobs.compare.stored import Spill, ahead, joined
from tiledroads.kernels.arrays import Bools, Floats, Ints, spans

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_M = 6000.0
"""A multiple of the offset's cells, and at least `_PIECE_M` and two halos."""
_PIECE_M = 500.0
_LONGEST_M = 5e6
_TASKS_FOR_EACH_THREAD = 6
_TASKS_FOR_A_CLUSTER = 128


class Square(NamedTuple):
    """A block's ground. Places are x + iy in metres."""

    corner: complex
    side: float
    halo: float

    @property
    def centre(self) -> complex:
        return self.corner + self.side * (0.5 + 0.5j)

    @property
    def reach(self) -> float:
        """Metres from the centre to the outside of the halo."""
        return self.side / 2 + self.halo

    def owns(self, points: Floats) -> Bools:
        """Which of the (point, 2) places are in this square. Each place has one owner."""
        return np.asarray(_corners(points, self.side) == self.corner)


class Roads(NamedTuple):
    """The lines of one layer that come near a block, with their measures in the whole layer."""

    lines: MeasuredLines
    edges: Edges
    """All the edges of those lines, with their nodes in the whole layer."""
    is_path: Bools
    """Whether each line is a footway or the like, which cars cannot use."""
    is_motorway: Bools
    levels: Ints
    width_m: Floats
    """0 if it is not known."""


class Block(NamedTuple):
    square: Square
    new: Roads
    existing: Roads


class Partition:
    """The lines of a layer, sorted into blocks in a temporary file. A line may be in several."""

    def __init__(self, layer: RoadLayer, halo: float) -> None:
        self.layer, self.halo = layer, halo
        self._parts: Spill[tuple[MeasuredLines, Ints]] = Spill()
        self._by_corner: dict[complex, list[int]] = {}
        for chunk, first in zip(layer.lines.chunks, layer.lines.first_line, strict=True):
            for corner, chosen in lines_by_block(chunk, halo).items():
                part = self._parts.append((chunk.some(chosen), chosen + first))
                self._by_corner.setdefault(corner, []).append(part)

    def squares(self) -> list[Square]:
        """The blocks that the layer comes near."""
        corners = sorted(self._by_corner, key=lambda corner: (corner.real, corner.imag))
        return [Square(corner, BLOCK_M, self.halo) for corner in corners]

    def lines_near(self, square: Square) -> tuple[MeasuredLines, Ints]:
        """The whole lines that may reach a block or its halo, and their numbers in the layer."""
        parts = [self._parts[index] for index in self._by_corner.get(square.corner, [])]
        numbers = np.concatenate([np.empty(0, int), *(numbers for _, numbers in parts)])
        return joined([lines for lines, _ in parts]), numbers


class Side:
    """NEW or EXISTING, with its edges, ready to be dealt out to blocks."""

    def __init__(self, partition: Partition, edges: Edges, is_compared: Bools) -> None:
        """`is_compared` has a value for each line. The others are in no block."""
        self.layer, self.edges, self.is_compared = partition.layer, edges, is_compared
        self.partition = partition
        first_edge = edges.ranges[:, 0].searchsorted(np.append(self.layer.lines.starts, np.inf))
        self._first_edge = first_edge.astype(np.int32)
        self._width_m = self.layer.numbers("width_m", 0).astype(np.float32)

    def near(self, square: Square) -> Roads:
        lines, line = self.partition.lines_near(square)
        if not (is_compared := self.is_compared[line]).all():
            lines, line = lines.some(np.flatnonzero(is_compared)), line[is_compared]
        first, layer = self._first_edge[line], self.layer
        edges = self.edges[spans(first, self._first_edge[line + 1] - first)[1]]
        kinds = layer.is_path[line], layer.is_motorway[line], layer.levels[line]
        return Roads(lines, edges, *kinds, self._width_m[line])


@dataclass(frozen=True)
class Blocks:
    """Both layers by blocks, and the engine that works on them."""

    new: Side
    existing: Side
    engine: Engine

    def __iter__(self) -> Iterator[Block]:
        """The blocks that hold any line that is compared."""
        squares = [*self.new.partition.squares(), *self.existing.partition.squares()]
        for square in dict.fromkeys(squares):
            block = Block(square, self.new.near(square), self.existing.near(square))
            if len(block.new.edges) or len(block.existing.edges):
                yield block


def run_tasks(
    engine: Engine, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`engine.each`, a few items at a time, so that they are never all in memory."""
    is_local = isinstance(engine, Threads)
    count = _TASKS_FOR_EACH_THREAD * engine.workers if is_local else _TASKS_FOR_A_CLUSTER  # type: ignore[attr-defined]
    waiting = iter(items)
    groups = iter(lambda: list(islice(waiting, count)), [])
    for results in ahead(lambda group: engine.each(function, group), groups):
        yield from results


def lines_by_block(lines: MeasuredLines, halo: float) -> dict[complex, Ints]:
    """The lines that may reach each block or its halo, by the block's corner."""
    # On the far side of the globe the plane makes any line huge. Its vertices stand in for it.
    is_huge = lengths(lines.ranges) > _LONGEST_M
    pieces, owner = divided(lines.ranges, _PIECE_M, np.where(is_huge, 1, 2**31))
    vertices = np.flatnonzero(is_huge[lines.line]) if is_huge.any() else owner[:0]
    middles = np.vstack([lines.at(pieces.mean(axis=1)), lines.points[vertices]])
    metres = np.append(np.minimum(lengths(pieces), _PIECE_M), np.full(len(vertices), _PIECE_M))
    owner, reach = np.append(owner, lines.line[vertices]), metres[:, None] / 2 + halo
    low, high = _corners(middles - reach, BLOCK_M), _corners(middles + reach, BLOCK_M)
    across = np.flatnonzero(low != high)  # Only these reach into more than one block.
    one, other = low[across], high[across]
    corner = np.concatenate([low, other, one.real + 1j * other.imag, other.real + 1j * one.imag])
    code, corners = pd.factorize(corner)
    keys = np.sort(pd.unique((code << 32) + np.append(owner, np.tile(owner[across], 3))))
    return {
        complex(corners[keys[first] >> 32]): keys[first : last + 1] % 2**32
        for first, last in first_and_last(keys >> 32).tolist()
    }


def _corners(points: Floats, side: float) -> np.ndarray:
    return np.asarray((np.floor(points / side) * side + 0.0).view(complex).ravel())
