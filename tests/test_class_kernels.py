import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal

from tiledroads.kernels import fields, textures
from tiledroads.kernels.classifiers import Classifier, discriminants, inliers
from tiledroads.kernels.smoothing import Smoothing, likeliest, relaxed
from tiledroads.kernels.windows import Window, mirrored

seeds = st.integers(0, 2**16)


def clouds(seed, bands=4, count=3):
    rng = np.random.default_rng(seed)
    classes = rng.choice(count, 3000, p=np.arange(1, count + 1) / sum(range(count + 1)))
    mixing = rng.normal(size=(count, bands, bands)) / 3 + 2 * np.eye(bands)
    noise = np.einsum("nij,nj->in", mixing[classes], rng.normal(size=(3000, bands)))
    return 1000 + 20 * (noise + 3 * rng.normal(size=(bands, count))[:, classes]), classes


def fitted(features, classes, *arguments, **keywords):
    priors = np.bincount(classes) / len(classes)
    owners = np.arange(len(priors))
    return Classifier.fit(features, classes, owners, priors, *arguments, **keywords)


@settings(max_examples=15)
@given(seeds, st.integers(1, 8), st.integers(2, 5))
def test_maximum_likelihood_equals_scikit_learn(seed, bands, count):
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    features, classes = clouds(seed, bands, count)
    theirs = QuadraticDiscriminantAnalysis().fit(features.T, classes).predict_proba(features.T)
    ours = fitted(features, classes, ridge=0).probabilities(features)
    np.testing.assert_allclose(ours, 255 * theirs.T, atol=0.6)


def test_minimum_distance_equals_scikit_learn():
    from sklearn.neighbors import NearestCentroid

    features, classes = clouds(1)
    standard = features.T / features.std(axis=1)
    theirs = NearestCentroid().fit(standard, classes).predict(standard)
    ours = fitted(features, classes, "minimum-distance").probabilities(features)
    assert (ours[theirs, np.arange(3000)] == ours.max(axis=0)).all()


def test_a_box_beats_a_nearer_mean_and_nothing_is_left_unclassified():
    rng, classes = np.random.default_rng(0), np.repeat([0, 1], 500)
    features = np.append(rng.normal(0, 10, 500), rng.normal(30, 1, 500))[None]
    probes = np.array([[20.0, 30, -100, 100]])
    for kind, expected in (("parallelepiped", [0, 1, 0, 1]), ("minimum-distance", [1, 1, 0, 1])):
        assert fitted(features, classes, kind).probabilities(probes).argmax(0).tolist() == expected


def test_a_band_that_was_constant_has_no_say():
    features, classes = clouds(2)
    model = fitted(np.vstack([features, np.full(3000, 0.1)]), classes)
    ours = model.probabilities(np.vstack([features, np.arange(3000)])).astype(int)
    assert np.abs(ours - fitted(features, classes).probabilities(features)).max() <= 1


def test_wrong_labels_are_dropped_and_right_ones_kept():
    rng, true = np.random.default_rng(0), np.repeat([0, 1, 2], 1000)
    features = rng.normal(size=(3, 3000)) + 12 * np.eye(3)[:, true]
    given = np.where(rng.random(3000) < 0.08, (true + 1) % 3, true)
    kept = inliers(features, given, 0.2)
    assert kept[given != true].mean() < 0.05 < 0.99 < kept[given == true].mean()


def test_discriminants_find_a_difference_in_spread():
    features, classes = np.random.default_rng(0).normal(size=(6, 4000)), np.arange(4000) % 2
    features[4] *= 1 + 3 * classes
    assert np.abs(discriminants(features, classes, 1)[0]).argmax() == 4


@settings(max_examples=12)
@given(seeds, st.sampled_from([2, 8, 16]), st.sampled_from([3, 7, 15, 21]), st.integers(0, 3))
def test_cooccurrence_equals_scikit_image(seed, levels, side, direction):
    from skimage.feature import graycomatrix, graycoprops

    image = np.random.default_rng(seed).integers(levels, size=(48, 48), dtype=np.uint8)
    window, (down, right) = Window.about(side), textures.DIRECTIONS[direction]
    ours = textures.cooccurrence(image, levels, (down, right), window)
    low, high = 24 - window.reach, 24 + window.stride + window.reach
    patch = image[low : high + down, low + min(right, 0) : high + max(right, 0)]
    matrix = graycomatrix(patch, [1], [direction * np.pi / 4], levels, True, True)
    theirs = [graycoprops(matrix, name).item() for name in ("contrast", "energy", "entropy")]
    cell = 24 // window.stride
    np.testing.assert_allclose([plane[cell, cell] for plane in ours], theirs, rtol=1e-4)


