"""Grass, fields, woods, the pond and the trees."""

import cv2
import numpy as np
from numpy.random import Generator

from tiledroads.demo.canvas import SUN, Canvas, distance_to, noise, rectangle
from tiledroads.demo.layout import Plan
from tiledroads.kernels.arrays import Floats

_GRASS, _DRY_GRASS, _LEAF_LITTER = np.array([(84, 102, 64), (130, 122, 90), (80, 74, 56)], "f4")
_CROPS = np.array([(150, 134, 104), (102, 114, 78), (124, 110, 90), (132, 130, 94), (86, 102, 70)])
_CROWNS = np.array([(58, 78, 50), (72, 90, 54), (46, 64, 48), (88, 98, 58), (92, 86, 62)], "f4")


def woodland(plan: Plan, size: int, rng: Generator) -> Floats:
    """From 0 on open land to 1 in the woods, which keep back from the streets."""
    vertices = np.concatenate([street.path for street in plan.streets])
    on_street = np.histogram2d(vertices.imag, vertices.real, size, [(0, size)] * 2)[0]
    room = np.minimum(distance_to((on_street > 0).view(np.uint8)), 70)
    wild = (room - 52) / 16 + 1.3 * noise(size, 240, rng) + 0.35 * noise(size, 30, rng)
    return np.asarray(wild.clip(0, 1) * ((room - 22) / 12).clip(0, 1))


def ground(woods: Floats, rng: Generator) -> Floats:
    size = len(woods)
    dry = (
        0.35 + 0.2 * noise(size, 90, rng) + 0.2 * noise(size, 16, rng) + 0.15 * noise(size, 4, rng)
    )
    colour = _GRASS + dry.clip(0, 1)[..., None] * (_DRY_GRASS - _GRASS)
    return np.asarray(colour + woods[..., None] * (_LEAF_LITTER - colour))


def draw_pond(canvas: Canvas, plan: Plan, rng: Generator) -> None:
    angles = np.linspace(0, 2 * np.pi, 120)
    lobes = sum(0.4 / k**1.2 * np.sin(k * angles + rng.uniform(0, 7)) for k in range(2, 9))
    shore = plan.pond_radius * (1 + lobes) * np.exp(1j * angles)
    for depth in np.linspace(0, 1, 6):
        colour = np.array([30, 42, 46]) + (1 - depth) ** 2 * np.array([66, 54, 26])
        canvas.fill(plan.pond + shore * (1.06 - 0.16 * depth), colour)
    canvas.claim(plan.pond + shore)


def draw_fields(canvas: Canvas, plan: Plan, rng: Generator) -> None:
    """Ploughed and mown parcels on the free land outside the town, with gaps for hedges."""
    heading = np.exp(1j * rng.uniform(0, np.pi))
    room = distance_to(canvas.taken)
    probes = np.linspace(-0.5, 0.5, 9)
    probes = (probes[:, None] + 1j * probes).ravel()
    reach = 0.75 * canvas.size
    for across in np.arange(-reach, reach, 110):
        along = -reach
        while along < reach:
            length = rng.uniform(80, 200)
            centre = plan.centre + heading * complex(along + length / 2, across)
            along += length + 7
            places = centre + heading * (length * probes.real + 103j * probes.imag)
            rows, columns = np.clip([places.imag, places.real], 0, canvas.size - 1).astype(int)
            farmland = (centre - plan.centre).imag > -0.3 * (centre - plan.centre).real
            if farmland and room[rows, columns].min() > 10 and rng.random() < 0.85:
                _draw_field(canvas, centre, heading, length, 103, rng)


def _draw_field(
    canvas: Canvas, centre: complex, heading: complex, length: float, depth: float, rng: Generator
) -> None:
    if rng.random() < 0.4:
        heading, length, depth = heading * 1j, depth, length
    outline = rectangle(centre, heading, length, depth)
    colour = _CROPS[rng.integers(len(_CROPS))] * rng.uniform(0.92, 1.08)
    canvas.fill(outline, colour)
    canvas.claim(outline)
    for across in np.arange(4 - depth / 2, depth / 2 - 3, rng.uniform(3, 6)):
        furrow = centre + heading * (np.array([-1, 1]) * (length / 2 - 5) + 1j * across)
        canvas.stroke(furrow, 2, colour * rng.normal(0.96, 0.025))


def trees(canvas: Canvas, woods: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """The colour and height of the canopy. Trunks stand on free land; crowns overhang the rest."""
    size = canvas.size
    copses = (0.0035 + 0.003 * noise(size, 45, rng)).clip(0.0003)
    # Trees line verges and field borders.
    chance = copses * np.where(distance_to(canvas.taken) < 2.5, 2.2, 0.9) + 0.022 * woods
    trunks = (rng.random(woods.shape, np.float32) < chance) & (canvas.taken == 0)
    distance, tree = cv2.distanceTransformWithLabels(
        (~trunks).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    count = int(trunks.sum()) + 1
    radius = (2.4 + 5.2 * rng.random(count, np.float32) ** 1.5).take(tree)
    leaves = noise(size, 2.2, rng)
    dome = np.sqrt((1 - ((distance + 0.6 * leaves).clip(0) / radius) ** 2).clip(0))
    height = radius * (0.7 * (dome > 0).astype(np.float32) + 1.1 * dome)

    smooth = cv2.GaussianBlur(dome * radius, (0, 0), 0.8)
    south, east = np.gradient(smooth)
    light = 1.05 - 0.26 * (east * SUN.real + south * SUN.imag) + 0.1 * noise(size, 1.5, rng)
    colours = _CROWNS[rng.integers(len(_CROWNS), size=count)]
    colours *= rng.uniform(0.85, 1.15, (count, 1))
    light *= 1 + 0.07 * noise(size, 70, rng)
    return colours.take(tree, axis=0) * light[..., None], height
