"""Scenes for the tests, and the checks that every network must pass."""

from functools import cache

import geopandas as gpd
import networkx as nx
import numpy as np
import rasterio
import shapely
from rasterio import Affine
from rasterio.features import rasterize
from rasterio.warp import Resampling, calculate_default_transform, reproject
from scipy import ndimage

CRS = "EPSG:32633"
# On multiples of 512 m, so that seams fall on multiples of the tile size in pixels.
LEFT, TOP = 977 * 512, 10547 * 512
TRANSFORM = Affine(1, 0, LEFT, 0, -1, TOP)


def write(path, image, *, crs=CRS, transform=TRANSFORM, driver="GTiff", **profile):
    image = image[None] if image.ndim == 2 else image
    count, height, width = image.shape
    with rasterio.open(
        path, "w", driver, width, height, count, crs, transform, image.dtype, **profile
    ) as dataset:
        dataset.write(image)
    return path


def write_warped(path, image, crs, *, fineness=1.0, source_crs=CRS, source=TRANSFORM):
    """The same ground in another CRS, with no-data round it."""
    height, width = image.shape[-2:]
    bounds = rasterio.transform.array_bounds(height, width, source)
    transform, columns, rows = calculate_default_transform(
        source_crs, crs, int(width * fineness), int(height * fineness), *bounds
    )
    warped = np.zeros((len(image), rows, columns), image.dtype)
    reproject(
        np.maximum(image, 1),
        warped,
        src_transform=source,
        src_crs=source_crs,
        dst_transform=transform,
        dst_crs=crs,
        resampling=Resampling.cubic,
    )
    return write(path, warped, crs=crs, transform=transform, nodata=0)


def draw(lines, shape=(400, 400), width=8):
    """A 0/255 mask of lines given as (column, row) points."""
    roads = [shapely.LineString(line).buffer(width / 2) for line in lines]
    return rasterize(roads, shape, default_value=255, dtype="uint8")


def circle(x, y, radius):
    return shapely.Point(x, y).buffer(radius).exterior.coords


def on_map(lines):
    series = gpd.GeoSeries([shapely.LineString(line) for line in lines], crs=CRS)
    return series.affine_transform(TRANSFORM.to_shapely())


def in_pixels(frame):
    return (
        frame.to_crs(CRS)
        .affine_transform((~TRANSFORM).to_shapely())
        .set_crs(None, allow_override=True)
    )


def graph_of(roads):
    return nx.MultiGraph(list(zip(roads.edges.u, roads.edges.v, strict=True)))


def topology(roads):
    """The nodes' degrees, the number of pieces and the number of loops."""
    graph = graph_of(roads)
    pieces = nx.number_connected_components(graph)
    return sorted(roads.nodes.degree), pieces, len(graph.edges) - len(graph) + pieces


def assert_sound(roads):
    edges, nodes = roads.edges, roads.nodes.set_index("node_id")
    lines = edges.geometry.to_numpy()
    assert (edges.geom_type == "LineString").all()
    assert edges.is_valid.all()
    assert (shapely.length(lines) > 0).all()
    assert (edges.length_m > 0).all()
    for end, column in ((0, "u"), (-1, "v")):
        np.testing.assert_array_equal(
            shapely.get_coordinates(shapely.get_point(lines, end)),
            shapely.get_coordinates(nodes.geometry[edges[column]]),
        )
    assert dict(graph_of(roads).degree) == nodes.degree.to_dict()
    assert not edges.duplicated(["u", "v", "key"]).any()
    assert edges.confidence.between(0, 1).all()
    assert (edges.width_m > 0).all()
    assert edges.bridged_m.between(0, edges.length_m).all()


def assert_same(first, second):
    """Equal to the last bit, which is more than the promised centimetre. Files may differ."""
    for layer in ("edges", "nodes"):
        ours, theirs = (
            getattr(roads, layer).drop(columns=["source", "date"], errors="ignore").to_wkb()
            for roads in (first, second)
        )
        assert ours.to_dict("list") == theirs.to_dict("list")


@cache
def maze(side, seed=0):
    """A mask of winding roads, with junctions, loops, dead ends and gaps."""
    rng = np.random.default_rng(seed)
    fields = [ndimage.zoom(rng.normal(size=(side // 60 + 2,) * 2), 60)[:side, :side] for _ in "abc"]
    lines = [np.abs(field) < 4 * np.hypot(*np.gradient(field)) for field in fields]
    return np.uint8(240) * ((lines[0] | lines[1]) & ~(lines[2] & (fields[0] + fields[1] > 0.7)))
