"""Sources that are not one plain file, and the vector files that come with them."""

import json
import sys
from datetime import UTC, datetime

import dask
import geopandas as gpd
import numpy as np
import odc.stac
import pystac
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import shapely
from rasterio import Affine
from scenes import CRS, LEFT, TOP, assert_same, draw, in_pixels, on_map, write, write_warped

import tiledroads
from tiledroads.geo.storage.paths import expand

ROAD = [[(0, 100), (400, 100)]]
WEST = shapely.box(LEFT, TOP - 400, LEFT + 150, TOP)


def item(name, year, **assets):
    outline = gpd.GeoSeries([shapely.box(LEFT, TOP - 640, LEFT + 640, TOP)], crs=CRS).to_crs(4326)[
        0
    ]
    made = pystac.Item(
        name, outline.__geo_interface__, outline.bounds, datetime(year, 6, 1, tzinfo=UTC), {}
    )
    for key, path in assets.items():
        made.add_asset(
            key, pystac.Asset(str(path), media_type=pystac.MediaType.COG, roles=["data"])
        )
    return made


@pytest.fixture(scope="module")
def items(town, town_file, tmp_path_factory):
    """The town, one file to a band, and an older image of another."""
    folder = tmp_path_factory.mktemp("stac")
    bands = {
        c: write(folder / f"{c}.tif", b)
        for c, b in zip(("red", "green", "blue"), town.image, strict=True)
    }
    older = write(folder / "old.tif", town.image[:, ::-1])
    return [item("new", 2024, **bands), item("old", 2020, visual=older)]


def test_a_nested_catalog_where_the_newest_wins(run, items, town_roads):
    root, child = pystac.Catalog("root", "-"), pystac.Catalog("child", "-")
    root.add_child(child)
    child.add_items([one.clone() for one in items])
    root.normalize_and_save("stac", pystac.CatalogType.SELF_CONTAINED)
    assert_same(town_roads, tiledroads.extract("stac/catalog.json"))
    assert "2020-06-01, 2024-06-01" in run("extract", "stac/catalog.json", "--dry-run")[1]
    assert tiledroads.estimate(root, datetime="../2023")["dates"] == ["2020-06-01"]
    assert tiledroads.estimate("stac/child/new/new.json", asset="green")["sources"] == 1
    for options, named in (
        ("--datetime 1999", "no items"),
        ("--datetime soon", "2023-06-30"),
        ("--asset nir", "assets"),
    ):
        assert named in run("extract", "stac/catalog.json", "--dry-run", *options.split())[2]


def test_a_search_is_paged_through(server, items, town_roads):
    pystac.ItemCollection(items[::-1]).save_object(str(server.folder / "items.json"))
    roads = tiledroads.extract(f"{server.url}/search?collections=town")
    assert_same(town_roads, roads)
    assert roads.summary()["dates"] == ["2020-06-01", "2024-06-01"]
    assert tiledroads.estimate(f"{server.url}/collections/town", datetime=2024)["sources"] == 1
    assert tiledroads.estimate(server.folder / "items.json")["sources"] == 2


def test_json_that_is_not_stac(run):
    on_map(ROAD).to_file("roads.geojson")
    assert "as STAC" in run("extract", "roads.geojson", "-o", "a.gpkg")[2]


@pytest.mark.parametrize(
    "opened",
    [
        lambda path: rioxarray.open_rasterio(path),
        lambda path: rioxarray.open_rasterio(path, chunks=200).transpose("x", "band", "y"),
        lambda path: rioxarray.open_rasterio(path).expand_dims("time").transpose("y", "x", ...),
    ],
)
def test_data_arrays(town_file, town_roads, opened):
    assert_same(town_roads, tiledroads.extract(opened(town_file)))


def test_the_fourth_band_of_an_array(tmp_path, town):
    alpha = np.full((1, 640, 640), 255, np.uint8)
    alpha[:, 320:] = 0
    for fourth, km2 in ((alpha, 0.2048), (town.image[:1] * (town.image[:1] > 70), 0.4096)):
        array = rioxarray.open_rasterio(write(tmp_path / "a.tif", np.vstack([town.image, fourth])))
        assert tiledroads.extract(array.load(), evidence="fcm").observed_km2 == km2


