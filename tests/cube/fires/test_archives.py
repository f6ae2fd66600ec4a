"""Archives as agencies publish them: their ids, years, words, encodings and packages."""

import json
import shutil

import geopandas as gpd
import pandas as pd
import pytest

from embercube.cube.errors import InputError
from embercube.cube.fires.load import load_fires
from embercube.cube.fires.read import describe, make_entry, read_entry, read_fires
from embercube.cube.fires.schemas import GENERIC, is_prescribed
from tests.support.perimeters import days, square, write

TWO = {"name": ["north", "south"], "date": ["2023-07-18", "2024-08-11"]}


def read(path, **options):
    return read_entry(make_entry(path, **options))


def test_rows_with_one_id_and_date_are_one_fire_and_other_ids_never_are(tmp_path):
    shapes = [square(20), square(21), square(20.01), square(20)]
    dates = ["2020-07-01"] * 3 + ["2021-07-01"]
    path = write(tmp_path / "f.gpkg", shapes, code=[7, 7, 8, 7], date=dates)
    fires, _ = read(path, id_column="code")
    assert dict(zip(fires["name"], fires["rows"], strict=True)) == {"7-2020": 2, "8": 1, "7-2021": 1}


def test_long_ids_beside_a_blank_stay_apart(tmp_path):
    ids = pd.array([617700169958293503, 617700169958293504, None], "Int64")
    fires, _ = read(write(tmp_path / "f.gpkg", code=ids, date=["2020-07-01"] * 3), id_column="code")
    assert list(fires["name"][:2]) == ["617700169958293503", "617700169958293504"]


def test_a_fire_with_only_a_year_is_studied_and_filtered_by_it(tmp_path):
    dates = ["2020-07-01", None, "0000/00/00", "1899-12-30", "2017", "soon", None]
    path = write(
        tmp_path / "f.gpkg", name=list("abcdefg"), date=dates, Y=[2020, 2019, 2018, 1950, 0, 2019, 0]
    )
    fires, problems = read(path, year_column="y", since="2018-06-01")
    assert days(fires) == ["2020-07-01", *(f"{year}-01-01" for year in (2019, 2018, 1950, 2017, 2019))]
    assert list(fires["year_only"]) == [False] + [True] * 5
    assert list(fires["excluded_by"]) == ["", "", "", "since", "since", "date"]
    assert [problem.name for problem in problems] == ["f", "g"]


def test_years_alone_are_taken_only_when_asked_for_and_join_no_separate_fires(tmp_path):
    path = write(tmp_path / "ardida.shp", [square(), square(23.52)], Ano=[1990, 1990])
    with pytest.raises(InputError, match="set year_column to 'Ano'"):
        read_fires(path)
    fires = read_fires(path, year_column="Ano")
    assert list(fires["year_only"]) == [True, True] and fires["name"].str.startswith("ardida-1990-").all()


def test_an_archives_early_files_may_lack_the_date_column(tmp_path):
    write(tmp_path / "a.shp", [square(20)], Ano=[1990])
    write(tmp_path / "b.shp", [square(21)], Ano=[2020], QUANDO=["2020-08-01"])
    assert days(read_fires(tmp_path, year_column="Ano", date_column="QUANDO")) == ["1990-01-01", "2020-08-01"]


def test_an_agencys_yearly_outline_of_a_dated_fire_does_not_cover_it(tmp_path):
    own = write(tmp_path / "own.gpkg", [square()], name=["rhodes"], date=["2023-07-18"])
    agency = write(tmp_path / "agency.gpkg", [square(side=0.012)], name=["twin"], year=[2023])
    fires = load_fires([make_entry(own), make_entry(agency, year_column="year")]).set_index("name")
    assert list(fires["studied"]) == [True, False] and fires.geometry["twin"].intersection(square()).area == 0


