"""Models of fires of earlier years, applied to a later one."""

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.experiments import adaptation
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.settings import DETAILED, FOLDS, HELD_OUT
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.protocol.transfer_models import TransferModel
from embercube.analysis.stats.seasons import SEASON_DAYS

VERSION = 1
SETTINGS = (*FOLDS, *HELD_OUT, *DETAILED, "c", "max_neighbours", "local_blocks", "draws")
TABLES = {
    "forecast": [
        *("target", "descriptor", "training", "gap", "is_forecast", "auc", "fold_auc", "within_auc", "loss"),
        *("sources", "train_rows", "dropped_share", "converged"),
    ],
    "forecast_adaptation": adaptation.COLUMNS,
}


def _local(study: StudyDesign, target: int) -> np.ndarray:
    """Where pairs are named, only their fires count as nearby."""
    return study.region(target) & (study.pair if study.pair.any() else True)


def _remote(study: StudyDesign, target: int) -> np.ndarray:
    return study.remote(target) & study.earlier(target)


def _pooled(study: StudyDesign, target: int) -> np.ndarray:
    nearby = _local(study, target) & study.earlier(target)
    return (nearby | _remote(study, target)) & nearby.any()


def run(fire: TargetFire) -> None:
    study, target = fire.study, fire.index
    if study.pair.any() and not study.pair[target]:
        raise Unsupported("only the fires with the role 'pair' are forecast")
    if fire.data.date is None:
        raise Unsupported("it has no date")
    earlier, later = study.earlier(target), study.later(target)
    if ((study.years < study.years[target]) & ~earlier).any():
        fire.skip(f"fires that started in the {SEASON_DAYS} days before it were left out of training")
    if not (study.years < study.years[target]).any():
        fire.skip("no fire burned in an earlier year")
    elif not (earlier & _local(study, target)).any():
        fire.skip("nearby: no fire of its region burned in an earlier year")
    elif not _remote(study, target).any():
        fire.skip("remote: no fire of another region burned in an earlier year")

    for descriptor in fire.descriptors:
        having = study.having(descriptor)
        nearby, reverse = (
            study.neighbours(target, _local(study, target) & having & when) for when in (earlier, later)
        )
        if (_remote(study, target) & having).any():
            with fire.part("remote"):
                _add(fire, descriptor, "remote", True, fire.models.pooled(target, descriptor, _remote))
        untouched: dict[str, TransferModel] = {}
        for gap in (True, False):
            for training, sources in (("nearby", nearby), ("reverse", reverse)):
                if len(sources):
                    with fire.part(training):
                        trained = untouched.get(training) or fire.models.nearby(
                            target, descriptor, sources, gap
                        )
                        if not trained.dropped_share:
                            untouched[training] = trained
                        _add(fire, descriptor, training, gap, trained)
            if len(nearby):
                with fire.part("pooled"):
                    trained = fire.models.pooled(target, descriptor, _pooled, gap)
                    _add(fire, descriptor, "pooled", gap, trained)
        if len(nearby):
            with fire.part("adaptation"):
                _adapt(fire, descriptor, nearby)


def _adapt(fire: TargetFire, descriptor: str, nearby: np.ndarray) -> None:
    if not fire.study.pair[fire.index]:
        fire.require_detailed()
    found = adaptation.adapt(fire, descriptor, fire.models.nearby_rows(fire.index, descriptor, nearby)[0])
    fire.add("forecast_adaptation", descriptor=descriptor, training="nearby", **found)


def _add(fire: TargetFire, descriptor: str, training: str, gap: bool, trained: TransferModel) -> None:
    (found,) = fire.judge_models([trained], descriptor)
    within = fire.within(descriptor).auc.mean() if fire.has_folds else np.nan
    labels = {"descriptor": descriptor, "training": training, "gap": gap}
    found |= {"is_forecast": training != "reverse", "within_auc": within, "loss": within - found["fold_auc"]}
    fire.add("forecast", **labels, **found)
