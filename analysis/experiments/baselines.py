"""What position, land cover or terrain alone achieve, within a fire and held out."""

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.learner import Fits
from embercube.analysis.protocol.case import ONE_REGION, Case
from embercube.analysis.protocol.kinds import from_source, land_cover

TABLES = {"baselines": ["fire", "baseline", "descriptor", "within_auc", "held_out_auc", "held_out_fold_auc"]}
KNOTS = 5


def run(case: Case) -> None:
    baselines = {"coordinates": "", "land cover": land_cover(case), "terrain": from_source(case, "terrain")}
    for baseline, descriptor in baselines.items():
        if descriptor is None:
            case.skip(f"{baseline}: it has no such descriptor")
            continue
        scores = {}
        with case.part("within"):
            if reason := case.study.sites[case.index].no_folds:
                raise Unsupported(reason)
            found = (
                case.within(descriptor) if descriptor else case.cross_validate(smooth_basis(case.sample.xy))
            )
            scores["within_auc"] = found.auc.mean()
        with case.part("held out"):
            if descriptor:
                judged = case.judge(case.held_out(descriptor).fit.scores(case.x(descriptor))[0])
            else:
                judged = case.judge(_trend(case).scores(case.sample.position)[0])
            scores |= {f"held_out_{name}": value for name, value in judged.items()}
        if scores:
            case.add("baselines", fire=case.name, baseline=baseline, descriptor=descriptor, **scores)


def smooth_basis(xy: np.ndarray) -> np.ndarray:
    """Return the coordinates, and Gaussian bumps on a lattice over the rows, as wide as its spacing."""
    low, span = xy.min(axis=0), np.ptp(xy, axis=0)
    spaced = (xy - low) / np.where(span > 0, span, 1) * (KNOTS - 1)
    east, north = np.exp(-0.5 * (spaced.T[:, :, None] - np.arange(KNOTS)) ** 2)
    return np.hstack([spaced, (east[:, :, None] * north[:, None]).reshape(len(xy), -1)])


def _trend(case: Case) -> Fits:
    """Fit position on the other regions. Bumps would not reach this one, so only the trend is left."""
    remote = case.study.remote(case.index)
    if not remote.any():
        raise Unsupported(ONE_REGION)
    case.require_detailed()
    pool, rows = case.crew.pool, case.crew.pool_mask(case.index, remote)
    if not 0 < pool.burned[rows].sum() < rows.sum():
        raise Unsupported("the other regions lack burned or control pixels away from its study area")
    return case.fit(pool.position[rows], pool.burned[rows])
