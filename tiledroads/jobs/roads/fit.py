"""What is learnt from the sample: the stretch, the clusters, and which of them are road."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Self

import cv2
import numpy as np
from scipy.special import expit

from tiledroads.engine.checkpoints import Arrays
from tiledroads.engine.run import Engine
from tiledroads.engine.sample import Window, sample_windows
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.mosaic import Mosaic
from tiledroads.jobs.roads.hints import hinted_pixels
from tiledroads.jobs.roads.options import ClusterOptions, RoadOptions
from tiledroads.jobs.roads.plan import Plan
from tiledroads.kernels import collar, fuzzy
from tiledroads.kernels.arrays import Floats, Ints
from tiledroads.kernels.radiometry import Stretch, image_stretch, mask_stretch
from tiledroads.kernels.shape_model import ShapeModel

_FIT_PIXELS = 8_000
_WEIGHT_PIXELS = 100_000
_SURE_LOGIT = 1.5
_LEAST_ROAD = 0.05
"""The share of a scene taken to be road when hints say that the model has missed some."""


@dataclass(frozen=True)
class Clusters:
    centres: Floats
    """(cluster, band), from dark to bright."""
    fuzziness: float
    area: Floats
    """Each cluster's share of the sample."""
    road_share: Floats
    """The share of each cluster that is road, by the hints or else by the shape model."""
    doubt: float = 0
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

    def to_arrays(self) -> Arrays:
        return {
            "stretch": np.array(self.stretch),
            **(asdict(self.clusters) if self.clusters else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        stretch = Stretch(*arrays["stretch"].tolist())
        if "centres" not in arrays:
            return cls(stretch)
        centres, area, road = (arrays[key] for key in ("centres", "area", "road_share"))
        fuzziness, doubt = float(arrays["fuzziness"]), float(arrays["doubt"])
        return cls(stretch, Clusters(centres, fuzziness, area, road, doubt))


def fit_scene(plan: Plan, options: RoadOptions, engine: Engine) -> Fit:
    mosaic, model = plan.mosaic, plan.model
    if model is None:
        return Fit(fit_stretch_of_mask(mosaic, engine))
    windows = sample_windows(mosaic, engine, options.seed)
    stretch = fit_stretch(mosaic, windows)
    if options.evidence == "model":
        return Fit(stretch)
    return Fit(stretch, fit_clusters(mosaic, windows, stretch, model, options, engine))


def fit_stretch(mosaic: Mosaic, windows: list[Window]) -> Stretch:
    if not windows or mosaic.sources[0].dtype == "uint8":
        return Stretch()
    values = np.concatenate([window.values for window in windows], axis=1)
    return image_stretch(values, np.concatenate([window.texture for window in windows]))


def fit_stretch_of_mask(mosaic: Mosaic, engine: Engine) -> Stretch:
    if not (windows := sample_windows(mosaic, engine, seed=0, textured=False)):
        return Stretch()
    values = np.concatenate([window.values for window in windows], axis=1)
    if (np.ptp(values, axis=0) > 0).mean() > 0.01:
        raise InputError(
            f"{mosaic.sources[0].path} is in colour, not a road mask. "
            "Drop --evidence mask, or name the mask's band with --bands."
        )
    return mask_stretch(values)


def fit_clusters(
    mosaic: Mosaic,
    windows: list[Window],
    stretch: Stretch,
    model: ShapeModel,
    options: ClusterOptions,
    engine: Engine,
) -> Clusters:
    """Fit the centres, and let the shape model do the operator's job of telling which are road."""
    observe = partial(_observe, mosaic, stretch, model)
    pixels = np.vstack([np.empty((0, 4)), *engine.each(observe, [(w.box, None) for w in windows])])
    if not len(pixels):
        pixels = np.zeros((1, 4))
    rng = np.random.default_rng(options.seed)
    pixels = pixels[rng.choice(len(pixels), min(len(pixels), _WEIGHT_PIXELS), replace=False)]
    colours, road = pixels[:, :3], expit(pixels[:, 3])
    centres = fuzzy.fit_centres(
        colours[:_FIT_PIXELS], options.clusters, options.fuzziness, options.seed
    )
    member = fuzzy.membership(colours, centres, options.fuzziness)
    area, road_area, doubt = member.mean(axis=1), (member * road).mean(axis=1), 0.0

    if options.hints is not None:
        places = hinted_pixels(options.hints, mosaic, options.seed)
        hinted = np.vstack([np.empty((0, 4)), *engine.each(observe, places)])
        if not len(hinted):
            raise InputError("None of the hints lie on the imagery. Check their CRS.")
        on_roads = fuzzy.membership(hinted[:, :3], centres, options.fuzziness).mean(axis=1)
        road_area = np.minimum(max(road.mean(), _LEAST_ROAD) * on_roads, area)
        doubt = max(_SURE_LOGIT - float(np.percentile(hinted[:, 3], 25)), 0)
    return Clusters(centres, options.fuzziness, area, road_area / (area + 1e-12), doubt)


def _observe(
    mosaic: Mosaic, stretch: Stretch, model: ShapeModel, place: tuple[Box, Ints | None]
) -> Floats:
    """Rows of colour and logit: for some pixels all over a box, or for the hinted ones."""
    box, hinted = place
    planes = mosaic.read(box, stretch)
    seen = collar.without_collar(planes[:3], planes[3].view(bool))
    logits = model.logits(model.prepare(planes[:3], seen), box.corner)
    if hinted is None:
        rows, columns = 4 * np.array(np.nonzero(seen[::4, ::4]))
    else:
        rows, columns = hinted[seen[*hinted.T]].T
        logits = np.asarray(cv2.dilate(logits, np.ones((5, 5))), np.float32)  # Hints are a bit off.
    return np.column_stack([*planes[:3, rows, columns], logits[rows // 2, columns // 2]])
