"""What a descriptor knows beyond land cover: scores against matched controls, and within each class."""

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol.settings import FOLDS
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.intervals import block_wins
from embercube.analysis.stats.metrics import aucs

VERSION = 1
SETTINGS = (*FOLDS, "c", "slow_allocations")
TABLES = {
    "matched": ["fire", "descriptor", "auc", "unmatched_auc", "burned_share", "splits", "converged"],
    "matched_classes": ["fire", "descriptor", "cover", "auc", "splits", "burned", "controls"],
}
FEWEST = 10
"""Rows of each label that a class needs among the rows being matched or scored."""


def run(fire: TargetFire) -> None:
    if (name := fire.land_cover) is None:
        raise Unsupported("it has no land-cover descriptor")
    folds, burned = fire.folds.first(fire.settings.slow_allocations), fire.burned
    features = fire.study.features
    codes, cover = features.classes[features.columns[name][0]], fire.x(name).argmax(axis=1)
    plain = {descriptor: fire.within(descriptor).scores[: len(folds)] for descriptor in fire.descriptors}

    for k, code in enumerate(codes):
        test = folds.test & (cover == k)
        enough = np.minimum((test & burned).sum(axis=1), (test & ~burned).sum(axis=1)) >= FEWEST
        counts = {"burned": burned[cover == k].sum(), "controls": (~burned[cover == k]).sum()}
        labels = {"cover": str(code), "splits": enough.sum()}
        for descriptor, scores in plain.items():
            if descriptor != name and enough.any():
                auc = aucs(burned, scores[enough], test[enough]).mean()
                fire.add("matched_classes", descriptor=descriptor, auc=auc, **labels, **counts)

    fire.require_probe()
    train, test = (
        np.array([class_weights(burned, cover, rows) for rows in side]) for side in (folds.train, folds.test)
    )
    usable = np.flatnonzero(train.any(axis=(1, 2)) & test.any(axis=(1, 2)))
    if not len(usable):
        raise Unsupported(f"no fold has a land-cover class with {FEWEST} burned and {FEWEST} control pixels")
    weights = train[usable][:, burned.astype(int), cover] * folds.train[usable]
    scored = folds.test[usable] & burned
    share = (scored & (test[usable, 1][:, cover] > 0)).sum() / scored.sum()
    for descriptor in fire.descriptors:
        x = fire.x(descriptor)
        fits = fit_logistic(fire.matrix(descriptor), burned, weights, c=fire.settings.c, groups=fire.block)
        found = [
            _weighted_auc(burned[rows], scores[rows], cover[rows], by_class)
            for scores, rows, by_class in zip(fits.scores(x), folds.test[usable], test[usable], strict=True)
        ]
        scored_on = {"burned_share": share, "splits": len(usable), "converged": fits.converged.all()}
        unmatched = fire.within(descriptor).auc[usable].mean()
        fire.add("matched", descriptor=descriptor, auc=np.mean(found), unmatched_auc=unmatched, **scored_on)


def class_weights(burned: np.ndarray, cover: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the weights of (controls, burned) by class that give some rows' controls the burned shares.

    A class with too few of either label gets no weight. The other controls keep their total weight.
    """
    zeros, ones = (np.bincount(cover[rows & label], minlength=cover.max() + 1) for label in (~burned, burned))
    kept = np.minimum(zeros, ones) >= FEWEST
    weights = np.zeros((2, len(kept)))
    weights[0, kept] = ones[kept] / ones[kept].sum() * zeros[kept].sum() / zeros[kept]
    weights[1, kept] = 1
    return weights


def _weighted_auc(burned: np.ndarray, scores: np.ndarray, cover: np.ndarray, weights: np.ndarray) -> float:
    wins = block_wins(burned, scores, cover, weights.shape[1])
    return float(
        weights[1] @ wins @ weights[0] / (weights[1, cover[burned]].sum() * weights[0, cover[~burned]].sum())
    )
