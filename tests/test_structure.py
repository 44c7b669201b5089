"""Overpasses, borders, surfaces, classes and ids: what F1 does not see."""

import cv2
import geopandas as gpd
import networkx as nx
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine
from scenes import TRANSFORM, assert_same, assert_sound, draw, in_pixels, on_map, write
from scipy.special import expit

import tiledroads
from tiledroads.demo.town import generate_town
from tiledroads.geo.box import Box
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.stitch import borders, cleanup, junctions, overpasses
from tiledroads.jobs.roads.stitch.classes import CLASSES, Traits, classify, strokes
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.tiles import details
from tiledroads.jobs.roads.tiles.nodes import NODE, NodeFinder
from tiledroads.kernels.arrays import hashed


def graph_of_lines(lines, **fields):
    """Active nodes every 6 m along lines, which meet wherever they cross."""
    pieces = shapely.get_parts(shapely.union_all([shapely.LineString(line) for line in lines]))
    points, line = shapely.get_coordinates(shapely.segmentize(pieces, 6), return_index=True)
    points, node = np.unique(points.round(6), axis=0, return_inverse=True)
    edges = np.sort(np.column_stack([node[:-1], node[1:]])[line[:-1] == line[1:]], axis=1)
    nodes = np.zeros(len(points), NODE)
    nodes["position"], nodes["radius"], nodes["clearance"] = points, 4, 50
    nodes["evidence"], nodes["height"] = 0.9, np.nan
    for name, value in fields.items():
        nodes[name] = value(points) if callable(value) else value
    return Graph(nodes, points, edges, np.zeros(len(edges), bool), 1.0)


def untied(graph, observed=None):
    return overpasses.separated(graph, observed or shapely.box(-200, -200, 200, 200))


def interchange(degrees):
    """Two carriageways along the columns, and one road across them."""
    way = np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    lines = [[(-9, -150), (-9, 150)], [(9, -150), (9, 150)], [-150 * way, 150 * way]]
    return lines, lambda points: np.abs(points @ [way[1], -way[0]]) < 1


@given(degrees=st.integers(35, 145), is_over=st.booleans())
def test_a_knot_on_a_deck_becomes_roads_that_cross(degrees, is_over):
    lines, on_road = interchange(degrees)
    graph = untied(graph_of_lines(lines, deck=0.9, upper=lambda points: on_road(points) == is_over))
    assert (graph.degree.max(), len(graph.chains), len(graph.crossings)) == (2, 3, 2)
    assert graph.lengths.sum() == pytest.approx(900)
    for upper, lower in graph.points[graph.edges[graph.crossings]]:
        assert (on_road(upper).all(), on_road(lower).all()) == (is_over, not is_over)


def test_where_unsure_the_junction_stays():
    lines, _ = interchange(90)
    assert untied(graph_of_lines(lines, deck=0.3)).degree.max() == 4
    tee = [lines[0], [(-9, 0), (-90, 0)]]
    assert untied(graph_of_lines(tee, deck=1)).degree.max() == 3


def test_the_crossroads_of_two_ramps_beside_a_bridge_stays():
    lines, on_road = interchange(90)
    lines.append([(-60, -150), (-60, 150)])
    deck = lambda points: np.where(np.abs(points[:, 0]) < 25, 0.99, 0.45)  # noqa: E731
    graph = untied(graph_of_lines(lines, deck=deck, upper=on_road))
    assert len(graph.crossings) == 2
    np.testing.assert_allclose(graph.points[graph.degree > 2], [(-60, 0)], atol=1e-6)


def test_a_carriageway_that_broke_under_the_deck_is_joined_through():
    lines, on_road = interchange(90)
    lines[1:2] = [[(9, -150), (9, 0)], [(9, 14), (9, 150)]]
    graph = untied(graph_of_lines(lines, deck=0.9, upper=on_road))
    assert (graph.degree.max(), len(graph.chains), len(graph.crossings)) == (2, 3, 2)
    assert graph.lengths.sum() == pytest.approx(900)


