"""The result of `vehicles`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pyarrow as pa
import shapely

from tiledroads.errors import InputError
from tiledroads.geo.crs import WGS84, to_degrees
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.outputs import Staging
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors import layers as vectors
from tiledroads.jobs.notebook import ShowsShapes
from tiledroads.jobs.result import edited_layers
from tiledroads.jobs.vehicles.roads import Roads
from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.boxes import corners

CLASSES = {"car": 5.5, "van": 7.5, "heavy": np.inf}
"""Each with the length in metres that it stays under."""
_BATCH = 100_000


@dataclass(frozen=True)
class OnRoads:
    roads: Roads
    edge_ids: Ints
    """Of each vehicle."""
    columns: pa.Table
    """Of each edge."""


@dataclass(frozen=True, eq=False, repr=False)
class Traffic(ShowsShapes):
    """The vehicles in the imagery. docs/vehicles.md describes the columns.

    The GeoDataFrames are made on first use. Writing streams, and makes none.
    """

    mosaic: Mosaic
    boxes: Floats
    """On the working grid, each with its confidence."""
    on_roads: OnRoads | None
    totals: dict[str, Any]
    about: dict[str, Any]
    """The version, options and sources that it was made with."""

    @cached_property
    def vehicles(self) -> gpd.GeoDataFrame:
        """One rectangle for each vehicle."""
        return self._layers(self.mosaic)["vehicles"].to_frame()

    @cached_property
    def edges(self) -> gpd.GeoDataFrame | None:
        """The lines of `roads` with their counts, if any were given."""
        return self.on_roads and self._layers(self.mosaic)["edges"].to_frame()

    def summary(self) -> dict[str, Any]:
        return dict(self.totals)

    def _main_layer(self) -> tuple[gpd.GeoDataFrame, str]:
        return self.vehicles, "class"

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return "<Traffic: {vehicles} vehicles in {observed_km2} km2>".format(**self.totals)

    def to_file(self, path: PathLike, *, layer: str | None = None, overwrite: bool = False) -> None:
        """A GeoPackage gets all layers. The other formats hold `vehicles`, or else `layer`."""
        with Staging(overwrite=overwrite) as staging:
            self.write(staging.scratch(path, vectors.SUFFIXES), layer)

    def write(self, path: Path, layer: str | None = None) -> None:
        vectors.check_crs(path.suffix, self.mosaic.output_crs)
        in_degrees = path.suffix == ".geojson"  # So must the centres' columns be.
        layers = self._layers(replace(self.mosaic, output_crs=WGS84) if in_degrees else self.mosaic)
        layers |= edited_layers(self, self._layers(self.mosaic))
        if layer is not None and layer not in layers:
            raise InputError(f"There is no layer {layer!r}. Give {' or '.join(layers)}.")
        vectors.write_layers(path, {layer: layers[layer]} if layer else layers, self.about)

    def _layers(self, mosaic: Mosaic) -> dict[str, vectors.VectorLayer]:
        crs = mosaic.output_crs
        layers = {"vehicles": vectors.VectorLayer("Polygon", crs, partial(self._tables, mosaic))}
        if self.on_roads:
            layers["edges"] = self.on_roads.roads.layer(self.on_roads.columns, crs)
        return layers

    def _tables(self, mosaic: Mosaic) -> Iterator[pa.Table]:
        for start in range(0, max(len(self), 1), _BATCH):
            boxes = self.boxes[batch := slice(start, start + _BATCH)]
            outlines = mosaic.to_output(corners(boxes)[:, ::-1].reshape(-1, 2))
            x, y = mosaic.to_output(boxes[:, :2]).T
            length, width = sizes_of(boxes, mosaic.grid).T
            yield vectors.table_of(
                shapely.polygons(outlines.reshape(-1, 4, 2)),
                vehicle_id=start + np.arange(len(boxes)),
                centre_x=x,
                centre_y=y,
                length_m=length,
                width_m=width,
                bearing=_bearings(boxes, mosaic.grid).round(1) % 180,
                **{"class": pa.array(CLASSES.keys()).take(classes_of(boxes, mosaic.grid))},
                confidence=boxes[:, 5].round(3),
                **({"edge_id": self.on_roads.edge_ids[batch]} if self.on_roads else {}),
            )


def sizes_of(boxes: Floats, grid: Grid) -> Floats:
    return np.asarray((boxes[:, 2:4] * grid.resolution).round(2))


def classes_of(boxes: Floats, grid: Grid) -> Ints:
    return np.searchsorted([*CLASSES.values()], sizes_of(boxes, grid)[:, 0], "right")


def _bearings(boxes: Floats, grid: Grid) -> Floats:
    """Degrees clockwise from true north, or from the top of a picture with no georeferencing."""
    if grid.crs is None or (geod := grid.crs.get_geod()) is None or not len(boxes):
        return np.asarray((np.degrees(boxes[:, 4]) + 90) % 180)
    front, back = (to_degrees(grid.to_map(corners(boxes)[:, end]), grid.crs) for end in (0, 1))
    return np.asarray(geod.inv(*back.T, *front.T)[0] % 180)
