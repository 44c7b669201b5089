"""What a file says of itself, and deliveries as vendors pack them."""

import json
import tarfile
import zipfile

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import xarray
from rasterio import Affine
from scenes import CRS, LEFT, TOP, TRANSFORM, draw, write

import tiledroads
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.options import SceneOptions

IMAGE = np.random.default_rng(0).integers(20, 230, (3, 64, 96), np.uint8)
EAST = TRANSFORM @ Affine.translation(48, 0)


class AllBands(SceneOptions):
    as_stored = True


def values(named, kind=SceneOptions, **options):
    mosaic = Mosaic.open(named, kind(**options), None, coarsest=5)
    assert mosaic.grid.transform_of(mosaic.extent).almost_equals(TRANSFORM)
    planes = mosaic.values(mosaic.extent)
    assert planes[-1].all()
    return planes[:-1]


def tagged(path, **tags):
    with rasterio.open(path, "r+") as dataset:
        for key, value in tags.items():
            setattr(dataset, key, value)
    return path


def halves(folder):
    return [
        write(folder / "west.tif", IMAGE[..., :48]),
        write(folder / "east.tif", IMAGE[..., 48:], transform=EAST),
    ]


def test_each_file_has_its_own_scale_and_low_values_are_real(tmp_path):
    packed = (IMAGE[..., :48].astype(int) * 250 - 32000).astype("int16")
    tagged(write(tmp_path / "a.tif", packed), scales=[0.004] * 3, offsets=[128] * 3)
    east = write(tmp_path / "b.tif", IMAGE[..., 48:].astype("uint16") * 10, transform=EAST)
    tagged(east, scales=[0.1] * 3)
    np.testing.assert_allclose(values(tmp_path, AllBands), IMAGE, atol=0.01)