def test_a_road_under_a_deck_runs_on_to_the_edge_of_the_imagery():
    on_road = interchange(90)[1]
    tees = [[(-9, -150), (-9, 0)], [(9, -150), (9, 0)], [(-150, 0), (150, 0)]]
    fields = {"deck": 0.9, "upper": on_road, "clearance": lambda points: 15 - points[:, 1]}
    graph = untied(graph_of_lines(tees, **fields), shapely.box(-200, -200, 200, 15))
    assert (graph.degree.max(), len(graph.crossings)) == (2, 2)
    ends = graph.points[graph.nodes["border"]]
    np.testing.assert_allclose(sorted(ends.tolist()), [(-9, 15), (9, 15)], atol=0.1)


def test_heights_find_an_overpass_and_overrule_a_false_one():
    lines, on_road = interchange(90)
    raised = graph_of_lines(lines, deck=0, height=lambda points: 100 + 6 * on_road(points))
    graph = untied(raised)
    assert on_road(graph.points[graph.edges[graph.crossings[:, 0]]].reshape(-1, 2)).sum() == 4
    assert untied(graph_of_lines(lines, deck=1, height=100)).degree.max() == 4
    tree = graph_of_lines(lines, deck=0, height=lambda points: 9 * (np.hypot(*points.T) < 11))
    assert untied(tree).degree.max() == 4


