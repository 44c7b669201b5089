"""Real `dask scheduler` and `dask worker` processes."""

import os
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pytest
import s3fs
import shapely
from distributed import Client, get_task_stream
from pyarrow import parquet
from scenes import CRS, LEFT, TOP, assert_same, maze, write
from servers import dask_cluster, minio

import tiledroads
from tiledroads.engine.store import Folder
from tiledroads.jobs.roads.stitch import blocks


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        dask_cluster(tmp_path_factory.mktemp("cluster"), 1) as (address, add_worker, _),
        Client(address, set_as_default=False) as client,
    ):
        client.wait_for_workers(1)
        yield client, add_worker


def test_workers_sign_and_read_for_themselves(cluster, server, town_file, town_roads, tmp_path):
    def sign(url):
        (tmp_path / f"signed-by-{os.getpid()}").touch()
        return f"{url}?expires={time.time() + 5}"

    shutil.copy(town_file, server.folder / "town.tif")
    server.set(tokens=True)
    options = {"client": cluster[0], "sign": sign, "report": tmp_path / "report.html"}
    assert_same(town_roads, tiledroads.extract(f"{server.url}/town.tif", **options))
    assert len(list(tmp_path.glob("signed-by-*"))) == 2


def test_the_command_line_takes_an_address(run, cluster):
    write("a.tif", maze(300))
    command = "extract", "a.tif", "-o", "a.gpkg", "--evidence", "mask", "--overwrite", "--json"
    assert run(*command, "--scheduler", cluster[0].scheduler.address) == run(*command)
    assert "Cannot reach" in run(*command, "--scheduler", "nonsense://x")[2]


def everything(folder, scene, **options):
    """All that a run on several blocks gives, with its files' bytes."""
    zones = gpd.GeoSeries([shapely.Point(LEFT + 300, TOP - 300).buffer(250)], crs=CRS)
    files = {
        "active_nodes": folder / "a.parquet",
        "mask": folder / "m.tif",
        "membership": folder / "p.tif",
    }
    with patch.object(blocks, "BLOCK_SIDE", 512):
        roads = tiledroads.extract(scene, evidence="mask", zones=zones, **files, **options)
    if isinstance(options.get("work_dir"), Path):
        assert not list(options["work_dir"].glob("*/parts-*"))
        shutil.rmtree(options["work_dir"])  # The result does not depend on it.
    assert gpd.read_parquet(files["active_nodes"]).equals(roads.active_nodes)
    assert parquet.ParquetFile(files["active_nodes"]).num_row_groups > 3
    layers = {name: layer.to_frame().to_wkb().to_csv() for name, layer in roads.stored.items()}
    return roads.summary(), layers, files["mask"].read_bytes(), files["membership"].read_bytes()


@pytest.fixture(scope="module")
def on_threads(tmp_path_factory):
    scene = write((folder := tmp_path_factory.mktemp("threads")) / "a.tif", maze(1100)[:700])
    return scene, everything(folder, scene, workers=2)


@pytest.mark.parametrize("store", ["shared", "out of reach", "none"])
def test_workers_stitch_and_write_what_threads_do(
    cluster, on_threads, tmp_path, monkeypatch, store
):
    (scene, expected), client, read = on_threads, cluster[0], []
    options = {"client": client, "tile_size": 192}
    if store != "none":
        options["work_dir"] = tmp_path / "work"
    if store == "out of reach":
        monkeypatch.setattr(Folder, "__reduce__", lambda _: (Folder, (str(tmp_path / "nowhere"),)))
    locate = Folder._locate
    monkeypatch.setattr(Folder, "_locate", lambda own, name: read.append(name) or locate(own, name))
    with get_task_stream(client) as stream:
        assert everything(tmp_path, scene, **options) == expected
    names = {task["key"].rsplit("-", 5)[0].removeprefix("tiledroads-") for task in stream.data}
    assert {"stitch-block", "trace-surface", "finish-block", "compress-tiles"} <= names
    touched = [name for name in read if "region-" in name or "pieces-" in name]
    assert bool(touched) == (store == "out of reach")


