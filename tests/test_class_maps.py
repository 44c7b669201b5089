"""Class 0, the choice of a method, clusters and zones, in `landcover` and `texture`."""

import json
import struct

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from scenes import CRS, LEFT, TOP, write

import tiledroads
from tiledroads.errors import InputError

TRUTH = np.tile(np.repeat([0, 1, 2], 32), (96, 1))
NOISE = np.random.default_rng(0).normal(size=(3, 96, 96))
PLAIN = {"method": "maximum-likelihood"}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    values = (50 + 70 * TRUTH + 4 * NOISE).astype("u1")
    values[:, :4, :4] = 0
    return write(tmp_path_factory.mktemp("stripes") / "image.tif", values, nodata=0)


def stripes(**columns):
    boxes = [shapely.box(LEFT + at, TOP - 96, LEFT + at + 32, TOP) for at in (0, 32, 64)]
    return gpd.GeoDataFrame(columns, geometry=boxes, crs=CRS)


@pytest.mark.parametrize(
    ("job", "dtype", "nodata"),
    [
        ("landcover", "u1", 255),
        ("landcover", "i2", -9999),
        ("landcover", "f4", np.nan),
        ("texture", "u1", 9),
    ],
)
def test_class_0_is_a_class_unless_it_is_the_no_data(image, tmp_path, job, dtype, nodata):
    labels = np.where(np.arange(96)[:, None] < 60, TRUTH, nodata).astype(dtype)
    given = {"training": write(tmp_path / "labels.tif", labels, nodata=nodata), "zones": stripes()}
    given |= PLAIN if job == "landcover" else {"method": "laws", "window": 5, "scales": 1}
    result = getattr(tiledroads, job)(image, tmp_path / "out.tif", **given)
    with rasterio.open(result) as written:
        np.testing.assert_equal(written.nodata, nodata)
        found = written.read(1, masked=True)
    assert found.mask.sum() == 16 and (found == TRUTH).mean() > 0.95
    assert result.zones["class_0_m2"][0] == pytest.approx(96 * 32, rel=0.1)


def test_0_is_unlabelled_in_a_raster_with_no_other_no_data(image, tmp_path):
    result = tiledroads.landcover(
        image, training=write(tmp_path / "a.tif", TRUTH.astype("u1")), **PLAIN
    )
    assert ([category.value for category in result.legend], result.nodata) == ([1, 2], 0)


def test_class_0_of_a_layer_has_segments(image, tmp_path):
    given = {"training": stripes(code=[0, 1, 2]), "class_names": "0=Water", **PLAIN}
    result = tiledroads.landcover(image, segments=tmp_path / "a.gpkg", **given)
    segments = gpd.read_file(tmp_path / "a.gpkg").set_index("class").sort_index()
    assert result.nodata == 255 and segments.name.tolist() == ["Water", "1", "2"]
    assert segments.area.tolist() == [96 * 32 - 16, 96 * 32, 96 * 32]


@pytest.mark.parametrize("has_code_page", [True, False])
def test_class_names_in_a_code_page(image, tmp_path, has_code_page):
    names = ["Forêt", "Gebäude", "Straße"]
    stripes(kind=names).to_file(tmp_path / "labels.shp", encoding="cp1252")
    if not has_code_page:
        (tmp_path / "labels.cpg").unlink()
    result = tiledroads.landcover(image, training=tmp_path / "labels.shp", **PLAIN)
    assert [category.name for category in result.legend] == names


def test_curved_labels(image, tmp_path):
    def wkb(east):
        """A curve polygon of one full circle, as QGIS draws it."""
        points = np.array([[east - 12, -48], [east + 12, -48], [east - 12, -48]]) + np.array(
            [LEFT, TOP]
        )
        return struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, *points.ravel())

    shapes, kinds = np.array([wkb(east) for east in (16, 48, 80)], object), np.arange(1, 4)
    pyogrio.raw.write(
        str(tmp_path / "a.gpkg"), shapes, [kinds], ["kind"], geometry_type="Unknown", crs=CRS
    )
    found = tiledroads.landcover(image, training=tmp_path / "a.gpkg", **PLAIN).to_numpy()
    assert (found == TRUTH + 1).mean() > 0.99


