"""The default pipeline on a generated town, scored against the roads that were drawn."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import shapely

from tiledroads.assess.networks import NetworkScore
from tiledroads.demo.town import Town, generate_town
from tiledroads.engine.run import Progress
from tiledroads.geo.files import check_output, staged
from tiledroads.geo.rasters import write_geotiff
from tiledroads.geo.sources import PathLike
from tiledroads.geo.vectors import write_geopackage
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.roads.pipeline import extract
from tiledroads.jobs.score import score

CRS = "EPSG:32633"
CORNER = (500_000, 5_400_000)
TILE_SIZE = 512
_FILES = {
    "imagery": "town.tif",
    "truth": "truth.gpkg",
    "roads": "roads.gpkg",
    "picture": "roads.png",
}


@dataclass(frozen=True)
class Demo:
    roads: RoadNetwork
    score: NetworkScore
    paths: dict[str, Path]


def run_demo(
    folder: PathLike, *, overwrite: bool = False, progress: Progress | None = None
) -> Demo:
    """Write a town's imagery and true roads to `folder`, then the extracted roads and a picture."""
    paths = {
        role: check_output(Path(folder, name), Path(name).suffix, overwrite=overwrite)
        for role, name in _FILES.items()
    }
    town = generate_town()
    truth = gpd.GeoDataFrame({"width_m": town.widths}, geometry=town.roads, crs=CRS)
    truth.geometry = truth.affine_transform([1, 0, 0, -1, *CORNER])
    with staged(paths["imagery"], ".tif", overwrite=overwrite) as scratch:
        write_geotiff(scratch, town.image, CRS, CORNER)
    with staged(paths["truth"], ".gpkg", overwrite=overwrite) as scratch:
        write_geopackage(scratch, {"roads": (truth, "LineString")})

    roads = extract(paths["imagery"], tile_size=TILE_SIZE, progress=progress)
    roads.to_file(paths["roads"], overwrite=overwrite)
    with staged(paths["picture"], ".png", overwrite=overwrite) as scratch:
        scratch.write_bytes(_picture(town, roads))
    return Demo(roads, score(roads, truth), paths)


def _picture(town: Town, roads: RoadNetwork) -> bytes:
    def eighths(geometry: shapely.Geometry) -> np.ndarray:
        pixels = (shapely.get_coordinates(geometry) - CORNER) * [1, -1] - 0.5
        return np.asarray(np.rint(8 * pixels), np.int32)

    canvas = np.ascontiguousarray(town.image[::-1].transpose(1, 2, 0))
    lines = [eighths(line) for line in roads.edges.geometry]
    cv2.polylines(canvas, lines, False, (0, 220, 255), 2, cv2.LINE_AA, 3)
    for centre in eighths(roads.nodes.geometry.to_numpy()).tolist():
        cv2.circle(canvas, centre, 32, (40, 40, 230), -1, cv2.LINE_AA, 3)
    return cv2.imencode(".png", canvas)[1].tobytes()
