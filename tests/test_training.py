import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import assert_same, on_map, write
from scipy.special import expit

import tiledroads
from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import SHIPPED, ShapeModel, surface_of
from tiledroads.model_options import ModelOptions

torch = pytest.importorskip("torch", reason="needs the train extra")

from tiledroads.engine.run import embedded  # noqa: E402
from tiledroads.jobs.roads.options import TuningOptions  # noqa: E402
from tiledroads.training.roads import datasets, drawn, export, shipped  # noqa: E402
from tiledroads.training.roads.examples import UNKNOWN, Label  # noqa: E402
from tiledroads.training.roads.export import from_onnx, to_onnx  # noqa: E402
from tiledroads.training.roads.fit import Crops, fit  # noqa: E402
from tiledroads.training.roads.loss import at_2m  # noqa: E402
from tiledroads.training.roads.networks import REACH, FastNet  # noqa: E402
from tiledroads.training.roads.reading import distance_in  # noqa: E402
from tiledroads.training.roads.sites import cut_squares, open_sites  # noqa: E402

RELEASED = Path(__file__).with_name("released") / "model.onnx"


def squares_of(source, roads, **keywords):
    options = TuningOptions(**keywords)
    with embedded(1) as engine:
        sites = open_sites(source, roads, options, engine)
        return cut_squares(sites, sites[0].plan.model, options, engine)


@pytest.fixture(scope="module")
def examples(town, town_file):
    squares = squares_of(town_file, on_map(town.roads))[0]
    return [square.for_training([], is_complete=False) for square in squares]


@pytest.mark.parametrize(("quality", "megabytes"), [("fast", 5), ("best", 30)])
def test_the_integers_follow_the_floats_that_the_file_keeps(examples, quality, megabytes):
    assert SHIPPED[quality].stat().st_size < megabytes * 1e6
    model = ShapeModel.load(ModelOptions(quality=quality))
    image = max(examples, key=lambda example: example.area).image[:256, :256].transpose(2, 0, 1)
    with torch.no_grad():
        exact = at_2m(from_onnx(model).eval()(torch.tensor(image[None])))[0].sigmoid().numpy()
    assert 0.03 < (exact[Label.CENTRELINE] > 0.5).mean() < 0.5
    logit, details = model.predict(image, (0, 0), model.halo)
    assert np.abs(expit(logit) - exact[Label.CENTRELINE]).mean() < 0.01
    assert np.abs(expit(surface_of(details) / 16 - 8) - exact[Label.SURFACE]).mean() < 0.01


def test_a_model_of_the_first_format_runs_and_trains_on(town, town_file, examples):
    roads = tiledroads.extract(town_file, model=RELEASED)
    assert tiledroads.score(roads, on_map(town.roads)).f1 > 0.85
    assert roads.edges.paved.isna().all()
    model = ShapeModel.load(ModelOptions(model=RELEASED))
    image = examples[0].image[:192, :192].transpose(2, 0, 1)
    again = OnnxRunner(to_onnx(from_onnx(model), 1, examples))
    assert np.abs(expit(again(image)) - expit(model.runner(image))).mean() < 0.005


def test_the_network_looks_no_further_than_it_declares():
    image = torch.full((1, 3, 320, 320), 128.0, requires_grad=True)
    network = FastNet().eval()
    for parameter in network.parameters():
        torch.nn.init.constant_(parameter, 0.05)
    network(image)[0, 0, 40:44, 40:44].sum().backward()
    seen = np.flatnonzero(image.grad.abs().sum(dim=(0, 1, 2)))
    assert REACH - 30 < max(160 - seen[0], seen[-1] - 175) <= REACH


def test_a_new_network_learns(examples):
    torch.manual_seed(0)
    losses = []
    fit(
        FastNet(),
        Crops(examples, [1] * len(examples), group=3),
        share_done=lambda step: step / 45,
        pace=3,
        on_step=lambda step, loss, network: losses.append(loss),
    )
    assert np.mean(losses[-5:]) < 0.7 * losses[0]


def test_a_shifted_incomplete_layer_teaches_nothing_wrong(town, town_file):
    roads = on_map(town.roads)
    kept = np.arange(len(roads)) % 3 > 0
    squares, held_out = squares_of(town_file, roads[kept].translate(4, -3))
    assert np.median([square.shift for square in squares], axis=0) == pytest.approx([-3, -4], abs=1)
    lines = squares_of(town_file, roads)[0][0].site.lines
    on_roads, background = 0, {False: 0, True: 0}
    for square, is_complete in product(squares, (False, True)):
        distance = square.for_training(held_out, is_complete=is_complete).distance
        is_road = distance_in(lines, square.box) < 8
        on_roads += is_road.sum() * is_complete
        background[is_complete] += (is_road & (distance > 40) & (distance != UNKNOWN)).sum()
        for other in (other for other in held_out if (other.core & square.box).area):
            assert (distance[(other.core & square.box).within(square.box)] == UNKNOWN).all()
    assert background[False] < 0.03 * on_roads < 0.3 * background[True]


