"""The motorway, ramps and bridge of the larger generated towns."""

import networkx as nx
import numpy as np
import pytest
import shapely

from tiledroads.demo.town import generate_town


@pytest.fixture(scope="module")
def large():
    return generate_town(1200, seed=3)


def of_kind(town, kind):
    return [road for road, its in zip(town.roads, town.kinds, strict=True) if its == kind]


def test_only_the_bridge_crosses_a_road_without_joining_it(large):
    roads = np.array(large.roads)
    above, below = shapely.STRtree(roads).query(roads, "crosses")
    pairs = [(a, b) for a, b in zip(above, below, strict=True) if large.levels[a] == 1]
    assert len(above) == 4
    assert [large.kinds[b] for _, b in pairs] == ["motorway", "motorway"]
    for _, b in pairs:
        assert not set(large.bridge.coords) & set(roads[b].coords)


def test_the_way_from_the_bridge_to_the_motorway_is_a_ramp(large):
    graph = nx.Graph()
    for road, kind in zip(large.roads, large.kinds, strict=True):
        graph.add_edge(road.coords[0], road.coords[-1], kind=kind)
    assert len(of_kind(large, "ramp")) == 4
    ends = [road.coords[0] for road in of_kind(large, "motorway")]
    assert all(nx.has_path(graph, large.bridge.coords[0], end) for end in ends)
    graph.remove_edges_from([(u, v) for u, v, kind in graph.edges(data="kind") if kind == "ramp"])
    assert not any(nx.has_path(graph, large.bridge.coords[0], end) for end in ends)


def test_ramps_merge_at_a_shallow_angle(large):
    motorway = shapely.union_all(of_kind(large, "motorway"))
    for ramp in of_kind(large, "ramp"):
        gap = motorway.distance(ramp.interpolate(-30))
        assert 2 < np.degrees(np.arcsin(gap / 30)) < 10


def test_the_bridge_shades_the_motorway(large):
    brightness = large.image.mean(axis=0)
    for road in of_kind(large, "motorway"):
        if road.crosses(large.bridge):
            under = road.project(road & large.bridge)
            beside = shapely.line_interpolate_point(road, under + np.arange(-12, 13))
            x, y = shapely.get_coordinates(beside).astype(int).T
            assert brightness[y, x].min() < 0.65 * np.median(brightness[y, x])


def test_a_small_town_has_no_motorway(town):
    assert town.bridge is None
    assert set(town.kinds) == {"main", "roundabout", "grid", "suburban"}
