"""Real pictures, and their vehicles as a network and `corrections.json` label them."""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bytes, Floats
from tiledroads.kernels.boxes import corners
from tiledroads.kernels.detector import CELL, RESOLUTION, non_maximum_suppression, peaks
from tiledroads.training.optimise import low_precision
from tiledroads.training.vehicles.crops import CROP, Scene
from tiledroads.training.vehicles.pen import PIXEL

_CORRECTIONS = json.loads(Path(__file__).with_name("corrections.json").read_text("utf-8"))
_WITHOUT_VEHICLES = "harbor", "forest", "agricultural", "chaparral"
_HEAVY_WIDTH_M = 2.7
_MARGIN = 12
"""Pixels along a window's edge, where the network sees too little."""


@dataclass(frozen=True)
class Picture:
    """A (row, column, band) photograph at `PIXEL`, with what is known of it beforehand."""

    image: Bytes
    heavy: Floats
    """Buses and lorries, as boxes with a confidence of 1."""
    empty: Floats
    """Top, left, bottom and right of areas that hold no vehicle."""


def read_rgb(path: Path) -> Bytes:
    """An 8-bit picture as (row, column, band), as it is stored."""
    image = cv2.imread(str(path))
    if image is None:
        raise OSError(f"Cannot read {path} as a picture.")
    return np.ascontiguousarray(image[..., ::-1], np.uint8)


def read_corrected(path: Path, pixel_size: float) -> Picture:
    """A picture whose pixels are `pixel_size` metres, with its corrections."""
    zoom = pixel_size / PIXEL
    image = cv2.resize(read_rgb(path), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    ends, empty = (
        zoom * np.reshape(_CORRECTIONS[kind].get(path.stem, []), (-1, 4))
        for kind in ("heavy", "empty")
    )
    if path.stem.startswith(_WITHOUT_VEHICLES):
        empty = np.array([(0, 0, *image.shape[:2])])
    down, right = (ends[:, 2:] - ends[:, :2]).T
    heavy = np.ones((len(ends), 6))
    heavy[:, :2] = (ends[:, :2] + ends[:, 2:]) / 2
    heavy[:, 2], heavy[:, 3] = np.hypot(down, right), _HEAVY_WIDTH_M / PIXEL
    heavy[:, 4] = np.arctan2(down, right)
    return Picture(np.asarray(image, np.uint8), heavy, empty)


def model_labelled(picture: Picture, network: nn.Module, wary: bool) -> Scene:
    """What the network is sure of counts as a vehicle, and what it doubts as unknown.

    `wary` is for a network that misses many. Those stand mostly beside the ones that it finds,
    so the ground round those is unknown too.
    """
    doubtful, sure = (0.15, 0.55) if wary else (0.22, 0.45)
    found = detect(picture.image, network, doubtful)
    for area in picture.empty:
        found = found[~((found[:, :2] >= area[:2]) & (found[:, :2] < area[2:])).all(axis=1)]
    found = non_maximum_suppression(np.concatenate([picture.heavy, found]))
    is_sure = found[:, 5] >= sure

    known = np.ones(picture.image.shape[:2], np.uint8)
    beside = found + np.array([0, 0, 3, 7, 0, 0]) / PIXEL
    for boxes, value in ((beside if wary else found[~is_sure], 0), (found[is_sure], 1)):
        for outline in corners(boxes):
            cv2.fillConvexPoly(known, outline[:, ::-1].astype(np.int32), (value,))
    return Scene.of(picture.image, found[is_sure], known.view(bool))


@torch.no_grad()
def detect(image: Bytes, network: nn.Module, threshold: float) -> Floats:
    """Boxes and confidences in a picture at `PIXEL`, from the mean of four mirrored views."""
    zoom, step = PIXEL / RESOLUTION, CROP - 2 * _MARGIN
    small = np.asarray(cv2.resize(image, None, fx=zoom, fy=zoom), np.uint8)
    planes = torch.from_numpy(Scene.of(small, np.zeros((0, 5))).image).permute(2, 0, 1)
    rows, columns = small.shape[:2]
    room = _MARGIN, _MARGIN + -columns % step, _MARGIN, _MARGIN + -rows % step
    planes = functional.pad(planes, room, value=contrast.NEUTRAL)
    grid = planes.unfold(1, CROP, step).unfold(2, CROP, step).permute(1, 2, 0, 3, 4)
    windows = grid.flatten(0, 1).to(next(network.parameters()).device)

    views = torch.cat([windows, windows.flip(2, 3)])
    with low_precision(windows.device):
        plain, transposed = network.eval()(torch.cat([views, views.mT])).float().chunk(2)
    plain, turned = ((plain + _untransposed(transposed)) / 2).chunk(2)
    turned = turned.flip(2, 3)
    turned[:, 1:3] *= -1
    inner = slice(_MARGIN // CELL, -_MARGIN // CELL)
    output = ((plain + turned) / 2)[..., inner, inner].unflatten(0, grid.shape[:2])
    joined = output.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    found = peaks(
        joined[:, : rows // CELL, : columns // CELL].contiguous().cpu().numpy(), threshold
    )
    found[:, :4] /= zoom
    return found


def _untransposed(output: Tensor) -> Tensor:
    """Rows and columns change places, and so do the offsets; the doubled angle's cosine flips."""
    output = output.mT[:, [0, 2, 1, 3, 4, 5, 6]]
    output[:, 5] *= -1
    return output
