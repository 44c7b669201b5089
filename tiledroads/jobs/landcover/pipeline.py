"""Land cover: the supervised pipeline on bands and heights, and then segments."""

from dataclasses import replace
from typing import Any

from tiledroads.engine.run import TileWork
from tiledroads.geo.rasters.inputs import Sources
from tiledroads.jobs.classes.pipeline import ClassJob
from tiledroads.jobs.classes.plan import Model, Plan, Scene, open_imagery, open_labels
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.classes.sample import Sample
from tiledroads.jobs.driver import Run, dry_run, run_job
from tiledroads.jobs.landcover.heights import Heights
from tiledroads.jobs.landcover.model import Landcover
from tiledroads.jobs.landcover.options import LandcoverOptions
from tiledroads.kernels.smoothing import Smoothing
from tiledroads.options import takes

MAX_CLASSES = 255
SMOOTH = 5


@takes(LandcoverOptions)
def landcover(options: LandcoverOptions) -> ClassMap:
    """Classify each pixel by its bands and its height, from the labels in `training`.

    Returns
    -------
    ClassMap
        The class raster, with its `legend`. Its pixels stay on disk until they are asked for.

    Examples
    --------
    >>> tiledroads.landcover("scene.tif", "classes.tif", training="labels.gpkg", heights="dsm.tif")
    """
    return run_job(LandcoverJob(options))


@takes(LandcoverOptions)
def estimate_landcover(options: LandcoverOptions) -> dict[str, Any]:
    """Say what `landcover` would take on with the same arguments, from headers alone.

    Returns
    -------
    dict
        As from `estimate`.

    Examples
    --------
    >>> tiledroads.estimate_landcover("scene.tif", training="labels.gpkg")["tiles"]
    """
    return dry_run(LandcoverJob(options))


class LandcoverJob(ClassJob[LandcoverOptions]):
    def open(self) -> Plan:
        plan, self.heights = _plan(self.options.source, self.options)
        return plan

    def fit(self, run: Run) -> TileWork:
        if self.heights:
            plan = self.scene
            self.heights = self.heights.settled(plan.training.imagery, self.options.heights_are)
            scene, training = (
                replace(s, more=(self.heights,)) for s in (plan.scene, plan.training)
            )
            self.scene = replace(plan, scene=scene, training=training)
        return super().fit(run)

    def learn(self, sample: Sample) -> Model:
        return Landcover.learn(self.options, sample)

    def write(self, run: Run, result: ClassMap) -> ClassMap:
        if self.options.segments is not None:
            from tiledroads.jobs.landcover.segments import SegmentWriter

            writer = SegmentWriter(self.options.segments, self.heights, self.options.workers)
            result = replace(result, more=writer(result, run.staging))
        return super().write(run, result)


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
        model_reach=0,
        smoothing=Smoothing(SMOOTH if options.smooth is None else options.smooth, options.min_size),
        most_classes=MAX_CLASSES,
        overlays=heights.files if heights else (),
    )
    return plan, heights
