"""The imagery, dates and cloud masks of STAC items, catalogs and searches."""

import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from tiledroads.errors import InputError, require
from tiledroads.geo.storage.paths import plain_name
from tiledroads.options import SceneOptions

MAX_ITEMS = 200_000

MaskKind = Literal["udm2", "udm", "scl", "qa_pixel", "fmask", "cloud"]

_log = logging.getLogger("tiledroads")
_MALFORMED = (OSError, ValueError, KeyError, AttributeError, TypeError)
_COLOURS = ("red", "green", "blue")
_USUAL_NAMES = ("visual", "image", "rgb", "ortho", "data")
# Matched against the words of an asset's key and roles. The first match decides.
_MASK_WORDS: dict[MaskKind, str] = {
    "udm2": r"\budm2\b",
    "udm": r"\budm\b",
    "scl": r"\bscl\b|scene classification",
    "qa_pixel": r"\bqa pixel\b",
    "fmask": r"\bfmask\b",
    "cloud": r"\bclouds?(mask)?\b(?! (optimi|free|distance))|\bcld\b",
}
_NOT_IMAGERY = re.compile(r"\b(thumbnail|overview|preview|mask|quality|qa|metadata)\b")


class MaskAsset(NamedTuple):
    """A raster that comes with an item, and marks its clouds."""

    kind: MaskKind
    """Whose convention its values follow. "cloud" is any other mask or probability of cloud."""
    path: str
    classes: tuple[tuple[int, str], ...] = ()
    """Each value and its name in lower case, where the item lists them."""


class Scene(NamedTuple):
    """The files of one image."""

    paths: tuple[str, ...]
    """One file, or one for each band."""
    time: datetime | None = None
    """When it was taken, or the start of that period."""
    masks: tuple[MaskAsset, ...] = ()
    item_id: str | None = None


def is_stac(source: object) -> bool:
    """Whether a source is a pystac object, or is named as STAC documents and APIs are."""
    if not isinstance(source, str):
        return type(source).__module__.startswith("pystac")
    path = urlsplit(source).path if "://" in source else source
    parts = path.lower().rstrip("/").split("/")
    is_api = "://" in source and (parts[-1] in ("search", "items") or "collections" in parts[-4:-1])
    return Path(parts[-1]).suffix in (".json", ".geojson") or (is_api and not _is_image(parts[-1]))


def find_scenes(source: Any, options: SceneOptions) -> set[Scene]:
    """A scene for each item of `source` whose time overlaps `options.datetime`."""
    require("pystac_client", "stac")
    import pystac
    from pystac_client.exceptions import APIError

    from tiledroads.geo.rasters.stac_items import items_of

    start, end = _period(options.datetime)
    name = source if isinstance(source, str) else f"The {type(source).__name__}"
    interval = f"{start:%FT%TZ}/{end:%FT%T.%fZ}" if options.datetime else None
    scenes, imageless = set(), []
    try:
        for count, item in enumerate(items_of(source, interval)):
            if count == MAX_ITEMS:
                raise InputError(f"{name} has over {MAX_ITEMS:,} items. Narrow the search.")
            time, first, last = _times(item)
            if first > end or last < start:
                continue
            if not (options.asset or any(map(_is_raster, item.assets.values()))):
                imageless.append(item.id)
                continue
            paths = tuple(_href(item.assets[key]) for key in _image_keys(item, options.asset))
            masks = tuple(mask for mask in _masks(item) if mask.path not in paths)
            scenes.add(Scene(paths, time, masks, item.id))
    except InputError:
        raise
    except (pystac.STACError, pystac.STACTypeError, APIError, *_MALFORMED) as e:
        cause = " ".join(str(e).split())[:300]
        raise InputError(
            f"Cannot read {name} as STAC: {cause}. Give an item, a catalog or a search."
        ) from None
    if imageless and not scenes:
        raise InputError(f"No item of {name} has a raster among its assets. Name one with --asset.")
    if not scenes:
        raise InputError(f"{name} has no items. Widen the search, or --datetime.")
    if imageless:
        _log.warning(f"{len(imageless):,} STAC item(s) hold no raster, such as {imageless[0]}.")
    return scenes


def _times(item: Any) -> list[datetime]:
    """An item's own time, and the first and last of the period that it covers."""
    first, last = item.common_metadata.start_datetime, item.common_metadata.end_datetime
    time = item.datetime or first
    return [t if t.tzinfo else t.replace(tzinfo=UTC) for t in (time, first or time, last or time)]