def test_a_year_that_contradicts_the_date_is_reported_but_a_season_is_not(tmp_path):
    dates = ["2019-11-08", "2019-12-20", "2020-01-04", "2020-10-01", "2021-02-01", "2016-03-01"]
    path = write(tmp_path / "f.gpkg", date=dates, FIRE_YEAR=[2020, 2020, 2020, 2021, 2021, 2016])
    assert not read(path)[1]
    path = write(
        tmp_path / "g.gpkg", date=["2019-12-31", "2091-07-01", "2019-07-01"], Jahr=[2020, 2019, 2019]
    )
    assert [problem.row for problem in read(path)[1]] == [2]
    assert not read(path, year_column="")[1]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"YEAR": 2019, "MONTH": 6, "DAY": 2}, {}),
        ({"Año": "2019", "Mes": "06", "Día": "02"}, {}),
        ({"dd": 2, "mm": 6, "yy": 19}, {"date_column": ["dd", "mm", "yy"]}),
        ({"a": 2019.0, "b": "June", "c": 2.0}, {"date_column": ["a", "b", "c"]}),
        ({"a": 2, "b": 6, "c": 2019}, {"date_column": ["a", "b", "c"], "date_order": "dmy"}),
        ({"when": "02/06/19", "year": 2019}, {"date_column": "when", "date_order": "dmy"}),
        *(({name: "2019-06-02"}, {}) for name in ("ignition_d", "REP_DATE", "FIH_DATE1", "DH_Inicio")),
        *(({name: "02/06/2019"}, {}) for name in ("FECHA_INIC", "Date_Début", "DATA_INCEN", "Datum")),
    ],
)
def test_dates_are_found_in_three_columns_and_under_other_countries_names(tmp_path, columns, options):
    path = write(tmp_path / "f.gpkg", **{name: [value] for name, value in columns.items()})
    assert days(read_fires(path, **options)) == ["2019-06-02"]


def test_an_agencys_usual_order_yields_to_what_the_file_shows(tmp_path):
    columns = {"FIRE_NAME": ["a"], "ALARM_DATE": ["01/07/2020"]}
    assert days(read_fires(write(tmp_path / "a.shp", **columns))) == ["2020-01-07"]
    assert days(read_fires(write(tmp_path / "b.shp", **columns, CONT_DATE=["20/07/2020"]))) == ["2020-07-01"]
    with pytest.raises(InputError, match="ambiguous"):
        read_fires(write(tmp_path / "c.shp", **columns | {"ALARM_DATE": ["01.07.2020"]}))


def test_canadas_parts_join_by_their_id_and_take_the_first_known_date(tmp_path):
    columns = {
        "YEAR": [2023] * 5,
        "NFIREID": [1, 1, 2, 3, 4],
        "GID": ["2023_1", "2023_1", "2023_2", "2023_3", "2023_4"],
        "AG_SDATE": ["2023/06/20", "2023/05/04", "0000/00/00", "0000/00/00", "2023/04/01"],
        "HS_SDATE": ["2023/05/01", "2023/05/01", "2023/07/09", "0000/00/00", "0000/00/00"],
        "PRESCRIBED": [None, None, None, None, "true"],
    }
    fires = read_fires(write(tmp_path / "nbac.shp", crs=3978, **columns))
    assert list(fires["name"]) == ["2023_1", "2023_2", "2023_3"]
    assert (days(fires), list(fires["year_only"])) == (["2023-05-04", "2023-07-09", "2023-01-01"], [0, 0, 1])


@pytest.mark.parametrize(
    ("column", "burns", "wildfires"),
    [
        (
            "FIRETYPE",
            ["BURN", "Planned Burn", "HR", "Fuel reduction", "Cultural burn"],
            ["BUSHFIRE", "Burnt"],
        ),
        (
            "fire_type",
            ["Prescribed Burn", "RX"],
            ["Unplanned burn", "Escaped prescribed fire", "Uncontrolled fire"],
        ),
        ("FIH_FIRE_T", ["PB"], ["WF", "999"]),
        ("Label", ["2019-20 Prescribed Burn"], ["2019-20 Wildfire"]),
        ("CAUSE", ["H-PB"], ["H", "Prescribed burn escape"]),
        ("type", ["Brûlage dirigé", "Naturvårdsbränning"], ["Feu de forêt", None]),
        ("TIPO", ["Quema prescrita", "Fogo controlado", "Fuoco prescritto"], ["Incendio forestal"]),
        ("prescribed", [True], [False]),
    ],
)
def test_prescribed_burns_are_known_by_other_countries_words(column, burns, wildfires):
    marked = is_prescribed(pd.DataFrame({column: burns + wildfires}), GENERIC)
    assert marked.tolist() == [True] * len(burns) + [False] * len(wildfires)


def test_one_cause_is_told_once(tmp_path):
    dates = ["2023-07-18", *(f"0{n % 9 + 1}/10/2020" for n in range(40)), None]
    lines = describe(read(write(tmp_path / "f.gpkg", date=dates))[1]).splitlines()
    assert len(lines) == 2 and "Likewise 39 more: row 3, row 4," in lines[0]


def shapefile(path, name, encoding, stated=None, note="x"):
    frame = gpd.GeoDataFrame(
        {"name": [name], "date": "2023-07-18", "note": note}, geometry=[square()], crs=4326
    )
    frame.to_file(path, encoding=encoding)
    path.with_suffix(".cpg").write_text(stated) if stated else path.with_suffix(".cpg").unlink()
    return path


