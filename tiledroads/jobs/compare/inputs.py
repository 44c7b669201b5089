"""The two road layers, on one plane in metres."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyproj import CRS

from tiledroads.errors import InputError
from tiledroads.geo.crs import centred_on, check_on_globe, reproject
from tiledroads.geo.vectors.layers import attributes_of, storable
from tiledroads.geo.vectors.shapes import Vector, read_coverage, read_roads
from tiledroads.jobs.compare.strings import Strings
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.kernels.arrays import Bools, Floats, Ints

_NO = {"", "no", "n", "false", "f", "0", "0.0", "none", "nan"}


@dataclass(frozen=True)
class Layer:
    """Single lines, each with the attributes of its feature."""

    crs: CRS | None
    plane: CRS | None
    strings: Strings
    as_given: Strings
    """The same measures, at the coordinates of `crs`."""
    attributes: pa.Table
    ids: pa.Array
    """The feature of each line."""

    def numbers(self, name: str, default: float) -> Floats:
        values = pd.to_numeric(self._column(name), errors="coerce").to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, default)

    def is_tagged(self, name: str) -> Bools:
        code, values = pd.factorize(self._column(name))
        says_yes = [str(value).strip().lower() not in _NO for value in values]
        return np.isin(code, np.flatnonzero(says_yes))

    def is_motorway(self) -> Bools:
        return np.asarray(self._column("highway").astype("string").isin(["motorway"]), bool)

    def levels(self) -> Ints:
        """0 on the ground, more on a bridge, and less in a tunnel."""
        tagged = self.is_tagged("bridge").astype(int) - self.is_tagged("tunnel")
        layer = self.numbers("layer", 0)
        # In CAD data the column of that name holds anything.
        return np.where((layer != 0) & (abs(layer) <= 5) & (tagged != 0), layer, tagged).astype(int)

    def _column(self, name: str) -> pd.Series:
        found = [i for i, key in enumerate(self.attributes.column_names) if key.lower() == name]
        return (
            self.attributes[found[0]].to_pandas()
            if found
            else pd.Series(np.nan, range(len(self.ids)))
        )


def read_layers(new: RoadNetwork | Vector, existing: RoadNetwork | Vector) -> tuple[Layer, Layer]:
    """The plane is centred on NEW, where the matching is done, if it has lines."""
    first = _read(new, "NEW", None)
    second = _read(existing, "EXISTING", first.plane)
    if (first.crs is None) != (second.crs is None):
        bare = "NEW" if first.crs is None else "EXISTING"
        raise InputError(
            f"{bare} has no CRS, but the other layer has one. Give {bare} its CRS, "
            "for example with GeoSeries.set_crs or ogr2ogr -a_srs."
        )
    return replace(first, plane=second.plane), second


def observed_area(new: RoadNetwork | Vector, plane: CRS | None) -> Any:
    """The ground that had imagery, as one shape. None if NEW does not say."""
    polygons = new.coverage.geometry if isinstance(new, RoadNetwork) else read_coverage(new)
    if polygons is None:
        return None
    moved = shapely.transform(
        polygons.to_numpy(), partial(reproject, source=polygons.crs, target=plane)
    )
    return shapely.union_all(shapely.make_valid(moved))


def _read(source: RoadNetwork | Vector, role: str, plane: CRS | None) -> Layer:
    if isinstance(source, RoadNetwork):
        source = source.layers["edges"].to_frame()
    frame = read_roads(source)
    with np.errstate(invalid="ignore"):
        frame = frame[shapely.length(frame.geometry.to_numpy()) != 0]
    crs = frame.crs and frame.crs.to_2d()
    given, line = shapely.get_coordinates(frame.geometry.to_numpy(), return_index=True)
    check_on_globe(given, crs, role)
    if crs is not None and len(given):
        plane = plane or centred_on(given, crs)
    strings = Strings.of(reproject(given, crs, plane), line)
    table, ids = attributes_of(frame), storable(pd.Series(frame.index.to_flat_index()))
    return Layer(crs, plane, strings, replace(strings, points=given), table, ids)
