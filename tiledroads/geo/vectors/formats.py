"""The layers of a vector file, in any format, here or at a URL."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import PathLike, without_exclamation
from tiledroads.geo.storage.stores import download
from tiledroads.geo.storage.tables import read_geometry_table

Layers = dict[str, gpd.GeoDataFrame]

_FOLDERS_AS_LAYERS = {".kml", ".kmz", ".gpx"}
_OSM_SUFFIXES = {".pbf", ".osm"}
_OSM_HIGHWAYS = "highway NOT IN ('', 'proposed', 'construction', 'abandoned', 'razed')"
_OSM_TAGS = ("bridge", "tunnel", "layer", "oneway", "maxspeed")
_GRAPH_NUMBERS = ["u", "v", "from", "to", "length", "travel_time", "speed_kph"]
_GRAPH_NUMBERS += ["width_m", "confidence", "bridged_m"]
# Through Arrow, a column of whole numbers with blanks stays whole.
_WITH_ATTRIBUTES = {
    "use_arrow": True,
    "arrow_to_pandas_kwargs": {"types_mapper": pd.ArrowDtype},
}


def read_layers(name: PathLike, attributes: bool, main: Sequence[str] = ("edges",)) -> Layers:
    """The layer that `FILE#LAYER` names; else the first of `main` that there is; else all."""
    file, asked = file_and_layer(name)
    with local_copy(file) as path:
        return _read(name, path, asked, attributes, main)


def file_and_layer(name: PathLike) -> tuple[str, str | None]:
    file, mark, layer = str(name).rpartition("#")
    if not mark or "/" in layer or Path(name).expanduser().exists():
        return str(name), None
    return file, layer


@contextmanager
def local_copy(file: str) -> Iterator[Path]:
    if "://" in file:
        with tempfile.TemporaryDirectory() as folder:
            yield download(file, Path(folder))
        return
    if not (path := Path(file).expanduser()).exists():
        raise InputError(f"{file} does not exist. Check the path.")
    with without_exclamation(path) as readable:
        yield readable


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


def _read_graph(path: Path) -> gpd.GeoDataFrame:
    """Each road of a GraphML file in OSMnx's conventions, once."""
    import networkx as nx

    try:
        graph = nx.read_graphml(path, force_multigraph=True)
    except (nx.NetworkXError, SyntaxError) as error:
        raise ValueError(error) from error
    edges = [
        (u, v, data)
        for u, v, data in graph.edges(data=True)
        if not (graph.is_directed() and str(data.get("reversed")) == "True" and u in graph[v])
    ]
    lines = [
        shapely.from_wkt(data.pop("geometry", None))
        or shapely.LineString([[float(graph.nodes[n][axis]) for axis in "xy"] for n in (u, v)])
        for u, v, data in edges
    ]
    table = pd.DataFrame([{**data, "u": u, "v": v} for u, v, data in edges])
    for name in table.columns.intersection(_GRAPH_NUMBERS):  # OSMnx writes them all as text.
        with suppress(ValueError):
            table[name] = pd.to_numeric(table[name])
    return gpd.GeoDataFrame(table, geometry=lines, crs=graph.graph.get("crs") or None)


def _read_layer(path: Path, layer: str, attributes: bool) -> pd.DataFrame:
    read = partial(pyogrio.read_dataframe, path, layer=layer, on_invalid="ignore")
    if not attributes:
        return read(columns=[])
    frame = read(fid_as_index=True, **_WITH_ATTRIBUTES)
    if len(frame) and not pd.api.types.is_integer_dtype(frame.index):
        # A column with the name of the feature id, as GeoJSON's `id`, went into the index too.
        ids = read(columns=[], read_geometry=False, fid_as_index=True).index
        frame = read(**_WITH_ATTRIBUTES).set_axis(ids)
    return frame


def _read(
    name: PathLike, path: Path, asked: str | None, attributes: bool, main: Sequence[str]
) -> Layers:
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".geoparquet"):
            return {"": gpd.read_parquet(path)}
        if suffix in _OSM_SUFFIXES and asked is None:
            return {"": _read_highways(path, attributes)}
        if suffix in (".csv", ".tsv", ".txt"):
            return {"": read_geometry_table(path)}
        if suffix == ".graphml":
            return {"": _read_graph(path)}
        names = [key for key, kind in pyogrio.list_layers(path) if kind]
        if asked is not None and asked not in names:
            raise InputError(f"{name} has no layer {asked!r}. It has {', '.join(names)}.")
        names = [key for key in (asked, *main) if key and key in names][:1] or names
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Measured")  # Its M values are dropped.
            frames = {key: _read_layer(path, key, attributes) for key in names}
    except InputError:
        raise
    except (DataLayerError, DataSourceError, OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot read {name} as a vector file. Give a GeoPackage, GeoJSON or Shapefile."
        ) from error
    layers = {key: frame for key, frame in frames.items() if isinstance(frame, gpd.GeoDataFrame)}
    if suffix in _FOLDERS_AS_LAYERS and layers:
        return {"": pd.concat(layers.values())}
    return layers
