"""A study of a feed or of Copernicus EMS activations while the service is out of reach."""

import logging

import numpy as np
import pytest
import rasterio

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.errors import SourceError
from embercube.cube.grid import Window
from embercube.demo.degree_files import write_terrain, write_worldcover
from embercube.study.template import write_study
from tests.support.perimeters import square, write
from tests.support.query_cubes import Simulated
from tests.support.servers.cems import API, CemsService
from tests.support.servers.feeds import FeedService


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


def test_an_area_alone_gives_a_map_that_holds_offline(service, tmp_path, caplog):
    ground = [Window.around(32634, (629_000, 4_248_000, 643_000, 4_264_000))]
    roots = {
        "worldcover": write_worldcover(
            tmp_path / "cover", ground, lambda lon, _: np.where(lon < 22.55, 20, 30)
        ),
        "terrain": write_terrain(
            tmp_path / "heights", ground, lambda lon, lat: 300 * np.sin(99 * lon) + 9 * lat
        ),
    }
    rows = [
        ({"firedate": f"{2017 + n % 6}-07-{n + 1:02}", "country": "EL", "commune": "Simulated"}, lon, lat)
        for n, (lon, lat) in enumerate(
            np.random.default_rng(0).uniform([22.5, 38.4], [22.59, 38.49], (24, 2)).tolist()
        )
    ]
    area, study = write(tmp_path / "area.geojson", [square(22.5, 38.4, 0.1)]), tmp_path / "study.toml"
    options = {"out": tmp_path / "out", "backtest": False, "runner": InlineRunner()}
    with FeedService(tmp_path, rows) as feed:
        write_study([], study, area=area, root=feed.rest)
        text = study.read_text()
        for source, root in roots.items():
            text = text.replace(f'source = "{source}"', f"source = \"{source}\"\nroot = '{root}'")
        study.write_text(text)
        ec.map_area(study, area, 2024, **options)
    score = tmp_path / "out" / "maps" / "area-2024" / "score.tif"
    with rasterio.open(score) as raster:
        assert raster.res == (100, 100) and np.nanstd(raster.read(1)) > 0
    written = score.stat().st_mtime_ns
    ec.map_area(study, area, 2024, **options)
    assert "effis: EFFIS did not answer" in caplog.text and score.stat().st_mtime_ns == written
