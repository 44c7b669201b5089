"""Large scenes for timing, tiled from the real ones. Each is made on first use, and kept."""

import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import rasterio
from data import require_data
from rasterio import Affine
from rasterio.windows import Window
from timing import cost_of


def crop() -> Path:
    return min((require_data() / "roads/mass-test").glob("*.tif"))


def frame() -> Path:
    return require_data() / "vehicles/minsk-sun-0.tif"


def big_scene(folder: Path, side: int) -> Path:
    """Massachusetts suburbs at 1 m, as a COG."""
    return _tiled(folder / f"scene-{side}.tif", side, require_data() / "roads/mass-large")


def dense_city(folder: Path, side: int) -> Path:
    return _tiled(folder / f"city-{side}.tif", side, require_data() / "roads/shanghai-test")


def in_degrees(folder: Path, side: int) -> Path:
    place = "EPSG:4326", Affine(6.86e-6, 0, -115.3, 0, -6.86e-6, 36.2)
    return _tiled(folder / f"degrees-{side}.tif", side, require_data() / "roads/vegas-test", place)


def fine_pixels(folder: Path, side: int) -> Path:
    place = "EPSG:6677", Affine(0.3, 0, 0, 0, -0.3, 0)
    return _tiled(folder / f"fine-{side}.tif", side, require_data() / "roads/japan-train", place)


def desert(folder: Path, side: int) -> Path:
    """The corners of the Dubai scenes that have the least road."""
    with tempfile.TemporaryDirectory() as tiles:
        truths = (require_data() / "roads/dubai-train").glob("*.truth.geojson")
        for truth in sorted(truths, key=lambda path: path.stat().st_size)[:6]:
            name = truth.name.replace("truth.geojson", "tif")
            with rasterio.open(truth.with_name(name)) as scene:
                _write_window(scene, Window(0, 0, 500, 500), Path(tiles, name))
        return _tiled(folder / f"desert-{side}.tif", side, Path(tiles))


def sixteen_bits(folder: Path, side: int) -> Path:
    if not (path := folder / f"deep-{side}.tif").exists():
        with rasterio.open(big_scene(folder, side)) as scene:
            profile = scene.profile | {"dtype": "uint16", "predictor": 2, "zlevel": 1}
            with rasterio.open(path, "w", **profile) as deep:
                for _, window in scene.block_windows(1):
                    deep.write(scene.read(window=window).astype(np.uint16) * 7, window=window)
    return path


def pieces(folder: Path, side: int) -> Path:
    """`big_scene` as a folder of 400 files."""
    if not (path := folder / f"pieces-{side}").exists():
        path.mkdir(parents=True)
        with rasterio.open(big_scene(folder, side)) as scene:
            for row, column in np.ndindex(20, 20):
                window = Window(*np.multiply((column, row, 1, 1), side // 20))
                _write_window(scene, window, path / f"{row}-{column}.tif")
    return path


def orthomosaic(folder: Path, side: int) -> Path:
    """A frame at 5 cm, mirrored and repeated. It has no overviews, so every pixel is decoded."""
    if (path := folder / f"ortho-{side}.tif").exists():
        return path
    with rasterio.open(frame()) as photo:
        zoom = photo.res[0] / 0.05
        tile = np.stack([cv2.resize(band, None, fx=zoom, fy=zoom) for band in photo.read()])
    tile = np.pad(tile, [(0, 0), (0, tile.shape[1]), (0, 0)], "symmetric")
    tile = np.pad(tile, [(0, 0), (0, 0), (0, max(side - tile.shape[2], 0))], "symmetric")
    place = {"crs": "EPSG:32632", "transform": Affine(0.05, 0, 5e5, 0, -0.05, 53e5)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "bigtiff": "yes"}
    packing = {"compress": "deflate", "predictor": 2, "zlevel": 1}
    partial = path.with_suffix(".partial")
    with rasterio.open(
        partial, "w", "GTiff", side, side, 3, dtype="uint8", **place, **layout, **packing
    ) as file:
        for top in range(0, side, 512):
            rows = np.arange(top, min(top + 512, side))
            file.write(tile[:, rows % tile.shape[1], :side], window=Window(0, top, side, len(rows)))
    return partial.replace(path)


def land_cover(folder: Path, side: int) -> list[Path]:
    """The land-cover scene with its heights and labels, mirrored until it has this side."""
    paths = [folder / f"{name}-{side}.tif" for name in ("image", "heights", "training")]
    for path in (path for path in paths if not path.exists()):
        with rasterio.open(require_data() / f"landcover/{path.stem.split('-')[0]}.tif") as source:
            more = [(0, 0), *((0, side - have) for have in source.shape)]
            profile = source.profile | {"width": side, "height": side, "photometric": "minisblack"}
            profile |= {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate"}
            with rasterio.open(path, "w", **profile) as target:
                target.write(np.pad(source.read(), more, "symmetric"))
    return paths


def ten_times(scene: Path) -> Path:
    """A folder of ten copies, in two rows."""
    if not (path := scene.with_name(f"ten-{scene.stem}")).exists():
        path.mkdir()
        for row, column in np.ndindex(2, 5):
            copy = shutil.copy(scene, path / f"{row}-{column}.tif")
            with rasterio.open(copy, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
                file.transform @= Affine.translation(column * file.width, row * file.height)
    return path


def _tiled(path: Path, side: int, tiles: Path, place: tuple[str, Affine] | None = None) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        cost_of(sys.executable, require_data() / "tools/big_scene.py", side, path, tiles)
        if place:
            with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as scene:
                scene.crs, scene.transform = place
    return path


def _write_window(scene: rasterio.DatasetReader, window: Window, path: Path) -> None:
    place = {"transform": scene.window_transform(window)}
    size = {"width": window.width, "height": window.height}
    common = {"crs": scene.crs, "count": 3, "dtype": "uint8", "compress": "deflate", "zlevel": 1}
    with rasterio.open(path, "w", "GTiff", **common, **place, **size) as piece:
        piece.write(scene.read(window=window))
