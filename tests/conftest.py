import os
import socket

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Without keys and an endpoint, GDAL would ask the cloud's metadata address.
_NOWHERE = socket.create_server(("127.0.0.1", 0))
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_S3_ENDPOINT=f"127.0.0.1:{_NOWHERE.getsockname()[1]}",
    AWS_HTTPS="NO",
    PROJ_NETWORK="OFF",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def town():
    from tiledroads.demo.town import generate_town

    return generate_town(640, seed=1)


@pytest.fixture(scope="session")
def town_file(town, tmp_path_factory):
    from scenes import write

    return write(tmp_path_factory.mktemp("town") / "town.tif", town.image)


@pytest.fixture(scope="session")
def town_roads(town_file):
    import tiledroads

    return tiledroads.extract(town_file)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command line in an empty folder, and gives its exit code, stdout and stderr."""
    from tiledroads.cli.main import run

    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (run(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    from servers import range_server

    with range_server(tmp_path_factory.mktemp("served")) as server:
        yield server


@pytest.fixture
def server(_server):
    _server.set()
    return _server
