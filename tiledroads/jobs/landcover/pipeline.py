"""Land cover: the supervised pipeline on bands and heights, and then segments."""

from dataclasses import replace
from functools import partial
from typing import Any

from tiledroads.engine.run import Progress
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.geo.storage.paths import PathLike
from tiledroads.jobs.classes.pipeline import Outputs, classify
from tiledroads.jobs.classes.plan import Plan, Scene, open_imagery, open_labels
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.landcover.heights import Heights
from tiledroads.jobs.landcover.model import Landcover
from tiledroads.jobs.landcover.options import LandcoverOptions
from tiledroads.kernels.smoothing import Smoothing

MAX_CLASSES = 255
SMOOTH = 5


def landcover(
    source: Sources,
    output: PathLike | None = None,
    *,
    probability: PathLike | None = None,
    segments: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    client: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> ClassMap:
    """Classify each pixel by its bands and its height, from the labels in `training=`.

    The keywords are the options of `tiledroads landcover`, with underscores; `client` and
    `progress` are as for `extract`. Raises `InputError` for what cannot be used.
    """
    chosen = LandcoverOptions.from_keywords(options)
    plan, heights = _plan(source, chosen)
    outputs = Outputs(output, probability, report, overwrite)
    outputs.check(plan, segments)
    if heights:
        more = (heights := heights.settled(plan.training.imagery, chosen.heights_are),)
        plan = replace(
            plan, scene=replace(plan.scene, more=more), training=replace(plan.training, more=more)
        )
    derive = None
    if segments is not None:
        from tiledroads.jobs.landcover.segments import SegmentWriter

        derive = SegmentWriter(segments, heights, chosen.workers)
        derive.check(plan.mosaic, overwrite=overwrite)
    return classify(plan, outputs, client, progress, derive)


def estimate_landcover(source: Sources, **options: Any) -> dict[str, Any]:
    """What `landcover` would take on: area, grid, tiles, bytes to read and memory."""
    return _plan(source, LandcoverOptions.from_keywords(options))[0].size()


def _plan(source: Sources, options: LandcoverOptions) -> tuple[Plan, Heights | None]:
    imagery, whole = open_imagery(source, options)
    heights = None if options.heights is None else Heights.open(whole, options)
    more = (heights,) if heights else ()
    plan = Plan(
        title="Land cover",
        options=options,
        scene=Scene(imagery, more),
        training=Scene(whole, more),
        labels=open_labels(whole, options),
        learn=partial(Landcover.learn, options),
        model_reach=0,
        smoothing=Smoothing(SMOOTH if options.smooth is None else options.smooth, options.min_size),
        most_classes=MAX_CLASSES,
        overlays=heights.files if heights else (),
    )
    return plan, heights
