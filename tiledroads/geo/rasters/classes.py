"""Class rasters: their legends, and reading two side by side."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT

from tiledroads.errors import InputError, redact
from tiledroads.geo.box import Box
from tiledroads.geo.storage.access import Access, opened
from tiledroads.geo.storage.paths import RASTER_SUFFIXES, PathLike, expand

Masked = np.ma.MaskedArray[Any, Any]


def is_raster(name: object) -> TypeGuard[PathLike]:
    suffix = isinstance(name, str | os.PathLike) and Path(redact(os.fspath(name))).suffix.lower()
    return suffix in {*RASTER_SUFFIXES, ".vrt"}


def paired_blocks(proposal: PathLike, truth: PathLike) -> Iterator[tuple[Masked, Masked]]:
    """Blocks of both on the truth's grid, masked where they have no data.

    0 is never masked, since road masks declare it only to draw their background transparent.
    """
    (found_path, *_), (true_path, *_) = expand(proposal), expand(truth)
    with opened(found_path) as found, opened(true_path) as true:
        same_grid = found.shape == true.shape and found.transform.almost_equals(
            true.transform, 1e-9
        )
        if found.crs and true.crs and not (same_grid and found.crs == true.crs):
            grid = {key: getattr(true, key) for key in ("crs", "transform", "width", "height")}
            found = WarpedVRT(
                found, nodata=np.nan, dtype="float64", **grid, **_source_nodata(found)
            )
        elif found.shape != true.shape:
            raise InputError(
                f"{found_path} and {true_path} differ in size, and one has no CRS to align them "
                "by. Georeference both, or give two of one size."
            )
        for box in Box(0, 0, *true.shape).split(2048):
            yield _read(found, box), _read(true, box)


def zero_is_class(*rasters: PathLike) -> bool | None:
    """Whether 0 is a class, by their no-data values. None if none of them declares one."""
    declared = set()
    for raster in rasters:
        with opened(expand(raster)[0]) as dataset:
            declared |= {dataset.nodata} - {None}
    return 0 not in declared if declared else None


def _source_nodata(dataset: Any) -> dict[str, Any]:
    return {"src_nodata": None} if dataset.nodata == 0 else {}


def _read(dataset: Any, box: Box) -> Masked:
    window = (box.top, box.bottom), (box.left, box.right)
    first = dataset.read(1, window=window, masked=dataset.nodata != 0)
    if dataset.count > 2 and np.ma.any(
        np.ma.masked_invalid(first) != dataset.read([2, 3], window=window)
    ):
        raise InputError(f"{dataset.name} is in colour. Give one band of classes.")
    return np.ma.masked_invalid(first)


Colour = tuple[int, int, int]

_NAME_TAG = re.compile(r"CLASS_(\d+)", re.IGNORECASE)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_NAME_USAGE = "2"


class Category(NamedTuple):
    value: int
    name: str
    colour: Colour


def one_line(name: str) -> str:
    """Without the controls that XML cannot hold, and that a terminal would obey."""
    return " ".join(_CONTROLS.sub(" ", name).split())


def write_legend(dataset: Any, path: Path, legend: Sequence[Category]) -> None:
    """A GeoTIFF has no place for GDAL's category names, so GIS programs look beside `path`."""
    if dataset.dtypes[0] in ("uint8", "uint16"):  # No other type can have a colour table.
        colours = {category.value: (*category.colour, 255) for category in legend}
        dataset.write_colormap(1, {int(dataset.nodata): (0, 0, 0, 0), **colours})
    names = {category.value: category.name for category in legend}
    dataset.update_tags(1, **{f"CLASS_{value}": name for value, name in names.items()})
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for value in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(value, "")
    ElementTree.ElementTree(root).write(f"{path}.aux.xml", "utf-8")


def read_legend(path: str, access: Access) -> tuple[dict[int, str], dict[int, Colour]]:
    """Names from an attribute table, category names or CLASS_n tags; and the colour table."""
    colours = {}
    with opened(path, access) as dataset, MemoryFile(ext=".vrt") as memory:
        with suppress(ValueError):  # It has none.
            colours = {value: rgba[:3] for value, rgba in dataset.colormap(1).items()}
        tags = dataset.tags() | dataset.tags(1)
        rasterio.shutil.copy(dataset, memory.name, driver="VRT")  # Rasterio hides the rest.
        root = ElementTree.fromstring(bytes(memory.getbuffer()).decode(errors="replace"))
    names = _attribute_names(root)
    names |= {value: c.text for value, c in enumerate(root.iter("Category")) if c.text}
    names |= {int(m[1]): name for key, name in tags.items() if (m := _NAME_TAG.fullmatch(key))}
    return names, colours


def _attribute_names(root: ElementTree.Element) -> dict[int, str]:
    fields = list(root.iter("FieldDefn"))
    titles = [str(field.findtext("Name")).lower() for field in fields]
    texts = [at for at, field in enumerate(fields) if field.findtext("Type") == "2"]
    named = [at for at in texts if fields[at].findtext("Usage") == _NAME_USAGE] or texts
    names = {}
    for index, row in enumerate(root.iter("Row") if named else ()):
        with suppress(ValueError):
            value = (
                int(float(row[titles.index("value")].text or "")) if "value" in titles else index
            )
            names[value] = row[named[0]].text or str(value)
    return names
