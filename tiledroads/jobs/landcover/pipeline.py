"""Land cover: the supervised pipeline on bands and heights, and then segments."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.point_clouds import is_point_cloud
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.rasters.cog import Cog
from tiledroads.jobs.classes.holdout import Learner
from tiledroads.jobs.classes.pipeline import ClassJob
from tiledroads.jobs.classes.plan import Model, Plan, Scene, open_imagery, open_labels
from tiledroads.jobs.classes.pretrained import Tokens
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.classes.sample import Sample
from tiledroads.jobs.driver import Run, dry_run, run_job
from tiledroads.jobs.landcover import first_map, laser
from tiledroads.jobs.landcover.context import InContext
from tiledroads.jobs.landcover.heights import LaserHeights, open_heights
from tiledroads.jobs.landcover.model import Landcover
from tiledroads.jobs.landcover.options import PUBLISHED, LandcoverOptions
from tiledroads.jobs.rasters import Pieces, write_raster
from tiledroads.kernels.smoothing import Smoothing
from tiledroads.options import takes

MAX_CLASSES = 255
SMOOTH = 5
MOST_PIXELS_IN_CONTEXT = 16_000_000
"""On more imagery, --method auto keeps to the published method, which is several times as fast."""
_BUILDINGS = ("building", "house", "roof")
_LASER_BYTES = 40
_ZOOMED_FROM_M = 0.35
"""The backbone sees imagery of coarser pixels at twice its size."""


@takes(LandcoverOptions)
def landcover(options: LandcoverOptions) -> ClassMap:
    """Classify each pixel by its bands and its height, from the labels in `training`.

    With no labels, it maps buildings, trees, low vegetation and ground if there are `heights`, and
    else numbered clusters.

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
        options = _with_clouds_as_heights(self.options)
        imagery, whole = open_imagery(options.source, options)
        labels = open_labels(whole, options)
        taught = whole if labels else imagery
        self.heights = heights = open_heights(taught, options)
        smooth = SMOOTH if options.smooth is None else options.smooth
        return Plan(
            title="Land cover",
            options=options,
            scene=Scene(imagery),
            training=Scene(taught),
            labels=labels,
            model_reach=0,
            smoothing=Smoothing(smooth, options.min_size),
            most_classes=MAX_CLASSES,
            overlays=heights.files if heights else (),
            more_bytes=_LASER_BYTES * isinstance(heights, LaserHeights),
        )

    def inputs(self) -> list[str]:
        clouds = self.heights.survey.clouds if isinstance(self.heights, LaserHeights) else ()
        return [*super().inputs(), *(cloud.path for cloud in clouds)]

    def recipe(self) -> object:
        blocks = self.heights.survey.blocks if isinstance(self.heights, LaserHeights) else None
        return super().recipe(), blocks

    def learn(self, run: Run) -> tuple[Model, list[Category]]:
        plan, options = self.scene, self.options
        if self.heights:
            self.heights = self.heights.settled(plan.training.imagery, options)
            scene, taught = (replace(s, more=(self.heights,)) for s in (plan.scene, plan.training))
            self.scene = plan = replace(plan, scene=scene, training=taught)
        if plan.labels:
            model, legend = super().learn(run)
        elif self.heights:
            self.method, is_laser = "rules", isinstance(self.heights, LaserHeights)
            model, legend = first_map.rules(plan.scene, options, run.engine, is_laser=is_laser)
        else:
            self.method = "clusters"
            model, legend = first_map.clusters(plan.scene, options, run.engine)
        self.buildings = _building_places(legend, options.buildings)
        return model, legend

    def methods(self, sample: Sample) -> list[tuple[str, Learner]]:
        options, asked = self.options, self.options.method
        if asked in PUBLISHED:
            return [(asked, partial(Landcover.learn, options))]
        tokens = Tokens(sample, 1 + (self.mosaic.grid.resolution > _ZOOMED_FROM_M), patches=1)
        learners: dict[str, Learner] = {
            PUBLISHED[0]: partial(Landcover.learn, options),
            "context": partial(InContext.learn, options, None),
            "backbone": partial(InContext.learn, options, tokens),
        }
        if asked != "auto":
            return [(asked, learners[asked])]
        is_small = self.scene.training.imagery.pixels <= MOST_PIXELS_IN_CONTEXT
        if not is_small:
            logging.getLogger("tiledroads").info(
                f"Using {PUBLISHED[0]}, the fastest. --method context may be more accurate."
            )
        return list(learners.items())[: 1 + is_small + tokens.is_affordable]

    def write(self, run: Run, result: ClassMap) -> ClassMap:
        if isinstance(self.heights, LaserHeights) and (path := run.file("save_heights")):
            where, bands = (self.mosaic.grid, self.mosaic.extent), laser.BANDS
            cog = Cog(*where, "float32", np.nan, len(bands), result.about, bands)
            write_raster(path, cog, partial(_paint_heights, self.heights), run.records)
        if path := run.file("segments"):
            from tiledroads.jobs.landcover.segments import write_segments

            count = write_segments(path, result, run.records, self.heights, self.buildings)
            result = replace(result, more=result.more | {"segment_count": count})
        return super().write(run, result)


def _with_clouds_as_heights(options: LandcoverOptions) -> LandcoverOptions:
    """A shell turns `--heights *.laz` into one file of heights, and the rest as sources."""
    sources = options.source if isinstance(options.source, list | tuple) else [options.source]
    if not (clouds := list(filter(is_point_cloud, sources))):
        return options
    imagery = [source for source in sources if not is_point_cloud(source)]
    if not (imagery and is_point_cloud(options.heights)):
        raise InputError(
            f"{clouds[0]} is a point cloud. Give it to --heights, and imagery as the source."
        )
    return replace(options, source=imagery, heights=[options.heights, *clouds])


def _building_places(legend: list[Category], asked: tuple[str, ...] | None) -> list[int]:
    """The places in the legend, from 1, of the classes that --buildings means."""
    words = [{c.name.casefold().removesuffix("s"), str(c.value)} for c in legend]
    wanted = {name.casefold().removesuffix("s") for name in asked or _BUILDINGS} - {"none"}
    if asked and (unknown := wanted.difference(*words)):
        raise InputError(
            f"There is no class {min(unknown)}. Give --buildings some of: "
            f"{', '.join(category.name for category in legend[:20])}."
        )
    return [place for place, names in enumerate(words, 1) if names & wanted]


def _paint_heights(heights: LaserHeights, _: object, box: Box) -> Pieces:
    for part in box.split(1024):
        planes = heights.bands(part)
        yield part, np.where(planes[-1] > 0, planes[:-1], np.nan)
