"""The options of `texture`."""

from dataclasses import dataclass
from typing import Any

from tiledroads.errors import InputError
from tiledroads.jobs.classes.options import ClassOptions
from tiledroads.options import anything, choice, number, option


def _length(value: Any) -> int:
    return int(choice("3", "5", "7")(value))


# fmt: off
@dataclass(kw_only=True)
class TextureOptions(ClassOptions):
    training_image: Any = option(
        None, anything, "RASTER", "Training",
        "The imagery that the labels lie on, with the same bands and pixel size. Default: SOURCE.",
        "input")
    method: str = option(
        "auto", choice("auto", "combined", "gmrf", "binomial", "glcm", "laws", "backbone"),
        "NAME", "Texture",
        "gmrf or binomial (Markov random fields), glcm (co-occurrence), laws, combined (gmrf with "
        "laws), or backbone (a pretrained network). auto takes the better of the last two.")
    window: int = option(
        21, number(3, 127, whole=True), "PX", "Texture",
        "The side of the window that texture is measured in.")
    order: int = option(
        4, number(1, 7, whole=True), "N", "Texture",
        "The neighbourhood of a field: order 1 has 4 neighbours, 2 has 8, 4 has 20 and 7 has 36.")
    scales: int = option(
        3, number(1, 5, whole=True), "N", "Texture",
        "Measure at this many scales, each twice as coarse as the last.")
    levels: int = option(
        8, number(2, 16, whole=True), "N", "Texture",
        "Grey levels, for binomial and glcm.")
    laws_length: int | None = option(
        None, _length, "N", "Texture",
        "The length of Laws' vectors: 3, 5 or 7. Default: 5 for laws, and 3 for combined.")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.training is None:
            raise InputError("Name the labels to learn from, as in --training labels.gpkg.")
