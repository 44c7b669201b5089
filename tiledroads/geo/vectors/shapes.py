"""The shapes that users bring: truth, hints, labels, areas and road maps."""

from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray

from tiledroads.errors import InputError
from tiledroads.geo.crs import WGS84, reproject
from tiledroads.geo.grid import Grid
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors.formats import Layers, file_and_layer, local_copy, read_layers

Vector: TypeAlias = gpd.GeoDataFrame | gpd.GeoSeries | PathLike

_DIMENSIONS = {"points": 0, "lines": 1, "polygons": 2}


def read_shapes(vector: Vector, *kinds: str) -> gpd.GeoSeries:
    """The single, flat, non-empty shapes of these kinds. `FILE#LAYER` names one layer."""
    return read_features(vector, *kinds, attributes=False).geometry.reset_index(drop=True)


def read_features(vector: Vector, *kinds: str, attributes: bool = True) -> gpd.GeoDataFrame:
    """Those shapes, each with the attributes of its feature, and the feature's id as its index.

    Of OpenStreetMap data, the highways are read.
    """
    return features_in(*named_layers(vector, attributes), *kinds)


def read_roads(vector: Vector) -> gpd.GeoDataFrame:
    """Lines with their attributes. OSMnx keeps `u`, `v` and `key` in the index instead."""
    frame = read_features(vector, "lines")
    is_osmnx = frame.index.names == ["u", "v", "key"]
    return frame.reset_index(allow_duplicates=True) if is_osmnx else frame


def named_layers(vector: Vector, attributes: bool, **which: Any) -> tuple[str, Layers]:
    """What to call it in a message, and its layers as `read_layers` picks them."""
    if isinstance(vector, gpd.GeoDataFrame) and attributes:
        return "The layer", {"": vector}
    if isinstance(vector, gpd.GeoDataFrame | gpd.GeoSeries):
        return "The layer", {"": gpd.GeoDataFrame(geometry=vector.geometry)}
    return str(vector), read_layers(vector, attributes, **which)


def kinds_in(layer: gpd.GeoDataFrame) -> set[str]:
    shapes = layer.geometry.to_numpy()
    found = shapely.get_dimensions(shapes[~shapely.is_empty(shapes)])
    return {kind for kind, dimensions in _DIMENSIONS.items() if dimensions in found}


def features_in(name: str, layers: Layers, *kinds: str) -> gpd.GeoDataFrame:
    found = {key: _parts(layer, kinds) for key, layer in layers.items()}
    if len(full := [key for key, shapes in found.items() if len(shapes)]) > 1:
        raise InputError(
            f"{name} has several layers that could be meant: {', '.join(full)}. "
            f"Name one, as in '{name}#{full[0]}'."
        )
    if not full and (not layers or any(len(_parts(x, (*_DIMENSIONS,))) for x in layers.values())):
        raise InputError(f"{name} holds no {' or '.join(kinds)}. Give a layer of those.")
    return found[full[0]] if full else next(iter(found.values()))


def read_coverage(vector: Vector) -> gpd.GeoSeries | None:
    """The polygons of the `coverage` layer, if `vector` is in a GeoPackage that has one."""
    if isinstance(vector, gpd.GeoDataFrame | gpd.GeoSeries):
        return None
    with local_copy(file_and_layer(vector)[0]) as path:
        if path.suffix.lower() != ".gpkg" or "coverage" not in pyogrio.list_layers(path)[:, 0]:
            return None
        return read_shapes(f"{path}#coverage", "polygons")


def on_grid(shapes: gpd.GeoSeries, grid: Grid, source_crs: Any) -> shapely.STRtree:
    """An index of the shapes, as (row, column) positions on the working grid."""
    placed = grid_positions(shapes, grid, assumed_crs(shapes, source_crs))
    return shapely.STRtree(placed[~shapely.is_missing(placed)])


def assumed_crs(shapes: gpd.GeoSeries, source_crs: Any) -> Any:
    """Shapes with no CRS are in degrees if they could be, and else in the imagery's CRS."""
    could_be_degrees = (np.abs(shapes.total_bounds) <= [180, 90, 360, 90]).all()
    return shapes.crs or (WGS84 if could_be_degrees else source_crs)


def grid_positions(shapes: gpd.GeoSeries, grid: Grid, crs: Any) -> NDArray[Any]:
    """The shapes on the working grid, with None for those that have no place on it."""
    placed = shapely.transform(
        shapes.to_numpy(), lambda points: grid.to_pixels(reproject(points, crs, grid.crs))
    )
    placed[~np.isfinite(shapely.bounds(placed)).all(axis=1)] = None
    return np.asarray(placed)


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
