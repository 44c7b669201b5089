import json
import re
import shutil
from base64 import b64decode
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely

from tiledroads.geo.box import Box
from tiledroads.report.content import CloseUp, Legend, Report, Stage, Table
from tiledroads.report.page import render
from tiledroads.report.pictures import dotted, grey, painted
from tiledroads.report.sketch import Sketch

EXTENT = Box(7000, -300, 7600, 700)
WINDOW = Box(7100, 300, 7300, 600)
GROUND, DETAIL, VOID = (30, 120, 40), (20, 60, 160), (46, 54, 66)
UNSURE, SURE = (106, 60, 220), (245, 250, 70)
ON_SURE, ON_UNSURE, IN_WINDOW = (7150, 100), (7450, -100), (7250, 500)


def plain(colour, shape, valid=1):
    return np.broadcast_to(np.uint8([*colour, valid])[:, None, None], (4, *shape))


def close_up(box, valid=1):
    image, levels = plain(DETAIL, box.shape, valid), np.zeros(box.shape, np.uint8)
    levels[40:60] = 255
    mask = grey(levels, image[3] > 0)
    dots = dotted(mask, np.array([[50.0, 200.0]]))
    stages = [Stage("Evidence", "", mask), Stage("Mask", "", mask, True), Stage("Nodes", "", dots)]
    return CloseUp(box, image, stages=stages)


def report(**changes):
    lines = shapely.linestrings([[(7150, -250), (7150, 650)], [(7300, -100), (7550, -100)]])
    usual = Report(
        title="Road network",
        subject="Network",
        legend=Legend("Confidence"),
        extent=EXTENT,
        resolution=2.0,
        backdrop=plain(GROUND, (60, 100)),
        lines=iter([(lines, np.array([1.0, 0.0]))]),
        close_ups=[close_up(WINDOW)],
        totals={"Length": (56.78, "km"), "Edges": (1234, "")},
        timings={"fit": 1.5, "map": 125.0},
        sources=["town.tif"],
        options={"--max-gap": "30"},
    )
    return replace(usual, **changes)


def scattered(box, count, rng, vertices=2):
    starts = rng.random((count, 1, 2)) * box.shape + box.corner
    return shapely.linestrings(starts + rng.normal(0, 1, (count, vertices, 2))), rng.random(count)


def scene_of(html):
    return json.loads(re.search(rb'application/json">(.*?)</script>', html)[1])


def unpacked(network, name, dtype):
    return np.frombuffer(b64decode(network[name]), dtype)


def near(colour):
    return pytest.approx(colour, abs=25)


def test_noise_and_more_lines_and_names_than_fit_stay_under_20_mb():
    rng = np.random.default_rng(0)

    def noise(side):
        return np.maximum(rng.integers(0, 256, (4, side, side), np.uint8), 1)

    image, box = noise(512), Box(7000, 0, 7512, 512)
    noisy = CloseUp(box, image, image, [Stage("Noise", "", image, True)] * 4)
    names = [f"{number}{'&' * 300}" for number in range(20_000)]
    html = render(
        report(
            extent=Box(7000, 0, 2_007_000, 2_000_000),
            backdrop=noise(3000),
            overlay=noise(1000),
            close_ups=[noisy] * 9,
            legend=Legend("Class", [(name, GROUND) for name in names]),
            tables=[Table("Names", [names[:50]] * 500)] * 3,
            lines=[scattered(box, 26_000, rng), scattered(Box(8000, 0, 9000, 900), 140_000, rng)],
            sources=names,
            options=dict.fromkeys(names, "x"),
        )
    )
    assert len(html) < 20_000_000
    assert b"150,000 of 166,000 lines are drawn" in html
    assert re.search(rb"And 19,\d{3} more", html)


def test_a_close_up_keeps_the_lines_that_the_map_leaves_out(monkeypatch):
    monkeypatch.setattr("tiledroads.report.page._MAP_VERTICES", 100)
    batches = [scattered(WINDOW.grown(-10), 200, np.random.default_rng(seed)) for seed in range(3)]
    crossing, on_the_edge, outside = ([(row, -250), (row, 650)] for row in (7200, WINDOW.top, 7400))
    batches.append((shapely.linestrings([crossing, on_the_edge, outside]), np.ones(3)))
    scene = scene_of(render(report(lines=iter(batches))))
    assert len(unpacked(scene["whole"], "sizes", "<u4")) == 50
    assert len(unpacked(scene["closeUps"][0], "sizes", "<u4")) == 602


def test_thinning_keeps_the_short_streets_of_a_town_in_proportion():
    sketch = Sketch(EXTENT, 2000)
    for length, count, level in [(1, 20_000, 0), (10, 2000, 1)]:
        lines = shapely.linestrings([[(0, 0), (0, length)]]).repeat(count)
        sketch.add(lines, np.full(count, level))
    is_long = unpacked(sketch.packed(EXTENT), "levels", "u1") > 0
    assert is_long.mean() == pytest.approx(0.5, abs=0.06)


