"""Outputs, each read back by something other than its writer."""

import json
import sqlite3

import fiona
import geopandas as gpd
import networkx as nx
import numpy as np
import osmnx
import pytest
import rasterio
import shapely
from pyarrow import parquet
from rio_cogeo import cog_validate
from scenes import LEFT, TOP, TRANSFORM, draw, in_pixels, maze, write

import tiledroads

COLUMNS = ["u", "v", "key", "length_m", "width_m", "confidence", "bridged_m"]


@pytest.fixture(scope="module")
def nothing(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("empty") / "a.tif", np.zeros((9, 9)), nodata=-1)
    return tiledroads.extract(path, evidence="mask")


@pytest.mark.parametrize("name", ["a.gpkg", "дороги [1].FGB", "a b!/c!.shp", "a.geojson"])
def test_vector_formats(tmp_path, town_roads, nothing, name):
    town_roads.to_file(tmp_path / name)
    with fiona.open(tmp_path / name) as layer:
        read = gpd.GeoDataFrame.from_features(layer, layer.crs.to_wkt())
    assert read.crs == ("EPSG:4326" if name == "a.geojson" else "EPSG:32633")
    ours, theirs = (
        frame.to_crs(32633).sort_values(COLUMNS[:3]).reset_index()
        for frame in (town_roads.edges, read)
    )
    np.testing.assert_allclose(theirs[COLUMNS], ours[COLUMNS], atol=1e-9)
    assert theirs.geom_equals_exact(ours, 0.01).all()
    nothing.to_file(tmp_path / name, overwrite=True)
    with fiona.open(tmp_path / name) as layer:
        assert not list(layer)


def test_geojson_follows_rfc_7946_and_records_its_making(tmp_path, town_roads):
    town_roads.to_file(tmp_path / "a.geojson")
    document = json.loads((tmp_path / "a.geojson").read_text())
    assert "crs" not in document
    assert document["features"][0]["geometry"]["coordinates"][0] == pytest.approx(
        [15, 48.75], abs=0.1
    )
    assert document["tiledroads"]["sources"] == ["town.tif"]


def test_the_geopackage_records_its_making(tmp_path, town_file):
    tiledroads.extract(
        town_file, tmp_path / "a.gpkg", evidence="fcm", morphology="close:3", crs=3857
    )
    with sqlite3.connect(tmp_path / "a.gpkg") as database:
        (record,) = database.execute("select metadata from gpkg_metadata").fetchone()
        systems = database.execute("select distinct srs_id from gpkg_geometry_columns").fetchall()
    assert all(text in record for text in (tiledroads.__version__, "close:3", "town.tif"))
    assert systems == [(3857,)]


def test_geoparquet(tmp_path, town_roads, nothing):
    town_roads.to_file(path := tmp_path / "a.parquet")
    assert gpd.read_parquet(path).equals(town_roads.edges)
    file = parquet.ParquetFile(path).metadata
    assert json.loads(file.metadata[b"geo"])["version"] == "1.1.0"
    assert file.row_group(0).column(0).compression == "ZSTD"
    corner = LEFT, TOP - 200, LEFT + 200, TOP
    expected = town_roads.edges.envelope.intersects(shapely.box(*corner)).sum()
    assert 0 < len(gpd.read_parquet(path, bbox=corner)) == expected < len(town_roads.edges)
    town_roads.to_file(path, layer="nodes", overwrite=True)
    assert gpd.read_parquet(path).equals(town_roads.nodes)
    nothing.to_file(path, overwrite=True)
    assert gpd.read_parquet(path).empty


def test_osmnx_validates_and_routes(tmp_path, town_roads):
    town_roads.to_file(tmp_path / "a.graphml")
    lengths = []
    for graph in (town_roads.to_networkx(), osmnx.load_graphml(tmp_path / "a.graphml")):
        osmnx.convert.validate_graph(graph)
        largest = max(nx.weakly_connected_components(graph), key=len)
        start, *_, end = sorted(largest, key=lambda node: graph.nodes[node]["y"])
        route = osmnx.shortest_path(graph, start, end)
        lengths.append(osmnx.routing.route_to_gdf(graph, route).length.sum())
    assert lengths[0] == pytest.approx(lengths[1])
    assert lengths[0] > 500


