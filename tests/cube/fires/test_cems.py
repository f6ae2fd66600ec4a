import json
import logging
import re
import zipfile
from urllib.parse import urlsplit

import numpy as np
import pytest
import shapely

from embercube.cube.errors import InputError, SourceError
from embercube.cube.fires.read import read_fires
from embercube.cube.geometry import hectares
from tests.support.perimeters import days, square, write
from tests.support.servers.cems import API, CemsService

SMALL, FINAL = square(), square(side=0.03)


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    with CemsService(tmp_path) as running:
        running.retry_after = 0
        yield running


def read(service, code="EMSR675", **options):
    return read_fires(code, root=service.root, **options)


def test_the_latest_image_wins_and_the_date_is_the_events(service):
    products = [
        service.product([SMALL], "2023-07-19T09:00:00", kind="FEP"),
        service.product([FINAL], "2023-07-28T09:00:00", monitoringNumber=2),
        service.product([square(side=0.05)], "2023-07-22T09:00:00", kind="GRA"),
    ]
    service.activate("EMSR675", products)
    fires = read(service, "emsr675")
    assert (list(fires["name"]), days(fires)) == (["EMSR675"], ["2023-07-18"])
    assert fires.geometry[0].equals(FINAL)
    assert len(service.requests) == 2
    assert days(read(service, date="2023-07-17")) == ["2023-07-17"]


@pytest.mark.parametrize(
    "later",
    [
        {"status": "I"},
        {"status": "N"},
        {"kind": "REF"},
        {"event": "5-Flood"},
        {"layers": []},
        {"version": None},
    ],
)
def test_only_a_delivered_burned_area_counts(service, later):
    wrong = service.product([SMALL], "2023-07-30T09:00:00", **later)
    service.activate("EMSR675", [wrong, service.product([FINAL], kind="GRA")], [])
    assert read(service).geometry[0].equals(FINAL)


def test_overlapping_areas_of_interest_are_not_summed(service):
    service.activate("EMSR675", [service.product([FINAL])], [service.product([SMALL])])
    assert shapely.area(read(service).geometry.tolist()) == pytest.approx([FINAL.area])


def test_distant_fires_are_split_and_expect_picks_one(service):
    service.activate("EMSR675", [service.product([FINAL, square(23.56)])], [service.product([square(25.2)])])
    assert shapely.get_num_geometries(read(service).geometry.tolist()).tolist() == [2, 1]
    chosen = read(service, name="east", expect={"lon": 25.2, "lat": 38, "date": "2023-07-19"})
    assert list(chosen["name"]) == ["east"] and chosen.geometry[0].equals(square(25.2))
    for expect in ({"lon": 10, "lat": 38}, {"lon": 25.2, "lat": 38, "date": "2023-08-22"}):
        with pytest.raises(InputError, match=r"EMSR675 has no fire within .* Its largest is of 2023-07-18"):
            read(service, expect=expect)