def test_a_cut_and_flipped_data_array_stays_in_place(town_file, town_roads):
    array = rioxarray.open_rasterio(town_file, masked=True)[:, :99:-1, 200:]
    assert tiledroads.score(tiledroads.extract(array), town_roads).correctness > 0.95


def test_what_odc_stac_loads(items, town_roads):
    bounds = {"x": (LEFT, LEFT + 640), "y": (TOP - 640, TOP)}
    loaded = odc.stac.load(
        items[:1], ["blue", "green", "red"], crs=CRS, resolution=1, chunks={}, **bounds
    )
    assert tiledroads.score(tiledroads.extract(loaded), town_roads).f1 > 0.97
    with pytest.raises(tiledroads.InputError, match="select a time"):
        tiledroads.extract(loaded.isel(time=[0, 0]))


def test_road_mask_is_lazy_and_is_the_mask_that_extract_writes(town_file, tmp_path):
    array = rioxarray.open_rasterio(town_file, chunks=300)
    reads = []
    array.data = array.data.map_blocks(
        lambda block: reads.append(1) or block, meta=array.data._meta
    )
    mask = tiledroads.road_mask(array)
    assert dask.is_dask_collection(mask)
    assert not reads
    tiledroads.extract(town_file, mask=tmp_path / "mask.tif")
    written = rioxarray.open_rasterio(tmp_path / "mask.tif")[0]
    assert (mask.rio.crs, mask.rio.transform()) == (written.rio.crs, written.rio.transform())
    assert (mask == written).sum() == 640 * 640


