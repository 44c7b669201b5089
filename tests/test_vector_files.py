"""Vector files as users really have them: read whole, or refused with the cause."""

import bz2
import json
import os
import struct
import zipfile

import geopandas as gpd
import networkx as nx
import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely
from test_compare import CRS, MAIN, blocks, layer

import tiledroads
from tiledroads import InputError
from tiledroads.geo.vectors.shapes import read_features, read_roads, read_shapes

TOWN = layer(blocks(), name=[f"Street {n}" for n in range(24)])
NODES = "".join(f'<node id="{n}" lat="45.00{n // 2}" lon="15.00{n % 2}"/>' for n in (1, 2, 3))
ROAD = '<tag k="highway" v="service"/>'


def way(number, nodes, tags=ROAD, marks=""):
    refs = "".join(f'<nd ref="{node}"/>' for node in nodes)
    return f'<way id="{number}" {marks}>{refs}{tags}</way>'


def osm(path, body, generator="Overpass API"):
    text = f'<osm version="0.6" generator="{generator}">{body}</osm>'.encode()
    path.write_bytes(bz2.compress(text) if path.suffix == ".bz2" else text)
    return path


@pytest.mark.parametrize("attributes", [False, True])
@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("a.shp", "a.shp"),
        ("a.shp", "a.dbf"),
        *((f"a.{x}",) * 2 for x in ("geojsonl", "gml", "fgb")),
    ],
)
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, cut, attributes):
    TOWN.to_file(tmp_path / name)
    assert len(read_features(tmp_path / name, "lines", attributes=attributes)) == 24
    os.truncate(tmp_path / cut, (tmp_path / cut).stat().st_size * 5 // 6 + 3)
    with pytest.raises(InputError, match="cut short"):
        read_features(tmp_path / name, "lines", attributes=attributes)


@pytest.mark.parametrize(
    "mark",
    [
        {"properties": {"exceededTransferLimit": True}},
        {"links": [{"rel": "next", "href": "items?offset=24"}]},
        {"numberMatched": 90, "numberReturned": 24},
    ],
)
def test_one_page_of_a_service_is_refused(tmp_path, mark):
    (tmp_path / "query").write_text(json.dumps(TOWN.to_crs(4326).__geo_interface__ | mark))
    with pytest.raises(InputError, match="first page"):
        read_shapes(tmp_path / "query", "lines")


@pytest.mark.parametrize("name", ["map.osm", "map.osm.bz2", "MAP.OSM", "interpreter"])
def test_osm_ways_may_come_first_and_be_closed_with_an_amenity(tmp_path, name):
    ring = way(7, [1, 2, 3, 1], ROAD + '<tag k="amenity" v="parking"/>')
    plaza = way(8, [1, 2, 3, 1], ROAD + '<tag k="area" v="yes"/>')
    roads = read_roads(osm(tmp_path / name, ring + plaza + NODES))
    assert roads.index.tolist() == [7] and roads.is_closed.all()
    assert roads["other_tags"].tolist() == ['"amenity"=>"parking"']


def test_osm_positions_on_ways_and_the_edits_of_josm(tmp_path):
    inline = f'<way id="1"><nd lat="45" lon="15"/><nd lat="45.5" lon="15"/>{ROAD}</way>'
    assert read_roads(osm(tmp_path / "a.osm", inline)).total_bounds.tolist() == [15, 45, 15, 45.5]
    edits = '<node id="-1" lat="46" lon="15"/>' + way(-2, [1, -1])
    edits += way(5, [1, 2], marks='action="delete"')
    assert read_roads(osm(tmp_path / "b.osm", NODES + edits, "JOSM")).index.tolist() == [-2]


def test_osm_ways_with_missing_nodes(tmp_path):
    clipped = read_roads(osm(tmp_path / "a.osm", NODES + way(1, [1, 2, 9, 3])))
    assert shapely.get_num_points(clipped.geometry).tolist() == [2]
    with pytest.raises(InputError, match="not their nodes"):
        read_roads(osm(tmp_path / "b.osm", way(1, [1, 2])))
    with pytest.raises(InputError, match="incomplete"):
        read_roads(osm(tmp_path / "c.osm", NODES + "<remark> runtime error: timed out</remark>"))


def test_curves_become_lines(tmp_path):
    arc = struct.pack("<BII6d", 1, 8, 3, 0, 0, 100, 100, 200, 0)
    table = pa.table({"name": ["Crescent"], "geometry": [arc]})
    options = {"geometry_name": "geometry", "geometry_type": "Unknown", "crs": f"EPSG:{CRS}"}
    pyogrio.write_arrow(table, tmp_path / "a.gpkg", **options)
    roads = read_roads(tmp_path / "a.gpkg")
    assert (roads["name"].item(), roads.length.item()) == ("Crescent", pytest.approx(314, abs=1))


def test_a_code_page_is_read_if_declared_or_western_and_else_refused(tmp_path):
    path = tmp_path / "a.shp"
    layer([MAIN], **{"класс": ["Лес"]}).to_file(path, encoding="cp1251")
    assert read_roads(path)["класс"].item() == "Лес"
    path.with_suffix(".cpg").unlink()
    assert len(read_shapes(path, "lines")) == 1
    with pytest.raises(InputError, match="encoding"):
        read_roads(path)
    layer([MAIN], **{"höhe": ["Forêt"]}).to_file(path, encoding="cp1252")
    path.with_suffix(".cpg").unlink()
    assert read_roads(path)["höhe"].item() == "Forêt"


def test_shapefiles_in_the_folders_of_a_zip(tmp_path):
    TOWN.to_file(tmp_path / "roads.shp")
    TOWN.centroid.to_file(tmp_path / "stops.shp")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for part in [*tmp_path.glob("roads.*"), *tmp_path.glob("stops.*")]:
            archive.write(part, f"delivery/data/{part.name}")
        archive.writestr("__MACOSX/delivery/data/._roads.shp", "")
    assert read_roads(tmp_path / "a.zip")["name"].tolist() == TOWN["name"].tolist()
    assert len(read_shapes(f"{tmp_path}/a.zip#stops", "points")) == 24


def test_an_osmnx_edge_of_several_ways_is_read_once_with_its_level(tmp_path):
    graph = nx.MultiDiGraph(crs=f"EPSG:{CRS}")
    graph.add_nodes_from([(1, {"x": 0, "y": 0}), (2, {"x": 90, "y": 0})])
    graph.add_edges_from([(1, 2), (2, 1)], reversed="[False, True]", bridge="True", layer="1")
    nx.write_graphml(graph, tmp_path / "a.graphml")
    assert read_roads(tmp_path / "a.graphml")[["bridge", "layer"]].values.tolist() == [[True, 1]]


@pytest.mark.parametrize(
    ("last", "count"),
    [
        ("Total,3.6,7.1", 3),
        (",3.6,7.1", 3),
        ("Total,,", 3),
        ("Mean,1.2,2.367", 3),
        ("Total,1,2", 4),
    ],
)
def test_a_totals_row_is_no_point(tmp_path, last, count):
    (tmp_path / "a.csv").write_text(f"name,lon,lat\na,1.1,2.2\nb,1.2,2.3\nc,1.3,2.6\n{last}\n")
    assert len(read_shapes(tmp_path / "a.csv", "points")) == count


def test_a_site_grid_is_measured_in_its_unit_and_never_put_on_the_globe():
    site = TOWN.set_crs('LOCAL_CS["Mine",UNIT["foot",0.3048]]', allow_override=True)
    score = tiledroads.score(site, site)
    assert (score.f1, score.truth_km) == pytest.approx((1, TOWN.length.sum() * 0.3048e-3))
    with pytest.raises(InputError, match="engineering"):
        tiledroads.score(site, TOWN)


def test_degrees_with_no_crs_are_scored_as_degrees():
    one, other = (
        lines.to_crs(4326).set_crs(None, allow_override=True)
        for lines in (TOWN.geometry, TOWN.translate(70, 70))
    )
    expected = tiledroads.score(TOWN, TOWN.translate(70, 70)).f1
    assert tiledroads.score(one, other).f1 == pytest.approx(expected, abs=1e-3) and expected < 0.2


@pytest.mark.parametrize("place", [(0, 0), (-165, -45)])
def test_a_far_stray_line_counts_for_its_own_length_only(place):
    stray = shapely.LineString([place, np.add(place, (0, 0.001))])
    truth = gpd.GeoSeries([*TOWN.to_crs(4326).geometry, stray], crs=4326)
    score, km = tiledroads.score(TOWN.translate(3, 3), truth), TOWN.length.sum() / 1000
    assert score.correctness == pytest.approx(1)
    assert score.completeness == pytest.approx(km / (km + 0.111), abs=1e-3)


def test_two_folders_are_pooled_and_a_missing_scene_is_all_missed(run, tmp_path):
    for folder in ("found", "true"):
        (tmp_path / folder).mkdir()
    for name, length in {"a.1": 600, "b": 200, "empty": 0}.items():
        layer([[(0, 0), (length, 0)]][:length]).to_file(f"true/{name}.truth.geojson")
    layer([MAIN]).to_file("found/a.1.gpkg")
    layer([[(0, 0), (400, 0)]]).to_file("found/empty.gpkg")
    score = json.loads(run("score", "found", "true", "--json")[1])
    figures = [score[key] for key in ("completeness", "correctness", "apls")]
    assert figures == pytest.approx([0.75, 0.6, 0.5], abs=1e-3)
