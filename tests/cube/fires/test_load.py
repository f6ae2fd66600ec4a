import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embercube.cube.errors import InputError
from embercube.cube.fires.load import load_fires
from embercube.cube.fires.read import make_entry
from embercube.cube.names import slug, unique_names
from tests.support.perimeters import days, square, write

AWKWARD = ["a b", "a_b", "A", "a", "a-2023", "CON", "nul.x", "..", "../a", "a.", "Ρόδος", "ΡΌΔΟΣ", "x" * 300]


@given(st.lists(st.sampled_from(AWKWARD) | st.text(min_size=1), min_size=1, max_size=20))
def test_any_names_give_safe_and_unique_file_names(names):
    fires = pd.DataFrame({"name": names, "date": pd.Timestamp("2023-07-18"), "geometry": square()})
    slugs = [slug(name).lower() for name in unique_names(fires)]
    assert len(set(slugs)) == len(names)
    for text in slugs:
        assert re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,79}", text) and not text.endswith(".")
        assert text.split(".")[0] not in ("con", "nul")


def test_a_safe_name_is_its_own_file_name():
    assert [slug(name) for name in ("butte-1-12", "Eaton", "MM 44")] == ["butte-1-12", "Eaton", "MM_44"]


def test_a_new_entry_renames_no_earlier_fire(tmp_path):
    first = make_entry(write(tmp_path / "a.gpkg", name=["Creek"], date=["2020-09-04"]), role="pair")
    second = write(tmp_path / "b.gpkg", name=["CREEK"], date=["2022-07-01"], unit=["west"])
    fires = load_fires([first, make_entry(second, region_column="UNIT")])
    assert fires[["slug", "region", "role"]].to_numpy().tolist() == [
        ["Creek", None, "pair"],
        ["CREEK-2022", "west", None],
    ]


@pytest.mark.parametrize("other", ["2022-07-01", "2020-11-01", "2020-09-04", "1985-07-01"])
@pytest.mark.parametrize("names", [None, ["creek"], ["creek-2020"], ["Creek-2020-09-04"]])
def test_an_unstudied_namesake_renames_no_studied_fire(tmp_path, other, names):
    alone = write(tmp_path / "a.gpkg", name=["Creek"], date=["2020-09-04"])
    shapes = [square(23), square(20)]
    both = write(tmp_path / "b.gpkg", shapes, name=["CREEK", "Creek"], date=[other, "2020-09-04"])
    before, after = (load_fires([make_entry(f, area=(19, 37, 21, 39), names=names)]) for f in (alone, both))
    expected = names[0].capitalize() if names else "Creek"
    assert list(before["slug"]) == list(after["slug"][after["studied"]]) == [expected]
    assert after["slug"].str.lower().is_unique


def test_a_fire_keeps_the_longer_name_that_an_output_of_format_1_has_it_under(tmp_path):
    dates = ["2020-09-04", "1985-07-01", "2020-09-04"]
    entry = make_entry(
        write(tmp_path / "f.gpkg", name=["Creek", "Creek", "Oak"], date=dates), since="2018-01-01"
    )
    former = [("Creek-2020", "2020-09-04"), ("Oak-2", "2020-09-04"), ("Oak-2019", "2019-09-04")]
    assert list(load_fires([entry], former_names=former)["slug"]) == ["Creek-2020", "Creek-1985", "Oak"]


def test_fires_left_out_remain_as_burned_land(tmp_path):
    path = write(tmp_path / "f.gpkg", name=list("abc"), date=["2020-09-04"] * 3, type=["WF", "WF", "RX"])
    assert list(load_fires([make_entry(path, names=["a", "c"])])["studied"]) == [True, False, False]
    with pytest.raises(InputError, match=r"No fire is left.*prescribed = true"):
        load_fires([make_entry(path, names=["c"])])


def test_one_file_in_two_entries_gives_each_fire_once(tmp_path):
    path = write(tmp_path / "f.gpkg", name=list("abc"), date=["2020-09-04"] * 3)
    fires = load_fires([make_entry(path, names=["a"]), make_entry(path, names=["a", "b"], region="r")])
    assert dict(zip(fires["name"], fires["studied"], strict=True)) == {"a": True, "b": True, "c": False}


def test_another_outline_of_a_fire_does_not_cover_it_but_a_reburn_does(tmp_path):
    own = write(tmp_path / "own.gpkg", [square()], name=["rhodes"], date=["2023-07-18"])
    shapes, dates = [square(side=0.012), square()], ["2023-07-17", "2022-07-17"]
    agency = write(tmp_path / "agency.gpkg", shapes, name=["twin", "earlier"], date=dates)
    fires = load_fires([make_entry(own), make_entry(agency, min_ha=1e6)]).set_index("name")
    assert fires.geometry["twin"].intersection(square()).area == 0
    assert fires.geometry["twin"].area == pytest.approx(0.44e-4)
    assert fires.geometry["earlier"].equals(square())
    both = load_fires([make_entry(own), make_entry(agency, names=["twin"])])
    assert days(both[both["studied"]]) == ["2023-07-17"] * 2
