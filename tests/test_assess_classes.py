import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from rasterio import Affine
from scenes import LEFT, TOP, draw, on_map, write
from sklearn import metrics

import tiledroads

classes = arrays(np.uint8, (9, 7), elements=st.sampled_from([0, 1, 2, 5, 200]))


@settings(max_examples=25)
@given(classes, classes)
def test_the_figures_are_scikit_learns(tmp_path_factory, found, true):
    found[0, :2], true[0, :2] = (1, 2), (2, 1)
    folder = tmp_path_factory.getbasetemp()
    score = tiledroads.score(
        write(folder / "a.tif", found), write(folder / "b.tif", true, nodata=0)
    )
    seen = (found > 0) & (true > 0)
    pair = true[seen], found[seen]
    assert score.confusion == metrics.confusion_matrix(*pair).tolist()
    assert score.overall_accuracy == pytest.approx(metrics.accuracy_score(*pair))
    assert score.kappa == pytest.approx(metrics.cohen_kappa_score(*pair))
    precision, recall, *_ = metrics.precision_recall_fscore_support(*pair, zero_division=np.nan)
    ours = score.users_accuracy, score.producers_accuracy, score.commission, score.omission
    np.testing.assert_allclose(
        np.array(ours, float), [precision, recall, 1 - precision, 1 - recall], atol=1e-12
    )


def test_masks_in_two_codings_and_on_two_grids(run):
    write("truth.tif", np.tile(np.uint8([255] * 4 + [0] * 6), (10, 1)), nodata=0)
    coarse = np.tile(np.uint8([1, 1, 1, 0, 9]), (4, 1))
    write("found.tif", coarse, nodata=9, transform=Affine(2, 0, LEFT, 0, -2, TOP))
    score = json.loads(run("score", "found.tif", "truth.tif", "--json")[1])
    assert (score["confusion"], score["kappa"]) == ([[16, 16], [0, 32]], 0.5)
    assert "kappa 0.500" in run("score", "found.tif", "truth.tif")[1]


def test_what_cannot_be_scored(run):
    write("a.tif", np.ones((5, 5), np.uint8))
    write("far.tif", np.ones((5, 5), np.uint8), transform=Affine(1, 0, LEFT + 99, 0, -1, TOP))
    write("hidden.tif", np.eye(5, dtype=np.uint8) * 255, nodata=255)
    write("jpeg.tif", np.arange(25, dtype=np.uint8).reshape(5, 5))
    write("soft.tif", np.full((5, 5), 0.5))
    for other, named in (
        ("far.tif", "overlap"),
        ("soft.tif", "Threshold"),
        ("hidden.tif", "no-data value"),
        ("jpeg.tif", "same codes"),
        ("a.gpkg", "two of a kind"),
    ):
        assert named in run("score", "a.tif", other)[2]


@pytest.mark.parametrize("kind", ["truth.gpkg", "truth.tif"])
def test_the_stages_are_scored_in_one_call(run, kind):
    on_map([[(0, 100), (400, 100)]]).to_file("truth.gpkg")
    write("truth.tif", draw([[(0, 100), (400, 100)]]))
    mask = draw([[(-9, 102), (409, 102)]])
    mask[300, 5::10] = 255
    write("a.tif", mask)
    command = "evaluate", "a.tif", "--truth", kind, "--evidence", "mask", "--morphology", "clean"
    result = json.loads(run(*command, "--tile-size", 128, "--json")[1])
    assert result["before_morphology"]["confusion"] == [[155_960, 840], [800, 2400]]
    assert result["after_morphology"]["confusion"] == [[156_000, 800], [800, 2400]]
    assert (result["rmse_x_m"], result["rmse_y_m"]) == pytest.approx((0, 2), abs=0.3)
    assert "After morphology" in run(*command)[1]
