"""No password, token or signature of a URL is printed, logged or stored."""

import logging
import socket
from dataclasses import fields
from pathlib import Path

import geopandas as gpd
import pytest
import shapely
from scenes import CRS, LEFT, TOP, on_map, write

from tiledroads.cli.commands import all_commands
from tiledroads.errors import InputError
from tiledroads.geo.storage import access
from tiledroads.geo.storage.tables import read_text
from tiledroads.options import flag

# What each command needs, before the option under test is added.
BASICS = {
    "extract": "a.tif -o out.gpkg",
    "clusters": "a.tif -o out.png",
    "evaluate": "a.tif --truth roads.geojson",
    "vehicles": "a.tif -o out.gpkg",
    "landcover": "a.tif --training labels.tif -o out.tif",
    "texture": "a.tif --training labels.tif -o out.tif",
    "compare": "roads.geojson roads.geojson -o out.gpkg",
}
FLAGS = [
    (command.name, spec.metadata.get("flag") or flag(spec.name))
    for command in all_commands()
    for spec in fields(command.options)
    if command.name in BASICS
    and spec.kw_only is True
    and spec.metadata["group"]
    and (spec.metadata["role"] in ("input", "output") or spec.name == "work_dir")
]


@pytest.fixture(autouse=True)
def _files(run, town, monkeypatch, caplog):
    monkeypatch.setattr(access, "FIRST_WAIT_S", 0.001)
    caplog.set_level(logging.DEBUG)
    write("a.tif", town.image[:, :128, :128])
    write("labels.tif", 1 + (town.image[0, :128, :128] > 100).astype("uint8"))
    on_map([[(0, 50), (120, 50)]]).to_file("roads.geojson")


def with_secrets(server, name):
    return server.url.replace("//", "//me:SECRET@") + f"/{name}?sig=SECRET/SECRET&a=SECRET"


@pytest.mark.parametrize("suffix", [".csv", ".tif"])
@pytest.mark.parametrize(("command", "option"), FLAGS)
def test_a_url_that_fails(run, server, caplog, command, option, suffix):
    url = with_secrets(server, "gone" + suffix)
    code, out, err = run(command, *BASICS[command].split(), option, url)
    assert "SECRET" not in out + err + caplog.text
    assert code == 2
    assert "No such option" not in err


def test_urls_that_work(run, server, caplog):
    area = gpd.GeoSeries([shapely.box(LEFT, TOP - 100, LEFT + 100, TOP)], crs=CRS)
    area.to_file(server.folder / "area.geojson")
    area.translate(80).to_file(server.folder / "lake.shp")
    for name in ("a.tif", "roads.geojson"):
        (server.folder / name).write_bytes(Path(name).read_bytes())
    given = {"--aoi": "area.geojson", "--exclude": "lake.shp", "--hints": "roads.geojson"}
    (server.folder / "speeds.csv").write_text("min_width_m,highway,speed_kph\n0,track,9\n")
    given["--speeds"] = "speeds.csv"
    options = [part for key, name in given.items() for part in (key, with_secrets(server, name))]
    options += ["-o", "a.gpkg", "--report", "a.html", "--mask", "m.tif", "--work-dir", "work"]
    for more in (["--dry-run"], ["--json"], ["--overwrite"]):
        code, out, err = run("extract", with_secrets(server, "a.tif"), *options, *more)
        assert (code, "SECRET" in out + err + caplog.text) == (0, False), err
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"lake.shp" in written
    assert b"SECRET" not in written
    assert "SECRET".encode("utf-32-le") not in written  # As NumPy stores text.


def test_a_server_that_is_not_there_is_named_in_plain_words(monkeypatch):
    monkeypatch.setattr("tiledroads.geo.storage.stores._RETRY_WAITS_S", ())
    with socket.socket() as closed, pytest.raises(InputError) as refusal:
        closed.bind(("127.0.0.1", 0))
        read_text(f"http://ann:SECRET@127.0.0.1:{closed.getsockname()[1]}/speeds.csv")
    assert str(refusal.value).endswith(
        "speeds.csv: the server cannot be reached (it refused the connection). Check the URL."
    )
    assert "SECRET" not in str(refusal.value)
