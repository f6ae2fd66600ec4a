"""Sentinel-2 from a STAC API, a signing file server and S3, all on loopback."""

import copy
import json
import traceback
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio.shutil

from embercube.cube.errors import InputError, SourceError
from embercube.cube.io.cog import open_image
from embercube.cube.sources import stac_search
from embercube.cube.sources.base import Request
from embercube.cube.sources.registry import source_class
from embercube.cube.sources.sentinel2 import scenes, signing
from embercube.cube.sources.sentinel2.source import Sentinel2
from embercube.demo.sentinel2_files import write_items, write_scene
from embercube.zarr_store.location import Location
from tests.support.sentinel2_scenes import INNER, SCENE, Built, day, expected, flat, noisy, observe
from tests.support.servers.files import TOKEN_PATH, FileServer
from tests.support.servers.s3 import S3Server
from tests.support.servers.stac import stac_api
from tests.support.servers.tls import private_authority

COUNT = 6


def at(root, items, query=""):
    items = copy.deepcopy(items)
    for item in items:
        for asset in item["assets"].values():
            asset["href"] = f"{root}/{asset['href']}{query}"
    return items


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    items = [write_scene(folder / "l2a", SCENE, day(60 * n), noisy(n), block=64) for n in range(COUNT)]
    fire_year = write_scene(folder / "l2a", SCENE, day(0, 2024), flat())
    answer = expected([observe(noisy(n), INNER) for n in range(COUNT)])
    with FileServer(folder) as files, stac_api(at(f"{files.url}/l2a", [*items, fire_year]), folder) as api:
        yield SimpleNamespace(folder=folder, items=items, answer=answer, files=files, api=api)


@pytest.fixture(autouse=True)
def calm(service, monkeypatch, requests_end_with_the_test):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.005")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "3")
    monkeypatch.setattr(signing, "_tokens", {})
    for server in (service.files, service.api):
        server.reset()
        server.token_seconds, server.latency, server.retry_after = None, 0, 0


@pytest.fixture
def planetary_computer(service, monkeypatch):
    monkeypatch.setitem(stac_search.SERVICES, "planetary-computer", service.api.url)
    monkeypatch.setenv("PC_SDK_SAS_URL", service.files.token_url)
    service.files.token_seconds = 3600
    return Sentinel2().catalog


def tokens_issued(service):
    return sum(count for path, count in service.files.requests.items() if path.startswith(TOKEN_PATH))


def test_every_page_is_read_and_no_pixel_before_the_build(service, monkeypatch):
    monkeypatch.setattr(stac_search, "PAGE", 2)
    found = Sentinel2(catalog=service.api.url).find(Request(INNER.tiles(), 2023))
    assert len(found.inputs) == sum(found.facts["scenes_per_month"]) == COUNT
    assert service.api.requests["/search"] >= 3 and not service.files.requests
    assert len(json.dumps(found.inputs[0].detail)) < 600
    Built(service.api.url).matches(service.answer)


@pytest.mark.parametrize("fault", ["429", "504", "down", "stall"])
def test_a_busy_catalogue_is_asked_again(service, monkeypatch, fault):
    monkeypatch.setattr(stac_search, "PAGE", 4)
    monkeypatch.setenv("EMBERCUBE_TIMEOUT", "0.5")
    request = Request(INNER.tiles(), 2023)
    Sentinel2(catalog=service.api.url).find(request)
    pages = service.api.requests.pop("/search")
    service.api.fail(fault, match="/search", after=1)
    assert len(Sentinel2(catalog=service.api.url).find(request).inputs) == COUNT
    assert service.api.requests["/search"] == pages + 1  # Only the failed page is asked for again.


@pytest.mark.parametrize(("fault", "message"), [("503", "answered 503"), ("down", "connection failed")])
def test_a_failed_page_never_shortens_the_year(service, monkeypatch, fault, message):
    monkeypatch.setattr(stac_search, "PAGE", 4)
    service.api.fail(fault, times=None, match="/search", after=1)
    with pytest.raises(SourceError, match=message):
        Built(service.api.url)


def test_a_page_that_keeps_failing_is_asked_for_in_smaller_ones(service, monkeypatch):
    monkeypatch.setattr(stac_search, "SMALL_PAGE", 2)
    service.api.fail("502", times=4, match="/search")
    assert len(Sentinel2(catalog=service.api.url).find(Request(INNER.tiles(), 2023)).inputs) == COUNT
    assert service.api.requests["/search"] >= 4 + COUNT // 2


def test_a_url_that_is_no_api_is_refused(service):
    with pytest.raises(InputError, match="not a STAC API"):
        Built(service.files.url)