@pytest.mark.parametrize(
    "band_names",
    [
        "Blue,Green,Red,NIR",
        "B02,B03,B04,B08",
        "SR_B2,SR_B3,SR_B4,SR_B5,SR_B6",
        "band_b,band_g,band_r,band_n",
        "Band 1 (blue),Band 2 (green),Band 3 (red),Red Edge,Near Infrared",
    ],
)
def test_bands_are_found_by_name(tmp_path, band_names):
    band_names = band_names.split(",")
    path = write(tmp_path / "a.tif", np.vstack([IMAGE[::-1], IMAGE // 2])[: len(band_names)])
    np.testing.assert_array_equal(values(tagged(path, descriptions=band_names)), IMAGE)


@pytest.mark.parametrize(
    ("pattern", "bands"),
    [
        ("scene_{}.tif", "red green blue nir"),
        ("{}.TIF", "R G B"),
        ("{}/tile_7.tif", "red green blue"),
        ("T33UUP_20240501T100031_{}_10m.tif", "B04 B03 B02 B08"),
        ("LC09_L2SP_192026_SR_{}.TIF", "B4 B3 B2 B1 B5"),
        ("LE07_L1TP_192026_{}.TIF", "B3 B2 B1 B4"),
        ("ortho_band{}.tif", "1 2 3"),
    ],
)
def test_files_of_one_band_are_stacked(tmp_path, pattern, bands):
    for name, band in zip(bands.split(), [*IMAGE, *IMAGE // 2], strict=False):
        (path := tmp_path / pattern.format(name)).parent.mkdir(exist_ok=True)
        write(path, band)
    np.testing.assert_array_equal(values(tmp_path), IMAGE)
    assert len(values(tmp_path, AllBands)) == len(bands.split())


def test_bands_picks_among_such_files_and_dates_are_not_stacked(tmp_path):
    for name, band in zip(("B02", "B03", "B08"), IMAGE, strict=True):
        write(tmp_path / f"s_{name}.tif", band)
    np.testing.assert_array_equal(values(tmp_path, bands="8,3,2"), IMAGE[::-1])
    with pytest.raises(tiledroads.InputError, match="among 2, 3, 8"):
        values(tmp_path, bands="4,3,2")
    years = [write(tmp_path / f"pan_{21 + at}.tif", band) for at, band in enumerate(IMAGE)]
    np.testing.assert_array_equal(values(years), IMAGE[2:])


@pytest.mark.parametrize("kind", [SceneOptions, AllBands])
@pytest.mark.parametrize(
    ("name", "extra", "profile"),
    [
        ("scene_udm2.tif", np.eye(8, 1, dtype=np.uint8)[..., None] + 0 * IMAGE[0], {}),
        ("scene_QA_PIXEL.tif", np.full((32, 48), 21824, np.uint16), {"scale": 2}),
        ("scene_usable.tif", np.ones((64, 96), np.uint8), {}),
        ("scene_thumb.tif", IMAGE[:, ::2, ::2], {"scale": 2}),
        ("scene_small.tif", IMAGE[:, ::8, ::8], {"scale": 8}),
        ("scene-BROWSE.JPG", IMAGE[:, ::4, ::4], {"driver": "JPEG", "crs": None, "scale": None}),
        ("vendor.png", IMAGE[:, :9, :9], {"driver": "PNG", "crs": None, "scale": None}),
    ],
)
def test_previews_and_quality_masks_hide_nothing(tmp_path, name, extra, profile, kind):
    write(tmp_path / "scene.tif", IMAGE)
    profile = dict(profile)
    scale = profile.pop("scale", 1)
    write(tmp_path / name, extra, transform=scale and TRANSFORM @ Affine.scale(scale), **profile)
    np.testing.assert_array_equal(values(tmp_path, kind), IMAGE)


def test_imagery_is_not_dropped_for_its_name(tmp_path):
    paths = write(tmp_path / "a.tif", IMAGE // 2), write(tmp_path / "st_cloud.tif", IMAGE)
    np.testing.assert_array_equal(values(paths), IMAGE)


def zipped(archive, *paths):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        for path in paths:
            opened.write(path, f"order/{path.name}")
    return archive


def test_archives(tmp_path, server):
    west, east = halves(tmp_path)
    (folder := tmp_path / "zips").mkdir()
    singles = zipped(folder / "w.zip", west), zipped(folder / "e.ZIP", east)
    with tarfile.open(tmp_path / "order.tar.gz", "w:gz") as archive:
        archive.add(west, "a.tif")
        archive.add(east, "b.tif")
    zipped(server.folder / "order.zip", west, east)
    for named in (
        zipped(tmp_path / "nested.zip", *singles),
        zipped(tmp_path / "twice.zip", zipped(tmp_path / "both.zip", west, east)),
        folder,
        tmp_path / "order.tar.gz",
        f"{server.url}/order.zip",
    ):
        np.testing.assert_array_equal(values(named), IMAGE, str(named))
    (tmp_path / "cut.zip").write_bytes(singles[0].read_bytes()[:500])
    with pytest.raises(tiledroads.InputError, match="complete"):
        values(tmp_path / "cut.zip")


def test_a_prj_beside_a_world_file(tmp_path):
    with rasterio.Env(GDAL_PAM_ENABLED=False):
        path = write(tmp_path / "a.png", IMAGE, driver="PNG", worldfile="yes")
    (tmp_path / "a.prj").write_text(pyproj.CRS(CRS).to_wkt("WKT1_ESRI"))
    for named in (path, zipped(tmp_path / "z.zip", *tmp_path.glob("a.*"))):
        assert Mosaic.open(named, SceneOptions(), 1).source_crs == CRS


def test_the_raster_tables_of_a_geopackage(tmp_path):
    def add(source, table):
        rasterio.shutil.copy(
            source, path, "GPKG", raster_table=table, append_subdataset=True, tile_format="PNG"
        )

    path = tmp_path / "project.gpkg"
    for half in halves(tmp_path):
        add(half, half.stem)
    np.testing.assert_array_equal(values(path), IMAGE)
    add(tmp_path / "west.tif", "older")
    with pytest.raises(tiledroads.InputError, match=r"project\.gpkg#"):
        values(path)
    np.testing.assert_array_equal(values(f"{path}#older"), IMAGE[..., :48])


@pytest.mark.parametrize("single_array", ["YES", "NO"])
def test_zarr_from_gdal(tmp_path, single_array):
    store = tmp_path / "a.zarr"
    rasterio.shutil.copy(write(tmp_path / "a.tif", IMAGE), store, "Zarr", single_array=single_array)
    np.testing.assert_array_equal(values(store), IMAGE)


@pytest.mark.parametrize("is_cube", [True, False])
def test_zarr_as_xarray_writes_it(tmp_path, is_cube):
    def add(name, array, dims, **attrs):
        (folder := tmp_path / "a.zarr" / name).mkdir(parents=True)
        shape = {"shape": array.shape, "chunks": array.shape, "dtype": array.dtype.str}
        plain = dict.fromkeys(("compressor", "filters", "fill_value"))
        header = {"zarr_format": 2, "order": "C", **shape, **plain}
        (folder / ".zarray").write_text(json.dumps(header))
        (folder / ".zattrs").write_text(json.dumps({"_ARRAY_DIMENSIONS": dims, **attrs}))
        (folder / (".".join("0" * array.ndim) or "0")).write_bytes(array.tobytes())

    add("x", LEFT + 0.5 + np.arange(96), ["x"])
    add("y", TOP - 0.5 - np.arange(64), ["y"])
    add("spatial_ref", np.array(0), [], crs_wkt=pyproj.CRS(CRS).to_wkt())
    arrays = (
        {"image": IMAGE} if is_cube else dict(zip(("red", "green", "blue"), IMAGE, strict=True))
    )
    for name, array in arrays.items():
        add(name, array, ["band", "y", "x"][-array.ndim :], grid_mapping="spatial_ref")
    (tmp_path / "a.zarr/.zgroup").write_text('{"zarr_format": 2}')
    np.testing.assert_array_equal(values(tmp_path / "a.zarr"), IMAGE)


def test_corner_coordinates_as_stackstac_gives_them():
    coords = {"band": ["B04", "B03", "B02"], "x": LEFT + np.arange(96.0), "epsg": 32633}
    array = xarray.DataArray(IMAGE, {**coords, "y": TOP - np.arange(64.0)}, ("band", "y", "x"))
    stated = array.assign_attrs(crs=CRS.lower(), transform=TRANSFORM)
    centred = stated.assign_coords(x=array.x + 0.5, y=array.y - 0.5)
    for one in (stated, array, centred):
        np.testing.assert_array_equal(values(one), IMAGE)


def test_any_dataset_of_bands(tmp_path):
    array = rioxarray.open_rasterio(write(tmp_path / "a.tif", IMAGE))
    bands = array.assign_coords(band=["red", "green", "blue"]).to_dataset("band")
    untidy = xarray.Dataset({"count": 3, "scl": bands.red.astype("uint16") * 0, **bands[["blue"]]})
    for dataset in (
        array.to_dataset(name="band_data"),
        bands.reset_coords("spatial_ref"),
        bands.expand_dims(time=[np.datetime64("2024-05-01")]).chunk(40),
        untidy.assign(green=bands.green.T, red=bands.red),
    ):
        np.testing.assert_array_equal(values(dataset), IMAGE)


def test_a_faint_probability_is_no_percentage(tmp_path):
    def roads(mask):
        return len(tiledroads.extract(write(tmp_path / "a.tif", mask), evidence="mask").edges)

    line = [[(0, 100), (400, 100)]]
    soft = sum(draw(line, width=width) // 255 for width in range(2, 22, 2))
    with pytest.raises(tiledroads.InputError, match="of 100 or of 255"):
        roads(soft * 9)
    assert roads(soft * 10) == roads(draw(line) // 255 * 90) == roads(soft * np.float32(9)) == 1
    path = tagged(write(tmp_path / "b.tif", soft * 5), scales=[1 / 255])
    assert tiledroads.extract(path, evidence="mask").edges.empty


def test_a_named_output_of_ours_is_read_and_never_written(tmp_path):
    road, mask = draw([[(0, 100), (400, 100)]]), tmp_path / "mask.tif"
    tiledroads.extract(write(tmp_path / "a.tif", road), evidence="mask", mask=mask)
    far = TRANSFORM @ Affine.translation(400, 0)
    sources = mask, write(tmp_path / "b.tif", 0 * road, transform=far)
    assert len(tiledroads.extract(sources, evidence="mask").edges) == 1
    for aoi in (None, (LEFT + 500, TOP - 400, LEFT + 800, TOP)):
        with pytest.raises(tiledroads.InputError, match=r"mask\.tif"):
            tiledroads.extract(sources, evidence="mask", mask=mask, overwrite=True, aoi=aoi)
