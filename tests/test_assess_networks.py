from dataclasses import astuple

import numpy as np
import pytest
import shapely
from geopandas import GeoSeries
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from shapely import GeometryCollection, LineString, MultiLineString, Point

from tiledroads.assess import apls as apls_module
from tiledroads.assess.apls import apls
from tiledroads.assess.lines import edges_of, length_within
from tiledroads.assess.networks import score_networks
from tiledroads.errors import InputError

ROAD = [(0, 0), (100, 0)]
TEE = [[(0, 0), (100, 0), (200, 0)], [(100, 0), (100, 80)]]


def series(*lines, crs=None):
    return GeoSeries([LineString(line) for line in lines], crs=crs)


def edges(*lines):
    return edges_of(series(*lines).to_numpy())


def harmonic(a, b):
    return 2 * a * b / (a + b)


def test_half_a_road():
    score = score_networks(series([(0, 0), (50, 0)]), series(ROAD))
    assert score.completeness == approx(0.55)  # The buffer reaches 5 m past the end.
    assert score.correctness == approx(1)
    assert score.quality == approx(0.55)
    assert score.f1 == approx(harmonic(0.55, 1))
    assert score.apls == approx(harmonic(1 / 3, 1))  # Of the points at 0, 50 and 100, two snap.
    assert (score.proposal_km, score.truth_km) == approx((0.05, 0.1))
    assert {type(value) for value in astuple(score)} == {float}


def test_quality_counts_both_false_and_missed_length():
    score = score_networks(series(ROAD, [(0, 50), (100, 50)]), series(ROAD, [(0, 90), (200, 90)]))
    assert score.quality == approx(100 / 400)


@pytest.mark.parametrize(
    ("offset", "f1", "similarity", "rmse"),
    [(3, 1, 1, (0, 3)), (4.5, 1, 0, (0, 4.5)), (5, 1, 0, (0, 5)), (6, 0, 0, (None, None))],
)
def test_a_shifted_road_leaves_the_snap_then_the_buffer(offset, f1, similarity, rmse):
    score = score_networks(series([(0, offset), (100, offset)]), series(ROAD))
    assert (score.f1, score.apls) == approx((f1, similarity))
    assert (score.rmse_x_m, score.rmse_y_m) == approx(rmse)


def test_rmse_leaves_out_nodes_beyond_the_buffer():
    proposal, truth = series([(3, 10), (-4, 90)], [(9, 0), (9, 50)]), series([(0, 0), (0, 100)])
    assert score_networks(proposal, truth).rmse_x_m == approx(np.sqrt((9 + 16) / 2))
    assert score_networks(proposal, truth, buffer_m=3.5).rmse_x_m == approx(3)


def test_a_gap_costs_routes_but_no_length():
    score = score_networks(series([(0, 0), (70, 0)], [(76, 0), (100, 0)]), series(ROAD))
    assert (score.f1, score.apls) == approx((1, harmonic(1 / 3, 1)))


def test_a_detour_costs_its_relative_length():
    detour = edges([(0, 0), (40, 30), (80, 0)])
    assert apls(detour, edges([(0, 0), (80, 0)]), spacing_m=500) == approx(harmonic(0.75, 0.8))


def test_routes_take_the_shorter_of_parallel_edges():
    road = [(-20, 0), (0, 0), (80, 0), (100, 0)]
    assert apls(edges(road, [(0, 0), (40, 30), (80, 0)]), edges(road), spacing_m=500) == approx(1)


def test_lines_that_cross_connect_only_at_a_shared_vertex():
    crossroads = series([(-15, 0), (0, 0), (15, 0)], [(0, -15), (0, 0), (0, 15)])
    bridge = series([(-15, 0), (15, 0)], [(0, -15), (0, 15)])
    # Of 10 paths, 2 run from end to end, and 2 from the centre along the road it snaps to.
    assert score_networks(bridge, crossroads).apls == approx(harmonic(0.4, 1))


def test_a_ring_with_no_junction_is_scored():
    ring = [(0, 0), (50, 0), (50, 50), (0, 50), (0, 0)]
    assert score_networks(series(ring), series(ring)).apls == approx(1)


