import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from scenes import write

import tiledroads
from tiledroads.kernels.fields import sample_gaussian

METHODS = ["combined", "gmrf", "binomial", "glcm", "laws"]
QUICK = {"window": 15, "order": 2, "scales": 2}


def patchwork(truth, seed):
    """Three textures of one mean and one variance."""
    rng, couplings = np.random.default_rng(seed), [(0.42, 0.04), (0.04, 0.42), (-0.2, -0.2)]
    planes = [sample_gaussian(np.array(pair), 1, truth.shape, rng) for pair in couplings]
    chosen = np.choose(truth - 1, [plane / plane.std() for plane in planes])
    return (128 + 30 * chosen).clip(1, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder, (rows, columns) = tmp_path_factory.mktemp("textures"), np.indices((150, 170))
    truth = np.where(np.hypot(rows - 75, columns - 85) < 45, 3, 1 + (columns > 85)).astype("u1")
    labels = np.tile(np.uint8([1, 2, 3]).repeat(64), (64, 1))
    image = patchwork(truth, 0)
    image[:20, :33] = image[100, 100] = 0
    given = {
        "source": write(folder / "scene.tif", image, nodata=0),
        "training": write(folder / "labels.tif", labels),
        "training_image": write(folder / "plates.tif", patchwork(labels, 1)),
    }
    return given, truth * (image > 0)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_textures_whatever_the_tiles(scene, method, tmp_path):
    (given, truth), planes = scene, []
    for tile_size in (512, 128):
        path = tmp_path / f"{tile_size}.tif"
        found = tiledroads.texture(
            **given, **QUICK, method=method, tile_size=tile_size, probability=path
        ).to_numpy()
        with rasterio.open(path) as written:
            planes.append([found, *written.read()])
    np.testing.assert_array_equal(*planes)
    assert ((found == 0) == (truth == 0)).all()
    assert (found == truth).mean() > 0.93


def test_the_command_on_deep_pixels_with_a_constant_band(scene, run):
    truth = np.maximum(scene[1], 1)
    image = patchwork(truth, 2) * np.uint16(16)
    write("deep.tif", np.stack([image, image * 0 + 2000]))
    write("labels.tif", truth * (np.arange(150) < 75)[:, None])
    given = "deep.tif", "--training", "labels.tif", "--window", "11", "--scales", "1"
    code, out, _ = run("texture", *given, "-o", "a.tif", "--report", "a.html", "--json")
    assert code == 0 and json.loads(out)["held_out"]["overall_accuracy"] > 0.85
    with rasterio.open("a.tif") as written:
        assert (written.read(1) == truth)[75:].mean() > 0.92
    assert run("texture", *given, "-o", "a.tif")[0] == 2


def test_extract_finds_the_band_of_the_class_named_road(tmp_path):
    truth = np.ones((160, 160), np.uint8)
    truth[72:86] = 2
    given = {"training": write(tmp_path / "labels.tif", truth), "class_names": "Not road,Roads"}
    source, chances = write(tmp_path / "a.tif", patchwork(truth, 0)), tmp_path / "chances.tif"
    tiledroads.texture(source, **given, window=7, scales=1, smooth=5, probability=chances)
    assert tiledroads.extract(chances, evidence="mask").edges.length_m.sum() == pytest.approx(
        160, rel=0.1
    )


def test_refusals(scene, tmp_path):
    given, truth = scene
    few = np.ones((64, 192), np.uint8)
    few[0, :12] = 2
    cases = {
        "same kind": {"training_image": write(tmp_path / "colour.tif", np.stack([truth] * 3))},
        "class 2 has 12": {"training": write(tmp_path / "few.tif", few)},
        "one value": {"training_image": write(tmp_path / "flat.tif", few * 0 + 5)},
        "3, 5, 7": {"laws_length": 4},
        "no option 'resolution'": {"resolution": 1},
    }
    for cause, options in cases.items():
        with pytest.raises(tiledroads.InputError, match=cause):
            tiledroads.texture(**given | options)


@pytest.mark.skipif("TILEDROADS_DATA" not in os.environ, reason="TILEDROADS_DATA is not set")
@pytest.mark.parametrize(("method", "most"), [(None, 0.12), ("gmrf", 0.26)])
def test_brodatz_mosaic(method, most):
    folder = Path(os.environ["TILEDROADS_DATA"], "textures")
    given = {"training": folder / "training.truth.tif", "training_image": folder / "training.tif"}
    found = tiledroads.texture(folder / "mosaic.tif", method=method, **given).to_numpy()
    with rasterio.open(folder / "mosaic.truth.tif") as truth:
        assert (found != truth.read(1)).mean() <= most
