"""What a result was made from: for its reader, and to tell one run's checkpoints from another's."""

from dataclasses import fields
from typing import Any

from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.paths import short_name
from tiledroads.options import Options, flag
from tiledroads.version import VERSION

_HOW_IT_RAN = {"workers", "scheduler", "work_dir", "sign", "requester_pays", "tile_size"}
_FILES = {"model", "hints", "aoi", "exclude", "speeds"}
_FILES |= {"training", "training_image", "heights", "terrain"}
_MOST_SOURCES = 1000


def about(mosaic: Mosaic, options: Options) -> dict[str, Any]:
    """Outputs get passed on, so this names local files without their folders."""

    def shown(name: str, value: Any) -> str:
        if name == "morphology":
            return ",".join(f"{operator}:{size}" for operator, size in value) or "none"
        if isinstance(value, tuple):
            return ",".join(map(str, value))
        if name in _FILES:
            return short_name(value) if isinstance(value, str) else type(value).__name__
        return str(value)

    sources = mosaic.sources
    more = [f"and {len(sources) - _MOST_SOURCES:,} more"] * (len(sources) > _MOST_SOURCES)
    return {
        "version": VERSION,
        "options": {flag(name): shown(name, value) for name, value in _chosen(options).items()},
        "sources": [short_name(source.path) for source in sources[:_MOST_SOURCES]] + more,
        "dates": sorted({source.date for source in sources if source.date}),
    }


def plain_options(options: Options) -> dict[str, Any]:
    """Those that can change a tile's result, but for the files, which count by what they hold."""
    return {key: value for key, value in _chosen(options).items() if key not in {*_FILES, "crs"}}


def _chosen(options: Options) -> dict[str, Any]:
    values = {spec.name: getattr(options, spec.name) for spec in fields(options)}
    return {k: value for k, value in values.items() if value is not None and k not in _HOW_IT_RAN}
