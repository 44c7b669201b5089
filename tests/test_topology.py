"""Drawn masks, whose right network is known."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import assert_sound, circle, draw, in_pixels, on_map, topology, write
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

import tiledroads

ACROSS, DOWN = [(30, 200), (370, 200)], [(200, 30), (200, 370)]
GRID = [[(50, at), (350, at)] for at in (100, 200, 300)] + [
    [(at, 50), (at, 350)] for at in (100, 200, 300)
]
ARMS = [
    [(200 + 22 * x, 200 + 22 * y), (200 + 160 * x, 200 + 160 * y)]
    for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1))
]
SHAPES = {
    "line": ([ACROSS], ([1, 1], 1, 0)),
    "ring": ([circle(200, 200, 90)], ([2], 1, 1)),
    "T": ([ACROSS, [(200, 200), (200, 370)]], ([1, 1, 1, 3], 1, 0)),
    "crossing": ([ACROSS, DOWN], ([1] * 4 + [4], 1, 0)),
    "grid": (GRID, ([1] * 12 + [4] * 9, 1, 4)),
    "roundabout": ([circle(200, 200, 22), *ARMS], ([1] * 4 + [3] * 4, 1, 1)),
    "parallel": ([ACROSS, [(30, 216), (370, 216)]], ([1] * 4, 2, 0)),
}


def turned(lines, degrees):
    return [
        shapely.affinity.rotate(shapely.LineString(line), degrees, (200, 200)).coords
        for line in lines
    ]


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    path = tmp_path_factory.mktemp("masks") / "mask.tif"

    def run(mask, nodata=None, **options):
        roads = tiledroads.extract(write(path, mask, nodata=nodata), evidence="mask", **options)
        assert_sound(roads)
        return roads

    return run


@pytest.mark.parametrize("name", SHAPES)
@settings(max_examples=12)
@given(degrees=st.integers(0, 89), width=st.integers(3, 12))
def test_shapes_at_any_angle(extract, name, degrees, width):
    lines, expected = turned(SHAPES[name][0], degrees), SHAPES[name][1]
    roads = extract(draw(lines, width=width))
    assert topology(roads) == expected
    truth = on_map(lines)
    assert roads.edges.length_m.sum() == pytest.approx(truth.length.sum(), rel=0.03)
    points = shapely.points(shapely.get_coordinates(roads.edges.segmentize(1)))
    off = shapely.distance(points, truth.union_all())
    assert off.mean() < 0.7
    assert off.max() < max(3, width / 2)
    assert not roads.edges.bridged_m.any()


@pytest.mark.parametrize("name", ["line", "T", "crossing"])
@settings(max_examples=12)
@given(degrees=st.integers(0, 89), width=st.integers(14, 44))
def test_a_wide_road_is_one_line_of_that_width(extract, name, degrees, width):
    roads = extract(draw(turned(SHAPES[name][0], degrees), width=width))
    assert topology(roads) == SHAPES[name][1]
    np.testing.assert_allclose(roads.edges.width_m, width, atol=1.5)


def test_cars_on_a_wide_road_make_no_ladder(extract):
    mask = draw([ACROSS], width=24)
    for index, column in enumerate(range(50, 350, 19)):
        mask[192 + index % 3 * 6 :, column:][:2, :5] = 0
    roads = extract(mask)
    assert topology(roads) == ([1, 1], 1, 0)
    assert roads.edges.within(on_map([ACROSS])[0].buffer(2)).all()


def test_a_line_one_pixel_wide_stays_whole(extract):
    assert topology(extract(np.eye(300, dtype=np.uint8))) == ([1, 1], 1, 0)


@pytest.mark.parametrize("width", [6, 20])
def test_a_road_runs_to_the_edge_of_the_scene(extract, width):
    left, _, right, _ = in_pixels(
        extract(draw([[(-20, 200), (420, 200)]], width=width)).edges
    ).total_bounds
    assert 0 <= left < 3.5
    assert 396.5 < right <= 400


def test_the_tree_has_no_blocks_but_is_connected(extract):
    assert topology(extract(draw(GRID), tree=True))[1:] == (1, 0)


def test_the_single_tree_is_the_euclidean_tree_over_all_active_nodes(extract):
    mask = draw([circle(100, 100, 60), [(250, 50), (380, 90)], [(40, 330), (300, 300)]])
    roads = extract(mask, tree=True, max_gap="inf")
    points = shapely.get_coordinates(roads.active_nodes.geometry)
    assert topology(roads)[1:] == (1, 0)
    assert roads.edges.length.sum() == pytest.approx(
        minimum_spanning_tree(squareform(pdist(points))).sum()
    )
    assert set(map(tuple, shapely.get_coordinates(roads.edges.geometry))) == set(map(tuple, points))
    assert roads.edges.bridged_m.sum() > 200


@pytest.mark.parametrize("spacing", [4, 8, 20, 40])
def test_grid_spacing_sets_the_distance_between_active_nodes(extract, spacing):
    assert len(extract(draw([ACROSS]), grid_spacing=spacing).active_nodes) == pytest.approx(
        340 / spacing, abs=2
    )


@pytest.mark.parametrize("spacing", [4, 16, 30])
def test_grid_spacing_keeps_the_topology(extract, spacing):
    assert topology(extract(draw(turned(GRID, 20)), grid_spacing=spacing)) == SHAPES["grid"][1]


def broken(gap=20, fill=0):
    mask = draw([ACROSS])
    mask[196:204, 190 : 190 + gap] = fill
    return mask


def test_a_gap_is_bridged_up_to_max_gap_and_reported(extract):
    roads = extract(broken())
    assert topology(roads) == ([1, 1], 1, 0)
    assert roads.edges.bridged_m.sum() == pytest.approx(20, abs=4)
    assert topology(extract(broken(), max_gap=24))[1] == 1
    assert topology(extract(broken(), max_gap=15))[1] == 2
    assert topology(extract(broken(), max_gap=0))[1] == 2


def test_a_gap_in_a_ring_is_bridged_unless_a_tree_is_asked_for(extract):
    mask = draw([circle(200, 200, 150)])
    mask[:100, 192:208] = 0
    assert topology(extract(mask))[2] == 1
    assert topology(extract(mask, tree=True))[2] == 0


def test_a_side_road_is_carried_on_only_if_it_fades(extract):
    lines = draw([ACROSS]) / 255, draw([[(200, 370), (200, 220)]]) / 255
    for certainty, pieces in ((1, 2), (0.9, 1)):
        assert topology(extract(lines[0] + certainty * lines[1]))[1] == pieces


def test_weak_rungs_between_carriageways_go_and_a_strong_link_stays(extract):
    mask = draw([ACROSS, [(30, 218), (370, 218)], [(200, 200), (200, 218)]])
    rungs = draw([[(at, 200), (at, 218)] for at in (110, 150, 250, 290)], width=6)
    assert topology(extract(np.maximum(mask, rungs // 255 * 150))) == ([1] * 4 + [3] * 2, 1, 0)


def test_a_short_weak_branch_goes_and_a_long_one_stays(extract):
    branches = draw([[(100, 200), (100, 240)], [(300, 200), (300, 350)]]) // 255 * 170
    assert topology(extract(np.maximum(draw([ACROSS]), branches)))[0] == [1, 1, 1, 3]


def test_a_road_crosses_a_seam_but_no_wider_no_data(extract):
    mask = broken()
    mask[:, 198:202] = 7
    assert topology(extract(mask, nodata=7))[1] == 1
    mask[:, 192:208] = 7
    assert topology(extract(mask, nodata=7))[1] == 2


def test_faint_evidence_is_followed_round_a_bend_but_not_into_a_dead_end(extract):
    bend = [(40, 200), (200, 200), (200, 360)]
    mask = np.maximum(draw([bend]), draw([[(100, 200), (100, 170)]]) // 4)
    mask[:215, 185:] //= 4
    roads = extract(mask)
    assert topology(roads) == ([1, 1], 1, 0)
    assert roads.edges.within(on_map([bend])[0].buffer(4)).all()
    assert 15 < roads.edges.bridged_m.sum() < 40


def test_threshold_and_confidence_follow_the_probability(extract):
    mask = np.maximum(draw([ACROSS]) / 255 * 0.98, draw([[(30, 90), (370, 90)]]) / 255 * 0.8)
    assert extract(mask).edges.confidence.tolist() == pytest.approx([0.8, 0.98], abs=0.01)
    assert len(extract(mask, threshold=0.9).edges) == 1


def test_morphology_reaches_the_mask(extract):
    mask = np.maximum(draw([ACROSS]), draw([[(30, 90), (370, 90)]], width=2))
    assert len(extract(mask).edges) == 2
    assert len(extract(mask, morphology="open:2").edges) == 1


@pytest.mark.parametrize(
    ("dtype", "top", "nodata"),
    [
        ("uint8", 1, None),
        ("uint8", 255, 0),
        ("uint8", 100, None),
        ("float32", 1, None),
        ("uint16", 65535, None),
    ],
)
def test_masks_in_any_coding(extract, dtype, top, nodata):
    roads = extract((broken() / 255 * top).astype(dtype), nodata=nodata)
    assert topology(roads) == ([1, 1], 1, 0)


@pytest.mark.parametrize("mask", [np.zeros((1, 1)), np.zeros((90, 70)), np.ones((3, 3))])
def test_nothing_to_find_gives_empty_layers(extract, mask):
    for options in ({}, {"tree": True, "max_gap": np.inf}):
        assert extract(mask, **options).edges.empty
