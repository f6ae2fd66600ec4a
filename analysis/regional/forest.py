"""The random forest that agencies use (Tonini and others, Geosciences 10, 105, 2020), as a baseline."""

import numpy as np

PIXELS, TREES, LEAF = 15_000, 200, 5
WINDOW = 5
"""Side, in pixels, of the square in which each class's share is a feature."""


def forest_scores(burned: np.ndarray, unburned: np.ndarray, asked: np.ndarray, seed: int) -> np.ndarray:
    """Fit on equally many rows of land that ever and never burned, and score the `asked` rows."""
    from sklearn.ensemble import RandomForestClassifier

    rng, count = np.random.default_rng(seed), min(PIXELS, len(burned), len(unburned))
    x = np.vstack([rows[rng.permutation(len(rows))[:count]] for rows in (burned, unburned)])
    forest = RandomForestClassifier(TREES, min_samples_leaf=LEAF, random_state=seed % 2**31)
    return forest.fit(x, np.repeat([1, 0], count)).predict_proba(asked)[:, 1]
