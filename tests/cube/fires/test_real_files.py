"""The agencies' own files."""

import geopandas as gpd
import pytest
import shapely

from embercube.cube.errors import InputError
from embercube.cube.fires.read import make_entry, read_entry, read_fires
from tests.support.perimeters import days


@pytest.fixture
def folder(shared_data):
    return shared_data / "perimeters"


def test_cems_layer_is_one_fire_whose_date_must_be_given(folder):
    with pytest.raises(InputError, match=r"no ignition date. Set date"):
        read_fires(folder / "cems-emsr685-tenerife")
    fires = read_fires(folder / "cems-emsr685-tenerife", date="2023-08-15")
    assert list(fires["name"]) == ["EMSR685"]
    assert len(fires.geometry[0].geoms) == 3
    assert fires["area_ha"][0] == pytest.approx(5875, abs=2)


def test_older_cems_layer_keeps_its_holes(folder):
    fires = read_fires(folder / "cems-emsr527-evia", date="2021-08-03")
    assert fires["area_ha"].tolist() == pytest.approx([50_900], rel=1e-3)
    assert sum(len(part.interiors) for part in fires.geometry[0].geoms) == 17


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("", "a flood, not a fire"),
        ("EMSR332_09VENEZIA_DEL_v1_observed_event_a.shp", "a flood, not a fire"),
        ("EMSR332_09VENEZIA_DEL_v1_area_of_interest_a.shp", "area of interest, not a burned area"),
    ],
)
def test_flood_and_area_of_interest_are_refused(folder, file, cause):
    with pytest.raises(InputError, match=cause):
        read_fires(folder / "cems-emsr332-flood" / file)


def test_effis_rows_of_one_event_are_joined_and_reburns_kept(folder):
    fires, _ = read_entry(make_entry(folder / "effis-vesuvius-2016-2025"))
    joined = fires[fires["rows"] > 1]
    assert (len(fires), days(joined), list(joined["rows"])) == (8, ["2017-07-09", "2025-08-05"], [3, 3])
    assert fires["area_ha"].sum() == pytest.approx(4475, abs=2)
    assert fires.to_crs(3035).union_all().area / 1e4 == pytest.approx(3498, abs=2)


def test_effis_in_latitude_longitude_order_is_turned_back(folder, tmp_path):
    file = folder / "effis-vesuvius-2016-2025" / "effis_burnt_areas.geojson"
    frame = gpd.read_file(file)
    frame.set_geometry(shapely.transform(frame.geometry, lambda xy: xy[:, ::-1])).to_file(
        tmp_path / "s.geojson"
    )
    assert read_fires(tmp_path / "s.geojson").total_bounds == pytest.approx(frame.total_bounds)


def test_five_fires_named_thomas_stay_apart(folder):
    fires = read_fires(folder / "calfire-thomas-2017" / "thomas_fire.shp")
    assert list(fires["name"]) == [f"THOMAS-{year}" for year in (2017, 2013, 1985, 1973, 1967)]
    assert days(fires)[0] == "2017-12-04"
    assert fires["area_ha"][0] == pytest.approx(281_790.875 * 0.40468564, rel=1e-4)


def test_nifc_geometries_are_repaired_and_dates_are_local(folder):
    fires = read_fires(folder / "nifc-2025" / "perimeters.geojson").set_index("name")
    assert len(fires) == 7 and fires.is_valid.all()
    assert fires["area_ha"].sum() == pytest.approx(23_150, abs=2)
    assert fires["area_ha"]["PALISADES"] == pytest.approx(9489, abs=1)
    assert days(fires.loc[["PALISADES", "Eaton", "Hurst"]]) == ["2025-01-07"] * 3


@pytest.mark.parametrize(
    ("file", "rows", "dates", "refused", "prescribed"),
    [
        ("EVER_FIRES_2017", 44, {"CP 1": "2017-02-06", "Block H": "2017-06-21"}, [31], "CP 1"),
        ("EVER_FIRES_2020", 25, {"Guava 2": "2020-07-04", "Guava 3": "2020-07-07"}, [7], "East Ever 5"),
        ("BICY_2022_Fires", 36, {"River": "2021-10-17", "Canoe Lake 3": "2021-10-18"}, [], "Canoe Lake 3"),
    ],
)
def test_park_service_dates_are_read_rightly_or_refused_by_row(
    folder, file, rows, dates, refused, prescribed
):
    fires, problems = read_entry(make_entry(folder / "everglades" / f"{file}.shp"))
    fires = fires.set_index("name")
    assert days(fires.loc[list(dates)]) == list(dates.values())
    assert [problem.row for problem in problems] == refused
    assert fires["rows"][~fires["year_only"]].sum() + len(problems) == rows
    assert fires.is_valid.all() and not fires.has_z.any()
    assert fires["excluded_by"][prescribed] == "prescribed"


def test_mtbs_kmz_gives_the_perimeter_and_not_the_image_outlines(folder):
    fires = read_fires(next((folder / "mtbs-kmz").glob("*.kmz")))
    assert days(fires) == ["2015-08-25"]
    assert fires["area_ha"][0] == pytest.approx(1312, abs=1)
