"""A result's `to_file` never replaces a file that its run read."""

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from scenes import CRS, LEFT, TOP, write

import tiledroads
from tiledroads.errors import InputError


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A working directory with small rasters, two road layers and a polygon."""
    monkeypatch.chdir(tmp_path)
    mask = np.zeros((3, 128, 128), np.uint8)
    mask[:, 60:68] = 255
    write("mask.tif", mask[0])
    write("photo.png", mask // 2 + 40, driver="PNG")
    write("later.png", mask // 2 + 50, driver="PNG")
    fine = rasterio.Affine(0.3, 0, LEFT, 0, -0.3, TOP)
    write("fine.tif", mask // 2 + 40, transform=fine)
    with rasterio.open("mask.tif") as raster:
        area = shapely.box(*raster.bounds)
        road = shapely.LineString([raster.xy(20, 0), raster.xy(20, 127)])
    for name, shape in ("area.gpkg", area), ("old.gpkg", road), ("new.gpkg", road):
        gpd.GeoSeries([shape], crs=CRS).to_file(name, layer="shapes")
    return tmp_path


@pytest.mark.parametrize(
    ("job", "sources", "options", "name"),
    [
        ("extract", ["mask.tif"], {"evidence": "mask", "aoi": "area.gpkg"}, "area.gpkg"),
        ("extract", ["mask.tif"], {"evidence": "mask", "zones": "area.gpkg#shapes"}, "area.gpkg"),
        ("compare", ["new.gpkg", "old.gpkg"], {}, "old.gpkg"),
        ("compare", ["new.gpkg", "old.gpkg"], {}, "new.gpkg"),
        ("vehicles", ["fine.tif"], {"roads": "old.gpkg"}, "old.gpkg"),
        ("clusters", ["ph*.png"], {}, "photo.png"),
        (
            "change",
            [],
            {"before": "photo.png", "after": "later.png", "aoi": "area.gpkg"},
            "area.gpkg",
        ),
    ],
)
def test_to_file_refuses_an_input(files, monkeypatch, job, sources, options, name):
    result = getattr(tiledroads, job)(*sources, **options)
    before = (files / name).read_bytes()
    (files / "other").mkdir()
    monkeypatch.chdir(files / "other")
    with pytest.raises(InputError, match="is an input"):
        result.to_file(f"../{name}", overwrite=True)
    assert (files / name).read_bytes() == before

    for _ in range(2):  # The same name is now another file, and an earlier output may be replaced.
        result.to_file(name, overwrite=True)
    assert (files / "other" / name).exists()
