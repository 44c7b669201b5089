"""Reading the vector files that users bring: truth, hints, labels and areas."""

import warnings
from pathlib import Path
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from tiledroads.errors import InputError
from tiledroads.geo.crs import WGS84, reproject
from tiledroads.geo.grid import Grid
from tiledroads.geo.paths import PathLike

Vector: TypeAlias = gpd.GeoDataFrame | gpd.GeoSeries | PathLike

_DIMENSIONS = {"points": 0, "lines": 1, "polygons": 2}
_FOLDERS_AS_LAYERS = {".kml", ".kmz", ".gpx"}
_CSV_COLUMNS = {
    "X_POSSIBLE_NAMES": "x,lon*,lng,east*",
    "Y_POSSIBLE_NAMES": "y,lat*,north*",
    "GEOM_POSSIBLE_NAMES": "geom*,wkt",
}


def read_shapes(vector: Vector, *kinds: str) -> gpd.GeoSeries:
    """The single, flat, non-empty shapes of these kinds. `FILE#LAYER` names one layer."""
    layers: dict[str, gpd.GeoSeries]
    if isinstance(vector, gpd.GeoDataFrame | gpd.GeoSeries):
        name, layers = "The layer", {"": vector.geometry}
    else:
        name, layers = str(vector), _read_layers(vector)
    found = {key: _parts(layer, kinds) for key, layer in layers.items()}
    if len(full := [key for key, shapes in found.items() if len(shapes)]) > 1:
        raise InputError(
            f"{name} has several layers that could be meant: {', '.join(full)}. "
            f"Name one, as in '{name}#{full[0]}'."
        )
    if not full and (not layers or any(len(_parts(x, (*_DIMENSIONS,))) for x in layers.values())):
        raise InputError(f"{name} holds no {' or '.join(kinds)}. Give a layer of those.")
    return found[full[0]] if full else next(iter(found.values()))


def on_grid(shapes: gpd.GeoSeries, grid: Grid, source_crs: Any) -> shapely.STRtree:
    """An index of the shapes, as (row, column) positions on the working grid.

    Shapes with no CRS are in degrees if they could be, and else in the imagery's CRS.
    """
    could_be_degrees = (np.abs(shapes.total_bounds) <= [180, 90, 360, 90]).all()
    crs = shapes.crs or (WGS84 if could_be_degrees else source_crs)
    placed = shapely.transform(
        shapes.to_numpy(), lambda points: grid.to_pixels(reproject(points, crs, grid.crs))
    )
    return shapely.STRtree(placed[np.isfinite(shapely.bounds(placed)).all(axis=1)])


def _parts(layer: gpd.GeoSeries, kinds: tuple[str, ...]) -> gpd.GeoSeries:
    parts = shapely.force_2d(layer.to_numpy())
    while (shapely.get_type_id(parts := shapely.get_parts(parts)) >= 4).any():
        pass  # Collections may nest.
    wanted = np.isin(shapely.get_dimensions(parts), [_DIMENSIONS[kind] for kind in kinds])
    return gpd.GeoSeries(parts[wanted & ~shapely.is_empty(parts)], crs=layer.crs)


def _read_layers(name: PathLike) -> dict[str, gpd.GeoSeries]:
    path, asked = Path(name).expanduser(), None
    if not path.exists() and "#" in path.name:
        stem, asked = path.name.rsplit("#", 1)
        path = path.with_name(stem)
    if not path.exists():
        raise InputError(f"{name} does not exist. Check the path.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".geoparquet"):
            return {"": gpd.read_parquet(path).geometry}
        is_table = suffix in (".csv", ".tsv")
        names = [key for key, kind in pyogrio.list_layers(path) if kind or is_table]
        if asked is not None and asked not in names:
            raise InputError(f"{path} has no layer {asked!r}. It has {', '.join(names)}.")
        if asked or "edges" in names:
            names = [asked or "edges"]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Measured")  # Its M values are dropped.
            frames = {
                key: pyogrio.read_dataframe(
                    path,
                    layer=key,
                    columns=[],
                    on_invalid="ignore",
                    **_CSV_COLUMNS if is_table else {},
                )
                for key in names
            }
    except InputError:
        raise
    except (DataLayerError, DataSourceError, OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {name} as a vector file. Give a GeoPackage, GeoJSON or Shapefile."
        ) from error
    layers = {key: frame.geometry for key, frame in frames.items() if "geometry" in frame}
    if suffix in _FOLDERS_AS_LAYERS and layers:
        return {"": pd.concat(layers.values())}
    return layers
