"""One routable road network from overhead imagery of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiledroads.errors import InputError as InputError
from tiledroads.errors import TiledroadsError as TiledroadsError
from tiledroads.version import VERSION

if TYPE_CHECKING:
    from tiledroads.demo.run import run_demo as run_demo
    from tiledroads.jobs.classes.result import ClassMap as ClassMap
    from tiledroads.jobs.compare.comparison import Comparison as Comparison
    from tiledroads.jobs.compare.pipeline import compare as compare
    from tiledroads.jobs.landcover.pipeline import estimate_landcover as estimate_landcover
    from tiledroads.jobs.landcover.pipeline import landcover as landcover
    from tiledroads.jobs.roads.estimate import estimate as estimate
    from tiledroads.jobs.roads.evaluate import evaluate as evaluate
    from tiledroads.jobs.roads.lazy_mask import road_mask as road_mask
    from tiledroads.jobs.roads.network import RoadNetwork as RoadNetwork
    from tiledroads.jobs.roads.pipeline import extract as extract
    from tiledroads.jobs.roads.sheet import ClusterSheet as ClusterSheet
    from tiledroads.jobs.roads.sheet import clusters as clusters
    from tiledroads.jobs.score import score as score
    from tiledroads.jobs.texture.pipeline import estimate_texture as estimate_texture
    from tiledroads.jobs.texture.pipeline import texture as texture
    from tiledroads.jobs.vehicles.pipeline import vehicles as vehicles
    from tiledroads.jobs.vehicles.plan import estimate_vehicles as estimate_vehicles
    from tiledroads.jobs.vehicles.traffic import Traffic as Traffic
    from tiledroads.training.tune import train as train

__version__ = VERSION

# Imported on first use, so that --help and a refused option answer at once.
_HOMES = {
    "ClassMap": "jobs.classes.result",
    "ClusterSheet": "jobs.roads.sheet",
    "Comparison": "jobs.compare.comparison",
    "RoadNetwork": "jobs.roads.network",
    "Traffic": "jobs.vehicles.traffic",
    "clusters": "jobs.roads.sheet",
    "compare": "jobs.compare.pipeline",
    "estimate": "jobs.roads.estimate",
    "estimate_landcover": "jobs.landcover.pipeline",
    "estimate_texture": "jobs.texture.pipeline",
    "estimate_vehicles": "jobs.vehicles.plan",
    "evaluate": "jobs.roads.evaluate",
    "extract": "jobs.roads.pipeline",
    "landcover": "jobs.landcover.pipeline",
    "road_mask": "jobs.roads.lazy_mask",
    "run_demo": "demo.run",
    "score": "jobs.score",
    "texture": "jobs.texture.pipeline",
    "train": "training.tune",
    "vehicles": "jobs.vehicles.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "InputError", "TiledroadsError", "__version__"])
