"""What `compare` calls new, and the network that it makes."""

import pickle

import geopandas as gpd
import networkx as nx
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import tiledroads

CRS, ORIGIN = 32633, np.array([500_000, 5_000_000])
MAIN = [(0, 0), (600, 0)]


def layer(lines, shift=(0, 0), **columns):
    shapes = [shapely.LineString(np.add(line, ORIGIN) + shift) for line in lines]
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=CRS)


def blocks(side=4, seed=0):
    """The streets of a crooked town, from corner to corner."""
    corners = np.dstack(np.mgrid[:side, :side]) * 150.0
    corners += np.random.default_rng(seed).uniform(-25, 25, corners.shape)
    pairs = (corners[:-1], corners[1:]), (corners[:, :-1], corners[:, 1:])
    return np.vstack([np.stack(pair, axis=2).reshape(-1, 2, 2) for pair in pairs])


def graph_of(edges):
    return nx.from_pandas_edgelist(edges, "u", "v", ["length_m"], nx.MultiGraph)


def metres(result, status):
    return 1000 * result.totals[f"{status}_km"]


def degrees(result):
    return sorted(result.nodes["degree"])


def assert_sound(result):
    edges, nodes = result.edges, result.nodes.set_index("node_id")
    assert nodes.index.is_unique and not edges.duplicated(["u", "v", "key"]).any()
    for column, end in (("u", 0), ("v", -1)):
        tips = shapely.get_point(edges.geometry.to_numpy(), end)
        assert (tips == nodes.geometry[edges[column]].to_numpy()).all()
    assert dict(graph_of(edges).degree) == nodes["degree"].to_dict()
    assert (edges["length_m"] > 0).all() and (result.changes["length_m"] > 0).all()


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(0, 17), st.floats(0, 2 * np.pi))
def test_deleted_streets_are_new_whatever_the_offset_and_go_back_where_they_were(seed, far, angle):
    streets, shift = blocks(seed=seed), far * np.array([np.cos(angle), np.sin(angle)])
    is_deleted = np.random.default_rng(seed).permutation(len(streets)) < 3
    result = tiledroads.compare(layer(streets), layer(streets[~is_deleted], shift).to_crs(4326))
    new = result.changes.query("status == 'new'")
    assert set(new["source_id"]) == set(np.flatnonzero(is_deleted))
    assert metres(result, "new") == pytest.approx(layer(streets[is_deleted]).length.sum(), rel=0.02)
    assert metres(result, "not_seen") == 0
    assert result.totals["offset_m"] == pytest.approx(far, abs=1.5)
    assert nx.is_isomorphic(graph_of(result.edges), nx.MultiGraph(nx.grid_2d_graph(4, 4)))
    assert_sound(result)


_POINT = st.tuples(st.integers(0, 12), st.integers(0, 12))
_TANGLE = st.lists(st.lists(_POINT, min_size=2, max_size=5), max_size=8)


@settings(max_examples=30)
@given(_TANGLE, st.sampled_from([0.3, 4, 30]))
def test_any_tangle_against_itself_has_no_changes(lines, scale):
    roads = layer([np.multiply(line, scale) for line in lines])
    result = tiledroads.compare(roads, roads)
    assert metres(result, "new") == metres(result, "not_seen") == 0
    assert result.edges.length.sum() == pytest.approx(roads.length.sum(), abs=1)
    assert_sound(result)


@settings(max_examples=40)
@given(_TANGLE, _TANGLE, st.sampled_from([0.3, 4, 30]), st.booleans())
def test_any_two_tangles_merge_soundly_and_keep_all_of_the_existing(new, old, scale, join):
    new, old = (layer([np.multiply(line, scale) for line in lines]) for lines in (new, old))
    result = tiledroads.compare(new, old, join_crossings=join)
    for kept in (result.edges.query("status != 'new'"), result.changes.query("status != 'new'")):
        assert kept.length.sum() == pytest.approx(old.length.sum(), abs=1)
    assert_sound(result)


def test_an_extracted_network_against_itself_keeps_its_nodes_and_routes(town_roads):
    result = tiledroads.compare(town_roads, town_roads)
    assert set(result.changes["status"]) == {"matched"}
    same = ["u", "v", "highway", "width_m", "geometry"]
    assert result.edges[same].to_wkb().equals(town_roads.edges[same].to_wkb())
    for column in ("length_m", "travel_time"):
        assert np.allclose(result.edges[column], town_roads.edges[column])


def test_a_map_may_reach_the_far_side_of_the_globe():
    world = gpd.GeoSeries([shapely.LineString([(-165, -45), (-164, -45)])], crs=4326)
    assert metres(tiledroads.compare(layer([MAIN]), world), "not_seen") == pytest.approx(
        78_846, abs=2
    )


