"""A GIS layer as training labels."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio import Affine, features

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.labels import Labels, Values, checked_values
from tiledroads.geo.legends import one_line
from tiledroads.geo.mosaic import Mosaic
from tiledroads.geo.shapes import on_grid, read_features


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
    """Classes that are words are numbered from 1, in alphabetical order."""
    name = layer if isinstance(layer, str) else "The training layer"
    frame = read_features(layer, "polygons", "lines", "points")
    if not len(frame):
        raise InputError(f"{name} is empty. Give --training a layer with shapes of each class.")
    column = _column(frame, column, name)
    words = [one_line(str(cell)) if pd.notna(cell) else "" for cell in frame[column]]
    try:
        numbers, names = np.array([float(word or 0) for word in words]), {}
    except ValueError:
        names = dict(enumerate(sorted(set(words) - {""}, key=lambda w: (w.casefold(), w)), 1))
        codes = {word: code for code, word in names.items()}
        numbers = np.array([codes.get(word, 0) for word in words])
    values = checked_values(numbers, f"{name}, in its column {column},")
    shapes, crs = frame.geometry, imagery.source_crs
    classes = {
        int(value): on_grid(shapes[values == value], imagery.grid, crs)
        for value in np.unique(values[values > 0])
    }
    content = values.tobytes(), shapes.to_wkb().tolist(), str(shapes.crs)
    names = {value: names.get(value, str(value)) for value in classes}
    return Labels(name, _Shapes(classes), names=names, content=content)


def _column(frame: gpd.GeoDataFrame, asked: str | None, name: str) -> Any:
    columns = [column for column in frame.columns if column != frame.geometry.name]
    matches = [c for c in columns if str(c).lower() == (asked or "class").lower()]
    if (
        found := [asked] * (asked in columns)
        or matches
        or columns * (not asked and len(columns) == 1)
    ):
        return found[0]
    problem = f"has no column {asked!r}" if asked else "does not say which column holds the classes"
    raise InputError(
        f"{name} {problem}. Give --class-column one of: {', '.join(map(str, columns)) or '(none)'}."
    )
