"""Turn the public training sets into examples for `shipped.py`. docs/model.md describes them.

The files in labels/ are model-labelled: roads on the chips, and bridges and motorways in scenes.
Their points are (column, row) in the pixels of the image.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.access import opened
from tiledroads.geo.vectors.shapes import on_grid, read_shapes
from tiledroads.kernels.arrays import Bools, Bytes, Floats
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import ModelOptions
from tiledroads.options import SceneOptions
from tiledroads.training.roads.examples import (
    STEPS_PER_PIXEL,
    UNKNOWN,
    YES,
    Example,
    Label,
    distance_to,
)
from tiledroads.training.roads.labelling import predicted, with_teacher
from tiledroads.training.roads.reading import distance_in, read_normalised

_LABELS = Path(__file__).with_name("labels")
_SCENE_SETS = ("mass-train", "mass-collar", "vegas-train", "shanghai-train", "dubai-train",
               "japan-train")  # fmt: skip
_LAST_CHIP = 39
"""Chips with higher numbers are for scoring."""
Road = dict[str, Any]


def examples_in(
    data: Path, teacher: ShapeModel | None = None
) -> Iterator[tuple[str, str, Example]]:
    """The set, the name and the example of every image that may be trained on."""

    def taught(example: Example) -> Example:
        return with_teacher(example, predicted(teacher, example.image)) if teacher else example

    bridges = json.loads((_LABELS / "scenes.json").read_text())
    for name in _SCENE_SETS:
        for path in sorted((data / "roads" / name).glob("*.tif")):
            example = _of_scene(path, bridges.get(f"{name}/{path.stem}"))
            squares = _round_decks(example)
            yield name, path.stem, taught(example)
            for index, square in enumerate(squares):
                part = Example(example.image[square], example.labels[:, *square])
                yield "interchanges", f"{path.stem}-{index}", part
    roads = json.loads((_LABELS / "chips.json").read_text())
    for path in sorted(data.glob("chips/*/*.tif")):
        if int(path.stem[-2:]) <= _LAST_CHIP and path.stem in roads:
            kind = path.parent.name
            name = kind if kind in ("freeway", "intersection", "overpass") else "other-chips"
            yield name, path.stem, taught(_of_chip(path, roads[path.stem]))


def _read(path: Path) -> tuple[Mosaic, Bytes, Bools]:
    mosaic = Mosaic.open(path, SceneOptions(), 1.0, screen=True)
    return mosaic, *read_normalised(mosaic, Stretch(), mosaic.extent)


def _of_scene(path: Path, marked: dict[str, Any] | None) -> Example:
    mosaic, image, seen = _read(path)
    lines = on_grid(read_shapes(path.with_suffix(".truth.geojson"), "lines"), mosaic.grid, None)
    example = Example.of_centrelines(image, distance_in(lines, mosaic.extent))
    labels, place = example.labels, path.parent.name.split("-")[0]
    if (surface := path.parent / "surface" / path.name).exists():
        with opened(str(surface)) as file:
            labels[Label.SURFACE] = _as_share(file.read(1) > 0, seen.shape)
    if place in ("mass", "vegas"):
        labels[Label.UNPAVED] = 0
    if place == "dubai":  # Asphalt is dark there, and tracks are as bright as the sand.
        grey = cv2.blur(mosaic.read(mosaic.extent, Stretch())[:3].mean(axis=0), (3, 3))
        line = (example.distance < 1.5 * STEPS_PER_PIXEL).astype(float)
        along = cv2.blur(grey * line, (21, 21)) / (cv2.blur(line, (21, 21)) + 1e-9)
        labels[Label.UNPAVED] = np.select([along > 175, along < 115], [YES, 0], UNKNOWN)
    if place == "vegas" or (marked and marked.get("complete")):
        labels[[Label.DECK, Label.MOTORWAY]] = 0
    if marked:
        _mark_decks(labels, [(_points(d["line"], 1), d["width"]) for d in marked["decks"]])
        motorways = distance_to([_points(line, 1) for line in marked["motorways"]], seen.shape)
        labels[Label.MOTORWAY][motorways < 24 * STEPS_PER_PIXEL] = UNKNOWN
        labels[Label.MOTORWAY][motorways < 13 * STEPS_PER_PIXEL] = YES
    labels[:, ~seen] = UNKNOWN
    return example


def _of_chip(path: Path, roads: list[Road]) -> Example:
    mosaic, image, seen = _read(path)
    scale = len(seen) / mosaic.sources[0].shape[0]
    lines = [_points(road["line"], scale) for road in roads]
    example = Example.of_centrelines(image, distance_to(lines, seen.shape))
    labels = example.labels
    labels[[Label.SURFACE, Label.DECK]] = 0
    apart = [distance_to([line], seen.shape) / STEPS_PER_PIXEL for line in lines]
    beyond = [away - road["width"] * scale / 2 for away, road in zip(apart, roads, strict=True)]
    for road, line, away, outside in zip(roads, lines, apart, beyond, strict=True):
        share = np.rint(YES * np.clip(0.5 - outside / 2, 0, 1)).astype(np.uint8)
        np.maximum(labels[Label.SURFACE], share, out=labels[Label.SURFACE])
        nearest = away <= np.min(apart, axis=0)
        motorway = {"motorway": YES, "ramp": UNKNOWN}.get(road["kind"], 0)
        labels[Label.MOTORWAY][nearest] = motorway
        labels[Label.UNPAVED][nearest] = 0 if road["paved"] else YES
        lower = [out for out, r in zip(beyond, roads, strict=True) if r["level"] < road["level"]]
        if lower:
            labels[Label.DECK][(outside < 2) & (np.min(lower, axis=0) < 5)] = YES
            labels[Label.UPPER] = np.minimum(labels[Label.UPPER], distance_to([line], seen.shape))
    labels[:, ~seen] = UNKNOWN
    return example


def _mark_decks(labels: Bytes, decks: list[tuple[Floats, float]]) -> None:
    for line, width in decks:
        distance = distance_to([line], labels.shape[1:])
        labels[Label.DECK][distance < (width / 2 + 2) * STEPS_PER_PIXEL] = YES
        np.minimum(labels[Label.UPPER], distance, out=labels[Label.UPPER])


def _round_decks(example: Example) -> list[tuple[slice, slice]]:
    """Squares round a scene's bridges, which random crops of the whole would seldom show."""
    decks = (example.labels[Label.DECK] == YES).view(np.uint8)
    return [
        np.s_[max(row - 170, 0) : row + 170, max(column - 170, 0) : column + 170]
        for column, row in cv2.connectedComponentsWithStats(decks)[3][1:].astype(int)
    ]


def _points(line: list[list[float]], scale: float) -> Floats:
    return np.asarray((np.array(line, float)[:, ::-1] + 0.5) * scale)


def _as_share(mask: Bools, shape: tuple[int, ...]) -> Bytes:
    share = cv2.resize(mask * np.uint8(YES), shape[::-1], interpolation=cv2.INTER_AREA)
    return np.asarray(share, np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds roads/ and chips/")
    parser.add_argument("examples", type=Path, help="the folder to write")
    parser.add_argument("--teacher", type=Path, help="the ONNX file of `best`, to learn from")
    arguments = parser.parse_args()
    teacher = arguments.teacher and ShapeModel.load(ModelOptions(model=arguments.teacher))
    for kind, name, example in examples_in(arguments.data, teacher):
        (arguments.examples / kind).mkdir(parents=True, exist_ok=True)
        example.save(arguments.examples / kind / f"{name}.npz")


if __name__ == "__main__":
    main()
