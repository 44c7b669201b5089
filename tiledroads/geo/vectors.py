"""Reading and writing vector files."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import geopandas as gpd
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from tiledroads.errors import InputError
from tiledroads.geo.sources import PathLike


def write_geopackage(path: Path, layers: Mapping[str, tuple[gpd.GeoDataFrame, str]]) -> None:
    """Write each layer with its geometry type, which an empty one could not tell."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        for name, (frame, kind) in layers.items():
            try:
                pyogrio.write_dataframe(
                    frame,
                    path,
                    layer=name,
                    driver="GPKG",
                    geometry_type=kind,
                    dataset_options={"VERSION": "1.2"},  # Later versions make older QGIS warn.
                )
            except (DataLayerError, DataSourceError) as error:
                raise OSError(str(error)) from error


def read_lines(name: PathLike) -> gpd.GeoSeries:
    """The geometries of the first layer that holds lines."""
    path = Path(name).expanduser()
    if not path.exists():
        raise InputError(f"{name} does not exist. Check the path.")
    try:
        for layer, kind in pyogrio.list_layers(path):
            if "Line" in str(kind) or "Unknown" in str(kind):
                geometry = pyogrio.read_dataframe(path, layer=layer, columns=[]).geometry
                if geometry.empty or geometry.geom_type.str.contains("Line").any():
                    return geometry
    except (DataLayerError, DataSourceError) as error:
        raise InputError(
            f"Cannot read {name} as a vector file. Give a GeoPackage, GeoJSON or Shapefile."
        ) from error
    raise InputError(f"{name} holds no lines. Give a layer of road centrelines.")
