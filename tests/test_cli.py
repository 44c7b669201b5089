import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import geopandas as gpd
import networkx as nx
import numpy as np
import pyogrio
import pytest
from rasterio import Affine
from scenes import LEFT, TOP, draw, on_map, write

import tiledroads
from tiledroads.geo.vectors import layers as vectors

COLUMNS = ["u", "v", "key", "length_m", "width_m", "confidence", "bridged_m", "component"]
COLUMNS += ["highway", "speed_kph", "travel_time", "paved", "bridge", "layer", "edge_id"]
COLUMNS += ["source", "date", "geometry"]
STREETS = [[(0, 100), (400, 100)], [(250, 0), (250, 400)]]


@pytest.fixture
def run(run):
    write("mask.tif", draw(STREETS))
    return run


def test_extract_writes_the_documented_geopackage(run, town_file, town_roads):
    code, out, _ = run(
        "extract", town_file, "-o", "new/roads.gpkg", "--active-nodes", "a.gpkg", "--json"
    )
    assert code == 0
    assert json.loads(out) == {
        "output": "new/roads.gpkg",
        "active_nodes": "a.gpkg",
        **town_roads.summary(),
    }
    assert pyogrio.list_layers("new/roads.gpkg").tolist() == [
        ["edges", "LineString"],
        ["nodes", "Point"],
        ["coverage", "Polygon"],
        ["surface", "Polygon"],
        ["layer_styles", None],
    ]
    edges = gpd.read_file("new/roads.gpkg", layer="edges")
    assert list(edges) == COLUMNS
    assert edges.crs == "EPSG:32633"
    in_memory = town_roads.edges.astype({"paved": "boolean"}).to_wkb()
    assert edges.astype({"paved": "boolean"}).to_wkb().to_csv() == in_memory.to_csv()
    assert len(gpd.read_file("a.gpkg")) > 3 * len(town_roads.nodes)


def test_routes_are_found_on_the_networkx_graph(run):
    graph = tiledroads.extract("mask.tif", evidence="mask").to_networkx()
    west, south = (min(graph, key=lambda node: graph.nodes[node][axis]) for axis in "xy")
    assert nx.shortest_path_length(graph, south, west, "length") == pytest.approx(550, abs=8)
    for u, _, line in graph.edges(data="geometry"):
        assert line.coords[0] == (graph.nodes[u]["x"], graph.nodes[u]["y"])


@pytest.mark.parametrize(
    "text",
    [
        "min_width_m,highway,speed_kph\n0,track,18\n10.5,trunk,90\n",
        "Our speeds\r\n\r\nHighway; Speed_kph ;min_width_m;note\r\n"
        "trunk;90,0;10,5;é\r\ntrack;18;2;\r\n;;;\r\n",
    ],
)
def test_travel_times_follow_the_width_table(run, text):
    write("a.tif", np.maximum(draw(STREETS), draw([[(0, 300), (200, 300)]], width=16)))
    Path("speeds.csv").write_bytes(text.encode("cp1252"))
    assert set(tiledroads.extract("a.tif", evidence="mask").edges.highway) == {"residential"}
    edges = tiledroads.extract("a.tif", evidence="mask", speeds="speeds.csv").edges
    assert edges.groupby(["component", "highway"]).size().to_dict() == {
        (0, "track"): 4,
        (1, "trunk"): 1,
    }
    assert edges.groupby("highway").travel_time.sum().tolist() == pytest.approx([160, 8], rel=0.03)
    Path("speeds.csv").write_text(text.replace("18", "18 mph"))
    assert "18 mph" in run("extract", "a.tif", "-o", "a.gpkg", "--speeds", "speeds.csv")[2]


def test_no_imagery_gives_empty_layers_and_says_why(run):
    write("void.tif", np.zeros((3, 99, 99), np.uint16), nodata=0)
    code, out, _ = run("extract", "void.tif", "-o", "out.gpkg")
    assert (code, "no-data" in out) == (0, True)
    assert pyogrio.list_layers("out.gpkg")[0].tolist() == ["edges", "LineString"]
    assert list(gpd.read_file("out.gpkg", layer="edges")) == COLUMNS