@pytest.mark.parametrize("is_split", [False, True])
def test_lines_in_degrees_may_cross_longitude_180(is_split):
    parts = [[(179.997, -17), (-179.997, -17)]]
    if is_split:
        parts = [[(179.997, -17), (180, -17)], [(-180, -17), (-179.997, -17)]]
    added = [[(-179.999, -17), (-179.999, -16.998)], [(-179.999, -16.998), (179.999, -16.998)]]
    existing, new = (
        gpd.GeoSeries(map(shapely.LineString, lines), crs=4326) for lines in (parts, parts + added)
    )
    result = tiledroads.compare(new, existing)
    assert (metres(result, "new"), metres(result, "matched")) == pytest.approx((434, 639), abs=2)
    assert nx.is_tree(graph_of(result.edges))
    for lines in (result.edges, result.changes):
        assert lines["length_m"].sum() == pytest.approx(434 + 639, abs=3)
        assert (lines.bounds["maxx"] - lines.bounds["minx"]).max() < 0.01


def test_the_offset_is_local():
    west, east = blocks(5), np.add(blocks(5, seed=1), (2000, 0))
    existing = layer([*np.add(west, (14, 9)), *np.add(east, (-13, -10))])
    result = tiledroads.compare(layer([*west, *east]), existing)
    assert set(result.changes["status"]) == {"matched"}
    assert metres(tiledroads.compare(layer(west), existing, max_offset=0), "new") > 2000


@pytest.mark.parametrize("other", [[(100, 7), (500, 7)], [(120, -87), (480, 87)]])
def test_a_service_road_or_a_slanting_crossing_is_no_match(other):
    town = list(np.add(blocks(), (0, 200)))
    both, one = layer([MAIN, other, *town]), layer([MAIN, *town], (3, 7))
    assert metres(tiledroads.compare(both, one), "new") == pytest.approx(400, abs=2)
    assert metres(tiledroads.compare(one, both), "not_seen") == pytest.approx(400, abs=2)


def test_a_service_road_is_not_tied_to_the_road_beside_it():
    result = tiledroads.compare(layer([MAIN, [(100, 7), (500, 7)]]), layer([MAIN]))
    assert degrees(result) == [1, 1, 1, 1]


def test_one_wide_road_matches_both_carriageways():
    result = tiledroads.compare(
        layer([MAIN], width_m=[22]), layer([MAIN, np.add(MAIN, (0, 9))]), max_offset=0
    )
    assert set(result.changes["status"]) == {"matched"}


@pytest.mark.parametrize("end", [-3, 0, 6])
def test_a_road_that_ends_about_on_another_joins_it_once_and_shares_out_its_time(end):
    new = layer([MAIN, [(150, 200), (150, end)]], travel_time=[1, 20])
    result = tiledroads.compare(new, layer([MAIN], travel_time=[60], name=["High Street"]))
    assert degrees(result) == [1, 1, 1, 3]
    assert result.edges["travel_time"].tolist() == pytest.approx([15, 45, 20], rel=0.04)
    untimed = tiledroads.compare(new, layer([MAIN], highway=["primary"])).edges[:2]
    assert (3.6 * untimed["length_m"] / untimed["travel_time"]).tolist() == pytest.approx([60, 60])
    assert result.edges["name"].tolist()[:2] == ["High Street"] * 2


@pytest.mark.parametrize("has_junction", [False, True])
@pytest.mark.parametrize(
    ("tags", "joins"),
    [
        ({"bridge": ["no"], "tunnel": [None]}, True),
        ({"bridge": ["viaduct"]}, False),
        ({"TUNNEL": [1]}, False),
        ({"highway": ["motorway"]}, False),
    ],
)
def test_a_new_road_makes_a_crossroads_only_on_the_level(tags, joins, has_junction):
    middle = [(300, 0)] * has_junction
    new = layer([[(0, 0), *middle, (600, 0)], [(300, -200), *middle, (300, 200)]])
    result = tiledroads.compare(new, layer([MAIN], **tags))
    assert nx.is_connected(graph_of(result.edges)) == joins
    assert (result.edges["status"] == "existing").sum() == 1 + joins


def test_existing_lines_join_at_shared_vertices_and_ends_but_not_where_they_only_cross():
    lines = [
        [(0, 0), (100, 0), (200, 0), (600, 0)],
        [(100, -50), (100, 0), (100, 50)],
        [(200, -50), (200, 0), (200, 50)],
        [(300, 0), (300, 50)],
        [(400, -50), (400, 50)],
    ]
    roads = layer(lines, bridge=[None, None, "yes", None, None])
    assert degrees(tiledroads.compare(roads, roads)) == [1] * 9 + [3, 4]
    assert degrees(tiledroads.compare(roads, roads, join_crossings=True)) == [1] * 9 + [3, 4, 4]


