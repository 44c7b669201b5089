"""Heights from laser point clouds, on the imagery's grid.

The files are read once, and their points sorted into blocks of cells on disk. Each block then gets
its ground, with the blocks round it in view. Blocks are fixed to the grid, so neither the survey's
tiles nor the run's play any part, and memory holds a few blocks whatever the survey's size.
"""

import hashlib
import io
import math
import shutil
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tiledroads.engine.run import embedded
from tiledroads.engine.store import Folder, scratch_folder, unpack
from tiledroads.errors import InputError, TiledroadsError
from tiledroads.geo.box import Box
from tiledroads.geo.crs import reproject
from tiledroads.geo.point_clouds import PointCloud, describe_point_cloud, interpolated
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.stores import writing
from tiledroads.kernels.arrays import Floats, round_up
from tiledroads.kernels.ground import bare_ground, from_nearest

BANDS = (
    "height above ground",
    "first less last echo",
    "share of early echoes",
    "surface",
    "ground",
)
"""In metres, but for the share: that of the echoes whose pulse went on, as it does in a tree."""

CELL_M = 0.5
BLOCK = 512
"""Cells along the side of a block."""
_GAP_M = 2.0
"""A cell with no echo takes the values of the nearest within this distance."""
_GROUND_REACH_M = 100.0
_GROUND_CELLS = 2
"""The ground is estimated in squares of this many cells."""
_RECORDS_AT_ONCE = 2_000_000
_RECORD = np.dtype([("cell", "i4"), ("height", "f4"), ("is_last", "?"), ("is_ground", "?")])


def cell_pixels(imagery: Mosaic) -> int:
    """The whole pixels that come nearest to `CELL_M`. Between two, as for 0.2 m, the fewer."""
    return max(int(CELL_M / imagery.grid.resolution + 0.4), 1)


