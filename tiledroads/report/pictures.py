"""Rasters as pictures, and pictures as data URLs within a budget of bytes."""

from base64 import b64encode
from collections.abc import Sequence

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints

Colour = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""

_VOID = (46, 54, 66)  # No data has the colour of page.css's --void.
_DOT = (255, 200, 40)
_DOTTED_SIDE = 1024
_DOT_RADIUS = 5
_JPEG_QUALITIES = (88, 70, 45)


def grey(levels: Bytes, valid: Bools) -> Bytes:
    """A picture from (row, column) brightness from 0 to 255, and where that is valid."""
    return np.stack([levels, levels, levels, valid.astype(np.uint8)])


def painted(labels: Bytes | Ints, colours: Sequence[Colour]) -> Bytes:
    """A picture of (row, column) labels. Label 0 is no data, and 1 has the first colour."""
    table = np.array([(0, 0, 0, 0), *((*colour, 1) for colour in colours)], np.uint8)
    return np.asarray(table.T[:, labels])


def dotted(picture: Bytes, positions: Floats) -> Bytes:
    """The picture enlarged, with dots at (row, column) `positions` in it."""
    zoom = max(_DOTTED_SIDE // max(picture.shape[1:]), 1)
    pixels = np.dstack(list(picture)).repeat(zoom, axis=0).repeat(zoom, axis=1)
    for row, column in (positions * zoom).astype(int).tolist():
        cv2.circle(pixels, (column, row), _DOT_RADIUS, (*_DOT, 1), cv2.FILLED)
    return np.moveaxis(pixels, 2, 0)


def css(colour: Colour) -> str:
    """A colour as #rrggbb."""
    return "#" + bytes(map(int, colour)).hex()


def opaque_url(picture: Bytes, budget: int, is_crisp: bool = False) -> str:
    """A picture as a data URL of at most `budget` bytes before base64.

    It is a PNG if it has flat colours (`is_crisp`) and fits. Else it is a JPEG, which loses quality
    and then resolution until it fits.
    """
    pixels = np.dstack(list(picture[2::-1]))
    pixels[picture[3] == 0] = _VOID[::-1]
    if is_crisp and len(data := _png(pixels)) <= budget:
        return _url("png", data)
    while True:
        for quality in _JPEG_QUALITIES:
            data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
            if len(data) <= budget:
                return _url("jpeg", data)
        pixels = _smaller(pixels, cv2.INTER_AREA)


def clear_url(picture: Bytes, budget: int) -> str:
    """A picture as a PNG data URL, transparent where there is no data, and shrunk to `budget`.

    Shrinking never mixes colours, since they may be classes.
    """
    pixels = np.dstack([*picture[2::-1], (picture[3] > 0) * np.uint8(255)])
    while len(data := _png(pixels)) > budget:
        pixels = _smaller(pixels, cv2.INTER_NEAREST_EXACT)
    return _url("png", data)


def _smaller(pixels: Bytes, interpolation: int) -> Bytes:
    rows, columns = (max(side * 3 // 4, 1) for side in pixels.shape[:2])
    return np.asarray(cv2.resize(pixels, (columns, rows), interpolation=interpolation), np.uint8)


def _png(pixels: Bytes) -> bytes:
    return cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, 4])[1].tobytes()


def _url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(data).decode()}"