def test_a_missing_season_stops_a_service_before_any_pixel(service):
    with pytest.raises(InputError, match="season of 2024 is missing"):
        Built(service.api.url, year=2024)
    assert not service.files.requests


def test_the_default_catalogue_signs_reads_and_records_no_token(service, planetary_computer):
    built = Built(planetary_computer)
    built.matches(service.answer)
    assert service.files.requests[f"{TOKEN_PATH}/127/l2a"] == tokens_issued(service) == 1
    assert "secret" not in repr(built.found)


def test_a_run_outlasting_several_tokens_gives_the_same_values(service, planetary_computer):
    service.files.token_seconds, service.files.latency = 0.4, 0.05
    Built(planetary_computer, side=128).matches(service.answer)
    assert tokens_issued(service) >= 3


def test_a_revoked_token_is_replaced_and_a_busy_signer_asked_again(service, planetary_computer):
    Built(planetary_computer)
    service.files.tokens.clear()
    service.files.fail("503", times=2, match=TOKEN_PATH)
    Built(planetary_computer).matches(service.answer)
    assert tokens_issued(service) == 4


@pytest.mark.parametrize("fault", ["429", "503", "403", "short", "down", "stall-body"])
def test_passing_faults_change_nothing(service, planetary_computer, monkeypatch, fault):
    monkeypatch.setenv("EMBERCUBE_TIMEOUT", "1")
    for band in ("SCL", "B04", "B11"):
        service.files.fail(fault, match=band, after=COUNT + 1)
    built = Built(planetary_computer)
    built.matches(service.answer)
    assert not built.skipped


@pytest.mark.parametrize(
    ("fault", "match", "after"),
    [
        ("503", "SCL", 0),
        ("403", "B08", 0),
        ("short", "B12", COUNT),
        ("down", "B04", COUNT),
        ("404", TOKEN_PATH, 0),
    ],
)
def test_a_lasting_failure_raises_and_never_becomes_a_hole(service, planetary_computer, fault, match, after):
    service.files.fail(fault, times=None, match=match, after=after)
    with pytest.raises(OSError, match=match.replace(TOKEN_PATH, "token service")) as caught:
        Built(planetary_computer)
    assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_saved_items_with_old_tokens_are_signed_afresh(service, tmp_path):
    service.files.token_seconds = 3600
    saved = write_items(
        tmp_path / "items.json", at(f"{service.files.url}/l2a", service.items, "?sig=expired")
    )
    built = Built(saved, token_url=service.files.token_url)
    built.matches(service.answer)
    assert "expired" not in repr(built.found)


def test_a_users_own_signed_addresses_work_and_are_not_recorded(service, tmp_path):
    service.files.token_seconds = 3600
    query = "?" + service.files.issue_token()["token"]
    built = Built(write_items(tmp_path / "items.json", at(f"{service.files.url}/l2a", service.items, query)))
    built.matches(service.answer)
    assert "secret" not in repr(built.found)


def test_composites_and_odc_stac_trust_a_private_authority(service, tmp_path, monkeypatch):
    tls, authority = private_authority(tmp_path, monkeypatch)
    write_items(service.folder / "l2a" / "items.json", service.items)
    with FileServer(service.folder, tls=tls) as server:
        items = f"{server.url}/l2a/items.json"
        with pytest.raises(OSError, match="certificate is not trusted"):
            Built(items)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority)
        Built(items).matches(service.answer)
        source = source_class("stac")(source="stac", catalog=items, assets=["B04"], reduce=["max"])
        window = INNER.tiles()[0]
        [tile] = source.read(source.find(Request([window], 2023)), [window])
    assert np.isfinite(tile.arrays["values"]).all() and np.ptp(tile.arrays["values"])


def test_a_remote_item_file_and_a_public_bucket(service, monkeypatch):
    write_items(service.folder / "l2a" / "items.json", service.items)
    Built(f"{service.files.url}/l2a/items.json").matches(service.answer)
    with S3Server() as s3:
        for name, value in s3.environment().items():
            monkeypatch.setenv(name, value)
        Built(s3.upload(service.folder / "l2a", "scenes", "l2a") + "/items.json").matches(service.answer)


def test_earth_search_fills_collection_1s_gap_from_the_older_collection(tmp_path, monkeypatch):
    items = [
        write_scene(tmp_path, SCENE, day(30 * month, 2022), flat(), layout=layout, baseline=baseline)
        for layout, baseline, months in [
            ("earth-search-legacy", "04.00", range(1, 12)),
            ("earth-search", "05.10", [0, 11]),
        ]
        for month in months
    ]
    with FileServer(tmp_path) as files, stac_api(at(files.url, items), tmp_path) as api:
        monkeypatch.setitem(stac_search.SERVICES, "earth-search", api.url)
        built = Built("earth-search", year=2022, bands=["B04"])
        with pytest.raises(InputError, match=r"season of 2022 is missing .* February"):
            Built("earth-search", year=2022, collection="sentinel-2-c1-l2a")
    assert (built.count == 12).all() and not built.notes
    np.testing.assert_allclose(built["ndvi_std"], 0, atol=1e-6)
    np.testing.assert_allclose(built["B04_p50"], 0.05, atol=1e-6)


