"""Where the work runs does not change it."""

import pandas as pd
import pytest

import embercube as ec
from embercube.cluster import runner
from embercube.zarr_store.cube import Cube
from tests.support.raster_study import FIRES, X, Y, pixels, write_study


def test_a_small_study_starts_no_cluster_unless_one_is_asked_for(tmp_path, monkeypatch):
    def refuse(self):
        raise runner.ClusterError("a cluster was started")

    study = write_study(tmp_path)
    monkeypatch.setattr(runner.Runner, "_connect", refuse)
    result = ec.map(study, tmp_path / "out", progress=False)
    assert not result.problems and len(list(tmp_path.glob("out/maps/*.tif"))) == len(FIRES)
    with pytest.raises(runner.ClusterError, match="was started"):
        ec.build(study, tmp_path / "other", memory="2GB", progress=False)


def test_workers_find_inputs_and_finish_cubes_as_the_client_does(tmp_path, monkeypatch):
    study = write_study(tmp_path, FIRES | {"far": (X + 90_000, Y, 500, "2022-07-01")})
    here = ec.sample(study, tmp_path / "here", progress=False)
    monkeypatch.setattr(runner, "MANY_ITEMS", 2)
    there = ec.sample(study, tmp_path / "there", workers=1, progress=False)
    assert [problem.fire for problem in there.problems] == ["far"] and there.problems == here.problems
    for name in FIRES:
        ours, theirs = Cube.open(here.cubes[name]), Cube.open(there.cubes[name])
        assert (ours.keys, ours.shards, ours.attrs) == (theirs.keys, theirs.shards, theirs.attrs)
    pd.testing.assert_frame_equal(pixels(here.out), pixels(there.out))
