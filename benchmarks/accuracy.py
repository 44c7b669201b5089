"""F1 and APLS on the scoring sets, by the independent judge, with default options.

python benchmarks/accuracy.py [quality structure kinds providers evidence masks imagery confidence]
    [--model FILE.onnx]
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from data import DATA, load_judge
from rasterio.enums import Resampling
from rasterio.features import rasterize

import tiledroads

SETS = [
    "mass-large", "mass-test", "vegas-test", "shanghai-test", "dubai-test", "deepglobe-test",
    "sandiego-test",
]  # fmt: skip
judge = load_judge()

Scenes = str | list[Path]
"""A set's name, or some scenes."""
Prepare = Callable[[Path, Path], dict[str, Any]]
"""From a scene and a scratch file to the keywords of `extract`."""


def scenes_of(name: str) -> list[Path]:
    return sorted((DATA / "roads" / name).glob("*.tif"))


def truth_of(scene: Path) -> gpd.GeoDataFrame:
    return gpd.read_file(scene.with_suffix(".truth.geojson"))


def measure(scenes: Scenes, prepare: Prepare | None = None, **options: Any) -> str:
    return "{f1:.3f} / {apls:.3f}".format(**tallied(scenes, prepare, **options))


def tallied(scenes: Scenes, prepare: Prepare | None = None, **options: Any) -> dict[str, float]:
    tallies = []
    with tempfile.TemporaryDirectory() as folder:
        for scene in scenes_of(scenes) if isinstance(scenes, str) else scenes:
            output = Path(folder, scene.stem + ".gpkg")
            given = prepare(scene, Path(folder, scene.name)) if prepare else {}
            tiledroads.extract(**{"source": scene, **given}, output=output, **options)
            tallies.append(judge.compare_files(output, scene.with_suffix(".truth.geojson")))
    return judge.summarise(tallies)


def resaved(change: Callable[[Any], Any], scene: Path, path: Path) -> dict[str, Any]:
    with rasterio.open(scene) as source:
        image = change(source)
        place = source.transform @ source.transform.scale(source.width / image.shape[2])
        size = *image.shape[:0:-1], len(image)
        with rasterio.open(path, "w", "GTiff", *size, source.crs, place, image.dtype) as target:
            target.write(image)
    return {"source": path}


def drawn_truth(source: Any) -> Any:
    roads = truth_of(Path(source.name)).to_crs(source.crs).buffer(4)
    return rasterize(roads, source.shape, transform=source.transform, dtype="uint8")[None]


