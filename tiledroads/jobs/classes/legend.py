"""The classes' names and colours."""

import colorsys

from tiledroads.geo.rasters.classes import Category, Colour, one_line
from tiledroads.geo.rasters.labels import Labels

_USUAL: dict[tuple[str, ...], Colour] = {
    ("building", "roof", "house"): (214, 69, 65),
    ("pavement", "road", "street", "ground"): (160, 160, 168),
    ("tree", "forest", "wood", "vegetation"): (34, 120, 62),
    ("grass", "lawn", "meadow"): (163, 214, 108),
    ("water", "river", "lake"): (66, 135, 214),
    ("special", "car", "vehicle"): (250, 204, 50),
}
_GOLDEN_TURN = 0.381966


def legend_of(values: list[int], labels: Labels, given: tuple[str, ...] | None) -> list[Category]:
    """A class keeps the colour of its label, or gets the usual one for its name, or a new one."""
    names = labels.names | {int(k): name for k, name in (g.split("=", 1) for g in given or ())}
    legend: list[Category] = []
    for index, value in enumerate(values):
        name = one_line(names.get(value, "")) or str(value)
        usual = [rgb for words, rgb in _USUAL.items() if name.lower().removesuffix("s") in words]
        own = [labels.colours[value]] if value in labels.colours else []
        taken = {category.colour for category in legend}
        colour = next((rgb for rgb in own + usual if rgb not in taken), _distinct(index))
        legend.append(Category(value, name, colour))
    return legend


def _distinct(index: int) -> Colour:
    shares = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.75 - index % 2 / 4, 1 - index % 3 / 6)
    red, green, blue = (round(255 * share) for share in shares)
    return red, green, blue
