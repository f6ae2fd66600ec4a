import pandas as pd
import pytest
import shapely

import embercube as ec
from embercube.cube import limits
from embercube.cube.query import statistics
from tests.support.query_cubes import EPSG, X, Y

PARCELS = [shapely.box(x, Y + 1300, x + 20, Y + 1320) for x in (X + 90_000, X - 1300, X - 1200, X - 3100)]


@pytest.mark.parametrize("pooled", [False, True])
def test_statistics_are_the_same_in_batches(out, tmp_path, monkeypatch, pooled):
    def tables():
        ec.polygon_stats(out, PARCELS, crs=EPSG, pooled=pooled, to=tmp_path / "s.parquet")
        return ec.polygon_stats(out, PARCELS, crs=EPSG, pooled=pooled), pd.read_parquet(
            tmp_path / "s.parquet"
        )

    whole = tables()
    monkeypatch.setattr(statistics, "ROWS_PER_BATCH", 1)
    for found, expected in zip(tables(), whole, strict=True):
        pd.testing.assert_frame_equal(found, expected)


def test_too_many_statistics_are_refused(out, monkeypatch):
    monkeypatch.setattr(limits, "STATISTICS", limits.STATISTICS._replace(most=4 * 3 * 5))
    assert len(ec.polygon_stats(out, PARCELS, crs=EPSG, pooled=True, descriptors="plain")) == 4
    with pytest.raises(ec.InputError, match=r"4 polygons has over 60 values.*--descriptor"):
        ec.polygon_stats(out, PARCELS, crs=EPSG)
