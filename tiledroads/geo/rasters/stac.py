"""The imagery in STAC items, catalogs and searches."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tiledroads.errors import InputError, require
from tiledroads.options import SceneOptions

MAX_ITEMS = 200_000

_MALFORMED = (OSError, ValueError, KeyError, AttributeError, TypeError)
_COLOURS = ("red", "green", "blue")
_USUAL = ("visual", "image", "rgb", "ortho", "data")


class Scene(NamedTuple):
    paths: tuple[str, ...]
    """One file, or one for each of red, green and blue."""
    time: datetime | None = None


def is_stac(source: object) -> bool:
    if not isinstance(source, str):
        return type(source).__module__.startswith("pystac")
    path = urlsplit(source).path if "://" in source else source
    parts = path.lower().rstrip("/").split("/")
    is_api = "://" in source and (parts[-1] in ("search", "items") or "collections" in parts[-4:-1])
    return Path(parts[-1]).suffix in (".json", ".geojson") or (is_api and not _is_image(parts[-1]))


def find_scenes(source: Any, options: SceneOptions) -> set[Scene]:
    require("pystac_client", "stac")
    import pystac
    from pystac_client.exceptions import APIError

    start, end = _period(options.datetime)
    name = source if isinstance(source, str) else f"The {type(source).__name__}"
    scenes = []
    try:
        for count, item in enumerate(_items(source, options.datetime and (start, end))):
            if count == MAX_ITEMS:
                raise InputError(f"{name} has over {MAX_ITEMS:,} items. Narrow the search.")
            time = item.datetime or item.common_metadata.start_datetime
            time = time if time.tzinfo else time.replace(tzinfo=UTC)
            if start <= time <= end:
                scenes.append(Scene(_asset_paths(item, options.asset), time))
    except InputError:
        raise
    except (pystac.STACError, pystac.STACTypeError, APIError, *_MALFORMED) as e:
        cause = " ".join(str(e).split())[:200]
        raise InputError(
            f"Cannot read {name} as STAC: {cause}. Give an item, a catalog or a search."
        ) from None
    if not scenes:
        raise InputError(f"{name} has no items. Widen the search, or --datetime.")
    return set(scenes)


def _items(source: Any, period: Any) -> Iterable[Any]:
    import pystac
    import pystac_client
    from pystac_client.stac_api_io import StacApiIO

    if isinstance(source, str):
        url = urlsplit(source)
        parts = url.path.rstrip("/").split("/")
        query: dict[str, Any] = dict(parse_qsl(url.query))
        io = StacApiIO(timeout=60)
        if "://" in source and parts[-1] != "search" and "collections" in parts[-3:-1]:
            at = len(parts) - 1 - parts[::-1].index("collections")
            if not parts[-1].endswith("json") and parts[at + 2 :] in ([], ["items"]):
                query["collections"], parts = parts[at + 1], [*parts[:at], "search"]
        if "://" in source and parts[-1] == "search":
            if period:
                query.setdefault("datetime", "/".join(time.isoformat() for time in period))
            search = url._replace(path="/".join(parts), query="").geturl()
            pages = io.get_pages(search, "GET", query)
            return (pystac.Item.from_dict(item) for page in pages for item in page["features"])
        if (document := io.read_json(source)).get("type") == "FeatureCollection":
            href = source if "://" in source else str(Path(source).absolute())
            return (pystac.Item.from_dict(item, href) for item in document["features"])
        source = pystac.read_dict(document, href=source, stac_io=pystac.StacIO.default())
    if isinstance(source, pystac.Item):
        return [source]
    if isinstance(source, pystac_client.ItemSearch):
        return source.items()
    items: Iterable[Any] = (
        source.get_items(recursive=True) if isinstance(source, pystac.Catalog) else source
    )
    return items


def _asset_paths(item: Any, asked: tuple[str, ...] | None) -> tuple[str, ...]:
    images = {
        key: asset
        for key, asset in item.assets.items()
        if ("tiff" in (asset.media_type or "") or _is_image(urlsplit(asset.href).path))
        and not {"thumbnail", "overview"} & {key, *(asset.roles or ())}
    }
    by_colour = {_colour(key, asset): key for key, asset in images.items()}
    visual = [key for key, asset in images.items() if "visual" in (asset.roles or ())]
    choices = [
        *([key] for key in (*visual, *_USUAL)),
        [by_colour.get(colour, "") for colour in _COLOURS],
        list(images) if len(images) == 1 else [""],
    ]
    keys = asked or next((keys for keys in choices if set(keys) <= images.keys()), None)
    if not keys or not set(keys) <= item.assets.keys():
        raise InputError(
            f"Item {item.id} has the assets {', '.join(item.assets)}. "
            "Name the imagery with --asset: one, or three as red,green,blue."
        )
    return tuple(item.assets[key].get_absolute_href() or item.assets[key].href for key in keys)


def _colour(key: str, asset: Any) -> str:
    bands = asset.extra_fields.get("eo:bands") or asset.extra_fields.get("bands") or [{}]
    band = bands[0] if len(bands) == 1 else {}
    return str(band.get("common_name") or band.get("eo:common_name") or key.lower())


def _is_image(name: str) -> bool:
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
