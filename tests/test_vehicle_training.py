import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

from tiledroads.kernels.detector import Detector
from tiledroads.training.export import restore
from tiledroads.training.vehicles import fit, labels
from tiledroads.training.vehicles.crops import Scene, random_crop
from tiledroads.training.vehicles.drawn import draw_scene
from tiledroads.training.vehicles.network import DetectorNet
from tiledroads.training.vehicles.pen import PIXEL
from tiledroads.training.vehicles.shipped import to_onnx

GREY = np.full((9, 9, 3), 110, np.uint8)
IMAGE, BOXES = draw_scene(np.random.default_rng(0), [GREY])


@pytest.fixture
def network():
    restore(network := DetectorNet(), Detector.load().runner.onnx)
    return network


def test_mirrored_views_agree_on_each_vehicles_place_and_angle(network):
    found = labels.detect(IMAGE, network, 0.6)
    apart = np.linalg.norm(found[:, None, :2] - BOXES[:, :2], axis=2)
    turn = np.sin(found[:, 4] - BOXES[apart.argmin(axis=1), 4])
    assert len(found) > 0.5 * len(BOXES)
    assert np.median(apart.min(axis=1)) * PIXEL < 0.25 and np.percentile(abs(turn), 90) < 0.15


def test_corrections_overrule_the_network(network):
    bus, left_half = [[300, 500, 96, 21, 0, 1]], [[0, 0, 640, 320]]
    picture = labels.Picture(IMAGE, np.array(bus, float), np.array(left_half))
    boxes = labels.model_labelled(picture, network, wary=False).boxes
    assert bus[0] in boxes.tolist() and len(boxes) > 1 and boxes[:, 1].min() >= 320


def test_chips_from_40_up_are_never_read(tmp_path):
    (folder := tmp_path / "chips" / "parkinglot").mkdir(parents=True)
    for number in (0, 39, 40, 59):
        cv2.imwrite(folder / f"parkinglot{number:02}.tif", GREY * 0 + number)
    ((pictures, _),) = fit.read_material(tmp_path).pictures
    assert [picture.image.max() for picture in pictures] == [0, 39]


def test_training_writes_a_detector_that_can_be_trained_further(tmp_path, network):
    picture = labels.Picture(IMAGE, np.empty((0, 6)), np.empty((0, 4)))
    material = fit.Material([GREY], [([picture], 0.5)])
    (tmp_path / "a.onnx").write_bytes(to_onnx(*fit.train(material, fit.Budget(steps=1), network)))
    image = random_crop(Scene.of(IMAGE, BOXES), np.random.default_rng(0))[0].transpose(2, 0, 1)
    shipped, tuned = Detector.load(), Detector.load(tmp_path / "a.onnx")
    before, after = (model.runner(image)[0].ravel() for model in (shipped, tuned))
    assert 0.9 < np.corrcoef(before, after)[0, 1] < 1
    restore(DetectorNet(), tuned.runner.onnx)
