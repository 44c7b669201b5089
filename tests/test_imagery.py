"""The same ground, saved in different ways."""

import numpy as np
import pytest
import rasterio
import shapely
from rasterio import Affine
from rasterio.enums import ColorInterp
from scenes import (
    LEFT,
    TOP,
    TRANSFORM,
    assert_same,
    assert_sound,
    draw,
    in_pixels,
    on_map,
    write,
    write_warped,
)

import tiledroads


def agreement(path, reference, **options):
    roads = tiledroads.extract(path, **options)
    assert_sound(roads)
    return tiledroads.score(roads, reference).f1


@pytest.mark.parametrize("evidence", ["auto", "model"])
def test_the_town_is_found(town, town_file, evidence):
    assert agreement(town_file, on_map(town.roads), evidence=evidence) > 0.9


def test_widths_are_read_from_the_imagery(town, town_roads):
    edges = town_roads.edges[town_roads.edges.length_m > 50]
    nearest = shapely.STRtree(town.roads).nearest(
        in_pixels(edges).interpolate(0.5, normalized=True)
    )
    truth = np.array(town.widths)[nearest]
    paved = edges.width_m.clip(truth, truth + 3)  # Pavements may be counted in.
    assert np.median(np.abs(edges.width_m - paved)) <= 1
    assert edges.width_m[truth == truth.max()].median() > edges.width_m[truth < 8].median() + 2


@pytest.mark.parametrize(
    ("crs", "fineness"), [("EPSG:4326", 1.5), ("EPSG:3857", 3), ("EPSG:32632", 1)]
)
def test_other_projections_and_pixel_sizes(tmp_path, town, town_roads, crs, fineness):
    roads = tiledroads.extract(write_warped(tmp_path / "a.tif", town.image, crs, fineness=fineness))
    assert roads.edges.crs == crs
    assert tiledroads.score(roads, town_roads).f1 > 0.93
    assert roads.observed_km2 == pytest.approx(0.64**2, rel=0.02)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60)),
        ("EPSG:4326", Affine(1e-5, 0, 179.998, 0, -1e-5, -17)),
        ("EPSG:3857", Affine(2, 0, 1e6, 0, -2, 8e6)),
        ("EPSG:2232", Affine(2, 0, 3.1e6, 0, -2, 1.7e6)),
        ("EPSG:32633", Affine(0.3, 0, LEFT, 0, -0.3, TOP)),
        ("EPSG:32633", Affine(3, 0, LEFT, 0, -3, TOP)),
        ("EPSG:32633", Affine(1, 0, LEFT, 0, 1, TOP)),
        ("EPSG:32633", TRANSFORM @ Affine.rotation(30) @ Affine.scale(0.5, 0.8)),
    ],
)
def test_lines_land_in_place_and_lengths_are_ground_metres(tmp_path, crs, transform):
    line = shapely.LineString([(40, 70), (360, 300)])
    path = write(tmp_path / "a.tif", draw([line], width=10), crs=crs, transform=transform)
    edges = tiledroads.extract(path, evidence="mask").edges
    truth = edges.set_geometry(
        [shapely.affinity.affine_transform(line, transform.to_shapely())], crs=crs
    )
    assert edges.length_m[0] == pytest.approx(
        edges.crs.get_geod().geometry_length(truth.to_crs(4326).geometry[0]), rel=0.04
    )
    found = shapely.affinity.affine_transform(edges.geometry[0], (~transform).to_shapely())
    assert found.interpolate(0.5, normalized=True).distance(line) < 2.5


@pytest.mark.parametrize(("dtype", "scale"), [("uint16", 8), ("float32", 1 / 600)])
def test_16_bits_and_reflectance_with_a_few_wild_pixels(tmp_path, town, town_roads, dtype, scale):
    image = (town.image.astype(float) * scale).astype(dtype)
    image[:, ::97, ::89] = 65535 if dtype == "uint16" else np.nan
    assert agreement(write(tmp_path / "a.tif", image), town_roads) > 0.97


def test_bands_are_taken_by_tag_or_by_number(tmp_path, town, town_roads):
    path = write(tmp_path / "bgr.tif", town.image[::-1], photometric="minisblack")
    assert_same(town_roads, tiledroads.extract(path, bands="3,2,1"))
    with rasterio.open(path, "r+") as dataset:
        dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]
    assert_same(town_roads, tiledroads.extract(path))


def test_bgr_that_is_tagged_rgb(tmp_path, town, town_roads):
    assert_same(town_roads, tiledroads.extract(write(tmp_path / "a.tif", town.image[::-1])))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("float32", -9999), ("float32", -3.4e38), ("int16", -32768)]
)
def test_an_undeclared_fill_value(tmp_path, town, town_roads, dtype, fill):
    image = np.pad(town.image.astype(dtype) * 3, [(0, 0), (0, 5), (0, 40)], constant_values=fill)
    assert agreement(write(tmp_path / "a.tif", image), town_roads) > 0.97


