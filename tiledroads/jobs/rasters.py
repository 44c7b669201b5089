"""Writing a job's raster: the workers paint and compress its tiles, and the client places them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tiledroads.engine.exchange import Exchange, Step, Workspace
from tiledroads.engine.run import THIS_THREAD
from tiledroads.engine.store import Arrays, pack, unpack
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.cog import TILE, Cog, Tiles
from tiledroads.jobs.records import RegionRecords

Pieces = Iterable[tuple[Box, NDArray[Any]]]
"""Boxes on the raster's grid, each with its (band, row, column) values."""
Paint = Callable[[Iterable[Arrays], Box], Pieces]
"""Gives the pieces that reach into a box, from the records of the regions there."""

_SIDES = (8192, 4096, 2048, 1024)
_MOST_BYTES, _FEWEST_SQUARES = 2**26, 16


def write_raster(
    path: Path, cog: Cog, paint: Paint, records: RegionRecords | None = None, scale: float = 1
) -> None:
    """Write a cloud-optimized GeoTIFF. With `records`, `paint` runs on the workers.

    `scale` is the number of the raster's pixels along one of the records' grid.
    """
    side, corner = _side_of_squares(cog), cog.extent.corner
    depth = (side // TILE).bit_length()  # The levels in which a square is still whole tiles.
    steps = []
    for square in cog.levels[0].split(side):
        under = Box(*(round(at / scale) for at in square.moved(*corner))).grown(scale != 1)
        regions = records.regions_in(under) if records else []
        if regions or not records:
            steps.append(Step(_Painter.compress_tiles, (0, square), regions))
    layout, names = [], []
    with records.exchange() if records else Exchange(THIS_THREAD, {}, {}, None) as exchange:
        for level in range(0, len(cog.levels), depth):
            if level:
                steps = _steps_above(steps, level, cog.levels[level], side, depth)
            layout += exchange.run(_Painter(cog, paint, depth), steps)
            names += [_name("tiles", *step.arguments) for step in steps]
        cog.write(path, layout, exchange.stream(names))


@dataclass(frozen=True)
class _Painter:
    cog: Cog
    paint: Paint
    depth: int

    def compress_tiles(self, workspace: Workspace, level: int, square: Box) -> list[Tiles]:
        """Writes a square's tiles for `depth` levels, and the pixels that are left of it then."""
        cog, name = self.cog, _name("tiles", level, square)
        if level:
            rests = (unpack(workspace[part]) for part in workspace.step.parts)
            values = cog.painted(square, ((Box(*rest["box"]), rest["values"]) for rest in rests))
        else:
            box = square.moved(*cog.extent.corner)
            values = cog.painted(box, self.paint(workspace.records(), box))
        made, box = [], square
        for each in range(level, len(cog.levels))[: self.depth]:
            made.append(cog.compressed(values, each, box))
            values, box = cog.halved(values), Box(*(-(-at // 2) for at in box))
        workspace[name] = b"".join(data for _, data in made)
        if level + self.depth < len(cog.levels):
            workspace[_name("rest", level, square)] = pack({"box": box, "values": values})
        return [tiles for tiles, _ in made]


def _steps_above(below: list[Step], level: int, whole: Box, side: int, depth: int) -> list[Step]:
    """The squares of a level, each with what the steps below have left for it."""
    parts: dict[Box, list[str]] = {}
    for step in below:
        top, left = (at >> depth for at in step.arguments[1].corner)
        square = Box(top, left, top + 1, left + 1).snapped(side) & whole
        parts.setdefault(square, []).append(_name("rest", *step.arguments))
    return [Step(_Painter.compress_tiles, (level, box), parts=parts[box]) for box in parts]


def _side_of_squares(cog: Cog) -> int:
    """Large, so that tasks are few, but small enough for the memory and to keep threads busy."""
    most = min(_MOST_BYTES / cog.pixel_bytes, cog.extent.area / _FEWEST_SQUARES)
    return next((side for side in _SIDES if side**2 <= most), _SIDES[-1])


def _name(kind: str, level: int, square: Box) -> str:
    return f"{kind}-{level}-{square.top}-{square.left}"
