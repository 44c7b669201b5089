import numpy as np
import pytest
import skfuzzy
from hypothesis import given, settings
from hypothesis import strategies as st

from tiledroads.kernels import fuzzy


def oracle(colours, centres, fuzziness):
    return skfuzzy.cmeans_predict(colours.T, centres, fuzziness, 1e-9, 2, seed=0)[0]


@settings(max_examples=40)
@given(st.integers(2, 12), st.floats(1.1, 6), st.integers(0, 999))
def test_membership_equals_scikit_fuzzy(clusters, fuzziness, seed):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 255, (clusters, 3))
    colours = rng.integers(0, 256, (300, 3)).astype(float)
    np.testing.assert_allclose(
        fuzzy.membership(colours, centres, fuzziness),
        oracle(colours, centres, fuzziness),
        atol=1e-9,
    )


def test_a_pixel_on_a_centre_belongs_to_it_wholly():
    centres = np.array([[10.0, 20, 30], [200, 100, 0]])
    np.testing.assert_allclose(fuzzy.membership(centres, centres, 1.05), np.eye(2), atol=1e-12)


@pytest.mark.parametrize("fuzziness", [1.3, 2.0, 3.5])
def test_the_table_holds_scikit_fuzzys_membership_of_each_colour_bin(fuzziness):
    rng = np.random.default_rng(0)
    centres, weights = rng.uniform(0, 255, (5, 3)), np.array([0, 1, 0, 0.5, 0])
    image = rng.integers(0, 256, (3, 70, 30), np.uint8)
    bins = (image // 4 * 4 + 1.5).reshape(3, -1).T
    found = fuzzy.look_up(fuzzy.membership_table(centres, fuzziness, weights), image)
    np.testing.assert_allclose(
        found.ravel(), 255 * weights @ oracle(bins, centres, fuzziness), atol=0.51
    )


def test_centres_are_found_and_run_from_dark_to_bright():
    rng = np.random.default_rng(0)
    truth = np.array([[20.0, 40, 20], [110, 110, 120], [220, 200, 180]])
    colours = truth[rng.integers(3, size=3000)] + rng.normal(0, 6, (3000, 3))
    np.testing.assert_allclose(fuzzy.fit_centres(colours, 3, 2, seed=0), truth, atol=1)


def test_fewer_colours_than_clusters_give_one_centre_each():
    colours = np.repeat([[9.0, 9, 9], [1, 1, 1]], 50, axis=0)
    assert fuzzy.fit_centres(colours, 6, 2, seed=0).tolist() == [[1, 1, 1], [9, 9, 9]]