def test_a_geotiff_wins_over_jpeg_2000_of_a_newer_baseline_which_serves_where_it_is_alone(tmp_path):
    def as_jpeg_2000(item):
        for asset in item["assets"].values():
            tiff, asset["href"] = tmp_path / asset["href"], asset["href"].replace(".tif", ".jp2")
            options = {"reversible": True, "quality": 100, "blockxsize": 64, "blockysize": 64}
            rasterio.shutil.copy(tiff, tmp_path / asset["href"], "JP2OpenJPEG", **options)
        return item

    older = write_scene(tmp_path, SCENE, day(0), noisy(0), baseline="04.00")
    newer = as_jpeg_2000(write_scene(tmp_path, SCENE, day(0), noisy(1), baseline="05.10"))
    alone = as_jpeg_2000(write_scene(tmp_path, SCENE, day(5), noisy(2), baseline="05.10"))
    with FileServer(tmp_path) as files:
        built = Built(write_items(tmp_path / "items.json", at(files.url, [older, newer, alone])))
    built.matches(expected([observe(noisy(n), INNER) for n in (0, 2)]))
    assert {path.split("/")[1] for path in files.requests} == {older["id"], alone["id"]}


def test_blocks_are_fetched_once_and_clouded_or_repeated_ones_never(tmp_path):
    pixels = noisy(0)
    pixels["SCL"][:] = 4
    pixels["SCL"][:, 32:96] = 9
    items = [
        write_scene(tmp_path, SCENE, day(0), pixels, block=64, tile="34ZZZ", baseline="03.00"),
        write_scene(tmp_path, SCENE, day(0), pixels, block=64, tile="34AAA", baseline="03.00"),
        write_scene(tmp_path, SCENE, day(5), flat(classes=9), block=64),
    ]
    with FileServer(tmp_path) as files:
        assert Built(write_items(tmp_path / "items.json", at(files.url, items))).count.max() == 1
    opened = {path for path in files.requests if "SCL" not in path}
    assert {path.split("/")[1] for path in opened} == {items[0]["id"]}
    path = items[0]["assets"]["B08"]["href"]
    image = open_image(Location.of(tmp_path / path))
    fetched = Counter(
        block
        for block in image.blocks(slice(0, 240), slice(0, 260))
        for name, start, end in files.ranges
        if name == f"/{path}" and 0 < start <= image.span(block)[0] < end
    )
    assert fetched == {(0, row, column): 1 for row in range(4) for column in (0, 3)}


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("odc-stac/S2B_MSIL2A_20190629T212529_R043_T06VVN_20201006T080531.json", (2.12, 0, "6VVN", "B")),
        ("stac-geoparquet/sentinel-2-l2a-pc.json", (5.1, -1000, "47XML", "B")),
        ("odc-stac/S2A_28QCH_20200714_0_L2A.json", (2.14, 0, "28QCH", "A")),
        (
            "pystac-client-cassettes/earthsearch-v1_test_multiple_collections_response0.json",
            (5.09, 0, "13TDE", "A"),
        ),
        ("pystac-client-cassettes/earthsearch-v1_test_filter_response1.json", (5.11, -1000, "20EPT", "B")),
    ],
)
def test_recorded_items_of_the_real_services_are_understood(shared_data, name, read):
    content = json.loads((shared_data / "stac" / name).read_text())
    items = content if isinstance(content, list) else content.get("features", [content])
    scene, _ = next(filter(None, (scenes.parse(item, str) for item in items)))
    assert (scene.baseline, scene.offset, scene.tile, scene.platform) == read
    for band in ("B04", "B08", "B11", "B12", "SCL"):
        address, number = scene.assets[band]
        assert band in address and address.endswith(".tif") and number is None


def test_debug_logs_hold_no_key_from_the_catalogues_address(service, caplog):
    service.api.fail("503")
    address = service.api.url.replace("://", "://me:hunter2@") + "?key=hunter2"
    with caplog.at_level("DEBUG"):
        assert len(Sentinel2(catalog=address).find(Request(INNER.tiles(), 2023)).inputs) == COUNT
    assert "/search" in caplog.text and "hunter2" not in caplog.text and "Basic" not in caplog.text
