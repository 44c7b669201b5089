"""The supervised pipeline: sample the labels, learn, map the tiles, write, assess."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.assess.classes import ClassScore
from tiledroads.engine.run import TileWork
from tiledroads.engine.store import Arrays, scratch_folder
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.classes import Category
from tiledroads.geo.rasters.cog import Cog
from tiledroads.geo.storage.paths import is_url
from tiledroads.jobs.classes.holdout import Learner, best_method, held_out_score
from tiledroads.jobs.classes.options import ClassOptions
from tiledroads.jobs.classes.plan import Model, Plan
from tiledroads.jobs.classes.result import ClassMap
from tiledroads.jobs.classes.sample import Sample, draw_sample
from tiledroads.jobs.classes.tiles import Mapper, places_in
from tiledroads.jobs.driver import Job, Run
from tiledroads.jobs.provenance import about
from tiledroads.jobs.rasters import Pieces, write_raster
from tiledroads.jobs.records import pictures_in

if TYPE_CHECKING:
    from tiledroads.geo.vectors.layers import VectorLayer
    from tiledroads.jobs.zones import Zones

_ZONE_BLOCK = 512

Chosen = TypeVar("Chosen", bound=ClassOptions)


class ClassJob(Job[Chosen, ClassMap]):
    """What `landcover` and `texture` share. Each adds its plan, and how it learns a model."""

    tile_bytes = 250

    @abstractmethod
    def open(self) -> Plan:
        """Open the imagery and the labels, and settle the method's reach."""

    @abstractmethod
    def methods(self, sample: Sample) -> list[tuple[str, Learner]]:
        """The method that was asked for, or those to choose among, from fast to slow."""

    def plan(self) -> None:
        self.scene = scene = self.open()
        self.mosaic, self.regions, self.halo = scene.mosaic, scene.regions(), scene.halo
        self.region_bytes = scene.pixel_bytes
        self.zones: Zones | None = None
        if self.options.zones is not None:
            from tiledroads.jobs import zones  # GeoPandas is slow to import.

            self.zones = zones.Zones.read(self.options.zones, self.mosaic)
        self.method = ""
        self.scores: dict[str, ClassScore] = {}

    def inputs(self) -> list[str]:
        return [path for mosaic in self.scene.files for path in mosaic.paths]

    def recipe(self) -> object:
        return self.method, self.scene.recipe(self.halo)

    def fit(self, run: Run) -> TileWork:
        self.scene = self.scene.levelled(run.engine)
        self.mosaic = self.scene.mosaic
        model, self.legend = self.learn(run)
        plan, keeps_probabilities = self.scene, self.tile_settings()
        mapper = Mapper(plan.scene, model, plan.smoothing, keeps_probabilities)
        self.regions, self.halo = plan.regions(len(self.legend)), mapper.halo
        self.record_weight = 1 + 2 * len(self.legend) * keeps_probabilities
        return mapper

    def learn(self, run: Run) -> tuple[Model, list[Category]]:
        """Sample the labels, choose the method and fit it. Gives the model and its classes."""
        assert self.scene.labels is not None
        sample = draw_sample(self.scene, self.scene.labels, run.engine)
        if len(methods := self.methods(sample)) > 1:
            self.method, learn, self.scores = best_method(sample, methods)
        else:
            ((self.method, learn),) = methods
        model = learn(sample.where(sample.is_trusted))
        if self.options.report and not self.scores and (score := held_out_score(sample, learn)):
            self.scores = {self.method: score}
        return model, sample.legend

    def tile_settings(self) -> bool:
        return self.options.probability is not None

    def join(self, run: Run) -> ClassMap:
        """The tiles are joined by writing them into the rasters."""
        result = _write(self.scene, self.legend, run)
        more: dict[str, Any] = {"method": self.method}
        if len(self.scores) > 1:
            more["tried"] = {name: score.overall_accuracy for name, score in self.scores.items()}
        if self.zones is not None:
            result = replace(result, zone_layer=_areas_by_zone(self.zones, result))
            more["zone_count"] = len(self.zones)
        return replace(result, held_out=self.scores.get(self.method), more=more)

    def write(self, run: Run, result: ClassMap) -> ClassMap:
        """The result reads the staged raster until that is published, and then the output."""
        self.staged = result
        if result.zone_layer and (path := run.file("zone_table")):
            _write_zones(path, result.zone_layer, result.about)
        if (output := self.options.output) is None:
            return result
        return replace(
            result, path=output if is_url(output) else Path(output).expanduser().resolve()
        )

    def report(self, run: Run, result: ClassMap) -> bytes:
        from tiledroads.jobs.classes.reporting import report_page

        return report_page(self.scene, self.staged, run.records, run.engine, run.timings)


