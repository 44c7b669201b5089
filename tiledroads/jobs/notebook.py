"""How results show themselves in a notebook: as a table, a figure or a web map."""

import base64
import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import numpy as np
from numpy.typing import NDArray

from tiledroads.errors import InputError, require
from tiledroads.geo.crs import to_degrees
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.rasters.views import WEB_MERCATOR, preview

_PREVIEW_SIDE = 2000
_MOST_ON_WEB_MAP = 200_000


class ShowsSummary(ABC):
    """A notebook shows the result as a table of its totals."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The totals, as --json prints them."""

    def _repr_html_(self) -> str:
        return f"<div><b>{type(self).__name__}</b>{_as_html(self.summary())}</div>"


class ShowsShapes(ShowsSummary):
    """A result whose main layer is lines or polygons."""

    @abstractmethod
    def _main_layer(self) -> tuple[gpd.GeoDataFrame, str]:
        """The layer to draw, and the column to colour it by."""

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw the main layer with Matplotlib, and return the axes.

        `style` goes to `GeoDataFrame.plot`, as in `plot(column="width_m")` or `plot(color="red")`.
        """
        axes = _axes(ax)
        frame, style = self._styled(style)
        return frame.plot(ax=axes, **style) if len(frame) else axes

    def explore(self, **style: Any) -> Any:
        """Show the main layer on a web map, and return the `folium.Map`.

        `style` goes to `GeoDataFrame.explore`. The browser fetches the map's background tiles.
        """
        require("mapclassify", "plot")
        frame, style = self._styled(style)
        if len(frame) > _MOST_ON_WEB_MAP:
            raise InputError(
                f"A web map takes up to {_MOST_ON_WEB_MAP:,} features, and this has "
                f"{len(frame):,}. Use plot(), or open the output in a GIS."
            )
        if not len(frame):
            return style.get("m") or _web_map()
        return _escaped(frame).explore(**style)

    def _styled(self, style: dict[str, Any]) -> tuple[gpd.GeoDataFrame, dict[str, Any]]:
        frame, column = self._main_layer()
        if column not in frame or "color" in style:
            return frame, style
        # Most roads are sure, and the default colours would draw those pale yellow.
        colours = {"cmap": "plasma_r"} if frame[column].dtype.kind == "f" else {}
        return frame, {"column": column, "legend": True, **colours, **style}


class ShowsPicture(ShowsSummary):
    """A result that is one picture."""

    picture: NDArray[np.uint8]
    """(row, column, RGB)."""

    def plot(self, ax: Any = None) -> Any:
        """Draw the picture with Matplotlib, and return the axes."""
        axes = _axes(ax)
        axes.imshow(self.picture)
        axes.set_axis_off()
        return axes

    def _repr_html_(self) -> str:
        png = base64.b64encode(cv2.imencode(".png", self.picture[..., ::-1])[1].tobytes()).decode()
        return f'<img alt="" src="data:image/png;base64,{png}">{super()._repr_html_()}'


class ShowsClasses(ShowsSummary):
    """A result that is a raster of classes."""

    path: str | Path
    legend: list[Category]
    scratch: object
    """Not None while `path` is a temporary file."""

    def to_xarray(self) -> Any:
        """The class values as a georeferenced (y, x) `xarray.DataArray`.

        It is lazy if the raster was written to an output. Its `flag_values` and `flag_meanings`
        name the classes, as the CF conventions have it.
        """
        require("rioxarray", "xarray")
        import rioxarray

        opened: Any = rioxarray.open_rasterio(self.path, chunks=True)
        array = opened.squeeze("band", drop=True).rename("classes")
        array.attrs["flag_values"] = [category.value for category in self.legend]
        array.attrs["flag_meanings"] = " ".join("_".join(c.name.split()) for c in self.legend)
        return array if self.scratch is None else array.load(scheduler="synchronous")

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw the classes and their legend with Matplotlib, and return the axes.

        `style` goes to `imshow`. A large raster is drawn at 2,000 pixels across.
        """
        axes = _axes(ax)
        from matplotlib.patches import Patch

        values, (west, south, east, north) = preview(self.path, _PREVIEW_SIDE)
        style = {"extent": (west, east, south, north), "interpolation": "nearest", **style}
        axes.imshow(_painted(values, self.legend), **style)
        patches = [Patch(color=f"#{bytes(c.colour).hex()}") for c in self.legend]
        names = [category.name.replace("$", r"\$") for category in self.legend]
        axes.legend(patches, names, loc="upper left", bbox_to_anchor=(1, 1))
        return axes

    def explore(self, *, m: Any = None, opacity: float = 0.7, **style: Any) -> Any:
        """Lay the classes over a web map, and return the `folium.Map`.

        `m` is a map to add them to. Else `style` goes to a new `folium.Map`.
        """
        web_map = m or _web_map(**style)
        from folium import FitBounds
        from folium.raster_layers import ImageOverlay

        values, sides = preview(self.path, _PREVIEW_SIDE, WEB_MERCATOR)
        if sides[1] > sides[3]:
            raise InputError("The raster has no CRS, and so no place on a web map. Use plot().")
        corners = to_degrees(np.reshape(sides, (2, 2)), WEB_MERCATOR)[:, ::-1].tolist()
        web_map.add_child(ImageOverlay(_painted(values, self.legend), corners, opacity=opacity))
        return web_map.add_child(FitBounds(corners))


def _axes(given: Any) -> Any:
    require("matplotlib", "plot")
    from matplotlib import pyplot

    return given or pyplot.subplots(figsize=(8, 8))[1]


def _web_map(**style: Any) -> Any:
    require("folium", "plot")
    import folium

    return folium.Map(**style)


def _painted(values: NDArray[Any], legend: Sequence[Category]) -> NDArray[np.uint8]:
    """(row, column, RGBA), and clear where there is no class."""
    picture = np.zeros((*values.shape, 4), np.uint8)
    for category in legend:
        picture[values == category.value] = *category.colour, 255
    return picture


def _escaped(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Tooltips are HTML, and a user's names and attributes must stay text in them."""
    frame = frame.rename(columns=lambda name: html.escape(str(name)))
    for name in frame.select_dtypes(exclude=["number", "bool", "geometry"]):
        frame[name] = frame[name].map(lambda value: html.escape(str(value)), na_action="ignore")
    return frame


def _as_html(value: Any) -> str:
    """Totals as a table. A list of like dicts becomes a table with a row for each."""
    if isinstance(value, dict):
        rows = [[key, item] for key, item in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        rows = [list(value[0]), *(list(item.values()) for item in value)]
    else:
        return html.escape(f"{value:,}" if type(value) in (int, float) else str(value))
    cells = ("".join(f"<td>{_as_html(cell)}</td>" for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"