@pytest.mark.parametrize(("resolution", "max_gap"), [(1, 40), (1, 91), (0.5, 40)])
def test_each_of_the_details_reaches_the_nodes_under_its_own_name(resolution, max_gap):
    finder, tile = NodeFinder(RoadOptions(max_gap=max_gap), resolution), Box(64, 128, 192, 256)
    side = 128 + 2 * finder.reach
    mask = draw([[(0, side / 2), (side, side / 2)]], (side, side))[None] // 255 * 2
    planes = np.full((8, side // 4, side // 4), 128, np.uint8)
    planes[4:] += np.array([0, 16, 32, 48], np.uint8)[:, None, None]
    grey = np.full_like(mask[0], 200)
    nodes = finder(tile, mask, np.stack([grey, details.packed(planes, grey, grey)])).nodes
    found = [nodes[name].mean() for name in ("deck", "upper", "motorway", "unpaved")]
    assert found == pytest.approx(expit([0, 1, 2, 3]), abs=0.01)


@pytest.mark.parametrize(
    ("red", "blue", "width", "verdict"),
    [(170, 120, 5, "unpaved"), (170, 120, 16, "paved"), (90, 95, 5, "paved"),
     (230, 225, 5, "unknown"), (90, 90, 5, "unknown")],
)  # fmt: skip
def test_colour_tells_earth_from_paving_or_nothing(red, blue, width, verdict):
    bands = np.full((2, 64, 64), 60, np.uint8)
    bands[:, 30:35] = np.array([red, blue])[:, None, None]
    plane = details.packed(np.zeros((8, 16, 16), np.uint8), *bands)
    (share,) = details.at_points(plane, np.array([[32.0, 32.0]]), np.array([width]))["unpaved"]
    assert ("paved", "unknown", "unpaved")[np.digitize(share, [0.3, 0.7])] == verdict


def test_carriageways_part_in_the_rim_and_a_road_that_grazes_it_stays():
    def in_rim(line):
        rim = graph_of_lines([line], divided=True, clearance=lambda points: points[:, 0])
        return len(borders.without_u_turns(rim).chains)

    assert in_rim([(90, 0), (4, 0), (4, 20), (90, 20)]) == 2
    assert in_rim([(40, -90), (4, 0), (40, 90)]) == 1


def test_a_road_is_not_carried_on_to_the_edge_across_itself():
    loop = [(300, 5), (100, 5), (100, 80), (203, 80), (203, 12)]
    graph = graph_of_lines([loop], clearance=lambda points: points[:, 1], border=True)
    graph = borders.reaching_the_edge(graph, shapely.box(0, 0, 310, 400))
    assert shapely.is_simple(shapely.multilinestrings(graph.points[graph.edges[graph.lengths > 0]]))
    assert graph.points[:, 1].min() == 5 and graph.points[:, 0].max() > 309


def test_pixels_of_a_web_map_at_zoom_15_give_roads(town, tmp_path):
    side = round(town.image.shape[1] / 4.77)
    coarse = [cv2.resize(band, (side, side), interpolation=cv2.INTER_AREA) for band in town.image]
    transform = TRANSFORM * Affine.scale(town.image.shape[1] / side)
    roads = tiledroads.extract(write(tmp_path / "a.tif", np.stack(coarse), transform=transform))
    assert tiledroads.score(roads, on_map(town.roads)).f1 > 0.6


def test_levels_rise_over_one_another_and_stop():
    assert overpasses.layers(np.array([1, 2]), np.array([0, 1]), 4).tolist() == [0, 1, 2, 0]
    assert overpasses.layers(np.array([0, 1, 2]), np.array([1, 0, 2]), 3).max() <= 5


def test_rungs_go_from_a_motorway_and_stay_on_a_street():
    lines = [*interchange(90)[0][:2], [(-9, 0), (9, 0)]]
    assert cleanup.without_rungs(graph_of_lines(lines, motorway=0.9)).degree.max() == 2
    assert cleanup.without_rungs(graph_of_lines(lines, motorway=0.1)).degree.max() == 3


def test_two_forks_are_one_crossroads_only_if_the_roads_cross():
    def forks(lines):
        degree = junctions.merged(graph_of_lines(lines, width=14)).degree
        return sorted(degree[degree > 2])

    split = [[(-90, 0), (-4, -4), (0, -90)], [(90, 0), (4, 4), (0, 90)], [(-4, -4), (4, 4)]]
    assert forks(split) == [4]
    gap_in_median = [[(-6, -90), (-6, 90)], [(6, -90), (6, 90)], [(-6, 0), (6, 0)]]
    assert forks(gap_in_median) == [3, 3]


def test_a_roundabout_is_round_and_a_small_block_stays_square():
    def radii(lines):
        graph = graph_of_lines(lines)
        on_loop = np.abs(graph.points).max(axis=1) <= 20
        return np.hypot(*junctions.with_round_rings(graph).points[on_loop].T)

    turns = np.arange(9) * np.pi / 4
    ring = np.round([np.cos(turns), np.sin(turns)], 9).T * np.resize([20, 16], 9)[:, None]
    assert np.ptp(radii([ring, *([corner, 5 * corner] for corner in ring[:8:2])])) < 0.01
    block = np.array([(16, 16), (16, -16), (-16, -16), (-16, 16), (16, 16)])
    streets = [[corner, corner * [6, 1]] for corner in block[:4]]
    assert np.ptp(radii([block, *streets])) > 5


def test_a_ramp_merges_at_a_shallow_angle():
    lines = [[(0, -200), (0, 200)], [(40, -170), (7, -6), (0, 0)]]
    graph = junctions.with_tapered_ramps(graph_of_lines(lines, motorway=0.9))
    (fork,) = np.flatnonzero(graph.degree == 3)
    arms = graph.directions(1)[graph.ends_at_forks([fork])[0]]
    assert np.degrees(np.arcsin(np.abs(arms[:, 0]).max())) == pytest.approx(11.5, abs=2)
    assert len(graph.chains) == 3
    street = graph_of_lines(lines, motorway=0.1)
    assert junctions.with_tapered_ramps(street) is street


def test_a_kink_goes_from_a_straight_road_and_a_corner_stays():
    kinked = graph_of_lines([[(0, -60), (0, -5), (3, 0), (0, 5), (0, 60)]])
    assert np.abs(cleanup.without_kinks(kinked).points[:, 0]).max() < 1e-6
    corner = graph_of_lines([[(0, -60), (0, 0), (60, 0)]])
    np.testing.assert_array_equal(cleanup.without_kinks(corner).points, corner.points)


def test_classes_follow_the_whole_road():
    """A long road of three edges, a street off it as wide, a stub, and a motorway with a ramp."""
    ends = np.array([[0, 1], [1, 2], [2, 3], [1, 4], [2, 5], [6, 7], [7, 8], [7, 9]])
    ways = np.array([[0, 1]] * 3 + [[1, 0]] * 2 + [[0, 1]] * 2 + [[0.34, 0.94]], float)
    traits = Traits(
        length_m=np.array([900, 30, 900, 300, 25, 900, 900, 300.0]),
        width_m=np.array([11, 11, 11, 11, 6, 14, 14, 7.0]),
        motorway=np.array([0, 0, 0, 0, 0, 0.9, 0.9, 0.4]),
        unpaved=np.zeros(8),
        divided=np.zeros(8),
    )
    sums = 1000 * traits.length_m[:, None] * np.column_stack([np.ones(8), *traits[1:]])
    stroke = strokes(ends, np.stack([ways, -ways], axis=1))
    of_stroke = Traits.of((stroke[:, None] == stroke) @ sums)
    found = classify(ends, traits, of_stroke, np.arange(10) == 5)
    assert [CLASSES[place] for place in found] == [
        *["tertiary"] * 3, "residential", "service", "motorway", "motorway", "motorway_link",
    ]  # fmt: skip


@pytest.mark.parametrize("degrees", [0, 20, 45, 62])
def test_a_road_runs_straight_to_the_edge_and_is_no_dead_end_there(tmp_path, degrees):
    through = shapely.affinity.rotate(shapely.LineString([(-200, 200), (600, 200)]), degrees)
    side = shapely.affinity.rotate(
        shapely.LineString([(200, 200), (200, 300)]), degrees, (200, 200)
    )
    mask = draw([through.coords, side.coords], width=12)
    roads = tiledroads.extract(write(tmp_path / "mask.tif", mask), evidence="mask")
    assert_sound(roads)
    tips = roads.nodes.query("degree == 1")
    to_edge = in_pixels(tips).distance(shapely.box(0, 0, 400, 400).exterior)
    assert sorted(zip(tips.border, to_edge < 0.2, strict=True)) == [(0, 0), (1, 1), (1, 1)]
    assert in_pixels(tips[tips.border]).distance(through).max() < 1.5
    assert shapely.get_num_coordinates(roads.edges.geometry).max() <= 4
    # An outline cuts across the steps of a slanting edge, a third of a pixel from their middle.
    slack = 0.36 * roads.surface.length.sum()
    assert roads.surface.area.sum() == pytest.approx((mask > 0).sum(), abs=slack)


def test_a_bridged_gap_meets_the_road_that_it_crosses(tmp_path):
    mask = draw([[(30, 200), (184, 200)], [(216, 200), (370, 200)], [(200, 30), (200, 370)]])
    roads = tiledroads.extract(write(tmp_path / "mask.tif", mask), evidence="mask")
    assert sorted(roads.nodes.degree) == [1, 1, 1, 1, 4]


def test_two_bridged_gaps_meet_where_they_cross(tmp_path):
    arms = [[(30, 200), (186, 200)], [(214, 200), (370, 200)]]
    mask = draw([*arms, *(np.flip(arm, axis=1) for arm in arms)], width=6)
    roads = tiledroads.extract(write(tmp_path / "mask.tif", mask), evidence="mask")
    assert sorted(roads.nodes.degree) == [1, 1, 1, 1, 4]
    assert in_pixels(roads.nodes.query("degree == 4")).distance(shapely.Point(200, 200)).max() < 2


@pytest.fixture(scope="module")
def big_town():
    return generate_town(1200, 0)


@pytest.fixture(scope="module")
def big_file(big_town, tmp_path_factory):
    return write(tmp_path_factory.mktemp("town") / "town.tif", big_town.image)


@pytest.fixture(scope="module")
def big_roads(big_file):
    return tiledroads.extract(big_file)


def assert_routes_by_the_ramps(roads, town):
    bridge = on_map([town.bridge.coords])[0]
    motorways = on_map(
        [
            road.coords
            for road, kind in zip(town.roads, town.kinds, strict=True)
            if kind == "motorway"
        ]
    )
    assert not roads.nodes.intersects(bridge.buffer(8, cap_style="flat")).any()
    near = roads.edges[roads.edges.intersects(bridge.buffer(3, cap_style="flat"))]
    upper, lower = near[near.bridge], near[~near.bridge]
    assert (upper.layer.tolist(), lower.layer.tolist()) == ([1], [0, 0])
    assert lower.crosses(upper.geometry.iloc[0]).all()
    assert lower.clip(bridge.buffer(100)).within(motorways.buffer(4).union_all()).all()
    graph = roads.to_networkx()
    for edge in lower.itertuples():
        route = nx.shortest_path(graph, upper.u.iloc[0], edge.u, "length")
        assert nx.path_weight(graph, route, "length") > 150


def test_a_route_through_the_interchange_takes_a_ramp(big_town, big_roads):
    assert_sound(big_roads)
    assert_routes_by_the_ramps(big_roads, big_town)
    assert big_roads.edges.bridge.sum() == 1  # No crossroads is taken for an overpass.
    by_class = big_roads.edges.groupby("highway").length_m.sum()
    assert by_class.idxmax() == "residential"
    assert by_class["motorway"] > 1000


def test_a_surface_model_gives_the_same_interchange(big_town, big_file, tmp_path):
    raised = [road for road, level in zip(big_town.roads, big_town.levels, strict=True) if level]
    heights = 50 + 7 * (draw([road.coords for road in raised], (1200, 1200), 16) > 0)
    file = write(tmp_path / "heights.tif", heights.astype(np.float32))
    assert_routes_by_the_ramps(tiledroads.extract(big_file, heights=file), big_town)


def test_the_surface_is_the_pavement_whatever_the_tiles(big_town, big_file, big_roads):
    true = on_map([road.coords for road in big_town.roads]).buffer(np.array(big_town.widths) / 2)
    true, found = true.union_all(), big_roads.surface.union_all()
    assert big_roads.surface.is_valid.all()
    assert (true & found).area / (true | found).area > 0.65
    tiled = tiledroads.extract(big_file, tile_size=448)
    assert_same(big_roads, tiled)
    assert tiled.surface.geom_equals_exact(big_roads.surface, 0).all()


def test_ids_stay_where_the_imagery_did(big_town, big_roads, tmp_path):
    image = big_town.image.copy()
    image[:, :200, :200] = image[::-1, 400:600, 400:600]
    after = tiledroads.extract(write(tmp_path / "after.tif", image))
    far = on_map([[(0, 0), (200, 200)]]).envelope.buffer(450).iloc[0]
    for layer, column in (("edges", "edge_id"), ("nodes", "node_id")):
        old, new = getattr(big_roads, layer), getattr(after, layer).set_index(column)
        untouched = old[~old.intersects(far)].set_index(column)
        assert len(untouched) > 20
        assert new.index.is_unique
        assert new.geometry[untouched.index].geom_equals_exact(untouched.geometry, 1e-6).all()
    assert set(after.edges.edge_id) != set(big_roads.edges.edge_id)


@given(st.lists(st.tuples(st.integers(-(2**62), 2**62), st.integers(-9, 9)), unique=True))
def test_hashes_differ_and_fit_a_float(rows):
    ids = hashed(*np.array(rows, np.int64).reshape(-1, 2).T)
    assert len(set(ids.astype(float).tolist())) == len(rows)
    assert ((ids > 0) & (ids <= 2**52)).all()


def test_zones_total_the_network(run, town_file):
    halves = on_map([[(-50, -50), (300, 2000)], [(300, -50), (2000, 2000)]]).envelope
    gpd.GeoDataFrame({"name": ["west", "east"]}, geometry=halves).to_file("districts.gpkg")
    assert run("extract", town_file, "-o", "roads.gpkg", "--zones", "districts.gpkg")[0] == 0
    edges, nodes, surface, zones = (
        gpd.read_file("roads.gpkg", layer=name) for name in ("edges", "nodes", "surface", "zones")
    )
    assert zones.name.tolist() == ["west", "east"]
    assert zones.length_m[0] == pytest.approx(edges.clip(halves[0]).length.sum(), rel=0.01)
    for name, length in edges.groupby("highway").length_m.sum().items():
        assert zones[f"{name}_m"].sum() == pytest.approx(length, abs=1)
    assert zones.junctions.sum() == (nodes.degree > 2).sum()
    assert zones.surface_m2.sum() == pytest.approx(surface.area.sum(), rel=0.01)
    assert (zones.paved_m2 <= zones.surface_m2).all()
    assert zones.observed_share.between(0.01, 0.9).all()
    assert "edges" in pyogrio.read_dataframe("roads.gpkg", layer="layer_styles").f_table_name.values
    assert ".gpkg" in run("extract", town_file, "-o", "a.fgb", "--zones", "districts.gpkg")[2]


def test_resolution_changes_the_rasters_and_not_the_roads(town_file, tmp_path):
    plain = tiledroads.extract(town_file, mask=tmp_path / "plain.tif")
    assert_same(plain, tiledroads.extract(town_file, mask=tmp_path / "fine.tif", resolution=0.5))
    with rasterio.open(tmp_path / "plain.tif") as one, rasterio.open(tmp_path / "fine.tif") as two:
        assert (two.res, two.bounds) == ((0.5, 0.5), one.bounds)
        np.testing.assert_array_equal(two.read(1), one.read(1).repeat(2, 0).repeat(2, 1))