@pytest.mark.parametrize(
    ("module", "extra"),
    [("pystac_client", "stac"), ("s3fs", "s3"), ("distributed", "cluster"), ("torch", "train")],
)
def test_a_missing_extra_says_what_to_install(run, monkeypatch, town_file, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    on_map(ROAD).to_file("a.json", driver="GeoJSON")
    command = {
        "stac": ["extract", "a.json", "-o", "a.gpkg"],
        "s3": ["extract", town_file, "-o", "s3://bucket/a.gpkg"],
        "cluster": ["extract", town_file, "-o", "a.gpkg", "--scheduler", "nonsense://x"],
        "train": ["train", town_file, "--roads", "a.json", "-o", "a.onnx"],
    }
    assert f"tiledroads[{extra}]" in run(*command[extra])[2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_list_as_people_save_it(tmp_path, encoding):
    (folder := tmp_path / "Straße [2020]").mkdir()
    paths = [folder / "b é.tif", folder / "a.TIF"]
    for path in paths:
        path.touch()
    text = f'# Flight 1\r\n"{paths[0]}" \r\n\r\n{folder.name}\\a.TIF'
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert expand(f"@{tmp_path}/list.txt") == list(map(str, paths))
    assert expand(folder / "*.tif") == [str(paths[0])]


@pytest.mark.parametrize(
    ("name", "driver", "creation", "least"),
    [
        ("a.tif", "GTiff", {"bigtiff": "yes", "interleave": "band", "tiled": "yes"}, 1),
        ("a.jp2", "JP2OpenJPEG", {"reversible": "yes", "quality": 100}, 1),
        ("a.vrt", "VRT", {}, 1),
        ("a.png", "PNG", {"worldfile": "yes"}, 1),
        ("a.JPG", "JPEG", {"worldfile": "yes", "quality": 92}, 0.97),
    ],
)
def test_containers(tmp_path, town_file, town_roads, name, driver, creation, least):
    with rasterio.Env(GDAL_PAM_ENABLED=False):
        rasterio.shutil.copy(town_file, tmp_path / name, driver, **creation)
    roads = tiledroads.extract(tmp_path / name, source_crs=CRS if "worldfile" in creation else None)
    assert tiledroads.score(roads, town_roads).f1 >= least - 1e-9


def test_a_vrt_whose_file_is_missing_is_no_empty_scene(tmp_path, town, town_file):
    rasterio.shutil.copy(write(tmp_path / "a.tif", town.image), tmp_path / "a.vrt", "VRT")
    rasterio.shutil.copy(town_file, tmp_path / "b.vrt", "VRT")
    (tmp_path / "a.tif").unlink()
    with rasterio.open(tmp_path / "b.vrt") as other:
        other.read(1)  # While any VRT is in use, GDAL remembers a failure and keeps quiet about it.
        for _ in range(5):
            with pytest.raises(tiledroads.InputError, match=r"a\.vrt.*(No such|refers to)"):
                tiledroads.extract(tmp_path / "a.vrt", workers=1)


def test_an_absurd_header_is_refused(tmp_path):
    place = Affine(1, 0, 100_000, 0, -1, TOP)
    size = {"width": 600_000, "height": 600_000, "blockxsize": 16384, "blockysize": 16384}
    rasterio.open(
        tmp_path / "a.tif",
        "w",
        count=1,
        dtype="uint8",
        crs=CRS,
        transform=place,
        tiled=True,
        sparse_ok=True,
        **size,
    ).close()
    with pytest.raises(tiledroads.InputError, match="limit for a file"):
        tiledroads.extract(tmp_path / "a.tif")


def test_files_in_two_utm_zones_make_one_road(tmp_path):
    line = draw([[(0, 100), (400, 100)]], shape=(200, 400))[None]
    paths = write(tmp_path / "a.tif", line[..., :220]), tmp_path / "b.tif"
    write_warped(
        paths[1], line[..., 180:], "EPSG:32634", source=Affine(1, 0, LEFT + 180, 0, -1, TOP)
    )
    edges = tiledroads.extract(paths, evidence="mask", nodata=0.5).edges
    assert (edges.crs, len(edges)) == ("EPSG:4326", 1)
    assert edges.length_m[0] == pytest.approx(400, abs=10)


def saved_areas(folder):
    """One area, as it comes from people and programs."""
    series = gpd.GeoSeries([WEST], crs=CRS)
    nested = shapely.GeometryCollection([shapely.MultiPolygon([shapely.force_3d(WEST, 9)])])
    messy = gpd.GeoSeries([None, shapely.Polygon(), nested], crs=CRS).to_crs(3857)
    messy.to_file(folder / "messy.gpkg", layer="area")
    on_map(ROAD).to_file(folder / "messy.gpkg", layer="roads")
    series.to_frame("geometry").to_parquet(folder / "a.parquet")
    series.to_crs(4326).to_file(folder / "a.kml", driver="KML")
    series.to_file(folder / "a.shp.zip", driver="ESRI Shapefile")
    geojson = json.dumps(series.to_crs(4326)[0].__geo_interface__)
    (folder / "bare.geojson").write_text(geojson, "utf-8-sig")
    return [*map(str, folder.iterdir()), f"{folder}/messy.gpkg#area", series]


def test_aoi_and_exclude_in_any_form(tmp_path):
    areas = saved_areas(tmp_path)
    path = write(tmp_path / "a.tif", draw(ROAD))
    clouds = write(
        tmp_path / "clouds.tif",
        np.ones((40, 15), np.uint8),
        transform=Affine(10, 0, LEFT, 0, -10, TOP),
    )
    boxes = (
        ", ".join(map(str, WEST.bounds)),
        gpd.GeoSeries([WEST], crs=CRS).to_crs(4326).total_bounds,
    )
    for option, forms, span in (
        ("aoi", [*areas, *boxes, WEST], (0, 150)),
        ("exclude", [*areas, clouds], (150, 400)),
    ):
        for form in forms:
            edges = tiledroads.extract(path, evidence="mask", **{option: form}).edges
            assert in_pixels(edges).total_bounds[::2] == pytest.approx(span, abs=4), form


def test_what_is_ambiguous_or_misses_is_named(run):
    write("a.tif", draw(ROAD))
    for layer in ("roads", "rivers"):
        on_map(ROAD).to_file("two.gpkg", layer=layer)
    assert "two.gpkg#roads" in run("score", "two.gpkg", "two.gpkg#rivers")[2]
    for aoi, named in (("0,0,1,1", "misses"), ("two.gpkg", "no polygons"), ("1,2,3", "west,south")):
        assert named in run("extract", "a.tif", "-o", "a.gpkg", "--aoi", aoi)[2]
