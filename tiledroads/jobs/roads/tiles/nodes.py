"""What one tile contributes: its active nodes, its spanning forest and its other candidates."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledroads.geo.box import Box
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.tiles import details
from tiledroads.jobs.roads.tiles.mask import ROAD
from tiledroads.kernels import active_nodes, profiles, thinning
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints, round_up, unit
from tiledroads.kernels.graphs import kruskal, kruskal_order

RIDGE_SCALE = 2
"""Mask pixels in a ridge pixel."""

_DEEPEST = thinning.PASSES // 2 * RIDGE_SCALE

NODE = np.dtype(
    [
        ("id", np.int64),  # From the place of its first ridge pixel, so tiles agree on it.
        ("position", np.float64, 2),  # (row, column) on the working grid.
        ("evidence", np.float32),
        ("faint", np.bool_),
        ("width", np.float32),
        ("radius", np.float32),  # To the mask's nearest edge.
        ("clearance", np.float32),  # No-data is at least this far away.
        ("border", np.bool_),  # Its road runs off the imagery. Stitching sets this.
        ("divided", np.bool_),  # Another road runs alongside.
        ("height", np.float32),  # Metres, or NaN.
        # The model's probabilities, or NaN if it gives none.
        *((name, np.float16) for name in details.AT_4M),
    ]
)
CANDIDATE = np.dtype([("ids", np.int64, 2), ("weight", np.int64), ("rejected", np.bool_)])
Rows = NDArray[np.void]


@dataclass(frozen=True)
class TileGraph:
    """A tile owns the nodes that start in it, and the candidates whose lower node it owns.

    Those not rejected are the tile's forest and its seam edges. Lengths are working pixels.
    """

    nodes: Rows
    candidates: Rows


@dataclass(frozen=True)
class NodeFinder:
    """On a fine working grid it first thins the layers out, to pixels of about a metre."""

    options: RoadOptions
    resolution: float

    @property
    def downsampling(self) -> int:
        return 1 if self.resolution > 0.7 else 2 if self.resolution > 0.35 else 4

    @property
    def _pixel_m(self) -> float:
        return self.downsampling * self.resolution

    @property
    def _spacing(self) -> int:
        return max(round(self.options.grid_spacing / self._pixel_m / RIDGE_SCALE), 2)

    @property
    def _clearance(self) -> int:
        """Enough for the two ends of the longest bridge to vouch for all of it."""
        gap = 0 if self.options.is_single_tree else self.options.max_gap
        return max(math.ceil(0.55 * gap / self._pixel_m) + 16, 2 * _DEEPEST)

    @property
    def reach(self) -> int:
        nodes = RIDGE_SCALE * active_nodes.REACH_CELLS * self._spacing
        reach = nodes + max(RIDGE_SCALE * thinning.REACH, self._clearance + 8)
        return self.downsampling * round_up(reach, 4)  # The details come in squares of 4.

    def __call__(self, tile: Box, *layers: Bytes) -> TileGraph:
        """From the mask, the evidence and, if widths are not the mask's, what shows them: the
        surface as one plane, or else the image."""
        if not layers[0].max():
            return TileGraph(np.empty(0, NODE), np.empty(0, CANDIDATE))
        step = self.downsampling
        thinned = (np.ascontiguousarray(layer[:, ::step, ::step]) for layer in layers)
        graph = self._gather(Box(*(side // step for side in tile)), *thinned)
        for field in ("position", "width", "radius", "clearance"):
            graph.nodes[field] *= step
        if len(layers[1]) > 1:
            points = graph.nodes["position"] - tile.grown(self.reach).corner
            found = details.at_points(layers[1][1], points, graph.nodes["width"])
            for name, values in found.items():
                graph.nodes[name] = values
        return graph

    def _gather(
        self, tile: Box, mask: Bytes, evidence: Bytes, image: Bytes | None = None
    ) -> TileGraph:
        window = tile.grown(self.reach // self.downsampling)
        coarse = thinning.without_holes(thinning.halve((mask[0] > 0).view(np.uint8)))
        corner = window.top // RIDGE_SCALE, window.left // RIDGE_SCALE
        found = active_nodes.find(thinning.ridge(coarse), corner, self._spacing)
        first = found.first_pixel * RIDGE_SCALE
        owned = tile.holds(first)
        ids = (found.first_pixel[:, 0] << 32) + found.first_pixel[:, 1]

        nodes = np.zeros(owned.sum(), NODE)
        nodes["id"] = ids[owned]
        nodes["position"] = found.position[owned] * (RIDGE_SCALE / active_nodes.SUBPIXELS)
        for name in ("height", *details.AT_4M):
            nodes[name] = np.nan
        if len(nodes):
            normals, on_chain = _normals(found)
            _measure(nodes, normals[owned], on_chain[owned], window, mask[0], evidence[0], image)
            nodes["radius"] = _depth(coarse, nodes["position"], window, _DEEPEST)
            nodes["clearance"] = _clearance(nodes["position"], window, evidence[0], self._clearance)
        return TileGraph(nodes, _candidates(found, ids, owned))


def _candidates(found: active_nodes.ActiveNodes, ids: Ints, owned: Bools) -> Rows:
    pairs = found.touching[owned[found.touching[:, 0]]]
    weight = ((found.position[pairs[:, 0]] - found.position[pairs[:, 1]]) ** 2).sum(axis=1)
    order = kruskal_order(pairs, weight)
    pairs, inside = pairs[order], owned[pairs[order, 1]]
    candidates = np.zeros(len(pairs), CANDIDATE)
    candidates["ids"], candidates["weight"] = ids[pairs], weight[order]
    candidates["rejected"][inside] = ~kruskal(pairs[inside], len(ids))
    return candidates


def _normals(found: active_nodes.ActiveNodes) -> tuple[Floats, Bools]:
    """Directions across the road, and which nodes are no junctions and so have one."""
    tail, head = found.touching.ravel(), found.touching[:, ::-1].ravel()
    count = len(found.position)
    degree = np.bincount(tail, minlength=count)
    before, after = np.full(count, count - 1), np.zeros(count, np.int64)
    np.minimum.at(before, tail, head)
    np.maximum.at(after, tail, head)
    before[degree < 2] = np.flatnonzero(degree < 2)
    after[degree == 0] = np.flatnonzero(degree == 0)
    along = unit(found.position[after] - found.position[before])
    return along[:, ::-1] * [1, -1], degree <= 2


def _measure(
    nodes: Rows,
    normals: Floats,
    on_chain: Bools,
    window: Box,
    mask: Bytes,
    evidence: Bytes,
    image: Bytes | None,
) -> None:
    """Read the nodes' attributes from cross-sections, and centre them on the mask."""

    def across(layer: Bytes, reach: int) -> Bytes:
        return profiles.across(layer, window.corner, nodes["position"], normals, reach)

    section = np.minimum(across(mask, profiles.MASK_REACH), 1)
    sides = profiles.mask_sides(section)
    nodes["divided"] = (section.sum(axis=0, dtype=np.uint8) > sides + 2).any(axis=0)
    nodes["faint"] = profiles.peak(mask, window.corner, nodes["position"]) < ROAD
    nodes["evidence"] = profiles.peak(evidence, window.corner, nodes["position"]) / 255
    # The ridge is good to one of its own pixels. A larger imbalance is a side road or a yard.
    shift = (sides[0] - sides[1]) / 2
    nodes["position"] += normals * (shift * (on_chain & (np.abs(shift) <= RIDGE_SCALE)))[:, None]
    if image is not None and len(image) == 1:
        sides = profiles.mask_sides(across(image[0], profiles.MASK_REACH))
        # The surface may run on into a side road or the other carriageway.
        sides = np.minimum(sides, sides.min(axis=0) + 2).clip(1)
    elif image is not None:  # A model draws all roads equally wide.
        sides = profiles.surface_sides(across(image[:3], profiles.IMAGE_REACH))
    nodes["width"] = np.maximum(sides.sum(axis=0), 1)


def _clearance(positions: Floats, window: Box, evidence: Bytes, most: int) -> Floats:
    if evidence.min():
        return np.full(len(positions), float(most))
    seen = ~thinning.any_of_four(evidence == 0)
    return np.maximum(0.95 * _depth(seen.view(np.uint8), positions, window, most) - RIDGE_SCALE, 0)


def _depth(coarse: Bytes, positions: Floats, window: Box, most: int) -> Floats:
    """How deep in a mask at ridge scale each position lies, to within 5%."""
    distance = cv2.distanceTransform(coarse, cv2.DIST_L2, cv2.DIST_MASK_3)
    rows, columns = ((positions - window.corner) // RIDGE_SCALE).astype(int).T
    return np.asarray(np.minimum(RIDGE_SCALE * distance[rows, columns], most))