def _write(plan: Plan, legend: list[Category], run: Run) -> ClassMap:
    records = run.records
    mosaic, made, count = plan.mosaic, about(plan.mosaic, plan.options), len(legend)
    values = _no_data_table(plan.labels.nodata if plan.labels else 0, legend[-1].value)
    nodata = values[0].item()
    values[1 : count + 1] = [category.value for category in legend]
    folder = None
    if (path := run.file("output")) is None:
        path = Path((folder := scratch_folder()).name, "classes.tif")
    cog = Cog(mosaic.grid, mosaic.extent, values.dtype.name, nodata, about=made, legend=legend)
    write_raster(path, cog, partial(_paint_classes, values), records)
    if chances := run.file("probability"):
        names = [category.name for category in legend]
        cog = Cog(mosaic.grid, mosaic.extent, "float32", np.nan, count, made, names)
        write_raster(chances, cog, _paint_probabilities, records)
    pixels = records.total("pixels")[1 : count + 1]
    return ClassMap(path, mosaic, legend, pixels.tolist(), made, nodata, scratch=folder)


def _paint_classes(values: NDArray[Any], records: Iterable[Arrays], box: Box) -> Pieces:
    """`values` has the raster's value for each place in the legend."""
    return [(box, cv2.LUT(places_in(records, box), values)[None])]


def _paint_probabilities(records: Iterable[Arrays], box: Box) -> Pieces:
    for tile, planes in pictures_in(records, "probabilities", box):
        planes = planes[:, *(tile & box).within(tile)]
        total = planes.sum(axis=0, dtype=np.float32)
        total[total == 0] = np.nan
        yield tile & box, np.rint(planes * (1024 / total)) / 1024  # Fewer bits pack better.


def _no_data_table(nodata: float | None, highest: int) -> NDArray[Any]:
    """256 no-data values, in the smallest type that holds the highest class too."""
    if nodata is None:
        nodata = 255 if highest < 255 else 65_535
    for kind in np.uint8, np.uint16, np.int16, np.int32:
        limits = np.iinfo(kind)
        if nodata % 1 == 0 and limits.min <= nodata and max(nodata, highest) <= limits.max:
            return np.full(256, nodata, kind)
    return np.full(256, nodata, np.float64 if abs(nodata) > 3.5e38 else np.float32)


def _areas_by_zone(zones: "Zones", result: ClassMap) -> "VectorLayer":
    """A column for each class, such as `low_vegetation_m2`."""
    areas = np.zeros((len(zones), len(result.legend) + 1))
    for box in result.mosaic.cover(_ZONE_BLOCK, _ZONE_BLOCK):
        if zones.reaches(box):
            areas += zones.pixel_areas(box, result.places(box), areas.shape[1])
    columns = {}
    for category, column in zip(result.legend, areas.T[1:], strict=True):
        word = re.sub(r"\W+", "_", category.name.lower()).strip("_")
        if not word[:1].isalpha() or word in ("area", "observed") or f"{word}_m2" in columns:
            word = f"class_{category.value}"
        columns[f"{word}_m2"] = column.round(2)
    return zones.layer(areas[:, 1:].sum(axis=1), columns)


def _write_zones(path: Path, layer: "VectorLayer", made: dict[str, Any]) -> None:
    from tiledroads.geo.vectors.layers import VectorLayer, write_layers

    if path.suffix == ".csv":  # An outline would overflow a spreadsheet's cell.
        tables = [table.drop_columns("geometry") for table in layer.batches()]
        layer = VectorLayer(None, None, tables.__iter__)
    write_layers(path, {"zones": layer}, made)
