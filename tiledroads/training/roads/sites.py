"""The user's imagery, cut into labelled squares to learn from and squares to score on.

The labels are the user's road layer or, if there is none, what the `best` model sees.
"""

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
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.paths import expand
from tiledroads.geo.vectors.shapes import Vector, on_grid, read_shapes
from tiledroads.jobs.roads.fit import squares_along
from tiledroads.jobs.roads.options import RoadOptions, TuningOptions
from tiledroads.jobs.roads.plan import Plan, plan_run
from tiledroads.kernels.arrays import Bools, Bytes, Ints
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.shape_model import Prediction, ShapeModel
from tiledroads.training.roads import labelling
from tiledroads.training.roads.examples import STEPS_PER_PIXEL, UNKNOWN, Example
from tiledroads.training.roads.reading import distance_in, read_normalised

_SQUARES_A_MINUTE = {"fast": 100, "best": 16}
"""That are read, by the model that must look at them."""
_MOST_SQUARES, _MOST_HELD_OUT = 500, 32
_SURROUND = 96
_VECTOR_SUFFIXES = {".geojson", ".gpkg", ".shp", ".fgb", ".parquet", ".kml"}


@dataclass(frozen=True, eq=False)
class Site:
    """One mosaic, and what the user says of it, on its grid."""

    plan: Plan
    stretch: Stretch
    lines: shapely.STRtree | None
    no_road: shapely.STRtree | None


@dataclass(frozen=True, eq=False)
class Square:
    site: Site
    core: Box
    box: Box
    """The core, and what is read round it."""
    image: Bytes
    seen: Bools
    prediction: Prediction
    """By the model as it was, or by the teacher."""
    shift: Ints
    """The (row, column) pixels that lay the user's lines on the imagery."""

    @property
    def core_pixels(self) -> int:
        return int(self.seen[(self.core & self.box).within(self.box)].sum())

    @property
    def lines(self) -> list[shapely.Geometry]:
        """The user's lines in the core, moved onto the imagery."""
        assert self.site.lines is not None
        near = areas.near(self.site.lines, self.core.moved(*-self.shift))
        return [shapely.transform(line, lambda points: points + self.shift) for line in near]

    @property
    def distance(self) -> Bytes:
        """To the nearest road, as a label."""
        if self.site.lines is None:
            return labelling.from_teacher(self.prediction, self.box.shape)
        return distance_in(self.site.lines, self.box.moved(*-self.shift))

    def for_training(self, held_out: list["Square"], *, is_complete: bool) -> Example:
        """`is_complete` says that what the user's layer lacks is no road."""
        distance = self.distance
        if self.site.lines is not None and not is_complete:
            distance = labelling.without_suspected_roads(distance, self.prediction)
        if self.site.no_road is not None:
            distance = labelling.with_no_road(distance, areas.inside(self.site.no_road, self.box))
        distance[~self.seen] = UNKNOWN
        for other in held_out:
            if other.site is self.site and (shared := other.core & self.box).area:
                distance[shared.within(self.box)] = UNKNOWN
        example = Example.of_centrelines(self.image, distance)
        if self.site.lines is None and self.site.no_road is None:
            return labelling.with_teacher(example, self.prediction)
        return labelling.with_details(example, self.prediction)


def open_sites(
    source: Sources, roads: Vector | None, options: TuningOptions, engine: Engine
) -> list[Site]:
    """One site; or one for each image, where `roads` is a folder with a file named after each."""
    no_road = None if options.no_road is None else read_shapes(options.no_road, "polygons")

    def open_site(imagery: Sources, layer: Vector | None) -> Site:
        plan = plan_run(imagery, options.to(RoadOptions))
        lines = None if layer is None else read_shapes(layer, "lines")
        placed = (
            None if shapes is None else on_grid(shapes, plan.mosaic.grid, plan.mosaic.source_crs)
            for shapes in (lines, no_road)
        )
        windows = sample_windows(plan.mosaic, engine, options.seed)
        return Site(plan, fit_stretch(plan.mosaic, windows), *placed)

    folder = Path(roads).expanduser() if isinstance(roads, str | os.PathLike) else None
    if folder is None or not folder.is_dir() or folder.suffix.lower() == ".gdb":
        sites = [open_site(source, roads)]
        sites = _apart(sites[0], options.seed) if roads is None else sites
    else:
        sites = [open_site(*pair) for pair in _paired(source, folder, options.seed)]
    if no_road is not None and not any(map(_no_road_squares, sites)):
        raise InputError("None of the --no-road polygons lie on the imagery. Check their CRS.")
    return sites


