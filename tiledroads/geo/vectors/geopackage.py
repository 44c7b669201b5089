"""What GDAL leaves to us in a GeoPackage: the user's other layers, and the styles of QGIS."""

import logging
import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import without_exclamation

_log = logging.getLogger("tiledroads")

_SYNCHRONOUS = "OGR_SQLITE_SYNCHRONOUS"
_STYLE_NAME = "tiledroads"
_STYLE_COLUMNS = """
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL,
    f_table_catalog TEXT(256), f_table_schema TEXT(256), f_table_name TEXT(256),
    f_geometry_column TEXT(256), styleName TEXT(30), styleQML TEXT, styleSLD TEXT,
    useAsDefault BOOLEAN, description TEXT, owner TEXT(30), ui TEXT(30),
    update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
"""


@contextmanager
def synced_once(path: Path) -> Iterator[None]:
    """Surrounds the writing of a scratch file, and then waits until that is on the disk.

    SQLite would wait after each of its hundred or so transactions.
    """
    is_ours = pyogrio.get_gdal_config_option(_SYNCHRONOUS) is None
    pyogrio.set_gdal_config_options({_SYNCHRONOUS: "OFF"} if is_ours else {})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({_SYNCHRONOUS: None} if is_ours else {})
    with path.open("ab") as file:
        os.fsync(file)


@contextmanager
def replacing_layers(path: Path, names: Collection[str]) -> Iterator[None]:
    """Surrounds the writing of the layers `names` into a file that may hold others.

    It refuses a name that something else in the file has, checks that no table was lost, and
    leaves the layers in their old order, since many programs open the first.
    """
    if not path.exists():
        yield
        return
    with _database(path) as database:
        tables = _tables(database)
        contents = dict(database.execute("SELECT table_name, data_type FROM gpkg_contents"))
    ours = {name.lower(): name for name in names}
    for table, kind in tables.items():
        is_layer = kind == "table" and contents.get(table) in ("features", "attributes")
        if (name := ours.get(table.lower())) and not (is_layer and name == table):
            raise InputError(
                f"The GeoPackage has its own {table!r}, which the layer {name!r} would destroy. "
                "Rename it, or write to another file."
            )
    yield
    kept = [name for name in contents if name not in (*names, "layer_styles")]
    with _database(path) as database:
        if lost := set(kept) & tables.keys() - _tables(database).keys():
            raise OSError(f"GDAL cannot add to it and keep {', '.join(sorted(lost))}")
        for listing in {"gpkg_contents", "gpkg_geometry_columns"} & tables.keys():
            (first,) = database.execute(f"SELECT min(rowid) FROM {listing}").fetchone()
            database.executemany(
                f"UPDATE {listing} SET rowid = ? WHERE table_name = ?",
                enumerate(contents, first - len(contents)),
            )
        database.commit()
        if set(names) & tables.keys():
            database.execute("VACUUM")  # Gives back the space of the old layers.
    if kept:
        _log.info(f"The GeoPackage keeps its other layers as they were: {', '.join(kept)}")


def metadata_of(path: Path) -> dict[str, str]:
    """The metadata of the whole file, which GDAL would drop when it is given more."""
    if not path.exists():
        return {}
    with without_exclamation(path) as readable:
        try:
            return dict(pyogrio.read_info(readable, layer=0)["dataset_metadata"] or {})
        except (DataLayerError, DataSourceError):  # It has no vector layer.
            return {}


def set_default_style(path: Path, layer: str, qml: str) -> None:
    """Store the style that QGIS gives `layer` on opening, unless the user has saved one."""
    with _database(path) as database:
        if "layer_styles" not in _tables(database):
            database.execute(f"CREATE TABLE layer_styles ({_STYLE_COLUMNS})")
            database.execute(
                "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id) "
                "VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
            )
        # QGIS rewrites the description when the user saves over our style.
        values = {"layer": layer, "name": _STYLE_NAME, "qml": qml, "note": "Made by tiledroads"}
        database.execute(
            "DELETE FROM layer_styles WHERE f_table_name = :layer AND styleName = :name "
            "AND description = :note AND styleSLD = ''",
            values,
        )
        database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, "
            "f_geometry_column, styleName, styleQML, styleSLD, useAsDefault, description, owner) "
            "SELECT '', '', :layer, column_name, :name, :qml, '', 1, :note, '' "
            "FROM gpkg_geometry_columns WHERE table_name = :layer AND NOT EXISTS "
            "(SELECT 1 FROM layer_styles WHERE f_table_name = :layer AND useAsDefault)",
            values,
        )


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")  # See `synced_once`.
            yield database
    except sqlite3.Error as error:
        raise OSError(f"it cannot be updated as a GeoPackage ({error})") from error


def _tables(database: sqlite3.Connection) -> dict[str, str]:
    """Whether each is a "table" or a "view", by name."""
    query = "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view')"
    return dict(database.execute(query))
