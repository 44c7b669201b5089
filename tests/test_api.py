"""The public functions as editors, type checkers and readers of errors see them."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import networkx as nx
import pytest
from rasterio import Affine
from scenes import LEFT, TOP, draw, write

import tiledroads
from tiledroads.cli.commands import all_commands
from tiledroads.errors import with_keywords

STREETS = [[(0, 100), (400, 100)], [(250, 0), (250, 400)]]
FUNCTIONS = [name for name in tiledroads.__all__ if name.islower()]
PROGRAM = """
from pathlib import Path
import tiledroads

roads = tiledroads.extract("a.tif", Path("a.gpkg"), max_gap=9, bands=[3, 2, 1], work_dir=Path())
tiledroads.extract(source="a.tif", road_clusters="2,5", morphology="open:1", crs=4326)
f1: float = tiledroads.score(roads, "truth.gpkg").f1
tiledroads.landcover("a.tif", training="b.gpkg", class_names={1: "Trees"}).to_numpy()
tiledroads.extract("a.tif", max_gaps=9)  # wrong
tiledroads.extract("a.tif", max_gap="far")  # wrong
tiledroads.extract("a.tif", bands=1.5)  # wrong
tiledroads.extract()  # wrong
tiledroads.extract("a.tif").edge  # wrong
tiledroads.vehicles("a.tif", treshold=0.3)  # wrong
tiledroads.road_mask("a.tif", tree=True)  # wrong
tiledroads.extrakt("a.tif")  # wrong
"""


def test_mypy_catches_typos_and_wrong_types_in_a_users_program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    root = Path(tiledroads.__file__).parents[1]
    command = sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"
    quick = "--no-site-packages", "--ignore-missing-imports"
    environment = os.environ | {"MYPYPATH": str(root)}
    done = subprocess.run([*command, *quick], cwd=tmp_path, env=environment, capture_output=True)
    lines = done.stdout.decode().splitlines()
    found = {int(line.split(":")[1]) for line in lines if ": error" in line}
    assert found == {at for at, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_keyword_is_spelt_out_typed_and_documented(name):
    function = getattr(tiledroads, name)
    manual = inspect.getdoc(function)
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
        assert parameter.name in manual
    assert ">>> " in manual
    assert " --" not in manual


@pytest.mark.parametrize("command", all_commands(), ids=lambda command: command.name)
def test_each_command_has_help_and_a_public_function(run, command):
    code, out, _ = run(command.name, "--help")
    assert (code, "Example: tiledroads" in out) == (0, True)
    assert {command.function or command.name, command.estimate} - {""} <= set(FUNCTIONS)


def test_errors_name_keywords_in_python_and_flags_on_the_command_line(run):
    with pytest.raises(tiledroads.InputError, match=r'^max_gap="inf" joins .* Add tree=True, or'):
        tiledroads.extract("a.tif", max_gap=float("inf"))
    _, _, err = run("extract", "a.tif", "-o", "a.gpkg", "--max-gap", "inf")
    assert "--max-gap inf joins all nodes in a tree. Add --tree, or" in err


def test_warnings_name_keywords_too(tmp_path, caplog):
    tiledroads.extract(write(tmp_path / "a.tif", draw(STREETS), nodata=255), evidence="mask")
    assert "give nodata=-1." in caplog.text


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Drop --evidence mask, or --aoi.", 'Drop evidence="mask", or `aoi`.'),
        ("--tile-size cannot be 3", "`tile_size` cannot be 3"),
        ("as in --bands 5,3,2.", 'as in bands="5,3,2".'),
        ("Give --training labels.gpkg.", 'Give training="labels.gpkg".'),
        ("a--b.tif, c/--d and --e.tif are missing", "a--b.tif, c/--d and --e.tif are missing"),
    ],
)
def test_flags_are_respelt_and_names_of_files_are_not(flags, keywords):
    assert with_keywords(flags) == keywords


@pytest.mark.parametrize(
    ("name", "unused"),
    [
        ("clusters", {"crs", "work_dir", "tile_size", "threshold"}),
        ("evaluate", {"crs", "work_dir", "speeds", "tree", "max_gap"}),
        ("road_mask", {"crs", "work_dir", "scheduler", "workers", "grid_spacing", "speeds"}),
        ("road_probability", {"threshold", "morphology"}),
        ("train", {"crs", "work_dir", "scheduler"}),
    ],
)
def test_a_function_takes_no_option_that_it_would_ignore(name, unused):
    assert not unused & set(inspect.signature(getattr(tiledroads, name)).parameters)


@pytest.mark.parametrize("in_place", [True, False])
def test_edits_to_the_edges_reach_every_output(tmp_path, in_place):
    roads = tiledroads.extract(write(tmp_path / "a.tif", draw(STREETS)), evidence="mask")
    if in_place:
        roads.edges.drop(index=0, inplace=True)
    else:
        roads.edges = roads.edges[1:].copy()
    roads.edges["name"] = "High Street"
    for suffix in ("gpkg", "geojson", "parquet", "graphml"):
        roads.to_file(tmp_path / f"a.{suffix}")
    read = gpd.read_file(tmp_path / "a.gpkg", layer="edges"), gpd.read_file(tmp_path / "a.geojson")
    for frame in (*read, gpd.read_parquet(tmp_path / "a.parquet")):
        assert frame["name"].tolist() == ["High Street"] * 3
    for graph in (roads.to_networkx(), nx.read_graphml(tmp_path / "a.graphml")):
        assert [name for *_, name in graph.edges(data="name")] == ["High Street"] * 6
    assert roads.summary()["edges"] == 3


def test_roads_are_looked_for_in_pixels_of_up_to_five_metres(tmp_path):
    def extract(size):
        transform = Affine(size, 0, LEFT, 0, -size, TOP)
        mask = draw([[(0, 50), (100, 50)]], (100, 100), 3)
        return tiledroads.extract(
            write(tmp_path / "a.tif", mask, transform=transform), evidence="mask"
        )

    assert extract(5).edges.length_m.sum() == pytest.approx(500, abs=10)
    with pytest.raises(tiledroads.InputError, match="too coarse"):
        extract(5.2)
