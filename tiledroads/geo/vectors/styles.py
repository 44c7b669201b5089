"""How a layer is drawn, and the same in QML, the style format of QGIS."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, tostring


@dataclass(frozen=True)
class Symbol:
    """How a point, line or polygon is drawn."""

    colour: str
    """As "#rrggbb"."""
    width_mm: float = 0.4
    """On the screen: a line's width, a point's diameter, or a polygon's outline (0 for none)."""
    opacity: float = 1.0
    """From 0 to 1. It applies to the inside of a polygon, and not to its outline."""
    dashed: bool = False
    label: str | None = None
    """Its name in the legend. By default, the value of its category."""


@dataclass(frozen=True)
class Style:
    """One symbol for all features, or a symbol for each value of a column."""

    default: Symbol
    """For every feature that is in no category."""
    column: str | None = None
    categories: Mapping[str | int, Symbol] = field(default_factory=dict)
    """By the column's value, in the order of the legend."""


def to_qml(style: Style, geometry_type: str) -> str:
    """The style as a QML document, for a layer of `geometry_type`, such as "MultiPolygon"."""
    root = Element("qgis", version="3.28.0", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="singleSymbol")
    symbols = [style.default]
    if style.column:
        renderer.attrib |= {"type": "categorizedSymbol", "attr": style.column}
        # QGIS gives the category with an empty value to all other features.
        entries = [*style.categories.items(), ("", style.default)]
        symbols = [symbol for _, symbol in entries]
        categories = SubElement(renderer, "categories")
        for number, (value, symbol) in enumerate(entries):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            label = symbol.label or text or "other"
            attributes = {"value": text, "label": label, "symbol": str(number), "render": "true"}
            SubElement(categories, "category", attributes)
    SubElement(renderer, "symbols").extend(
        _symbol_element(symbol, str(number), geometry_type) for number, symbol in enumerate(symbols)
    )
    return tostring(root, encoding="unicode")


def _symbol_element(symbol: Symbol, name: str, geometry_type: str) -> Element:
    rgb = ",".join(map(str, bytes.fromhex(symbol.colour.removeprefix("#"))))
    colour, width = f"{rgb},{round(255 * symbol.opacity)}", str(symbol.width_mm)
    pen = "no" if not symbol.width_mm else "dash" if symbol.dashed else "solid"
    if "Point" in geometry_type:
        kind = "marker"
        options = {"name": "circle", "color": colour, "size": width, "outline_style": "no"}
    elif "Polygon" in geometry_type:
        kind = "fill"
        options = {"color": colour, "style": "solid", "outline_color": f"{rgb},255"}
        options |= {"outline_style": pen, "outline_width": width}
    else:
        kind = "line"
        options = {"line_color": colour, "line_style": pen, "line_width": width}
        options |= {"capstyle": "round", "joinstyle": "round"}
    element = Element("symbol", name=name, type=kind, alpha="1")
    layer = SubElement(element, "layer", {"class": f"Simple{kind.title()}", "enabled": "1"})
    SubElement(layer, "Option", type="Map").extend(
        Element("Option", name=key, value=value, type="QString") for key, value in options.items()
    )
    return element
