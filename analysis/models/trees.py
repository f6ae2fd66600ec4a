"""A fitted LightGBM model, and a way to apply it to many pixels at once.

Each split that a pixel fails rules out the leaves on its left, and the first leaf that remains is the pixel's
(QuickScorer; Lucchese et al., 2015). That takes no branch, so it runs across pixels in vector registers.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from embercube.cube.jit import kernel

MOST_LEAVES = 32
BOOSTING = {"objective": "binary", "num_leaves": 8, "learning_rate": 0.15, "feature_fraction": 0.3}
BOOSTING |= {"extra_trees": True, "lambda_l2": 10, "min_sum_hessian_in_leaf": 1, "max_bin": 31}
BOOSTING |= {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}
ROUNDS = 60
LEAST_WEIGHT = 100
"""Smaller totals are raised to this, or the penalties would allow no split."""
_RUN = 256
_HASH = 0x077CB531
"""A de Bruijn sequence: the top five bits of its product with a power of two tell which power it was."""


@kernel()
def _sum_leaves(
    x: np.ndarray, feature: np.ndarray, threshold: np.ndarray, remaining: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    scores = np.zeros(x.shape[1])
    run, alive = np.zeros((len(x), _RUN), np.float32), np.empty(_RUN, np.uint32)
    for start in range(0, len(scores), _RUN):
        total = scores[start : start + _RUN]
        for row in range(len(x)):
            for i in range(len(total)):
                run[row, i] = x[row, start + i]
        for tree in range(len(leaves)):
            alive[:] = 0xFFFFFFFF
            for split in range(0, feature.shape[1], 2):
                a, b = run[feature[tree, split]], run[feature[tree, split + 1]]
                cut_a, cut_b = threshold[tree, split], threshold[tree, split + 1]
                keep_a, keep_b = remaining[tree, split], remaining[tree, split + 1]
                for i in range(len(alive)):
                    bits = alive[i]
                    bits = np.uint32(bits & keep_a) if a[i] > cut_a else bits
                    alive[i] = np.uint32(bits & keep_b) if b[i] > cut_b else bits
            for i in range(len(total)):
                total[i] += leaves[tree, np.uint32(np.uint32(alive[i] & -alive[i]) * _HASH) >> 27]
    return scores


@dataclass(frozen=True, eq=False)
class Trees:
    """The model in LightGBM's own text format, and the log-odds of burning among its training rows."""

    text: str
    log_odds: float

    @classmethod
    def fit(cls, x: np.ndarray, burned: np.ndarray, weight: np.ndarray, seed: int) -> "Trees":
        """Fit small trees, given weights that add up to about the effective number of fires in each class."""
        import lightgbm

        options = BOOSTING | {"seed": seed % 2**31}
        weight = weight * max(1, LEAST_WEIGHT / weight.sum())
        booster = lightgbm.train(options, lightgbm.Dataset(x, burned, weight=weight, params=options), ROUNDS)
        return cls(booster.model_to_string(), float(np.log(weight[burned].sum() / weight[~burned].sum())))

    @cached_property
    def booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """Return by tree each split's feature, threshold and remaining leaves, and the leaves' values."""
        trees = self.booster.dump_model()["tree_info"]
        shape = len(trees), max(tree["num_leaves"] for tree in trees) // 2 * 2
        feature, threshold = np.zeros(shape, np.int64), np.full(shape, np.inf)
        remaining, leaves = np.zeros(shape, np.uint32), np.zeros((len(trees), MOST_LEAVES))

        def walk(tree: int, node: dict[str, Any], first: int) -> int:
            """Number the leaves below a node from `first`, and return the next number."""
            if "leaf_value" in node:
                leaves[tree, (_HASH << first) % 2**32 >> 27] = node["leaf_value"]
                return first + 1
            middle, place = walk(tree, node["left_child"], first), (tree, node["split_index"])
            feature[place], threshold[place] = node["split_feature"], node["threshold"]
            remaining[place] = 2**32 - 1 - (2**middle - 2**first)
            return walk(tree, node["right_child"], middle)

        for number, tree in enumerate(trees):
            walk(number, tree["tree_structure"], 0)
        rounded = threshold.astype(np.float32)
        return (
            feature,
            np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded),
            remaining,
            leaves,
        )

    def score_columns(self, x: np.ndarray) -> np.ndarray:
        """Return the log-odds, less those of training, of finite float32 (features, pixels)."""
        if len(x) != self.booster.num_feature():
            raise ValueError(f"the trees take {self.booster.num_feature()} features, not {len(x)}")
        return _sum_leaves(x, *self._tables) - self.log_odds

    def to_dict(self) -> dict[str, Any]:
        return {"text": self.text, "log_odds": self.log_odds}
