"""A step that runs alone leaves no page or map in place that its changes made untrue."""

import shutil

import pystac
import pytest

import embercube as ec
from embercube.cli.closing import close
from embercube.cluster.runner import InlineRunner
from embercube.runs.output import Output
from embercube.steps import map_fires
from tests.support import outputs
from tests.support.raster_study import (
    FIRES,
    GROUND,
    STUDY,
    X,
    Y,
    edit,
    times,
    write_fires,
    write_noise,
    write_study,
)
from tests.support.servers.s3 import S3Server

TINY = {"tiny": (X + 3150, Y - 1350, 90, "2022-09-01")}
"""It has no folds, so its neighbours' models draw its map."""
TEXT = STUDY.replace("allocations = 2", 'allocations = 2\nonly = ["within", "transfer"]')


@pytest.fixture(autouse=True)
def blank_figures(monkeypatch):
    outputs.blank_figures(monkeypatch)


def step(name, study, **options):
    options = {"out": study.parent / "out", "runner": InlineRunner()} | options
    assert not getattr(ec, name)(study, **options).problems


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = write_study(tmp_path_factory.mktemp("finished"), FIRES | TINY, TEXT)
    with pytest.MonkeyPatch.context() as patch:
        outputs.blank_figures(patch)
        step("run", study)
    return study.parent


@pytest.fixture
def study(finished, tmp_path):
    study = shutil.copytree(finished, tmp_path / "project") / "study.toml"
    step("build", study)  # Records the new paths.
    return study


def aside(out):
    """The files that were set aside, by the paths that they had."""
    found = {}
    for record in (out / "state/versions").rglob("record.json"):
        found |= {path: record.parent / path for path in times(record.parent)}
    return found


def shown(out):
    return {path for path in times(out) if path.startswith(("report", "figures/", "maps/"))}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("build", "exclusion_m = 100", "exclusion_m = 120"),
        ("sample", "burned = 300", "burned = 250"),
        ("evaluate", "allocations = 2", "allocations = 2\nc = 0.001"),
    ],
)
def test_a_changed_setting_moves_the_page_and_maps_aside_until_they_are_redone(study, name, old, new):
    out = study.parent / "out"
    ours, page = shown(out), (out / "report.html").read_bytes()
    own = {"maps/corner.qml", "maps/mine.tif", "figures/mine.png"}
    for path in own:
        (out / path).write_text("the user's")
    edit(study, old, new)
    step(name, study)
    assert shown(out) == own and not (out / "results/maps.csv").exists()
    assert aside(out).keys() >= ours and aside(out)["report.html"].read_bytes() == page
    assert not any(fire["map"] for fire in ec.info(out)["fires"])
    items = pystac.Catalog.from_file(out / "stac/catalog.json").get_items(recursive=True)
    assert {item.id for item in items} == {"corner-cube", "east-cube", "tiny-cube"}
    step("report", study)
    assert shown(out) == ours | own and not aside(out)


def test_unchanged_steps_move_nothing_and_a_changed_raster_moves_all(study):
    out = study.parent / "out"
    before = times(out)
    for name in ("build", "sample", "evaluate", "map", "report"):
        step(name, study)
    assert [
        path for path, time in times(out).items() if before.get(path) != time and "lock" not in path
    ] == []
    write_noise(study.parent, seed=1)
    step("build", study)
    assert not shown(out)


def test_a_dropped_fire_takes_only_the_maps_that_it_trained(study):
    write_fires(study.parent, {"corner": FIRES["corner"]} | TINY)
    step("build", study)
    assert shown(study.parent / "out") == {"maps/corner.tif"}


def test_new_results_outdate_the_page_alone_and_the_command_says_so(study, capsys):
    out = study.parent / "out"
    close(ec.evaluate(study, out=out, only="rank", runner=InlineRunner()))
    assert shown(out) == {"maps/corner.tif", "maps/east.tif", "maps/tiny.tif"}
    assert "moved to state/versions/: report." in capsys.readouterr().out


def test_a_backtest_of_other_parts_is_neither_returned_nor_left_in_place(study):
    out = study.parent / "out"
    edit(study, "[labels]", '[combinations]\nall = ["place", "noise"]\n[labels]')
    assert "backtest" in ec.backtest(study, out, descriptor="all", runner=InlineRunner())
    assert "backtest" in ec.run(study, out, runner=InlineRunner())
    edit(study, '["place", "noise"]', '["noise", "place"]')
    assert "backtest" not in ec.run(study, out, runner=InlineRunner())
    assert not list(out.glob("results/backtest*"))


def test_files_are_set_aside_in_a_bucket_too(tmp_path, monkeypatch):
    study = write_study(tmp_path, {"corner": FIRES["corner"]}, TEXT)
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        out = s3.bucket("outdated") + "/out"
        step("map", study, out=out)
        old = (Output.of(out) / "maps/corner.tif").read()
        edit(study, "burned = 300", "burned = 250")
        step("sample", study, out=out)
        assert not (Output.of(out) / "maps").files()
        edit(study, "burned = 250", "burned = 300")
        monkeypatch.setattr(map_fires, "write_cog", None)
        step("map", study, out=out)
        assert (Output.of(out) / "maps/corner.tif").read() == old


def test_an_area_map_is_kept_with_a_note_while_the_study_differs(study):
    def map_area():
        area = GROUND.footprint().buffer(-0.02)
        ec.map_area(study, area, 2024, study.parent / "out", name="a", backtest=False, runner=InlineRunner())

    folder = study.parent / "out/maps/a"
    map_area()
    before = times(folder)
    edit(study, "margin_m = 900", "margin_m = 800")
    step("build", study)
    assert times(folder).items() - before.items() == {("OUTDATED.txt", times(folder)["OUTDATED.txt"])}
    edit(study, "margin_m = 800", "margin_m = 900")
    step("build", study)
    assert times(folder) == before
    edit(study, "margin_m = 900", "margin_m = 800")
    map_area()
    assert times(folder).keys() == before.keys() and times(folder) != before