def test_the_held_out_score_chooses_the_method(image, tmp_path):
    labels = write(tmp_path / "labels.tif", (TRUTH + 1).astype("u1"))
    easy = tiledroads.landcover(image, training=labels).summary()
    assert easy["method"] == "maximum-likelihood" and "tried" not in easy
    faint = write(tmp_path / "faint.tif", (100 + 5 * TRUTH + 20 * NOISE).astype("u1"))
    hard = tiledroads.landcover(faint, training=labels).summary()
    assert list(hard["tried"]) == ["maximum-likelihood", "context", "backbone"]
    assert hard["tried"][hard["method"]] > hard["tried"]["maximum-likelihood"] + 0.05


@pytest.mark.parametrize("job", [tiledroads.landcover, tiledroads.texture])
def test_the_backbone_gives_the_same_whatever_the_tiles(image, tmp_path, job):
    given = {"training": stripes(kind=[1, 2, 3]), "method": "backbone", "smooth": 5}
    planes = []
    for tile_size in 512, 64:
        found = job(image, probability=tmp_path / f"{tile_size}.tif", tile_size=tile_size, **given)
        with rasterio.open(tmp_path / f"{tile_size}.tif") as written:
            planes.append(written.read())
    np.testing.assert_array_equal(*planes)
    assert (found.to_numpy() == TRUTH + 1).mean() > 0.85


def test_clusters_run_from_dark_to_bright_and_merge_by_name(image):
    found = tiledroads.landcover(image, clusters=3)
    assert (found.to_numpy() == TRUTH + 1).mean() > 0.99 and found.legend[0].name == "Cluster 1"
    named = tiledroads.landcover(image, clusters=3, class_names="Land,Water,Land")
    assert [(c.value, c.name) for c in named.legend] == [(1, "Land"), (2, "Water")]
    assert (named.to_numpy() == 1 + TRUTH % 2).mean() > 0.99
    assert len(tiledroads.landcover(image).legend) == 8
    with pytest.raises(InputError, match="no class 9"):
        tiledroads.landcover(image, class_names="9=Sea")


def test_zones_give_the_area_of_each_class(image, run):
    halves = [shapely.box(LEFT + at, TOP - 96, LEFT + at + 96, TOP - 48) for at in (-48, 48)]
    gpd.GeoDataFrame({"name": ["=1+1", "East"]}, geometry=halves, crs=CRS).to_crs(4326).to_file(
        "z.gpkg"
    )
    given = "--clusters", "3", "--class-names", "Water,Low trees,Area", "--zones", "z.gpkg"
    code, out, _ = run("landcover", image, *given, "-o", "a.tif", "--segments", "a.gpkg", "--json")
    assert (code, json.loads(out)["zone_count"]) == (0, 2)
    table = pd.read_csv("a.zones.csv")
    assert (
        table["name"].tolist() == ["'=1+1", "East"]
        and table["observed_share"].tolist() == [0.5] * 2
    )
    areas = table[["water_m2", "low_trees_m2", "class_3_m2"]]
    np.testing.assert_allclose(areas, 48 * np.array([[32, 16, 0], [0, 16, 32]]), rtol=0.002)
    assert gpd.read_file("a.gpkg", layer="zones")["water_m2"].equals(table["water_m2"])


@pytest.mark.parametrize(("nodata", "classes"), [(255, [0, 1, 2]), (None, [0, 1, 2]), (0, [1, 2])])
def test_score_counts_class_0_unless_it_is_the_no_data(tmp_path, nodata, classes):
    maps = {"found.tif": np.roll(TRUTH, 8, axis=1), "true.tif": TRUTH}
    files = [write(tmp_path / name, v.astype("u1"), nodata=nodata) for name, v in maps.items()]
    score = tiledroads.score(*files)
    assert score.classes == classes
    assert score.overall_accuracy == pytest.approx(6 / 7 if nodata == 0 else 0.75)