def test_both_ways_of_a_street_get_the_junction():
    new = layer([MAIN, [(300, 0), (300, 200)], [(400, -99), (400, 99)]])
    result = tiledroads.compare(new, layer([MAIN, MAIN[::-1]], u=[1, 2], v=[2, 1]))
    assert degrees(result) == [1, 1, 1, 2, 2, 5, 6]


def test_a_line_that_is_drawn_twice_is_new_once():
    side = [(300, 0), (310, 100), (300, 200)]
    result = tiledroads.compare(layer([MAIN, side, side[::-1]]), layer([MAIN]))
    assert degrees(result) == [1, 1, 1, 3]


def test_rank_rises_with_confidence_length_and_what_a_road_connects():
    mapped = [[(0, 0), (2000, 0)], [(0, 200), (300, 200)]]
    added = [[(x, 0), (x, y)] for x, y in [(1500, 60), (1200, 200), (900, 200), (100, 200)]]
    added.append([(600, 50), (600, 250)])
    new = layer([*added, *mapped], confidence=[0.9, 0.3, 0.9, 0.9, 0.9, 1, 1])
    found = tiledroads.compare(new, layer(mapped)).changes.query("status == 'new'")
    assert found["source_id"].tolist() == [3, 2, 0, 4, 1]
    assert found["rank"].tolist() == [1, 2, 3, 4, 5]
    assert found["links"].tolist() == [2, 1, 1, 0, 1]
    assert found["connects_m"].tolist() == [300, 0, 0, 0, 0]


def test_batches_blocks_and_workers_do_not_show(monkeypatch):
    streets = blocks(18)
    kept = np.random.default_rng(0).random((2, len(streets))) < 0.8
    mapped = streets[kept[1]] * 1.003
    mapped[::9, 1] = mapped[::9, 1] * 0.9 + mapped[::9, 0] * 0.1  # Gaps to close.
    across = [[(0, y), (2500, y + 400)] for y in (310, 1490)]
    on_across = [[(x, 280 + 0.16 * x), (x, 310 + 0.16 * x)] for x in range(70, 2500, 130)]
    new = layer([*streets[kept[0]], *np.add(across, (0, 600))])
    existing = layer([*mapped, *across, *on_across], (4, 5))
    existing["name"] = existing.index.astype(str)
    whole = tiledroads.compare(new, existing)
    expected = whole.changes, whole.edges, whole.nodes
    for name in ("assess.measured.BATCH", "jobs.compare.offset._CELLS_AT_ONCE"):
        monkeypatch.setattr(f"tiledroads.{name}", 7)
    monkeypatch.setattr("tiledroads.jobs.compare.blocks.BLOCK_M", 1000.0)
    monkeypatch.setattr("tiledroads.jobs.compare.stored._IN_MEMORY_BYTES", 1)
    parts = tiledroads.compare(new, existing, workers=1)
    for one, other in zip(expected, (parts.changes, parts.edges, parts.nodes), strict=True):
        assert one.to_wkb().equals(other.to_wkb())
    assert pickle.loads(pickle.dumps(parts)).edges.equals(parts.edges)


@pytest.mark.parametrize("half", [4, 7])
def test_a_new_road_across_a_divided_road_joins_both_carriageways(half):
    new = [[(0, 0), (300, 0), (600, 0)], [(300, -200), (300, 0), (300, 200)]]
    existing = layer([np.add(MAIN, (0, half)), np.add(MAIN, (0, -half))])
    result = tiledroads.compare(layer(new, width_m=[22, 6]), existing, max_offset=0)
    assert degrees(result) == [1] * 6 + [4, 4]
    assert_sound(result)


@pytest.mark.parametrize(
    ("lines", "junctions"),
    [
        ([MAIN, [(300, -200), (300, -6)], [(300, 6), (300, 200)]], 0),
        ([MAIN, [(300, -200), (300, 0)], [(305, 0), (305, 200)]], 0),
        ([MAIN, [(300, 0), (500, 80)]], 1),
    ],
)
def test_only_a_ramp_joins_a_motorway(lines, junctions):
    result = tiledroads.compare(layer(lines), layer([MAIN], highway=["motorway"]))
    assert (result.edges["status"] == "existing").sum() == 1 + junctions


@pytest.mark.parametrize("name", ["LENGTH", "travel_tim"])
def test_the_columns_of_a_shapefile_are_shared_out_too(name):
    new = layer([MAIN, [(150, 0), (150, 200)]])
    edges = tiledroads.compare(new, layer([MAIN], **{name: [60]})).edges
    assert edges[name].tolist()[:2] == pytest.approx([15, 45], rel=0.01)
