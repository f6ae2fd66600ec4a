"""Starting from a finished output, no failure and no change of mind loses what was made."""

import contextlib
import copy
import errno
import json
import shutil

import geopandas as gpd
import pandas as pd
import pytest
import tomli_w
import zarr
from typer.testing import CliRunner

import embercube as ec
from embercube.analysis.experiments import transfer
from embercube.cli import application
from embercube.cluster.runner import InlineRunner, Outcome
from embercube.cube.sources.registry import source_class
from embercube.steps import report
from embercube.zarr_store import disk
from tests.support import outputs
from tests.support.outputs import FIRES, GROUND, WEST, differences, visible
from tests.support.raster_study import EPSG, times
from tests.support.servers.files import FileServer

Raster = source_class("raster")


class Project:
    """A folder with a study, its inputs and its output."""

    def __init__(self, folder):
        self.folder, self.out, self.study = folder, folder / "out", copy.deepcopy(outputs.STUDY)

    def call(self, step="run", *arguments, **options):
        (self.folder / "study.toml").write_text(tomli_w.dumps(self.study))
        options = {"out": self.out, "runner": InlineRunner()} | options
        return getattr(ec, step)(self.folder / "study.toml", *arguments, **options)

    def map_area(self, area=None, **options):
        area = area or GROUND.footprint().buffer(-0.001)
        return self.call("map_area", area, 2024, backtest=False, **options)

    def answers(self):
        """One burned pixel of each fire, as a query gives it."""
        points = [(x, y) for x, y, *_ in FIRES.values()]
        return pd.DataFrame(ec.query(self.out, points=points, crs=EPSG)).drop(
            columns="geometry", errors="ignore"
        )


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    outputs.blank_figures(monkeypatch)
    monkeypatch.setenv("EMBERCUBE_RETRIES", "0")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"))
    outputs.write_inputs(project.folder)
    with pytest.MonkeyPatch.context() as patch:
        outputs.blank_figures(patch)
        project.call()
    return project.folder


@pytest.fixture
def project(original, tmp_path):
    """A finished project that has moved to another folder."""
    return Project(shutil.copytree(original, tmp_path / "project"))


@pytest.fixture
def no_reads(monkeypatch):
    return lambda: monkeypatch.setattr(Raster, "read", lambda *_: pytest.fail("a source was read again"))


def raising(error):
    def fail(*arguments):
        raise error

    return fail


def work(out):
    """The files that users open, without the descriptions of the last run."""
    return {
        path: data for path, data in visible(out).items() if path not in ("embercube.json", "report.html")
    }


def test_moving_the_folder_redoes_nothing(project):
    class Idle(InlineRunner):
        def _run(self, function, waiting):
            pytest.fail("a task was submitted")

    before = times(project.out)
    project.call(runner=Idle())
    changed = {path for path, time in times(project.out).items() if before.get(path) != time}
    assert changed == {
        "embercube.json",
        "state/inputs.txt",
        *(f"cubes/{name}.zarr/zarr.json" for name in FIRES),
    }


@pytest.mark.parametrize("table_only", [False, True])
@pytest.mark.parametrize("failing", ["every request", "reads of a new version"])
def test_a_fire_whose_raster_is_down_keeps_all_it_had(tmp_path, monkeypatch, table_only, failing):
    project = Project(tmp_path)
    outputs.write_inputs(tmp_path)
    for name in FIRES:
        shutil.copy(tmp_path / "a.tif", tmp_path / f"{name}.tif")
    with FileServer(tmp_path) as server:
        project.study["descriptors"]["a"]["path"] = f"{server.url}/{{fire}}.tif"
        project.call(table_only=table_only)
        before, answers = work(project.out), None if table_only else project.answers()
        with monkeypatch.context() as patch:
            if failing == "every request":
                server.fail(503, times=None, match="east")
            else:
                outputs.write_layer(tmp_path / "east.tif", seed=9)
                patch.setattr(Raster, "read", raising(ec.SourceError("503")))
            result = project.call(table_only=table_only)
        assert [problem.fire for problem in result.problems] == ["east"]
        assert "not checked" in result.problems[0].cause and result.fires == list(FIRES)
        assert work(project.out) == before
        assert {fire["name"]: fire["checked"] for fire in ec.info(project.out)["fires"]}["east"] is False
        assert table_only or project.answers().equals(answers)
        assert ec.clean(project.out) == []

        server.reset()
        assert not project.call(table_only=table_only).problems
        project.call(table_only=table_only, out=tmp_path / "fresh")
        assert differences(visible(project.out), visible(tmp_path / "fresh")) == []
        assert (work(project.out) == before) == (failing == "every request")


