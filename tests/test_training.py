import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import on_map, write
from scipy.special import expit

from tiledroads.kernels.runtime import OnnxRunner
from tiledroads.kernels.shape_model import SHIPPED, ShapeModel
from tiledroads.model_options import ModelOptions

torch = pytest.importorskip("torch", reason="needs the train extra")

from tiledroads.engine.run import embedded  # noqa: E402
from tiledroads.jobs.roads.options import TuningOptions  # noqa: E402
from tiledroads.training import drawn, shipped  # noqa: E402
from tiledroads.training.examples import UNKNOWN  # noqa: E402
from tiledroads.training.export import from_onnx, to_onnx  # noqa: E402
from tiledroads.training.fit import fit  # noqa: E402
from tiledroads.training.network import REACH, ShapeNet  # noqa: E402
from tiledroads.training.sites import cut_squares, open_sites  # noqa: E402


def squares_of(source, roads):
    with embedded(1) as engine:
        return cut_squares(
            open_sites(source, roads, TuningOptions(), engine), TuningOptions(), engine
        )


def test_the_integers_follow_the_floats_that_the_file_keeps(town, town_file):
    assert SHIPPED.stat().st_size < 5_000_000
    model = ShapeModel.load(ModelOptions())
    network = from_onnx(model).eval()
    examples = [square.example for square in squares_of(town_file, on_map(town.roads))[0]]
    image = examples[0].image[:192, :192].transpose(2, 0, 1)
    exact = network(torch.tensor(image[None])).sigmoid().detach().numpy()[0]
    assert 0.03 < (exact > 0.5).mean() < 0.5
    for runner in (model.runner, OnnxRunner(to_onnx(network, 1, examples))):
        assert np.abs(expit(runner(image)) - exact).mean() < 0.005


def test_the_network_looks_no_further_than_it_declares():
    image = torch.full((1, 3, 320, 320), 128.0, requires_grad=True)
    network = ShapeNet().eval()
    for parameter in network.parameters():
        torch.nn.init.constant_(parameter, 0.05)
    network(image)[0, 0, 80:88, 80:88].sum().backward()
    seen = np.flatnonzero(image.grad.abs().sum(dim=(0, 1, 2)))
    assert REACH - 30 < max(160 - seen[0], seen[-1] - 175) <= REACH


def test_a_new_network_learns(town, town_file):
    examples = [square.for_training([]) for square in squares_of(town_file, on_map(town.roads))[0]]
    torch.manual_seed(0)
    losses = []
    fit(
        ShapeNet(),
        examples,
        [1] * len(examples),
        share_done=lambda step: step / 30,
        pace=3,
        on_step=lambda step, loss, network: losses.append(loss),
    )
    assert np.mean(losses[-5:]) < 0.7 * losses[0]


def test_a_shifted_incomplete_layer_teaches_nothing_wrong(town, town_file):
    roads = on_map(town.roads)
    kept = np.arange(len(roads)) % 3 > 0
    squares, held_out = squares_of(town_file, roads[kept].translate(4, -3))
    assert np.median([square.shift for square in squares], axis=0) == pytest.approx([-3, -4], abs=1)
    truth = {square.core: square for part in squares_of(town_file, roads) for square in part}
    on_roads = background = 0
    for square in squares:
        distance = square.for_training(held_out).distance
        is_road = truth[square.core].example.distance < 8
        on_roads += is_road.sum()
        background += (is_road & (distance > 40) & (distance != UNKNOWN)).sum()
        for other in (other for other in held_out if (other.core & square.box).area):
            assert (distance[(other.core & square.box).within(square.box)] == UNKNOWN).all()
    assert background < 0.02 * on_roads


def test_train_writes_a_model_that_extract_takes(run, town, town_file):
    on_map(town.roads).to_crs(4326).to_file("roads.geojson")
    command = "train", town_file, "--roads", "roads.geojson", "-o", "mine.onnx", "--minutes", 0.05
    code, out, _ = run(*command, "--json")
    result = json.loads(out)
    assert (code, result["steps"] > 0) == (0, True)
    assert min(result["before"]["f1"], result["after"]["f1"]) > 0.8
    assert 0.1 < result["held_out_km2"] / result["trained_km2"] < 0.4
    assert ShapeModel.load(ModelOptions(model="mine.onnx")).runner != OnnxRunner(
        SHIPPED.read_bytes()
    )
    assert "--overwrite" in run(*command)[2]
    on_map(town.roads).translate(9000, 0).to_file("roads.geojson")
    assert "Too few of the roads" in run(*command, "--overwrite")[2]


def test_the_recipe_and_a_folder_of_labels(town, tmp_path, monkeypatch):
    (folder := tmp_path / "japan-train").mkdir()
    for name, image in (("a", town.image), ("b", town.image[::-1])):
        write(folder / f"{name}.tif", image)
        on_map(town.roads).to_file(folder / f"{name}.truth.geojson")
    assert len({square.site for square in squares_of(folder, folder)[0]}) == 2
    others = set(shipped.SHARES) - {folder.name}
    arguments = tmp_path, tmp_path / "a.onnx", "--steps", 2, "--without", *others
    monkeypatch.setattr(sys, "argv", ["shipped", *map(str, arguments)])
    shipped.main()
    assert ShapeModel.load(ModelOptions(model=tmp_path / "a.onnx")).halo == REACH


@given(st.integers(0, 2**32))
def test_drawn_roads_are_labelled_and_look_alikes_leave_real_roads_alone(seed):
    rng, far = np.random.default_rng(seed), np.full((112, 112), 100, np.float32)
    image, distance = np.zeros((224, 224, 3), np.float32), far.copy()
    drawn.draw_road(image, distance, rng)
    changed = (image != 0).any(axis=2)[::2, ::2]
    assert (distance < 1).any() and changed[distance < 1].mean() > 0.95
    assert not changed[distance > 20].any()

    image, distance = np.zeros_like(image), np.abs(2 * np.indices(far.shape, "f4")[0] - 100)
    before = distance.copy()
    drawn.draw_field(image, distance, rng)
    drawn.draw_hedge(image, distance, rng)
    assert image.any() and not image[98:104].any() and (distance == before).all()
