"""The names and colours of a class raster's values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import rasterio.shutil
from rasterio.io import MemoryFile

from tiledroads.geo.access import Access, opened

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
    dataset.write_colormap(1, {0: (0, 0, 0, 0), **{c.value: (*c.colour, 255) for c in legend}})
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