def test_a_fire_that_fails_under_new_settings_keeps_its_cube_rows_and_map(project, monkeypatch):
    read, before = Raster.read, work(project.out)

    def fail_in_the_east(self, found, windows):
        if any(window.bounds[0] > WEST + 1500 for window in windows):
            raise ec.SourceError("down")
        return read(self, found, windows)

    monkeypatch.setattr(Raster, "read", fail_in_the_east)
    project.study["descriptors"]["a"]["bands"] = [1]
    assert project.call().fires == ["west", "middle"]
    own = {path: data for path, data in before.items() if "east" in path and not path.startswith("results/")}
    assert own.items() <= work(project.out).items()
    answers = project.answers().set_index("fire")
    assert answers["b_v0"].notna().all() and answers["a_v0"].isna().to_dict()["east"]
    assert {"samples/east", "maps/east"} <= set(ec.info(project.out)["outdated"])


STEPS = {
    "Building cubes": ("cubes/", "pixels.parquet/", "results/", "maps/", "report"),
    "Sampling": ("pixels.parquet/", "results/", "maps/", "report"),
    "Evaluating": ("results/", "maps/", "report"),
    "Mapping fires": ("maps/",),
    "Drawing the report": ("report", "figures/"),
}
"""Each step's label, and the files that it and the later steps replace."""


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("fault", ["workers killed", "disk full", "client killed"])
def test_after_a_fault_in_any_step_all_still_opens_and_a_rerun_equals_a_fresh_run(
    project, monkeypatch, renewed, step, fault
):
    class Failing(InlineRunner):
        def map(self, function, items, *, label, total=None):
            if label == step and fault == "workers killed":
                return (Outcome(item, error=MemoryError("killed")) for item in items)
            if label == step and fault == "client killed":
                monkeypatch.setattr(disk, "replacing", raising(KeyboardInterrupt()))
            elif label == step:
                full = OSError(errno.ENOSPC, "No space left on device")
                monkeypatch.setattr(disk, "replacing", raising(full))
            return super().map(function, items, label=label, total=total)

    before, replacing = visible(project.out), disk.replacing
    project.study["descriptors"]["a"]["path"] = "c.tif"
    with contextlib.suppress(OSError, KeyboardInterrupt):
        assert project.call(runner=Failing()).problems
    monkeypatch.setattr(disk, "replacing", replacing)
    after = visible(project.out)
    assert after.keys() >= before.keys()
    assert [path for path in before if path.startswith(STEPS[step]) and before[path] != after[path]] == []
    assert project.answers()["a_v0"].notna().sum() == 3 and ec.verify(project.out) == []
    assert not project.call().problems
    assert [path for path in differences(work(project.out), renewed) if not path.startswith("cubes/")] == []


@pytest.fixture(scope="module")
def renewed(original, tmp_path_factory):
    """A fresh run's files after descriptor `a` has changed."""
    project = Project(shutil.copytree(original, tmp_path_factory.mktemp("renewed") / "project"))
    shutil.rmtree(project.out)
    project.study["descriptors"]["a"]["path"] = "c.tif"
    with pytest.MonkeyPatch.context() as patch:
        outputs.blank_figures(patch)
        project.call()
    return work(project.out)


def drop_a_descriptor(study):
    del study["descriptors"]["a"]


def rename_a_descriptor(study):
    study["descriptors"]["fuel"] = study["descriptors"].pop("a")


