"""`embercube init` and `embercube fires`."""

import json
import re

import pytest
from typer.testing import CliRunner

from embercube.cli import application
from embercube.cube.errors import InputError
from embercube.cube.fires.load import load_fires
from embercube.study.file import load_study
from embercube.study.template import write_study
from tests.support.perimeters import square, write


def command(*arguments):
    return CliRunner().invoke(application(), list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def perimeters(tmp_path):
    dates = ["2023-07-18", "2024-08-11", "2005-06-01"]
    return write(
        tmp_path / "fires.gpkg", name=["north", "south", "old"], date=dates, STATE=["CA", "OR", "CA"]
    )


def test_init_writes_a_study_that_loads_and_keeps_every_year(perimeters, tmp_path):
    out = tmp_path / "studies" / "mine.toml"
    assert command("init", perimeters, "emsr675", "--out", out).exit_code == 0
    study = load_study(out)
    assert 'path = "../fires.gpkg"' in out.read_text()
    assert study.fires[1].cems == "EMSR675"
    assert list(load_fires(study.fires[:1])["studied"]) == [True, True, True]
    assert set(study.descriptors) == {"worldcover", "terrain"}
    command("init", perimeters, "--since", "2018-01-01", "--out", tmp_path / "recent.toml")
    assert set(load_study(tmp_path / "recent.toml").descriptors) == {
        "s2",
        "tessera",
        "alphaearth",
        "worldcover",
    }


@pytest.mark.parametrize(
    ("lon", "lat", "feed"),
    [(1.5, 41.5, "effis"), (-121, 38, "calfire"), (-117, 39, "nifc"), (-150, 64, "nifc")],
)
def test_init_for_an_area_alone_takes_the_feed_that_covers_it(tmp_path, lon, lat, feed):
    area = write(tmp_path / "area.geojson", [square(lon, lat, 0.5)])
    result = command("init", "--area", area, "--out", tmp_path / "study.toml")
    study = load_study(tmp_path / "study.toml")
    assert (study.fires[0].feed, study.fires[0].area, study.fires[0].since) == (feed, str(area), None)
    assert set(study.descriptors) == {"worldcover", "terrain"} and "embercube map" in result.stdout


@pytest.mark.parametrize("area", ["149,-34,150,-33", "-121,52,-120,53", "-105,24,-104,25"])
def test_init_says_when_no_feed_covers_an_area(tmp_path, area):
    with pytest.raises(InputError, match="No feed covers"):
        write_study([], tmp_path / "study.toml", area=area)


def test_the_options_for_columns_reach_the_study(tmp_path):
    path = write(tmp_path / "f.shp", code=["a", "b"], J=[2020, 2021], M=[7, None], T=[18, None])
    options = ["--id-column", "code", "--date-column", "J,M,T", "--year-column", "J", "--encoding", "latin1"]
    shown = command("fires", path, *options).stdout
    assert re.search(r"a +2020-07-18 .*\n *b +2021 ", shown) and "Known only by their year: 1." in shown
    command("init", path, *options, "--out", tmp_path / "study.toml")
    assert list(load_fires(load_study(tmp_path / "study.toml").fires)["year_only"]) == [False, True]


def test_every_commented_setting_is_valid(perimeters, tmp_path):
    write_study([perimeters], tmp_path / "study.toml")
    text = re.sub(r"(?m)^# (\w+ = |\[)", r"\1", (tmp_path / "study.toml").read_text())
    (tmp_path / "all.toml").write_text(text)
    study = load_study(tmp_path / "all.toml")
    assert study.fires[0].min_ha == 500 and "fuel" in study.descriptors


def test_init_never_overwrites_and_writes_nothing_for_bad_input(perimeters, tmp_path):
    out = tmp_path / "study.toml"
    with pytest.raises(InputError, match="does not exist"):
        write_study([tmp_path / "absent.shp"], out)
    assert not out.exists()
    out.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_study([perimeters], out)
    assert out.read_text() == "mine"


def test_users_text_stays_text(tmp_path):
    odd = 'Évia 🔥 "north" \\ #1\n[labels]\x7f'
    path = write(tmp_path / "it's #1.gpkg", name=[odd], date=["2023-07-18"], **{"a.b = c": [odd]})
    write_study([path], tmp_path / "study.toml", region=odd, where={"a.b = c": odd})
    entry = load_study(tmp_path / "study.toml").fires[0]
    assert (entry.path, entry.region, entry.where) == (str(path), odd, {"a.b = c": odd})


def test_fires_prints_the_studied_fires_and_counts_the_rest(perimeters):
    result = command("fires", perimeters, "--where", "state=ca", "--since", "2018-01-01")
    assert re.search(r"north +2023-07-18 +97\.5 ", result.stdout) and "south" not in result.stdout
    assert "1 fire, 97 ha. Not studied: " in result.stdout


def test_fires_reports_bad_rows_and_exits_with_1(tmp_path):
    path = write(tmp_path / "f.gpkg", name=["a", "b"], date=["2023-07-18", "01/02/2024"])
    result = command("fires", path, "--json")
    facts = json.loads(result.stdout)
    assert (result.exit_code, len(facts["fires"]), facts["problems"][0]["row"]) == (1, 1, 2)
    result = command("fires", path, "--json", "--date-order", "dmy")
    assert (result.exit_code, json.loads(result.stdout)["fires"][1]["date"]) == (0, "2024-02-01")
