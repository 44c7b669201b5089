"""Training labels on the imagery's grid, from a raster or from a GIS layer."""

import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
        """Each pixel's class plus `Labels.offset`, and 0 where there is no label."""


@dataclass(frozen=True)
class Labels:
    """The labels to learn from, with the names and colours that they give their classes."""

    name: str
    draw: Drawing
    raster: Mosaic | None = None
    """None for a GIS layer."""
    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, Colour] = field(default_factory=dict)
    content: object = None
    """Changes when a GIS layer does."""
    nodata: float | None = 0
    """The value of what is unlabelled. None if they have no such value, and 0 is a class."""

    @property
    def offset(self) -> int:
        """1 if 0 can be a class, which must then be drawn as something else."""
        return int(self.nodata != 0)


@dataclass(frozen=True)
class _Raster:
    mosaic: Mosaic
    offset: int

    def reaches(self, box: Box) -> bool:
        return self.mosaic.reaches(box)

    def __call__(self, box: Box) -> Values:
        planes = self.mosaic.values(box)
        name = self.mosaic.sources[0].path
        if any((plane != planes[0]).any() for plane in planes[1:-1]):
            raise InputError(f"{name} is in colour. Give --training one band of class numbers.")
        if planes.dtype == np.uint8 and not self.offset:
            return np.asarray(planes[0])
        values = planes[0] if planes.dtype == np.uint8 else _checked(planes[0], name, self.offset)
        return np.asarray(values + planes[-1].astype(np.uint16) * self.offset, np.uint16)


def raster_labels(named: Any, imagery: Mosaic, options: SceneOptions) -> Labels:
    """Labels from rasters. 0 is unlabelled in a file that has no other no-data value or mask."""
    mosaic = imagery.overlay(named, options, "labels")
    first = mosaic.sources[0]
    legend = read_legend(first.path, first.access) if first.array is None else ({}, {})
    marked = [s for s in mosaic.sources if s.nodata is not None or s.has_mask_band]
    nodata = marked[0].nodata if marked else 0
    if marked:
        sources = (s if s in marked else replace(s, nodata=0) for s in mosaic.sources)
        mosaic = replace(mosaic, sources=tuple(sources))
    return Labels(first.path, _Raster(mosaic, int(nodata != 0)), mosaic, *legend, nodata=nodata)


def _checked(values: NDArray[Any], name: str, offset: int) -> Values:
    if (odd := (values < 0) | (values > MAX_VALUE - offset) | (values != np.rint(values))).any():
        raise InputError(
            f"{name} holds the label {values[odd][0]:.10g}. Give the classes whole numbers up to "
            f"{MAX_VALUE - offset:,}, and make what is unlabelled no-data or blank."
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
        return rasterised(sorted(near, key=lambda pair: -pair[0].area), box, np.uint16)


def rasterised(shapes: list[tuple[Any, int]], box: Box, dtype: type) -> NDArray[Any]:
    """Shapes on the grid, each drawn with its number, in their order. The rest of the box is 0."""
    drawn: NDArray[Any] = np.zeros(box.shape, dtype)
    if shapes:
        features.rasterize(shapes, out=drawn, transform=Affine(0, 1, box.top, 1, 0, box.left))
    return drawn


def layer_labels(layer: Any, column: str | None, imagery: Mosaic) -> Labels:
    """Labels from the shapes of a GIS layer. Those with a blank in `column` are left out."""
    name = layer if isinstance(layer, str) else "The training layer"
    frame = read_features(layer, "polygons", "lines", "points")
    if not len(frame):
        raise InputError(f"{name} is empty. Give --training a layer with shapes of each class.")
    column = _column(frame, column, name)
    numbers, names = _numbered([_word(cell) for cell in frame[column]])
    offset = int((numbers == 0).any())
    values = _checked(np.nan_to_num(numbers), f"{name}, in its column {column},", offset)
    values[np.isfinite(numbers)] += offset
    shapes, crs = frame.geometry, imagery.source_crs
    classes = {
        int(value): on_grid(shapes[values == value], imagery.grid, crs)
        for value in np.unique(values[values > 0])
    }
    content = values.tobytes(), offset, shapes.to_wkb().tolist(), str(shapes.crs)
    names = {code - offset: names.get(code, str(code - offset)) for code in classes}
    nodata = None if offset else 0
    return Labels(name, _Shapes(classes), names=names, content=content, nodata=nodata)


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
