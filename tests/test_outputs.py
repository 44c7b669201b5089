"""What an output may replace, and the tables and styles in it."""

import csv
import os
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from pyproj import CRS
from scenes import maze, write

import tiledroads
from tiledroads.errors import InputError, TiledroadsError
from tiledroads.geo.storage.outputs import Staging, check_distinct
from tiledroads.geo.vectors.layers import VectorLayer, write_layers
from tiledroads.geo.vectors.styles import Style, Symbol

LINE = shapely.LineString([(0, 0), (9, 9)])
PIPES = gpd.GeoDataFrame(geometry=[LINE], crs=32611)
STYLE = Style(Symbol("#808080"), "highway", {'<a & "b">': Symbol("#ff0001", 1.5, dashed=True)})


def save(path, count=1, names=("edges",)):
    layer = VectorLayer.of("LineString", CRS(32611), [LINE] * count, highway=["a"] * count)
    with Staging(overwrite=True) as staging:
        layers = dict.fromkeys(names, layer.styled(STYLE))
        write_layers(staging.scratch(path, [".gpkg"]), layers, {})


def sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def test_overwrite_keeps_the_rest_of_a_geopackage(run, tmp_path):
    path, mask = tmp_path / "project.gpkg", write(tmp_path / "mask.tif", maze(200))
    write(path, maze(200), driver="GPKG", raster_table="photo")
    command = "extract", mask, "--evidence", "mask", "-o", path
    assert run(*command, "--overwrite")[0] == 0  # Into a file of rasters alone.
    pyogrio.write_dataframe(PIPES, path, layer="pipes", dataset_metadata={"owner": "us"})
    pyogrio.write_dataframe(pd.DataFrame({"note": ["keep"]}), path, layer="notes")
    sql(path, "CREATE TABLE qgis_projects AS SELECT 'my map' AS name")
    path.chmod(0o600)
    assert run(*command)[0] == 2

    roads = tiledroads.extract(mask, evidence="mask")
    for again in (
        lambda: run(*command, "--overwrite"),
        lambda: roads.to_file(path, overwrite=True),
    ):
        sql(path, "DELETE FROM edges")
        again()
        assert pyogrio.list_layers(path)[0, 0] == "edges"
        assert len(pyogrio.read_dataframe(path, layer="edges")) == len(roads.edges) > 0
        assert pyogrio.read_dataframe(path, layer="pipes").geometry.equals(PIPES.geometry)
        assert pyogrio.read_info(path, layer="pipes")["dataset_metadata"]["owner"] == "us"
        assert sql(path, "SELECT note, name FROM notes, qgis_projects") == [("keep", "my map")]
        with rasterio.open(f"GPKG:{path}:photo") as photo:
            assert (photo.read(1) == maze(200)).all()
        assert sql(path, "PRAGMA integrity_check") == [("ok",)]
        assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("theirs", ["raster", "capitals", "damaged"])
def test_a_geopackage_that_would_lose_something_is_left_alone(tmp_path, theirs):
    path = tmp_path / "a.gpkg"
    if theirs == "raster":
        write(path, maze(200), driver="GPKG", raster_table="edges")
    else:
        PIPES.to_file(path, layer="Edges" if theirs == "capitals" else "pipes")
    if theirs == "damaged":
        os.truncate(path, 9000)
    before = path.read_bytes()
    with pytest.raises(TiledroadsError, match=r"would destroy|cannot be updated"):
        save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_layer_that_arrives_during_the_write_is_not_lost(tmp_path):
    save(path := tmp_path / "a.gpkg")
    with (
        pytest.raises(TiledroadsError, match="Another program"),
        Staging(overwrite=True) as staging,
    ):
        staging.scratch(path, [".gpkg"])
        PIPES.to_file(path, layer="pipes")
    assert "pipes" in pyogrio.list_layers(path)


def test_a_replaced_layer_gives_back_its_space(tmp_path):
    save(path := tmp_path / "a.gpkg", 20_000)
    large = path.stat().st_size
    save(path)
    assert path.stat().st_size < large / 5


def test_the_default_style_yields_to_the_users(tmp_path):
    save(path := tmp_path / "a.gpkg", names=["edges", "paths"])
    styles = pyogrio.read_dataframe(path, layer="layer_styles")
    assert styles["useAsDefault"].all()
    assert set(styles["f_geometry_column"]) == {pyogrio.read_info(path, 0)["geometry_name"]}
    renderer = ElementTree.fromstring(styles["styleQML"][0]).find("renderer-v2")
    assert [c.get("value") for c in renderer.iter("category")] == ['<a & "b">', ""]
    colours = renderer.findall(".//Option[@name='line_color']")
    assert [colour.get("value") for colour in colours] == ["255,0,1,255", "128,128,128,255"]

    sql(path, "UPDATE layer_styles SET styleQML = 'mine', description = 'today' WHERE id = 1")
    save(path, names=["edges", "paths"])
    found = sql(path, "SELECT f_table_name, styleQML = 'mine' FROM layer_styles")
    assert found == [("edges", 1), ("paths", 0)]


def test_a_table_keeps_text_as_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "+x", "-x", "@x", " =x", 'a,"b"\rc', "道"]
    table = {"zones": VectorLayer.table(pd.DataFrame({"=name": names, "change": -2}))}
    write_layers(tmp_path / "a.csv", table, {})
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "change"]
    assert rows == [["'" * (i < 5) + name, "-2"] for i, name in enumerate(names)]
    write_layers(tmp_path / "a.gpkg", table, {})
    assert list(pyogrio.read_dataframe(tmp_path / "a.gpkg")["=name"]) == names


@pytest.mark.parametrize(
    ("output", "given"),
    [
        ("a b.gpkg", "./sub/../a b.gpkg"),
        ("a b.gpkg", "a b.gpkg#roads"),
        ("a b.gpkg", "soft.gpkg"),
        ("hard.gpkg", "a b.gpkg"),
        ("~/a b.gpkg", "a b.gpkg"),
        ("file://{here}/a b.gpkg", "a b.gpkg"),
        ("a b.gpkg", "file://localhost{here}/a%20b.gpkg#roads"),
        ("a b.gpkg", "GPKG:a b.gpkg:photo"),
        ("a b.gpkg", 'GPKG:"{here}/a b.gpkg":photo'),
        ("a b.gpkg", "vrt://a b.gpkg?bands=1"),
        ("a b.gpkg", "@list.txt"),
        ("a.zip", "/vsizip/{{{here}/a.zip}}/sub/a.tif"),
        ("a.zip", "zip://a.zip!a.tif"),
        ("a.shp", "a.dbf"),
        ("a.tif", "a.tif.msk"),
        ("s3://maps/a.tif", "/vsis3/maps/a.tif"),
    ],
)
def test_no_spelling_of_an_input_is_overwritten(tmp_path, monkeypatch, output, given):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("sub").mkdir()
    Path("a b.gpkg").touch()
    Path("soft.gpkg").symlink_to("a b.gpkg")
    Path("hard.gpkg").hardlink_to("a b.gpkg")
    Path("list.txt").write_text("a b.gpkg")
    zipfile.ZipFile("a.zip", "w").close()
    inputs = [None, [given.format(here=tmp_path)]]
    check_distinct(["other.gpkg", None], inputs)
    with pytest.raises(InputError, match="is an input"):
        check_distinct([output.format(here=tmp_path)], inputs)