def test_workers_share_their_parts_through_a_bucket(on_threads, tmp_path, monkeypatch):
    scene, expected = on_threads
    with minio(tmp_path) as store_address:
        monkeypatch.delenv("AWS_S3_ENDPOINT")
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://{store_address}")
        store = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
        store.mkdir("maps")
        written, write_blob = [], Folder.__setitem__
        monkeypatch.setattr(
            Folder, "__setitem__", lambda *a: written.append(a[1]) or write_blob(*a)
        )
        with dask_cluster(tmp_path / "cluster", 1) as (address, *_):
            found = everything(tmp_path, scene, scheduler=address, work_dir="s3://maps/work")
        assert found == expected
        assert not [name for name in written if name.startswith(("region-", "pieces-", "tiles-"))]
        assert not [name for name in store.find("maps/work") if "parts-" in name]


def test_workers_make_the_class_rasters_and_segments(cluster, tmp_path):
    classes = write(tmp_path / "a.tif", 1 + maze(600)[:200] // 240, nodata=0)

    def files(name, **options):
        paths = [tmp_path / f"{name}{end}" for end in (".tif", "-p.tif", ".parquet")]
        options |= dict(zip(("output", "probability", "segments"), paths, strict=True))
        options |= {"training": classes, "buildings": "2", "method": "maximum-likelihood"}
        summary = tiledroads.landcover(classes, **options).summary()
        return summary, [path.read_bytes() for path in paths]

    with get_task_stream(cluster[0]) as stream:
        assert files("b", client=cluster[0], work_dir=tmp_path / "work") == files("c")
    names = {task["key"].rsplit("-", 5)[0].removeprefix("tiledroads-") for task in stream.data}
    assert {"compress-tiles", "triangulate", "square-buildings", "join-segments"} <= names


def test_a_worker_may_be_killed(cluster, tmp_path):
    client, add_worker = cluster
    path, options = write(tmp_path / "a.tif", maze(1200)), {"evidence": "mask", "tile_size": 64}
    victim = add_worker()
    client.wait_for_workers(2)

    def progress(done, total):
        if done:
            victim.kill()

    survived = tiledroads.extract(path, client=client, progress=progress, **options)
    assert victim.wait() < 0
    assert_same(tiledroads.extract(path, evidence="mask"), survived)


def test_a_damaged_file_is_named_from_a_worker(cluster, tmp_path):
    path = write(tmp_path / "cut.tif", maze(900))
    os.truncate(path, 400_000)
    with pytest.raises(tiledroads.InputError, match=r"cut\.tif.*truncated"):
        tiledroads.extract(path, client=cluster[0], evidence="mask")


def test_a_worker_of_another_version_is_named(cluster, town_file, tmp_path):
    client, add_worker = cluster
    shutil.copytree(Path(tiledroads.__file__).parent, tmp_path / "tiledroads")
    (tmp_path / "tiledroads/version.py").write_text('VERSION = "0.0.1"')
    known = set(client.nthreads())
    old = add_worker(env=os.environ | {"PYTHONPATH": str(tmp_path)})
    client.wait_for_workers(len(known) + 1)
    (address,) = set(client.nthreads()) - known
    with pytest.raises(tiledroads.InputError, match=f"{address} has 0.0.1"):
        tiledroads.extract(town_file, client=client)
    old.kill()


def test_change_and_its_report_are_the_same_on_a_cluster(cluster, town, town_file, tmp_path):
    image = town.image.copy()
    image[:, 200:400] = np.reshape([96, 108, 70], (3, 1, 1))
    dates = write(tmp_path / "before.tif", image), town_file
    found = tiledroads.change(*dates, client=cluster[0], report=tmp_path / "changes.html")
    assert found.summary()["new_km"] > 0.3
    assert found.changes.equals(tiledroads.change(*dates).changes)


def test_compare_and_its_review_page_are_the_same_on_a_cluster(
    cluster, town_file, town_roads, tmp_path
):
    existing, page = town_roads.edges[["geometry"]].iloc[5:], tmp_path / "review.html"
    found = tiledroads.compare(
        town_roads, existing, client=cluster[0], imagery=town_file, report=page
    )
    assert found.totals["new_roads"] > 0 and "data:image" in page.read_text()
    assert found.edges.equals(tiledroads.compare(town_roads, existing).edges)
