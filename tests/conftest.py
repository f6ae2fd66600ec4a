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
