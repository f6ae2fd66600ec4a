import json

import pytest

import embercube as ec
from embercube.cli import plan as command
from embercube.cluster.runner import InlineRunner
from embercube.queries.info import info
from embercube.steps import plan as step
from tests.support import query_cubes as simulated
from tests.support import raster_study as rasters
from tests.support.processes import embercube

FIRES = {name: simulated.FIRES[name] for name in ("corner", "early")}


def test_the_plan_reads_no_pixel_writes_nothing_and_foretells_the_build(tmp_path, monkeypatch, capsys):
    study, out = simulated.study(tmp_path, FIRES), tmp_path / "out"
    with monkeypatch.context() as patched:
        patched.setattr(simulated.Simulated, "read", None)
        facts = step.plan(study, out)
        command.plan(study, out)
    assert [path.name for path in tmp_path.iterdir()] == ["fires.gpkg"]
    text = " ".join(capsys.readouterr().out.split())
    assert "corner plain 2021 0 1 2 3 4 5 6 7 8 9 10 11" in text
    assert "early: square: it begins in 2020" in text and "90.0%" in text
    pixels = {fire["name"]: fire["pixels"] for fire in facts["fires"]}
    assert facts["download_bytes"] == 3 * (4 * pixels["corner"] + 3 * pixels["early"])

    built = ec.sample(study, out, runner=InlineRunner())
    assert pixels == {name: info(cube)["pixels"] for name, cube in built.cubes.items()}
    assert 0.5 < facts["disk_bytes"] / info(out)["bytes"] < 2
    before, again = rasters.times(out), step.plan(study, out)
    assert (again["download_bytes"], again["needed_bytes"], again["disk_bytes"]) == (
        0,
        0,
        facts["disk_bytes"],
    )
    assert all(fire["built"] for fire in again["fires"]) and rasters.times(out) == before


def test_a_study_too_large_for_the_disk_may_fit_as_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(step, "free_bytes", lambda output: 1_000_000)
    study = simulated.study(tmp_path, FIRES)
    assert not step.plan(study, tmp_path / "out")["fits"]
    assert step.plan(study, tmp_path / "out", table_only=True)["fits"]


@pytest.mark.parametrize(("others", "status"), [(rasters.FIRES, 1), ({}, 2)])
def test_fires_that_would_fail_are_named_with_the_reason(tmp_path, others, status):
    doomed = {
        "far": (400_000, 4_000_000, 500, "2022-07-01"),
        "thin": (rasters.X + 3000, rasters.Y, 20, "2022-07-01"),
    }
    done = embercube("plan", rasters.write_study(tmp_path, others | doomed), "--json", cwd=tmp_path)
    facts = json.loads(done.stdout)
    causes = {problem["fire"]: problem["cause"] for problem in facts["problems"]}
    assert "does not overlap" in causes["far"] and facts["too_small"] == ["thin"] and len(causes) == 1
    assert [fire["name"] for fire in facts["fires"]] == list(others)
    assert done.returncode == status and not (tmp_path / "study").exists()