def run_another_study(study):
    study["descriptors"] = {"a": {"source": "raster", "path": "c.tif"}}
    study["fires"][0]["names"] = ["west"]
    study["labels"]["margin_m"] = 200


def mistype_since(study):
    study["fires"][0]["since"] = "2022-01-01"


@pytest.mark.parametrize(
    ("change", "table_only"),
    [
        (drop_a_descriptor, False),
        (rename_a_descriptor, False),
        (run_another_study, False),
        (drop_a_descriptor, True),
        (mistype_since, True),
    ],
)
def test_what_a_study_stops_asking_for_is_reused_when_asked_for_again(project, no_reads, change, table_only):
    if table_only:
        shutil.rmtree(project.out)
    project.call(table_only=table_only)
    before, study = work(project.out), copy.deepcopy(project.study)
    if change is rename_a_descriptor:
        no_reads()
    change(project.study)
    project.call(table_only=table_only)
    assert work(project.out) != before
    project.study = study
    no_reads()
    project.call(table_only=table_only)
    assert differences(work(project.out), before) == []


def test_a_table_only_run_on_a_full_output_keeps_cubes_and_maps_and_draws_from_them(project, no_reads):
    before = visible(project.out)
    no_reads()
    project.call(table_only=True)
    kept = {path: data for path, data in before.items() if path.startswith("maps/") or "/c/" in path}
    assert kept.items() <= visible(project.out).items() and len(project.answers()) == 3
    project.study["seed"] = 1
    assert not project.call("sample", table_only=True).problems


def test_clean_lists_then_deletes_only_what_the_study_no_longer_uses(project):
    (project.out / "cubes/east.zarr/notes.txt").write_text("mine")
    (project.out / "cubes/mine.zarr").mkdir()
    (project.out / "cubes/mine.zarr/zarr.json").write_text("{}")
    drop_a_descriptor(project.study)
    project.study["fires"][0]["names"] = ["west", "middle"]
    project.call()
    before = times(project.out)
    listed = CliRunner().invoke(application(), ["clean", str(project.out)]).stdout
    assert "cubes/east.zarr" in listed and "layer of west" in listed and "earlier maps/east" in listed
    assert times(project.out) == before
    deleted = ec.clean(project.out, yes=True)
    assert sum(entry["bytes"] for entry in deleted) > 0 and not times(project.out / "state/versions")
    project.call(out=project.folder / "fresh")
    mine = ["cubes/east.zarr/notes.txt", "cubes/mine.zarr/zarr.json"]
    assert differences(visible(project.out), visible(project.folder / "fresh")) == mine


def test_verify_deletes_nothing_and_takes_an_added_attribute_for_no_damage(project):
    zarr.open_array(project.out / "cubes/west.zarr/a", mode="r+").attrs["note"] = "mine"
    assert ec.verify(project.out) == []
    shard = next(path for path in (project.out / "cubes/west.zarr/a/c").rglob("*") if path.is_file())
    shard.write_bytes(bytes(shard.stat().st_size))
    before = visible(project.out).keys()
    assert [fault["fault"] for fault in ec.verify(project.out)] == ["altered"]
    assert visible(project.out).keys() == before
    cube = ec.open_cube(project.out / "cubes/west.zarr")
    assert json.loads(cube.attrs["provenance"])["a"]["identity"] and cube["b"].notnull().any()
    with pytest.raises(OSError, match="damaged"):
        cube["a"].compute()


def test_verify_works_where_nothing_can_be_written(project, monkeypatch):
    monkeypatch.setattr(disk, "replacing", raising(OSError(errno.EROFS, "read-only")))
    assert ec.verify(project.out) == []


