"""Hiding the seams of a mosaic, which would otherwise cut roads or look like them."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints, bounds

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
PROBE_STEP = 16
LEAST_LINE = 49
"""Pixels of pure black in a square of this side that make a line, and not a shadow's core."""

LEVEL_CELL = 32
_TENT = np.array([1.0, 2, 3, 4, 5, 6, 5, 4, 3, 2, 1])
LEVEL_REACH = (len(_TENT) // 2 + 2) * LEVEL_CELL
_STRAIGHT_SEAM = 0.85 * LEVEL_CELL * _TENT.sum() * _TENT.max()
"""About the weight of the pairs round a cell that a straight seam runs through."""
_LEAST_STEP, _LEAST_SPREAD = 8, 12
"""Levels of one band, and of the sum of three."""
_UNIT_GAIN = 64
_AT_ONCE = 2**19
"""Pixels that stay in the CPU's cache."""


def narrow_gaps(valid: Bools, widest: int) -> Bools:
    """The pixels that are not valid, in gaps up to `widest` pixels wide. `widest` is even."""
    square = np.ones((widest + 1, widest + 1), np.uint8)
    return np.asarray(cv2.morphologyEx(valid.view(np.uint8), cv2.MORPH_CLOSE, square) > valid)


def across_gaps(image: Bytes, valid: Bools, places: Ints, widest: int) -> tuple[Bytes, Ints, Bools]:
    """Colours for the (2, pixel) `places` in gaps, blended the shortest way from side to side.

    Returns (band, pixel) colours, the (2, pixel) places of the nearer side, and which were found.
    The (band, row, column) image must reach `2 * widest` pixels beyond the places.
    """
    count = places.shape[1]
    shortest, colours = np.full(count, np.inf), np.zeros((len(image), count), np.uint8)
    nearer = places.copy()
    for direction in np.array(_DIRECTIONS)[..., None]:
        ahead, behind = (_steps_to(valid, places, s * direction, 2 * widest) for s in (1, -1))
        length = (ahead + behind) * np.hypot(*direction[:, 0])
        better = (ahead > 0) & (behind > 0) & (length < shortest)
        ahead, behind = ahead[better], behind[better]
        end, start = places[:, better] + ahead * direction, places[:, better] - behind * direction
        colours[:, better] = (image[:, *end] * behind + image[:, *start] * ahead) / (ahead + behind)
        nearer[:, better], shortest[better] = np.where(ahead < behind, end, start), length[better]
    return colours, nearer, np.isfinite(shortest)


def _steps_to(valid: Bools, places: Ints, direction: Ints, most: int) -> Ints:
    """How far each place is from a valid pixel in one direction, or 0 if over `most`."""
    steps, waiting = np.zeros(places.shape[1], np.int64), np.arange(places.shape[1])
    for step in range(1, most + 1):
        arrived = valid[*(places[:, waiting] + step * direction)]
        steps[waiting[arrived]], waiting = step, waiting[~arrived]
        if not len(waiting):
            break
    return steps


def black_probes(image: Bytes, valid: Bytes) -> Bytes:
    """One mark for every `PROBE_STEP` pixels each way: near where black crosses a probe line.

    The arrays start and end on multiples of twice `PROBE_STEP` pixels of the grid.
    """
    step = PROBE_STEP
    rows, columns = len(valid) // step, valid.shape[1] // step
    across = (image[1, ::step] == 0) & (valid[::step] > 0)
    # A steep line crosses the rows that are probed, and a level one any column.
    down = (image[1, :, :: 2 * step] == 0) & (valid[:, :: 2 * step] > 0)
    marks = across.reshape(rows, columns, step).any(axis=2)
    marks[:, ::2] |= down.reshape(rows, step, -1).any(axis=1)
    return np.asarray(cv2.dilate(marks.view(np.uint8), np.ones((5, 5), np.uint8)), np.uint8)


def line_reach(widest: int) -> int:
    """How far `black_lines` and its probes look."""
    return max(widest + LEAST_LINE // 2, 3 * PROBE_STEP)


def black_lines(image: Bytes, valid: Bools, widest: int) -> Bools:
    """Strips of exact black up to `widest` pixels wide, as between sheets merged into one file."""
    black = (image.max(axis=0) == 0) & valid
    thin = narrow_gaps(~black, widest)
    window = LEAST_LINE, LEAST_LINE
    near = cv2.boxFilter(thin.view(np.uint8), cv2.CV_16U, window, normalize=False)
    return np.asarray(thin & (near >= LEAST_LINE - 4))


def level_exposures(
    image: Bytes, valid: Bools, origin: NDArray[Any], painted: Bytes, skip: int
) -> None:
    """Blends the exposures of sources towards each other on the way to their seam, in place.

    Where the pixels that face each other across a seam differ in mean or in contrast, each side
    goes half the way, fading out over `LEVEL_REACH` pixels. Tiles of one survey stay as they are.
    `origin` numbers each pixel's source. Across `painted` pixels, those `skip` away are compared.
    The arrays start and end on multiples of `LEVEL_CELL` pixels of the grid.
    """
    pairs = [_facing(origin, valid, painted, axis, skip) for axis in (0, 1)]
    first, second = (np.hstack(side) for side in zip(*pairs, strict=True))
    here, there = np.hstack([first, second]), np.hstack([second, first])
    own, other, owner = image[:, *here].astype(float), image[:, *there].astype(float), origin[*here]
    terms = np.vstack([np.ones(len(owner)), own, other, own.sum(0) ** 2, other.sum(0) ** 2])
    cells_in_image = np.array(valid.shape) // LEVEL_CELL
    order = np.argsort(owner, kind="stable")
    sources, starts = np.unique(owner[order], return_index=True)
    for source, mine in zip(sources, np.split(order, starts)[1:], strict=True):
        cells = here[:, mine] // LEVEL_CELL
        start = np.maximum(cells.min(axis=1) - len(_TENT), 0)
        end = np.minimum(cells.max(axis=1) + len(_TENT), cells_in_image)
        flat, size = np.ravel_multi_index(cells - start[:, None], end - start), np.prod(end - start)
        sums = (np.bincount(flat, term, size).reshape(end - start) for term in terms[:, mine])
        near = np.stack(
            [cv2.sepFilter2D(s, -1, _TENT, _TENT, borderType=cv2.BORDER_CONSTANT) for s in sums]
        )
        gain, offsets = _halfway(near)
        changed = (gain != _UNIT_GAIN) | offsets.any(axis=0)
        if not changed.any():
            continue
        rows, columns = bounds(changed.view(np.uint8), 1)
        gain, offsets = _enlarged(gain[rows, columns]) / _UNIT_GAIN, offsets[:, rows, columns]
        top, left = (start + np.array([rows.start, columns.start])) * LEVEL_CELL
        part = np.s_[top : top + len(gain), left : left + gain.shape[1]]
        where = ((origin[part] == source) & valid[part]).view(np.uint8)
        for band, offset in zip(image[:, *part], offsets, strict=True):
            scaled = cv2.add(band * gain, _enlarged(offset), dtype=cv2.CV_8U)
            # It must not become the pure black or white of a collar.
            cv2.copyTo(cv2.min(cv2.max(scaled, cv2.min(band, 4)), cv2.max(band, 249)), where, band)


def _facing(
    origin: NDArray[Any], valid: Bools, painted: Bytes, axis: int, skip: int
) -> tuple[Ints, Ints]:
    """The (2, pair) places of pixels of two sources that face each other along an axis."""
    step = np.eye(2, dtype=int)[:, [axis]]
    flat, stride = origin.ravel(), origin.shape[1] if axis == 0 else 1
    here, there = flat[:-stride], flat[stride:]
    changes = [
        at + np.flatnonzero(here[at : at + _AT_ONCE] != there[at : at + _AT_ONCE])
        for at in range(0, len(here), _AT_ONCE)
    ]
    before = np.array(np.divmod(np.concatenate(changes), origin.shape[1]))
    before = before[:, before[axis] < origin.shape[axis] - 1]  # Not from a row's end to the next.
    away = step * skip * ((painted[*before] | painted[*(before + step)]) > 0)
    last = np.subtract(valid.shape, 1)[:, None]
    before, after = (before - away).clip(0, last), (before + step + away).clip(0, last)
    usable = valid[*before] & valid[*after] & (origin[*before] != origin[*after])
    return before[:, usable], after[:, usable]


def _halfway(sums: NDArray[Any]) -> tuple[Floats, Floats]:
    """Each cell's gain in 64ths and three offsets in levels, from sums over the pairs near it."""
    count = np.maximum(sums[0], 1)
    own, other = sums[1:4] / count, sums[4:7] / count
    spreads = [
        np.sqrt(np.maximum(squares / count - means.sum(axis=0) ** 2, 0) + _LEAST_SPREAD**2)
        for means, squares in ((own, sums[7]), (other, sums[8]))
    ]
    ratio = (spreads[1] / spreads[0]).clip(1 / 4, 4)
    is_step = (np.abs(own - other).max(axis=0) / _LEAST_STEP - 1).clip(0, 1)
    weight = is_step * np.minimum(sums[0] / _STRAIGHT_SEAM, 1)
    gain = 1 + weight * (np.sqrt(ratio) - 1)
    offsets = own + weight * (other - own) / 2 - gain * own
    return np.rint(gain * _UNIT_GAIN), np.rint(offsets)


def _enlarged(cells: Floats) -> Floats:
    """Small whole numbers, interpolated between the cells' centres. That is exact in float32."""
    return np.asarray(cv2.resize(cells.astype(np.float32), None, fx=LEVEL_CELL, fy=LEVEL_CELL))
