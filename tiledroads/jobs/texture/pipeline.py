"""Texture: the supervised pipeline on features of windows."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from tiledroads.engine.run import Progress
from tiledroads.errors import InputError
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.paths import PathLike
from tiledroads.jobs.classes.pipeline import Outputs, classify
from tiledroads.jobs.classes.plan import Plan, Scene, open_imagery, open_labels
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.texture.features import Texture
from tiledroads.jobs.texture.model import TextureModel
from tiledroads.jobs.texture.options import TextureOptions
from tiledroads.kernels.smoothing import ROUNDS, Smoothing

MAX_CLASSES = 64
_OTHER_SCALE = 1.25


def texture(
    source: Sources,
    output: PathLike | None = None,
    *,
    probability: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    client: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> ClassMap:
    """Classify each pixel by the texture round it, from the labels in `training=`.

    The keywords are the options of `tiledroads texture`, with underscores; `client` and
    `progress` are as for `extract`. Raises `InputError` for what cannot be used.
    """
    plan = _plan(source, TextureOptions.from_keywords(options))
    outputs = Outputs(output, probability, report, overwrite)
    outputs.check(plan)
    return classify(plan, outputs, client, progress)


def estimate_texture(source: Sources, **options: Any) -> dict[str, Any]:
    """What `texture` would take on: area, grid, tiles, bytes to read and memory."""
    return _plan(source, TextureOptions.from_keywords(options)).size()


def _plan(source: Sources, options: TextureOptions) -> Plan:
    imagery, taught = open_imagery(source, options)
    if options.training_image is not None:
        elsewhere = replace(options, aoi=None, exclude=None, crs=None)
        taught = open_imagery(options.training_image, elsewhere)[1]
        _check_alike(imagery, taught)
    features = Texture.unfitted(options)
    smooth = 5 * options.window // 2 if options.smooth is None else options.smooth
    return Plan(
        title="Texture classes",
        options=options,
        scene=Scene(imagery),
        training=Scene(taught),
        labels=open_labels(taught, options),
        learn=partial(TextureModel.learn, features, smooth),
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
