import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.offline"]


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real test files."""
    folder = os.environ.get("EMBERCUBE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("EMBERCUBE_TEST_DATA does not name the folder of real test files")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keep the tests out of the user's cache and AWS profile."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("EMBERCUBE_CACHE_DIR", str(folder / "cache"))
        environment.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "credentials"))
        environment.setenv("AWS_CONFIG_FILE", str(folder / "config"))
        environment.delenv("AWS_PROFILE", raising=False)
        yield


@pytest.fixture
def requests_end_with_the_test(monkeypatch):
    """Wait for a failed read's other requests, before the addresses of the stand-ins are undone."""
    from embercube.zarr_store import location

    yield
    location.request_pool().shutdown()
    location._pool_of.cache_clear()
