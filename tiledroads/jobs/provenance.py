"""What a result was made from. It is stored in each output, and shown in the report."""

from typing import Any

from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.paths import short_name
from tiledroads.options import Options, flag
from tiledroads.version import VERSION

_MOST_SOURCES = 1000


def about(mosaic: Mosaic, options: Options) -> dict[str, Any]:
    """The version, options, sources and dates. Outputs get passed on, so folders are left out."""
    files = options.with_role("input")

    def shown(name: str, value: Any) -> str:
        if isinstance(value, tuple):
            items = (":".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in value)
            return ",".join(items) or "none"
        if name in files:
            return short_name(value) if isinstance(value, str) else type(value).__name__
        return str(value)

    chosen, sources = options.with_role("fit", "tiles", "join", "input"), mosaic.sources
    more = [f"and {len(sources) - _MOST_SOURCES:,} more"] * (len(sources) > _MOST_SOURCES)
    return {
        "version": VERSION,
        "options": {flag(name): shown(name, value) for name, value in chosen.items()},
        "sources": [short_name(source.path) for source in sources[:_MOST_SOURCES]] + more,
        "dates": sorted({source.date for source in sources if source.date}),
    }
