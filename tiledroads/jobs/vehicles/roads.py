"""The user's roads: which vehicles are on them, and how many each edge has."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from tiledroads.errors import InputError
from tiledroads.geo.crs import check_on_globe, reproject
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.layers import VectorLayer, attributes_of, unused_name
from tiledroads.geo.vectors.shapes import Vector, assumed_crs, grid_positions, read_roads
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.kernels.arrays import Floats, Ints, argmin_by

_RESERVED = {"edge_id", "vehicles", "vehicles_per_km", "observed_m", "fid", "geometry", "geom"}
_FEW = 128


@dataclass(frozen=True)
class Roads:
    frame: gpd.GeoDataFrame
    index: shapely.STRtree
    """The same lines, on the working grid. A line and its reverse are equal there."""
    reach: float
    """In its pixels."""

    @classmethod
    def read(cls, given: RoadNetwork | Vector, mosaic: Mosaic, distance_m: float) -> Self:
        frame = read_roads(given.edges if isinstance(given, RoadNetwork) else given)
        if mosaic.grid.crs is None and frame.crs is not None:
            raise InputError(
                "--roads has a CRS, but the picture has no georeferencing. Give lines with no CRS, "
                "in the coordinates of the output, or georeference the picture."
            )
        if mosaic.grid.crs is not None:
            frame = frame.set_crs(assumed_crs(frame.geometry, mosaic.source_crs))
        check_on_globe(shapely.get_coordinates(frame.geometry), frame.crs, "--roads")
        placed = grid_positions(frame.geometry, mosaic.grid, frame.crs)
        has_place = ~shapely.is_missing(placed)  # No projection holds the whole globe.
        frame, index = frame[has_place], shapely.STRtree(shapely.normalize(placed[has_place]))
        reach = distance_m / mosaic.grid.resolution
        if not len(index.query(shapely.box(*mosaic.extent), "dwithin", reach)):
            raise InputError(
                f"--roads has no line within {distance_m:g} m of the imagery. "
                "Check its CRS, or drop --roads to keep every vehicle."
            )
        return cls(frame, index, reach)

    def nearest(self, positions: Floats) -> Ints:
        """The edge of each position, or -1 if none is near. The first wins a tie."""
        point, edge = self.index.query_nearest(shapely.points(positions), self.reach)
        first, result = argmin_by(point, edge), np.full(len(positions), -1)
        result[point[first]] = edge[first]
        return result

    def observed(self, coverage: shapely.Geometry) -> tuple[Ints, Floats]:
        """The edges that a polygon of imagery shows, and how many pixels of each.

        Of lines that are equal, only the first is given.
        """
        seen = np.sort(self.index.query(coverage, "intersects"))
        seen = seen[~gpd.GeoSeries(self.index.geometries[seen]).to_wkb().duplicated()]
        return seen, _lengths_in(coverage, self.index.geometries[seen])

    def counted(self, counts: Ints, observed_m: Floats) -> pa.Table:
        """The lines' own columns, with each one's vehicles and the length that had imagery."""
        observed = observed_m.round(2)
        own, taken = attributes_of(self.frame), set(_RESERVED)
        theirs = {name.lower() for name in own.column_names}
        names = [unused_name(name, "road_", taken, theirs) for name in own.column_names]
        density = (1000 * counts / np.where(observed > 0, observed, np.nan)).round(2)
        return pa.table(
            {
                "edge_id": np.arange(len(counts)),
                **dict(zip(names, own.columns, strict=True)),
                "vehicles": counts,
                "vehicles_per_km": pa.array(density, from_pandas=True),
                "observed_m": observed,
            }
        )

    def layer(self, columns: pa.Table, crs: Any) -> VectorLayer:
        lines = self.frame.geometry.to_numpy()
        if crs != self.frame.crs:
            lines = shapely.transform(lines, partial(reproject, source=self.frame.crs, target=crs))
        table = columns.append_column("geometry", pa.array(shapely.to_wkb(lines), pa.binary()))
        return VectorLayer("LineString", crs, lambda: iter([table]))


def _lengths_in(area: shapely.Geometry, lines: NDArray[Any]) -> Floats:
    """Cutting a line costs as much as the area's outline is long, so both are halved first."""
    shapely.prepare(area)
    lengths, cut = shapely.length(lines), np.flatnonzero(~shapely.covers(area, lines))
    if len(cut) <= _FEW:
        lengths[cut] = shapely.length(shapely.intersection(lines[cut], area))
        return np.asarray(lengths)
    starts = shapely.bounds(lines[cut])[:, :2]
    for half in np.array_split(cut[starts[:, np.ptp(starts, axis=0).argmax()].argsort()], 2):
        near = shapely.box(*shapely.total_bounds(lines[half]) + np.array([-1, -1, 1, 1]))
        parts = shapely.get_parts(shapely.intersection(area, near))
        lengths[half] = _lengths_in(
            shapely.multipolygons(parts[shapely.area(parts) > 0]), lines[half]
        )
    return np.asarray(lengths)
