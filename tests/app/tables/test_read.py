import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from embercube.cube import limits
from embercube.cube.errors import InputError
from embercube.cube.fires.schemas import find_column
from embercube.cube.io.vectors import read_areas
from embercube.tables.read import read_points, read_table

CLEAN = "id,lon,lat,count\n007,23.5,38.125,1200\n012,-16.25,28.375,3\n"
EXPECTED = pd.DataFrame(
    {"id": ["007", "012"], "lon": [23.5, -16.25], "lat": [38.125, 28.375], "count": [1200, 3]}
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        EUROPEAN.replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-", "−"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + EUROPEAN,
        "Plots, summer 2023\n\n" + CLEAN.strip(),
        "Plots;;;\n;;;\n" + EUROPEAN.replace("\n012", "\n;;;\n \n012") + ";;;\n",
    ],
)
def test_a_table_as_people_save_it_equals_the_clean_one(save, text):
    pd.testing.assert_frame_equal(read_table(save(text)), EXPECTED)


def test_floats_flags_and_gaps_survive_csv_and_parquet(tmp_path):
    values = np.random.default_rng(0).normal(size=200) * 10.0 ** np.arange(-100, 100)
    values[3] = np.nan
    table = pd.DataFrame({"v": values, "burned": values > 0, "fire": ['a, "b"\nc', "NA"] * 100})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_csv(tmp_path / "e.csv", index=False, sep=";", decimal=",")
    table.to_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "e.csv", "t.parquet"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name), table, check_exact=True)


def test_ids_stay_text(save):
    table = read_table(save("Fire,id\n1.10,12345678901234567890123\n1.1,2\n"), text=["fire"])
    assert table.to_numpy().tolist() == [["1.10", "12345678901234567890123"], ["1.1", "2"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "expected a header"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4: 3 values under 2"),
        ("id,lon,lat\na,23,5,38,1\nb,23,6,38,2\n", "line 2: 5 values under 3"),
        ("a,b\nx,2\ny,4\nTotal,6\n", "is a total"),
        ('a,b\n23.125,"1,2"\n', "'23.125' is ambiguous"),
        ("a;b\n1;1,234\n2;5,678\n", "'1,234' is ambiguous"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_table(save(text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(save, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(save("name\nCáceres\n", encoding))


def test_columns_are_found_whatever_their_case():
    assert find_column(["Fire Name", "LON"], "longitude", "lon") == "LON"
    assert find_column(["Fire Name"], "fire_name") == "Fire Name"
    assert find_column(["Año"], "an\u0303o") == "Año"
    assert find_column(["a"], "b") is None


def test_points_are_the_same_from_any_format_and_crs(save, tmp_path):
    points = read_points(save(EUROPEAN.replace("lon;lat", "Longitude;LAT")))
    assert points.crs == 4326 and list(points["id"]) == ["007", "012"]
    metres = points[["id", "geometry"]].to_crs(3035)
    metres.to_file(tmp_path / "p.gpkg")
    metres.to_parquet(tmp_path / "geo.parquet")
    EXPECTED.to_parquet(tmp_path / "plain.parquet")
    metres.get_coordinates().to_csv(tmp_path / "xy.csv", index=False)
    for name, crs in {"p.gpkg": None, "geo.parquet": None, "plain.parquet": None, "xy.csv": 3035}.items():
        found = read_points(tmp_path / name, crs=crs).get_coordinates().to_numpy()
        assert found == pytest.approx(EXPECTED[["lon", "lat"]].to_numpy())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n23.5,38.1\n", "no CRS"),
        ("a,b\n23.5,38.1\n", "no coordinate columns"),
        ("lon,lat\n34.1,-118.5\n", "row 1.*out of range.*swapped"),
        ("lon,lat\n23.5,\n23.6,\n", "column 'lat' is empty"),
        ("lon,lat\n23.5,38.1\n23.6,38°N\n", "row 2, column 'lat': '38°N'"),
        ("lon,longitude,lat\n1,2,3\n", "ambiguous"),
    ],
)
def test_unclear_coordinates_are_refused(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_points(save(text))


def test_a_row_without_a_place_is_kept(save, tmp_path):
    points = read_points(save("id,x,y\na,500000,4200000\nb,500000,\nc,NA,NA\n"), crs=32634)
    points.to_file(tmp_path / "p.geojson")
    for found in (points, read_points(tmp_path / "p.geojson")):
        assert list(found["id"]) == ["a", "b", "c"] and list(found.geometry.isna()) == [False, True, True]
        assert found.geometry[0].x == pytest.approx(21)


def test_a_column_named_geometry_is_kept(save):
    points = read_points(save("geometry,x,y\nround,500000,4200000\n"), crs="EPSG:32634")
    assert (points["geometry"][0], points.geometry[0].x) == ("round", pytest.approx(21))
    assert points.attrs["source_crs"] == "EPSG:32634"


def test_areas_come_from_a_box_or_a_file(tmp_path):
    assert read_areas("-17, 28,-16,28.5").total_bounds.tolist() == [-17, 28, -16, 28.5]
    zones = gpd.GeoDataFrame({"zone": ["007"]}, geometry=[shapely.box(23, 38, 24, 39)], crs=4326)
    zones.to_crs(3035).to_file(tmp_path / "z.shp")
    found = read_areas(tmp_path / "z.shp")
    assert found["zone"][0] == "007" and found.total_bounds == pytest.approx(zones.total_bounds, abs=0.002)
    # An edge stays where it was drawn, whatever form the area takes.
    drawn = zones.to_crs(3035)
    for given in (tmp_path / "z.shp", drawn, drawn.geometry):
        assert read_areas(given).to_crs(3035).hausdorff_distance(drawn)[0] < 0.01
        assert read_areas(given).count_coordinates()[0] > 400
    assert read_areas(zones.geometry[0]).geom_equals(read_areas((23, 38, 24, 39))).all()
    with pytest.raises(InputError, match="west below east"):
        read_areas("24,38,23,39")
    with pytest.raises(InputError, match="not one point"):
        read_points(tmp_path / "z.shp")


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ("z,1.5,-2.5", [1.5, -2.5]),
        ('z,"1,200.5",3', [1200.5, 3]),
        (" \n,,\nz,NA,4", [np.nan, 4]),
        ("z,oops,4", ["oops", 4]),
    ],
)
def test_a_row_unlike_the_first_hundred_is_read_as_it_is(save, late, expected):
    table = read_table(save("id,v,n\n" + "a,0.25,-1\n" * 100 + late))
    assert len(table) == 101
    np.testing.assert_equal(table.iloc[-1, 1:].tolist(), expected)


def test_values_of_several_lines_survive_a_file_of_many_blocks(tmp_path):
    table = pd.DataFrame({"id": range(60_000), "note": "plain"})
    table.loc[100:, "note"] = "1,a\n" * 15 + "2,b"
    table.to_csv(tmp_path / "t.csv", index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv"), table)


def test_another_encoding_is_named_when_it_shows_late(save):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(save("name,n\n" + "Oak,1\n" * 9000 + "Cáceres,2\n", "cp1252"))


@pytest.mark.parametrize(("name", "most"), [("ROWS", 2), ("VALUES", 8)])
def test_a_table_past_a_limit_is_refused(save, tmp_path, monkeypatch, name, most):
    EXPECTED.to_parquet(tmp_path / "t.parquet")
    limit = getattr(limits, name)
    for path in (save(CLEAN), tmp_path / "t.parquet"):
        monkeypatch.setattr(limits, name, limit._replace(most=most))
        assert len(read_table(path)) == 2
        monkeypatch.setattr(limits, name, limit._replace(most=most - 1))
        with pytest.raises(InputError, match=f"{path.name} has over {most - 1} .*{limit.remedy}"):
            read_table(path)


IDS = [617700169958293503, None, 1617700169958293504]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "gpkg", "geojson", "shp", "fgb", "geoparquet"])
def test_long_ids_beside_a_blank_come_unchanged(tmp_path, suffix):
    path = tmp_path / f"sites.{suffix}"
    table = pd.DataFrame({"cell": pd.array(IDS, "Int64"), "lon": [22.4, 22.5, 22.6], "lat": 38.6})
    points = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table["lon"], table["lat"]), crs=4326)
    writers = {
        "csv": lambda: table.to_csv(path, index=False),
        "parquet": lambda: pq.write_table(pa.table(table).replace_schema_metadata(), path),
        "xlsx": lambda: table.astype({"cell": "string"}).to_excel(path, index=False),
        "geoparquet": lambda: points.to_parquet(path),
    }
    writers.get(suffix, lambda: points.to_file(path))()
    found = read_points(path).sort_values("lon")["cell"]
    assert [None if pd.isna(value) else int(value) for value in found] == IDS


