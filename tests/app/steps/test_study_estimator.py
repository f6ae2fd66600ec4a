import sys

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.runs.estimator_key import estimator_key
from tests.support.raster_study import FIRES, STUDY, times, write_study


def test_a_study_takes_an_estimator_and_is_redone_when_it_changes(tmp_path):
    study = write_study(
        tmp_path, {"corner": FIRES["corner"]}, STUDY.replace("[labels]", "[labels]\nwater = false")
    )

    def auc(estimator):
        found = ec.evaluate(
            study, out=tmp_path / "out", only="within", estimator=estimator, runner=InlineRunner()
        )
        return found["within"].query("descriptor == 'place'")["auc"].mean()

    # The scar is a disc, which trees can cut out of the coordinates and a linear model cannot.
    deep = auc(DecisionTreeClassifier(max_depth=6))
    before = times(tmp_path / "out/results")
    assert auc(DecisionTreeClassifier(max_depth=6)) == deep > 0.85
    assert times(tmp_path / "out/results") == before
    assert auc(DecisionTreeClassifier(max_depth=1)) < deep - 0.1
    probe = auc(None)
    fresh = ec.evaluate(study, out=tmp_path / "fresh", only="within", runner=InlineRunner())
    pd.testing.assert_frame_equal(fresh["within"], pd.read_parquet(tmp_path / "out/results/within.parquet"))
    assert probe < 0.7
    with pytest.raises(ec.InputError, match="give a scikit-learn classifier"):
        auc(DecisionTreeClassifier)


def test_the_key_follows_parameters_and_code_but_not_fitting(tmp_path, monkeypatch):
    def key(function=None, **parameters):
        return estimator_key(make_pipeline(FunctionTransformer(function), LogisticRegression(**parameters)))

    assert len({key(), key(), key(C=2), key(lambda x: x + 1), key(lambda x: x + 2)}) == 4
    assert estimator_key(LogisticRegression().fit([[0], [1]], [0, 1])) == estimator_key(LogisticRegression())
    (tmp_path / "own_features.py").write_text("def grow(x):\n    return x + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    grow = __import__("own_features").grow
    before = key(grow)
    (tmp_path / "own_features.py").write_text("def grow(x):\n    return x + 2\n")
    assert key(grow) != before
    del sys.modules["own_features"]
