"""Laying sources over one another so that the best pixel wins, with no seam between them.

Each pixel of each source gets a rank. The top source keeps a pixel unless one beneath it has a
higher rank there, and a source is read only where those above it leave room for that. Every step
looks a bounded way round a pixel, so the result does not depend on the box that is asked for.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.geo.rasters.reader import BLOCK
from tiledroads.geo.rasters.sources import Source
from tiledroads.kernels import clouds, collar, seams
from tiledroads.kernels.arrays import Bools, Bytes, Ints, bounds

NO_DATA, CLOUD, FILL, DOUBTFUL, CLEAR = range(5)
"""Ranks. Fill is black or white that may be a collar. Doubtful are its fringe, cloud shadow and
the veil round a cloud. Both count as imagery where there is nothing better."""
PAINTED = 255

_STRIP = 64
"""Rows that stay in the CPU's cache."""
_ANCHOR = 32
"""Boxes that are screened start on multiples of this, so that all take the same probes."""


class Layer(NamedTuple):
    """One source of a mosaic."""

    number: int
    """Its place among the mosaic's sources."""
    footprint: Box
    read: Callable[[Box], NDArray[Any]]
    """The bands of a box, and a last plane of ranks."""


@dataclass(frozen=True)
class View:
    """A box of a mosaic, and where its pixels came from."""

    box: Box
    planes: NDArray[Any]
    """(plane, row, column): the bands, and last the validity, 0 or 1."""
    hidden: Bytes
    """CLOUD where a pixel is under cloud, PAINTED where a gap was painted over, and else 0."""
    origin: NDArray[np.unsignedinteger[Any]]
    """Which of `sources` each pixel is from."""
    sources: tuple[int, ...]
    """Places among the mosaic's sources."""

    def cut(self, box: Box) -> "View":
        at = box.within(self.box)
        return View(box, self.planes[:, *at], self.hidden[at], self.origin[at], self.sources)


def best_pixels(layers: Sequence[Layer], box: Box, empty: NDArray[Any]) -> View:
    """The layers, given from bottom to top, over a box. `empty` is zeros of the planes' shape."""
    # These take no memory until they are written.
    origin = np.zeros(box.shape, np.uint8 if len(layers) <= 256 else np.uint16)
    hidden = np.zeros(box.shape, np.uint8)
    planes = layers[0].read(box) if len(layers) == 1 else empty
    for at, layer in reversed(list(enumerate(layers)) if len(layers) > 1 else []):
        for part in _still_wanted(planes[-1], box, box & layer.footprint):
            own, here = layer.read(part), part.within(box)
            better = own[-1] > planes[-1][here]
            where = True if better.all() else better
            np.copyto(planes[:, *here], own, where=where)
            np.copyto(origin[here], at, where=where)
    for top in range(0, len(hidden), _STRIP):
        ranks = planes[-1, top : top + _STRIP]
        np.copyto(hidden[top : top + _STRIP], CLOUD, where=ranks == CLOUD)
        ranks[:] = (ranks > CLOUD).view(np.uint8)
    return View(box, planes, hidden, origin, tuple(layer.number for layer in layers))


def _still_wanted(ranks: NDArray[Any], box: Box, part: Box) -> Iterator[Box]:
    """Boxes over the blocks of `part` that are not all clear. `ranks` covers `box`."""
    blocks = [block & part for block in part.snapped(BLOCK).split(BLOCK)]
    wanted = {block: ranks[block.within(box)].min() < CLEAR for block in blocks}
    if all(wanted.values()):
        yield part
        return
    for (_, is_wanted), run in groupby(blocks, lambda block: (block.top, wanted[block])):
        if is_wanted:
            row = list(run)
            yield row[0] | row[-1]


def fill_gaps(view: View, widest: int, allowed: Callable[[Box], Bools]) -> None:
    """Paints over no-data up to `widest` pixels wide, but for `2 * widest` along the view's edge.

    `allowed` tells which pixels of a box the user has not excluded.
    """
    valid, reach, filled = view.planes[-1].view(bool), 2 * widest, []
    for block in view.box.grown(-reach).split(BLOCK):
        rows, columns = near = block.grown(reach).within(view.box)
        if valid[block.within(view.box)].all() or not valid[near].any():
            continue
        inner = block.within(block.grown(reach))
        gaps = seams.narrow_gaps(valid[near], widest)[inner]
        if (
            gaps.any()
            and (gaps := gaps & (view.hidden[near][inner] != CLOUD) & allowed(block)).any()
        ):
            places = np.add(np.nonzero(gaps), [[rows.start + reach], [columns.start + reach]])
            colours, nearer, found = seams.across_gaps(view.planes, valid, places, widest)
            filled.append((places[:, found], colours[:, found], nearer[:, found]))
    for places, colours, nearer in filled:
        view.planes[:, *places], view.origin[*places] = colours, view.origin[*nearer]
        view.hidden[*places] = PAINTED


def surveys(sources: Sequence[Source], footprints: Sequence[Box]) -> Ints:
    """A number for each source, which the tiles of one image share.

    Such tiles lie side by side, and agree in their depth, CRS, pixel size and date.
    """
    boxes = shapely.box(*np.add(np.reshape(footprints, (-1, 4)), [2, 2, -2, -2]).T)
    covered = np.bincount(shapely.STRtree(boxes).query(boxes)[0], minlength=len(boxes)) > 1
    numbers: dict[object, int] = {}
    kinds = (
        at if covered[at] else (s.depth, s.crs and s.crs.name, f"{s.transform.a:.4g}", s.date)
        for at, s in enumerate(sources)
    )
    return np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds], np.int64)


