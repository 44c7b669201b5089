"""OpenStreetMap's class of each edge, from the road that it is a part of.

A *stroke* is a run of edges that carry straight on through junctions. Its length tells a road that
crosses a town from a street of the same width, and its means keep one road in one class.
"""

from typing import NamedTuple

import numpy as np

from tiledroads.kernels.arrays import Bools, Floats, Ints, argmin_by
from tiledroads.kernels.graphs import components

CLASSES = (
    "motorway", "motorway_link", "primary", "secondary", "tertiary", "residential", "service",
    "track",
)  # fmt: skip
THROUGH_ROAD_M = 1500.0
_STRAIGHT_ON_COSINE = 0.87
_MOST_ARMS = 6


class Traits(NamedTuple):
    """One value for each edge. Shares run from 0 to 1."""

    length_m: Floats
    width_m: Floats
    motorway: Floats
    """The share that the model takes for motorway."""
    unpaved: Floats
    """The share that looks unpaved, or NaN if the model gives no details."""
    divided: Floats
    """The share that has another carriageway alongside."""

    @classmethod
    def of(cls, sums: Floats) -> "Traits":
        """From (edge, 5) sums: the length in millimetres, and that times each other trait."""
        length = np.maximum(sums[:, 0], 1)
        return cls(length / 1000, *(total / length for total in sums.T[1:]))


def classify(ends: Ints, traits: Traits, stroke: Traits, is_dead_end: Bools) -> Ints:
    """Each edge's place in CLASSES.

    `ends` are its two nodes, `traits` its own and `stroke` those of its whole stroke.
    `is_dead_end` tells the nodes where a road stops for good. A class may depend on the edges that
    share a node with the edge and on no others, since a block of the grid is given no more.
    """
    length = stroke.length_m
    # An edge has a say of its own, since a road can change from a motorway to a street.
    own = np.minimum(traits.length_m / 600, 0.7)
    width = own * traits.width_m + (1 - own) * stroke.width_m
    motorway = own * traits.motorway + (1 - own) * stroke.motorway
    divided = own * traits.divided + (1 - own) * stroke.divided
    is_motorway = (motorway > 0.5) & (width >= 8)
    on_motorway = np.zeros(len(is_dead_end), bool)
    on_motorway[ends[is_motorway]] = True
    is_link = (on_motorway[ends].any(axis=1) & (width < 11) & (motorway > 0.15)) | (motorway > 0.5)
    # Only a ramp can join what is surely a motorway, however much it looks like a street.
    on_motorway[:] = False
    on_motorway[ends[is_motorway & (motorway > 0.8) & (length > 500)]] = True
    is_link |= on_motorway[ends].any(axis=1) & (traits.length_m < 800) & (width < 13)
    is_through, is_divided = length >= THROUGH_ROAD_M, (divided > 0.6) & (length > 200)
    is_wide = (width >= 15) & (length > 200)
    is_stub = is_dead_end[ends].any(axis=1) & (length < 40)
    rules = {
        "motorway": is_motorway,
        "motorway_link": is_link,
        "track": (traits.unpaved > 0.7) & ~is_through & (width < 8),
        "primary": is_through & (width >= np.where(is_divided, 11, 18)),
        "secondary": (is_through & (is_divided | (width >= 13))) | (is_wide & is_divided),
        "tertiary": (is_through & (width >= 7)) | is_wide | (is_divided & (width >= 9)),
        "service": (width < 4.5) | is_stub,
    }
    places = [CLASSES.index(name) for name in rules]
    return np.select(list(rules.values()), places, CLASSES.index("residential"))


def strokes(ends: Ints, headings: Floats) -> Ints:
    """Number the strokes. Two edges join where each is the other's straightest way on.

    `headings` are the (edge, end, 2) directions in which each edge leaves its `ends`.
    """
    arms = np.argsort(ends.ravel(), kind="stable")
    node, heading = ends.ravel()[arms], headings.reshape(-1, 2)[arms]
    firsts = [np.flatnonzero(node[apart:] == node[:-apart]) for apart in range(1, _MOST_ARMS)]
    pairs = np.concatenate(
        [np.column_stack([at, at + apart]) for apart, at in enumerate(firsts, 1)]
    )
    cosine = (heading[pairs[:, 0]] * heading[pairs[:, 1]]).sum(axis=1)
    pairs, cosine = pairs[cosine <= -_STRAIGHT_ON_COSINE], cosine[cosine <= -_STRAIGHT_ON_COSINE]
    votes = np.bincount(argmin_by(pairs.ravel(), np.repeat(cosine, 2)) // 2, minlength=len(pairs))
    return components(arms[pairs[votes == 2]] // 2, len(ends))
