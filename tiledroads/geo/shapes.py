"""Reading the vector files that users bring: truth, hints, labels, areas and road maps."""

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
    "KEEP_GEOM_COLUMNS": "NO",
}
_OSM_SUFFIXES = {".pbf", ".osm"}
_OSM_HIGHWAYS = "highway NOT IN ('', 'proposed', 'construction', 'abandoned', 'razed')"
_OSM_TAGS = ("bridge", "tunnel", "layer", "oneway", "maxspeed")
# Through Arrow, a column of whole numbers with blanks stays whole.
_WITH_ATTRIBUTES = {
    "fid_as_index": True,
    "use_arrow": True,
    "arrow_to_pandas_kwargs": {"types_mapper": pd.ArrowDtype},
}


def read_shapes(vector: Vector, *kinds: str) -> gpd.GeoSeries:
    """The single, flat, non-empty shapes of these kinds. `FILE#LAYER` names one layer."""
    return read_features(vector, *kinds, attributes=False).geometry.reset_index(drop=True)


def read_features(vector: Vector, *kinds: str, attributes: bool = True) -> gpd.GeoDataFrame:
    """Those shapes, each with the attributes of its feature, and the feature's id as its index.

    Of OpenStreetMap data, the highways are read.
    """
    layers: dict[str, gpd.GeoDataFrame]
    if isinstance(vector, gpd.GeoDataFrame) and attributes:
        name, layers = "The layer", {"": vector}
    elif isinstance(vector, gpd.GeoDataFrame | gpd.GeoSeries):
        name, layers = "The layer", {"": gpd.GeoDataFrame(geometry=vector.geometry)}
    else:
        name, layers = str(vector), _read_layers(vector, attributes)
    found = {key: _parts(layer, kinds) for key, layer in layers.items()}
    if len(full := [key for key, shapes in found.items() if len(shapes)]) > 1:
        raise InputError(
            f"{name} has several layers that could be meant: {', '.join(full)}. "
            f"Name one, as in '{name}#{full[0]}'."
        )
    if not full and (not layers or any(len(_parts(x, (*_DIMENSIONS,))) for x in layers.values())):
        raise InputError(f"{name} holds no {' or '.join(kinds)}. Give a layer of those.")
    return found[full[0]] if full else next(iter(found.values()))


def file_and_layer(name: PathLike) -> tuple[Path, str | None]:
    path = Path(name).expanduser()
    if path.exists() or "#" not in path.name:
        return path, None
    stem, layer = path.name.rsplit("#", 1)
    return path.with_name(stem), layer


def read_coverage(vector: Vector) -> gpd.GeoSeries | None:
    """The polygons of the `coverage` layer, if `vector` is in a GeoPackage that has one."""
    if isinstance(vector, gpd.GeoDataFrame | gpd.GeoSeries):
        return None
    path = file_and_layer(vector)[0]
    if path.suffix.lower() != ".gpkg" or "coverage" not in pyogrio.list_layers(path)[:, 0]:
        return None
    return read_shapes(f"{path}#coverage", "polygons")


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


def _parts(layer: gpd.GeoDataFrame, kinds: tuple[str, ...]) -> gpd.GeoDataFrame:
    parts, row = layer.geometry.to_numpy(), np.arange(len(layer))
    while (shapely.get_type_id(parts) >= 4).any():  # Collections may nest.
        parts, owner = shapely.get_parts(parts, return_index=True)
        row = row[owner]
    wanted = np.isin(shapely.get_dimensions(parts), [_DIMENSIONS[kind] for kind in kinds])
    wanted &= ~shapely.is_empty(parts)
    parts, frame = parts[wanted], layer.iloc[row[wanted]].copy()
    is_deep = shapely.get_coordinate_dimension(parts) > 2
    parts[is_deep] = shapely.force_2d(parts[is_deep])
    frame[layer.geometry.name] = gpd.array.from_shapely(parts, crs=layer.crs)
    return frame


def _read_highways(path: Path, attributes: bool) -> gpd.GeoDataFrame:
    columns = ["highway", *["osm_id", "name", "other_tags"] * attributes]
    chosen = {"layer": "lines", "columns": columns, "where": _OSM_HIGHWAYS, "fid_as_index": True}
    try:
        frame = pyogrio.read_dataframe(path, **chosen)
    except DataLayerError:  # The quick index needs the nodes in order.
        frame = pyogrio.read_dataframe(path, **chosen, USE_CUSTOM_INDEXING="NO")
    for tag in _OSM_TAGS * attributes:
        others = frame["other_tags"].astype("string")
        frame[tag] = others.str.extract(f'(?:^|,)"{tag}"=>"([^"]*)"', expand=False)
    return frame


def _read_layers(name: PathLike, attributes: bool) -> dict[str, gpd.GeoDataFrame]:
    path, asked = file_and_layer(name)
    if not path.exists():
        raise InputError(f"{name} does not exist. Check the path.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".geoparquet"):
            return {"": gpd.read_parquet(path)}
        if suffix in _OSM_SUFFIXES and asked is None:
            return {"": _read_highways(path, attributes)}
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
                    on_invalid="ignore",
                    **_WITH_ATTRIBUTES if attributes else {"columns": []},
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
    layers = {key: frame for key, frame in frames.items() if isinstance(frame, gpd.GeoDataFrame)}
    if suffix in _FOLDERS_AS_LAYERS and layers:
        return {"": pd.concat(layers.values())}
    return layers
