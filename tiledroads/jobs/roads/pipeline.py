"""The road pipeline: plan, fit, map the tiles, stitch their graphs, write."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tiledroads.engine.run import TileWork
from tiledroads.engine.store import Arrays
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.cog import Cog
from tiledroads.geo.rasters.views import resampled
from tiledroads.geo.storage.outputs import suffix_of
from tiledroads.jobs.commands import is_result_kept
from tiledroads.jobs.driver import Job, Run, dry_run, run_job
from tiledroads.jobs.provenance import about
from tiledroads.jobs.rasters import Pieces, write_raster
from tiledroads.jobs.records import pictures_in
from tiledroads.jobs.roads.fit import Fit, fit_scene, fits_alike
from tiledroads.jobs.roads.join import KINDS, join_tiles
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.roads.options import ExtractOptions
from tiledroads.jobs.roads.plan import plan_run, recipe
from tiledroads.jobs.roads.speeds import SpeedTable
from tiledroads.jobs.roads.tiles.stages import (
    MASK_NO_DATA,
    RoadTiles,
    Stages,
    halo_of,
)
from tiledroads.options import takes

_PICTURES = {"mask": "mask", "membership": "membership", "report": "overview"}
"""What the tiles must keep for an output."""
_MEMBERSHIP = np.append(np.nan, np.linspace(0, 1, 256)[1:].round(3)).astype(np.float32)
"""For each level of evidence."""


@takes(ExtractOptions)
def extract(options: ExtractOptions) -> RoadNetwork:
    """Extract one routable road network from a raster, or from several as a mosaic.

    Returns
    -------
    RoadNetwork
        With `edges` and `nodes` as GeoDataFrames, `to_networkx()` and `to_file()`.

    Raises
    ------
    InputError
        If a source or an option cannot be used. Nothing is written then.

    Examples
    --------
    >>> roads = tiledroads.extract("scene.tif", "roads.gpkg", max_gap=20)
    >>> roads.edges.length_m.sum()
    """
    return run_job(RoadJob(options))


@takes(ExtractOptions)
def estimate(options: ExtractOptions) -> dict[str, Any]:
    """Say what `extract` would take on with the same arguments, from headers alone.

    Returns
    -------
    dict
        The area in km2, the grid, the tiles, the bytes to read, and the memory in bytes.

    Examples
    --------
    >>> tiledroads.estimate("scene.tif")["area_km2"]
    """
    return dry_run(RoadJob(options))


class RoadJob(Job[ExtractOptions, RoadNetwork]):
    tile_bytes = 45

    def plan(self) -> None:
        options = self.options
        SpeedTable.load(options.speeds)  # A bad one is refused now, not at the end.
        self.scene = plan_run(options.source, options)
        self.mosaic, self.regions = self.scene.mosaic, self.scene.regions
        self.halo = halo_of(self.scene, options)
        self.zones = None
        if options.zones is not None:
            from tiledroads.jobs.zones import Zones

            self.zones = Zones.read(options.zones, self.mosaic)

    def inputs(self) -> list[str]:
        return self.mosaic.paths + (self.scene.heights.paths if self.scene.heights else [])

    def recipe(self) -> object:
        return recipe(self.scene, self.options)

    def fit(self, run: Run) -> TileWork:
        arrays = run.checkpoints.fitted(
            lambda: fit_scene(self.scene, self.options, run.engine).to_arrays(), fits_alike
        )
        self.stages = Stages.of(self.scene, Fit.from_arrays(arrays), self.options)
        if self.options.work_dir and self.stages.widths_from != "mask":
            self.stages = replace(self.stages, cache=run.checkpoints.cache())
        return RoadTiles(self.stages, self.tile_settings())

    def tile_settings(self) -> tuple[str, ...]:
        asked = self.options.with_role("output")
        return tuple(picture for output, picture in _PICTURES.items() if output in asked)

    def join(self, run: Run) -> RoadNetwork:
        asked = self.options.with_role("output")
        files = {"edges": asked.get("output"), "active_nodes": asked.get("active_nodes")}
        suffixes = {layer: suffix_of(name) for layer, name in files.items() if name}
        wanted = set(KINDS if is_result_kept() else ["edges", *suffixes])
        if suffixes.get("edges") == ".gpkg" or self.zones:
            wanted |= {"nodes", "coverage", "surface"}
        if suffixes.get("edges") == ".graphml" or self.options.report:
            wanted.add("nodes")
        as_parquet = [layer for layer, suffix in suffixes.items() if suffix == ".parquet"]
        layers, totals = join_tiles(
            run.records, self.mosaic, self.options, wanted, as_parquet=as_parquet, zones=self.zones
        )
        made = about(self.mosaic, self.options)
        dates = {"dates": made["dates"]} if made["dates"] else {}
        return RoadNetwork(layers, {**totals, **dates}, made)

    def write(self, run: Run, result: RoadNetwork) -> RoadNetwork:
        if path := run.file("output"):
            result.write(path)
        if path := run.file("active_nodes"):
            result.write(path, "active_nodes")
        own = self.mosaic.grid
        resolution = self.options.resolution or own.resolution
        scale = own.resolution / resolution
        width, _, west, _, height, north = own.transform[:6]
        transform = type(own.transform)(width / scale, 0, west, 0, height / scale, north)
        grid, extent = Grid(own.crs, transform, resolution), _scaled(self.mosaic.extent, scale)
        for kind, dtype, nodata in (
            ("mask", "uint8", MASK_NO_DATA),
            ("membership", "float32", np.nan),
        ):
            if path := run.file(kind):
                cog = Cog(grid, extent, dtype, nodata, about=result.about)
                write_raster(path, cog, partial(_paint, kind, own, grid), run.records, scale)
        return result

    def report(self, run: Run, result: RoadNetwork) -> bytes:
        from tiledroads.jobs.roads.reporting import report_page

        return report_page(result, run.records, self.stages, run.engine, run.timings)


def _paint(kind: str, own: Grid, grid: Grid, records: Iterable[Arrays], box: Box) -> Pieces:
    """The mask or the membership in a box of `grid`, from the tiles' pictures on their `own`."""
    scale = own.resolution / grid.resolution
    for tile, values in pictures_in(records, kind, _scaled(box, 1 / scale).grown(scale != 1)):
        if not (part := _scaled(tile, scale) & box).area:
            continue
        if scale == 1:
            values = values[:, *part.within(tile)]
        else:
            values = resampled(values[0], (own, tile), (grid, part))[None]
        yield part, _MEMBERSHIP[values] if kind == "membership" else values


def _scaled(box: Box, scale: float) -> Box:
    return Box(*(math.ceil(side * scale - 0.5) for side in box))
