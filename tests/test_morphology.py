import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.morphology import thin

from tiledroads.jobs.roads.options import OPERATORS
from tiledroads.kernels import morphology, thinning
from tiledroads.kernels.arrays import trim

EIGHT = np.ones((3, 3))


@st.composite
def masks(draw, side=40, margin=8):
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    field = ndimage.gaussian_filter(rng.random((side, side)), draw(st.sampled_from([0, 1, 2])))
    return np.pad(field > np.quantile(field, draw(st.floats(0.2, 0.95))), margin).astype(np.uint8)


def pieces_and_holes(mask):
    return ndimage.label(mask, EIGHT)[1], ndimage.label(np.pad(mask, 1) == 0)[1] - 1


@settings(max_examples=30)
@given(masks(), st.integers(1, 3))
def test_open_and_close_are_by_a_disk(mask, radius):
    disk = np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    assert (morphology.apply(mask, [("open", radius)]) == ndimage.binary_opening(mask, disk)).all()
    assert (morphology.apply(mask, [("close", radius)]) == ndimage.binary_closing(mask, disk)).all()


DEFINITIONS = {
    "bridge": lambda window: window[1, 1] or ndimage.label(window, EIGHT)[1] >= 2,
    "clean": lambda window: window[1, 1] and window.sum() > 1,
    "majority": lambda window: window.sum() >= 5,
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_every_neighbourhood_matches_the_definition(name):
    for code in range(512):
        window = (code >> np.arange(9) & 1).astype(np.uint8).reshape(3, 3)
        assert morphology.apply(window, [(name, 1)])[1, 1] == DEFINITIONS[name](window), window


@settings(max_examples=60)
@given(masks(), st.integers(1, 3))
def test_thicken_grows_without_joining_shapes_or_closing_holes(mask, passes):
    thick = morphology.apply(mask, [("thicken", passes)])
    assert (mask <= thick).all()
    assert (thick <= ndimage.binary_dilation(mask, iterations=passes)).all()
    assert thick.sum() > mask.sum()
    assert pieces_and_holes(thick) == pieces_and_holes(mask)


def test_thicken_is_dilation_for_a_shape_on_its_own():
    mask = np.pad(np.ones((3, 9), np.uint8), 5)
    assert (
        morphology.apply(mask, [("thicken", 2)]) == ndimage.binary_dilation(mask, iterations=2)
    ).all()


def test_steps_run_in_the_order_given():
    dots = np.zeros((5, 7), np.uint8)
    dots[2, [2, 4]] = 1
    assert morphology.apply(dots, [("bridge", 1), ("clean", 1)])[2, 2:5].all()
    assert not morphology.apply(dots, [("clean", 1), ("bridge", 1)]).any()


@settings(max_examples=60)
@given(
    masks(100, 0), st.lists(st.tuples(st.sampled_from(OPERATORS), st.integers(1, 2)), max_size=4)
)
def test_nothing_beyond_the_stated_reach_matters(mask, steps):
    start = 40 - (reach := morphology.reach(steps) + 1 & ~1)
    part = morphology.apply(mask[start : 60 + reach, start : 60 + reach].copy(), steps)
    assert (part[reach:, reach:][:20, :20] == morphology.apply(mask, steps)[40:60, 40:60]).all()


@settings(max_examples=60)
@given(masks())
def test_the_ridge_is_thin_and_keeps_the_topology(mask):
    ridge = thinning.ridge(mask)
    assert (ridge <= mask).all()
    assert not ndimage.binary_erosion(ridge, EIGHT).any()
    assert pieces_and_holes(ridge)[0] == pieces_and_holes(mask)[0]
    assert pieces_and_holes(ridge)[1] >= pieces_and_holes(mask)[1]


@settings(max_examples=30)
@given(masks())
def test_halving_peels_one_layer_as_scikit_image_does(mask):
    rows, columns = np.floor_divide(mask.shape, 2)
    mask = mask[: 2 * rows, : 2 * columns].copy()
    expected = thin(mask, max_num_iter=1).reshape(rows, 2, columns, 2).any(axis=(1, 3))
    assert (thinning.halve(mask) == expected).all()


@settings(max_examples=30)
@given(masks())
def test_only_small_holes_are_filled(mask):
    labels, _ = ndimage.label(np.pad(1 - mask, thinning.HOLE + 1, constant_values=1))
    boxes = enumerate(ndimage.find_objects(labels), 1)
    small = [label for label, box in boxes if max(labels[box].shape) <= thinning.HOLE]
    holes = trim(np.isin(labels, small), thinning.HOLE + 1)
    assert (thinning.without_holes(mask) == mask | holes).all()
