"""`compare` on the files that users have."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio
import pytest
import shapely
from test_compare import CRS, MAIN, ORIGIN, assert_sound, layer, metres

import tiledroads

SIDE = [(300, 0), (300, 200)]


@pytest.fixture
def files(tmp_path):
    layer([MAIN, SIDE]).to_file(tmp_path / "new.gpkg", layer="edges")
    layer([MAIN]).to_file(tmp_path / "old.gpkg", layer="roads")
    layer([MAIN]).centroid.to_file(tmp_path / "points.gpkg")
    (tmp_path / "bare.csv").write_text('geometry\n"LINESTRING (0 0, 9 9)"')
    layer([MAIN]).set_crs(4326, allow_override=True).to_file(tmp_path / "wrong.gpkg")
    (tmp_path / "broken.osm.pbf").write_bytes(b"\0\0\0\x0d\x0a\x09OSMHeader")
    return tmp_path


def test_the_command_writes_three_layers_and_a_report_and_replaces_them_only_if_told(run, files):
    command = "compare", "new.gpkg", "old.gpkg", "-o", "out.gpkg", "--report", "out.html"
    code, out, _ = run(*command, "--json", "--crs", "EPSG:4326")
    assert (code, json.loads(out)["new_km"], json.loads(out)["matched_km"]) == (0, 0.2, 0.6)
    assert pyogrio.list_layers("out.gpkg")[:3, 0].tolist() == ["changes", "edges", "nodes"]
    assert gpd.read_file("out.gpkg", layer="edges").to_crs(CRS).length.sum() == pytest.approx(800)
    assert "The new road of rank 1." in Path("out.html").read_text()
    assert run(*command)[0] == 2
    assert run(*command, "--overwrite", "--quiet") == (0, "", "")
    code, out, _ = run("compare", "new.gpkg", "out.gpkg", "-o", "again.gpkg")
    assert out.split()[:2] == ["new", "0.00"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("old.gpkg#roads -o old.gpkg --overwrite", "is an input"),
        ("old.gpkg -o out.txt", "ends in .gpkg"),
        ("old.gpkg -o out.osc", "does not have their ids"),
        ("old.gpkg -o out.gpkg --imagery a.tif", "--report"),
        ("old.gpkg -o out.gpkg --decisions bare.csv", "no file of decisions"),
        ("old.gpkg -o out.gpkg --tolerance 0", "--tolerance cannot be"),
        ("old.gpkg -o out.gpkg --crs nowhere", "not a CRS"),
        ("missing.gpkg -o out.gpkg", "does not exist"),
        ("points.gpkg -o out.gpkg", "holds no lines"),
        ("bare.csv -o out.gpkg", "EXISTING has no CRS"),
        ("wrong.gpkg -o out.gpkg", "not on the globe"),
        ("broken.osm.pbf -o out.gpkg", "broken.osm.pbf"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(run, files, arguments, cause):
    before = {path: path.read_bytes() for path in files.iterdir()}
    code, _, error = run("compare", "new.gpkg", *arguments.split())
    assert code == 2 and cause in error
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_roads_beyond_the_coverage_and_tunnels_are_not_observed(files):
    area = shapely.box(*(ORIGIN - 100), *(ORIGIN + 700))
    gpd.GeoSeries([area], crs=CRS).to_file(files / "new.gpkg", layer="coverage")
    lines = [MAIN, [(0, 400), (1000, 400)], [(0, 500), (50, 500)], [(9000, 0), (9000, 2000)]]
    result = tiledroads.compare(files / "new.gpkg", layer(lines, tunnel=[0, 0, 1, 0]))
    assert metres(result, "not_seen") == pytest.approx(700, abs=4)
    assert metres(result, "not_observed") == pytest.approx(300 + 50 + 2000, abs=4)


@pytest.mark.parametrize("suffix", [None, ".parquet", ".geojson", ".shp"])
def test_odd_shapes_and_clashing_columns_come_through(tmp_path, suffix):
    main, far = layer([MAIN, [(0, 900), (600, 900)]]).geometry.force_3d(5)
    columns = {"fid": [7, 7, 7], "u": ["a", "b", "c"], "Status": "open", "name": "Åsvägen"}
    shapes = [None, shapely.LineString(), shapely.MultiLineString([main, far])]
    existing = gpd.GeoDataFrame(columns, geometry=shapes, crs=CRS).to_crs(4326)
    existing["big"] = pd.array([None, 1, 2**53 + 1], "Int64")
    if suffix:
        path = tmp_path / f"old{suffix}"
        existing.to_parquet(path) if suffix == ".parquet" else existing.to_file(path)
    new = layer([MAIN, SIDE], name=[1, 2], tags=[["a"], "b"], BIG=[0.5, 0.5])
    result = tiledroads.compare(new, path if suffix else existing, tmp_path / "out.gpkg")
    assert_sound(result)
    with closing(sqlite3.connect(tmp_path / "out.gpkg")) as file:
        kept = "select source_id, existing_fid, existing_u, existing_Status, name, big from edges"
        assert file.execute(kept).fetchall()[:3] == [(2, 7, "c", "open", "Åsvägen", 2**53 + 1)] * 3
        assert file.execute("select new_name, tags from edges").fetchall()[3] == (2, "b")


def test_long_whole_numbers_are_not_merged_into_a_column_of_floats():
    existing, new = layer([MAIN], code=[2**53 + 1]), layer([MAIN, SIDE], code=[0.5, 0.5])
    table = next(tiledroads.compare(new, existing).layers["edges"].batches())
    assert set(table["code"].to_pylist()) == {2**53 + 1}
    assert "new_code" in table.column_names


def test_a_shapefile_that_declares_no_encoding(tmp_path):
    layer([MAIN], name=["Åsvägen"]).to_file(tmp_path / "old.shp", encoding="cp1252")
    (tmp_path / "old.cpg").unlink()
    assert tiledroads.compare(layer([]), tmp_path / "old.shp").edges["name"][0] == "Åsvägen"


@pytest.mark.parametrize("index", ["key", ["u", "v", "key"]])
def test_the_nodes_of_a_routable_layer_keep_their_ids(index):
    lines = [MAIN, [(600, 0), (600, 300)]]
    existing = layer(lines, u=[50, 7], v=[7, 2**40], key=0).set_index(index)
    edges = tiledroads.compare(layer([MAIN, SIDE]), existing).edges
    joint, tip = sorted({*edges["u"], *edges["v"]} - {7, 50, 2**40})
    assert edges[["u", "v"]].values.tolist() == [[50, joint], [joint, 7], [7, 2**40], [joint, tip]]


@pytest.mark.parametrize(("new", "old"), [([], []), ([MAIN], []), ([], [MAIN])])
def test_empty_layers(tmp_path, new, old):
    layer(new).to_file(tmp_path / "new.gpkg")
    layer(old).to_crs(4326).to_file(tmp_path / "old.gpkg")
    paths = (tmp_path / name for name in ("new.gpkg", "old.gpkg", "out.gpkg"))
    result = tiledroads.compare(*paths, report=tmp_path / "out.html")
    assert (metres(result, "new"), metres(result, "not_seen")) == (600 * len(new), 600 * len(old))


def test_only_the_highways_of_openstreetmap_are_read_with_their_tags(tmp_path):
    ways = {11: {"highway": "primary", "bridge": "yes"}, 12: {"waterway": "river"}}
    ways[13] = {"highway": "proposed"}
    text = '<osm version="0.6"><node id="1" lat="45" lon="15"/><node id="2" lat="45" lon="15.01"/>'
    for number, tags in ways.items():
        text += f'<way id="{number}"><nd ref="1"/><nd ref="2"/>'
        text += "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items()) + "</way>"
    (tmp_path / "map.osm").write_text(text + "</osm>")
    edges = tiledroads.compare(layer([]), tmp_path / "map.osm").edges
    assert edges[["source_id", "highway", "bridge"]].values.tolist() == [[11, "primary", "yes"]]


def test_an_osm_pbf_against_itself():
    if not (path := Path(pyogrio.__file__).parent / "tests/fixtures/sample.osm.pbf").exists():
        pytest.skip("pyogrio is installed without its sample files")
    result = tiledroads.compare(path, path)
    assert set(result.changes["status"]) == {"matched"} and result.edges["highway"].notna().all()


def test_the_example(tmp_path):
    command = sys.executable, Path(__file__).parents[1] / "examples/new_roads.py", tmp_path
    assert "matched" in subprocess.check_output(command, text=True)
    assert "new" in gpd.read_file(tmp_path / "changes.gpkg", layer="edges")["status"].values


@pytest.mark.parametrize(
    ("name", "column", "ids"), [("old.geojson", "id", [70, 80]), ("old.shp", "OGC_FID", [0, 1])]
)
def test_a_column_may_have_the_name_of_the_feature_id(tmp_path, name, column, ids):
    layer([MAIN, [(0, 90), (600, 90)]], **{column: [70, 80]}).to_file(tmp_path / name)
    edges = tiledroads.compare(layer([MAIN]), tmp_path / name, tmp_path / "out.gpkg").edges
    assert (edges["source_id"].tolist(), edges[column].tolist()) == (ids, [70, 80])


@pytest.mark.parametrize("name", ["directed.graphml", "undirected.graphml", "undirected.gpkg"])
def test_the_files_of_osmnx_keep_their_roads_ids_and_times(tmp_path, name):
    osmnx, nx = pytest.importorskip("osmnx"), pytest.importorskip("networkx")
    graph = nx.MultiDiGraph(crs=f"EPSG:{CRS}")
    for node, place in {101: (0, 0), 102: (600, 0), 103: (600, 300)}.items():
        graph.add_node(node, **dict(zip("xy", map(float, ORIGIN + place), strict=True)))
    graph.add_edge(101, 102, osmid=1, travel_time=60.0, reversed=False)
    graph.add_edge(102, 101, osmid=1, travel_time=60.0, reversed=True)
    graph.add_edge(102, 103, osmid=2, travel_time=30.0, reversed=False)
    osmnx.save_graphml(graph, tmp_path / "directed.graphml")
    osmnx.save_graphml(osmnx.convert.to_undirected(graph), tmp_path / "undirected.graphml")
    osmnx.save_graph_geopackage(graph, tmp_path / "undirected.gpkg")
    result = tiledroads.compare(layer([MAIN, SIDE]), tmp_path / name)
    assert metres(result, "new") == pytest.approx(200, abs=1)
    assert result.edges.query("status == 'existing'")["travel_time"].sum() == pytest.approx(90)
    assert {101, 102, 103} <= set(result.nodes["node_id"])
