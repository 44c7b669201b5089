"""The result of `landcover` and `texture`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tiledroads.assess.classes import ClassScore
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.rasters.cog import read_back
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.notebook import ShowsClasses
from tiledroads.kernels.arrays import Bytes

if TYPE_CHECKING:
    import geopandas as gpd

    from tiledroads.geo.vectors.layers import VectorLayer


@dataclass(frozen=True, eq=False, repr=False)
class ClassMap(ShowsClasses):
    """A class raster. Its pixels stay on disk until they are asked for."""

    path: str | Path
    """The output, or else a temporary file that lasts as long as this object."""
    mosaic: Mosaic
    legend: list[Category]
    """The value, name and colour of each class."""
    pixels: list[int]
    """Of each class."""
    about: dict[str, Any]
    """The version, options and sources that it was made with."""
    nodata: float = 0
    """The value of pixels with no class."""
    held_out: ClassScore | None = None
    """Accuracy on spatially held-out labels, if it chose the method or a report was asked for."""
    zone_layer: "VectorLayer | None" = None
    more: dict[str, Any] = field(default_factory=dict)
    scratch: object = None

    @property
    def zones(self) -> "gpd.GeoDataFrame | None":
        """The polygons of `zones` with the area of each class, if any were given."""
        return self.zone_layer and self.zone_layer.to_frame()

    def to_numpy(self) -> NDArray[Any]:
        """(row, column) label values on the source's grid. `nodata` where there is none."""
        return read_back(self.path, self.mosaic.extent, self.mosaic.extent)

    def places(self, box: Box) -> Bytes:
        """Each pixel's place in the legend, from 1, or 0 where it has no class."""
        table = np.zeros(self.legend[-1].value + 2, np.uint8)
        table[[category.value for category in self.legend]] = range(1, len(self.legend) + 1)
        places = np.zeros(box.shape, np.uint8)
        if (part := box & self.mosaic.extent).area:
            values = read_back(self.path, self.mosaic.extent, part)
            if values.dtype.kind != "u":  # No-data is negative, or not a number.
                values = np.where((values >= 0) & (values < len(table)), values, len(table))
            places[part.within(box)] = table.take(values.astype(np.intp), mode="clip")
        return places

    def summary(self) -> dict[str, Any]:
        """The pixels and area of each class, the method, and its accuracy where that is known."""
        area = self.mosaic.pixel_area / 1e6
        classes = [
            {"value": c.value, "name": c.name, "pixels": count, "area_km2": round(count * area, 6)}
            for c, count in zip(self.legend, self.pixels, strict=True)
        ]
        scored = {"held_out": asdict(self.held_out)} if self.held_out else {}
        return {"classes": classes, **scored, **self.more}

    def __fspath__(self) -> str:
        """So that `score` and rasterio take it as they would its file."""
        return str(self.path)

    def __repr__(self) -> str:
        return f"<ClassMap: {', '.join(category.name for category in self.legend)}>"
