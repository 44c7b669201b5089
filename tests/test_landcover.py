import json
import os
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from rasterio import Affine
from scenes import CRS, LEFT, TOP, TRANSFORM, write, write_warped

import tiledroads

SIDE = 192
NAMES = {1: "Buildings", 2: "Pavement", 3: "Trees", 4: "Grass"}
RAW = {"smooth": 0, "min_size": 0}


class Land:
    """Roofs look like pavement and trees like grass. Only their heights tell them apart."""

    def __init__(self, folder):
        rng, (rows, columns) = np.random.default_rng(0), np.indices((SIDE, SIDE))
        self.truth = (1 + (rows // 24 + columns // 24 * 3) % 4).astype(np.uint8)
        is_green = self.truth > 2
        colours = np.where(is_green[..., None], [70, 110, 60, 180], [130, 125, 120, 100])
        self.image = (colours.transpose(2, 0, 1) + rng.normal(0, 8, (4, SIDE, SIDE))).astype("u1")
        self.above = (8 * (self.truth % 2) + rng.uniform(0, 0.3, rows.shape)).astype(np.float32)
        self.ground = (300 + 0.1 * columns + 0.03 * rows).astype(np.float32)
        self.labels = self.truth * (columns < SIDE // 2)
        self.file = write(folder / "image.tif", self.image)  # GDAL tags the fourth band alpha.
        self.training = write(folder / "labels.tif", self.labels)
        self.heights = write(folder / "above.tif", self.above)

    def classify(self, source=None, output=None, **options):
        options = {"training": self.training, "heights": self.heights, **options}
        options.setdefault("method", "maximum-likelihood")
        return tiledroads.landcover(self.file if source is None else source, output, **options)

    def accuracy(self, source=None, **options):
        return (self.classify(source, **options).to_numpy() == self.truth).mean()

    def layer(self):
        corners = [(r, c) for r in range(0, SIDE, 24) for c in range(0, SIDE // 2, 24)]
        boxes = [shapely.box(LEFT + c, TOP - r - 24, LEFT + c + 24, TOP - r) for r, c in corners]
        kinds = [NAMES[self.truth[corner]] for corner in corners]
        return gpd.GeoDataFrame({"kind": kinds, "id": range(len(kinds))}, geometry=boxes, crs=CRS)


@pytest.fixture(scope="module")
def land(tmp_path_factory):
    return Land(tmp_path_factory.mktemp("land"))


@pytest.mark.parametrize("method", ["maximum-likelihood", "minimum-distance", "parallelepiped"])
def test_heights_tell_what_colour_cannot(land, method):
    assert land.accuracy(method=method, heights=None) < 0.7
    assert land.accuracy(method=method) > 0.98


def test_the_plain_command_equals_scikit_learn(land):
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    pixels, labels = land.image.reshape(4, -1).T, land.labels.ravel()
    oracle = QuadraticDiscriminantAnalysis().fit(pixels[labels > 0], labels[labels > 0])
    chances = oracle.predict_proba(pixels)
    ours = land.classify(heights=None, no_shadows=True, no_index=True, **RAW).to_numpy().ravel()
    assert (chances.max(axis=1) - chances[np.arange(len(ours)), ours - 1]).max() < 0.03


def test_shadow_subclasses_keep_a_class_out_of_the_one_between(tmp_path):
    rng, truth = np.random.default_rng(0), np.tile(np.uint8([1, 1, 2]).repeat(40), (60, 1))
    grey = np.repeat([200, 20, 110], 40) + rng.normal(size=truth.shape) * np.where(
        truth == 1, 3, 45
    )
    files = write(tmp_path / "a.tif", grey.astype("f4")), write(tmp_path / "b.tif", truth)
    given = {"training": files[1], "method": "maximum-likelihood", **RAW}
    split, whole = (
        (tiledroads.landcover(files[0], no_shadows=off, **given).to_numpy() == truth)
        for off in (False, True)
    )
    assert split.mean() > whole.mean() + 0.05


def test_a_surface_model_on_any_grid(land, tmp_path):
    surface = (land.ground + land.above)[None]
    here = write(tmp_path / "dsm.tif", surface)
    terrain = write(
        tmp_path / "dtm.tif", land.ground[2::4, 2::4], transform=TRANSFORM @ Affine.scale(4)
    )
    assert land.accuracy(heights=here, heights_are="above-ground") < 0.9
    assert land.accuracy(heights=here, terrain=terrain) > 0.97
    assert land.accuracy(heights=here) > 0.95
    degrees = write_warped(tmp_path / "degrees.tif", surface, "EPSG:4326", fineness=2)
    assert land.accuracy(heights=degrees) > 0.9


def test_a_building_wider_than_the_window_survives_in_heights_above_ground(land, tmp_path):
    above = land.above.copy()
    above[:60, -60:] = 8.1
    found = land.classify(heights=write(tmp_path / "wide.tif", above)).to_numpy()
    assert np.isin(found[:58, -58:], [1, 3]).all()


def test_no_data_of_zero_is_ground_only_in_heights_above_it(land, tmp_path):
    above = write(tmp_path / "above.tif", land.above * (land.above > 1), nodata=0)
    assert land.accuracy(heights=above) > 0.98
    surface = land.ground + land.above - 290
    surface[:, 130:] = 0
    found = land.classify(heights=write(tmp_path / "collar.tif", surface, nodata=0)).to_numpy()
    assert (found == land.truth)[:, :128].mean() > 0.95


def test_a_surface_model_that_is_mostly_sea(land, tmp_path):
    surface = land.ground + land.above + np.arange(SIDE)[:, None] / 8
    surface[:, 72:] = 0
    labels = write(tmp_path / "labels.tif", land.labels * (surface > 0))
    found = land.classify(heights=write(tmp_path / "coast.tif", surface), training=labels)
    assert (found.to_numpy() == land.truth)[:, :72].mean() > 0.9


def test_pinholes_in_coarse_heights_do_not_grow(land, tmp_path):
    coarse = land.above[::2, ::2].copy()
    coarse[::2, ::2] = np.nan
    heights = write(tmp_path / "holes.tif", coarse, transform=TRANSFORM @ Affine.scale(2))
    assert land.accuracy(heights=heights) > 0.97


@pytest.mark.parametrize("kind", ["vertical CRS", "unit", "scale"])
def test_declared_units_become_metres(land, tmp_path, kind):
    surface, path = land.ground + land.above, tmp_path / "dsm.tif"
    if kind == "scale":
        write(path, np.rint((surface - 200) * 100).astype("u2"))
    else:
        write(path, surface / 0.3048, crs=CRS if kind == "unit" else f"{CRS}+8228")
    with rasterio.open(path, "r+") as dataset:
        if kind == "scale":
            dataset.scales, dataset.offsets = [0.01], [200]
        elif kind == "unit":
            dataset.units = ["ft"]
    terrain = write(tmp_path / "dtm.tif", land.ground)
    land.classify(heights=path, terrain=terrain, segments=tmp_path / "a.gpkg")
    heights = gpd.read_file(tmp_path / "a.gpkg").groupby("class").mean_height.median()
    np.testing.assert_allclose(heights, [8.15, 0.15] * 2, atol=0.1)


def test_gaps_in_the_heights_are_classified_by_colour(land, tmp_path):
    above = land.above.copy()
    above[:, 150:] = above[10:20, 10:20] = -9999
    found = land.classify(heights=write(tmp_path / "gaps.tif", above, nodata=-9999)).to_numpy()
    assert (found == land.truth)[:, :148].mean() > 0.97
    assert ((found > 2) == (land.truth > 2))[:, 150:].mean() > 0.97


@pytest.mark.parametrize(
    ("place", "dtype"),
    [
        ({"crs": "EPSG:4326", "transform": Affine(2e-5, 0, 15, 0, -1e-5, 48)}, "uint16"),
        ({"transform": TRANSFORM @ Affine.rotation(30)}, "float64"),
        ({"transform": Affine(30, 0, LEFT, 0, 30, TOP)}, "int16"),
        ({"crs": None, "transform": None}, "uint8"),
    ],
)
def test_the_output_has_the_sources_grid_and_the_labels_values(land, tmp_path, place, dtype):
    from rio_cogeo import cog_validate

    values, image = np.array([0, 7, 7, 3110, 3110], np.uint16), np.vstack([land.image] * 2)
    image[:, :9, :30] = 0
    source = write(tmp_path / "in.tif", image.astype(dtype), nodata=0, **place)
    labels = write(tmp_path / "labels.tif", values[land.labels], **place)
    output, chances = tmp_path / "out.tif", tmp_path / "chances.tif"
    tiledroads.landcover(source, output, training=labels, probability=chances, method="context")
    with rasterio.open(source) as given, rasterio.open(output) as written:
        assert (written.crs, written.transform) == (given.crs, given.transform)
        assert (written.nodata, written.colormap(1)[3110][3]) == (0, 255)
        found = written.read(1)
    assert ((found == 0) == (image[0] == 0)).all()
    assert (found == values[land.truth]).mean() > 0.97
    assert cog_validate(output, quiet=True)[0]
    with rasterio.open(chances) as written:
        assert written.descriptions == ("7", "3110")
        np.testing.assert_allclose(written.read().sum(0), np.where(found, 1, np.nan), atol=0.01)


def test_the_fourth_band_is_used_though_tagged_alpha(land, tmp_path):
    image = land.image.copy()
    image[:3] = 90
    found = land.classify(write(tmp_path / "nir.tif", image)).to_numpy()
    assert (found == land.truth).mean() > 0.98


def test_labels_on_another_grid_are_not_mixed(land, tmp_path):
    fine = (land.labels * 10).repeat(3, 0).repeat(3, 1)[1:, 1:]
    place = TRANSFORM @ Affine.scale(1 / 3) @ Affine.translation(1, 1)
    found = land.classify(training=write(tmp_path / "fine.tif", fine, transform=place)).to_numpy()
    assert (found == land.truth * 10).mean() > 0.98


def test_an_imperfect_layer_in_another_crs_keeps_its_names(land, run, tmp_path):
    layer = land.layer().replace("Trees", "<b>Bäume & co")
    layer.loc[0, "kind"], layer.loc[1, "kind"] = "Grass", None
    layer.set_geometry(layer.translate(1, 1)).to_crs(4326).to_file("labels.gpkg")
    given = (
        land.file,
        "--heights",
        land.heights,
        "--training",
        "labels.gpkg",
        "--class-column",
        "KIND",
        "--method=maximum-likelihood",
    )
    code, out, _ = run("landcover", *given, "-o", "a.tif", "--report", "a.html", "--json")
    result, names = json.loads(out), ["<b>Bäume & co", "Buildings", "Grass", "Pavement"]
    assert (code, [row["name"] for row in result["classes"]]) == (0, names)
    assert 0.75 < result["held_out"]["overall_accuracy"] < 0.97  # It is scored on the flaws too.
    page = Path("a.html").read_text()
    assert "Confusion matrix" in page and "&lt;b&gt;Bäume" in page and "<b>Bäume" not in page
    with rasterio.open("a.tif") as written:
        assert (written.read(1) == np.array([0, 2, 4, 1, 3])[land.truth]).mean() > 0.97
        assert written.tags(1)["CLASS_1"] == names[0]
    # GDAL's own category names, as another program would have written them.
    write("b.tif", land.labels)
    Path("a.tif.aux.xml").rename("b.tif.aux.xml")
    assert [c.name for c in land.classify(training="b.tif").legend] == names


def test_spellings_and_codes_in_a_layer(land, caplog):
    def names(kinds):
        layer = land.layer().assign(kind=kinds)
        return [
            (c.value, c.name) for c in land.classify(training=layer, class_column="kind").legend
        ]

    kinds = land.layer().kind.replace("Trees", "B\u00e4ume")
    sloppy = kinds.copy()
    sloppy[:4] = kinds[:4].str.upper().str.normalize("NFD") + " "
    assert names(sloppy) == list(enumerate(["Buildings", "B\u00e4ume", "Grass", "Pavement"], 1))
    is_grass = kinds == "Grass"
    assert names(np.where(is_grass, "3.1", "1.2")) == [(1, "1.2"), (2, "3.1")]
    assert names(np.where(is_grass, 310000, 7)) == [(1, "310000"), (2, "7")]
    assert names(kinds.map({"Grass": 0, "Buildings": 5})) == [(0, "0"), (5, "5")]
    assert not caplog.text


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_shape_that_cannot_be_projected_is_passed_over(land):
    layer = land.layer().to_crs(4326)
    layer.loc[0, "geometry"] = shapely.box(15, 95, 16, 96)
    found = land.classify(training=layer, class_column="kind").to_numpy()
    assert (found == np.array([0, 1, 3, 4, 2])[land.truth]).mean() > 0.98


@pytest.mark.parametrize(
    ("driver", "name"), [("AAIGrid", "a.asc"), ("GPKG", "a.gpkg"), ("GTiff", "")]
)
def test_label_rasters_in_other_formats_and_in_a_folder(land, tmp_path, driver, name):
    rasterio.shutil.copy(land.training, tmp_path / (name or "a.tif"), driver=driver)
    assert land.accuracy(training=tmp_path / name) > 0.98


def test_labels_on_no_data_do_not_count(land, tmp_path, caplog):
    image, labels = land.image.copy(), land.labels.copy()
    image[:, :, 96:], labels[:, 96:], labels[:, 180:] = 0, 1, 9
    source = write(tmp_path / "collar.tif", image, nodata=0)
    given = {"training": write(tmp_path / "labels.tif", labels), "report": tmp_path / "a.html"}
    result = land.classify(source, **given)
    assert result.held_out.classes == [1, 2, 3, 4] and "imagery as 9" in caplog.text
    np.testing.assert_allclose(np.sum(result.held_out.confusion, axis=1), 96 * 192 / 4, rtol=0.05)


def test_a_blank_file_in_a_mosaic_keeps_its_fourth_band(land, tmp_path):
    above = TRANSFORM @ Affine.translation(0, -40)
    blank = write(tmp_path / "blank.tif", land.image[:, :40] * 0, transform=above, nodata=0)
    assert (land.classify([blank, land.file]).to_numpy()[40:] == land.truth).mean() > 0.98


@pytest.mark.parametrize("name", ["a.tiff", "A.TIF"])
def test_names_lie_beside_any_output_and_the_result_can_be_scored(land, tmp_path, name):
    result = land.classify(output=tmp_path / name, class_names="Roofs")
    assert "Roofs" in (tmp_path / f"{name}.aux.xml").read_text()
    assert tiledroads.score(result, write(tmp_path / "t.tif", land.truth)).overall_accuracy > 0.98


def test_points_are_labels_too(land):
    points = land.layer()
    points = points.set_geometry(points.buffer(-3).sample_points(12, rng=0))
    found = land.classify(training=points, class_column="kind").to_numpy()
    assert (found == np.array([0, 1, 3, 4, 2])[land.truth]).mean() > 0.9


def test_a_table_of_points_on_a_lattice_is_no_raster(land, tmp_path):
    cells = [(r, c) for r in range(4, SIDE, 8) for c in range(4, SIDE // 2, 8)]
    rows = [f"{LEFT + c + 0.5},{TOP - r - 0.5},{land.truth[r, c]}\n" for r, c in cells]
    (tmp_path / "points.csv").write_text("x,y,kind\n" + "".join(rows))
    assert land.accuracy(training=tmp_path / "points.csv", class_column="kind") > 0.98


def test_tiles_workers_mosaics_and_areas_do_not_change_the_result(land, tmp_path):
    rng = np.random.default_rng(1)
    surface = (land.ground + land.above + rng.normal(0, 4, land.above.shape)).astype("f4")
    noisy = {"heights": write(tmp_path / "noisy.tif", surface), "heights_are": "surface"}
    whole = land.classify(**noisy, probability=tmp_path / "a.tif").to_numpy()
    tiled = land.classify(**noisy, probability=tmp_path / "b.tif", tile_size=64, workers=1)
    np.testing.assert_array_equal(tiled.to_numpy(), whole)
    with rasterio.open(tmp_path / "a.tif") as first, rasterio.open(tmp_path / "b.tif") as second:
        np.testing.assert_array_equal(first.read(), second.read())
    lower = TRANSFORM @ Affine.translation(0, 100)
    halves = [write(tmp_path / "top.tif", land.image[:, :100])]
    halves += [write(tmp_path / "low.tif", land.image[:, 100:], transform=lower)]
    np.testing.assert_array_equal(land.classify(halves, **noisy).to_numpy(), whole)
    unlabelled = land.classify(**noisy, aoi=(LEFT + 100, TOP - SIDE, LEFT + SIDE, TOP)).to_numpy()
    np.testing.assert_array_equal(unlabelled[:, 20:], whole[:, 120:])


def test_a_run_resumes_unless_its_labels_or_heights_changed(land, tmp_path):
    labels, totals = write(tmp_path / "labels.tif", land.labels), []
    heights = write(tmp_path / "heights.tif", land.above)
    options = {"training": labels, "heights": heights, "work_dir": tmp_path / "work"}
    options["progress"] = lambda _, total: totals.append(total)
    first, again = (land.classify(**options).to_numpy() for _ in range(2))
    assert totals[0] > totals[-1] == 0
    np.testing.assert_array_equal(first, again)
    write(labels, (5 - land.labels) % 5)
    assert (land.classify(**options).to_numpy() == 5 - land.truth).mean() > 0.98
    write(heights, np.where(land.labels, land.above, 8.3 - land.above))
    assert (land.classify(**options).to_numpy() == 5 - land.truth)[:, 100:].mean() < 0.1


def test_a_replaced_file_redoes_its_own_tiles_unless_it_was_learnt_from(land, tmp_path):
    far, totals = TRANSFORM @ Affine.translation(1024, 0), []
    files = [
        write(tmp_path / "a.tif", land.image),
        write(tmp_path / "b.tif", land.image, transform=far),
    ]
    options = {"work_dir": tmp_path / "work", "tile_size": 64}
    options["progress"] = lambda done, total: done or totals.append(total)
    land.classify(files, **options)
    write(files[1], land.image[:, ::-1], transform=far)
    land.classify(files, **options)
    write(files[0], land.image // 2)
    land.classify(files, **options)
    assert totals == [18, 9, 18]


def test_a_cluster_and_an_array_give_the_same(land, tmp_path):
    distributed, rioxarray = map(pytest.importorskip, ("distributed", "rioxarray"))
    expected = land.classify().to_numpy()
    textures = {"training": land.layer(), "class_column": "kind", "method": "binomial"}
    textures |= {"source": land.file, "order": 1, "scales": 1}
    # In a process of its own, so that everything goes through Dask's serialisation.
    with distributed.Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        found = land.classify(client=client, report=tmp_path / "a.html")
        textured = tiledroads.texture(**textures, client=client)
    np.testing.assert_array_equal(found.to_numpy(), expected)
    np.testing.assert_array_equal(textured.to_numpy(), tiledroads.texture(**textures).to_numpy())
    image, labels = map(rioxarray.open_rasterio, (land.file, land.training))
    np.testing.assert_array_equal(land.classify(image, training=labels).to_numpy(), expected)


def test_refusals_name_their_cause(land, run):
    far, few = TRANSFORM @ Affine.translation(9000, 0), land.labels.copy()
    few[0, :3] = 9
    write("far.tif", land.labels, transform=far)
    write(
        "antipodes.tif", land.above, crs="EPSG:4326", transform=Affine(1e-5, 0, -165, 0, -1e-5, -48)
    )
    write("few.tif", few)
    write("ground.tif", land.ground)
    write("one.tif", land.labels * (land.labels == 1))
    write("void.tif", np.where(land.truth == 3, np.nan, land.above))
    write("flat.tif", land.image * 0 + 9)
    write("small.tif", land.labels[:50], crs=None, transform=None)
    land.layer().to_file("two.gpkg")
    land.layer().set_crs(32610, allow_override=True).to_file("away.gpkg")
    cases = {
        "--training far.tif": "far.tif miss the imagery",
        "--heights antipodes.tif": "antipodes.tif miss the imagery",
        "--training few.tif --class-names 9=Pond": "class Pond has 3",
        "--training one.tif": "only the class 1",
        "--heights void.tif": "class 3 has 0",
        "--training small.tif": "differ in size",
        f"--training {land.heights}": "holds the label",
        f"--training {land.file}": "is in colour",
        "--training two.gpkg": "one of: kind, id",
        "--training away.gpkg --class-column kind": "away.gpkg miss the imagery",
        "--terrain void.tif": "Give --heights",
        f"--heights {land.heights} --terrain ground.tif": "above ground already",
        "--training one.tif --probability one.tif --overwrite": "is an input",
        "--segments out.txt": "ends in .gpkg",
    }
    given = "--training", land.training, "-o", "out.tif"
    for arguments, cause in cases.items():
        code, _, error = run("landcover", land.file, *given, *arguments.split())
        assert code == 2 and cause in error, (arguments, error)
    assert "flat.tif has one value" in run("landcover", "flat.tif", *given)[2]
    assert "--training" in run("landcover", land.file, "-o", "out.tif", "--shrink", "2")[2]
    assert json.loads(run("landcover", land.file, *given, "--dry-run", "--json")[1])["tiles"] == 1
    assert not list(Path().glob("out.*"))


@pytest.mark.skipif("TILEDROADS_DATA" not in os.environ, reason="TILEDROADS_DATA is not set")
def test_real_scene():
    folder = Path(os.environ["TILEDROADS_DATA"], "landcover")
    given = {"training": folder / "training.tif", "heights": folder / "heights.tif"}
    found = tiledroads.landcover(folder / "image.tif", **given).to_numpy()
    with rasterio.open(folder / "truth.tif") as truth:
        assert (found == truth.read(1))[:, 178:].mean() > 0.825