@pytest.mark.parametrize("length", [3, 5, 7])
def test_laws_energies_equal_a_plain_correlation(length):
    grey = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)
    vectors = textures.LAWS_VECTORS[length]
    assert [sum(vector) for vector in vectors[1:]] == [0] * (len(vectors) - 1)
    ours = list(textures.laws_energies(grey, length, 1, Window(5)))
    response = signal.correlate2d(grey.astype(float), np.outer(vectors[1], vectors[2]), "same")
    expected = np.abs(response[18:23, 18:23]).mean() / min(4 ** (length - 1), 256)
    assert np.exp(ours[len(vectors) + 1][20, 20]) == pytest.approx(expected + 0.1, rel=1e-4)


@settings(max_examples=10)
@given(seeds, st.integers(1, 7))
def test_least_squares_recovers_a_gaussian_field(seed, order):
    rng = np.random.default_rng(seed)
    couplings = rng.uniform(-1, 1, len(fields.offsets(order)))
    couplings *= 0.45 / np.abs(couplings).sum()
    plane = 100 + 3 * fields.sample_gaussian(couplings, order, (192, 192), rng)
    sums = fields.neighbour_sums(plane, order)
    parameters, variance = fields.fit_gaussian(plane.ravel(), sums.reshape(len(sums), -1))
    np.testing.assert_allclose(parameters[1:], couplings, atol=0.025)
    assert variance == pytest.approx(9, rel=0.05)


@pytest.mark.parametrize(
    ("levels", "order", "true"),
    [(2, 1, [-0.4, 0.9, -0.5]), (8, 1, [-1, 0.18, -0.04]), (4, 2, [-0.6, 0.3, 0.1, -0.2, 0])],
)
def test_annealing_recovers_a_binomial_field(levels, order, true):
    plane = fields.sample_binomial(
        np.array(true), order, levels, (128, 128), np.random.default_rng(0)
    )
    sums = fields.neighbour_sums(plane, order).reshape(len(true), -1)
    found = fields.fit_binomial(plane.ravel().astype(np.float32), sums, levels)
    np.testing.assert_allclose(found[1:], true[1:], atol=0.07 if levels == 2 else 0.025)
    assert found[0] == pytest.approx(true[0], abs=0.12)


def test_neighbourhoods_have_their_usual_sizes():
    assert [2 * len(fields.offsets(order)) for order in range(1, 8)] == [4, 8, 12, 20, 24, 28, 36]


@settings(max_examples=25)
@given(seeds, st.sampled_from([0, 3, 9]), st.sampled_from([0, 5, 12, 40]))
def test_smoothing_needs_no_more_than_its_reach(seed, window, min_size):
    rng, smoothing = np.random.default_rng(seed), Smoothing(window, min_size)
    noise = ndimage.gaussian_filter(rng.normal(size=(4, 130, 130)), (0, 1.5, 1.5))
    planes, valid = (128 + 400 * noise[:3]).clip(0, 255).astype(np.uint8), noise[3] > -0.3
    whole, reach = smoothing(planes, valid)[0], smoothing.reach
    part = smoothing(planes[:, 17:-9, 23:-11], valid[17:-9, 23:-11])[0]
    np.testing.assert_array_equal(part, whole[17:-9, 23:-11])
    np.testing.assert_array_equal(whole > 0, valid[reach : 130 - reach, reach : 130 - reach])


def test_specks_and_threads_go_and_patches_stay():
    classes = np.zeros((60, 60), int)
    classes[20:23, 20:23] = classes[26, 10:50] = classes[30:33, 30:34] = 1
    planes = 255 * np.array([classes == 0, classes == 1], np.uint8)
    smoothing = Smoothing(0, 12)
    found = smoothing(planes, np.ones((60, 60), bool))[0]
    assert (np.argwhere(found == 2) + smoothing.reach).tolist() == [
        [row, column] for row in range(30, 33) for column in range(30, 34)
    ]


def test_relaxing_overrules_doubt_and_leaves_no_data():
    planes = np.zeros((2, 20, 20), np.uint8)
    planes[0, :, :15], planes[:, 8:10, 8:10] = 255, [[[100]], [[155]]]
    found = relaxed(planes, 9)
    assert (likeliest(found)[:, :15] == 1).all()
    assert not found[:, :, 15:].any()


def test_no_data_round_a_rectangle_is_mirrored():
    image = np.random.default_rng(0).integers(1, 256, (2, 9, 11), np.uint8)
    padded = np.pad(image, [(0, 0), (4, 4), (4, 4)])
    expected = np.pad(image, [(0, 0), (4, 4), (4, 4)], "reflect")
    np.testing.assert_array_equal(mirrored(padded, padded[0] > 0, 4), expected)