def _paired(source: Sources, folder: Path, seed: int) -> Iterator[tuple[str, Path]]:
    names = [source] if isinstance(source, str | os.PathLike) else source
    images = [image for name in names for image in expand(name)]
    layers = [path for path in folder.iterdir() if path.suffix.lower() in _VECTOR_SUFFIXES]
    for image in np.random.default_rng(seed).permutation(images)[:_MOST_SQUARES].tolist():
        stem = Path(image).stem
        if len(own := [path for path in layers if path.name.startswith(stem + ".")]) != 1:
            raise InputError(
                f"{folder} has {len(own)} vector files named like {stem}.geojson. "
                "Give --roads one layer, or a folder with one file named after each image."
            )
        yield image, own[0]


def _anywhere(mosaic: Mosaic, side: int, seed: int) -> list[Box]:
    """Squares of a mosaic, in a seeded order. Of a large one, those of some of its districts."""
    rng = np.random.default_rng(seed)
    districts = mosaic.cover(8 * side, 1)
    chosen = [districts[index] for index in rng.permutation(len(districts))[:_MOST_SQUARES]]
    squares = [square for district in chosen for square in district.split(side)]
    shuffled = (squares[index] for index in rng.permutation(len(squares)))
    return list(islice(filter(mosaic.reaches, shuffled), _MOST_SQUARES))


def _apart(site: Site, seed: int) -> list[Site]:
    """A site for each source, if sources cover one another: a teacher can label them all."""
    mosaic = site.plan.mosaic
    if sum(box.area for box in mosaic.footprints) < 1.5 * mosaic.extent.area:
        return [site]
    chosen = np.random.default_rng(seed).permutation(len(mosaic.sources))[:_MOST_SQUARES]
    alone = (
        replace(mosaic, sources=(mosaic.sources[at],), footprints=(mosaic.footprints[at],))
        for at in chosen
    )
    return [replace(site, plan=replace(site.plan, mosaic=one)) for one in alone]


def _no_road_squares(site: Site, side: int = 512, seed: int = 0) -> list[Box]:
    if site.no_road is None:
        return []
    inside = shapely.STRtree(areas.near(site.no_road, site.plan.mosaic.extent))
    return list(islice(squares_along(inside, site.plan.mosaic, side, seed), _MOST_SQUARES // 4))


def cut_squares(
    sites: list[Site], labeller: ShapeModel, options: TuningOptions, engine: Engine
) -> tuple[list[Square], list[Square]]:
    """A seeded sample of squares, seen by `labeller`: to train on, and a fifth to hold out."""
    pixels = sum(site.plan.mosaic.pixels for site in sites)
    side = 512 if pixels > 8e6 else 256 if pixels > 1e6 else 128
    has_layer = sites[0].lines is not None

    def cores_of(site: Site) -> Iterator[tuple[Site, Box]]:
        mosaic, seed = site.plan.mosaic, options.seed
        if site.lines is None or options.complete:
            return zip(repeat(site), _anywhere(mosaic, side, seed))
        return zip(repeat(site), squares_along(site.lines, mosaic, side, seed))

    def read(place: tuple[Site, Box]) -> Square:
        site, core = place
        box = site.plan.mosaic.shrunk(core.grown(_SURROUND))
        image, seen = read_normalised(site.plan.mosaic, site.stretch, box)
        prediction = labelling.predicted(labeller, image)
        return Square(site, core, box, image, seen, prediction, np.zeros(2, int))

    in_turns = filter(None, chain.from_iterable(zip_longest(*map(cores_of, sites))))
    most = _SQUARES_A_MINUTE["best" if labeller.anchor else "fast"] * options.planned_minutes
    sampled = list(islice(in_turns, min(max(int(most * 512 / side), 10), _MOST_SQUARES)))
    squares = [square for square in engine.each(read, sampled) if square.core_pixels]
    with_roads = [square for square in squares if (square.distance < STEPS_PER_PIXEL).sum() > 40]
    if len(with_roads) < 2:
        remedy = "Check the CRS of --roads, or give" if has_layer else "Give --roads, or"
        raise InputError(
            "Too few of the roads lie on the imagery to learn from some and score on others. "
            f"{remedy} a larger area."
        )
    held_out = with_roads[: min(max(len(with_roads) // 5, 1), _MOST_HELD_OUT)]
    squares = held_out + [square for square in squares if square not in held_out]
    more = [(site, core) for site in sites for core in _no_road_squares(site, side, options.seed)]
    squares += engine.each(read, [place for place in more if place not in sampled][: len(squares)])
    if has_layer:
        shifts = labelling.offsets([(square.distance, square.prediction) for square in squares])
        squares = [replace(s, shift=shift) for s, shift in zip(squares, shifts, strict=True)]
    return squares[len(held_out) :], squares[: len(held_out)]
