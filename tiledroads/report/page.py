"""Fill the report's template."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import shapely

from tiledroads.geo.box import Box
from tiledroads.kernels.arrays import Bools, Bytes, Floats
from tiledroads.report import pictures, text
from tiledroads.report.sketch import Lines, Sketch, clipped

# These keep any page under 20 MB. A vertex takes at most 10.5 bytes, so with six close-ups of four
# pictures they come to 13.9 MB, or 18.5 MB in base64. The lists of text add at most 0.8 MB.
_OVERVIEW_BYTES = 3_500_000
_STAGE_BYTES = 170_000
_MAP_VERTICES = 300_000
_CLOSE_UP_VERTICES = 50_000

_SCRIPTS = ("network.js", "map.js", "gestures.js", "main.js")


@dataclass(frozen=True)
class CloseUp:
    """One window of the scene at full resolution, at each stage of the method."""

    box: Box
    """On the working grid, up to 512 pixels a side."""
    image: Bytes
    """(4, row, column): red, green, blue, and validity as 0 or 1."""
    evidence: Bytes
    """0 is no data; 1 to 255 is evidence of road from 0 to 1."""
    mask: Bools
    """Road, after the threshold and morphology."""
    active_nodes: Floats
    """(row, column) on the working grid."""


@dataclass(frozen=True)
class RoadReport:
    """What the page shows. Pixel corners are on integers."""

    extent: Box
    """The scene on the working grid."""
    resolution: float
    """Ground metres in a working pixel."""
    overview: Bytes
    """Planes like a close-up's image, covering exactly `extent`."""
    lines: Iterable[tuple[Lines, Floats]]
    """Batches of LineStrings in (row, column) and their confidence. Read once."""
    close_ups: Sequence[CloseUp]
    """At most six."""
    totals: Mapping[str, float]
    """edges, nodes, length_km, bridged_km and observed_km2."""
    timings: Mapping[str, float]
    """Seconds in each stage, in order."""
    sources: Sequence[str]
    options: Mapping[str, str]
    version: str


def render(report: RoadReport) -> bytes:
    """The whole page, in UTF-8."""
    whole = Sketch(report.extent, _MAP_VERTICES)
    parts = [Sketch(close_up.box, _CLOSE_UP_VERTICES) for close_up in report.close_ups]
    for lines, confidence in report.lines:
        whole.add(lines, confidence)
        bounds = shapely.bounds(lines)
        for part in parts:
            part.add(*clipped(lines, confidence, bounds, part.box))

    script = "\n".join(map(_asset, _SCRIPTS))
    page = _template().render(
        report=report,
        whole=whole,
        overview=pictures.imagery(report.overview, _OVERVIEW_BYTES),
        close_ups=list(zip(parts, map(_stages, report.close_ups), strict=True)),
        sources=text.listed(report.sources),
        options=text.listed(f"{flag} {value}" for flag, value in report.options.items()),
        scene={
            "resolution": float(report.resolution),
            "whole": whole.packed(report.extent),
            "closeUps": [part.packed(report.extent) for part in parts],
        },
        style=_asset("page.css"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode()


def _stages(close_up: CloseUp) -> dict[str, str]:
    valid = close_up.image[3] > 0
    nodes = close_up.active_nodes.reshape(-1, 2) - close_up.box.corner
    return {
        "imagery": pictures.imagery(close_up.image, _STAGE_BYTES),
        "evidence": pictures.evidence(close_up.evidence, _STAGE_BYTES),
        "mask": pictures.mask(close_up.mask, valid, _STAGE_BYTES),
        "nodes": pictures.nodes(nodes, close_up.mask, valid, _STAGE_BYTES),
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
    )
    return environment.from_string(_asset("page.html"))


def _asset(name: str) -> str:
    return (files("tiledroads.report") / "assets" / name).read_text(encoding="utf-8")
