"""What the names of bands and files say: which colour a band is, and what is no imagery.

Vendors agree on no standard, so these are the conventions of Sentinel-2, Landsat, Planet, Maxar,
Airbus and the STAC common names.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

RGB = ("red", "green", "blue")

_COLOURS = {
    "red": "r|red|rouge|rot|rojo",
    "green": "g|grn|green|vert|gruen|verde",
    "blue": "b|blu|blue|bleu|blau|azul",
    "nir": "n|ir|nir|nir1|nir08|near.?infra.?red|infrared",
    "rededge": "red.?edge.?\\d?",
    "coastal": "coastal(.?blue)?",
    "yellow": "yellow",
    "swir": "swir\\d*",
}
_NUMBERED = r"(?:b|band)[ _-]?\d{1,2}a?"
_BAND = re.compile(
    rf"(?<![a-z0-9])({_NUMBERED}|{'|'.join(reversed(_COLOURS.values()))})(?![a-z0-9])", re.I
)
_LAST_NUMBER = re.compile(r"(?<=[_. -])(\d{1,2})(?=\.\w+$)")
_PIXEL_SIZE = re.compile(r"(?<![a-z0-9])r?[126]0m(?![a-z0-9])", re.I)
_OLD_LANDSAT = re.compile(r"(?<![a-z0-9])l[et]0?[457]", re.I)
_PREVIEW = "thumb|thumbnail|browse|brw|preview|quicklook|qlook|ql|pvi|icon|overview|layout"
_QUALITY = {
    "udm2": "udm2",
    "udm": "udm",
    "scl": "scl|scene.?classification",
    "qa_pixel": "qa.?pixel|pixel.?qa",
    "fmask": "fmask",
    "cloud probability": "cldprb|cloud.?prob[a-z]*",
    "other": "cloud.?(qa|dist[a-z]*|free)|(no|valid|clear).?clouds?",
    "cloud": "clouds?|cld|clm|cloud.?(mask|shadows?)",
    "quality": "qa|bqa|quality|mask|masks|msk|aot|wvp|[sv][az]a",
}


def colour_of(name: str) -> str | None:
    """The colour that a band's name gives, such as "red" for "Band 3 (Red)"."""
    words = [match[0] for match in _BAND.finditer(name)]
    return next(
        (
            colour
            for word in words
            for colour, spellings in _COLOURS.items()
            if re.fullmatch(spellings, word, re.I)
        ),
        None,
    )


def band_number(name: str) -> int | None:
    """4 for "B04", "SR_B4", "band 4" or "4"."""
    match = re.search(r"(?:^|(?<![a-z0-9])(?:b|band)[ _-]?)(\d{1,2})(?![a-z0-9])", name, re.I)
    return int(match[1]) if match else None


def plain_band_names(names: Sequence[str], path: str) -> tuple[str, ...]:
    """The names in lower case, with colours for those that are colours or a satellite's numbers.

    Bands that are only counted (1, 2, 3, ...) say nothing, so they stay as they are.
    """
    numbers = [band_number(name) for name in names]
    is_counted = numbers == list(range(1, len(names) + 1))
    is_satellite = any(re.search(r"b0\d|b8a|sr_b\d", name, re.I) for name in names)
    is_landsat = re.search(r"(?<![a-z0-9])l[co]0?[89]", path, re.I)
    by_number: dict[int | None, str] = {}
    if _OLD_LANDSAT.search(path):
        by_number = {1: "blue", 2: "green", 3: "red", 4: "nir"}
    elif (
        {2, 3, 4} <= set(numbers)
        and not all(name.isdecimal() for name in names)
        and (
            1 not in numbers or is_landsat or (len(names) > 4 and (is_satellite or not is_counted))
        )
    ):
        infrared = 8 if 8 in numbers and not is_landsat else 5
        by_number = {2: "blue", 3: "green", 4: "red", infrared: "nir"}
    return tuple(
        colour_of(name) or by_number.get(number, name.lower())
        for name, number in zip(names, numbers, strict=True)
    )


def split_band(path: str) -> tuple[str, str] | None:
    """The scene and the band of a file such as `scene_B04.tif` or `red/scene.tif`, if it has one.

    Files of one scene give the same first part.
    """
    path = _PIXEL_SIZE.sub("", path.partition("?")[0])
    start = len(path) - len("/".join(path.split("/")[-2:]))
    matches = list(_BAND.finditer(path, start))
    in_name = [match for match in matches if "/" not in path[match.end() :]]
    # A single letter may be a sheet's, as in `b_red.tif`.
    found = max(reversed(in_name), key=lambda match: len(match[0]) > 1, default=None)
    found = found or _LAST_NUMBER.search(path)
    in_folder = [match for match in matches if path[start:].startswith(match[0] + "/")]
    if in_folder and (not found or found[0].isdecimal()):
        found = in_folder[0]
    if not found:
        return None
    scene = path[: found.start()] + "*" + path[found.end() :]
    return scene.replace(f"/{found[0]}/", "/*/"), found[0]


def file_name(path: str) -> str:
    """The last part of a path or URL, or the name of a table or an array in a file."""
    return re.split(r"[/:]", path.partition("?")[0].rstrip("/}"))[-1]


def is_preview(path: str) -> bool:
    """Whether a file is named as a thumbnail or a browse image is."""
    return _has_word(_PREVIEW, file_name(path))


def quality_kind(name: str) -> str | None:
    """Which kind of quality mask a file, asset or variable is named as, if any."""
    stem = PurePosixPath(file_name(name)).stem
    return next((kind for kind, words in _QUALITY.items() if _has_word(words, stem)), None)


def _has_word(words: str, text: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", text, re.I))