@pytest.mark.parametrize("name", ["a.gpkg", "a!/b!.shp", "a.parquet", "a.graphml"])
def test_what_was_written_is_read_again_here_and_by_url(server, town_roads, name):
    town_roads.to_file(server.folder / name)
    for place in (server.folder / name, f"{server.url}/{name}?sig=1"):
        score = tiledroads.score(place, town_roads)
        assert (score.f1, score.proposal_km) == pytest.approx((1, score.truth_km))


def test_an_old_shapefile_is_guarded_and_replaced_whole(tmp_path, town_roads):
    (tmp_path / "a.qix").write_text("an index of other lines")
    with pytest.raises(tiledroads.InputError, match=r"a\.qix exists"):
        town_roads.to_file(tmp_path / "a.shp")
    town_roads.to_file(tmp_path / "a.shp", overwrite=True)
    assert sorted(p.suffix for p in tmp_path.iterdir()) == [".cpg", ".dbf", ".prj", ".shp", ".shx"]


@pytest.mark.parametrize("tile_size", [64, 2048])
def test_coverage_tells_no_road_from_no_imagery(tmp_path, tile_size):
    mask = draw([[(0, 30), (400, 30)]], shape=(300, 400))
    mask[100:200, 120:260] = 7
    path = write(tmp_path / "a.tif", mask, nodata=7)
    (observed,) = in_pixels(tiledroads.extract(path, evidence="mask", tile_size=tile_size).coverage)
    assert observed.equals(shapely.box(0, 0, 400, 300) - shapely.box(120, 100, 260, 200))


def test_mask_and_membership_are_cogs_on_the_sources_grid(tmp_path):
    source = maze(1100)[:, :700].copy()
    source[:50] = 7
    outputs = {role: tmp_path / f"{role}.tif" for role in ("mask", "membership")}
    tiledroads.extract(
        write(tmp_path / "a.tif", source, nodata=7), evidence="mask", tile_size=192, **outputs
    )
    for path in outputs.values():
        assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
        with rasterio.open(path) as dataset:
            assert (dataset.transform, dataset.crs) == (TRANSFORM, "EPSG:32633")
            values = dataset.read(1, masked=True)
            assert (values.mask == (source == 7)).all()
            np.testing.assert_allclose(values[50:], source[50:] > 0, atol=0.005)
            assert dataset.read(1, out_shape=(100, 70), masked=True).mean() > 0.05


def test_the_report_shows_this_run(run, town):
    write("<b>town & co.tif", town.image)
    code, out, _ = run(
        "extract", "<b>town & co.tif", "-o", "a.gpkg", "--report", "a.html", "--json"
    )
    with open("a.html") as file:  # noqa: PTH123
        page = file.read()
    assert code == 0
    assert "&lt;b&gt;town &amp; co.tif" in page
    assert f"<dd>{json.loads(out)['edges']} " in page
    assert ">join<" in page.lower()


def test_a_dry_run_reads_no_pixel_and_writes_nothing(run, tmp_path):
    write("a.tif", np.zeros((3, 300, 500), np.uint16))
    with open("a.tif", "r+") as file:  # noqa: PTH123
        file.truncate(5000)
    size = json.loads(
        run("extract", "a.tif", "-o", "a.gpkg", "--dry-run", "--tile-size", 256, "--json")[1]
    )
    assert (size["area_km2"], size["tiles"]) == (0.15, 4)
    assert size["bytes_to_read"] == pytest.approx(900_000, rel=0.01)
    assert "500 x 300 px" in run("extract", "a.tif", "--dry-run")[1]
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
