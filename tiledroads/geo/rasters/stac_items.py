"""Walking STAC catalogs and paging through APIs. Importing this needs the `stac` extra."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pystac
from pystac_client import Client, CollectionClient, ItemSearch
from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from tiledroads.geo.storage import network
from tiledroads.geo.storage.paths import is_url, plain_name
from tiledroads.geo.storage.stores import download

RETRY = Retry(5, backoff_factor=0.25, status_forcelist=network.RETRY_STATUSES, allowed_methods=None)


class _Adapter(HTTPAdapter):
    """Gives requests our network settings. pystac-client overrides those of its session."""

    def send(self, request: Any, *arguments: Any, **options: Any) -> Any:
        options["verify"] = network.trusted_certificates()
        options["cert"] = network.client_certificate()
        options["proxies"] = {**(options.get("proxies") or {}), **network.proxies()}
        return super().send(request, *arguments, **options)


class _Reader(StacApiIO):
    """pystac-client's reader, which here also follows links to files and object stores."""

    def __init__(self) -> None:
        super().__init__(timeout=(network.CONNECT_TIMEOUT_S, network.READ_TIMEOUT_S))
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, _Adapter(max_retries=RETRY))

    def read_text(self, source: Any, *arguments: Any, **options: Any) -> str:
        if isinstance(source, pystac.Link) or _is_web(source):
            return super().read_text(source, *arguments, **options)
        with tempfile.TemporaryDirectory() as folder:
            path = download(source, Path(folder)) if is_url(source) else Path(source)
            return path.read_text("utf-8-sig")


def items_of(source: Any, interval: str | None) -> Iterable[pystac.Item]:
    """The items of a path, a URL or a pystac object.

    An API is asked only for those in `interval`, which is "START/END" in RFC 3339.
    """
    if isinstance(source, str):
        return _items_at(_Reader(), source, {"datetime": interval} if interval else {}, set())
    if isinstance(source, pystac.Item):
        return [source]
    if isinstance(source, ItemSearch):
        return source.items()
    if isinstance(source, CollectionClient):
        client, link = source.get_root(), source.get_single_link("items")
        if link is None or client.conforms_to("ITEM_SEARCH"):
            return source.get_items()
        return ItemSearch(link.href, method="GET", client=client, datetime=interval).items()
    if isinstance(source, Client) and source.conforms_to("ITEM_SEARCH"):
        return source.search(datetime=interval).items()
    if isinstance(source, Client) and source.conforms_to("FEATURES"):
        return chain.from_iterable(items_of(one, interval) for one in source.get_collections())
    if isinstance(source, pystac.Catalog):
        return source.get_items(recursive=True)
    return list(source)


def _items_at(
    reader: _Reader, name: str, query: dict[str, str], seen: set[str]
) -> Iterator[pystac.Item]:
    """The items of one document and of all beneath it. Links may go round in a circle."""
    href = name if is_url(name := plain_name(name)) else str(Path(name).absolute())
    if href in seen:
        return
    seen.add(href)
    url = urlsplit(href)
    parts = url.path.rstrip("/").split("/")
    if _is_web(href) and not parts[-1].endswith("json"):
        if parts[-1] == "search":
            yield from _paged(reader, href, query)
            return
        folders = parts[:-1] if parts[-1] == "items" else parts
        if folders[-2:-1] == ["collections"]:
            root = url._replace(path="/".join(folders[:-2]))
            yield from _of_collection(reader, root.geturl(), folders[-1], query)
            return
    document = reader.read_json(href)
    if document.get("type") == "FeatureCollection":
        is_paged = any(link.get("rel") == "next" for link in document.get("links", ()))
        features = (pystac.Item.from_dict(item, href) for item in document["features"])
        yield from _paged(reader, href, {}) if is_paged and _is_web(href) else features
        return
    found = pystac.read_dict(document, href)
    if isinstance(found, pystac.Item):
        yield found
        return
    links = [link for link in found.links if link.rel in ("item", "child")]
    for link in links or found.get_links("items")[:1]:
        target = link.target if "://" in str(link.target) else link.absolute_href
        yield from _items_at(reader, str(target), query, seen)


def _of_collection(
    reader: _Reader, root: str, collection: str, query: dict[str, str]
) -> Iterator[pystac.Item]:
    """An API may offer a collection's items (Features), a search (Item Search), or both."""
    base, mark, given = root.partition("?")
    items = _paged(reader, f"{base}/collections/{collection}/items{mark}{given}", query)
    try:
        first = next(items, None)
    except APIError as error:
        if getattr(error, "status_code", None) not in (404, 405, 501):
            raise
        return _paged(reader, f"{base}/search{mark}{given}", query | {"collections": collection})
    return chain([first] if first else [], items)


def _paged(reader: _Reader, url: str, query: dict[str, str]) -> Iterator[pystac.Item]:
    """What the URL itself asks for comes before `query`."""
    base, _, given = url.partition("?")
    for page in reader.get_pages(base, "GET", query | dict(parse_qsl(given))):
        yield from map(pystac.Item.from_dict, page["features"])


def _is_web(name: str) -> bool:
    return name.startswith(("http://", "https://"))
