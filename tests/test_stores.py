"""Keys, certificates and signatures, which every client must honour alike."""

import json
import subprocess
import sys
from types import SimpleNamespace

import botocore.session
import geopandas as gpd
import pyogrio
import pytest
import s3fs
import shapely
from scenes import CRS, LEFT, TOP, maze, write
from servers import answering, minio, serving
from test_stac import catalog, item

import tiledroads
from tiledroads.geo.storage import stores
from tiledroads.geo.storage.access import Access

MASK = "--evidence", "mask"
AREA = gpd.GeoSeries([shapely.box(LEFT, TOP - 100, LEFT + 100, TOP)], crs=CRS)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """A store whose bucket `maps` has a scene and its catalog under `team`."""
    folder = tmp_path_factory.mktemp("store")
    with minio(folder) as address:
        store = s3fs.S3FileSystem(endpoint_url=f"http://{address}", use_listings_cache=False)
        store.mkdir("maps")
        store.put_file(write(folder / "a.tif", maze(200)), "maps/team/in/a.tif")
        documents = {"catalog": catalog(("item", "s3://maps/team/in/a.json"))}
        documents["a"] = item("a", {"visual": {"href": "./a.tif"}})
        for name, document in documents.items():
            store.pipe_file(f"maps/team/in/{name}.json", json.dumps(document).encode())
        yield store, f"http://{address}"


def use_keys_for_prefix(monkeypatch, endpoint, actions, *, may_list):
    allowed = [{"Action": actions, "Resource": "arn:aws:s3:::maps/team/*"}]
    if may_list:
        within = {"StringLike": {"s3:prefix": "team/*"}}
        allowed += [
            {"Action": "s3:ListBucket", "Resource": "arn:aws:s3:::maps", "Condition": within}
        ]
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | a for a in allowed]}
    sts = botocore.session.Session().create_client("sts", "us-east-1", endpoint_url=endpoint)
    role = {"RoleArn": "arn:aws:iam::0:role/team", "RoleSessionName": "team"}
    keys = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
    monkeypatch.setenv("AWS_S3_ENDPOINT", endpoint.removeprefix("http://"))
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("may_list", [True, False])
def test_keys_limited_to_a_prefix(run, bucket, monkeypatch, tmp_path, may_list):
    store, endpoint = bucket
    use_keys_for_prefix(monkeypatch, endpoint, ["s3:GetObject", "s3:PutObject"], may_list=may_list)
    source = "s3://maps/team/in/" + ("" if may_list else "catalog.json")
    output = f"s3://maps/team/{may_list}.gpkg"
    command = "extract", source, *MASK, "--work-dir", "s3://maps/team", "-o", output
    code, _, err = run(*command, "--mask", f"s3://maps/team/{may_list}.tif")
    assert code == 0, err
    assert "--overwrite" in run(*command)[2]

    store.get_file(output, "mine.gpkg")
    AREA.to_file("mine.gpkg", layer="parks")
    store.put_file("mine.gpkg", output)
    err = run(*command, "--mask", f"s3://maps/team/{may_list}.tif", "--overwrite")[2]
    assert ("1 of 1 regions are done" if may_list else "nothing is resumed") in err
    store.get_file(output, "after.gpkg")
    assert {"edges", "parks"} <= set(pyogrio.list_layers("after.gpkg")[:, 0])

    code, _, err = run(*command[:-1], "s3://maps/others/a.gpkg")
    assert (code, "keys may write" in err) == (2, True)


def test_keys_that_cannot_see_a_file_do_not_replace_it(run, bucket, monkeypatch):
    store, endpoint = bucket
    store.pipe_file("maps/team/taken.geojson", b"theirs")
    use_keys_for_prefix(monkeypatch, endpoint, ["s3:PutObject"], may_list=False)
    command = "extract", write("a.tif", maze(200)), *MASK, "-o"
    assert run(*command, "s3://maps/team/new.geojson")[0] == 0
    assert run(*command, "s3://maps/team/taken.geojson")[0] != 0
    assert store.cat_file("maps/team/taken.geojson") == b"theirs"


@pytest.fixture(scope="module")
def private_site(tmp_path_factory):
    """A web server with a certificate that nobody trusts, and that certificate."""
    folder = tmp_path_factory.mktemp("site")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    with serving(folder, certificate, key) as url:
        yield folder, url, certificate


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize(
    "name", ["CURL_CA_BUNDLE", "SSL_CERT_FILE", "AWS_CA_BUNDLE", "GDAL_HTTP_UNSAFESSL", "NONE"]
)
def test_one_certificate_setting_serves_every_client(private_site, monkeypatch, tmp_path, name):
    folder, url, certificate = private_site
    monkeypatch.setattr(stores, "_RETRY_WAITS_S", ())
    monkeypatch.setenv(name, "YES" if "UNSAFE" in name else str(certificate))
    monkeypatch.setenv("AWS_S3_ENDPOINT", url.removeprefix("https://"))
    monkeypatch.setenv("AWS_HTTPS", "YES")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    (site := folder / name).mkdir()
    write(site / "a.tif", maze(200))
    AREA.to_file(site / "area.geojson")
    (site / "a.json").write_text(json.dumps(item("a", {"visual": {"href": "./a.tif"}})))
    if name == "NONE":
        with pytest.raises(tiledroads.InputError, match="CURL_CA_BUNDLE"):
            tiledroads.extract(f"{url}/NONE/a.tif", evidence="mask")
        with pytest.raises(tiledroads.InputError, match="certificate"):
            stores.download(f"{url}/NONE/area.geojson", tmp_path)
        return
    options = {"aoi": f"{url}/{name}/area.geojson", "work_dir": tmp_path, "evidence": "mask"}
    assert tiledroads.extract(f"{url}/{name}/a.json", **options).observed_km2 == 0.01
    system, key = stores.locate(f"s3://{name}/area.geojson")
    assert system.cat_file(key) == (site / "area.geojson").read_bytes()


def test_a_download_is_tried_again_and_keeps_its_signature(tmp_path):
    asked = []

    def answer(path):
        asked.append(path)
        return (503, b"") if len(asked) == 1 else (404, b"") if ".prj" in path else (200, b"x")

    with answering(answer) as url:
        stores.download(f"{url}/a b.shp?sig=a%2Fb%3A%3D", tmp_path)
    assert asked[:2] == ["/a%20b.shp?sig=a%2Fb%3A%3D"] * 2
    assert {path.suffix for path in tmp_path.iterdir()} == {".shp", ".shx", ".dbf", ".cpg"}


def test_a_planetary_computer_token_is_renewed(monkeypatch):
    def sign(url):  # As theirs, it leaves alone what has a token.
        return url if "se=" in url else f"{url}?se=2999-01-01&sig=new"

    url = "https://127.0.0.1/a.tif"
    stale, good = (f"{url}?se={year}-01-01T00%3A00%3A00Z&sig=old" for year in (2020, 2998))
    assert Access(sign).url(stale) == sign(url)
    assert Access(lambda url: url).url(stale) == stale
    monkeypatch.setitem(sys.modules, "planetary_computer", SimpleNamespace(sign=sign))
    assert (Access().url(stale), Access().url(good)) == (sign(url), good)
