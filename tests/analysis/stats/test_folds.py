import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.estimators import BlockKFold, Probe
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.seeds import stream
from tests.support.samples import A, fire_table, reference


def draw(kinds, allocations=21):
    """Each block is a string of its rows' labels."""
    block = np.repeat(np.arange(len(kinds)), [len(kind) for kind in kinds])
    burned = np.array([label == "1" for label in "".join(kinds)])
    return Folds.draw(block, burned, 5, allocations, stream(0, "test")), burned


@given(st.lists(st.sampled_from(["0", "1", "01", "0001", "111", "000"]), min_size=5, max_size=25))
def test_every_fold_holds_both_classes_whenever_that_is_possible(kinds):
    if min(sum(label in kind for kind in kinds) for label in "01") < 5:
        with pytest.raises(Unsupported, match="5 folds need 5"):
            draw(kinds)
        return
    folds, burned = draw(kinds)
    assert folds.test[:, burned].any(axis=1).all() and folds.test[:, ~burned].any(axis=1).all()
    partitions = {frozenset(frozenset(np.flatnonzero(row == k)) for k in range(5)) for row in folds.of_block}
    assert len(partitions) == len(folds.of_block)


def test_five_blocks_give_one_allocation_of_one_block_a_fold():
    assert draw(["01"] * 5)[0].of_block.tolist() == [[0, 1, 2, 3, 4]]


def test_a_seed_gives_the_same_21_allocations_each_time():
    first, again = (draw(["011"] * 8 + ["000"] * 30)[0].of_block for _ in range(2))
    assert first.shape == (21, 38) and (first == again).all()


def test_a_buffer_removes_exactly_the_rows_near_a_test_row():
    table = fire_table("f").sample(frac=1, random_state=0)
    xy = table[["x", "y"]].to_numpy()
    splits = list(BlockKFold(n_repeats=2, buffer_m=700).split(xy, table["burned"], xy))
    assert len(splits) == 10
    for train, test in splits:
        assert train.tolist() == np.flatnonzero(cdist(xy, xy[test]).min(axis=1) > 700).tolist()


def test_the_splitter_and_the_probe_work_in_scikit_learn_searches():
    table = fire_table("f")
    x, y, cv = table[A], table["burned"], BlockKFold(n_repeats=2)
    ours, theirs = (
        cross_val_score(m, x, y, groups=table["block"], cv=cv, scoring="roc_auc")
        for m in (Probe(), reference())
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    search = GridSearchCV(Probe(), {"C": [1e-6, 1.0]}, cv=cv, scoring="neg_log_loss")
    assert search.fit(x, y, groups=table[["x", "y"]]).best_params_ == {"C": 1.0}
    balanced = Probe(class_weight="balanced").fit(x, y).predict_proba(x)
    np.testing.assert_allclose(
        balanced, reference(class_weight="balanced").fit(x, y).predict_proba(x), atol=1e-4
    )


def test_a_buffer_without_coordinates_is_refused():
    table = fire_table("f")
    with pytest.raises(ValueError, match="coordinates in metres"):
        next(BlockKFold(buffer_m=500).split(table, table["burned"], table["block"]))


def test_the_probe_passes_scikit_learns_estimator_checks():
    results = check_estimator(Probe(), on_skip=None, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
