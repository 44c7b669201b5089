"""STAC as catalogs and APIs really serve it."""

import json
import logging
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from pystac_client import Client
from servers import answering

from tiledroads.errors import InputError
from tiledroads.geo.rasters import stac_items
from tiledroads.geo.rasters.stac import MaskAsset, find_scenes
from tiledroads.geo.storage import network
from tiledroads.options import SceneOptions

TIFF = "image/tiff; application=geotiff"


def item(name, assets=None, **properties):
    assets = assets or {"visual": {}}
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "geometry": None,
        "properties": {"datetime": "2024-06-01T00:00:00Z"} | properties,
        "links": [],
        "assets": {k: {"href": f"/{name}/{k}", "type": TIFF} | v for k, v in assets.items()},
    }


def catalog(*links, **fields):
    links = [{"rel": rel, "href": str(href)} for rel, href in links]
    basics = {"type": "Catalog", "stac_version": "1.0.0", "id": "c", "description": "-"}
    return basics | {"links": links} | fields


def page(*items, following=None):
    links = [{"rel": "next", "href": following}] if following else []
    return {"type": "FeatureCollection", "features": items, "links": links}


def save(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return str(path)


def paths(source, **options):
    return sorted(scene.paths for scene in find_scenes(source, SceneOptions(**options)))


@contextmanager
def api(documents, failures=0):
    """Serves JSON by path, after failing so many times. Gives its URL and the queries."""
    queries = []

    def answer(path):
        url = urlsplit(path)
        queries.append(dict(parse_qsl(url.query)))
        if len(queries) <= failures:
            return 503, b""
        text = json.dumps(documents.get(url.path)).replace("ROOT", root)
        return 200 if url.path in documents else 404, text.encode()

    with answering(answer) as root:
        yield root, queries


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(stac_items, "RETRY", stac_items.RETRY.new(backoff_factor=0))


@pytest.mark.parametrize("period", ["2021", "2022-03", "2023-12-31/..", "../2021-01-01"])
@pytest.mark.parametrize("own_time", [None, "2021-06-01T00:00:00Z"])
def test_a_period_keeps_the_items_that_overlap_it(tmp_path, period, own_time):
    span = {"start_datetime": "2021-01-01T00:00:00Z", "end_datetime": "2023-12-31T12:00:00Z"}
    source = save(tmp_path / "a.json", item("a", datetime=own_time, **span))
    assert paths(source, datetime=period) == [("/a/visual",)]
    with pytest.raises(InputError, match="no items"):
        paths(source, datetime="2024")


def test_asset_keys_that_differ_by_item(tmp_path):
    named = {"B04": "red", "B03": "green", "B02": "blue"}
    items = [
        item("a", {k: {"eo:bands": [{"name": k, "common_name": c}]} for k, c in named.items()}),
        item("b", {c: {"bands": [{"name": k, "eo:common_name": c}]} for k, c in named.items()}),
    ]
    expected = [("/a/B04", "/a/B03", "/a/B02"), ("/b/red", "/b/green", "/b/blue")]
    source = save(tmp_path / "bands.json", page(*items))
    for asked in (None, "red,green,blue", "B04,B03,B02"):
        assert paths(source, asset=asked) == expected

    items = [item("a", {"a_visual": {}, "a_pan": {}}), item("b", {"Visual": {}, "pan": {}})]
    source = save(tmp_path / "keys.json", page(*items))
    assert paths(source) == paths(source, asset="visual") == [("/a/a_visual",), ("/b/Visual",)]
    with pytest.raises(InputError, match="Item a has the assets a_visual, a_pan"):
        paths(source, asset="nir")


def test_an_item_brings_its_date_and_masks(tmp_path):
    classes = [{"value": 1, "name": "Clear"}, {"value": 2, "name": "Cloud"}]
    assets = {
        "ortho_analytic": {},
        "ortho_udm2": {},
        "m": {"roles": ["cloud"], "classification:classes": classes},
        "cloud-outlines": {"type": "application/geo+json"},
    }
    (scene,) = find_scenes(save(tmp_path / "a.json", item("a", assets)), SceneOptions())
    assert (scene.paths, scene.time) == (("/a/ortho_analytic",), datetime(2024, 6, 1, tzinfo=UTC))
    assert scene.masks == (
        MaskAsset("udm2", "/a/ortho_udm2"),
        MaskAsset("cloud", "/a/m", ((1, "clear"), (2, "cloud"))),
    )


def test_file_links_and_links_in_a_circle(tmp_path):
    folder = tmp_path / "my maps"
    assets = [{"visual": {"href": href}} for href in ((folder / "a.tif").as_uri(), "./b.tif")]
    one, _ = (save(folder / f"{i}.json", item(str(i), a)) for i, a in enumerate(assets))
    links = ("item", Path(one).as_uri()), ("item", "./1.json"), ("child", "./catalog.json")
    source = Path(save(folder / "catalog.json", catalog(*links))).as_uri()
    assert paths(source) == [(str(folder / "a.tif"),), (str(folder / "b.tif"),)]


@pytest.mark.filterwarnings("ignore:Server does not conform")
def test_an_api_with_no_search_that_fails_at_first():
    extent = {"spatial": {"bbox": [[0, 0, 1, 1]]}, "temporal": {"interval": [[None, None]]}}
    links = ("items", "ROOT/collections/c/items"), ("root", "ROOT/")
    collection = catalog(*links, type="Collection", license="other", extent=extent)
    parts = ("core", "collections", "ogcapi-features")
    conforms = [f"https://api.stacspec.org/v1.0.0/{part}" for part in parts]
    a, b = (item(name, {"visual": {"href": f"s3://maps/{name}.tif"}}) for name in "ab")
    documents = {
        "/": catalog(("data", "ROOT/collections"), conformsTo=conforms),
        "/collections": {"collections": [collection], "links": []},
        "/collections/c/items": page(a, following="ROOT/more"),
        "/more": page(b),
        "/c.json": collection,
    }
    both = [("s3://maps/a.tif",), ("s3://maps/b.tif",)]
    with api(documents, failures=3) as (root, queries):
        assert paths(f"{root}/collections/c?bbox=0,0,1,1", datetime="2024") == both
        period = "2024-01-01T00:00:00Z/2024-12-31T23:59:59.999999Z"
        assert queries[3] == {"bbox": "0,0,1,1", "datetime": period}
        for source in (f"{root}/collections/c/items", f"{root}/c.json", Client.open(root + "/")):
            assert paths(source) == both


def test_a_page_that_fails_stops_the_run_and_shows_no_secret(caplog):
    caplog.set_level(logging.DEBUG)
    with api({"/search": page(item("a"), following="ROOT/gone?token=SECRET")}) as (root, _):
        url = root.replace("//", "//me:SECRET@") + "/search?token=SECRET"
        with pytest.raises(InputError, match="as STAC") as raised:
            paths(url)
    assert "/search" in caplog.text
    assert "SECRET" not in caplog.text + str(raised.value)
    assert "Basic" not in caplog.text


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(network, "READ_TIMEOUT_S", 0.02)
    server.set(delay=0.5)
    with pytest.raises(InputError, match="timed out"):
        paths(f"{server.url}/search")