def test_lines_are_simplified_before_any_is_left_out():
    sketch = Sketch(EXTENT, 100)
    straight = shapely.linestrings(np.arange(30), np.zeros(30))
    sketch.add(np.full(40, straight), np.ones(40))
    assert (sketch.kept, sketch.seen) == (40, 40)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        yield browser.new_page(viewport={"width": 1000, "height": 760}, has_touch=True)
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Any error, and any request for more than the file, fails the test."""
    path, problems = tmp_path / "report.html", []

    def on_request(request):
        if request.url != path.as_uri() and not request.url.startswith("data:"):
            problems.append(request.url)

    def on_message(message):
        if message.type == "error":
            problems.append(message.text)

    def show(**changes):
        path.write_bytes(render(report(**changes)))
        browser.goto(path.as_uri())
        settle(browser)
        return browser

    listeners = {"request": on_request, "console": on_message}
    listeners["pageerror"] = lambda error: problems.append(error)
    for event, listener in listeners.items():
        browser.on(event, listener)
    yield show
    for event, listener in listeners.items():
        browser.remove_listener(event, listener)
    assert not problems


def settle(page):
    page.wait_for_function("() => document.querySelector('#map').ariaBusy === 'false'")


def pixels(page, selector="#map"):
    settle(page)
    url = page.eval_on_selector(selector, "element => element.src ?? element.toDataURL()")
    data = np.frombuffer(b64decode(url.partition(",")[2]), np.uint8)
    return cv2.imdecode(data, cv2.IMREAD_COLOR)[..., ::-1].astype(int)


def box_of(picture, colour):
    """(top, left, bottom, right) of the pixels of this colour."""
    found = np.argwhere((np.abs(picture - colour) < 12).all(axis=2))
    return np.concatenate([found.min(axis=0), found.max(axis=0) + 1])


def colour_at(picture, position, box=EXTENT, frame=None):
    """The colour at a grid position, where `box` fills `frame` or else the whole picture."""
    frame = np.array([0, 0, *picture.shape[:2]]) if frame is None else frame
    share = np.subtract(position, box.corner) / box.shape
    return tuple(picture[tuple((frame[:2] + share * (frame[2:] - frame[:2])).astype(int))])


def test_the_network_lies_on_the_imagery_in_the_legends_colours_and_can_be_hidden(show):
    page = show()
    page.click("#zoom-in")
    page.click("#zoom-fit")
    picture = pixels(page)
    frame = box_of(picture, GROUND)
    assert colour_at(picture, ON_SURE, frame=frame) == near(SURE)
    assert colour_at(picture, ON_UNSURE, frame=frame) == near(UNSURE)
    assert colour_at(picture, IN_WINDOW, frame=frame) == near(DETAIL)
    legend = re.findall(r"rgb\(.*?\)", page.get_attribute("#legend div", "style"))
    assert (legend[0], legend[-1]) == (f"rgb{UNSURE}", f"rgb{SURE}")

    metres_a_pixel = 2.0 * EXTENT.shape[1] / (frame[3] - frame[1])
    bar = page.locator("#scale div").bounding_box()["width"]
    assert page.inner_text("#scale") == f"{round(bar * metres_a_pixel, -1):.0f} m"

    page.keyboard.press("n")
    assert colour_at(pixels(page), ON_SURE, frame=frame) == near(GROUND)


def test_mouse_keys_and_touch_move_the_map(show):
    page = show(close_ups=[close_up(Box(7250, 150, 7350, 250))])
    page.uncheck("#show-marks")
    corner = page.locator("#map").bounding_box()
    touch = page.context.new_cdp_session(page)

    def window():
        box = box_of(pixels(page), DETAIL)
        return np.array([box[1] + corner["x"], box[0] + corner["y"], box[3] - box[1]])

    def swipe(*moves):
        for kind, fingers in zip(
            ["touchStart", "touchMove", "touchEnd"], [*moves, []], strict=True
        ):
            points = [{"x": x, "y": y} for x, y in fingers]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    page.click("#zoom-in")
    x, y, side = window()
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 60, y - 40)
    page.mouse.up()
    assert window() == pytest.approx([x - 60, y - 40, side], abs=3)
    page.keyboard.press("ArrowLeft")
    assert window() == pytest.approx([x + 20, y - 40, side], abs=3)
    swipe([(x, y)], [(x - 20, y + 40)])
    assert window() == pytest.approx([x, y, side], abs=3)
    swipe([(x - 50, y), (x + 50, y)], [(x - 75, y), (x + 75, y)])
    assert window() == pytest.approx([x, y, 1.5 * side], abs=4)
    label = page.inner_text("#scale")
    page.mouse.move(x, y)
    page.mouse.wheel(0, 120)
    page.locator("#scale", has_not_text=label).wait_for()
    assert window() == pytest.approx([x, y, 1.5 * side / 2**0.5], abs=4)


def test_each_stage_shows_the_same_ground(show):
    page = show()
    on_road, off_road = (7150, 400), IN_WINDOW
    for stage, position, colour in [
        ("[alt=Evidence]", on_road, (255,) * 3),
        ("[alt=Evidence]", off_road, (0,) * 3),
        ("[alt=Mask]", on_road, (255,) * 3),
        ("[alt=Mask]", off_road, (0,) * 3),
        ("[alt=Nodes]", (7150, 500), (255, 200, 40)),
        (".result canvas", on_road, SURE),
        (".result canvas", off_road, DETAIL),
    ]:
        assert colour_at(pixels(page, stage), position, WINDOW) == near(colour), stage
    assert page.inner_text("#totals").split() == ["Length", "56.8", "km", "Edges", "1,234"]
    timings = " ".join(page.inner_text("#timings").split())
    assert timings == "fit 1.50 s map 2 min 5 s Total 2 min 6 s"


def test_lines_and_polygons_take_their_categorys_colour_with_no_backdrop(show):
    red, blue = (250, 40, 40), (40, 90, 250)
    shapes = np.array([shapely.box(*WINDOW), shapely.LineString([(7400, -250), (7400, 650)])])
    page = show(
        legend=Legend("Status", [("old", blue), ("new", red)]),
        backdrop=None,
        lines=[(shapes, np.array([1, 0]))],
        close_ups=[CloseUp(WINDOW.grown(20))],
    )
    top, left, bottom, right = box_of(pixels(page, ".result canvas"), red)
    assert (right - left) / (bottom - top) == pytest.approx(1.5, abs=0.05)
    assert box_of(pixels(page), blue)[0] > box_of(pixels(page), red)[2]
    assert page.locator("#legend li").all_inner_texts() == ["old", "new"]


def test_an_overlay_tints_the_backdrop_where_it_has_data_and_can_be_hidden(show):
    classes = painted(np.array([[0, 2]]), [VOID, (230, 20, 240)])
    page = show(overlay=classes, lines=[], close_ups=[CloseUp(WINDOW, overlay=classes)])
    page.uncheck("#show-marks")
    tinted = pixels(page)
    page.uncheck("#show-network")
    frame = box_of(pixels(page), GROUND)
    assert colour_at(pixels(page), (7500, 500), frame=frame) == near(GROUND)
    assert colour_at(tinted, (7500, 500), frame=frame) == near((150, 60, 160))
    assert colour_at(tinted, (7500, -100), frame=frame) == near(GROUND)


def test_a_close_up_far_out_in_a_country_with_a_large_network_is_a_click_away(show):
    country, far = (
        Box(7000, -300, 2_007_000, 1_999_700),
        Box(1_900_000, 1_900_000, 1_900_200, 1_900_300),
    )
    road = shapely.linestrings([[(1_900_050, 1_899_000), (1_900_050, 1_901_000)]])
    lines = [scattered(country, 20_000, np.random.default_rng(0)), (road, np.ones(1))]
    page = show(extent=country, close_ups=[close_up(far)], lines=lines)
    page.click("text=Show on the map")
    picture = pixels(page)
    assert colour_at(picture, (1_900_050, 1_900_150), far, box_of(picture, DETAIL)) == near(SURE)


def test_names_stay_text_and_the_page_forbids_requests(show):
    names = ["</script></title><img src=x onerror=alert(1)>", "'\"&amp; {{ 1 }}", "дорога  道.tif"]
    page = show(
        title=names[0],
        subject=names[0],
        notice=names[0],
        legend=Legend(names[0], [("<img src=x>", GROUND)]),
        tables=[Table(names[0], [names[:2]])],
        sources=[*names, "a\udc80\n.tif"],
        options={"--aoi": names[0]},
    )
    assert page.locator(".table td").all_inner_texts() == names[:2]
    assert page.locator("#sources li").all_inner_texts() == [*names, r"a\udc80\n.tif"]
    assert page.inner_text("#options") == f"--aoi {names[0]}"
    assert page.title().endswith(names[0])
    assert page.locator("img[src=x]").count() == 0
    policy = page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert policy.startswith("default-src 'none';")


@pytest.mark.parametrize("extent", [Box(5, 5, 6, 6), Box(5, 5, 6, 2_000_005)])
def test_a_scene_with_no_data_and_no_roads(show, extent):
    page = show(
        extent=extent,
        backdrop=plain(GROUND, (1, min(extent.shape[1], 3000)), valid=0),
        lines=[(np.empty(0, object), np.empty(0))],
        close_ups=[close_up(extent & Box(0, 0, 512, 512), valid=0)],
        timings={"plan": 0.0},
        sources=[],
        notice="No roads were found.",
    )
    assert page.inner_text("#notice") == "No roads were found."
    _, left, _, right = box_of(pixels(page), VOID)
    assert right - left > 400
