"""`landcover` and `texture` on mosaics whose files differ in exposure and depth."""

import numpy as np
import pytest
from rasterio import Affine
from scenes import LEFT, TOP, write

import tiledroads


def sheets(folder, image, change, *, start=320, away=0):
    """The west of the image as it is, and from `start` on with its values changed."""
    west = write(folder / "west.tif", image[..., :320])
    place = Affine(1, 0, LEFT + start + away, 0, -1, TOP)
    return [west, write(folder / "east.tif", change(image[..., start:]), transform=place)]


def darker(image):
    return (image * np.reshape([0.6, 0.7, 0.65], (3, 1, 1)) + 8).round().astype(np.uint8)


def deeper(image):
    return image.astype(np.uint16) * 9 + 150


@pytest.fixture(scope="module")
def labels(town, tmp_path_factory):
    """Dark, green and other ground, in the west alone."""
    red, green, _ = town.image.astype(int)
    classes = np.select([green < 70, green > red + 8], [1, 2], 3).astype(np.uint8)
    return write(tmp_path_factory.mktemp("labels") / "labels.tif", classes[:, :300])


def classify(source, labels, job=tiledroads.landcover):
    options = (
        {"method": "gmrf", "window": 8}
        if job is tiledroads.texture
        else {"method": "maximum-likelihood"}
    )
    return job(source, training=labels, **options).to_numpy()


@pytest.mark.parametrize("start", [320, 280])
@pytest.mark.parametrize("change", [darker, deeper])
def test_another_flight_gets_the_same_classes(town, town_file, labels, tmp_path, change, start):
    found = classify(sheets(tmp_path, town.image, change, start=start), labels)
    assert (found == classify(town_file, labels))[:, 320:].mean() > 0.95


def test_so_it_does_by_texture(town, town_file, labels, tmp_path):
    sources = sheets(tmp_path, town.image, deeper), town_file
    found, expected = (classify(source, labels, tiledroads.texture) for source in sources)
    assert (found == expected)[:, 320:].mean() > 0.9


def test_the_sheets_of_one_survey_are_left_as_they_are(town, town_file, labels, tmp_path):
    found = classify(sheets(tmp_path, town.image, np.copy), labels)
    np.testing.assert_array_equal(found, classify(town_file, labels))


def test_a_file_of_another_depth_that_meets_none_is_matched_as_a_whole(
    town, labels, tmp_path, caplog
):
    image = np.dstack([town.image[..., :320]] * 2)
    found = classify(sheets(tmp_path, image, deeper, away=100), labels)
    assert (found[:, :320] == found[:, 420:]).mean() > 0.98
    assert "no seam to compare them by" in caplog.text
