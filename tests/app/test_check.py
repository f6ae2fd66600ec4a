"""`embercube check` against simulated services on loopback. Every call names the address of each service."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from embercube.checks import services
from embercube.checks.services import WINDOW, YEAR
from embercube.checks.verdicts import check, choose
from embercube.cube.errors import InputError
from embercube.cube.sources.versions import begin_run
from embercube.demo import alphaearth_files, tessera_files
from embercube.demo.degree_files import write_terrain, write_worldcover
from embercube.demo.sentinel2_files import write_scene
from tests.cube.sources.test_sentinel2_services import at
from tests.support.perimeters import square
from tests.support.processes import embercube
from tests.support.sentinel2_scenes import day, flat
from tests.support.servers.cems import CemsService
from tests.support.servers.feeds import FeedService
from tests.support.servers.files import TOKEN_PATH, FileServer
from tests.support.servers.stac import stac_api
from tests.support.servers.tls import private_authority

GROUND = WINDOW.grown(16)
FILE_SERVICES = ("tessera", "alphaearth", "worldcover", "terrain")


def vectors(bands, window):
    return np.random.default_rng(0).standard_normal((bands, *window.shape)).astype(np.float32)


def write_services(folder, plausible=True):
    def embeddings(window, year):
        return tessera_files.quantise(vectors(128, window) if plausible else np.ones((128, *window.shape)))

    def codes(window, year):
        return alphaearth_files.quantise(vectors(64, window)) // (1 if plausible else 2)

    tessera_files.write_tessera(folder / "tessera", [(GROUND, YEAR)], embeddings, shard=128)
    alphaearth_files.write_alphaearth(folder / "alphaearth", [(GROUND, YEAR)], codes, block=64)
    write_worldcover(
        folder / "worldcover", [GROUND], lambda lon, lat: 0 * lon + 0 * lat + 20 + (not plausible)
    )
    write_terrain(folder / "terrain", [GROUND], lambda lon, lat: (lon + lat) * (5 if plausible else 50))
    pixels = flat(0.05 if plausible else 3.0, window=GROUND)
    return [write_scene(folder / "l2a", GROUND, day(n, YEAR), pixels, block=64) for n in (100, 180)]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with ExitStack() as stack:

        def serve(plausible):
            folder = tmp_path_factory.mktemp("services")
            items = write_services(folder, plausible)
            files = stack.enter_context(FileServer(folder))
            api = stack.enter_context(stac_api(at(f"{files.url}/l2a", items), folder))
            cems = stack.enter_context(CemsService(folder / "cems"))
            cems.activate(services.ACTIVATION, [cems.product([square(side=0.025 if plausible else 0.5)])])
            greek = {"country": "EL", "firedate": "2021-08-03"}
            rows = [(greek, 23.7, 38.1), (greek, -120, 37)] if plausible else [(greek, 38.1, 23.7)]
            feed = stack.enter_context(FeedService(folder, rows))
            addresses = {name: f"{files.url}/{name}" for name in FILE_SERVICES}
            addresses |= {"planetary-computer": api.url, "earth-search": api.url, "cems": cems.root}
            addresses |= {"effis": feed.rest, "nifc": feed.layer, "calfire": feed.layer}
            assert addresses.keys() == services.SERVICES.keys()
            return SimpleNamespace(folder=folder, files=files, addresses=addresses)

        yield SimpleNamespace(good=serve(True), bad=serve(False))


@pytest.fixture(autouse=True)
def quick(served, monkeypatch):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    monkeypatch.setenv("EMBERCUBE_RETRIES", "1")
    monkeypatch.setenv("PC_SDK_SAS_URL", served.good.files.token_url)
    begin_run()


def results(addresses):
    return {verdict.service: verdict.result for verdict in check(addresses, 200)}


def everywhere(url):
    layer = f"{url}/FeatureServer/0"
    return dict.fromkeys(services.SERVICES, url) | {"nifc": layer, "calfire": layer}


def roots(addresses):
    return [word for name, address in addresses.items() for word in ("--root", f"{name}={address}")]


def test_the_command_reads_every_service(served):
    done = embercube("check", *roots(served.good.addresses), "--seconds", 200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ok ") == len(services.SERVICES)
    assert "red reflectance 0.050" in done.stdout and "vectors of length 1.00" in done.stdout
    assert served.good.files.requests[f"{TOKEN_PATH}/127/l2a"] == 1


def test_values_that_a_product_cannot_have_are_reported(served):
    assert results(served.bad.addresses) == dict.fromkeys(services.SERVICES, "implausible")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("404", "moved address"), ("503", "outage"), ("down", "no connection"), ("403", "refused")],
)
def test_the_cause_is_named(tmp_path, fault, cause):
    with FileServer(tmp_path) as server:
        server.fail(fault, times=None)
        assert results(everywhere(server.url)) == dict.fromkeys(services.SERVICES, cause)


def test_a_private_authority_is_named_and_one_setting_mends_it(served, tmp_path, monkeypatch):
    tls, authority = private_authority(tmp_path, monkeypatch)
    with FileServer(served.good.folder, tls=tls) as server:
        assert results(everywhere(server.url)) == dict.fromkeys(services.SERVICES, "certificate")
        monkeypatch.setenv("SSL_CERT_FILE", authority)
        assert results({"worldcover": f"{server.url}/worldcover"}) == {"worldcover": "ok"}


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_drops_connections_is_named(tmp_path, monkeypatch, scheme):
    with FileServer(tmp_path) as proxy, FileServer(tmp_path) as server:
        proxy.down = True
        for name, value in ((f"{scheme}_proxy", proxy.url), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        found = results(everywhere(server.url.replace("http", scheme)))
    assert found == dict.fromkeys(services.SERVICES, "proxy")


def test_a_silent_service_does_not_hold_the_command_and_its_token_is_not_shown(tmp_path):
    with FileServer(tmp_path) as server:
        server.stall_seconds = 600
        server.fail("stall", times=None)
        mirror = roots({"tessera": f"{server.url}?sig=hunter2"})
        done = embercube(
            "check", "tessera", *mirror, "--seconds", 0.5, "--json", env={"EMBERCUBE_TIMEOUT": "900"}
        )
    [verdict] = json.loads(done.stdout)["services"]
    assert (done.returncode, verdict["result"]) == (1, "too slow") and "hunter2" not in done.stdout


def test_services_are_chosen_by_name_or_by_their_mirrors():
    """Only the addresses are chosen; nothing is sent."""
    assert list(choose([], [])) == list(services.SERVICES)
    assert list(choose(["Tessera,cems"], [])) == ["tessera", "cems"]
    assert choose([], ["terrain=http://127.0.0.1/dem?a=b"]) == {"terrain": "http://127.0.0.1/dem?a=b"}
    with pytest.raises(InputError, match="Did you mean 'tessera'"):
        choose(["tesera"], [])
    with pytest.raises(InputError, match="write NAME=ADDRESS"):
        choose([], ["http://127.0.0.1/dem?a=b"])
