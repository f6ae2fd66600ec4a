"""The shared cases, each of which copies the form of a real file, and Catalonia's archive as published."""

import geopandas as gpd
import pytest

from embercube.cube.errors import InputError
from embercube.cube.fires.read import make_entry, read_entry, read_fires
from tests.support.perimeters import days


@pytest.fixture
def cases(shared_data):
    return shared_data / "cases"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("whole-hour-utc", {f"At {time}": "2021-12-31" for time in (2159, 2200, 2201, 2300)}),
        ("hazard-reduction", {"Wattle Gully": "2020-10-10"}),
        ("date-in-three-columns", {"ALDER": "2019-06-21"}),
        ("json-not-geojson/rest.json", {"Borgofinto-2021-07-13": "2021-07-13"}),
    ],
)
def test_a_case_gives_its_fires(cases, path, expected):
    fires = read_fires(cases / path)
    assert dict(zip(fires["name"], days(fires), strict=True)) == expected


def test_a_folder_of_zips_gives_a_fire_from_each(cases):
    assert read_fires(cases / "folder-of-zips" / "years")["date"].dt.year.tolist() == [2021, 2022]


def test_the_row_whose_year_disagrees_is_reported(cases):
    assert list(read_fires(cases / "year-disagrees", problems=(problems := []))["name"]) == ["BIRCH"]
    assert "row 1 (ALDER), ALARM_DATE: the date 2021-07-16 is not in the year 2020" in str(problems[0])


@pytest.mark.parametrize(
    ("path", "cause"),
    [("truncated-reply/page.geojson", "is incomplete"), ("json-not-geojson/repr.json", "Python dictionary")],
)
def test_a_case_is_refused_with_its_cause(cases, path, cause):
    with pytest.raises(InputError, match=cause):
        read_fires(cases / path)


@pytest.mark.parametrize(
    ("file", "encoding", "name"),
    [("utf8", None, "VILAFALÇÀ"), ("greek", "cp1253", "Πευκόλοφος"), ("wrongcpg", "cp1252", "VILAFALÇÀ")],
)
def test_names_are_never_garbled(cases, file, encoding, name):
    path = cases / "shapefile-encoding" / f"{file}.shp"
    assert list(read_fires(path, "MUNICIPI", encoding=encoding)["name"]) == [name]
    if encoding:
        with pytest.raises(InputError, match="Set encoding"):
            read_fires(path, "MUNICIPI")


def test_catalonias_yearly_zips_are_its_702_fires(shared_data):
    keys = {
        "id_column": "CODI_FINAL",
        "name_column": "MUNICIPI",
        "where": {"GRID_CODE": 2},
        "encoding": "utf-8",
    }
    fires, problems = read_entry(make_entry(shared_data / "catalonia" / "yearly-zips", **keys))
    fires = fires[fires["studied"]]
    assert (len(fires), fires["rows"].sum()) == (702, 4554 - 179)
    assert not any(problem.wanted for problem in problems)
    joined = gpd.read_parquet(shared_data / "catalonia" / "fires.parquet")
    assert set(days(fires)) == set(joined["date"])
    doubles = 9_049 + 22_936
    assert fires["area_ha"].sum() - doubles == pytest.approx(joined.area.sum() / 1e4, rel=2e-3)
    assert {"Cadaqués", "Llançà"} <= set(fires["name"].str.partition("-")[0])
    assert not fires["name"].str.contains("Ã").any()
