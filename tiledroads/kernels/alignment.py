"""How far two images of the same ground are apart, and how alike they look once aligned.

Both are worked out in whole numbers or in cells fixed to the grid, so tiles agree on them. Images
are (4, row, column) bytes: red, green, blue, and validity as 0 or 1.
"""

from itertools import product

import cv2
import numpy as np

from tiledroads.kernels.arrays import Bytes, Floats, Ints, round_up, trim

CELL = 128
"""Pixels between the places where the shift is measured."""
STEPS_IN_PIXEL = 2
"""A shift is stored in half pixels, as a signed byte."""
MOST_SHIFT = 60
"""Pixels."""
SIMILARITY_REACH = 20

_EDGE_REACH = 8
_FAINTEST_EDGE = 12.0  # About three grey levels, in the units of the Sobel filter.
_SCENE_WEIGHT = 0.25  # Of the whole scene's agreement, beside that of a cell's neighbourhood.
_RELUCTANCE = 2e-5  # Agreement that a shift forfeits for each pixel of its length.
_NOISE = 0.5  # Grey levels of detail that say nothing.


def search_reach(radius: int) -> int:
    """The pixels that `agreement` needs round its cells, to try shifts of up to `radius`."""
    return round_up(radius, 2) + _EDGE_REACH


def shift_reach(radius: int) -> int:
    """The pixels that `shifts` needs round the part that is wanted."""
    return 5 * CELL // 2 + search_reach(radius)


