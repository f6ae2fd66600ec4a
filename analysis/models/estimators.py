"""The probe and the block splitter, for scikit-learn pipelines and searches."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.stats.folds import Folds


class Probe(ClassifierMixin, BaseEstimator):
    """Binary L2 logistic regression on features that it standardises itself.

    `coef_` and `intercept_` apply to the raw features; `converged_` tells whether the fit converged.

    Parameters
    ----------
    C
        Inverse strength of the penalty.
    class_weight
        None, "balanced", or a weight for each class.
    """

    def __init__(self, C: float = 1.0, class_weight: dict[Any, float] | str | None = None) -> None:
        self.C = C
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not 0 < self.C < np.inf:
            raise ValueError(f"C is {self.C}; give a finite number above 0.")
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        weight = (
            np.ones(len(y))
            if sample_weight is None
            else check_array(sample_weight, ensure_2d=False, dtype=float)
        )
        if weight.shape != y.shape or (weight < 0).any() or not weight.any():
            raise ValueError("sample_weight needs one weight per row, none negative and not all zero.")
        totals = np.bincount(codes, weight, 2)
        if not totals.all():
            raise ValueError("The probe needs rows of two classes, and got only one class.")
        factors = None
        if self.class_weight == "balanced":
            factors = totals.mean() / totals
        elif self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        train = None if sample_weight is None else weight
        fits = fit_logistic(X, codes, train, c=self.C, class_weight=factors, precise=X.dtype == np.float64)
        self.coef_, self.intercept_, self.converged_ = fits.weights, fits.intercept, bool(fits.converged[0])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        return expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> np.ndarray:
        burned = self.decision_function(X) > 0
        return self.classes_[burned.astype(int)]


class BlockKFold(BaseCrossValidator):
    """Folds of whole blocks that each hold both classes, in several distinct allocations.

    `split` takes as `groups` either a block label per row, or (rows, 2) coordinates in metres. A buffer
    needs the coordinates.

    Parameters
    ----------
    n_splits, n_repeats
        The number of folds, and of allocations.
    block_m
        The side of the blocks into which coordinates are cut.
    buffer_m
        Training rows this close to a test row are left out.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        n_repeats: int = 1,
        block_m: float = 5000,
        buffer_m: float = 0,
        random_state: int = 0,
    ) -> None:
        if n_splits < 2 or n_repeats < 1 or block_m <= 0 or buffer_m < 0:
            raise ValueError("Give n_splits ≥ 2, n_repeats ≥ 1, block_m > 0 and buffer_m ≥ 0.")
        self.n_splits, self.n_repeats, self.random_state = n_splits, n_repeats, random_state
        self.block_m, self.buffer_m = block_m, buffer_m

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits * self.n_repeats

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if y is None or groups is None:
            raise ValueError(
                "BlockKFold needs y, and as groups a block label or x, y in metres for each row."
            )
        check_consistent_length(X, y, groups)
        groups = np.asarray(groups)
        classes, burned = np.unique(y, return_inverse=True)
        if len(classes) != 2:
            raise ValueError(f"BlockKFold needs two classes, and y has {len(classes)}.")
        if groups.shape[1:] == (2,):
            groups = check_array(groups, dtype=float)
            block = np.unique(groups // self.block_m, axis=0, return_inverse=True)[1].ravel()
        elif groups.ndim == 1 and not self.buffer_m:
            block = np.unique(groups, return_inverse=True)[1]
        else:
            raise ValueError(
                "Give groups as (rows, 2) coordinates in metres; without a buffer, block labels do too."
            )
        folds = Folds.draw(
            block, burned, self.n_splits, self.n_repeats, np.random.default_rng(self.random_state)
        )
        if len(folds.of_block) < self.n_repeats:
            raise ValueError(
                f"The blocks gave only {len(folds.of_block)} distinct allocations. Lower n_repeats."
            )
        train = folds.buffered(groups, self.buffer_m) if self.buffer_m else folds.train
        for kept, test in zip(train, folds.test, strict=True):
            yield np.flatnonzero(kept), np.flatnonzero(test)
