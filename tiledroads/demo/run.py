"""The default pipeline on a generated town, scored against the roads that were drawn."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd

from tiledroads.assess.networks import NetworkScore, score_networks
from tiledroads.demo.commands import DemoOptions
from tiledroads.demo.town import generate_town
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.cog import Cog
from tiledroads.geo.storage.outputs import Staging, check_output
from tiledroads.geo.vectors.layers import VectorLayer, write_layers
from tiledroads.jobs.rasters import write_raster
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.roads.pipeline import extract
from tiledroads.options import takes

CRS = "EPSG:32633"
CORNER = (500_000, 5_400_000)
TILE_SIZE = 512
_FILES = {
    "imagery": "town.tif",
    "truth": "truth.gpkg",
    "roads": "roads.gpkg",
    "report": "report.html",
}


@dataclass(frozen=True)
class Demo:
    roads: RoadNetwork
    score: NetworkScore
    paths: dict[str, Path]

    def summary(self) -> dict[str, Any]:
        """The network's totals, its score, and the files' names."""
        paths = {role: str(path) for role, path in self.paths.items()}
        return {**self.roads.totals, "score": asdict(self.score), "paths": paths}


@takes(DemoOptions)
def run_demo(options: DemoOptions) -> Demo:
    """Write a town's imagery and true roads to `folder`, then the extracted roads and a report.

    Returns
    -------
    Demo
        With `roads`, their `score` against the truth, and the `paths` of the four files.

    Examples
    --------
    >>> tiledroads.run_demo("demo-output").score.f1
    """
    folder, overwrite = options.folder, options.overwrite
    paths = {role: Path(folder, name).expanduser() for role, name in _FILES.items()}
    for path in paths.values():
        check_output(path, [path.suffix], overwrite=overwrite)
    town = generate_town()
    truth = gpd.GeoSeries(town.roads, crs=CRS).affine_transform([1, 0, 0, -1, *CORNER])
    with Staging(overwrite=overwrite) as staging:
        grid, box = Grid.with_corner(truth.crs, CORNER), Box(0, 0, *town.image.shape[1:])
        imagery = staging.scratch(paths["imagery"], [".tif"])
        write_raster(imagery, Cog(grid, box, "uint8", count=3), lambda *_: [(box, town.image)])
        layer = VectorLayer.of("LineString", truth.crs, truth.to_numpy(), width_m=town.widths)
        write_layers(staging.scratch(paths["truth"], [".gpkg"]), {"roads": layer}, {})

    roads = extract(
        paths["imagery"],
        paths["roads"],
        report=paths["report"],
        tile_size=TILE_SIZE,
        overwrite=overwrite,
        progress=options.progress,
    )
    return Demo(roads, score_networks(roads.edges.geometry, truth), paths)
