"""Frames: pictures of one place at different times, whose vehicles are counted apart.

The frames are laid side by side on a contact sheet, which is searched as one mosaic. So a flight
is tiled, spread over workers and resumed like any other imagery. Each frame then puts its own
vehicles back on the ground.
"""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from tiledroads.engine.layers import ALIGN
from tiledroads.errors import InputError
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid, pixel_size
from tiledroads.geo.rasters.inputs import describe_all
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.rasters.sheets import contact_sheet, on_grid, outline_of
from tiledroads.geo.rasters.sources import Source
from tiledroads.geo.storage.paths import is_url, listing, short_name
from tiledroads.jobs.vehicles.options import VehicleOptions
from tiledroads.kernels.arrays import Floats

COARSEST_M = 0.35
"""Imagery sold as 30 cm is often a little coarser."""
_SAME_PLACE, _SLIGHT = 0.5, 0.1
"""Shares of a source that another covers: from which they are frames, and worth a word."""
_log = logging.getLogger("tiledroads")


@dataclass(frozen=True)
class Frame:
    """One source. Positions are (row, column), on the sheet's grid or on the ground's."""

    name: str
    source: Source
    """In its true place."""
    laid: Source
    """In its place on the sheet."""
    ground: Grid
    sheet: Grid

    @property
    def time(self) -> str | None:
        """When it was taken, in ISO 8601."""
        return self.source.time or self.source.date

    @property
    def box(self) -> Box:
        """Round it, on the sheet."""
        return self.sheet.footprint(self.laid)

    def to_ground(self, positions: Floats) -> Floats:
        return on_grid(self.sheet.in_source(positions, self.laid), self.source, self.ground)

    def to_sheet(self, positions: Floats) -> Floats:
        return on_grid(self.ground.in_source(positions, self.source), self.laid, self.sheet)

    def boxes_on_ground(self, boxes: Floats) -> Floats:
        """Turned rectangles, as `kernels.boxes` has them, from the sheet. Sizes stay the same."""
        axes = np.column_stack([np.sin(boxes[:, 4]), np.cos(boxes[:, 4])])
        placed = boxes.copy()
        placed[:, :2] = self.to_ground(boxes[:, :2])
        placed[:, 4] = np.arctan2(*(self.to_ground(boxes[:, :2] + axes) - placed[:, :2]).T)
        return placed


@dataclass(frozen=True)
class Survey:
    """The imagery of a run: one mosaic, or frames."""

    ground: Mosaic
    """The sources in their true places, for roads, zones and outputs."""
    searched: Mosaic
    """What the tiles are cut from: the contact sheet, or else `ground`."""
    frames: list[Frame]
    """Empty for a mosaic."""
    left_out: dict[str, str]
    """The names of the photographs that cannot be used, and the causes."""
    paths: list[str]
    """Of all the files that were given."""

    @classmethod
    def open(cls, options: VehicleOptions) -> Self:
        """Reads the headers, and decides between frames and a mosaic."""
        given, paths = describe_all(
            options.source, options, coarsest=COARSEST_M, is_mask=False, as_frames=True
        )
        names = _names(given)
        sources, causes = _usable(given, options)
        ground = Mosaic.of(tuple(sources), options, options.resolution)
        left_out = {names[path]: cause for path, cause in causes.items()}
        if not _are_frames(ground, options.frames):
            return cls(ground, ground, [], left_out, list(paths))
        sheet = _sheet_of(ground)
        frames = [
            Frame(names[source.path], source, laid, ground.grid, sheet.grid)
            for source, laid in zip(ground.sources, sheet.sources, strict=True)
        ]
        if sheet is not ground:
            aoi, excluded = (_on_sheet(area, frames) for area in (ground.aoi, ground.excluded))
            sheet = replace(sheet, aoi=aoi, excluded=excluded)
        return cls(ground, sheet, frames, left_out, list(paths))


