from .demo.run import run_demo as run_demo
from .errors import InputError as InputError
from .errors import TiledroadsError as TiledroadsError
from .jobs.change.pipeline import change as change
from .jobs.change.pipeline import estimate_change as estimate_change
from .jobs.change.result import RoadChanges as RoadChanges
from .jobs.classes.result import ClassMap as ClassMap
from .jobs.compare.comparison import Comparison as Comparison
from .jobs.compare.pipeline import compare as compare
from .jobs.landcover.pipeline import estimate_landcover as estimate_landcover
from .jobs.landcover.pipeline import landcover as landcover
from .jobs.roads.clusters import ClusterSheet as ClusterSheet
from .jobs.roads.clusters import clusters as clusters
from .jobs.roads.evaluate import evaluate as evaluate
from .jobs.roads.lazy import road_mask as road_mask
from .jobs.roads.lazy import road_probability as road_probability
from .jobs.roads.network import RoadNetwork as RoadNetwork
from .jobs.roads.pipeline import estimate as estimate
from .jobs.roads.pipeline import extract as extract
from .jobs.score import score as score
from .jobs.texture.pipeline import estimate_texture as estimate_texture
from .jobs.texture.pipeline import texture as texture
from .jobs.vehicles.pipeline import estimate_vehicles as estimate_vehicles
from .jobs.vehicles.pipeline import vehicles as vehicles
from .jobs.vehicles.traffic import Traffic as Traffic
from .training.roads.tune import train as train

__version__: str
