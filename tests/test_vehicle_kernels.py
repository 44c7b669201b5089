import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import CRS, LEFT, TOP

import tiledroads
from tiledroads.kernels import detector, fuzzy, genetic
from tiledroads.kernels.boxes import corners
from tiledroads.kernels.holes import Holes
from tiledroads.training.vehicles.crops import CROP, Scene, random_crop, targets

seeds = st.integers(0, 2**32 - 1)
angles = st.floats(-np.pi / 2, np.pi / 2)


def polygons(boxes):
    return shapely.polygons(corners(np.asarray(boxes, float)))


def overlap(first, second):
    first, second = polygons([first[:5], second[:5]])
    return first.intersection(second).area / first.union(second).area


def test_memberships_are_the_papers():
    centres = np.array([(100.0, 0, 0), (0, 200, 0)])
    similarity = np.array([np.exp(-0.005), np.exp(-1e-4 * np.hypot(50, 200)) * np.cos(np.pi / 10)])
    found = genetic.memberships(np.array([(50.0, 0, 0), (0, 0, 0)]), centres)
    assert np.allclose(found[:, 0], similarity / similarity.sum())
    assert found[0, 1] > found[1, 1]


@settings(max_examples=20)
@given(seeds)
def test_the_fitness_is_the_fcm_objective(seed):
    rng = np.random.default_rng(seed)
    pixels, centres = rng.integers(32, size=(200, 3)) * 8.0, rng.uniform(0, 255, (4, 3))
    squared = ((pixels - centres[:, None]) ** 2).sum(axis=2)
    expected = (fuzzy.membership(pixels, centres, 2) ** 2 * squared).sum() / len(pixels)
    assert genetic.objective(genetic.Histogram.of(pixels), centres) == pytest.approx(expected)


@settings(max_examples=15)
@given(seeds, st.integers(1, 300), st.integers(2, 6))
def test_evolution_is_seeded_and_never_loses_its_best(seed, count, clusters):
    histogram = genetic.Histogram.of(np.random.default_rng(seed).integers(256, size=(count, 3)))
    first, last, again = (
        genetic.evolve(histogram, clusters, generations=n, seed=seed) for n in (0, 8, 8)
    )
    assert np.array_equal(last, again) and (np.diff(last.sum(axis=1)) >= 0).all()
    assert genetic.objective(histogram, last) <= genetic.objective(histogram, first) + 1e-6


def test_evolution_leaves_the_highest_bins_for_a_rarer_colour():
    true = np.array([(30, 30, 30), (128, 128, 128), (230, 230, 230)])
    rng = np.random.default_rng(0)
    pixels = rng.normal(true[rng.choice(3, 5000, p=[0.05, 0.9, 0.05])], 5)
    histogram = genetic.Histogram.of(pixels)
    assert np.abs(genetic.evolve(histogram, 3, generations=0) - true).max() > 50
    assert np.abs(genetic.evolve(histogram, 3) - true).max() < 8


@settings(max_examples=30)
@given(angles, st.sampled_from([(4.5, 1.9, 1), (12, 2.5, 1), (6, 0.4, 0), (2, 2, 0), (30, 2, 0)]))
def test_holes_are_kept_by_size_and_shape(angle, case):
    box = np.array([100, 100, case[0] / 0.2, case[1] / 0.2, angle])
    road = ~shapely.contains_xy(polygons([box])[0], *np.mgrid[:200, :200] + 0.5)
    found = Holes(0.2)(road.view(np.uint8), np.ones_like(road))
    assert len(found) == case[2] and all(overlap(hole, box) > 0.75 for hole in found)


@settings(max_examples=40)
@given(angles, st.floats(14, 60), st.floats(0, 4))
def test_what_the_detector_is_taught_decodes_to_the_boxes(angle, length, shift):
    beside = 11 * np.array([np.cos(angle), -np.sin(angle)])
    boxes = np.array([(*(62 + shift + side * beside), length, 9, angle) for side in (-1, 0, 1)])
    heat, codes = targets(boxes)
    found = detector.non_maximum_suppression(
        detector.peaks(np.vstack([[8 * heat - 4], codes]), 0.5)
    )
    assert len(found) == 3
    assert all(max(overlap(box, one) for one in found) > 0.8 for box in boxes)


@settings(max_examples=25)
@given(seeds, angles)
def test_a_crops_labels_follow_its_picture(seed, angle):
    box = np.array([128, 128, 44, 14, angle])
    inside = shapely.contains_xy(polygons([box])[0], *np.mgrid[:256, :256] + 0.5)
    scene = Scene.of(np.dstack([np.where(inside, 250, 60).astype(np.uint8)] * 3), box[None])
    image, heat, codes, _ = random_crop(scene, np.random.default_rng(seed))
    for found in detector.non_maximum_suppression(
        detector.peaks(np.vstack([[8 * heat - 4], codes]), 0.9)
    ):
        core = polygons([found[:5] * [1, 1, 0.8, 0.5, 1]])[0]
        labelled = shapely.contains_xy(core, *np.mgrid[:CROP, :CROP] + 0.5)
        assert (image.mean(axis=2)[labelled] > np.median(image) + 8).all()


def series(boxes):
    return gpd.GeoSeries(
        polygons(np.add(np.reshape(boxes, (-1, 5)), [LEFT, TOP, 0, 0, 0])), crs=CRS
    )


@settings(max_examples=10)
@given(st.integers(1, 12), st.integers(0, 12), st.integers(0, 5))
def test_polygons_match_one_to_one_in_any_crs(true, right, doubled):
    boxes = np.array([(10 * i, 0, 4.5, 1.8, 0.6) for i in range(true)])
    proposal = series([*boxes[:right], *boxes[:right][:doubled], (500, 0, 4, 2, 0)]).to_crs(4326)
    score, matched = tiledroads.score(proposal, series(boxes)), min(right, true)
    assert (score.matched, score.compared) == (matched, "outlines")
    assert (score.precision, score.recall) == (matched / len(proposal), matched / true)


def test_turned_outlines_are_boxed_only_against_upright_boxes():
    turned = series([(0, 0, 12, 2.5, np.pi / 4)])
    boxed = tiledroads.score(turned, turned.envelope, min_iou=0.95)
    assert (boxed.f1, boxed.compared) == (1, "boxes")
    assert tiledroads.score(series([(0, 0, 12, 2.5, -np.pi / 4)]), turned).f1 == 0
    assert tiledroads.score(series([]), turned).f1 == 0
    with pytest.raises(tiledroads.InputError, match="proposal has polygons and no lines"):
        tiledroads.score(turned, turned.boundary)


def test_boxes_are_upright_in_their_own_crs():
    """In Finland, north on Europe's grid is 15 degrees from true north."""
    buses = series([(0, 0, 12, 2.5, np.pi / 4), (30, 0, 12, 2.5, -np.pi / 4)])
    buses = buses.set_crs(32635, allow_override=True).translate(0, 1.5e6)
    boxed = tiledroads.score(buses, buses.to_crs(3035).envelope, min_iou=0.95)
    assert (boxed.f1, boxed.compared) == (1, "boxes")
