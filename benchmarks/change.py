"""False and missed road change, on real scenes against altered copies of themselves.

python benchmarks/change.py [--set mass-large] [--scenes N] [--providers]
"""

import argparse
import tempfile
from itertools import combinations
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from data import require_data
from rasterio.features import rasterize, shapes
from shapely.geometry import shape

import tiledroads

SHIFT_M = 4.0
PAINTED_WIDTH_M = 18
FOUND_WITHIN_M = 8
PAINTS = ("inpainted", "patched", "flat")


def altered(image: np.ndarray, metres: float, rng: np.random.Generator) -> np.ndarray:
    """(row, column, band) pixels of `metres`, recoloured, blurred and shifted."""
    colours = 255 * (image / 255) ** rng.uniform(0.7, 1.4, 3) * rng.uniform(0.75, 1.1, 3)
    blurred = cv2.GaussianBlur(colours + rng.uniform(-10, 20, 3), (0, 0), rng.uniform(1, 1.5))
    shift = SHIFT_M / metres * np.exp(2j * np.pi * rng.random())
    move = np.array([[1, 0, shift.real], [0, 1, shift.imag]])
    moved = cv2.warpAffine(blurred, move, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    moved = (moved + rng.normal(0, 2, moved.shape)).clip(1, 254).astype(np.uint8)
    # A white collar stays where it is, and white.
    return np.where((image == 255).all(axis=2, keepdims=True), image, moved)


def painted_out(image: np.ndarray, mask: np.ndarray, paint: str) -> np.ndarray:
    if paint == "inpainted":
        return cv2.inpaint(image, mask, 5, cv2.INPAINT_TELEA)
    if paint == "flat":
        ground = np.median(image[(image < 255).any(axis=2)], axis=0).astype(np.uint8)
    else:
        ground = np.roll(image, (37, 53), axis=(0, 1))
    return np.where(mask[..., None] > 0, ground, image)


def measure(scene: Path, folder: Path, rng: np.random.Generator) -> dict[str, float]:
    """Metres of road: in all, falsely changed, painted out, and found again for each paint."""
    with rasterio.open(scene) as source:
        image, profile = np.dstack(source.read((1, 2, 3))), source.profile
    truth = gpd.read_file(scene.with_suffix(".truth.geojson")).to_crs(profile["crs"]).explode()
    plane = truth.estimate_utm_crs()
    metres = gpd.GeoSeries.from_xy(
        *rasterio.transform.xy(profile["transform"], [0, 1], [0, 0]), crs=profile["crs"]
    ).to_crs(plane)
    truth = truth.to_crs(plane).geometry

    def changes_from(before: np.ndarray) -> gpd.GeoDataFrame:
        layout = {key: profile[key] for key in ("width", "height", "crs", "transform")}
        with rasterio.open(folder / "before.tif", "w", count=3, dtype="uint8", **layout) as file:
            file.write(altered(before, metres[0].distance(metres[1]), rng).transpose(2, 0, 1))
        return tiledroads.change(folder / "before.tif", scene, crs=plane).changes

    same = changes_from(image)
    result = {
        "road": same.length.sum(),
        "false": same[same.status.isin(["new", "gone"])].length.sum(),
    }
    long = truth[truth.length > 80]
    collar = cv2.morphologyEx((image == 255).all(axis=2).view(np.uint8), cv2.MORPH_OPEN, None)
    inside = shapes(collar, collar, transform=profile["transform"])
    white = gpd.GeoSeries([shape(outline) for outline, _ in inside], crs=profile["crs"])
    long = long[~long.intersects(white.to_crs(plane).union_all())]
    removed = long[rng.random(len(long)) < 0.15]
    if removed.empty:
        return result
    outlines = removed.buffer(PAINTED_WIDTH_M / 2, cap_style="flat").to_crs(profile["crs"])
    mask = rasterize(outlines, image.shape[:2], transform=profile["transform"], dtype="uint8")
    result["painted"] = removed.length.sum()
    result["drawn"] = removed.intersection(same.buffer(FOUND_WITHIN_M).union_all()).length.sum()
    for paint in PAINTS:
        changes = changes_from(painted_out(image, mask, paint))
        new = changes[changes.status == "new"].buffer(FOUND_WITHIN_M).union_all()
        result[paint] = removed.intersection(new).length.sum()
        others = changes[changes.status.isin(["new", "gone"])]
        result[f"false, {paint}"] = others.difference(removed.buffer(20).union_all()).length.sum()
    return result


def against_themselves(name: str, count: int | None) -> None:
    scenes = sorted((require_data() / "roads" / name).glob("*.tif"))[:count]
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        total = pd.DataFrame([measure(scene, Path(folder), rng) for scene in scenes]).sum()
    print(f"{name}: {total.road / 1000:.1f} km, false change {total['false'] / total.road:.2%}")
    drawn = total.drawn / total.painted
    print(f"  {total.painted / 1000:.1f} km painted out, of which {drawn:.1%} is drawn at all")
    for paint in PAINTS:
        found, false = total[paint] / total.painted, total[f"false, {paint}"] / total.road
        print(f"  {paint}: {found:.1%} found, false change elsewhere {false:.2%}")


def between_providers() -> None:
    folder = require_data() / "roads" / "tianjin-test"
    places = sorted({scene.stem[:-1] for scene in folder.glob("*.tif")})
    for first, second in combinations("abc", 2):
        pairs = [(folder / f"{p}{first}.tif", folder / f"{p}{second}.tif") for p in places]
        totals = pd.DataFrame([tiledroads.change(*pair).summary() for pair in pairs]).sum()
        print(f"{first} to {second}:", totals.round(2).to_dict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", default="mass-large")
    parser.add_argument("--scenes", type=int)
    parser.add_argument("--providers", action="store_true")
    arguments = parser.parse_args()
    if arguments.providers:
        between_providers()
    else:
        against_themselves(arguments.set, arguments.scenes)
