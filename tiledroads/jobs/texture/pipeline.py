"""Texture: the supervised pipeline on features of windows."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from tiledroads.errors import InputError
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.jobs.classes.holdout import Learner
from tiledroads.jobs.classes.pipeline import ClassJob
from tiledroads.jobs.classes.plan import Plan, Scene, open_imagery, open_labels
from tiledroads.jobs.classes.pretrained import Tokens
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.classes.sample import Sample
from tiledroads.jobs.driver import dry_run, run_job
from tiledroads.jobs.texture.model import BackboneModel, Texture, TextureModel
from tiledroads.jobs.texture.options import TextureOptions
from tiledroads.kernels.smoothing import ROUNDS, Smoothing
from tiledroads.kernels.windows import MAX_STRIDE
from tiledroads.options import takes

MAX_CLASSES = 64
_OTHER_SCALE = 1.25


@takes(TextureOptions)
def texture(options: TextureOptions) -> ClassMap:
    """Classify each pixel by the texture round it, from the labels in `training`.

    Returns
    -------
    ClassMap
        The class raster, with its `legend`. Its pixels stay on disk until they are asked for.

    Examples
    --------
    >>> tiledroads.texture("scene.tif", "classes.tif", training="labels.tif", method="gmrf")
    """
    return run_job(TextureJob(options))


@takes(TextureOptions)
def estimate_texture(options: TextureOptions) -> dict[str, Any]:
    """Say what `texture` would take on with the same arguments, from headers alone.

    Returns
    -------
    dict
        As from `estimate`.

    Examples
    --------
    >>> tiledroads.estimate_texture("scene.tif", training="labels.gpkg")["tiles"]
    """
    return dry_run(TextureJob(options))


class TextureJob(ClassJob[TextureOptions]):
    def open(self) -> Plan:
        return _plan(self.options.source, self.options)

    def methods(self, sample: Sample) -> list[tuple[str, Learner]]:
        asked, smooth = self.options.method, _smooth(self.options)
        texture, tokens = Texture.unfitted(self.options), Tokens(sample, zoom=1, patches=3)
        learners: dict[str, Learner] = {
            texture.method: partial(TextureModel.learn, texture, smooth),
            "backbone": partial(BackboneModel.learn, tokens, smooth),
        }
        if asked != "auto":
            return [(asked, learners[asked])]
        # A small window asks for thin things, such as streets, which tokens are too coarse for.
        suits = tokens.is_affordable and texture.window.stride == MAX_STRIDE
        return list(learners.items())[: 1 + suits]


def _smooth(options: TextureOptions) -> int:
    return 5 * options.window // 2 if options.smooth is None else options.smooth


def _plan(source: Sources, options: TextureOptions) -> Plan:
    imagery, taught = open_imagery(source, options)
    if options.training_image is not None:
        elsewhere = replace(options, aoi=None, exclude=None, crs=None)
        taught = open_imagery(options.training_image, elsewhere)[1]
        _check_alike(imagery, taught)
    features = Texture.unfitted(options)
    smooth = _smooth(options)
    return Plan(
        title="Texture classes",
        options=options,
        scene=Scene(imagery),
        training=Scene(taught),
        labels=open_labels(taught, options),
        model_reach=features.reach + ROUNDS * (smooth // 2),
        smoothing=Smoothing(smooth, options.min_size),
        most_classes=MAX_CLASSES,
    )


def _check_alike(imagery: Mosaic, taught: Mosaic) -> None:
    ours, theirs = imagery.sources[0], taught.sources[0]
    if (ours.count, ours.dtype) != (theirs.count, theirs.dtype):
        raise InputError(
            f"{theirs.path} has {theirs.count} band(s) of {theirs.dtype}, and {ours.path} "
            f"{ours.count} of {ours.dtype}. Give a --training-image of the same kind."
        )
    sizes = imagery.grid.resolution, taught.grid.resolution
    if ours.crs and theirs.crs and max(sizes) > _OTHER_SCALE * min(sizes):
        logging.getLogger("tiledroads").warning(
            f"The imagery has pixels of {sizes[0]:.3g} m and --training-image of {sizes[1]:.3g} m. "
            "Texture changes with scale, so resample one of them for a better result."
        )