def _names(sources: Sequence[Source]) -> dict[str, str]:
    """For each path, its file's name, with as many folders as tell it from the others'."""
    paths = [source.path for source in sources]
    if any(map(is_url, paths)) or len(set(map(short_name, paths))) == len(set(paths)):
        return {path: short_name(path) for path in paths}
    shared = os.path.commonpath(paths)
    return {path: Path(path).relative_to(shared).as_posix() for path in paths}


def _usable(
    given: Sequence[Source], options: VehicleOptions
) -> tuple[list[Source], dict[str, str]]:
    """The sources to count, with photographs in their places; and why the others are left out.

    Nearly every flight has a few oblique pictures from take-off and landing, which must not stop
    the rest. Raises `InputError` if no source is left.
    """
    sources, causes = [], {}
    for source in given:
        if photo := source.photo:
            transform, crs = photo.placement(options.pixel_size)
            source = replace(source, transform=transform, crs=crs)
            cause = photo.problem(options.pixel_size, options.max_tilt)
            if not cause and (size := max(pixel_size(source))) > COARSEST_M * 1.02:
                cause = f"has pixels of {size:.2f} m, too coarse. Give {COARSEST_M} m or finer."
            if cause:
                causes[source.path] = cause
                continue
        sources.append(source)

    placed = Counter(source.crs is not None for source in sources)
    keeps_placed = placed[True] >= placed[False]
    for source in sources:
        if (source.crs is not None) != keeps_placed:
            has = "no position and heading" if keeps_placed else "a position"
            causes[source.path] = f"has {has}, unlike the others. Count it in a run of its own."
    sources = [source for source in sources if source.path not in causes]

    lines = [f"{path} {cause}" for path, cause in causes.items()]
    if not sources:
        several = f"None of the {len(lines):,} photographs can be used:{listing(lines, 20)}"
        raise InputError(several if len(lines) > 1 else lines[0])
    if lines:
        _log.warning(f"{len(lines):,} of {len(given):,} frames are left out:{listing(lines, 20)}")
    return sources, causes


def _are_frames(ground: Mosaic, asked: str) -> bool:
    """Photographs are frames, and so are rasters of which one hides most of another."""
    has_photos = any(source.photo or source.crs is None for source in ground.sources)
    if asked == "mosaic" and has_photos and len(ground.sources) > 1:
        raise InputError(
            "Photographs are placed too roughly to make a mosaic. Drop --frames, or make an "
            "orthomosaic of them, with OpenDroneMap for example, and give that."
        )
    if asked != "auto" or has_photos:
        return asked != "mosaic"
    outlines = np.array([outline_of(source, ground.grid) for source in ground.sources])
    index, hidden = shapely.STRtree(outlines), 0.0
    for at, outline in enumerate(outlines):
        others = outlines[np.setdiff1d(index.query(outline), at)]
        shares = shapely.area(shapely.intersection(others, outline)) / outline.area
        if (hidden := max(hidden, shares.max(initial=0))) > _SAME_PLACE:
            return True
    if hidden > _SLIGHT:
        _log.warning(
            f"The sources overlap by up to {hidden:.0%}, and are counted as one mosaic with the "
            "last on top. Give --frames each to count each by itself."
        )
    return False


def _sheet_of(ground: Mosaic) -> Mosaic:
    """A raster of exclusions cannot be cut up and moved, so a frame with one stays in place."""
    if isinstance(ground.excluded, Mosaic):
        if len(ground.sources) == 1:
            return ground
        raise InputError(
            "Each frame is counted by itself, and --exclude cannot then be a raster. "
            "Give it as polygons, or add --frames mosaic."
        )
    return contact_sheet(ground, ALIGN)


def _on_sheet(area: shapely.STRtree | Mosaic | None, frames: list[Frame]) -> shapely.STRtree | None:
    """Polygons on the ground, cut to each frame and moved with it."""
    if not isinstance(area, shapely.STRtree):
        return None
    moved = []
    for frame in frames:
        outline = outline_of(frame.source, frame.ground).buffer(2)
        parts = shapely.get_parts(
            shapely.intersection(area.geometries[area.query(outline)], outline)
        )
        moved += [*shapely.transform(parts[shapely.area(parts) > 0], frame.to_sheet)]
    return shapely.STRtree(moved)