def _image_keys(item: Any, asked: tuple[str, ...] | None) -> list[str]:
    """The keys of the assets to read: those `asked` for, or else the true-colour image."""
    images = {
        key: asset
        for key, asset in item.assets.items()
        if _is_raster(asset)
        and not (_mask_kind(key, asset) or _NOT_IMAGERY.search(_words(key, asset)))
    }
    if asked:
        choices = [[name if name in item.assets else _find(name, images) for name in asked]]
    else:
        choices = [
            [key for key, asset in images.items() if "visual" in (asset.roles or ())][:1],
            *([_find(name, images)] for name in _USUAL_NAMES),
            [_find(colour, images) for colour in _COLOURS],
            [key for key, asset in images.items() if set(_COLOURS) <= _band_names(asset)][:1],
            list(images) if len(images) == 1 else [],
        ]
    if not (keys := next((keys for keys in choices if keys and all(keys)), None)):
        raise InputError(
            f"Item {item.id} has the assets {', '.join(item.assets)}. "
            "Name the imagery with --asset: one, or three as red,green,blue."
        )
    return keys


def _find(name: str, assets: dict[str, Any]) -> str:
    """The key of the one asset that goes by `name`, or "". Keys can differ from item to item."""
    name = name.lower()
    for matches in (
        [key for key in assets if key.lower() == name],
        [key for key, a in assets.items() if len(_bands(a)) == 1 and name in _band_names(a)],
        [key for key, asset in assets.items() if name in (asset.roles or ())],
        [key for key in assets if re.search(rf"[-_ .]{re.escape(name)}(\.\w+)?$", key.lower())],
    ):
        if matches:  # A catalog may offer each band twice, as a GeoTIFF and as JPEG 2000.
            tiffs = [key for key in matches if "tiff" in (assets[key].media_type or "")]
            return (tiffs or matches)[0] if len(tiffs or matches) == 1 else ""
    return ""


def _masks(item: Any) -> Iterator[MaskAsset]:
    for key, asset in item.assets.items():
        if _is_raster(asset) and (kind := _mask_kind(key, asset)):
            fields = asset.extra_fields
            holders = [fields, *fields.get("raster:bands", ()), *fields.get("bands", ())]
            listed = next(filter(None, (h.get("classification:classes") for h in holders)), ())
            classes = [
                (entry["value"], str(entry.get("name") or entry.get("description")).lower())
                for entry in listed
            ]
            yield MaskAsset(kind, _href(asset), tuple(classes))


def _mask_kind(key: str, asset: Any) -> MaskKind | None:
    words = _words(key, asset)
    return next((kind for kind, pattern in _MASK_WORDS.items() if re.search(pattern, words)), None)


def _words(key: str, asset: Any) -> str:
    """An asset's key and roles, as words in lower case."""
    roles = asset.roles or ()
    return re.sub(r"[-_.]", " ", ", ".join([key, *roles]).lower())


def _bands(asset: Any) -> list[dict[str, Any]]:
    return list(asset.extra_fields.get("eo:bands") or asset.extra_fields.get("bands") or ())


def _band_names(asset: Any) -> set[str]:
    keys = "name", "common_name", "eo:common_name"
    return {str(band[key]).lower() for band in _bands(asset) for key in keys if key in band}


def _href(asset: Any) -> str:
    return plain_name(
        asset.href if "://" in asset.href else asset.get_absolute_href() or asset.href
    )


def _is_raster(asset: Any) -> bool:
    kind, name = asset.media_type or "", urlsplit(asset.href).path
    return "tiff" in kind or "jp2" in kind or _is_image(name)


def _is_image(name: str) -> bool:
    """A PNG or JPEG in a catalog is a preview."""
    return Path(name).suffix.lower() in (".tif", ".tiff", ".jp2", ".vrt")


def _period(text: str | None) -> tuple[datetime, datetime]:
    """A year, month, day or instant, or two of them round a slash. `..` leaves one end open."""
    import pandas as pd

    def bound(part: str, side: str) -> datetime:
        if part.strip() in ("", ".."):
            return datetime(1800 if side == "start_time" else 2200, 1, 1, tzinfo=UTC)
        time = pd.Timestamp(part) if "T" in part else getattr(pd.Period(part.strip()), side)
        time = time.tz_convert(UTC) if time.tzinfo else time.tz_localize(UTC)
        return datetime.fromisoformat(time.floor("us").isoformat())

    first, slash, last = (text or "").partition("/")
    try:
        if all(
            part.strip()[:4].isdecimal() for part in (text or "").split("/") if part.strip(". ")
        ):
            return bound(first, "start_time"), bound(last if slash else first, "end_time")
    except ValueError:
        pass
    raise InputError(f"--datetime cannot be {text!r}: give 2023, 2023-06-30 or 2021-05/2023-09.")
