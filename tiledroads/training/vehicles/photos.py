"""Real imagery to learn from: frames with upright boxes, and ground with no labels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely
from numpy.random import Generator

from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.shapes import on_grid, read_shapes
from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bools, Bytes, Floats, trim
from tiledroads.kernels.boxes import corners
from tiledroads.kernels.detector import RESOLUTION, Detector, without_doubles
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import SceneOptions
from tiledroads.training.vehicles.bodies import Body, any_vehicle
from tiledroads.training.vehicles.crops import Scene
from tiledroads.training.vehicles.pen import PIXEL, Pen, slab

_BORDER = round(2.5 / PIXEL)
"""Vehicles that the frame cuts often have no box."""
_SLACK_M = 0.15
"""By which a box is larger than its vehicle."""
_DOUBTFUL, _SURE = 0.12, 0.65


def read_picture(path: Path, resolution: float) -> tuple[Bytes, Mosaic]:
    mosaic = Mosaic.open(path, SceneOptions(), resolution, coarsest=np.inf)
    planes = mosaic.read(mosaic.extent.grown(-2), Stretch())
    return np.ascontiguousarray(planes[:3].transpose(1, 2, 0)), mosaic


def read_frame(path: Path, detector: Detector) -> tuple[Bytes, Floats, Bools]:
    """The picture, the vehicles of NAME.truth.geojson, and where those are complete."""
    picture, mosaic = read_picture(path, PIXEL)
    truth = on_grid(read_shapes(path.with_suffix(".truth.geojson"), "polygons"), mosaic.grid, None)
    bounds = shapely.bounds(truth.geometries) - 2 * mosaic.extent.grown(-2).corner
    known = np.zeros(picture.shape[:2], bool)
    trim(known, _BORDER)[:] = True
    found = _detected(picture, detector, 0.05)
    return picture, np.array([_turned(box, found) for box in bounds]), known


def _turned(bounds: Floats, found: Floats) -> Floats:
    """The vehicle in an upright box. Its angle is model-labelled, if one was found there."""
    centre, sides = (bounds[:2] + bounds[2:]) / 2, (bounds[2:] - bounds[:2]) * PIXEL - _SLACK_M
    near = found[(np.abs(found[:, :2] - centre) * PIXEL < sides / 4).all(axis=1)]
    angle = near[near[:, 5].argmax(), 4] if len(near) else np.pi / 2 * (sides[0] > sides[1])
    sin, cos = abs(np.sin(angle)), abs(np.cos(angle))
    usual_width = 2.0 if sides.max() < 7.5 else 2.8  # Near 45 degrees the box does not tell.
    size = np.linalg.lstsq([(sin, cos), (cos, sin), (0, 0.7)], [*sides, 0.7 * usual_width])[0]
    return np.array([*centre, *size / PIXEL, angle])


def _detected(picture: Bytes, detector: Detector, threshold: float, larger: float = 1) -> Floats:
    zoom = larger * PIXEL / RESOLUTION
    small = np.asarray(cv2.resize(picture, None, fx=zoom, fy=zoom), np.uint8).transpose(2, 0, 1)
    room = [(contrast.REACH, contrast.REACH + -side % contrast.CELL) for side in small.shape[1:]]
    valid = np.pad(np.ones(small.shape[1:], bool), room)
    found = detector(np.pad(small, [(0, 0), *room]), valid, threshold)
    found[:, :2] -= contrast.REACH
    found[:, :4] /= zoom
    return found


def model_labelled(path: Path, detector: Detector) -> Scene:
    """What an earlier detector is sure of counts as a vehicle, and what it doubts as unknown."""
    picture = read_picture(path, PIXEL)[0]
    # Small cars are easier to see enlarged, and one that is missed would be taught as ground.
    looks = [_detected(picture, detector, _DOUBTFUL, larger) for larger in (1, 1.2, 1.4)]
    found = without_doubles(np.concatenate(looks))
    known, is_sure = np.ones(picture.shape[:2], np.uint8), found[:, 5] >= _SURE
    for outline in corners(found[~is_sure] * [1, 1, 1, 1.5, 1, 1]):
        cv2.fillConvexPoly(known, outline[:, ::-1].astype(np.int32), (0,))
    return Scene.of(picture, found[is_sure], known.view(bool))


def cut_outs(picture: Bytes, boxes: Floats) -> list[Body]:
    """A frame's vehicles, to be placed in drawn scenes."""
    is_inside = ((corners(boxes) > 0) & (corners(boxes) < picture.shape[:2])).all(axis=(1, 2))
    return [
        Body(box[2] * PIXEL - 0.1, box[3] * PIXEL - 0.1, 1.5, partial(_paste, picture, box))
        for box in boxes[is_inside]
    ]


def cut_or_drawn(bodies: Sequence[Body], rng: Generator, heavy: float) -> Body:
    if bodies and rng.random() < 0.5:
        body = bodies[int(rng.integers(len(bodies)))]
        if heavy or body.length < 6:
            return body
    return any_vehicle(rng, heavy)


def _paste(picture: Bytes, box: Floats, pen: Pen, body: Body, rng: Generator) -> None:
    outline = pen.pixels(slab(-body.length / 2, body.length / 2, body.width, 0.3), body.height / 2)
    low = np.maximum(outline.min(axis=0).astype(int) - 3, 0)
    high = np.maximum(outline.max(axis=0).astype(int) + 4, 0)
    if not (target := pen.image[low[1] : high[1], low[0] : high[0]]).size:
        return
    turn = np.degrees(np.angle(pen.heading) - box[4])
    matrix = cv2.getRotationMatrix2D((box[1::-1] - 0.5).tolist(), -turn, 1)
    matrix[:, 2] += outline.mean(axis=0) - low - (box[1::-1] - 0.5)
    vehicle = cv2.warpAffine(picture, matrix, target.shape[1::-1], flags=cv2.INTER_CUBIC)
    cover = np.zeros(target.shape[:2], np.float32)
    cv2.fillConvexPoly(cover, ((outline - low) * 16).astype(np.int32), (1,), shift=4)
    lit = 255 * rng.uniform(0.8, 1.1) * (vehicle / 255) ** rng.lognormal(0, 0.25)
    target[:] = (target + cv2.blur(cover, (2, 2))[..., None] * (lit - target)).clip(0, 255)
