"""The layers of a vector file, in any format, here or at a URL."""

import logging
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError, FeatureError

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import PathLike, without_exclamation
from tiledroads.geo.storage.stores import download
from tiledroads.geo.storage.tables import read_geometry_table
from tiledroads.geo.vectors.completeness import check_whole_layer, check_whole_reply, cut_short

Layers = dict[str, gpd.GeoDataFrame]

_FOLDERS_AS_LAYERS = {".kml", ".kmz", ".gpx"}
_OSM_ENDINGS = (".pbf", ".osm", ".osm.bz2", ".osm.gz")
_IN_ARCHIVES = {".shp", ".gpkg", ".gdb", ".geojson", ".geojsonl", ".fgb", ".gml", ".kml", ".gpx"}
_IN_ARCHIVES |= {".tab", ".mif", ".dxf", ".sqlite", ".parquet", ".graphml", ".osm", ".pbf"}
_GRAPH_NUMBERS = ["u", "v", "from", "to", "length", "travel_time", "speed_kph"]
_GRAPH_NUMBERS += ["width_m", "confidence", "bridged_m", "layer"]
_GRAPH_FLAGS = {"True": True, "False": False}
# Western languages seldom have three accented letters in a row. Other scripts have little else.
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{3}")

_log = logging.getLogger(__name__)


def read_layers(name: PathLike, attributes: bool, main: Sequence[str] = ("edges",)) -> Layers:
    """The layer that `FILE#LAYER` names; else the first of `main` that there is; else all.

    Each is indexed by feature id, and has its other columns only if `attributes` is true. A file
    that holds only part of its data is refused.
    """
    file, asked = file_and_layer(name)
    with local_copy(file) as path:
        return _read(name, path, asked, attributes, main)


def is_osm(path: Path) -> bool:
    """Whether a local file is OpenStreetMap data, by its name or else by its first bytes."""
    if path.suffix.lower() not in ("", ".xml") or not path.is_file():
        return path.name.lower().endswith(_OSM_ENDINGS)
    with path.open("rb") as file:
        return b"<osm " in file.read(512)


def file_and_layer(name: PathLike) -> tuple[str, str | None]:
    """`FILE#LAYER` in its two parts. The layer is None if there is no `#`, or it is in the name."""
    file, mark, layer = str(name).rpartition("#")
    if not mark or "/" in layer or Path(name).expanduser().exists():
        return str(name), None
    return file, layer


@contextmanager
def local_copy(file: str) -> Iterator[Path]:
    """The path of a local file, or of a temporary download of a URL."""
    if "://" in file:
        with tempfile.TemporaryDirectory() as folder:
            yield download(file, Path(folder))
        return
    if not (path := Path(file).expanduser()).exists():
        raise InputError(f"{file} does not exist. Check the path.")
    with without_exclamation(path) as readable:
        yield readable


def _read(
    name: PathLike, path: Path, asked: str | None, attributes: bool, main: Sequence[str]
) -> Layers:
    suffix = path.suffix.lower()
    try:
        check_whole_reply(name, path)
        if suffix == ".zip" or path.name.lower().endswith(".shz"):
            return _read_archive(name, path, asked, attributes, main)
        if suffix in (".parquet", ".geoparquet"):
            return {"": gpd.read_parquet(path)}
        if asked is None and is_osm(path):
            from tiledroads.geo.vectors.osm import read_highways  # pyosmium is slow to import.

            return {"": read_highways(path, name).lines}
        if suffix in (".csv", ".tsv", ".txt"):
            return {"": read_geometry_table(path)}
        if suffix == ".graphml":
            return {"": _read_graph(path)}
        names = _chosen(name, layer_names(path), asked, main)
        layers = {key: _read_layer(name, path, key, attributes) for key in names}
    except InputError:
        raise
    except (FeatureError, zipfile.BadZipFile, zlib.error) as error:
        raise cut_short(name, str(error).rstrip(".")) from error
    except (DataLayerError, DataSourceError, OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot read {name} as a vector file. Check that it is whole, or give a GeoPackage, "
            "GeoJSON or a Shapefile with its .shx and .dbf."
        ) from error
    if suffix in _FOLDERS_AS_LAYERS and layers:
        return {"": pd.concat(layers.values())}
    return layers


def layer_names(path: Path) -> list[str]:
    """The layers that have geometry."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Measured")  # Its M values are dropped.
        return [key for key, kind in pyogrio.list_layers(path) if kind]


def _chosen(name: PathLike, names: list[str], asked: str | None, main: Sequence[str]) -> list[str]:
    if asked is not None and asked not in names:
        raise InputError(f"{name} has no layer {asked!r}. It has {', '.join(names)}.")
    return [key for key in (asked, *main) if key and key in names][:1] or names


def _read_archive(
    name: PathLike, path: Path, asked: str | None, attributes: bool, main: Sequence[str]
) -> Layers:
    """The vector files in any folder of a zip. If there are several, each is a layer."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
        archive.extractall(folder := Path(scratch, path.stem))
        # macOS adds a hidden twin of each file.
        files = [file for file in sorted(Path(scratch).rglob("*")) if file.name[0] != "."]
        found = [f for f in files if f.suffix.lower() in _IN_ARCHIVES and "__MACOSX" not in f.parts]
        found = [file for file in found if file.is_file() or any(file.glob("*.gdbtable"))]
        if not (found := found or [f for f in files if f.suffix.lower() in (".json", ".csv")]):
            raise InputError(f"{name} holds no vector file. Give a zip of a Shapefile, say.")
        if len(found) == 1:
            return _read(name, found[0], asked, attributes, main)
        stems = [file.stem for file in found]
        by_key = {
            file.stem
            if stems.count(file.stem) == 1
            else ":".join(file.relative_to(folder).parts): file
            for file in found
        }
        return {
            key: layer
            for key in _chosen(name, list(by_key), asked, main)
            for layer in [_only(name, _read(name, by_key[key], None, attributes, main))]
        }