def test_the_way_lines_are_stored_does_not_matter():
    untidy = [
        None,
        LineString(),
        MultiLineString([[(0, 0, 7), (30, 0, 9), (30, 0, 9)], [(100, 0, 1), (30, 0, 2)]]),
        GeometryCollection([Point(9, 9), MultiLineString([[(100, 80), (100, 0), (200, 0)]])]),
        LineString([(200, 0), (100, 0)]),
        LineString([(5, 5), (5, 5)]),
    ]
    score = score_networks(GeoSeries(untidy), series(*TEE))
    assert astuple(score) == approx((1, 1, 1, 1, 1, 0, 0, 0.28, 0.28), abs=1e-6)


@pytest.mark.parametrize("crs", [None, 32631])
@pytest.mark.parametrize("nothing", [[], [None], [LineString()]])
def test_an_empty_network_scores_zero(nothing, crs):
    empty, road = GeoSeries(nothing, crs=crs), series(ROAD, crs=crs)
    for pair, km in [((empty, road), (0, 0.1)), ((road, empty), (0.1, 0)), ((empty,) * 2, (0, 0))]:
        assert astuple(score_networks(*pair)) == approx((0, 0, 0, 0, 0, None, None, *km), abs=1e-3)


@pytest.mark.parametrize(("longitude", "other"), [(10, 3857), (179.999, 32660)])
def test_lengths_are_ground_metres_in_any_crs(longitude, other):
    truth = series(*TEE, crs=f"+proj=aeqd +lat_0=60 +lon_0={longitude} +datum=WGS84")
    score = score_networks(truth.translate(0, 3).to_crs(other), truth.to_crs(4326))
    assert (score.f1, score.proposal_km, score.truth_km) == approx((1, 0.28, 0.28), abs=1e-5)
    # The junction lands on the side road; the three ends are each 3 m north.
    assert (score.rmse_x_m, score.rmse_y_m) == approx((0, np.sqrt(27 / 4)), abs=1e-2)


@pytest.mark.parametrize(
    ("proposal", "truth", "cause"),
    [
        (series(ROAD), series(ROAD, crs=32631), "proposal has no CRS"),
        (series(ROAD, crs=32631), series(ROAD), "truth has no CRS"),
        (series([(5e5, 4e6), (5e5, 5e6)], crs=4326), series(ROAD, crs=32631), "not on the globe"),
        (series([(0, 0), (np.inf, 0)]), series(ROAD), "not finite"),
        (series(ROAD), GeoSeries([shapely.box(0, 0, 9, 9)]), "no lines"),
    ],
)
def test_refusals_name_the_cause(proposal, truth, cause):
    with pytest.raises(InputError, match=cause):
        score_networks(proposal, truth)


@pytest.mark.parametrize("buffer_m", [0, -1, np.nan])
def test_the_buffer_must_be_positive(buffer_m):
    with pytest.raises(InputError, match="buffer"):
        score_networks(series(ROAD), series(ROAD), buffer_m=buffer_m)


def test_sampled_apls_is_seeded_and_near_the_exact_value(monkeypatch):
    streets = [[(x, y), (x + 60, y)] for x in range(0, 600, 60) for y in range(0, 601, 60)]
    streets += [[start[::-1], end[::-1]] for start, end in streets]
    kept = np.random.default_rng(0).random(len(streets)) < 0.7
    proposal, truth = edges(*np.array(streets)[kept]), edges(*streets)
    exact = apls(proposal, truth)
    monkeypatch.setattr(apls_module, "_SEARCH_BUDGET", 0)
    sampled = apls(proposal, truth)
    assert sampled == apls(proposal, truth) != exact
    assert sampled == approx(exact, abs=0.02)


places = st.tuples(st.integers(0, 60), st.integers(0, 60))
networks = st.lists(st.lists(places, min_size=2, max_size=4, unique=True), min_size=1, max_size=4)
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


@quick
@given(networks, networks)
def test_length_within_agrees_with_polygon_overlay(first, second):
    lines, others = edges(*first), edges(*second)
    area = shapely.union_all(shapely.buffer(others, 5.3, quad_segs=256))
    segments = [
        LineString(line.coords[i : i + 2]) for line in lines for i in range(len(line.coords) - 1)
    ]
    expected = shapely.length(shapely.intersection(segments, area)).sum()
    assert length_within(lines, others, 5.3) == approx(expected, abs=0.02)


@quick
@given(networks, networks)
def test_swapping_the_networks_swaps_completeness_and_correctness(first, second):
    forth = score_networks(series(*first), series(*second))
    back = score_networks(series(*second), series(*first))
    assert (forth.completeness, forth.apls) == approx((back.correctness, back.apls))
    assert 0 <= forth.apls <= 1
    assert 0 <= forth.quality <= forth.f1 + 1e-12
