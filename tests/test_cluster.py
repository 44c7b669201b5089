"""Real `dask scheduler` and `dask worker` processes."""

import os
import shutil
import time
from pathlib import Path

import pytest
from distributed import Client
from scenes import assert_same, maze, write
from servers import dask_cluster

import tiledroads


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