def test_a_long_id_with_a_decimal_point_stays_as_written(tmp_path):
    (path := tmp_path / "sites.csv").write_text("lon,lat,cell\n22.4,38.6,617700169958293503.0\n22.5,38.6,\n")
    assert read_table(path)["cell"][0] == "617700169958293503.0"


def test_a_workbook_is_read_by_the_rules_of_csv(tmp_path):
    rows = [
        ["Plots of 2023", "", "", ""],
        [""] * 4,
        ["id", "Lon", "Lat", "day"],
        ["007", 22.125, 38, pd.Timestamp("2023-07-18")],
    ]
    with pd.ExcelWriter(path := tmp_path / "plots.xlsx") as workbook:
        pd.DataFrame(rows).to_excel(workbook, sheet_name="plots", header=False, index=False)
        pd.DataFrame({"lon": [1.5], "lat": [2.5]}).to_excel(workbook, sheet_name="more", index=False)
    points = read_points(path)
    assert (points["id"][0], points.geometry[0].x, points["day"][0][:10]) == ("007", 22.125, "2023-07-18")
    assert read_points(path, layer="more").geometry[0].y == 2.5
    with pytest.raises(InputError, match=r"plots.xlsx cannot be read as a workbook.*absent"):
        read_points(path, layer="absent")


def test_a_table_in_another_encoding_asks_for_it(tmp_path):
    (path := tmp_path / "sites.csv").write_bytes("lloc;lon;lat\nLlançà;3,15;42,36\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"sites.csv is not UTF-8.*set encoding"):
        read_points(path)
    assert list(read_points(path, encoding="cp1252")["lloc"]) == ["Llançà"]
