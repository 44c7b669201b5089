"""What is learnt from the sample: the stretch, the clusters, and which of them are road."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Self

import cv2
import numpy as np
import shapely

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.layers import ALIGN
from tiledroads.engine.run import Engine
from tiledroads.engine.sample import Window, fit_mask_stretch, fit_stretch, sample_windows
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.vectors.shapes import Vector, on_grid, read_shapes
from tiledroads.jobs.roads.options import ColourOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.kernels import fuzzy
from tiledroads.kernels.arrays import Floats, Ints, expit
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.shape_model import ShapeModel
from tiledroads.model_options import ModelOptions

_FIT_PIXELS = 8_000
_WEIGHT_PIXELS = 100_000
_BAND_ORDER_WINDOWS = 9
"""As many of the most textured windows are enough to tell RGB from BGR."""
_SURE_LOGIT = 1.5
_LEAST_ROAD = 0.05
"""The share of a scene taken to be road when hints say that the model has missed some."""

_SIDE = 256
_MOST_SQUARES = 48
_SPACING_PX = 4


@dataclass(frozen=True)
class Clusters:
    centres: Floats
    """(cluster, band), from dark to bright."""
    fuzziness: float
    area: Floats
    """Each cluster's share of the sample."""
    road_share: Floats
    """The share of each cluster that is road, by the hints or else by the shape model."""
    logit_shortfall: float = 0
    """By how many logits the model falls short of sure on the worst quarter of the hints."""

    @property
    def suggested(self) -> tuple[int, ...]:
        """The numbers of the clusters that together match the roads best, by F1."""
        order = np.argsort(-self.road_share, kind="stable")
        road = np.cumsum((self.area * self.road_share)[order])
        best = np.argmax(road / (np.cumsum(self.area[order]) + road[-1] + 1e-12))
        return tuple(sorted((order[: best + 1] + 1).tolist()))

    def weights_of(self, numbers: tuple[int, ...]) -> Floats:
        if max(numbers) > len(self.centres):
            raise InputError(
                f"The imagery has only {len(self.centres)} colours, so there is no cluster "
                f"{max(numbers)}. `tiledroads clusters` shows the numbers."
            )
        return np.isin(np.arange(len(self.centres)) + 1, numbers).astype(float)


