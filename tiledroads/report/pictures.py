"""Rasters as data URLs, each within a budget of bytes."""

from base64 import b64encode

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Floats

# Blue, green, red, as OpenCV takes them. No data has the colour of page.css's --void.
_VOID = (66, 54, 46)
_NODE = (40, 200, 255)
_NODE_PICTURE_SIDE = 1024
_NODE_RADIUS = 5
_JPEG_QUALITIES = (88, 70, 45)


def imagery(planes: Bytes, budget: int) -> str:
    return _jpeg(_picture(planes[2::-1], planes[3] > 0), budget)


def evidence(levels: Bytes, budget: int) -> str:
    return _jpeg(_picture(levels, levels > 0), budget)


def mask(road: Bools, valid: Bools, budget: int) -> str:
    return _png(_picture(road * np.uint8(255), valid), budget)


def nodes(positions: Floats, road: Bools, valid: Bools, budget: int) -> str:
    """Dots at (row, column) `positions`, over the dimmed mask."""
    zoom = max(_NODE_PICTURE_SIDE // max(road.shape), 1)
    picture = _picture(road * np.uint8(85), valid).repeat(zoom, axis=0).repeat(zoom, axis=1)
    for row, column in (positions * zoom).astype(int).tolist():
        cv2.circle(picture, (column, row), _NODE_RADIUS, _NODE, cv2.FILLED)
    return _png(picture, budget)


def _picture(planes: Bytes, valid: Bools) -> Bytes:
    """(row, column, BGR) from one grey plane or three."""
    picture = np.dstack(list(np.broadcast_to(planes, (3, *valid.shape))))
    picture[~valid] = _VOID
    return picture


def _png(picture: Bytes, budget: int) -> str:
    data = cv2.imencode(".png", picture, [cv2.IMWRITE_PNG_COMPRESSION, 4])[1].tobytes()
    return _url("png", data) if len(data) <= budget else _jpeg(picture, budget)


def _jpeg(picture: Bytes, budget: int) -> str:
    """Give up quality first, and then resolution."""
    for quality in _JPEG_QUALITIES:
        data = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
        if len(data) <= budget:
            return _url("jpeg", data)
    rows, columns = (max(side * 3 // 4, 1) for side in picture.shape[:2])
    smaller = cv2.resize(picture, (columns, rows), interpolation=cv2.INTER_AREA)
    return _jpeg(np.asarray(smaller, np.uint8), budget)


def _url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(data).decode()}"
