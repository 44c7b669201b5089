from functools import cache

import networkx as nx
import numpy as np
import pytest
import shapely
from scipy import ndimage

from tiledroads.demo.town import generate_town
from tiledroads.errors import InputError

town_of = cache(generate_town)
towns = pytest.mark.parametrize(("size", "seed"), [(256, 0), (333, 1), (900, 2)])


def graph_of(town):
    return nx.MultiGraph([(road.coords[0], road.coords[-1]) for road in town.roads])


def greyness(town, points):
    """The share of the pixels at these (x, y) points that are as grey and bright as asphalt."""
    x, y = np.clip(points, 0, town.image.shape[1] - 1).astype(int).T
    pixels = town.image[:, y, x].astype(int)
    return np.mean((np.ptp(pixels, axis=0) < 14) & (np.abs(pixels.mean(axis=0) - 135) < 40))


def points_on(lines):
    return shapely.get_coordinates(shapely.segmentize(lines, 2))


@towns
def test_the_image_and_roads_have_the_size_asked_for(size, seed):
    town = town_of(size, seed)
    assert (town.image.shape, town.image.dtype) == ((3, size, size), np.uint8)
    assert shapely.total_bounds(town.roads).tolist() == [0, 0, size, size]
    assert all(road.geom_type == "LineString" and road.length > 0 for road in town.roads)
    assert len(town.widths) == len(town.roads)
    assert 6 <= min(town.widths) < 10 < max(town.widths) <= 14


@towns
def test_roads_meet_only_at_shared_ends(size, seed):
    roads = np.array(town_of(size, seed).roads)
    assert shapely.is_simple(roads).all()
    for a, b in shapely.STRtree(roads).query(roads, "dwithin", distance=0.5).T:
        if a < b:
            shared = roads[a].boundary & roads[b].boundary
            assert not shared.is_empty
            assert shared.equals(roads[a] & roads[b])


def test_the_network_is_connected_with_blocks_dead_ends_and_a_roundabout():
    town = town_of(900, 2)
    graph = graph_of(town)
    assert max(map(len, nx.connected_components(graph))) > 0.95 * len(graph)
    assert sum(degree == 1 and 0 < min(n) <= max(n) < 900 for n, degree in graph.degree) >= 3
    blocks = shapely.get_parts(shapely.polygonize(town.roads))
    assert len(blocks) >= 10
    assert sum(4 * np.pi * block.area / block.length**2 > 0.95 for block in blocks) == 1


@towns
def test_roads_are_painted_where_the_truth_says_and_as_wide(size, seed):
    town = town_of(size, seed)
    halves = np.array(town.widths) / 2
    for side in (-1, 1):
        inside = shapely.offset_curve(town.roads, side * (halves - 1.5))
        outside = shapely.offset_curve(town.roads, side * (halves + 3))
        assert greyness(town, points_on(inside)) > 0.65
        assert greyness(town, points_on(outside)) < 0.35


def test_colour_alone_does_not_give_the_roads_away():
    town = town_of(900, 2)
    assert greyness(town, points_on(town.roads)) < 0.95  # Crowns, shadows and cars hide some.
    off_road = np.ones((900, 900), bool)
    x, y = points_on(town.roads).clip(0, 899).astype(int).T
    off_road[y, x] = False
    far = np.argwhere(ndimage.distance_transform_edt(off_road) > 12)[:, ::-1]
    assert greyness(town, far) > 0.01


def test_the_seed_decides_the_town():
    town, again, other = town_of(256, 0), generate_town(256, 0), generate_town(256, 1)
    assert np.array_equal(town.image, again.image)
    assert (town.roads, town.widths) == (again.roads, again.widths)
    assert not np.array_equal(town.image, other.image)
    assert town.roads != other.roads


def test_too_small_a_town_is_refused():
    with pytest.raises(InputError, match="256 or more"):
        generate_town(255)
