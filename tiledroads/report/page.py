"""Fill the report's template."""

import hashlib
from base64 import b64encode
from importlib.resources import files
from typing import Any

import jinja2
import shapely

from tiledroads.report import pictures, text
from tiledroads.report.content import CloseUp, Report
from tiledroads.report.sketch import Sketch, clipped, outlined
from tiledroads.version import VERSION

# These keep any page under 20 MB. A vertex takes at most 10.5 bytes, so with the pictures they
# come to 13.8 MB, or 18.4 MB in base64. Sources, options, tables and the legend add 1.2 MB.
_MAP_BYTES = 3_500_000
_CLOSE_UPS_BYTES = 4_000_000
_MAP_VERTICES = 300_000
_CLOSE_UPS_VERTICES = 300_000
MOST_CLOSE_UPS = 100
_LONGEST_CATEGORY = 40

_SCRIPTS = ("network.js", "map.js", "gestures.js", "main.js")


def render(report: Report) -> bytes:
    """The whole page, in UTF-8."""
    close_ups, categories = report.close_ups[:MOST_CLOSE_UPS], report.legend.categories[:256]
    whole = Sketch(report.extent, _MAP_VERTICES)
    vertices = _CLOSE_UPS_VERTICES // max(len(close_ups), 6)
    parts = [Sketch(close_up.box, vertices) for close_up in close_ups]
    for shapes, values in report.lines:
        lines, levels = outlined(shapes, values if categories else 255 * values)
        whole.add(lines, levels)
        bounds = shapely.bounds(lines)
        for part in parts:
            part.add(*clipped(lines, levels, bounds, part.box))

    share = _CLOSE_UPS_BYTES // max(len(close_ups), 1)
    script = "\n".join(map(_asset, _SCRIPTS))
    page = _template().render(
        report=report,
        version=VERSION,
        whole=whole,
        urls=_urls(CloseUp(report.extent, report.backdrop, report.overlay), _MAP_BYTES),
        close_ups=[(c, part, _urls(c, share)) for c, part in zip(close_ups, parts, strict=True)],
        categories=[(text.legible(name, _LONGEST_CATEGORY), rgb) for name, rgb in categories],
        tables=[
            (table, text.tabled(table.rows, 1 / len(report.tables))) for table in report.tables
        ],
        sources=text.listed(report.sources),
        options=text.listed(f"{flag} {value}" for flag, value in report.options.items()),
        scene={
            "resolution": float(report.resolution),
            "colours": [pictures.css(colour) for _, colour in categories],
            "whole": whole.packed(report.extent),
            "closeUps": [part.packed(report.extent) for part in parts],
        },
        style=_asset("page.css"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode()


def _urls(view: CloseUp, budget: int) -> dict[str, Any]:
    """Its pictures, each in an equal share of the budget."""
    budget //= max((view.backdrop is not None) + (view.overlay is not None) + len(view.stages), 1)
    return {
        "backdrop": view.backdrop is not None and pictures.opaque_url(view.backdrop, budget),
        "overlay": view.overlay is not None and pictures.clear_url(view.overlay, budget),
        "stages": [pictures.opaque_url(s.picture, budget, s.is_crisp) for s in view.stages],
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        legible=text.legible,
        whole="{:,.0f}".format,
        amount=text.amount,
        distance=text.distance,
        duration=text.duration,
        css=pictures.css,
    )
    return environment.from_string(_asset("page.html"))


def _asset(name: str) -> str:
    return (files("tiledroads.report") / "assets" / name).read_text(encoding="utf-8")