def test_unusable_activations_say_why(service):
    service.activate("EMSR700", [service.product([FINAL])], category="Flood")
    service.activate("EMSR701", [service.product([FINAL], status="W")])
    service.activate("EMSR702", [service.product([FINAL])], eventTime=None)
    for code, cause in {
        "EMSR527": "starts at EMSR656.*set path and date",
        "EMSR999": "no activation EMSR999",
        "EMSR700": "Flood, not a wildfire",
        "EMSR701": "no delivered product",
        "EMSR702": "Set date",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(service, code)


@pytest.mark.parametrize("match", [API, "observedEventA"])
@pytest.mark.parametrize("fault", ["429", "503", "down", "short"])
def test_a_passing_failure_is_retried(service, fault, match):
    service.activate("EMSR675", [service.product([FINAL])])
    service.fail(fault, times=2, match=match)
    assert read(service).geometry[0].equals(FINAL)


def test_a_lasting_failure_never_gives_an_earlier_perimeter(service):
    service.activate("EMSR675", [service.product([SMALL]), service.product([FINAL], "2023-07-28T09:00:00")])
    service.fail("404", times=None, match="MONIT02")
    with pytest.raises(SourceError, match="MONIT02"):
        read(service)
    service.fail("503", times=None, match=API)
    with pytest.raises(SourceError, match="did not answer"):
        read(service)


def test_an_error_page_with_status_200_is_a_service_failure(service):
    (service.folder / API[1:] / "EMSR675.json").write_text("<html>Maintenance</html>")
    with pytest.raises(SourceError, match="unexpected reply"):
        read(service)


def test_a_folder_can_stand_in_for_the_service(service):
    product = service.product([FINAL])
    product["layers"][-1]["json"] = product["layers"][-1]["json"].replace("/backend", "")
    service.activate("EMSR675", [product])
    assert read_fires("EMSR675", root=service.folder / "backend").geometry[0].equals(FINAL)
    assert not service.requests


def stats(shape):
    return {"Burnt area": {"None": {"unit": "ha", "total": "NA", "affected": hectares(np.array([shape]))[0]}}}


@pytest.fixture
def warnings_of(monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("embercube"), "handlers", [caplog.handler])
    return caplog


@pytest.mark.parametrize("sign", ["stats", "extent"])
def test_a_later_product_of_part_of_the_fire_does_not_shrink_it(service, warnings_of, sign):
    part = square(23.525)
    whole = {"stats": stats(FINAL)} if sign == "stats" else {"extent": square(23.4, 37.9, 0.3).wkt}
    partial = {"stats": stats(part)} if sign == "stats" else {"extent": part.wkt}
    later = service.product([part], "2023-07-28T09:00:00", monitoringNumber=1, **partial)
    service.activate("EMSR675", [service.product([FINAL], **whole), later])
    assert read(service).geometry[0].area == pytest.approx((FINAL | part).area)
    assert "only part of the fire" in warnings_of.text


@pytest.mark.parametrize(("side", "reported"), [(0.029, False), (0.025, True)])
def test_a_revised_outline_stands(service, warnings_of, side, reported):
    later = service.product([square(side=side)], "2023-07-28T09:00:00")
    service.activate("EMSR675", [service.product([FINAL], stats=stats(FINAL)), later])
    assert read(service).geometry[0].equals(square(side=side))
    assert ("The later outline is used" in warnings_of.text) == reported


def test_a_layer_without_json_comes_from_its_zip_or_stops_the_run(service):
    product = service.product([square(25)], stats=stats(square(25)))
    file = service.folder / "backend" / product["layers"][-1].pop("json").rpartition("/")[2]
    service.activate("EMSR675", [service.product([FINAL])], [product])
    with pytest.raises(SourceError, match=r"area 1, product DEL, which states 97 ha burned.*forbidden.zip"):
        read(service)
    with zipfile.ZipFile(service.folder / "backend" / "forbidden.zip", "w") as archive:
        archive.write(file, file.name)
    assert len(read(service)) == 2


def test_the_recorded_reply_gives_both_its_fires(service, shared_data, warnings_of):
    text = (shared_data / "replies" / "EMSR842-wildfire-detail.json").read_text()
    text = re.sub(r"https://rapidmapping[^/]*", service.url, text)
    (service.folder / API[1:] / "EMSR842.json").write_text(text)
    for aoi, ha in zip(json.loads(text)["results"][0]["aois"], (372.6, 285.2), strict=True):
        layer = next(one["json"] for one in aoi["products"][0]["layers"] if "observedEventA" in one["name"])
        file, centre = service.folder / urlsplit(layer).path[1:], shapely.from_wkt(aoi["extent"]).centroid
        file.parent.mkdir(parents=True)
        side = 0.01 * (ha / hectares(np.array([square(centre.x, centre.y)]))[0]) ** 0.5
        write(file, [square(centre.x, centre.y, side)], event_type=["8-Wildfire"], obj_desc=[""])
    fires = read(service, "EMSR842")
    assert fires["area_ha"].tolist() == pytest.approx([372.6, 285.2], abs=0.1) and not warnings_of.text
    assert days(fires) == ["2025-09-08"] * 2
    (service.folder / API[1:] / "EMSR842.json").write_text(text.replace(f'"{layer}"', "null"))
    with pytest.raises(SourceError, match=r"Pendilla de Arbas.*285 ha"):
        read(service, "EMSR842")
