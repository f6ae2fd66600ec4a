from tests.analysis.stats.test_folds import draw


def test_a_seed_gives_the_recorded_folds_in_every_release():
    """No library's upgrade may move a block to another fold unnoticed."""
    folds, _ = draw(["011"] * 6 + ["000"] * 4, allocations=2)
    assert folds.of_block.tolist() == [[0, 1, 2, 3, 4, 3, 4, 0, 2, 1], [0, 1, 2, 3, 4, 4, 3, 0, 1, 2]]