@dataclass(frozen=True)
class Survey:
    """Point clouds that reach the imagery, and once `gridded`, the blocks derived from them."""

    imagery: Mosaic
    clouds: tuple[PointCloud, ...]
    ground_window: float
    """Metres across the widest building, where the files have no ground class."""
    blocks: dict[Box, str] = field(default_factory=dict)
    """The name in `folder` of each block of cells. It is a hash of the content."""
    folder: Folder | None = None

    @classmethod
    def open(cls, paths: list[str], imagery: Mosaic, ground_window: float) -> Self:
        """Reads the headers alone. Raises `InputError` if no file reaches the imagery."""
        survey = cls(imagery, (), ground_window)
        clouds = [describe_point_cloud(path, imagery.source_crs) for path in paths]
        if imagery.grid.transform.is_identity:
            raise InputError(
                f"{imagery.sources[0].path} has no georeferencing, so a point cloud has no place "
                "on it. Georeference it, or give --heights a raster of its size."
            )
        if not any(survey._reaches(cloud, 0) for cloud in clouds):
            raise InputError(
                f"The heights in {paths[0]} miss the imagery. "
                "Check the CRS of both, or give heights of this area."
            )
        return replace(survey, clouds=tuple(c for c in clouds if survey._reaches(c, survey._halo)))

    @property
    def cell(self) -> int:
        """Pixels along the side of a cell."""
        return cell_pixels(self.imagery)

    def gridded(self, workers: int | None, work_dir: str | None) -> Self:
        """Reads all points. The blocks are kept in `work_dir`, or else in a temporary folder."""
        folder = Folder(f"{work_dir.rstrip('/')}/heights") if work_dir else scratch_folder()
        scratch = scratch_folder()
        with embedded(workers) as threads, writing(scratch.name):
            sorted_files: dict[Box, list[tuple[Path, bool]]] = defaultdict(list)
            for files in threads.each(partial(self._sort, scratch), enumerate(self.clouds)):
                for block, path, has_ground in files:
                    sorted_files[block].append((path, has_ground))
            threads.each(lambda item: _reduce(scratch, *item), sorted_files.items())
            wanted = [block for block in sorted(sorted_files) if self._near_imagery(block, 0)]
            names = threads.each(partial(self._derive, scratch, folder), wanted)
        shutil.rmtree(scratch.name, ignore_errors=True)
        return replace(self, blocks=dict(zip(wanted, names, strict=True)), folder=folder)

    def values(self, box: Box) -> Floats:
        """A plane for each of `BANDS` over a box of pixels, and a last one of validity (0 or 1)."""
        assert self.folder is not None
        around = box.snapped(self.cell)
        cells = Box(*(side // self.cell for side in around))
        planes = np.full((len(BANDS) + 1, *cells.shape), np.nan, np.float32)
        for block in cells.snapped(BLOCK).split(BLOCK):
            if block in self.blocks:
                part = block & cells
                planes[1:-1, *part.within(cells)] = self._stored(block)[:, *part.within(block)]
        planes[0] = planes[3] - planes[4]
        planes[-1] = np.isfinite(planes[0])
        planes[:, planes[-1] == 0] = 0
        return planes.repeat(self.cell, axis=1).repeat(self.cell, axis=2)[:, *box.within(around)]

    def _stored(self, block: Box) -> Floats:
        assert self.folder is not None
        try:
            return unpack(self.folder[self.blocks[block]])["planes"]
        except TiledroadsError as error:
            raise TiledroadsError(
                f"Cannot read the gridded heights in {self.folder.name}. On a cluster, give "
                "--work-dir a folder or bucket that all workers can read."
            ) from error

    @property
    def _cell_m(self) -> float:
        return self.cell * self.imagery.grid.resolution

    @property
    def _halo(self) -> int:
        """Cells round a block that its ground depends on."""
        metres = max(_GROUND_REACH_M, self.ground_window)
        return round_up(metres / self._cell_m + 2, _GROUND_CELLS)

    def _to_cells(self, cloud: PointCloud, places: Floats) -> Floats:
        grid = self.imagery.grid
        # Points lie on a lattice of centimetres, and so often on the very edge of a cell.
        return (grid.to_pixels(reproject(places, cloud.crs, grid.crs)) + 1e-4) / self.cell

    def _near_imagery(self, cells: Box, margin: int) -> bool:
        return self.imagery.reaches(Box(*(side * self.cell for side in cells.grown(margin))))

    def _reaches(self, cloud: PointCloud, margin: int) -> bool:
        west, south, east, north = cloud.bounds
        lattice = np.meshgrid(np.linspace(west, east, 5), np.linspace(south, north, 5))
        cells = self._to_cells(cloud, np.reshape(lattice, (2, -1)).T)
        if not (cloud.count and np.isfinite(cells).all()):
            return False
        box = Box(*map(math.floor, [*cells.min(axis=0), *cells.max(axis=0) + 1]))
        return self._near_imagery(box, margin)

    def _sort(self, scratch: Folder, item: tuple[int, PointCloud]) -> list[tuple[Box, Path, bool]]:
        """Append a cloud's points to a file for each block, and say if it has a ground class."""
        number, cloud = item
        files: dict[Box, Path] = {}
        has_ground = False
        for echoes in cloud.echoes():
            has_ground |= bool(echoes.is_ground.any())
            cells = np.floor(self._to_cells(cloud, echoes.places)).clip(-(2**30), 2**30)
            corners, within = np.divmod(cells.astype(np.int64), BLOCK)
            records = np.rec.fromarrays([within @ [BLOCK, 1], *echoes[1:]], _RECORD)
            order = np.argsort(keys := corners @ [2**32, 1])
            for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
                for top, left in (corners[members[:1]] * BLOCK).tolist():
                    block = Box(top, left, top + BLOCK, left + BLOCK)
                    if self._near_imagery(block, self._halo):
                        files[block] = Path(scratch.name, f"{top} {left} {number}")
                        with files[block].open("ab") as file:
                            file.write(records[members].tobytes())
        return [(block, path, has_ground) for block, path in files.items()]

    def _derive(self, scratch: Folder, folder: Folder, block: Box) -> str:
        """Store a block's bands but the first, which is the surface less the ground."""
        around = block.grown(self._halo)
        planes = np.full((5, *around.shape), np.nan, np.float32)
        for other in around.snapped(BLOCK).split(BLOCK):
            if (path := _reduced_path(scratch, other)).exists():
                part = other & around
                planes[:, *part.within(around)] = np.load(path)["planes"][:, *part.within(other)]
        highest, lowest, share, classed_ground, unclassed = planes
        echoes = np.stack([highest - lowest, share, highest])
        derived = [*from_nearest(echoes, _GAP_M / self._cell_m)]
        derived.append(self._ground(classed_ground, unclassed))
        kept = np.round(np.stack(derived)[:, *block.within(around)] * 128) / 128  # Packs better.
        np.savez_compressed(buffer := io.BytesIO(), planes=kept)
        name = hashlib.sha256(kept.tobytes()).hexdigest()[:20] + ".npz"
        folder[name] = buffer.getvalue()
        return name

    def _ground(self, classed: Floats, unclassed: Floats) -> Floats:
        """The ground in every cell, from the ground class, and else from the lowest echoes."""
        size = _GROUND_CELLS * self._cell_m
        ground, lowest = _least_in_squares(classed), _least_in_squares(unclassed)
        if np.isfinite(lowest).any():
            is_bare = bare_ground(np.fmin(lowest, ground), size, self.ground_window)
            ground = np.where(is_bare, np.fmin(lowest, ground), ground)
        ground = interpolated(ground, self._halo // _GROUND_CELLS)
        # Amid a roof or a wood that is wider than twice the halo, the farthest that was seen.
        ground = from_nearest(ground[None], math.inf)[0]
        return np.asarray(ground.repeat(_GROUND_CELLS, axis=0).repeat(_GROUND_CELLS, axis=1))


def _reduce(scratch: Folder, block: Box, files: list[tuple[Path, bool]]) -> None:
    """Turn a block's points into five planes, NaN where there are none.

    They are the highest echo, the lowest, the share of early echoes, the lowest point of the ground
    class, and the lowest last echo of the files that have no such class.
    """
    planes = np.full((5, BLOCK**2), np.nan, np.float32)
    highest, lowest, share, classed_ground, unclassed = planes
    counts = np.zeros((2, BLOCK**2))
    for path, has_ground in files:
        with path.open("rb") as file:
            while len(points := np.fromfile(file, _RECORD, _RECORDS_AT_ONCE)):
                cells, heights = points["cell"].astype(np.intp), points["height"].copy()
                np.fmax.at(highest, cells, heights)
                np.fmin.at(lowest, cells, heights)
                chosen = points["is_ground" if has_ground else "is_last"]
                plane = classed_ground if has_ground else unclassed
                np.fmin.at(plane, cells[chosen], heights[chosen])
                counts += [np.bincount(cells, w, BLOCK**2) for w in (~points["is_last"], None)]
        path.unlink()
    np.divide(counts[0], counts[1], out=share, where=counts[1] > 0)
    np.savez_compressed(_reduced_path(scratch, block), planes=planes.reshape(-1, *block.shape))


def _reduced_path(scratch: Folder, block: Box) -> Path:
    return Path(scratch.name, f"{block.top} {block.left}.npz")


def _least_in_squares(plane: NDArray[np.float32]) -> Floats:
    rows, columns = (side // _GROUND_CELLS for side in plane.shape)
    squares = plane.reshape(rows, _GROUND_CELLS, columns, _GROUND_CELLS)
    return np.asarray(np.fmin.reduce(squares, axis=(1, 3)))
