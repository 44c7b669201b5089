"""Hiding the seams of a mosaic, which would otherwise cut roads or look like them."""

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bools, Bytes, Ints

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
PROBE_STEP = 16
LEAST_LINE = 49
"""Pixels of pure black in a square of this side that make a line, and not a shadow's core."""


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
    across = (image[:, ::step].max(axis=0) == 0) & (valid[::step] > 0)
    # A steep line crosses the rows that are probed, and a level one any column.
    down = (image[:, :, :: 2 * step].copy().max(axis=0) == 0) & (valid[:, :: 2 * step] > 0)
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