def test_a_file_that_embercube_did_not_write_is_never_replaced(project):
    (project.out / "maps/x").mkdir()
    for path in ("results/forecast.csv", "maps/x/README.txt"):
        (project.out / path).write_text("mine")
    with pytest.raises(ec.InputError, match=r"forecast\.csv was not written by embercube"):
        project.call("evaluate", only="forecast")
    with pytest.raises(ec.InputError, match=r"README\.txt was not written by embercube"):
        project.map_area(name="x")
    for out in (project.out, project.out / "cubes/west.zarr"):
        with pytest.raises(ec.InputError, match=r"a\.tif is an input of the study"):
            ec.clip(out, GROUND.footprint(), to=project.folder / "a.tif", fires=["west"])
    assert (project.out / "results/forecast.csv").read_text() == (
        project.out / "maps/x/README.txt"
    ).read_text()


def test_an_earlier_output_that_is_now_an_input_stays(project):
    before = (project.out / "maps/west.tif").read_bytes()
    project.study["fires"][0]["names"] = ["west"]
    project.study["descriptors"]["score"] = {"source": "raster", "path": "out/maps/west.tif"}
    assert "is an input of this run" in project.call("map").problems[0].cause
    assert (project.out / "maps/west.tif").read_bytes() == before


def test_two_areas_with_one_file_name_do_not_share_a_map(project):
    for name, shrink in (("one", -0.001), ("two", -0.002)):
        (project.folder / name).mkdir()
        area = gpd.GeoSeries([GROUND.footprint().buffer(shrink)], crs=4326)
        area.to_file(project.folder / name / "region.geojson")
    project.map_area(project.folder / "one/region.geojson")
    with pytest.raises(ec.InputError, match="map of another area"):
        project.map_area(project.folder / "two/region.geojson")


def test_an_area_map_whose_successor_fails_stays(project, monkeypatch):
    project.map_area(name="x")
    before = visible(project.out / "maps/x")
    monkeypatch.setattr(Raster, "read", raising(ec.SourceError("503")))
    project.study["descriptors"]["a"]["path"] = "c.tif"
    with pytest.raises(OSError, match="503"):
        project.map_area(name="x", learner="lightgbm")
    assert before.items() <= visible(project.out / "maps/x").items()


def test_cubes_answer_queries_when_a_first_run_dies_in_the_report(project, monkeypatch):
    shutil.rmtree(project.out)

    def die(job, tables):
        shutil.copytree(project.out, project.folder / "as killed")
        raise KeyboardInterrupt

    monkeypatch.setattr(report, "write_report", die)
    with pytest.raises(KeyboardInterrupt):
        project.call()
    project.out = project.folder / "as killed"
    assert len(project.answers()) == 3


def test_a_replaced_or_new_remote_raster_is_seen_by_the_next_call_in_the_process(project):
    with FileServer(project.folder) as server:
        project.study["descriptors"]["a"]["path"] = f"{server.url}/late.tif"
        with pytest.raises(ec.InputError, match="no raster"):
            project.call("build")
        values = []
        for seed in (5, 6):
            outputs.write_layer(project.folder / "late.tif", seed)
            project.call("build")
            values.append(project.answers()["a_v0"])
    assert (values[0] != values[1]).all()


def test_a_new_method_version_redoes_the_layers_and_leaves_no_predecessor(project, monkeypatch):
    before = times(project.out)
    monkeypatch.setattr(Raster, "method_version", 2)
    project.call("sample")
    rewritten = {path for path, time in times(project.out).items() if before.get(path) != time}
    assert {"cubes/west.zarr/a/c/0/0/0", "pixels.parquet/west.parquet"} <= rewritten
    assert not [entry for entry in ec.clean(project.out) if entry["what"].startswith("layer")]


def test_an_experiment_is_redone_after_one_that_it_needs_failed_in_part(project, monkeypatch):
    shutil.rmtree(project.out)
    run = transfer.run
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "run", lambda fire: 1 / 0 if fire.name == "east" else run(fire))
        assert project.call("evaluate", only="decay").problems
    mended = project.call("evaluate", only="decay")
    fresh = project.call("evaluate", only="decay", out=project.folder / "fresh")
    assert not mended.problems and len(fresh["decay"])
    pd.testing.assert_frame_equal(mended["decay"], fresh["decay"], atol=1e-6)
