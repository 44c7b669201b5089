"""One routable road network from overhead imagery of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiledroads.errors import InputError, TiledroadsError

if TYPE_CHECKING:
    from tiledroads.demo.run import run_demo
    from tiledroads.jobs.roads.network import RoadNetwork
    from tiledroads.jobs.roads.pipeline import extract
    from tiledroads.jobs.roads.sheet import ClusterSheet, clusters
    from tiledroads.jobs.score import score

__version__ = "0.1.0"
__all__ = [
    "ClusterSheet",
    "InputError",
    "RoadNetwork",
    "TiledroadsError",
    "clusters",
    "extract",
    "run_demo",
    "score",
]

# Imported on first use, so that --help and a refused option answer at once.
_HOMES = {
    "ClusterSheet": "jobs.roads.sheet",
    "RoadNetwork": "jobs.roads.network",
    "clusters": "jobs.roads.sheet",
    "extract": "jobs.roads.pipeline",
    "run_demo": "demo.run",
    "score": "jobs.score",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
