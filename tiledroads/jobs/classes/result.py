"""The result of `landcover` and `texture`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tiledroads.assess.classes import ClassScore
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.rasters.cog import read_back
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.notebook import ShowsClasses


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
    held_out: ClassScore | None = None
    """Accuracy on spatially held-out labels, if a report was asked for."""
    more: dict[str, Any] = field(default_factory=dict)
    scratch: object = None

    def to_numpy(self) -> NDArray[Any]:
        """(row, column) label values on the source's grid. 0 is no data."""
        return self.read(self.mosaic.extent)

    def read(self, box: Box) -> NDArray[Any]:
        return read_back(self.path, self.mosaic.extent, box)

    def summary(self) -> dict[str, Any]:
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
