"""Results as a notebook shows them, and arrays on their own grid and cluster."""

import dask
import matplotlib
import numpy as np
import pytest
import rioxarray
from distributed import Client, get_task_stream
from scenes import TRANSFORM, assert_same, draw, on_map, write, write_warped
from servers import dask_cluster

import tiledroads

matplotlib.use("Agg")
STREETS = [[(0, 100), (400, 100)], [(250, 0), (250, 400)]]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def roads(tmp_path):
    return tiledroads.extract(write(tmp_path / "a.tif", draw(STREETS)), evidence="mask")


def test_a_network_is_drawn_and_mapped(roads):
    axes = roads.plot()
    assert len(axes.collections[0].get_paths()) == len(roads.edges) == 4
    assert roads.plot(axes, color="red") is axes
    assert "<td>edges</td><td>4</td>" in roads._repr_html_()
    roads.edges["name"] = MARKUP
    page = roads.explore().get_root().render()
    assert page.count('"LineString"') == 4
    assert "u003cimg" not in page
    assert "<img" not in page


def test_a_comparison_is_drawn_by_status(roads):
    axes = tiledroads.compare(roads, on_map(STREETS[:1])).plot()
    assert {"new", "matched"} <= {text.get_text() for text in axes.get_legend().get_texts()}


def test_an_empty_network_is_drawn_as_nothing(tmp_path):
    roads = tiledroads.extract(write(tmp_path / "a.tif", draw([])), evidence="mask")
    assert not roads.plot().collections
    assert "LineString" not in roads.explore().get_root().render()


def test_classes_as_an_array_a_figure_and_a_map(tmp_path):
    labels = np.repeat([[1, 2]], 40, axis=1).repeat(60, axis=0).astype(np.uint8)
    image = np.random.default_rng(0).normal(80.0 * labels, 4, (3, 60, 80)).astype(np.uint8)
    source, training = write(tmp_path / "a.tif", image), write(tmp_path / "b.tif", labels)
    options = {"training": training, "class_names": {1: "open water", 2: MARKUP}}
    array = tiledroads.landcover(source, **options).to_xarray()
    assert rioxarray.open_rasterio(source).where(array == 2).count() == image.size / 2
    cover = tiledroads.landcover(source, tmp_path / "c.tif", **options)
    assert dask.is_dask_collection(cover.to_xarray())
    assert cover.to_xarray().equals(array)
    assert MARKUP not in cover._repr_html_()
    (drawn,) = cover.plot().images
    assert np.allclose(np.take(drawn.get_extent(), [0, 2, 1, 3]), array.rio.bounds())
    assert tuple(drawn.get_array()[0, -1, :3]) == tuple(cover.legend[1].colour)
    (south, west), (north, east) = cover.explore().get_bounds()
    assert np.allclose([west, south, east, north], array.rio.transform_bounds(4326), atol=3e-5)


@pytest.mark.parametrize("grid", ["fine", "coarse", "degrees", "south up"])
def test_mask_and_probability_are_on_the_grid_of_the_array(tmp_path, grid):
    path, mask = tmp_path / "a.tif", draw(STREETS, width=24)
    if grid == "degrees":
        write_warped(path, mask[None], "EPSG:4326", fineness=1.4)
    else:
        write(path, mask, transform=TRANSFORM @ TRANSFORM.scale(1.7 if grid == "coarse" else 0.4))
    array = rioxarray.open_rasterio(path, chunks=150)
    if grid == "south up":
        array = array[:, ::-1].rename(y="lat", x="lon")
    probability = tiledroads.road_probability(array, evidence="mask")
    assert dask.is_dask_collection(probability)
    truth = array[0] > 127
    for found in (probability > 0.5, tiledroads.road_mask(array, evidence="mask")):
        assert array.where(found).shape == array.shape
        assert (found & truth).sum() / (found | truth).sum() > 0.9


def test_no_imagery_has_no_probability(tmp_path, town):
    image = town.image[:, :256, :256].clip(1)
    image[:, :, :100] = 0
    array = rioxarray.open_rasterio(write(tmp_path / "a.tif", image, nodata=0))
    probability = tiledroads.road_probability(array).compute()
    assert probability[:, :100].isnull().all()
    assert 0 <= probability[:, 100:].min() < 0.1 < 0.9 < probability.max() <= 1


def test_arrays_are_computed_on_their_cluster(tmp_path, roads):
    array = rioxarray.open_rasterio(tmp_path / "a.tif", chunks=150, lock=False)
    expected = tiledroads.road_mask(array, evidence="mask").compute()
    with dask_cluster(tmp_path, 1) as (address, *_), Client(address):
        for given in (array, array.persist()):
            with get_task_stream() as stream:
                assert_same(roads, tiledroads.extract(given, evidence="mask"))
            assert any(str(task["key"]).startswith("tiledroads-") for task in stream.data)
            assert tiledroads.road_mask(given, evidence="mask").compute().equals(expected)
        with_alpha = array[[0, 0, 0, 0]].assign_coords(band=[1, 2, 3, 4]).copy()
        with_alpha[3] = 255
        options = {"evidence": "mask", "tile_size": 64}
        assert_same(roads, tiledroads.extract(with_alpha.persist(), **options))
