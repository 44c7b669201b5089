"""OpenStreetMap output, as osmium and a real router take it."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import osmium
import pytest
import shapely
from test_compare import CRS, MAIN, layer

import tiledroads
from tiledroads.geo.vectors.shapes import read_roads

NORTH = [(0, 400), (600, 400)]
NAME = "<b>Quay</b> & 'Co'"
NEW = layer(
    [
        [(0, 0), (300, 0), (600, 0)],
        NORTH,
        [(150, 0), (160, 200), (150, 400)],
        [(300, 0), (300, -150)],
    ],
    highway="residential",
    paved=[None, None, True, False],
    bridge=[False, False, False, True],
    layer=[0, 0, 0, 1],
)
PLACES = {11: (0, 0), 12: (300, 0), 13: (600, 0), 21: (0, 400), 22: (600, 400)}
PLACES |= {31: (0, 50_000), 32: (600, 50_000)}


def degrees(place):
    return layer([[place, (0, 1)]]).to_crs(4326).geometry[0].coords[0]


def program(*words):
    if not shutil.which(words[0]):
        assert not os.environ.get("TILEDROADS_CI"), f"{words[0]} is not installed"
        pytest.skip(f"{words[0]} is not installed")
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def route_km(path, start, end):
    """By Routino, from and to a longitude and latitude. None if it finds no route."""
    (folder := path.with_name(path.name + ".routino")).mkdir()
    program("planetsplitter", f"--dir={folder}", "--prune-none", path)
    places = [f"--lon1={start[0]}", f"--lat1={start[1]}", f"--lon2={end[0]}", f"--lat2={end[1]}"]
    options = "--transport=motorcar", "--shortest", "--output-text", "--output-stdout", "--quiet"
    try:
        text = program("routino-router", f"--dir={folder}", *places, *options)
    except subprocess.CalledProcessError:
        return None
    return float(text.strip().splitlines()[-1].split("\t")[4].split()[0])


def write_map(path):
    with osmium.SimpleWriter(str(path)) as writer:
        for node, place in PLACES.items():
            writer.add_node(osmium.osm.mutable.Node(id=node, version=2, location=degrees(place)))
        for way, nodes in {1: [11, 12, 13], 2: [21, 22], 3: [31, 32]}.items():
            tags = {"highway": "residential", "name": NAME}
            writer.add_way(osmium.osm.mutable.Way(id=way, version=way, nodes=nodes, tags=tags))
        members = [("w", 1, "forward")]
        writer.add_relation(osmium.osm.mutable.Relation(id=9, version=4, members=members))
    return path


@pytest.mark.parametrize("name", ["map.osm", "map.osm.pbf"])
def test_an_osc_joins_the_real_nodes_and_applies(tmp_path, name):
    existing, change = write_map(tmp_path / name), tmp_path / "new.osc"
    result = tiledroads.compare(NEW, existing, change)
    assert 3 not in result.edges["source_id"][result.edges["status"] == "existing"].tolist()
    root = ElementTree.parse(change).getroot()
    assert all(int(element.get("id")) < 0 for element in root.find("create"))
    assert [(w.get("id"), w.get("version")) for w in root.find("modify")] == [
        ("1", "1"),
        ("2", "2"),
    ]
    assert root.find("create/way/nd[@ref='12']") is not None

    program("osmium", "apply-changes", existing, change, "-o", applied := tmp_path / "applied.osm")
    program("osmium", "check-refs", "-r", applied)
    roads = read_roads(applied)
    assert roads["name"].dropna().tolist() == [NAME] * 3
    assert shapely.get_num_points(roads.geometry[[1, 2, 3]]).tolist() == [4, 3, 2]
    assert roads.to_crs(CRS).length[[1, 2]].tolist() == pytest.approx([600, 600], abs=0.1)
    assert set(roads["other_tags"].dropna()) == {
        '"surface"=>"paved"',
        '"bridge"=>"yes","layer"=>"1","surface"=>"unpaved"',
    }
    program("osmium", "renumber", applied, "-o", positive := tmp_path / "positive.osm")
    assert route_km(positive, degrees((0, 0)), degrees((0, 400))) == pytest.approx(0.7, abs=0.06)


@pytest.mark.parametrize("name", ["out.osm", "out.osm.pbf"])
@pytest.mark.parametrize("is_osm", [False, True])
def test_a_router_takes_the_merged_network_and_drives_the_new_road(tmp_path, name, is_osm):
    # In so small a map, Routino 3.3 finds no route if the one link between its two junctions is
    # of another class than the roads at them.
    lines = layer([MAIN, NORTH], highway=["residential"] * 2)
    existing = write_map(tmp_path / "map.osm") if is_osm else lines
    tiledroads.compare(NEW, existing, output := tmp_path / name)
    program("osmium", "check-refs", "-r", output)
    trip = degrees((0, 0)), degrees((0, 400))
    assert route_km(output, *trip) == pytest.approx(0.7, abs=0.06)
    if is_osm:
        assert route_km(existing, *trip) is None
        assert [r.version for r in osmium.FileProcessor(output, osmium.osm.RELATION)] == [4]
    if name == "out.osm":
        assert ElementTree.parse(output).getroot().get("upload") == "false"


def test_a_router_takes_an_extracted_network(tmp_path, town_roads):
    town_roads.to_file(output := tmp_path / "town.osm.pbf")
    program("osmium", "check-refs", output)
    assert tiledroads.score(town_roads, output).apls > 0.99
    edge = town_roads.edges.to_crs(4326).nlargest(1, "length_m").iloc[0]
    assert 0 < route_km(output, edge.geometry.coords[0], edge.geometry.coords[-1]) < 0.7


def test_a_map_with_no_versions_cannot_be_edited(tmp_path):
    text = write_map(tmp_path / "a.osm").read_text().replace(' version="1"', "")
    (tmp_path / "b.osm").write_text(text)
    with pytest.raises(tiledroads.InputError, match="out meta"):
        tiledroads.compare(NEW, tmp_path / "b.osm", tmp_path / "new.osc")


def test_edits_to_new_edges_reach_the_osc(tmp_path):
    result = tiledroads.compare(NEW, write_map(tmp_path / "map.osm"))
    result.edges.loc[result.edges["status"] == "new", "highway"] = "track"
    result.to_file(tmp_path / "new.osc")
    assert (tmp_path / "new.osc").read_text().count('v="track"') == 2


def test_changes_alone_and_maproulette_tasks(run, tmp_path):
    NEW.to_file("new.gpkg")
    outputs = "-o", "out.gpkg", "--changes-only", "--maproulette", "tasks.geojson"
    assert run("compare", "new.gpkg", write_map(tmp_path / "map.osm.pbf"), *outputs)[0] == 0
    assert "edges" not in gpd.list_layers("out.gpkg")["name"].tolist()
    tasks = [json.loads(line) for line in Path("tasks.geojson").read_text().split("\x1e")[1:]]
    assert [task["features"][0]["properties"]["rank"] for task in tasks] == [1, 2]
    first = gpd.GeoDataFrame.from_features(tasks[0], 4326).to_crs(CRS)
    assert first.length.sum() == pytest.approx(400.5, abs=1)
