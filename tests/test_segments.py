import tempfile
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pytest
import shapely
import shapely.affinity
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from rasterio import Affine, features
from scenes import LEFT, TOP, TRANSFORM, write
from scipy import ndimage

import tiledroads
from tiledroads.jobs.landcover import segments


def segments_of(classes, folder, block, place=None, name="s.gpkg", **options):
    """Of an image that shows the classes, and of heights that are ten times as much."""
    place = place or {}
    image = write(folder / "classes.tif", classes, nodata=0, **place)
    heights = write(folder / "heights.tif", classes * np.float32(10), **place)
    options |= {"heights_are": "above-ground", "smooth": 0, "min_size": 0, "overwrite": True}
    options["method"] = "maximum-likelihood"
    with patch.object(segments, "BLOCK", block):
        result = tiledroads.landcover(
            image, training=image, heights=heights, segments=folder / name, **options
        )
    frame = gpd.read_file(folder / name)
    assert result.summary()["segment_count"] == len(frame)
    return frame


@settings(max_examples=8, phases=[Phase.generate])  # Shrinking would take minutes.
@given(st.integers(0, 2**16), st.sampled_from([0.6, 2, 5]), st.sampled_from([16, 32, 512]))
@pytest.mark.parametrize("buildings", ["none", "1"])
def test_segments_are_a_partition_whatever_the_seams(buildings, seed, blur, block):
    noise = np.random.default_rng(seed).normal(size=(4, 61, 75))
    fields = ndimage.gaussian_filter(noise, (0, blur, blur))
    classes = ((1 + fields[:3].argmax(0)) * (fields[3] > np.quantile(fields[3], 0.1))).astype("u1")
    with tempfile.TemporaryDirectory() as folder:
        frame = segments_of(classes, Path(folder), block, buildings=buildings)
    assert (frame.geom_type == "Polygon").all() and frame.is_valid.all()
    assert frame.segment_id.tolist() == list(range(1, len(frame) + 1))
    areas = frame.area.sum(), frame.union_all().area
    assert areas == pytest.approx([np.count_nonzero(classes)] * 2, abs=1e-3)
    np.testing.assert_allclose(frame.area_m2, frame.area, rtol=0.002, atol=1e-4)
    shapes = zip(frame.geometry, frame["class"], strict=True)
    drawn = features.rasterize(shapes, classes.shape, transform=TRANSFORM)
    assert not drawn[classes == 0].any()
    if buildings != "none":  # A wall may run through the very centre of a pixel.
        return
    assert drawn[classes > 0].all()
    assert (drawn == classes).mean() > (0.6 if blur < 1 else 0.9)

    polygons = frame.geometry.to_numpy()
    first, second = frame.sindex.query(polygons, "touches")
    share_edge = shapely.length(shapely.intersection(polygons[first], polygons[second])) > 0
    first, second = first[share_edge], second[share_edge]
    assert (frame["class"].to_numpy()[first] != frame["class"].to_numpy()[second]).all()
    listed = {
        (i, int(j) - 1) for i, row in enumerate(frame.neighbours) for j in row.split(",") if j
    }
    assert listed == set(zip(first.tolist(), second.tolist(), strict=True))


def test_a_shapefile_keeps_whole_ids_of_many_neighbours(tmp_path, caplog):
    rows, columns = np.indices((100, 100))
    classes = (1 + (rows % 8 > 3) * (columns % 8 > 3)).astype(np.uint8)
    full, cut = (
        max(segments_of(classes, tmp_path, 512, name=name).neighbours, key=len)
        for name in ("s.gpkg", "s.shp")
    )
    assert len(cut) > 240 and full.startswith(cut + ",") and "1 segment(s)" in caplog.text


def test_a_ring_across_seams_in_degrees(tmp_path):
    classes = np.ones((80, 80), np.uint8)
    classes[10:70, 10:70], classes[30:50, 30:50] = 2, 1
    place = {"crs": "EPSG:4326", "transform": Affine(1e-5, 0, 15, 0, -1e-5, 60)}
    frame = segments_of(classes, tmp_path, 32, place, class_names="Grass,Trees")
    frame = frame.sort_values("area_m2")
    assert frame.name.tolist() == ["Grass", "Grass", "Trees"]
    assert frame.mean_height.tolist() == [10, 10, 20]
    assert frame.area_m2.tolist() == pytest.approx(frame.to_crs(32633).area.tolist(), rel=0.002)
    tiled = segments_of(classes, tmp_path, 32, place, class_names="Grass,Trees", tile_size=64)
    assert tiled.sort_values("area_m2").equals(frame)


@pytest.mark.parametrize("block", [32, 512])
def test_buildings_are_square_and_have_a_height(tmp_path, block):
    def placed(shape, angle):
        return shapely.affinity.translate(shapely.affinity.rotate(shape, angle), LEFT, TOP - 100)

    ell = placed(shapely.box(15, 15, 55, 30) | shapely.box(15, 15, 30, 55), 24)
    house, tower = (
        placed(shapely.box(65, 20, 85, 32), -8),
        placed(shapely.Point(65, 72).buffer(22), 0),
    )
    shapes = [ell, house, tower]
    classes = 1 + features.rasterize(shapes, (100, 100), transform=TRANSFORM, dtype="uint8")
    frame = segments_of(classes, tmp_path, block, class_names="Grass,Buildings")
    assert frame.height_m.fillna(0).tolist() == (20 * (frame.name == "Buildings")).tolist()
    assert len(frame) == 4 and sorted(map(len, frame.neighbours)) == [1, 1, 1, 5]
    for true, corners in zip(shapes, (6, 4, None), strict=True):
        (found,) = frame.geometry[frame.contains(true.representative_point())]
        assert (found & true).area / (found | true).area > 0.9
        walls = np.diff(found.exterior.coords, axis=0)
        if corners:
            assert len(walls) == corners
            np.testing.assert_allclose((walls * np.roll(walls, 1, 0)).sum(axis=1), 0, atol=1e-3)