def test_the_numbers_on_the_sheet_are_those_that_extract_takes(run):
    colours = {(40, 60, 200): [STREETS[0]], (200, 190, 60): [STREETS[1]]}
    image = np.random.default_rng(0).normal([30, 70, 30], 3, (400, 400, 3))
    for colour, lines in colours.items():
        image[draw(lines, width=14) > 0] = colour
    write("a.tif", image.astype(np.uint8).transpose(2, 0, 1))
    _, out, _ = run("clusters", "a.tif", "-o", "sheet.png", "--clusters", 3, "--json")
    assert cv2.imread("sheet.png").shape[1] > 5 * 256
    for colour, lines in colours.items():
        (number,) = [
            c["number"]
            for c in json.loads(out)["clusters"]
            if np.allclose(c["colour"], colour, atol=4)
        ]
        run(
            "extract",
            "a.tif",
            "-o",
            "r.gpkg",
            "--overwrite",
            "--evidence",
            "fcm",
            "--clusters",
            3,
            "--road-clusters",
            number,
        )
        assert tiledroads.score("r.gpkg", on_map(lines)).f1 > 0.97


def test_fcm_takes_the_suggested_clusters(town_file):
    sheet = tiledroads.clusters(town_file, clusters=8, fuzziness=1.6)
    options = {"evidence": "fcm", "clusters": 8, "fuzziness": 1.6}
    default = tiledroads.extract(town_file, **options).summary()
    assert (
        default == tiledroads.extract(town_file, road_clusters=sheet.suggested, **options).summary()
    )
    assert default != tiledroads.extract(town_file, **options | {"fuzziness": 3}).summary()


