"""The classes' names and colours."""

import colorsys

from tiledroads.geo.rasters.classes import Category, Colour, one_line

_USUAL: dict[tuple[str, ...], Colour] = {
    ("building", "roof", "house"): (214, 69, 65),
    ("pavement", "road", "street", "ground"): (160, 160, 168),
    ("tree", "forest", "wood", "vegetation"): (34, 120, 62),
    ("grass", "lawn", "meadow", "low vegetation"): (163, 214, 108),
    ("water", "river", "lake"): (66, 135, 214),
    ("special", "car", "vehicle"): (250, 204, 50),
}
_GOLDEN_TURN = 0.381966


def given_names(pairs: tuple[str, ...] | None) -> dict[int, str]:
    """The names of --class-names, by value."""
    return {int(value): name for value, name in (pair.split("=", 1) for pair in pairs or ())}


def legend_of(
    values: list[int], names: dict[int, str], colours: dict[int, Colour]
) -> list[Category]:
    """A class keeps the colour of its label, or gets the usual one for its name, or a new one."""
    legend: list[Category] = []
    for index, value in enumerate(values):
        name = one_line(names.get(value, "")) or str(value)
        usual = [rgb for words, rgb in _USUAL.items() if name.lower().removesuffix("s") in words]
        own = [colours[value]] if value in colours else []
        taken = {category.colour for category in legend}
        colour = next((rgb for rgb in own + usual if rgb not in taken), _distinct(index))
        legend.append(Category(value, name, colour))
    return legend


def _distinct(index: int) -> Colour:
    shares = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.75 - index % 2 / 4, 1 - index % 3 / 6)
    red, green, blue = (round(255 * share) for share in shares)
    return red, green, blue
