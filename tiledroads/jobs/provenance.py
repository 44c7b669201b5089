"""What a result was made from. It is stored in each output, and shown in the report."""

import os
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
        if name in files:
            items = value if isinstance(value, list | tuple) else [value]
            names = (
                short_name(os.fspath(x)) if isinstance(x, str | os.PathLike) else type(x).__name__
                for x in items
            )
            return ",".join(names)
        if isinstance(value, tuple):
            parts = (":".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in value)
            return ",".join(parts) or "none"
        return str(value)

    chosen, sources = options.with_role("fit", "tiles", "join", "input"), mosaic.sources
    more = [f"and {len(sources) - _MOST_SOURCES:,} more"] * (len(sources) > _MOST_SOURCES)
    return {
        "version": VERSION,
        "options": {flag(name): shown(name, value) for name, value in chosen.items()},
        "sources": [short_name(source.path) for source in sources[:_MOST_SOURCES]] + more,
        "dates": sorted({source.date for source in sources if source.date}),
    }
