"""Training labels on the imagery's grid, from a raster or from a GIS layer."""

import logging
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataSourceError
from rasterio import Affine, features

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.classes import Colour, one_line, read_legend
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.access import opened
from tiledroads.geo.storage.paths import expand
from tiledroads.geo.vectors.shapes import on_grid, read_features
from tiledroads.kernels.arrays import Floats
from tiledroads.options import SceneOptions

MAX_VALUE = 65_535
"""The most that a GeoTIFF's colour table holds."""

Values = NDArray[np.uint8 | np.uint16]


class Drawing(Protocol):
    def reaches(self, box: Box) -> bool: ...

    def __call__(self, box: Box) -> Values:
        """0 where there is no label."""


@dataclass(frozen=True)
class Labels:
    name: str
    draw: Drawing
    raster: Mosaic | None = None
    """None for a GIS layer."""
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, Colour] = field(default_factory=dict)
    content: object = None
    """Changes when a GIS layer does."""


@dataclass(frozen=True)
class _Raster:
    mosaic: Mosaic

    def reaches(self, box: Box) -> bool:
        return self.mosaic.reaches(box)

    def __call__(self, box: Box) -> Values:
        planes = self.mosaic.values(box)
        name = self.mosaic.sources[0].path
        if any((plane != planes[0]).any() for plane in planes[1:-1]):
            raise InputError(f"{name} is in colour. Give --training one band of class numbers.")
        return planes[0] if planes.dtype == np.uint8 else checked_values(planes[0], name)


def raster_labels(named: Any, imagery: Mosaic, options: SceneOptions) -> Labels:
    mosaic = imagery.overlay(named, options, "labels")
    first = mosaic.sources[0]
    legend = read_legend(first.path, first.access) if first.array is None else ({}, {})
    return Labels(first.path, _Raster(mosaic), mosaic, *legend)


def checked_values(values: NDArray[Any], name: str) -> Values:
    if (odd := (values < 0) | (values > MAX_VALUE) | (values != np.rint(values))).any():
        raise InputError(
            f"{name} holds the label {values[odd][0]:.10g}. Number the classes from 1 to "
            f"{MAX_VALUE:,}, with 0 or no-data for what is unlabelled."
        )
    return values.astype(np.uint16)


@dataclass(frozen=True)
class _Shapes:
    classes: dict[int, shapely.STRtree]

    def reaches(self, box: Box) -> bool:
        return any(len(tree.query(shapely.box(*box))) for tree in self.classes.values())

    def __call__(self, box: Box) -> Values:
        """Where shapes overlap the smaller wins, as a house on its plot does."""
        near = [
            (shape, value)
            for value, tree in self.classes.items()
            for shape in tree.geometries[tree.query(shapely.box(*box))]
        ]
        drawn = np.zeros(box.shape, np.uint16)
        if near:
            near.sort(key=lambda pair: -pair[0].area)
            features.rasterize(near, out=drawn, transform=Affine(0, 1, box.top, 1, 0, box.left))
        return drawn


def layer_labels(layer: Any, column: str | None, imagery: Mosaic) -> Labels:
    name = layer if isinstance(layer, str) else "The training layer"
    frame = read_features(layer, "polygons", "lines", "points")
    if not len(frame):
        raise InputError(f"{name} is empty. Give --training a layer with shapes of each class.")
    column = _column(frame, column, name)
    numbers, names = _numbered([_word(cell) for cell in frame[column]])
    values = checked_values(np.nan_to_num(numbers), f"{name}, in its column {column},")
    if zeros := np.count_nonzero(numbers == 0):
        logging.getLogger("tiledroads").warning(
            f"{name} has {zeros:,} shape(s) of class 0, which count as unlabelled. "
            "If 0 is a class, give it another number or a name."
        )
    shapes, crs = frame.geometry, imagery.source_crs
    classes = {
        int(value): on_grid(shapes[values == value], imagery.grid, crs)
        for value in np.unique(values[values > 0])
    }
    content = values.tobytes(), shapes.to_wkb().tolist(), str(shapes.crs)
    names = {value: names.get(value, str(value)) for value in classes}
    return Labels(name, _Shapes(classes), names=names, content=content)


def _word(cell: Any) -> str:
    is_blank = pd.api.types.is_scalar(cell) and pd.isna(cell)
    return "" if is_blank else unicodedata.normalize("NFC", one_line(str(cell)))


def _numbered(words: list[str]) -> tuple[Floats, dict[int, str]]:
    """NaN for blanks. Words, and codes such as 1.2 that a raster cannot hold, count from 1."""
    with suppress(ValueError):
        numbers = np.array([float(word or "nan") for word in words])
        if not ((numbers > MAX_VALUE) | (numbers > np.floor(numbers))).any():
            return numbers, {}
    spellings: dict[str, str] = {}
    for word, _ in Counter(sorted(filter(None, words))).most_common():
        spellings.setdefault(word.casefold(), word)
    codes = {key: code for code, key in enumerate(sorted(spellings), 1)}
    numbers = np.array([codes.get(word.casefold(), np.nan) for word in words])
    return numbers, {code: spellings[key] for key, code in codes.items()}


def holds_only_rasters(name: str) -> bool:
    """For a local file or folder whose name does not say. A CSV of points opens as either."""
    if not (path := Path(name).expanduser()).exists():
        return name.startswith("@")
    with suppress(DataSourceError):
        if len(pyogrio.list_layers(path)):
            return False
    with suppress(InputError), opened(expand(path)[0]):
        return True
    return False


def _column(frame: gpd.GeoDataFrame, asked: str | None, name: str) -> Any:
    columns = [column for column in frame.columns if column != frame.geometry.name]
    matches = [c for c in columns if str(c).lower() == (asked or "class").lower()]
    if asked in columns:
        return asked
    if matches or (not asked and len(columns) == 1):
        return (matches or columns)[0]
    problem = f"has no column {asked!r}" if asked else "does not say which column holds the classes"
    raise InputError(
        f"{name} {problem}. Give --class-column one of: {', '.join(map(str, columns)) or '(none)'}."
    )
