"""Imagery on a web server and in an object store."""

import json
import logging
import re
import shutil
import time
from uuid import uuid4

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import s3fs
from scenes import LEFT, TOP, assert_same, maze, write, write_warped
from servers import minio

import tiledroads
from tiledroads.geo.storage import access

MASK = {"evidence": "mask", "tile_size": 128}


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(access, "FIRST_WAIT_S", 0.001)
    monkeypatch.setattr(access, "LONGEST_WAIT_S", 0.01)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    noisy = maze(1000) + np.random.default_rng(0).integers(8, size=(1000, 1000), dtype=np.uint8)
    path = write(tmp_path_factory.mktemp("cloud") / "a.tif", noisy, driver="COG", blocksize=128)
    return path, tiledroads.extract(path, **MASK)


def serve(server, path):
    """Under a new name, which GDAL has not cached."""
    name = uuid4().hex + ".tif"
    shutil.copy(path, server.folder / name)
    return f"{server.url}/{name}"


def test_http_gives_the_same_network(server, town_file, town_roads):
    assert_same(town_roads, tiledroads.extract(serve(server, town_file)))


@pytest.mark.parametrize("attempt", range(3))
def test_a_fifth_of_the_requests_fail(server, local, attempt):
    server.set(failing=0.2)
    assert_same(local[1], tiledroads.extract(serve(server, local[0]), **MASK))
    assert sum(bool(request.get("fault")) for request in server.set()) > 3


@pytest.mark.parametrize("attempt", range(3))
def test_failing_files_under_a_vrt_leave_no_hole(server, local, tmp_path, attempt):
    rasterio.shutil.copy(f"/vsicurl/{serve(server, local[0])}", tmp_path / "a.vrt", "VRT")
    text = (tmp_path / "a.vrt").read_text()
    (tmp_path / "a.vrt").write_text(re.sub(r"http://[^<]*", serve(server, local[0]), text))
    server.set(failing=0.2)
    assert_same(local[1], tiledroads.extract(tmp_path / "a.vrt", **MASK))


