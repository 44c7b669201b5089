"""The alignment of two dates, and the choice of a status along a road."""

from itertools import product

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledroads.jobs.change import stretches
from tiledroads.jobs.change.tiles import SAMPLE
from tiledroads.kernels import alignment
from tiledroads.kernels.arrays import trim

RADIUS = 20
REACH = alignment.shift_reach(RADIUS)


def textured(side):
    noise = np.random.default_rng(0).normal(128, 200, (side, side)).astype(np.float32)
    return cv2.GaussianBlur(noise, (0, 0), 2.5).clip(0, 255).astype(np.uint8)


def planes(grey):
    return np.stack([grey, grey, grey, np.ones_like(grey)])


def test_a_shift_that_varies_over_the_scene_is_followed_though_the_contrast_is_reversed():
    later = textured(1024 + 2 * REACH)
    rows, columns = np.indices(later.shape, np.float32)
    down, right = -6 + columns / 150, np.full_like(rows, 11)
    earlier = 255 - cv2.remap(later, columns - right, rows - down, cv2.INTER_LINEAR)
    found = alignment.shifts(planes(earlier), planes(later), (0, 0), RADIUS, np.zeros(()))
    assert np.abs(found / 2 - trim(np.stack([down, right]), REACH)).max() < 1
    moved = alignment.shifted(255 - trim(earlier, REACH), found, smoothly=True)
    assert np.abs(trim(moved, 16).astype(int) - trim(later, REACH + 16)).mean() < 4

    part = np.s_[:, 64:, 192:]
    tiled = alignment.shifts(planes(earlier)[part], planes(later)[part], (64, 192), RADIUS, 0)
    assert np.array_equal(tiled, found[part])


def test_blank_ground_takes_the_shift_of_the_whole_scene():
    later = textured(256 + 2 * alignment.search_reach(RADIUS))
    cells = alignment.agreement(planes(np.roll(later, (4, -8), (0, 1))), planes(later), RADIUS)
    blank = planes(np.full((64 + 2 * REACH,) * 2, 90, np.uint8))
    found = alignment.shifts(blank, blank, (0, 0), RADIUS, cells.mean(axis=(0, 1)))
    assert np.unique(found.reshape(2, -1), axis=1).tolist() == [[8], [-16]]


@pytest.mark.parametrize(
    ("before", "after", "similarity", "status"),
    [
        (110, 140, 20, "unchanged"),  # A flicker round the threshold.
        (5, 240, 98, "unchanged"),  # The model missed what the image shows.
        (250, 250, 0, "unchanged"),  # Resurfaced.
        (5, 240, 20, "new"),
        (240, 5, 20, "gone"),
        (0, 240, 0, "not_observed"),
    ],
)
def test_a_change_needs_both_the_evidence_and_the_images_to_differ(
    before, after, similarity, status
):
    sample = np.zeros(1, SAMPLE)
    sample["evidence"], sample["similarity"] = (before, after), similarity
    sample["similarity_around"], sample["evidence_beside"] = similarity, (before, after)
    assert stretches.STATUSES[stretches.log_odds(sample, np.zeros(1, int)).argmax()] == status


@given(st.lists(st.integers(1, 4), max_size=4), st.integers(0, 1000))
def test_the_statuses_along_each_line_are_the_best_of_all_choices(counts, seed):
    line = np.repeat(np.arange(len(counts)), counts)
    scores = np.random.default_rng(seed).normal(0, stretches.SWITCH_M, (len(line), 4))
    chosen = stretches.likeliest_statuses(scores, line)

    def worth(own, path):
        ends = sum(path[at] in (stretches.NEW, stretches.GONE) for at in (0, -1))
        switches = np.count_nonzero(np.diff(path)) + ends / 2
        return own[np.arange(len(path)), path].sum() - stretches.SWITCH_M * switches

    for index, count in enumerate(counts):
        own = scores[line == index]
        best = max(worth(own, list(path)) for path in product(range(4), repeat=count))
        assert worth(own, chosen[line == index]) == pytest.approx(best)
