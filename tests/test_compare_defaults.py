"""What `compare` merges and leaves out when it is given no options."""

import geopandas as gpd
import networkx as nx
import numpy as np
import pytest
import shapely
from test_compare import CRS, MAIN, ORIGIN, assert_sound, blocks, degrees, graph_of, layer, metres

import tiledroads

SIDE = [(300, 0), (300, 200)]


def test_an_unlikely_road_stays_in_changes_and_out_of_the_network():
    new = layer([MAIN, SIDE, [(100, 0), (100, 150)]], confidence=[0.95, 0.97, 0.4])
    result = tiledroads.compare(new, layer([MAIN]))
    found = result.changes.query("status == 'new'")
    assert found[["source_id", "merged"]].values.tolist() == [[1, True], [2, False]]
    assert degrees(result) == [1, 1, 1, 3]
    assert degrees(tiledroads.compare(new, layer([MAIN]), min_likelihood=0)) == [1] * 4 + [3, 3]


def test_a_town_beyond_the_map_is_not_new_but_a_street_within_it_is():
    streets = blocks(12)
    is_west = streets[:, :, 0].max(axis=1) < 680
    is_kept = is_west & (np.arange(len(streets)) != 17)
    result = tiledroads.compare(layer(streets), layer(streets[is_kept], (4, 3)))
    assert result.changes.query("status == 'new' and length_m > 90")["source_id"].tolist() == [17]
    outside = layer(streets[~is_west]).length.sum()
    assert metres(result, "not_mapped_area") == pytest.approx(outside, rel=0.01)
    assert result.edges.query("status == 'new'")["source_id"].tolist() == [17]


def test_the_mapped_area_can_be_given():
    area = gpd.GeoSeries([shapely.box(*(ORIGIN - 50), *(ORIGIN + np.array([700, 80])))], crs=CRS)
    result = tiledroads.compare(layer([MAIN, SIDE]), layer([MAIN]), mapped_area=area.to_crs(4326))
    found = metres(result, "new"), metres(result, "not_mapped_area")
    assert found == pytest.approx((80, 120), abs=4)


def test_a_footway_neither_hides_a_road_nor_takes_its_junction():
    lines = [MAIN, np.add(SIDE, (4, 8)), np.add(MAIN, (0, 5))]
    existing = layer(lines, highway=["primary", "footway", "footway"])
    result = tiledroads.compare(layer([MAIN, [(300, 6), (300, 200)]]), existing)
    assert (metres(result, "new"), metres(result, "not_seen")) == pytest.approx((194, 0), abs=1)
    assert (result.edges["highway"] == "primary").sum() == 2
    assert set(tiledroads.compare(existing, existing).changes["status"]) == {"matched"}


@pytest.mark.parametrize("gap", [1, 6, 15, 24, 30, 45])
@pytest.mark.parametrize("is_at_junction", [False, True])
def test_a_gap_is_closed_only_where_the_imagery_shows_road(gap, is_at_junction):
    parts = [[(300, gap), (300, 200)]]
    if not is_at_junction:
        parts = [[(300, 0), (300, 100)], [(300, 100 + gap), (300, 200)]]
    existing = layer([MAIN, *parts], (2, 3))
    result = tiledroads.compare(layer([MAIN, SIDE]), existing)
    assert nx.is_tree(graph_of(result.edges))
    assert result.edges.length.sum() == pytest.approx(800, abs=2)
    assert_sound(result)
    assert not nx.is_connected(graph_of(tiledroads.compare(layer([MAIN, *parts]), existing).edges))


def test_routes_keep_to_oneway_and_maxspeed():
    lines = [np.add(MAIN, (0, 100 * row)) for row in range(3)]
    tags = {"oneway": ["yes", "-1", None], "maxspeed": ["50", "30 mph", "none"]}
    existing = layer(lines, highway="tertiary", u=[1, 3, 5], v=[2, 4, 6], **tags)
    graph = tiledroads.compare(layer(lines), existing).to_networkx()
    speeds = {(u, v): 3.6 * e["length"] / e["travel_time"] for u, v, e in graph.edges(data=True)}
    assert speeds == pytest.approx({(1, 2): 50, (4, 3): 48.28, (5, 6): 40, (6, 5): 40}, abs=0.01)


def test_a_whole_road_that_is_not_seen_is_surer_than_a_part_of_one():
    town = list(blocks(5))
    whole, hidden = [(40, 60), (110, 90)], [(0, -100), (600, -100)]
    seen = [[(0, -100), (260, -100)], [(336, -100), (600, -100)]]
    changes = tiledroads.compare(layer([*seen, *town]), layer([whole, hidden, *town])).changes
    first, second = changes.query("status == 'not_seen'")["confidence"]
    assert 1 > first > 1.5 * second > 0


def test_a_long_network_is_reviewed_in_short_pieces():
    streets = [*blocks(6), [(0, -60), (3000, -60)]]
    frame = layer([[(-99, -99), (3100, -99), (3100, 900), (-99, 900), (-99, -99)]])
    result = tiledroads.compare(layer(streets), frame)
    roads = result.changes.query("status == 'new'").groupby("rank")["length_m"].sum()
    assert roads.sum() == pytest.approx(layer(streets).length.sum(), rel=0.001)
    assert roads.max() < 801 and len(roads) < 25
    assert nx.number_connected_components(graph_of(result.edges)) == 3


@pytest.mark.parametrize("levels", [[0, 1], [1, 0]])
def test_roads_that_the_imagery_shows_at_two_levels_get_no_junction(levels):
    lines = [MAIN, [(300, -200), (300, 200)]]
    new = layer(lines, u=[1, 3], v=[2, 4], bridge=np.array(levels, bool), layer=levels)
    assert degrees(tiledroads.compare(new, layer([MAIN]))) == [1, 1, 1, 1]


def test_one_layer_or_the_graph_can_be_written(tmp_path):
    result = tiledroads.compare(layer([MAIN, SIDE]), layer([MAIN], oneway=["yes"]))
    result.to_file(tmp_path / "a.geojson", layer="changes")
    result.to_file(tmp_path / "a.graphml")
    assert gpd.read_file(tmp_path / "a.geojson")["status"].tolist() == ["new", "matched"]
    assert nx.read_graphml(tmp_path / "a.graphml").number_of_edges() == 4


@pytest.mark.parametrize("step", [0, 0.3])
def test_ways_that_meet_without_sharing_a_node_leave_no_gap_along_a_mapped_road(step):
    along = [[(0, 0), (300, 0)], [(300 + step, 0), (320, 0)], [(320, 0), (600, 0)]]
    lines = [*along, [(320, -100), (320, 100)], [(280, -100), (280, 100)]]
    existing = layer(lines, u=range(0, 10, 2), v=range(1, 10, 2))
    result = tiledroads.compare(layer([MAIN, *lines[3:]]), existing)
    assert metres(result, "new") <= step + 0.5