def test_the_demo_scores_what_it_wrote(run):
    code, out, _ = run("demo", "here", "--json")
    result = json.loads(out)
    assert code == 0
    assert result["score"]["f1"] > 0.9
    assert result["score"]["apls"] > 0.7
    _, out, _ = run("score", result["paths"]["roads"], result["paths"]["truth"], "--json")
    assert json.loads(out) == pytest.approx(result["score"])
    assert run("demo", "here")[0] == 2


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--clusters 1", "from 2 to 32"),
        ("--clusters 2.5", "whole"),
        ("--fuzziness 1", "from 1.05"),
        ("--threshold nan", "from 0.01"),
        ("--threshold 50", "to 0.99"),
        ("--evidence magic", "auto, fcm"),
        ("--morphology erode", "open, close"),
        ("--morphology open:0", "size from 1"),
        ("--road-clusters 7", "from 1 to 6"),
        ("--road-clusters 0", "from 1"),
        ("--road-clusters 1 --evidence mask", "Drop --road-clusters"),
        ("--max-gap inf", "--tree"),
        ("--max-gap -1", "from 0"),
        ("--grid-spacing 0", "from 2"),
        ("--tile-size 0", "from 16"),
        ("--workers 0", "from 1"),
        ("--bands 1,2", "three"),
        ("--bands 4", "no band 4"),
        ("--source-crs nowhere", "not a CRS"),
        ("--source-crs EPSG:4326", "do not fit"),
        ("--crs EPSG:5703", "no map"),
        ("--pixel-size 1", "Drop --pixel-size"),
        ("--model none.onnx", "Cannot open"),
        ("--model mask.tif", "not an ONNX model"),
        ("--active-nodes out.gpkg", "its own name"),
        ("-o out.txt", ".gpkg or .parquet"),
        ("-o mask.tif/out.gpkg", "not a writable folder"),
    ],
)
def test_a_senseless_option_is_refused_with_the_fix(run, tmp_path, options, named):
    code, out, err = run("extract", "mask.tif", "-o", "out.gpkg", *options.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert named in err
    assert [path.name for path in tmp_path.iterdir()] == ["mask.tif"]


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(tiledroads.InputError, match="Try max_gap"):
        tiledroads.extract("any.tif", maxgap=3)


def truncated(path, image, **profile):
    data = write(path, image, **profile).read_bytes()
    path.write_bytes(data[: len(data) * 9 // 10])


BAD_SOURCES = {
    "does not exist": lambda path, image: None,
    "holds no rasters": lambda path, image: path.mkdir(),
    "Cannot open": lambda path, image: path.write_text("not an image"),
    "truncated": truncated,
    "truncated or damaged": lambda path, image: truncated(path, image, driver="COG"),
    "it is truncated": lambda path, image: truncated(path, image, driver="JPEG"),
    "damaged. Copy": lambda path, image: truncated(path, image[:, :200, :200], driver="PNG"),
    "is truncated. Copy": lambda path, image: truncated(path, image, driver="ENVI"),
    "--source-crs": lambda path, image: write(path, image, crs=None),
    "30.0 m, too coarse": lambda path, image: write(
        path, image, transform=Affine(30, 0, LEFT, 0, -30, TOP)
    ),
    "has 9 bands": lambda path, image: write(path, np.vstack([image] * 3), photometric="rgb"),
    "--bands": lambda path, image: write(path, np.vstack([image, image]), photometric="minisblack"),
}


@pytest.mark.parametrize("named", BAD_SOURCES)
def test_a_bad_source_is_refused_and_the_old_output_kept(run, tmp_path, town, named):
    BAD_SOURCES[named](tmp_path / "bad.tif", town.image)
    (tmp_path / "out.gpkg").write_text("old")
    before = set(tmp_path.iterdir())
    code, _, err = run("extract", "bad.tif", "-o", "out.gpkg", "--overwrite")
    assert (code, err.count("\n")) == (2, 1)
    assert named in err
    assert "bad.tif" in err
    assert (tmp_path / "out.gpkg").read_text() == "old"
    assert set(tmp_path.iterdir()) == before


def test_an_input_layer_is_never_overwritten(run):
    on_map(STREETS).buffer(50).to_file("project.gpkg", layer="area")
    command = (
        "extract",
        "mask.tif",
        "--aoi",
        "project.gpkg#area",
        "-o",
        "project.gpkg",
        "--overwrite",
    )
    assert "its own name" in run(*command)[2]


def test_an_ambiguous_mask_is_named(run):
    mask = draw(STREETS)
    write("two.tif", np.stack([~mask, mask]))
    write("three.tif", np.vstack([mask // 255, np.full_like(mask, 255)]))
    write("hidden.tif", mask, nodata=255)
    for name, named in (("two", "--bands 2"), ("three", "--nodata 255"), ("hidden", "--nodata -1")):
        command = "extract", f"{name}.tif", "-o", "a.gpkg", "--evidence", "mask", "--overwrite"
        assert named in run(*command)[2]
        assert "4 edges" in run(*command, *named.split())[1]


def test_imagery_is_not_taken_for_a_mask(run, town_file):
    assert "not a road mask" in run("extract", town_file, "-o", "out.gpkg", "--evidence", "mask")[2]


def test_an_output_is_replaced_only_on_request(run):
    on_map(STREETS).to_file("out.gpkg", layer="mine")
    command = ("extract", "mask.tif", "-o", "out.gpkg", "--evidence", "mask", "--quiet")
    code, _, err = run(*command)
    assert (code, "--overwrite" in err) == (2, True)
    assert pyogrio.list_layers("out.gpkg")[:, 0].tolist() == ["mine"]
    assert run(*command, "--overwrite") == (0, "", "")
    assert pyogrio.list_layers("out.gpkg")[:3, 0].tolist() == ["mine", "edges", "nodes"]


def test_a_failed_write_leaves_nothing_and_harms_nothing(run, tmp_path, monkeypatch):
    def fill_the_disk(path, layers, about):
        path.write_text("half")
        if "active_nodes" in layers:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(vectors, "write_layers", fill_the_disk)
    (tmp_path / "out.gpkg").write_text("old")
    code, _, err = run(
        "extract", "mask.tif", "-o", "out.gpkg", "--active-nodes", "a.gpkg", "--overwrite"
    )
    assert (code, "No space left" in err) == (1, True)
    assert (tmp_path / "out.gpkg").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mask.tif", "out.gpkg"]


def test_messages_hold_no_secrets():
    error = tiledroads.InputError(
        "Cannot open https://me:secret@127.0.0.1/a.tif?sig=secret as a raster"
    )
    assert str(error) == "Cannot open https://127.0.0.1/a.tif as a raster"


def test_telemetry_is_off_before_the_runtime_loads_and_help_loads_nothing_heavy():
    program = """
import os, sys
import tiledroads.cli.main
assert "numpy" not in sys.modules

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(watch)
tiledroads.extract
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).strip() == b"1"
