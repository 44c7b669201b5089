"""The accuracy of `landcover` and `texture`.

python benchmarks/classes.py [landcover labels laser textures response streets]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import laspy
import numpy as np
import rasterio
from data import DATA, load_judge, require_data
from rasterio import features

import tiledroads

LAND, TEXTURES = DATA / "landcover", DATA / "textures"
METHODS = ("combined", "gmrf", "binomial", "glcm", "laws")
PUBLISHED = {"method": "maximum-likelihood"}
STREETS = {"window": 5, "smooth": 5}


def read(path: Path) -> Any:
    with rasterio.open(path) as source:
        return source.read(1)


def write_like(model: Path, path: Path, plane: Any) -> Path:
    with rasterio.open(model) as source:
        place = source.transform @ source.transform.scale(source.height / len(plane))
        size = *plane.shape[::-1], 1
        with rasterio.open(path, "w", "GTiff", *size, source.crs, place, plane.dtype) as target:
            target.write(plane, 1)
    return path


def accuracy(training: Any, scored: Any, **options: Any) -> float:
    options = {"heights": LAND / "heights.tif", **PUBLISHED, **options}
    found = tiledroads.landcover(LAND / "image.tif", training=training, **options).to_numpy()
    truth = read(LAND / "truth.tif")
    return float((found == truth)[scored & (truth > 0)].mean())


def landcover(folder: Path) -> None:
    truth = read(LAND / "truth.tif")
    rows, _ = np.indices(truth.shape)
    left, top = read(LAND / "training.tif") > 0, rows < len(truth) // 2
    halves = {"left": left, "right": ~left, "top": top, "bottom": ~top}
    for name, half in halves.items():
        write_like(LAND / "truth.tif", folder / f"{name}.tif", truth * half)
    raw = {"smooth": 0, "min_size": 0}
    plain = {"no_shadows": True, "no_index": True, **raw}
    variants: dict[str, dict[str, Any]] = {
        "`maximum-likelihood`": {},
        "Without heights": {"heights": None},
        "`--no-shadows`": {"no_shadows": True},
        "Without heights, `--no-shadows`": {"heights": None, "no_shadows": True},
        "`--no-index`": {"no_index": True},
        "`--heights-are above-ground`": {"heights_are": "above-ground"},
        "`--smooth 0 --min-size 0`": raw,
        "Plain maximum likelihood on the bands": {"heights": None, **plain},
        "`--method minimum-distance`": {"method": "minimum-distance"},
        "`--method parallelepiped`": {"method": "parallelepiped"},
    }
    for heights in LAND / "heights.tif", None:
        for name in "left", "right":
            score = accuracy(folder / f"{name}.tif", ~halves[name], method="auto", heights=heights)
            print(f"auto, {'with' if heights else 'without'} heights, {name}: {score:.3f}")
    print(f"| Trained on the half at the | {' | '.join(halves)} |\n|---|---|---|---|---|")
    for title, options in variants.items():
        scores = [accuracy(folder / f"{n}.tif", ~half, **options) for n, half in halves.items()]
        print(f"| {title} | {' | '.join(f'{score:.3f}' for score in scores)} |")


def labels(folder: Path) -> None:
    """The training half as polygons of up to 8 m, and then as an imperfect map would have them."""
    with rasterio.open(LAND / "training.tif") as source:
        drawn, place, crs = source.read(1), source.transform, source.crs
    rows, columns = np.indices(drawn.shape) // 16
    parcels = (drawn + 8 * ((rows + columns) % 2)).astype(np.uint8)
    shapes = features.shapes(parcels, drawn > 0, transform=place)
    records = [{"geometry": shape, "properties": {"class": value % 8}} for shape, value in shapes]
    exact = gpd.GeoDataFrame.from_features(records, crs)
    wrong, rng = exact.copy(), np.random.default_rng(0)
    is_wrong = rng.random(len(wrong)) < 0.2
    wrong.loc[is_wrong, "class"] = rng.choice([1, 2, 4], is_wrong.sum())
    layers = {
        "Exact": exact,
        "Shifted 1.5 m": exact.set_geometry(exact.translate(1.1, 1.1)),
        "A fifth relabelled at random": wrong,
    }
    print("| Layer | Default | `--shrink 0` | and `--outliers 0` |\n|---|---|---|---|")
    for title, layer in layers.items():
        choices = {}, {"shrink": 0}, {"shrink": 0, "outliers": 0}
        scores = [f"{accuracy(layer, drawn == 0, **options):.3f}" for options in choices]
        print(f"| {title} | {' | '.join(scores)} |")


def laser(folder: Path) -> None:
    """The first map from an unclassified copy, against the class of the top echo in each 0.4 m."""
    cloud = laspy.read(LAND / "lidar/77055_627760.laz")
    ours = np.zeros(256, int)
    ours[[6, 5, 4, 3, 2]] = 1, 2, 3, 3, 4
    true = ours[cloud.classification]
    cloud.classification[:] = 1
    cloud.write(folder / "unclassified.laz")
    for name in "rgb", "infrared":
        image = LAND / f"lidar/{name}.tif"
        found = tiledroads.landcover(image, heights=folder / "unclassified.laz").to_numpy()
        with rasterio.open(image) as source:
            pixels = np.array(rasterio.transform.rowcol(source.transform, cloud.x, cloud.y))
        downwards = np.argsort(-np.asarray(cloud.z), kind="stable")
        tops = downwards[np.unique(pixels[:, downwards] // 2, axis=1, return_index=True)[1]]
        tops = tops[true[tops] > 0]
        print(f"{name}: {(found[*pixels[:, tops]] == true[tops]).mean():.1%}")


def error(mosaic: Path = TEXTURES / "mosaic.tif", **options: Any) -> str:
    given = {
        "training": TEXTURES / "training.truth.tif",
        "training_image": TEXTURES / "training.tif",
    }
    found = tiledroads.texture(mosaic, **given | options).to_numpy()
    truth = read(TEXTURES / "mosaic.truth.tif")
    truth = cv2.resize(truth, found.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return f"{(found != truth).mean():.1%}"


def textures(folder: Path) -> None:
    for method in ("auto", "backbone", *METHODS):
        print(method, error(method=method))


def response(folder: Path) -> None:
    """Only the mosaic is changed: the training plates stay as they are."""
    mosaic, rng = TEXTURES / "mosaic.tif", np.random.default_rng(0)
    grey, cases = read(mosaic), {"Default": {}}
    for level in (10, 25):
        noisy = (grey + rng.normal(0, level, grey.shape)).round().clip(0, 255).astype(np.uint8)
        path = write_like(mosaic, folder / f"noise-{level}.tif", noisy)
        cases[f"Noise of {level} grey levels"] = {"mosaic": path}
    for scale in (0.9, 1.1, 1.2):
        resized = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_LANCZOS4)
        path = write_like(mosaic, folder / f"scale-{scale}.tif", resized)
        cases[f"Scaled by {scale}"] = {"mosaic": path}
    varied = {"order": (1, 2, 6), "scales": (1,), "window": (11, 29), "laws_length": (3, 7)}
    for name, values in varied.items():
        cases |= {f"`--{name.replace('_', '-')} {value}`": {name: value} for value in values}
    unused = {"order": ("glcm", "laws"), "laws_length": ("gmrf", "binomial", "glcm")}
    print(f"| Error | {' | '.join(f'`{m}`' for m in METHODS)} |\n|---|---|---|---|---|---|")
    for title, case in cases.items():
        skipped = [method for name in case for method in unused.get(name, ())]
        errors = ["" if m in skipped else error(method=m, **case) for m in METHODS]
        print(f"| {title} | {' | '.join(errors)} |", flush=True)


def street_training(scenes: list[Path], folder: Path) -> dict[str, Path]:
    """The scenes in one column. Road is near the true centrelines, and other well off them."""
    images, labels = [], []
    for scene in scenes:
        lines = gpd.read_file(scene.with_suffix(".truth.geojson"))
        lines = lines.to_crs(lines.estimate_utm_crs())
        with rasterio.open(scene) as source:
            place = source.crs, source.transform
            near, on = (
                features.rasterize(
                    lines.buffer(m).to_crs(source.crs), source.shape, 0, transform=place[1]
                )
                for m in (7, 3)
            )
            images.append(source.read())
            labels.append((2 - 2 * near + on)[None])
    paths = {"training_image": folder / "column.tif", "training": folder / "labels.tif"}
    for path, planes in zip(paths.values(), map(np.hstack, (images, labels)), strict=True):
        with rasterio.open(path, "w", "GTiff", *planes.shape[::-1], *place, "uint8") as target:
            target.write(planes)
    return paths


def street_score(taught: list[Path], scored: list[Path], folder: Path, **options: Any) -> str:
    judge, tallies, given = load_judge(), [], street_training(taught, folder)
    chances, roads = folder / "chances.tif", folder / "roads.gpkg"
    for scene in scored:
        tiledroads.texture(scene, probability=chances, overwrite=True, **given, **options)
        tiledroads.extract(chances, roads, evidence="mask", bands=1, overwrite=True)
        tallies.append(judge.compare_files(roads, scene.with_suffix(".truth.geojson")))
    return "{f1:.3f} / {apls:.3f}".format(**judge.summarise(tallies))


def streets(folder: Path) -> None:
    taught, scored = (sorted(DATA.glob(f"roads/vegas-{part}/*.tif")) for part in ("train", "test"))
    print("F1 / APLS on vegas-test:", street_score(taught, scored, folder, **STREETS))


if __name__ == "__main__":
    require_data()
    parts = {
        part.__name__: part for part in (landcover, labels, laser, textures, response, streets)
    }
    for asked in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[asked](Path(scratch))
        print()
