"""A study of Copernicus EMS activations while the service is out of reach."""

import logging

import pytest

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.errors import SourceError
from tests.support.perimeters import square
from tests.support.query_cubes import Simulated
from tests.support.servers.cems import API, CemsService


@pytest.fixture
def service(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EMBERCUBE_RETRY_WAIT", "0.001")
    monkeypatch.setattr(logging.getLogger("embercube"), "handlers", [caplog.handler])
    with CemsService(tmp_path / "service") as running:
        running.activate("EMSR675", [running.product([square()])])
        yield running


def build(service, out, root=None):
    study = {
        "simulated": True,
        "fires": [{"cems": "EMSR675", "root": root or service.root}],
        "labels": {"margin_m": 900, "water": False},
        "descriptors": {"plain": Simulated(kind="plain")},
    }
    ec.build(study, out, runner=InlineRunner())
    return {file: file.stat().st_mtime_ns for file in out.rglob("*") if file.is_file()}


@pytest.mark.parametrize("fault", ["down", "503"])
def test_the_latest_stored_perimeter_serves_and_the_run_says_so(service, tmp_path, caplog, fault):
    first = build(service, tmp_path / "out")
    service.activate("EMSR675", [service.product([square(side=0.02)])])
    revised = build(service, tmp_path / "out")
    assert revised != first and not caplog.text
    service.fail(fault, times=None)
    service.requests.clear()
    assert build(service, tmp_path / "out") == revised
    assert (
        "EMSR675: Copernicus EMS did not answer, so this run uses the perimeters stored on 2" in caplog.text
    )
    assert service.requests[API] == 3


def test_a_copy_serves_only_for_its_own_silent_service(service, tmp_path):
    build(service, tmp_path / "out")
    service.fail("404", match="observedEventA")
    with pytest.raises(SourceError, match="layer is unusable"):
        build(service, tmp_path / "out")
    service.down = True
    for out, root in (("other", None), ("out", f"{service.url}/mirror")):
        with pytest.raises(SourceError, match="did not answer"):
            build(service, tmp_path / out, root)
