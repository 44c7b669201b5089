"""The user's imagery and roads, cut into squares to learn from and squares to score on."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path

import numpy as np
import shapely

from tiledroads.engine.run import Engine
from tiledroads.engine.sample import fit_stretch, sample_windows
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters import areas
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.storage.paths import expand
from tiledroads.geo.vectors.shapes import Vector, on_grid, read_shapes
from tiledroads.jobs.roads.fit import squares_along
from tiledroads.jobs.roads.options import RoadOptions, TuningOptions
from tiledroads.jobs.roads.plan import Plan, plan_run
from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.radiometry import Stretch
from tiledroads.training import labels
from tiledroads.training.examples import (
    STEPS_PER_PIXEL,
    UNKNOWN,
    Example,
    distance_to,
    read_example,
)

_SQUARES_A_MINUTE, _MOST_SQUARES, _MOST_HELD_OUT = 100, 500, 32
_SURROUND = 96
_VECTOR_SUFFIXES = {".geojson", ".gpkg", ".shp", ".fgb", ".parquet", ".kml"}


@dataclass(frozen=True, eq=False)
class Site:
    """One mosaic, and its roads on its grid."""

    plan: Plan
    stretch: Stretch
    lines: shapely.STRtree


@dataclass(frozen=True, eq=False)
class Square:
    site: Site
    core: Box
    box: Box
    """The core, and what is read round it."""
    example: Example
    probability: Floats
    """Of road, by the model as it was."""
    shift: Ints

    @property
    def distance(self) -> Ints:
        return np.asarray(self.example.distance[(self.core & self.box).within(self.box)], int)

    @property
    def lines(self) -> list[shapely.Geometry]:
        near = areas.near(self.site.lines, self.core.moved(*-self.shift))
        return [shapely.transform(line, lambda points: points + self.shift) for line in near]

    def for_training(self, held_out: list["Square"]) -> Example:
        distance = distance_to(self.site.lines, self.box.moved(*-self.shift))
        distance[self.example.distance == UNKNOWN] = UNKNOWN
        for other in held_out:
            if other.site is self.site and (shared := other.core & self.box).area:
                distance[shared.within(self.box)] = UNKNOWN
        example = replace(self.example, distance=distance)
        return labels.without_suspected_roads(example, self.probability)


def open_sites(
    source: Sources, roads: Vector, options: TuningOptions, engine: Engine
) -> list[Site]:
    """One site; or one for each image, where `roads` is a folder with a file named after each."""

    def open_site(pair: tuple[Sources, Vector]) -> Site:
        plan = plan_run(pair[0], options.to(RoadOptions))
        lines = on_grid(read_shapes(pair[1], "lines"), plan.mosaic.grid, plan.mosaic.source_crs)
        is_bytes = plan.mosaic.sources[0].dtype == "uint8"
        windows = [] if is_bytes else sample_windows(plan.mosaic, engine, options.seed)
        return Site(plan, fit_stretch(plan.mosaic, windows), lines)

    folder = Path(roads).expanduser() if isinstance(roads, str | os.PathLike) else None
    if folder is None or not folder.is_dir() or folder.suffix.lower() == ".gdb":
        return [open_site((source, roads))]
    names = [source] if isinstance(source, str | os.PathLike) else source
    images = [image for name in names for image in expand(name)]
    layers = [path for path in folder.iterdir() if path.suffix.lower() in _VECTOR_SUFFIXES]
    pairs = []
    for image in np.random.default_rng(options.seed).permutation(images)[:_MOST_SQUARES].tolist():
        stem = Path(image).stem
        if len(own := [path for path in layers if path.name.startswith(stem + ".")]) != 1:
            raise InputError(
                f"{folder} has {len(own)} vector files named like {stem}.geojson. "
                "Give --roads one layer, or a folder with one file named after each image."
            )
        pairs.append((image, own[0]))
    return list(map(open_site, pairs))


def cut_squares(
    sites: list[Site], options: TuningOptions, engine: Engine
) -> tuple[list[Square], list[Square]]:
    """A sample of the squares that have roads: those to train on, and a fifth to hold out."""
    pixels = sum(site.plan.mosaic.pixels for site in sites)
    side = 512 if pixels > 8e6 else 256 if pixels > 1e6 else 128

    def cores_of(site: Site) -> Iterator[tuple[Site, Box]]:
        return zip(repeat(site), squares_along(site.lines, site.plan.mosaic, side, options.seed))

    def read(place: tuple[Site, Box]) -> Square:
        site, core = place
        assert site.plan.model is not None
        box = site.plan.mosaic.shrunk(core.grown(_SURROUND))
        example = read_example(site.plan.mosaic, site.stretch, site.lines, box)
        probability = labels.road_probability(site.plan.model, example)
        return Square(site, core, box, example, probability, np.zeros(2, int))

    in_turns = filter(None, chain.from_iterable(zip_longest(*map(cores_of, sites))))
    most = min(max(int(_SQUARES_A_MINUTE * options.minutes), 10), _MOST_SQUARES)
    squares = engine.each(read, islice(in_turns, most))
    squares = [square for square in squares if (square.distance < STEPS_PER_PIXEL).sum() > 40]
    if len(squares) < 2:
        raise InputError(
            "Too few of the roads lie on the imagery to learn from some and score on others. "
            "Check the CRS of --roads, or give a larger area."
        )
    shifts = labels.offsets([s.example for s in squares], [s.probability for s in squares])
    squares = [replace(square, shift=shift) for square, shift in zip(squares, shifts, strict=True)]
    held = min(max(len(squares) // 5, 1), _MOST_HELD_OUT)
    return squares[held:], squares[:held]
