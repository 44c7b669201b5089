"""What is learnt from the sample: the stretch, the clusters, and which of them are road."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from tiledroads.engine.run import Engine
from tiledroads.engine.sample import Window
from tiledroads.errors import InputError
from tiledroads.geo.mosaic import Mosaic
from tiledroads.jobs.roads.options import ClusterOptions
from tiledroads.kernels import collar, contrast, fuzzy
from tiledroads.kernels.arrays import Floats
from tiledroads.kernels.radiometry import Stretch, image_stretch, mask_stretch
from tiledroads.kernels.shape_model import ShapeModel

COARSEST_M = 4.0
_FIT_PIXELS = 8_000
_WEIGHT_PIXELS = 100_000


@dataclass(frozen=True)
class Clusters:
    centres: Floats
    """(cluster, band), from dark to bright."""
    fuzziness: float
    area: Floats
    """Each cluster's share of the sample."""
    road_share: Floats
    """The share of each cluster that the shape model takes for road."""

    @property
    def suggested(self) -> tuple[int, ...]:
        """The numbers of the clusters that together match the shape model's roads best, by F1."""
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


def fit_stretch(mosaic: Mosaic, windows: list[Window], *, is_mask: bool = False) -> Stretch:
    if not windows:
        return Stretch()
    values = np.concatenate([window.values for window in windows], axis=1)
    if not is_mask:
        return Stretch() if mosaic.sources[0].dtype == "uint8" else image_stretch(values)
    if (values != values[0]).any(axis=0).mean() > 0.01:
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

    def observe(window: Window) -> Floats:
        planes = mosaic.read(window.box, stretch)
        image, valid = planes[:3], planes[3].view(bool)
        seen = collar.without_collar(image, valid)
        road = expit(model.logits(contrast.normalise(image, seen)))
        return np.vstack([image[:, ::2, ::2], road[None]])[:, seen[::2, ::2]].T

    pixels = np.concatenate([np.empty((0, 4)), *engine.each(observe, windows)])
    if not len(pixels):
        pixels = np.zeros((1, 4))
    rng = np.random.default_rng(options.seed)
    pixels = pixels[rng.choice(len(pixels), min(len(pixels), _WEIGHT_PIXELS), replace=False)]
    colours, road = pixels[:, :3], pixels[:, 3]
    centres = fuzzy.fit_centres(
        colours[:_FIT_PIXELS], options.clusters, options.fuzziness, options.seed
    )
    member = fuzzy.membership(colours, centres, options.fuzziness)
    road_share = (member * road).sum(axis=1) / (member.sum(axis=1) + 1e-12)
    return Clusters(centres, options.fuzziness, member.mean(axis=1), road_share)
