"""The review page in a real browser, and the decisions that it saves."""

import cv2
import numpy as np
import pytest
from rasterio import Affine
from scenes import write
from test_compare import CRS, MAIN, ORIGIN, layer
from test_report_page import browser  # noqa: F401

import tiledroads

NAME = '</script><img src=x onerror="alert(1)">'
SIDES = [[(x, 0), (x, 200)] for x in (100, 300, 500)]
NEW, OLD = layer([*SIDES, MAIN], confidence=[0.99, 0.9, 0.3, 0.95]), layer([MAIN], name=[NAME])


@pytest.fixture
def imagery(tmp_path):
    """Green ground, with the first of the side streets in white."""
    image = np.full((3, 400, 800), 40, np.uint8)
    image[1], image[:, 100:300, 190:210] = 120, 250
    transform = Affine(1, 0, ORIGIN[0] - 100, 0, -1, ORIGIN[1] + 300)
    return write(tmp_path / "scene.tif", image, crs=f"EPSG:{CRS}", transform=transform)


def test_a_review_from_the_page_to_the_merged_network(browser, imagery, tmp_path):  # noqa: F811
    page, problems = browser, []
    tiledroads.compare(NEW, OLD, report=tmp_path / "review.html", imagery=imagery)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    page.goto((tmp_path / "review.html").as_uri())

    def middle():
        shot = cv2.imdecode(np.frombuffer(page.locator("#view").screenshot(), np.uint8), 1)
        return shot[shot.shape[0] // 2, shot.shape[1] // 2, ::-1].tolist()

    assert NAME in page.locator("#view text").all_text_contents()
    assert middle() == pytest.approx([255, 220, 60], abs=12)
    page.keyboard.press("h")
    assert middle() == pytest.approx([250, 250, 250], abs=12)
    for key in ("r", "a", "ArrowLeft", "u", "ArrowRight"):
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#title") == "Rank 3 (3 of 3)"
    page.keyboard.press("a")
    assert page.inner_text("#tally") == "1 accepted, 1 rejected, 1 to go"
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(decisions := tmp_path / "decisions.json")
    assert not problems

    edges = tiledroads.compare(NEW, OLD, decisions=decisions).edges
    assert edges.query("status == 'new'")["source_id"].tolist() == [2]
    for new, old in ((NEW.set_geometry(NEW.translate(1, 0)), OLD), (NEW, layer([MAIN], (0, 1)))):
        with pytest.raises(tiledroads.InputError, match="other inputs"):
            tiledroads.compare(new, old, decisions=decisions)


def test_imagery_of_another_place_is_refused_and_no_new_road_is_fine(imagery, tmp_path):
    far = [each.set_geometry(each.translate(9000, 0)) for each in (NEW, OLD)]
    with pytest.raises(tiledroads.InputError, match="misses all the new roads"):
        tiledroads.compare(*far, report=tmp_path / "a.html", imagery=imagery)
    tiledroads.compare(OLD, OLD, report=tmp_path / "a.html", imagery=imagery)
    assert '"roads": []' in (tmp_path / "a.html").read_text()
