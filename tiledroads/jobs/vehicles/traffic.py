"""The result of `vehicles`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from tiledroads.errors import InputError
from tiledroads.geo.crs import WGS84, to_degrees
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors import layers as vectors
from tiledroads.geo.vectors.styles import Style, Symbol
from tiledroads.jobs.notebook import ShowsShapes
from tiledroads.jobs.result import edited_layers
from tiledroads.jobs.saving import SavesFiles
from tiledroads.jobs.vehicles.counts import CLASSES, Tally, classes_of, sizes_of
from tiledroads.jobs.vehicles.options import OUTPUT_FILES
from tiledroads.kernels.arrays import Floats
from tiledroads.kernels.boxes import corners

COLOURS = (250, 220, 50), (70, 200, 240), (240, 100, 180)
"""Of the `CLASSES`, in QGIS and in the report."""


@dataclass(frozen=True, eq=False, repr=False)
class Traffic(ShowsShapes, SavesFiles):
    """The vehicles in the imagery, and their counts. docs/vehicles.md describes the columns.

    The vehicles wait in temporary files. The GeoDataFrames are loaded on first use; writing
    streams, and loads none.
    """

    tally: Tally
    totals: dict[str, Any]
    about: dict[str, Any]
    """The version, options and sources that it was made with."""

    @cached_property
    def vehicles(self) -> gpd.GeoDataFrame:
        """One rectangle for each vehicle, in each frame that shows it."""
        return self._stored["vehicles"].to_frame()

    @cached_property
    def edges(self) -> gpd.GeoDataFrame | None:
        """The lines of `roads` with their counts, if any were given."""
        return self._loaded("edges")

    @cached_property
    def zones(self) -> gpd.GeoDataFrame | None:
        """The polygons of `zones` with their counts and density, if any were given."""
        return self._loaded("zones")

    @cached_property
    def frames(self) -> gpd.GeoDataFrame | None:
        """The footprint, name, time and counts of each frame. None for a mosaic."""
        return self._loaded("frames")

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The table that a .csv output holds: a row for each frame, or each zone in each."""
        return self.tally.table()

    def summary(self) -> dict[str, Any]:
        """The totals, as --json prints them."""
        return dict(self.totals)

    def _main_layer(self) -> tuple[gpd.GeoDataFrame, str]:
        return self.vehicles, "class"

    def __len__(self) -> int:
        return int(self.totals["vehicles"])

    def __repr__(self) -> str:
        return "<Traffic: {vehicles} vehicles in {observed_km2} km2>".format(**self.totals)

    def to_file(self, path: PathLike, *, layer: str | None = None, overwrite: bool = False) -> None:
        """Write the result.

        Parameters
        ----------
        path : str or PathLike
            A GeoPackage gets all layers, a .csv file the `counts`, and other formats `vehicles`.
        layer : str, optional
            Write only this: "vehicles", "edges", "zones" or "frames".
        overwrite : bool, default False
            Replace a file that exists.
        """
        with self._staged(path, OUTPUT_FILES, overwrite) as scratch:
            self.write(scratch, layer)

    def write(self, path: Path, layer: str | None = None) -> None:
        """As `to_file`, but straight to a local path."""
        if path.suffix == ".csv" and layer is None:
            table = vectors.VectorLayer.table(self.counts)
            vectors.write_layers(path, {"counts": table}, self.about)
            return
        ground, layers = self.tally.survey.ground, dict(self._stored)
        vectors.check_crs(path.suffix, ground.output_crs)
        if path.suffix == ".geojson":  # It is in degrees, and so must the centres' columns be.
            layers["vehicles"] = self._vehicles_layer(replace(ground, output_crs=WGS84))
        layers |= edited_layers(self, self._stored)
        if layer is not None and layer not in layers:
            raise InputError(f"There is no layer {layer!r}. Give {' or '.join(layers)}.")
        vectors.write_layers(path, {layer: layers[layer]} if layer else layers, self.about)

    def _loaded(self, name: str) -> gpd.GeoDataFrame | None:
        return self._stored[name].to_frame() if name in self._stored else None

    @cached_property
    def _stored(self) -> dict[str, vectors.VectorLayer]:
        tally, ground = self.tally, self.tally.survey.ground
        layers = {"vehicles": self._vehicles_layer(ground)}
        if roads := tally.roads:
            columns = roads.counted(tally.on_edges, tally.edge_metres)
            layers["edges"] = roads.layer(columns, ground.output_crs)
        faint = Style(Symbol("#888888", opacity=0.2))
        if tally.zones:
            layers["zones"] = tally.zones_layer(tally.zones).styled(faint)
        if tally.survey.frames:
            layers["frames"] = tally.frames_layer().styled(faint)
        return layers

    def _vehicles_layer(self, ground: Mosaic) -> vectors.VectorLayer:
        symbols = [Symbol("#" + bytes(colour).hex()) for colour in COLOURS]
        style = Style(symbols[0], "class", dict(zip(CLASSES, symbols, strict=True)))
        tables = partial(_tables, self.tally, ground)
        return vectors.VectorLayer("Polygon", ground.output_crs, tables, style)


def _tables(tally: Tally, ground: Mosaic) -> Iterator[pa.Table]:
    """The layer `vehicles`, a batch at a time."""
    start, grid = 0, ground.grid
    for batch in tally.found:
        boxes = batch["boxes"]
        more = {"edge_id": batch["edge"]} if tally.roads else {}
        if tally.survey.frames:
            frame = tally.survey.frames[int(batch["frame"])]
            for name, text in (("frame", frame.name), ("time", frame.time)):
                more[name] = pa.array([text] * len(boxes), pa.string())
        outlines = ground.to_output(corners(boxes)[:, ::-1].reshape(-1, 2))
        x, y = ground.to_output(boxes[:, :2]).T
        length, width = sizes_of(boxes, grid.resolution).T
        yield vectors.table_of(
            shapely.polygons(outlines.reshape(-1, 4, 2)),
            vehicle_id=start + np.arange(len(boxes)),
            centre_x=x,
            centre_y=y,
            length_m=length,
            width_m=width,
            bearing=_bearings(boxes, grid).round(1) % 180,
            **{"class": pa.array(CLASSES.keys()).take(classes_of(boxes, grid.resolution))},
            confidence=boxes[:, 5].round(3),
            **more,
        )
        start += len(boxes)


def _bearings(boxes: Floats, grid: Grid) -> Floats:
    """Degrees clockwise from true north, or from the top of a picture with no georeferencing."""
    if grid.crs is None or (geod := grid.crs.get_geod()) is None or not len(boxes):
        return np.asarray((np.degrees(boxes[:, 4]) + 90) % 180)
    front, back = (to_degrees(grid.to_map(corners(boxes)[:, end]), grid.crs) for end in (0, 1))
    return np.asarray(geod.inv(*back.T, *front.T)[0] % 180)
