"""A user's own frames to learn from, whose vehicles have upright boxes."""

from pathlib import Path

import cv2
import numpy as np
import shapely

from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.shapes import on_grid, read_shapes
from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bools, Bytes, Floats, trim
from tiledroads.kernels.detector import RESOLUTION, Detector
from tiledroads.kernels.radiometry import Stretch
from tiledroads.options import SceneOptions
from tiledroads.training.vehicles.pen import PIXEL

_BORDER = round(2.5 / PIXEL)
"""Vehicles that the frame cuts often have no box."""
_SLACK_M = 0.15
"""By which a box is larger than its vehicle."""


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


def _detected(picture: Bytes, detector: Detector, threshold: float) -> Floats:
    zoom = PIXEL / RESOLUTION
    small = np.asarray(cv2.resize(picture, None, fx=zoom, fy=zoom), np.uint8).transpose(2, 0, 1)
    room = [(contrast.REACH, contrast.REACH + -side % contrast.CELL) for side in small.shape[1:]]
    valid = np.pad(np.ones(small.shape[1:], bool), room)
    found = detector(np.pad(small, [(0, 0), *room]), valid, threshold)
    found[:, :2] -= contrast.REACH
    found[:, :4] /= zoom
    return found