def agreement(before: Bytes, after: Bytes, radius: int) -> Floats:
    """How well the edges in each cell line up, for each shift of up to `radius` pixels.

    The images cover whole cells and `search_reach` round them. The result is (cell row, cell
    column, shift down, shift right), in steps of two pixels with no shift in the middle.
    """
    earlier, later = (trim(_edge_directions(i), _EDGE_REACH // 2) for i in (before, after))
    side, steps = CELL // 2, round_up(radius, 2) // 2
    rows, columns = (size // side for size in trim(later, steps).shape[1:])
    result = np.zeros((rows, columns, 2 * steps + 1, 2 * steps + 1), np.float32)
    for row, column in product(range(rows), range(columns)):
        window = np.s_[:, row * side :, column * side :]
        searched, cell = (
            planes[window][:, : side + 2 * steps, : side + 2 * steps] for planes in (earlier, later)
        )
        for plane, template in zip(searched, trim(cell, steps), strict=True):
            result[row, column] += cv2.matchTemplate(plane, template, cv2.TM_CCORR) / side**2
    return result


def shifts(
    before: Bytes, after: Bytes, corner: tuple[int, int], radius: int, scene: Floats
) -> Ints:
    """For each pixel of `after`, how far down and right the same ground lies in `before`.

    The images start at `corner` on the grid, and the result is (2, row, column) in half pixels,
    without the margin of `shift_reach`. `scene` is the mean `agreement` of a sample of the scene,
    which decides where there is nothing to match, as over water.
    """
    reach, margin = shift_reach(radius), search_reach(radius)
    # Pixel centres, counted in cells from the first cell's centre.
    places = [
        (np.arange(start + reach, start + size - reach) + 0.5) / CELL - 0.5
        for start, size in zip(corner, after.shape[1:], strict=True)
    ]
    first, last = (np.floor([along[at] for along in places]).astype(int) for at in (0, -1))
    start, stop = (first - 1) * CELL - corner - margin, (last + 3) * CELL - corner + margin
    window = np.s_[:, start[0] : stop[0], start[1] : stop[1]]
    pooled = agreement(before[window], after[window], radius)
    pooled = (pooled[:-2] + 2 * pooled[1:-1] + pooled[2:]) / 4
    pooled = (pooled[:, :-2] + 2 * pooled[:, 1:-1] + pooled[:, 2:]) / 4
    field = np.moveaxis(_best_shifts(pooled + _SCENE_WEIGHT * scene), 2, 0) * STEPS_IN_PIXEL
    for axis, along in enumerate(places):
        index = np.floor(along).astype(int) - first[axis]
        share = np.expand_dims(along % 1, 1 - axis).astype(np.float32)
        field = field.take(index, axis + 1) * (1 - share) + field.take(index + 1, axis + 1) * share
    return np.asarray(np.rint(field), np.int8)


def shifted(plane: Bytes, shift: Ints, *, smoothly: bool) -> Bytes:
    """A plane of the earlier image, moved onto the later one by the result of `shifts`."""
    # In fixed point: OpenCV takes whole pixels, and the 32nds of both axes packed in one number.
    whole, half = np.divmod(shift.astype(np.int16), STEPS_IN_PIXEL)
    rows, columns = np.indices((len(plane), plane.shape[1]), np.int16, sparse=True)
    pixels = np.dstack([columns + whole[1], rows + whole[0]])
    fractions = ((32 * half[0] + half[1]) * (32 // STEPS_IN_PIXEL * smoothly)).astype(np.uint16)
    return np.asarray(cv2.remap(plane, pixels, fractions, cv2.INTER_LINEAR), np.uint8)


def grey(image: Bytes) -> Bytes:
    """The (row, column) mean of the three colours, whatever their order."""
    return np.asarray(image[:3].sum(axis=0, dtype=np.uint16) // 3, np.uint8)


def similarity(before: Bytes, after: Bytes, pixels: tuple[slice, slice]) -> Ints:
    """The correlation, from -100 to 100, of two aligned grey planes round each of some pixels.

    It compares detail of about a road's width, so exposure, colour and sharpness hardly count.
    """
    a, b = _detail(before), _detail(after)
    ab, aa, bb = (
        cv2.boxFilter(x * y, cv2.CV_32S, (13, 13), normalize=False)[pixels].astype(float)
        for x, y in ((a, b), (a, a), (b, b))
    )
    noise = 13**2 * (4 * _NOISE) ** 2
    return np.asarray(np.rint(100 * (ab + noise) / np.sqrt((aa + noise) * (bb + noise))), np.int16)


def parallelism(before: Bytes, after: Bytes, pixels: tuple[Ints, Ints]) -> Ints:
    """From -100 to 100: how far the edges round some pixels run one same way in two grey planes.

    It is high beside a road, a canal or a wall that is in both, however they are lit. The planes
    start on even pixels of the grid.
    """
    rows, columns, sums = pixels[0] // 2, pixels[1] // 2, []
    for plane in (before, after):
        directions = np.rint(100 * _directions(plane)).astype(np.int16)
        totals = [cv2.boxFilter(each, cv2.CV_32S, (15, 15), normalize=False) for each in directions]
        sums.append(np.array([total[rows, columns] for total in totals]) / 15**2)
    # The weaker date sets the strength, and the angle between the two the sign.
    strengths = np.hypot(*sums[0]), np.hypot(*sums[1])
    shared = (sums[0] * sums[1]).sum(axis=0) / np.maximum(np.maximum(*strengths), 1)
    return np.asarray(np.rint(shared), np.int16)


def _detail(plane: Bytes) -> Ints:
    """Between a light blur and a heavy one, in quarters of a grey level."""
    quarters = plane.astype(np.uint16) * 4
    light, heavy = cv2.GaussianBlur(quarters, (9, 9), 1.5), cv2.GaussianBlur(quarters, (29, 29), 5)
    return np.asarray(light.astype(np.int32) - heavy)


def _edge_directions(image: Bytes) -> Floats:
    """The `_directions` of an image, with 0 at and near no-data."""
    valid = cv2.erode(image[3], np.ones((9, 9), np.uint8))[::2, ::2]
    return np.asarray(_directions(grey(image)) * valid)


def _directions(plane: Bytes) -> Floats:
    """(2, row, column) at half the resolution: the cosine and sine of twice the edge's angle.

    Doubling the angle makes a dark road on a bright field match a bright road on a dark one.
    Faint edges count for less.
    """
    half = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    x, y = (np.asarray(slope, np.float32) for slope in cv2.spatialGradient(half))
    weight = 1 / (x * x + y * y + np.float32(_FAINTEST_EDGE**2))
    return np.stack([(x * x - y * y) * weight, 2 * x * y * weight])


def _best_shifts(scores: Floats) -> Floats:
    """The (row, column, 2) shifts in pixels, at the peaks of (row, column, down, right) scores."""
    *cells, side, _ = scores.shape
    length = 2 * np.hypot(*(np.indices((side, side)) - side // 2))
    scores = (scores - _RELUCTANCE * length).reshape(-1, side, side)
    peak = np.array(np.divmod(scores.reshape(len(scores), -1).argmax(axis=1), side))
    padded, cell = np.pad(scores, [(0, 0), (1, 1), (1, 1)], "reflect"), np.arange(len(scores))
    place = peak.astype(np.float32)
    for axis, step in enumerate(np.eye(2, dtype=int)[..., None]):
        # The top of the parabola through the peak and its two neighbours.
        low, top, high = (padded[cell, *(peak + 1 + k * step)] for k in (-1, 0, 1))
        place[axis] += (high - low) / (2 * (2 * top - low - high) + 1e-12)
    return np.asarray(2 * (place.T - side // 2).reshape(*cells, 2))