def test_a_read_that_keeps_failing_stops_the_run_and_names_the_window(run, server, local, tmp_path):
    url = serve(server, local[0])
    server.set(broken_from=local[0].stat().st_size * 9 // 10)
    code, _, err = run("extract", url + "?sig=SECRET", "-o", "out.gpkg", "--evidence", "mask")
    assert (code, url in err, "rows " in err, "SECRET" in err) == (1, True, True, False)
    assert not list(tmp_path.iterdir())


def test_all_bad_sources_are_listed_at_once(run, server, local):
    urls = [f"{server.url}/gone-1.tif", serve(server, local[0]), f"{server.url}/gone-2.tif"]
    code, _, err = run("extract", *urls, "-o", "out.gpkg")
    assert (code, "2 of 3" in err, "gone-1" in err, "gone-2" in err) == (2, True, True, True)


def test_an_expired_signature_is_renewed_and_never_shown(server, local, tmp_path, caplog):
    issued = []

    def sign(url):
        issued.append(url)
        stale = len(issued) % 5 == 0
        return f"{url}?sig=SECRET&expires={time.time() + (-1 if stale else 5)}"

    caplog.set_level(logging.DEBUG)
    url, outputs = (
        serve(server, local[0]),
        {"report": tmp_path / "a.html", "mask": tmp_path / "a.tif"},
    )
    server.set(tokens=True)
    with pytest.raises(tiledroads.InputError, match=r"denied.*`sign`"):
        tiledroads.extract(url, **MASK)
    options = {"sign": sign, "work_dir": tmp_path / "work", **outputs, **MASK}
    assert_same(local[1], tiledroads.extract(url, tmp_path / "a.gpkg", **options))
    assert any(request.get("fault") == "expired" for request in server.set(tokens=True))
    signed = f"{url}?sig=SECRET&expires={time.time() + 600}"
    tiledroads.extract(signed, tmp_path / "b.gpkg", report=tmp_path / "b.html", **MASK)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"SECRET" not in written
    assert "SECRET" not in caplog.text


def test_a_new_signature_redoes_nothing_and_new_content_everything(server, local, tmp_path):
    url, calls = serve(server, local[0]), []
    options = {"work_dir": tmp_path, "progress": lambda done, total: calls.append(total), **MASK}

    def tiles_run(signature):
        tiledroads.extract(f"{url}?sig={signature}", **options)
        return calls[-1]

    assert [tiles_run(1), tiles_run(2)] == [64, 0]
    (server.folder / url.rpartition("/")[2]).touch()
    assert tiles_run(3) == 64


def test_overviews_and_aoi_limit_what_is_fetched(server, town, tmp_path):
    image = town.image[:, :400, :400].repeat(4, 1).repeat(4, 2)
    image += np.random.default_rng(0).integers(3, size=image.shape, dtype=np.uint8)
    quarter = rasterio.Affine(0.25, 0, LEFT, 0, -0.25, TOP)
    fine = write(
        tmp_path / "a.tif", image, transform=quarter, driver="COG", compress="none", blocksize=128
    )
    assert len(tiledroads.extract(serve(server, fine)).edges) > 10
    assert sum(request["bytes"] for request in server.set()) < fine.stat().st_size / 4

    wide = write(tmp_path / "b.tif", np.tile(town.image, (3, 3)), driver="COG", blocksize=128)
    corner = LEFT, TOP - 300, LEFT + 300, TOP
    assert tiledroads.extract(serve(server, wide), aoi=corner).observed_km2 == 0.09
    assert sum(request["bytes"] for request in server.set()) < wide.stat().st_size / 5


def test_a_mask_beside_a_remote_file_is_honoured(server):
    path = write(server.folder / "masked.tif", maze(200))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as dataset:
        dataset.write_mask(np.arange(200 * 200).reshape(200, 200) < 100 * 200)
    assert tiledroads.extract(f"{server.url}/masked.tif", **MASK).observed_km2 == 0.02
    with pytest.raises(tiledroads.InputError, match="mask inside it"):
        tiledroads.extract(f"{server.url}/masked.tif?sig=1", **MASK)


def test_a_url_as_people_paste_it(server, tmp_path):
    write(server.folder / "道 1.tif", maze(200))
    write(server.folder / "cloud.tif", np.ones((100, 200), np.uint8))
    url = server.url.replace("//", "//me:SECRET@") + "/道 1.tif?sig=SECRET"
    options = {"work_dir": tmp_path, "exclude": f"{server.url}/cloud.tif?sig=1", **MASK}
    assert tiledroads.extract(url, **options).observed_km2 == 0.02


def test_requester_pays_only_when_asked(server, town, monkeypatch):
    monkeypatch.setenv("AWS_S3_ENDPOINT", server.url.removeprefix("http://"))
    (server.folder / "bucket").mkdir(exist_ok=True)
    for asked, header in ((False, None), (True, "requester")):
        write_warped(server.folder / f"bucket/{asked}.tif", town.image[:, :99, :99], "EPSG:4326")
        tiledroads.extract(f"s3://bucket/{asked}.tif", requester_pays=asked)
        assert {request["payer"] for request in server.set()} == {header}


def test_sources_checkpoints_and_outputs_on_s3(run, local, tmp_path, monkeypatch):
    with minio(tmp_path) as address:
        monkeypatch.delenv("AWS_S3_ENDPOINT")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
        store = s3fs.S3FileSystem(endpoint_url=f"http://{address}", use_listings_cache=False)
        store.mkdir("roads")
        store.put_file(local[0], "roads/my scene.tif")
        command = ["extract", "s3://roads/my scene.tif", "--evidence", "mask", "--json"]
        command += ["--work-dir", "s3://roads/work", "-o", "s3://roads/out.parquet"]

        code, out, err = run(*command)
        assert (code, json.loads(out)["edges"], "0 of 1" in err) == (0, len(local[1].edges), True)
        with store.open("roads/out.parquet") as file:
            assert gpd.read_parquet(file).geometry.equals(local[1].edges.geometry)
        assert "--overwrite" in run(*command)[2]
        assert "1 of 1 regions are done" in run(*command, "--overwrite")[2]
        assert "bucket" in run(*command[:-1], "s3://nowhere/out.gpkg")[2]

        assert tiledroads.estimate(["s3://roads/", "s3://roads/my*.tif"])["sources"] == 2

        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        code, _, err = run("extract", "s3://roads/other.tif", "-o", "out.gpkg")
        assert (code, "denied" in err, "wrong-secret" in err) == (2, True, False)

        everyone = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        policy = {
            "Version": "2012-10-17",
            "Statement": [everyone | {"Resource": "arn:aws:s3:::roads/*"}],
        }
        store.call_s3("put_bucket_policy", Bucket="roads", Policy=json.dumps(policy))
        monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
        public = *command[:5], "--work-dir", "work", "-o", "a.gpkg", "--overwrite"
        assert ["1 of 1" in run(*public)[2] for _ in "ab"] == [False, True]
        store.put_file(local[0], "roads/my scene.tif")
        assert "1 of 1" in run(*public)[2]
        store.pipe_file("roads/my scene.tif", local[0].read_bytes() + b"more")
        assert "0 of 1" in run(*public)[2]