@pytest.mark.parametrize(
    ("name", "encoding"), [("Évora", "cp1252"), ("Żagań", "iso-8859-2"), ("山火", "cp932")]
)
@pytest.mark.parametrize("stated", [None, "UTF-8"])
def test_text_that_is_not_utf8_asks_for_its_encoding(tmp_path, name, encoding, stated):
    path = shapefile(tmp_path / "f.shp", name, encoding, stated)
    with pytest.raises(InputError, match="Set encoding"):
        read_fires(path)
    assert list(read_fires(path, encoding=encoding)["name"]) == [name]


def test_text_that_nobody_needs_may_be_in_any_encoding(tmp_path):
    path = shapefile(tmp_path / "f.shp", "Oak", "cp1252", note="30° slope")
    assert list(read_fires(path, area=path)["name"]) == ["Oak"]
    with pytest.raises(InputError, match="encoding 'ansi!' is not known"):
        read_fires(path, encoding="ansi!")


def test_geojson_takes_an_encoding_too(tmp_path):
    path = write(tmp_path / "f.geojson", name=["Évora"], date=["2023-07-18"])
    path.write_bytes(path.read_text("utf-8").encode("cp1252"))
    with pytest.raises(InputError, match="Set encoding"):
        read_fires(path)
    assert list(read_fires(path, encoding="windows-1252")["name"]) == ["Évora"]


@pytest.mark.parametrize("saved", ["f.zip", "f.geojson", "f.gpkg"])
def test_a_download_saved_without_its_suffix_is_read(tmp_path, saved):
    (folder := tmp_path / "package").mkdir()
    (folder / "metadata.json").write_text('{"title": "Fires"}')
    write(folder / "f.shp", **TWO)
    shutil.make_archive(tmp_path / "f", "zip", folder) if saved == "f.zip" else write(tmp_path / saved, **TWO)
    assert days(read_fires((tmp_path / saved).rename(tmp_path / "wfs_request=GetFeature"))) == TWO["date"]


def test_zips_are_read_in_folders_and_in_zips_and_share_their_date_order(tmp_path):
    for year, dates in (("2021", ["20/02/21", "14/06/21"]), ("2022", ["03/04/22"])):
        (folder := tmp_path / "made" / year).mkdir(parents=True)
        write(folder / "fires.shp", name=[f"{year} {n}" for n in range(len(dates))], date=dates)
        shutil.make_archive(tmp_path / "years" / year, "zip", folder)
    shutil.copytree(tmp_path / "made" / "2021", tmp_path / "years" / "2021")
    for path in (tmp_path / "years", shutil.make_archive(tmp_path / "all", "zip", tmp_path / "years")):
        fires, _ = read(path)
        assert (days(fires), set(fires["rows"])) == (["2021-02-20", "2021-06-14", "2022-04-03"], {1})


@pytest.mark.parametrize("suffix", ["shp", "gpkg", "geojson", "gdb", "parquet"])
@pytest.mark.parametrize("folder", ["fires!", "a;b#c?"])
def test_any_character_may_be_in_a_folders_name(tmp_path, folder, suffix):
    (tmp_path / "plain").mkdir()
    write(tmp_path / "plain" / f"f.{suffix}", **TWO)
    moved = (tmp_path / "plain").rename(tmp_path / folder)
    assert days(read_fires(moved / f"f.{suffix}")) == days(read_fires(moved)) == TWO["date"]


@pytest.mark.parametrize(
    ("marks", "whole"),
    [
        ({"exceededTransferLimit": True}, False),
        ({"properties": {"exceededTransferLimit": True}}, False),
        ({"numberMatched": 9, "numberReturned": 2}, False),
        ({"totalFeatures": 9}, False),
        ({"exceededTransferLimit": False, "totalFeatures": 2}, True),
    ],
)
def test_a_saved_first_page_is_refused(tmp_path, marks, whole):
    path = write(tmp_path / "f.geojson", **TWO)
    path.write_text(json.dumps(json.loads(path.read_text()) | marks))
    if whole:
        assert len(read_fires(path)) == 2
    else:
        with pytest.raises(InputError, match="is incomplete"):
            read_fires(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<!DOCTYPE html><html></html>", "a web page"),
        ('{"error": {"code": 400, "message": "Invalid URL"}}', "error message, 'Invalid URL'"),
        ('{"type": "FeatureCollection", "features": [{"type": "Fea', "cut short"),
        ('{"fires": []}', "JSON, but not GeoJSON"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ('{"count": 9, "next": "x", "results": [{"shape": null}]}', 'incomplete.*feed = "effis"'),
    ],
)
def test_a_file_that_is_something_else_is_called_that(tmp_path, text, cause):
    (tmp_path / "f.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_fires(tmp_path / "f.json")