def coarse(metres: int, source: Any) -> Any:
    return source.read(out_shape=(source.height // metres,) * 2, resampling=Resampling.average)


def quality(model: str | None) -> None:
    print("| F1 / APLS | `fast` | `best` |\n|---|---|---|")
    for name in SETS:
        cells = measure(name, model=model), measure(name, quality="best")
        print(f"| `{name}` | " + " | ".join(cells) + " |", flush=True)


def structure(model: str | None) -> None:
    """Chips 40 to 59, which nothing is trained on, and the sets whose true surface is known."""
    scores = load_judge("judge_structure")
    for options in ({"model": model}, {"quality": "best"}):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for kind in ("overpass", "intersection", "freeway", *scores.NO_ROADS):
                (folder / kind).mkdir()
                for chip in (DATA / "chips" / kind).glob("*[45]?.tif"):
                    (folder / kind / chip.name).symlink_to(chip)
                    tiledroads.extract(chip, folder / f"{chip.stem}.gpkg", **options)
            print(options, scores.chips(folder, folder))
            for name in ("sandiego-test", "dubai-test"):
                for scene in scenes_of(name):
                    tiledroads.extract(scene, folder / f"{scene.stem}.gpkg", **options)
                print(options, name, scores.surface(folder, DATA / "roads" / name))


def kinds(model: str | None) -> None:
    """`highway` and `paved` at model-labelled points, drawn at random from the true lines.

    Main roads and streets are paved, and tracks are not. Points that were unclear have no label.
    """
    labels = pd.read_csv(Path(__file__).with_name("road_labels.csv"))
    minor = {"residential": "street", "service": "street", "track": "track"}
    for options in ({"model": model}, {"quality": "best"}):
        found = []
        for name, points in labels.groupby("scene"):
            scene = DATA / "roads" / f"{name}.tif"
            with rasterio.open(scene) as source:
                places = gpd.points_from_xy(*source.xy(points.row, points.column), crs=source.crs)
            points = gpd.GeoDataFrame(points, geometry=places)
            crs, edges = points.estimate_utm_crs(), tiledroads.extract(scene, **options).edges
            near = points.to_crs(crs).sjoin_nearest(edges.to_crs(crs), max_distance=8)
            found.append(near.loc[~near.index.duplicated(), ["kind", "highway", "paved"]])
        table = pd.concat(found)
        print(options, f"{len(table)} of {len(labels)} points have a road")
        print(pd.crosstab(table.kind, table.highway.map(minor).fillna("main")))
        print(pd.crosstab(table.kind, table.paved.map(str).fillna("empty")))


def providers(model: str | None) -> None:
    """Tianjin's truth has main roads only, so only the share of it that is found means much."""
    for options in ({"model": model}, {"quality": "best"}):
        print(options, "completeness", tallied("tianjin-test", **options)["completeness"])


def evidence(model: str | None) -> None:
    print("| F1 / APLS | `auto` | `fcm` |\n|---|---|---|")
    for name in SETS:
        cells = [measure(name, evidence=kind, model=model) for kind in ("auto", "fcm")]
        print(f"| `{name}` | " + " | ".join(cells) + " |", flush=True)


def masks(model: str | None) -> None:
    print("| `--evidence mask` on `mass-large` | F1 / APLS |\n|---|---|")
    sources: dict[str, Prepare] = {
        "The truth, drawn 8 m wide": partial(resaved, drawn_truth),
        "A public U-Net's probabilities": lambda s, _: {
            "source": s.parent / "probability" / s.name
        },
    }
    for label, prepare in sources.items():
        print(f"| {label} | {measure('mass-large', prepare, evidence='mask')} |", flush=True)


def reflectance(source: Any) -> Any:
    image = source.read() / np.float32(600)
    image[:, ::97, ::89], image[:, 40::97, 40::89] = np.nan, 9
    return image


def imagery(model: str | None) -> None:
    print("| `mass-large` saved as | F1 / APLS | Least F1 against the clean run |\n|---|---|---|")
    changes = {
        "Untagged BGR": lambda source: source.read([3, 2, 1]),
        "11 bits in 16": lambda source: source.read().astype(np.uint16) * 8,
        "Reflectance, with NaN and saturated pixels": reflectance,
        "2 m pixels": partial(coarse, 2),
        "3 m pixels": partial(coarse, 3),
        "Grey": lambda source: source.read().mean(axis=0, keepdims=True).astype(np.uint8),
    }
    clean = {scene: tiledroads.extract(scene, model=model) for scene in scenes_of("mass-large")}
    for label, change in changes.items():
        with tempfile.TemporaryDirectory() as folder:
            saved = {scene: resaved(change, scene, Path(folder, scene.name)) for scene in clean}
            found = {scene: tiledroads.extract(**saved[scene], model=model) for scene in clean}
            least = min(tiledroads.score(found[scene], clean[scene]).f1 for scene in clean)
            scores = measure("mass-large", partial(resaved, change), model=model)
        print(f"| {label} | {scores} | {least:.3f} |")


def confidence(model: str | None) -> None:
    rows = []
    for scene in (scene for name in SETS for scene in scenes_of(name)):
        edges = tiledroads.extract(scene, model=model).edges
        if edges.empty:
            continue
        edges = edges.to_crs(edges.estimate_utm_crs())
        truth = judge.Network(truth_of(scene).to_crs(edges.crs).geometry.to_numpy())
        bands = pd.cut(edges.confidence, [0, 0.6, 0.7, 0.8, 0.9, 1], include_lowest=True)
        for band, part in edges.groupby(bands, observed=True):
            found = judge.Network(part.geometry.to_numpy())
            rows.append((band.right, found.step.sum(), found.length_near(truth)))
    print("| `confidence` up to | km | Within 5 m of the truth |\n|---|---|---|")
    for top, metres, right in pd.DataFrame(rows).groupby(0).sum().itertuples():
        print(f"| {top:.1f} | {metres / 1000:.0f} | {right / metres:.0%} |")


def main() -> None:
    every = quality, structure, kinds, providers, evidence, masks, imagery, confidence
    tables = {table.__name__: table for table in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--model")
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name](arguments.model)
        print()


if __name__ == "__main__":
    main()
