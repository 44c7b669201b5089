import tempfile
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine, features
from scenes import TRANSFORM, write
from scipy import ndimage

import tiledroads
from tiledroads.jobs.landcover import segments


def segments_of(classes, folder, block, place=None, name="s.gpkg", **options):
    """Of an image that shows the classes, and of heights that are ten times as much."""
    place = place or {}
    image = write(folder / "classes.tif", classes, nodata=0, **place)
    heights = write(folder / "heights.tif", classes * np.float32(10), **place)
    options |= {"heights_are": "above-ground", "smooth": 0, "min_size": 0, "overwrite": True}
    with patch.object(segments, "BLOCK", block):
        result = tiledroads.landcover(
            image, training=image, heights=heights, segments=folder / name, **options
        )
    frame = gpd.read_file(folder / name)
    assert result.summary()["segment_count"] == len(frame)
    return frame


@settings(max_examples=8)
@given(st.integers(0, 2**16), st.sampled_from([0.6, 2, 5]), st.sampled_from([16, 32, 512]))
def test_segments_are_a_partition_whatever_the_seams(seed, blur, block):
    noise = np.random.default_rng(seed).normal(size=(4, 61, 75))
    fields = ndimage.gaussian_filter(noise, (0, blur, blur))
    classes = ((1 + fields[:3].argmax(0)) * (fields[3] > np.quantile(fields[3], 0.1))).astype("u1")
    with tempfile.TemporaryDirectory() as folder:
        frame = segments_of(classes, Path(folder), block)
    assert (frame.geom_type == "Polygon").all() and frame.is_valid.all()
    assert frame.segment_id.tolist() == list(range(1, len(frame) + 1))
    assert frame.area.sum() == frame.union_all().area == np.count_nonzero(classes)
    np.testing.assert_allclose(frame.area_m2, frame.area, rtol=0.002)
    shapes = zip(frame.geometry, frame["class"], strict=True)
    drawn = features.rasterize(shapes, classes.shape, transform=TRANSFORM)
    assert ((drawn == 0) == (classes == 0)).all()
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