def _only(name: PathLike, layers: Layers) -> gpd.GeoDataFrame:
    if len(layers) != 1:
        raise InputError(f"{name} holds several files with layers of their own. Unzip it first.")
    return next(iter(layers.values()))


def _read_layer(name: PathLike, path: Path, layer: str, attributes: bool) -> gpd.GeoDataFrame:
    """Shapes are read feature by feature, since GDAL's Arrow stream passes over damage in silence
    and leaves curves as curves. Attributes do come through Arrow, which keeps whole numbers whole.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Measured")
        shapes = pyogrio.read_dataframe(
            path, layer=layer, columns=[], fid_as_index=True, on_invalid="fix", use_arrow=False
        )
        check_whole_layer(name, path, layer, len(shapes))
        if shapes.crs is not None and shapes.crs.name.lower().startswith("undefined"):
            shapes = shapes.set_crs(None, allow_override=True)  # A GeoPackage's way to say none.
        if not attributes:
            return shapes
        table = _read_attributes(name, path, layer)
    if not len(table.columns):
        return shapes
    if len(table) != len(shapes):
        raise cut_short(name, f"it has {len(shapes):,} shapes but {len(table):,} rows")
    table = table.rename(columns={"geometry": "geometry_"}).set_axis(shapes.index)
    return gpd.GeoDataFrame(table, geometry=shapes.geometry.array)


def _read_attributes(name: PathLike, path: Path, layer: str) -> pd.DataFrame:
    """Text that declares no encoding and is not UTF-8 is Windows-1252, if it looks so."""
    with suppress(UnicodeDecodeError, pa.ArrowInvalid):
        table = pyogrio.read_arrow(path, layer=layer, read_geometry=False)[1]
        table.validate(full=True)
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    with suppress(UnicodeDecodeError):
        frame = pyogrio.read_dataframe(path, layer=layer, read_geometry=False, encoding="cp1252")
        words = [*frame.columns, *frame.select_dtypes(["object", "string"]).to_numpy().ravel()]
        if not _NOT_WESTERN.search(" ".join(map(str, words))):
            _log.warning(f"{name} does not declare its text encoding. It is read as Windows-1252.")
            return frame
    raise InputError(
        f"{name} does not declare its text encoding, and is not UTF-8. Save it as UTF-8, or put a "
        ".cpg file beside a Shapefile that holds the name of its code page, such as CP1251."
    )


def _read_graph(path: Path) -> gpd.GeoDataFrame:
    """Each road of a GraphML file in OSMnx's conventions, once."""
    import networkx as nx

    try:
        graph = nx.read_graphml(path, force_multigraph=True)
    except (nx.NetworkXError, SyntaxError) as error:
        raise ValueError(error) from error
    edges = list(graph.edges(data=True))
    lines = [
        shapely.from_wkt(data.pop("geometry", None))
        or shapely.LineString([[float(graph.nodes[n][axis]) for axis in "xy"] for n in (u, v)])
        for u, v, data in edges
    ]
    # A two-way road is two edges, each the other's reverse. The flag `reversed` only says which
    # to keep: on an edge made of several ways it is a list, and the same on both.
    kept: list[int] = []
    unpaired: set[tuple[str, str, bytes]] = set()
    for at in sorted(range(len(edges)), key=lambda at: str(edges[at][2].get("reversed")) == "True"):
        u, v, data = edges[at]
        if graph.is_directed() and (twin := (v, u, lines[at].reverse().wkb)) in unpaired:
            unpaired.remove(twin)
            continue
        kept.append(at)
        if str(data.get("oneway")) != "True":
            unpaired.add((u, v, lines[at].wkb))
    kept.sort()
    table = pd.DataFrame([{**edges[at][2], "u": edges[at][0], "v": edges[at][1]} for at in kept])
    table = table.mask(table.isin(["None", "nan", "<NA>"]))
    for name, column in list(table.items()):  # OSMnx writes every value as text.
        if name in _GRAPH_NUMBERS:
            with suppress(ValueError):
                table[name] = pd.to_numeric(column)
        elif column.dropna().isin(_GRAPH_FLAGS).all():
            table[name] = column.map(_GRAPH_FLAGS).astype("boolean")
    crs = graph.graph.get("crs") or None
    return gpd.GeoDataFrame(table, geometry=[lines[at] for at in kept], crs=crs)
