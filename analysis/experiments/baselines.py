"""What position, land cover or terrain alone achieve, within a fire and held out."""

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.learner import Fits
from embercube.analysis.protocol.settings import DETAILED, FOLDS, HELD_OUT
from embercube.analysis.protocol.target import ONE_REGION, TargetFire

VERSION = 1
SETTINGS = (*FOLDS, *HELD_OUT, *DETAILED, "c")
TABLES = {"baselines": ["fire", "baseline", "descriptor", "within_auc", "held_out_auc", "held_out_fold_auc"]}
KNOTS = 5


def run(fire: TargetFire) -> None:
    _add(fire, "coordinates", "")
    terrain = fire.study.features.from_source("terrain")
    for baseline, descriptor in (("land cover", fire.land_cover), ("terrain", terrain)):
        if descriptor in fire.descriptors:
            _add(fire, baseline, descriptor)
        else:
            fire.skip(f"it has no {baseline.replace(' ', '-')} descriptor")


def _add(fire: TargetFire, baseline: str, descriptor: str) -> None:
    """Score a descriptor or, without one, position."""
    scores = {}
    with fire.part("within"):
        fire.require_folds()
        found = fire.within(descriptor) if descriptor else fire.cross_validate(smooth_basis(fire.sample.xy))
        scores["within_auc"] = found.auc.mean()
    with fire.part("held out"):
        fit = fire.held_out(descriptor).fit if descriptor else _trend(fire)
        judged = fire.scorer.judge(fit.scores(fire.x(descriptor) if descriptor else fire.sample.position)[0])
        scores |= {f"held_out_{name}": value for name, value in judged.items()}
    if scores:
        fire.add("baselines", baseline=baseline, descriptor=descriptor, **scores)


def smooth_basis(xy: np.ndarray) -> np.ndarray:
    """Return the coordinates, and Gaussian bumps on a lattice over the rows, as wide as its spacing."""
    low, span = xy.min(axis=0), np.ptp(xy, axis=0)
    spaced = (xy - low) / np.where(span > 0, span, 1) * (KNOTS - 1)
    east, north = np.exp(-0.5 * (spaced.T[:, :, None] - np.arange(KNOTS)) ** 2)
    return np.hstack([spaced, (east[:, :, None] * north[:, None]).reshape(len(xy), -1)])


def _trend(fire: TargetFire) -> Fits:
    """Fit position on the other regions. Bumps would not reach this one, so only the trend is left."""
    remote = fire.study.remote(fire.index)
    if not remote.any():
        raise Unsupported(ONE_REGION)
    fire.require_detailed()
    pooled, rows = fire.models.pooled_rows, fire.models.pooled_mask(fire.index, remote)
    if not 0 < pooled.burned[rows].sum() < rows.sum():
        raise Unsupported("the other regions lack burned or control pixels away from its study area")
    return fire.fit(pooled.position[rows], pooled.burned[rows])