def test_an_area_with_no_road_overrules_the_model(town, town_file):
    roads, north = on_map(town.roads), on_map([[(0, 0), (2000, 200)]]).envelope
    squares = squares_of(town_file, roads, no_road=north)[0]
    top = squares[0].site.plan.mosaic.extent.top
    inside = [square for square in squares if square.box.top < top + 100]
    assert inside
    for square in inside:
        labels = square.for_training([], is_complete=False).distance
        assert (labels[:90][square.seen[:90]] == 200).all()
    with pytest.raises(tiledroads.InputError, match="lie on the imagery"):
        squares_of(town_file, roads, no_road=north.translate(9000, 0))


def test_with_no_roads_the_best_model_teaches_and_steps_repeat(town, tmp_path):
    files = [write(tmp_path / f"{n}.tif", town.image[:, n : n + 256, 200:456]) for n in (100, 300)]
    results = [tiledroads.train(files, output=tmp_path / f"{n}.onnx", steps=2) for n in "ab"]
    assert results[0] == results[1]
    assert (results[0].steps, results[0].after.f1 > 0.6) == (2, True)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert (tmp_path / "a.onnx").read_bytes() != SHIPPED["fast"].read_bytes()


def test_best_does_not_show_its_windows_or_the_tiles(town, tmp_path):
    file = write(tmp_path / "part.tif", town.image[:, 100:420, 200:520])
    whole, tiled = (tiledroads.extract(file, quality="best", tile_size=n) for n in (1024, 192))
    assert whole.edges.length_m.sum() > 500
    assert_same(whole, tiled)


def test_train_writes_a_model_that_extract_takes(run, town, town_file):
    on_map(town.roads).to_crs(4326).to_file("roads.geojson")
    command = "train", town_file, "--roads", "roads.geojson", "-o", "mine.onnx", "--minutes", 0.05
    code, out, _ = run(*command, "--json")
    result = json.loads(out)
    assert (code, result["steps"] > 0) == (0, True)
    assert min(result["before"]["f1"], result["after"]["f1"]) > 0.8
    assert 0.1 < result["held_out_km2"] / result["trained_km2"] < 0.4
    assert ShapeModel.load(ModelOptions(model="mine.onnx")).runner != OnnxRunner(
        SHIPPED["fast"].read_bytes()
    )
    assert "--overwrite" in run(*command)[2]
    on_map(town.roads).translate(9000, 0).to_file("roads.geojson")
    assert "Too few of the roads" in run(*command, "--overwrite")[2]


def test_the_recipe_and_a_folder_of_labels(town, tmp_path, monkeypatch):
    (folder := tmp_path / "roads" / "japan-train").mkdir(parents=True)
    for name, image in (("a", town.image), ("b", town.image[::-1])):
        write(folder / f"{name}.tif", image)
        on_map(town.roads).to_file(folder / f"{name}.truth.geojson")
    assert len({square.site for square in squares_of(folder, folder)[0]}) == 2
    monkeypatch.chdir(tmp_path)
    for step, arguments in (
        (datasets, ". examples"),
        (shipped, "examples fast.pt --minutes 0.01 --group 1 --processes 0"),
        (export, "examples fast.pt fast.onnx"),
    ):
        monkeypatch.setattr(sys, "argv", ["recipe", *arguments.split()])
        step.main()
    assert ShapeModel.load(ModelOptions(model="fast.onnx")).has_details


@given(st.integers(0, 2**32))
def test_drawn_roads_are_labelled_and_look_alikes_leave_real_roads_alone(seed):
    rng, labels = np.random.default_rng(seed), np.zeros((len(Label), 112, 112), np.float32)
    image, distance = np.zeros((224, 224, 3), np.float32), labels[Label.CENTRELINE]
    distance[:] = 100
    drawn.draw_road(image, labels, rng)
    changed = (image != 0).any(axis=2)[::2, ::2]
    assert (distance < 1).any() and changed[distance < 1].mean() > 0.95
    assert not changed[distance > 32].any()
    assert labels[Label.SURFACE][distance < 0.9].all() and not labels[Label.DECK].any()

    image[:], distance[:] = 0, np.abs(2 * np.indices(distance.shape)[0] - 100)
    before = labels.copy()
    drawn.draw_field(image, labels, rng)
    drawn.draw_hedge(image, labels, rng)
    assert image.any() and not image[98:104].any()
    np.testing.assert_array_equal(labels, before)
