import shutil

import pandas as pd
import pytest

from embercube.cube.errors import InputError, SourceError
from embercube.cube.fires.load import load_fires
from embercube.cube.fires.read import make_entry, read_fires
from embercube.cube.io.vectors import read_areas
from tests.support.perimeters import days, write
from tests.support.servers.feeds import FeedService

BUSY = '{"error": {"code": 504, "message": "Your request has timed out."}}'


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    with FeedService(tmp_path) as running:
        yield running


def epoch(text):
    return pd.Timestamp(text).value // 10**6


def calfire_rows(count):
    date = epoch("2020-08-17T07:00Z")
    return [
        ({"FIRE_NAME": f"F{n}", "ALARM_DATE": date, "YEAR_": 2020}, -121 + n % 200 / 40, 37 + n // 200 / 40)
        for n in range(count)
    ]


def effis_row(date, country, lon, lat):
    return {"firedate": date, "country": country, "province": "P", "commune": "N.A."}, lon, lat


def test_25000_perimeters_arrive_complete_when_every_fifth_page_fails_once(service):
    service.rows, service.cap = calfire_rows(25_000), 1000
    service.spoiled = dict(zip(range(4000, 25_000, 5000), [504, BUSY, "<html>", 429, '{"fea'], strict=True))
    fires = read_fires("calfire", root=service.layer)
    assert list(fires["name"]) == [f"F{n}" for n in range(25_000)] and not service.spoiled
    assert fires.bounds["minx"].tolist() == [lon for _, lon, _ in service.rows]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("ending", ["", "/", "/query?where=1%3D1&outFields=*&f=json&resultRecordCount=2"])
def test_a_layers_url_gives_every_page(service, ending, nested):
    service.rows, service.cap, service.nested, service.id_field = calfire_rows(10), 3, nested, "FID"
    assert days(read_fires(service.layer + ending)) == ["2020-08-17"] * 10
    assert len(read_areas(service.layer + ending)) == 10


def test_a_layer_that_cannot_be_read_whole_is_an_error(service):
    service.rows, service.cap, service.pages = calfire_rows(10), 3, False
    with pytest.raises(SourceError, match="more rows than the 3 that it sends"):
        read_fires(service.layer)
    service.pages = True
    service.fail("503", times=None, match="query", after=1)
    with pytest.raises(SourceError, match=r"did not answer.*503"):
        read_fires(service.layer)
    with pytest.raises(InputError, match="End the URL in its number"):
        read_fires(service.layer.removesuffix("/0"))


def test_a_token_is_sent_and_never_shown(service):
    service.rows, service.token = calfire_rows(2), "secret"
    assert len(read_fires(f"{service.layer}?token=secret")) == 2
    with pytest.raises(InputError, match="not public") as refusal:
        read_fires(f"{service.layer}?token=secret2")
    assert "secret" not in str(refusal.value)


def test_cal_fire_rows_with_only_a_year_are_fires(service):
    service.rows = [*calfire_rows(1), ({"FIRE_NAME": None, "ALARM_DATE": None, "YEAR_": 1911}, -120, 38)]
    fires = load_fires([make_entry("calfire", root=service.layer)])
    assert (days(fires), list(fires["year_only"])) == (["2020-08-17", "1911-01-01"], [False, True])
    assert fires["studied"].all() and set(fires["credit"]) == {"CAL FIRE"}


def test_nifc_brings_earlier_and_nearby_fires_as_burned_land(service):
    places = {"in": ("2023", -120), "earlier": ("2021", -120), "near": ("2023", -119.2)}
    places |= {"far": ("2023", -110), "long ago": ("2015", -120)}
    service.rows = [
        ({"poly_IncidentName": name, "attr_FireDiscoveryDateTime": epoch(f"{year}-07-01T20:11Z")}, lon, 38)
        for name, (year, lon) in places.items()
    ]
    entry = make_entry("nifc", root=service.layer, area=(-120.5, 37.5, -119.5, 38.5), since="2023-01-01")
    fires = load_fires([entry])
    assert dict(zip(fires["name"], fires["studied"], strict=True)) == {
        "in": True,
        "earlier": False,
        "near": False,
    }


def test_effis_is_asked_by_country_and_cut_to_the_area(service):
    service.rows = [effis_row(f"2021-07-{n + 1:02}T12:00:00+02:00", "EL", 22 + n / 10, 38) for n in range(7)]
    service.rows += [effis_row("2021-07-01", "EL", 26, 41), effis_row("2021-07-01", "ES", 1, 41)]
    service.cap, service.spoiled = 2, {2: 504}
    fires = load_fires(
        [make_entry("EFFIS", root=service.rest, area=(21.9, 37.9, 23, 38.2), until="2021-07-05")]
    )
    assert list(fires["name"]) == [f"P-2021-07-{n + 1:02}" for n in range(7)] and fires["studied"].sum() == 5
    assert {query["country"] for query in service.queries} == {"EL"}
    assert len(read_fires("effis", root=service.rest)) == 9
    with pytest.raises(InputError, match="area lies elsewhere"):
        read_fires("effis", root=service.rest, area=(149, -34, 150, -33))


def test_a_zip_that_a_service_makes_on_request_is_asked_for_once(service, tmp_path):
    (tmp_path / "made").mkdir()
    write(tmp_path / "made" / "modis.ba.poly.shp", FIREDATE=["2021-07-13 10:00:00"], COMMUNE=["Borgo"])
    shutil.move(shutil.make_archive(tmp_path / "made", "zip", tmp_path / "made"), tmp_path / "effis")
    address = f"{service.url}/effis?service=WFS&typename=ms:modis.ba.poly&outputformat=SHAPEZIP"
    assert list(read_fires(address)["name"]) == ["Borgo-2021-07-13"]
    assert service.requests["/effis"] == 1 and service.queries[0]["outputformat"] == "SHAPEZIP"
    report = "<ServiceExceptionReport><ServiceException code='x'>No such layer</ServiceException>"
    (tmp_path / "effis").write_text(f"<?xml version='1.0'?>{report}</ServiceExceptionReport>")
    with pytest.raises(InputError, match="error message, 'No such layer'"):
        read_fires(address)
