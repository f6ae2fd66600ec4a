from pathlib import Path

import pandas as pd
import pytest

from tests.support import query_cubes as simulated


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    result = simulated.build(tmp_path_factory.mktemp("queries"))
    assert not result.problems
    return result


@pytest.fixture(scope="session")
def out(built):
    return Path(built.out)


@pytest.fixture(scope="session")
def truth(built):
    """Every covered pixel of every cube."""
    tables = [pd.DataFrame(simulated.every_pixel(path)) for path in built.cubes.values()]
    return pd.concat(tables, ignore_index=True)
