import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Without keys and an endpoint, GDAL would ask the cloud's metadata address.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_S3_ENDPOINT="127.0.0.1:9"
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
