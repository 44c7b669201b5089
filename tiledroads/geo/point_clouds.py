"""Laser point clouds: LAS, LAZ and COPC files, read a chunk at a time, in metres."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pyproj import CRS
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError
from rasterio.fill import fillnodata

from tiledroads.errors import InputError, redact
from tiledroads.geo.storage.paths import expand, is_url
from tiledroads.geo.storage.stores import is_store_error, locate
from tiledroads.kernels.arrays import Bools, Floats

SUFFIXES = (".las", ".laz")
_POINTS_AT_ONCE = 500_000
_GROUND_CLASSES = (2, 9)
"""Ground and water, by the LAS standard."""
_NOISE_CLASSES = (7, 18)
_LINEAR_UNIT_KEY, _VERTICAL_CRS_KEY, _VERTICAL_UNIT_KEY = 3076, 4096, 4099
"""GeoTIFF keys, which hold the CRS in files before LAS 1.4."""


class Echoes(NamedTuple):
    """A chunk of points."""

    places: Floats
    """(point, 2) x and y, in the file's CRS."""
    heights: Floats
    """In metres."""
    is_last: Bools
    """False where the pulse went on to give another echo, as it does in a tree."""
    is_ground: Bools
    """By the file's own classes."""


@dataclass(frozen=True)
class PointCloud:
    """What the header of one file says. It holds no open file."""

    path: str = field(repr=False)  # It may be signed.
    crs: CRS | None
    """The horizontal one."""
    bounds: tuple[float, float, float, float]
    count: int
    height_unit: float
    """Metres in one unit of z."""

    def echoes(self) -> Iterator[Echoes]:
        """All points but those marked as noise or as withheld."""
        read = 0
        with _opened(self.path) as reader:
            for points in reader.chunk_iterator(_POINTS_AT_ONCE):
                read += len(points)
                classes = np.asarray(points.classification)
                kept = ~np.isin(classes, _NOISE_CLASSES) & (np.asarray(points.withheld) == 0)
                is_last = np.asarray(points.return_number) >= np.asarray(points.number_of_returns)
                yield Echoes(
                    np.column_stack([points.x, points.y])[kept],
                    np.asarray(points.z)[kept] * self.height_unit,
                    is_last[kept],
                    np.isin(classes[kept], _GROUND_CLASSES),
                )
        if read < self.count:
            raise InputError(f"{self.path} is truncated. Copy or download it again.")


def is_point_cloud(name: object) -> bool:
    """Whether it is the name of a LAS, LAZ or COPC file, or a pattern for such names."""
    is_name = isinstance(name, str | os.PathLike)
    return is_name and Path(redact(str(name))).suffix.lower() in SUFFIXES


def point_cloud_files(named: Any) -> list[str]:
    """The point clouds among files, URLs, folders, globs and @lists. None, if they are rasters."""
    files: list[str] = []
    others = []
    for name in named if isinstance(named, list | tuple) else [named]:
        found: list[str] = []
        if isinstance(name, str | os.PathLike):
            if not is_url(name) and (folder := Path(name).expanduser()).is_dir():
                found = sorted(str(path.absolute()) for path in folder.glob("[!.]*"))
            elif is_point_cloud(name) or str(name).startswith("@"):
                found = expand(name)
        files += (clouds := list(filter(is_point_cloud, found)))
        others += [] if clouds else [name]
    if files and others:
        raise InputError("--heights mixes point clouds with rasters. Give one kind.")
    return list(dict.fromkeys(files))


def describe_point_cloud(path: str, assumed_crs: CRS | None) -> PointCloud:
    """A file that names no CRS is in `assumed_crs`. Heights that name no unit share that of x."""
    with _opened(path) as reader:
        header = reader.header
        declared = header.parse_crs()
    bounds = (*header.mins[:2].tolist(), *header.maxs[:2].tolist())
    if declared is not None and declared.is_geographic and max(map(abs, bounds)) > 360:
        declared = None  # Only the datum of a projection that has no EPSG code.
    crs = assumed_crs if declared is None else declared.to_2d()
    directories = header.vlrs.get("GeoKeyDirectoryVlr")
    keys = {key.id: key.value_offset for keys in directories for key in keys.geo_keys}
    units = {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}
    vertical = keys.get(_VERTICAL_CRS_KEY, 0)
    # Codes from 5001 to 5106 are GeoTIFF 1.0's, for datums, which have no unit.
    axes = CRS.from_epsg(vertical).axis_info if 5106 < vertical < 32767 else []
    axes += declared.axis_info if declared else []
    candidates = [
        units.get(keys.get(_VERTICAL_UNIT_KEY, 0)),
        *(axis.unit_conversion_factor for axis in axes if axis.direction == "up"),
        units.get(keys.get(_LINEAR_UNIT_KEY, 0)),
        crs.axis_info[0].unit_conversion_factor if crs and crs.is_projected else 1,
    ]
    return PointCloud(path, crs, bounds, header.point_count, next(filter(None, candidates)))


def interpolated(heights: Floats, reach: int) -> Floats:
    """A grid with its NaNs filled from the known cells within `reach`, by inverse distance."""
    is_known = np.isfinite(heights)
    if is_known.all() or not is_known.any():
        return heights
    return np.asarray(fillnodata(heights.copy(), is_known.view(np.uint8), reach))


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import laspy  # Most runs have no point cloud.
    import lazrs

    # LAS 1.4 compresses each field by itself, so times, colours and intensities can be skipped.
    wanted = (
        laspy.DecompressionSelection.base()
        .decompress_z()
        .decompress_classification()
        .decompress_flags()
    )
    try:
        system, key = locate(path, reading=True)
        with (
            system.open(key) as file,
            laspy.open(
                file, laz_backend=laspy.LazBackend.Lazrs, decompression_selection=wanted
            ) as reader,
        ):
            yield reader
    except InputError:
        raise
    except Exception as error:
        damage = laspy.LaspyException, lazrs.LazrsError, CRSError, ValueError
        if not (isinstance(error, damage) or is_store_error(error)):
            raise
        raise InputError(
            f"Cannot read {path} as a point cloud: {error}. Check the path, or copy it again."
        ) from error