@pytest.mark.parametrize(("width", "colour"), [(4, 255), (10, 255), (8, 0)])
def test_a_thin_collar_is_no_road(tmp_path, town, width, colour):
    inner = town.image[:, width:-width, width:-width]
    image = np.pad(inner, [(0, 0), (width, width), (width, width)], constant_values=colour)
    roads = tiledroads.extract(write(tmp_path / "a.tif", image))
    assert in_pixels(roads.edges).within(shapely.box(width, width, 640 - width, 640 - width)).all()
    assert roads.observed_km2 < (0.64 - 2 * width / 1000) ** 2


@pytest.mark.parametrize("colour", [0, 255])
def test_one_files_collar_hides_no_other(tmp_path, town, town_roads, colour):
    west, east = town.image.copy(), town.image.copy()
    west[..., 400:] = east[..., :250] = colour
    paths = write(tmp_path / "a.tif", west), write(tmp_path / "b.tif", east)
    assert agreement(paths, town_roads) > 0.99


def test_an_earlier_output_in_the_folder_is_no_imagery(tmp_path, town, town_roads):
    tiledroads.extract(write(tmp_path / "a.tif", town.image), mask=tmp_path / "mask.tif")
    assert_same(town_roads, tiledroads.extract(tmp_path))


def test_infrared_tagged_as_alpha_hides_nothing(tmp_path, town, town_roads):
    image = np.vstack([town.image, town.image[:1] * (town.image[:1] > 70)])
    assert_same(town_roads, tiledroads.extract(write(tmp_path / "a.tif", image, alpha="yes")))


def test_grey_and_paletted(tmp_path, town, town_roads):
    grey = town.image.mean(axis=0).astype(np.uint8)
    roads = tiledroads.extract(write(tmp_path / "grey.tif", grey))
    assert tiledroads.score(roads, town_roads).f1 > 0.85
    with rasterio.open(
        write(tmp_path / "p.tif", 255 - grey, photometric="palette"), "r+"
    ) as dataset:
        dataset.write_colormap(1, {255 - i: (i, i, i) for i in range(256)})
    assert_same(roads, tiledroads.extract(tmp_path / "p.tif"))


@pytest.mark.parametrize("evidence", ["auto", "fcm"])
@pytest.mark.parametrize("how", ["value", "option", "alpha", "mask band", "nan", "white", "black"])
def test_no_data_gives_no_roads(tmp_path, town, how, evidence):
    path, image, options = tmp_path / "a.tif", town.image[:, :400, :400].copy(), {}
    hidden = np.zeros((400, 400), bool)
    hidden[:, 150:220] = hidden[300:] = True
    seen = np.uint8(255) * ~hidden
    if how == "alpha":
        write(path, np.vstack([image, seen[None]]), alpha="yes")
    elif how == "mask band":
        with rasterio.open(write(path, image), "r+") as dataset:
            dataset.write_mask(seen)
    elif how == "nan":
        write(path, np.where(hidden, np.nan, image))
    else:
        image[:, hidden] = {"white": 255, "black": 0}.get(how, 110)  # Road grey.
        write(path, image, nodata=110 if how == "value" else None)
        options = {"nodata": 110} if how == "option" else {}
    roads = tiledroads.extract(path, evidence=evidence, max_gap=120, **options)
    lines = in_pixels(roads.edges)
    assert not lines.intersects(shapely.box(151, 0, 219, 400) | shapely.box(0, 301, 400, 400)).any()
    assert lines.length.sum() > 300
    assert roads.observed_km2 == pytest.approx(0.099, rel=0.05)
    if evidence == "auto":
        assert tiledroads.score(roads, on_map(town.roads)).correctness > 0.85


@pytest.mark.parametrize(
    ("colour", "dtype"),
    [
        ([20, 45, 70], "uint8"),
        ([215, 190, 150], "uint8"),
        ([20, 45, 70], "uint16"),
        ([2000] * 3, "uint16"),
    ],
    ids=["sea", "sand", "sea in 16 bits", "cloud in 16 bits"],
)
def test_a_town_is_the_same_whatever_lies_round_it(tmp_path, town, town_roads, colour, dtype):
    image = np.random.default_rng(0).normal(0, 2, (3, 2000, 2000)) + np.reshape(colour, (3, 1, 1))
    image[:, :640, :640] = town.image
    image *= 8 if dtype == "uint16" else 1
    assert agreement(write(tmp_path / "a.tif", image.astype(dtype)), town_roads) > 0.97


def test_a_picture_with_no_georeferencing(tmp_path):
    path = write(
        tmp_path / "мой [план].PNG",
        draw([[(50, 100), (350, 100)]]),
        crs=None,
        transform=None,
        driver="PNG",
    )
    edges = tiledroads.extract(path, evidence="mask", pixel_size=2).edges
    assert edges.crs is None
    np.testing.assert_allclose(edges.total_bounds, [100, 600, 700, 600], atol=3)


def test_source_crs_supplies_a_missing_one(tmp_path, town, town_roads):
    roads = tiledroads.extract(write(tmp_path / "a.tif", town.image, crs=None), source_crs=32633)
    assert roads.edges.crs == "EPSG:32633"
    assert_same(town_roads, roads)