@dataclass(frozen=True)
class Fit:
    stretch: Stretch
    clusters: Clusters | None = None
    is_swapped: bool = False
    """Whether the model finds more road with red and blue exchanged."""

    def to_arrays(self) -> Arrays:
        return {
            "stretch": np.array(self.stretch),
            "is_swapped": np.array(self.is_swapped),
            **(asdict(self.clusters) if self.clusters else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        stretch = Stretch(*arrays["stretch"].tolist())
        if "centres" not in arrays:
            return cls(stretch, None, bool(arrays["is_swapped"]))
        centres, area, road = (arrays[key] for key in ("centres", "area", "road_share"))
        fuzziness, logit_shortfall = float(arrays["fuzziness"]), float(arrays["logit_shortfall"])
        return cls(
            stretch,
            Clusters(centres, fuzziness, area, road, logit_shortfall),
            bool(arrays["is_swapped"]),
        )


def fits_alike(earlier: Arrays, now: Arrays) -> bool:
    """Whether an earlier fit still serves, after some of the sources were replaced."""
    stretches = earlier["stretch"], now["stretch"]
    return bool(np.abs(np.subtract(*stretches)).max() <= 0.1 * np.ptp(now["stretch"]))


def fit_scene(plan: Plan, options: ColourOptions, engine: Engine) -> Fit:
    if plan.model is None:
        return Fit(fit_stretch_of_mask(plan.mosaic, engine))
    return fit_on_sample(plan, sample_windows(plan.mosaic, engine, options.seed), options, engine)


def fit_stretch_of_mask(mosaic: Mosaic, engine: Engine) -> Stretch:
    if not (windows := sample_windows(mosaic, engine, seed=0, textured=False)):
        return Stretch()
    values = np.concatenate([window.values for window in windows], axis=1)
    if (np.ptp(values, axis=0) > 0).mean() > 0.01:
        raise InputError(
            f"{mosaic.sources[0].path} is in colour, not a road mask. "
            "Drop --evidence mask, or name the mask's band with --bands."
        )
    source, levels = mosaic.sources[0], set(np.unique(values[0][~np.isnan(values[0])])[:4])
    if levels == {0, 1, 255}:
        raise InputError(f"{source.path} holds 0, 1 and 255. If 255 is no data, give --nodata 255.")
    if levels == {0} and source.nodata is not None:
        logging.getLogger("tiledroads").warning(
            f"{source.path} holds only 0 and its no-data value, {source.nodata:g}. "
            "If that value marks the roads, give --nodata -1."
        )
    return fit_mask_stretch(mosaic, windows)


def fit_on_sample(plan: Plan, windows: list[Window], options: ColourOptions, engine: Engine) -> Fit:
    mosaic, model = plan.mosaic, plan.model
    assert model is not None
    stretch = fit_stretch(mosaic, windows)
    if model.anchor:  # The sample is too large for the best model, and its colours need none.
        model = ShapeModel.load(ModelOptions())
    # Files seldom say truly whether they are RGB or BGR, so our own model is shown both.
    models = [model, model.swapped()] if model.scaling == "local" else [model]
    if not options.uses_colour:
        windows = windows[:_BAND_ORDER_WINDOWS]
    observe = partial(_observe, mosaic, stretch, models)
    empty = np.empty((0, 3 + len(models)))
    pixels = np.vstack([empty, *engine.each(observe, [(window.box, None) for window in windows])])
    best = int(np.maximum(pixels[:, 3:], 0).sum(axis=0).argmax())
    if not options.uses_colour:
        return Fit(stretch, None, bool(best))
    columns, hinted = [0, 1, 2, 3 + best], None
    if options.hints is not None:
        places = hinted_pixels(options.hints, mosaic, options.seed)
        hinted = np.vstack([empty, *engine.each(observe, places)])[:, columns]
        if not len(hinted):
            raise InputError("None of the hints lie on the imagery. Check their CRS.")
    return Fit(stretch, _fit_clusters(pixels[:, columns], hinted, options), bool(best))


def _fit_clusters(pixels: Floats, hinted: Floats | None, options: ColourOptions) -> Clusters:
    """Fit the centres, and let the shape model do the operator's job of telling which are road."""
    if not len(pixels):
        pixels = np.zeros((1, 4))
    rng = np.random.default_rng(options.seed)
    pixels = pixels[rng.choice(len(pixels), min(len(pixels), _WEIGHT_PIXELS), replace=False)]
    colours, road = pixels[:, :3], expit(pixels[:, 3])
    centres = fuzzy.fit_centres(
        colours[:_FIT_PIXELS], options.clusters, options.fuzziness, options.seed
    )
    member = fuzzy.membership(colours, centres, options.fuzziness)
    area, road_area, logit_shortfall = member.mean(axis=1), (member * road).mean(axis=1), 0.0
    if hinted is not None:
        on_roads = fuzzy.membership(hinted[:, :3], centres, options.fuzziness).mean(axis=1)
        road_area = np.minimum(max(road.mean(), _LEAST_ROAD) * on_roads, area)
        logit_shortfall = max(_SURE_LOGIT - float(np.percentile(hinted[:, 3], 25)), 0)
    return Clusters(centres, options.fuzziness, area, road_area / (area + 1e-12), logit_shortfall)


def _observe(
    mosaic: Mosaic, stretch: Stretch, models: list[ShapeModel], place: tuple[Box, Ints | None]
) -> Floats:
    """Rows of colour and logits: for some pixels all over a box, or for the hinted ones."""
    box, hinted = place
    planes = mosaic.glance(box, stretch)
    seen = planes[3].view(bool)
    prepared = models[0].prepare(planes[:3], seen)
    logits = [model.predict(prepared, box.corner).logit for model in models]
    if hinted is None:
        rows, columns = 4 * np.array(np.nonzero(seen[::4, ::4]))
    else:
        rows, columns = hinted[seen[*hinted.T]].T
        near = np.ones((5, 5))  # Hints are a little off.
        logits = [np.asarray(cv2.dilate(plane, near), np.float32) for plane in logits]
    at_pixels = [plane[rows // 2, columns // 2] for plane in logits]
    return np.column_stack([*planes[:3, rows, columns], *at_pixels])


def hinted_pixels(hints: Vector, mosaic: Mosaic, seed: int) -> list[tuple[Box, Ints]]:
    """A sample of the hints, as windows to read and the (row, column) pixels within each."""
    shapes = on_grid(read_shapes(hints, "points", "lines"), mosaic.grid, mosaic.source_crs)
    places = []
    for square in islice(squares_along(shapes, mosaic, _SIDE, seed), _MOST_SQUARES):
        outline = shapely.box(*square)
        inside = shapely.intersection(shapes.geometries[shapes.query(outline)], outline)
        points = shapely.get_coordinates(shapely.segmentize(inside, _SPACING_PX))
        window = square.grown(2 * ALIGN)
        places.append((window, (points - window.corner).astype(np.int64)))
    return places


def squares_along(shapes: shapely.STRtree, mosaic: Mosaic, side: int, seed: int) -> Iterator[Box]:
    """The squares of the grid that have both shapes and imagery, in a seeded order."""
    near = shapes.geometries[shapes.query(shapely.box(*mosaic.extent))]
    points = shapely.get_coordinates(shapely.segmentize(near, side / 4))
    corners = np.unique(points // side @ [side, side * 1j])
    for corner in np.random.default_rng(seed).permutation(corners):
        top, left = int(corner.real), int(corner.imag)
        if mosaic.reaches(square := Box(top, left, top + side, left + side)):
            yield square
