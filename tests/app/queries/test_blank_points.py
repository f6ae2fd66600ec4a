import pandas as pd

from embercube.queries.functions import query
from tests.support.query_cubes import EPSG, X, Y


def test_a_row_with_a_blank_coordinate_is_kept_and_not_covered(out, tmp_path):
    table = pd.DataFrame({"id": ["a", "b", "c"], "x": [X - 1300, X, None], "y": [Y + 1300, None, None]})
    table.to_csv(tmp_path / "points.csv", index=False)
    for points in (tmp_path / "points.csv", table):
        found = [query(out, points, crs=EPSG, fires="corner")]
        for name, read in (("rows.csv", pd.read_csv), ("rows.parquet", pd.read_parquet)):
            query(out, points, crs=EPSG, fires="corner", to=tmp_path / name)
            found.append(read(tmp_path / name))
        for rows in found:
            assert dict(zip(rows["id"], rows["covered"], strict=True)) == {"a": True, "b": False, "c": False}
