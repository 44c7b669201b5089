"""Hints, and users' own models."""

import numpy as np
import pytest
from scenes import LEFT, TOP, assert_same, draw, on_map, write

import tiledroads

RED, BLUE = [[(0, 100), (400, 130)]], [[(0, 300), (400, 270)]]
DECLARED = {"bands": "rgb", "scaling": "unit", "resolution": 1, "halo": 4, "output": "logit"}
OPTIONS = {f"model_{key}": value for key, value in DECLARED.items()}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    image = np.random.default_rng(0).normal([60, 110, 60], 3, (400, 400, 3))
    image[draw(RED, width=12) > 0], image[draw(BLUE, width=12) > 0] = (200, 90, 60), (60, 90, 200)
    path = tmp_path_factory.mktemp("own") / "a.tif"
    return write(path, image.astype(np.uint8).transpose(2, 0, 1))


def finds(lines, source, **options):
    return tiledroads.score(tiledroads.extract(source, **options), on_map(lines)).f1 > 0.97


def first_band(image):
    return 20 * (image[0] - 0.5)


@pytest.mark.parametrize("lines", [RED, BLUE])
def test_hints_pick_the_clusters(scene, lines):
    points = on_map(lines * 3).interpolate([30, 200, 340]).to_crs(4326)
    assert finds(lines, scene, evidence="fcm", clusters=3, hints=points)
    assert finds(lines, scene, evidence="fcm", clusters=3, hints=on_map(lines))


def test_hints_raise_a_road_that_the_model_doubts_and_no_other(scene):
    options = {"model": lambda image: np.where(image[1] < 0.38, -0.5, -6), "clusters": 3, **OPTIONS}
    assert tiledroads.extract(scene, **options).edges.empty
    assert finds(BLUE, scene, hints=on_map(BLUE).centroid, **options)


@pytest.mark.parametrize(
    "text",
    [
        "latest,Longitude,Latitude\n3,{},{}",
        "lon;lat\r\n{};{}\r\n;",
        "Clicks\n\nPOINT_X\tPOINT_Y\n{}\t{}",
        "WKT,id\nPOINT ({} {}),1",
    ],
)
def test_hints_from_a_spreadsheet(scene, tmp_path, text):
    (point,) = on_map(RED).centroid.to_crs(4326)
    text = text.format(point.x, point.y)
    (tmp_path / "a.csv").write_text(text.replace(".", ",") if ";" in text else text, "utf-8-sig")
    assert finds(RED, scene, evidence="fcm", clusters=3, hints=tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text(text.replace(str(point.y), "north"))
    with pytest.raises(tiledroads.InputError, match=r"Line [24] of"):
        tiledroads.extract(scene, hints=tmp_path / "a.csv")


def test_hints_off_the_imagery_are_refused(scene):
    with pytest.raises(tiledroads.InputError, match="None of the hints"):
        tiledroads.extract(scene, hints=on_map(RED).translate(9000, 0))


@pytest.mark.parametrize(
    ("model", "declared", "lines"),
    [
        (first_band, {}, RED),
        (first_band, {"model_bands": "bgr"}, BLUE),
        (first_band, {"model_resolution": 0.25}, RED),
        (lambda x: x[0, ::4, ::4], {"model_scaling": "128,6"}, RED),
        (lambda x: x[2:] > 128, {"model_scaling": "byte", "model_output": "probability"}, BLUE),
        (lambda x: 5 * x, {"model_scaling": "imagenet", "model_output": "logit:2"}, BLUE),
    ],
)
def test_a_callable_gets_what_it_declares(scene, model, declared, lines):
    assert finds(lines, scene, evidence="model", model=model, **OPTIONS | declared)


def test_a_class_is_loaded_once(scene):
    class Model:
        loads = 0

        def __init__(self):
            Model.loads += 1

        def __call__(self, image):
            return first_band(image)

    assert finds(RED, scene, model=Model, tile_size=128, workers=3, **OPTIONS)
    assert Model.loads == 1


@pytest.mark.parametrize(
    ("model", "declared", "named"),
    [
        (first_band, {"model_halo": None, "model_bands": None}, "`model_bands`, `model_halo`"),
        (first_band, {"model_output": "probability"}, "outside 0 to 1"),
        (lambda x: x, {}, "gives 3 classes"),
        (lambda x: x[0, 2:-2, 2:-2], {}, "same ground"),
        (lambda x: x[3], {}, "fails on an image"),
        (lambda x: x[0] * np.nan, {}, "NaN"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(scene, model, declared, named):
    with pytest.raises(tiledroads.InputError, match=named):
        tiledroads.extract(scene, model=model, **OPTIONS | declared)


def save_onnx(path, shape, metadata):
    """The first band less its mean over the whole input, which no halo could cover."""
    onnx = pytest.importorskip("onnx")
    axis, axes = (1, [2, 3]) if shape[1] == 3 else (3, [1, 2])
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        graph (float[{",".join(map(str, shape))}] image) => (float[?,?,?,?] road)
        <int64[1] first = {{0}}, float gain = {{20}}, float bias = {{4}}> {{
            band = Gather<axis = {axis}>(image, first)
            mean = ReduceMean<axes = {axes}>(band)
            above = Sub(band, mean)
            scaled = Mul(above, gain)
            road = Sub(scaled, bias)
        }}""")
    onnx.helper.set_model_props(model, {f"tiledroads.{k}": str(v) for k, v in metadata.items()})
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("shape", [(1, 3, 96, 128), (1, 100, 100, 3)])
def test_a_model_of_fixed_size_gives_one_network_for_all_tiles(scene, tmp_path, shape):
    model = save_onnx(tmp_path / "a.onnx", shape, DECLARED)
    assert finds(RED, scene, model=model, aoi=(LEFT, TOP - 400, LEFT + 400, TOP))
    assert_same(*(tiledroads.extract(scene, model=model, tile_size=size) for size in (128, 2048)))


def test_options_complete_and_override_the_metadata(run, scene):
    save_onnx("a.onnx", (1, 3, "rows", "columns"), {"bands": "rgb", "halo": 4, "output": "logit"})
    command = "extract", scene, "-o", "a.gpkg", "--model", "a.onnx"
    assert "Give --model-scaling, --model-resolution," in run(*command)[2]
    run(*command, "--model-scaling", "unit", "--model-resolution", 1, "--model-bands", "bgr")
    assert tiledroads.score("a.gpkg", on_map(BLUE)).f1 > 0.97
    save_onnx("a.onnx", (1, 3, 64, 64), DECLARED | {"format": 2})
    assert "Upgrade" in run(*command, "--overwrite")[2]