def level(view: View, survey: Ints, widest: int) -> None:
    """Takes out steps in exposure between `surveys`, after gaps up to `widest` were filled."""
    valid = view.planes[-1].view(bool)
    numbers = np.unique(survey[list(view.sources)], return_inverse=True)[1]
    origin = view.origin
    if numbers.max() + 1 < len(numbers):
        origin = numbers.astype(origin.dtype)[origin]
    seams.level_exposures(view.planes[:-1], valid, origin, view.hidden, widest // 2)


def with_margin(box: Box, margin: int) -> Box:
    """The box to read so that `box` can be screened by a kernel that reaches `margin`."""
    return box.grown(margin).snapped(_ANCHOR)


def rank_collar(planes: NDArray[Any], fringe: int, *, is_dropped: bool) -> None:
    """Lowers the ranks of an undeclared collar and `fringe` pixels round it, in place.

    If it `is_dropped`, it becomes no-data, and does not show even where nothing lies beneath.
    """
    ranks = planes[-1]
    image = planes[:-1] if planes.dtype == np.uint8 else _black_and_white(planes[:-1])
    whole = Box(0, 0, *ranks.shape)

    def around(block: Box, reach: int) -> tuple[tuple[Bytes, Bools], tuple[slice, slice]]:
        near = block.grown(reach) & whole
        at = near.within(whole)
        return (image[:, *at], ranks[at] > NO_DATA), block.within(near)

    lowered = []  # All blocks are judged by the ranks as they were.
    for block in _marked_boxes(collar.suspects(image, ranks), 8, whole):
        if not collar.may_hold_one(
            *around(block, collar.REACH + collar.SLIVER + collar.MOST_FRINGE)[0]
        ):
            continue
        pixels, inner = around(block, collar.FIND_REACH)
        found = collar.find(*pixels)
        if not (found.any() and (fringed := collar.grown(found, fringe)[inner]).any()):
            continue
        here = ranks[block.within(whole)].copy()
        lowered.append((block, here))
        np.minimum(here, DOUBTFUL, out=here, where=fringed)
        np.minimum(here, FILL, out=here, where=(found & collar.is_blank(pixels[0]))[inner])
        if is_dropped:
            pixels, inner = around(block, collar.FIND_REACH + collar.MOST_BLOWN_OUT)
            found = collar.find(*pixels)
            is_ground = collar.blown_out(*pixels, found) | collar.saturated(*pixels, found)
            here[collar.grown(found & ~is_ground, fringe)[inner]] = NO_DATA
    for block, here in lowered:
        ranks[block.within(whole)] = here


def screen(
    planes: Bytes, *, fringe: int, widest_seam: int, cell: int, white: int, overlaps: bool
) -> None:
    """Lowers the ranks of a source's collar, black seams and cloud, in place.

    `cell` and `white` are for `clouds.find_cloud`. Shadow is looked for only if the source
    `overlaps` another, which might do better.
    """
    image, ranks = planes[:-1], planes[-1]
    cloud = clouds.find_cloud(image, ranks, cell, white)
    doubtful = clouds.find_doubtful(image, ranks, cloud, cell, white) if overlaps else None
    # Cloud that is pure white will be taken for a collar, so it is noted first.
    is_cloud = None if cloud is None else _enlarged(cloud, cell) & (ranks > NO_DATA)
    rank_collar(planes, fringe, is_dropped=True)
    _drop_black_lines(planes, widest_seam)
    if doubtful is not None and doubtful.any():
        np.minimum(ranks, DOUBTFUL, out=ranks, where=_enlarged(doubtful, cell))
    if is_cloud is not None:
        np.copyto(ranks, CLOUD, where=is_cloud)


def _enlarged(cells: Bools, side: int) -> Bools:
    return cells.repeat(side, 1).repeat(side, 0)


def screen_reach(widest_seam: int, cell: int, *, overlaps: bool) -> int:
    """How many pixels round a pixel `screen` looks."""
    cloud = cell * (clouds.SHADOW_REACH if overlaps else clouds.REACH)
    return max(collar.FIND_REACH + collar.MOST_BLOWN_OUT + seams.line_reach(widest_seam), cloud)


def _drop_black_lines(planes: Bytes, widest: int) -> None:
    """Takes narrow strips of exact black for no-data, in place."""
    image, ranks = planes[:-1], planes[-1]
    probes, step, whole = (
        seams.black_probes(image, ranks),
        seams.PROBE_STEP,
        Box(0, 0, *ranks.shape),
    )
    lines = []
    for block in _marked_boxes(probes, step, whole):
        near = block.grown(seams.line_reach(widest)) & whole
        found = seams.black_lines(
            image[:, *near.within(whole)], ranks[near.within(whole)] > NO_DATA, widest
        )
        top, left, bottom, right = (side // step for side in block)
        is_probed = _enlarged(probes[top:bottom, left:right] > 0, step)
        lines.append((block, found[block.within(near)] & is_probed))
    for block, found in lines:
        ranks[block.within(whole)][found] = NO_DATA


def _marked_boxes(marks: Bytes, step: int, whole: Box) -> Iterator[Box]:
    """For each block of an array, the box round its marks. A mark is `step` pixels each way."""
    for block in whole.split(BLOCK):
        top, left, bottom, right = (side // step for side in block)
        if (own := marks[top:bottom, left:right]).any():
            rows, columns = bounds(own, scale=step)
            yield Box(rows.start, columns.start, rows.stop, columns.stop).moved(*block.corner)


def _black_and_white(values: NDArray[Any]) -> Bytes:
    """One band that is black where all deep bands are 0, and white where all are 65,535."""
    is_black, is_white = (values == 0).all(axis=0), (values == 2**16 - 1).all(axis=0)
    return np.select([is_black, is_white], [0, 255], 128).astype(np.uint8)[None]
