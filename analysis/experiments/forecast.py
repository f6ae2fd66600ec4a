"""Models of fires of earlier years, applied to a later one."""

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.experiments import adaptation
from embercube.analysis.protocol.case import Case
from embercube.analysis.protocol.crew import Trained
from embercube.analysis.protocol.study import Study

TABLES = {
    "forecast": [
        *("target", "descriptor", "training", "gap", "is_forecast", "auc", "fold_auc", "within_auc", "loss"),
        *("sources", "train_rows", "dropped_share", "converged"),
    ],
    "forecast_adaptation": adaptation.COLUMNS,
}


def _local(study: Study, target: int) -> np.ndarray:
    """Where pairs are named, only their fires count as nearby."""
    return study.region(target) & (study.pair if study.pair.any() else True)


def _remote(study: Study, target: int) -> np.ndarray:
    return study.remote(target) & (study.years < study.years[target])


def _pooled(study: Study, target: int) -> np.ndarray:
    nearby = _local(study, target) & (study.years < study.years[target])
    return (nearby | _remote(study, target)) & nearby.any()


def run(case: Case) -> None:
    study, target = case.study, case.index
    if study.pair.any() and not study.pair[target]:
        raise Unsupported("only the fires with the role 'pair' are forecast")
    if case.fire.date is None:
        raise Unsupported("it has no date")
    earlier, later = study.years < study.years[target], study.years > study.years[target]
    if not earlier.any():
        case.skip("no fire burned in an earlier year")
    elif not (earlier & _local(study, target)).any():
        case.skip("nearby: no fire of its region burned in an earlier year")
    elif not _remote(study, target).any():
        case.skip("remote: no fire of another region burned in an earlier year")

    for descriptor in case.descriptors:
        having = study.having(descriptor)
        nearby, reverse = (
            study.neighbours(target, _local(study, target) & having & when) for when in (earlier, later)
        )
        if (_remote(study, target) & having).any():
            with case.part("remote"):
                _add(case, descriptor, "remote", True, case.crew.pooled(target, descriptor, _remote))
        for gap in (True, False):
            for training, sources in (("nearby", nearby), ("reverse", reverse)):
                if len(sources):
                    with case.part(training):
                        trained = case.crew.nearby(target, descriptor, sources, gap)
                        _add(case, descriptor, training, gap, trained)
            if len(nearby):
                with case.part("pooled"):
                    _add(case, descriptor, "pooled", gap, case.crew.pooled(target, descriptor, _pooled, gap))
        if len(nearby):
            with case.part("adaptation"):
                _adapt(case, descriptor, nearby)


def _adapt(case: Case, descriptor: str, nearby: np.ndarray) -> None:
    if not case.study.pair[case.index]:
        case.require_detailed()
    found = adaptation.adapt(case, descriptor, case.crew.nearby_rows(case.index, descriptor, nearby)[0])
    case.add("forecast_adaptation", fire=case.name, descriptor=descriptor, training="nearby", **found)


def _add(case: Case, descriptor: str, training: str, gap: bool, trained: Trained) -> None:
    found = case.judge_model(trained, descriptor)
    within = case.within(descriptor).auc.mean() if case.has_folds else np.nan
    labels = {"target": case.name, "descriptor": descriptor, "training": training, "gap": gap}
    found |= {"is_forecast": training != "reverse", "within_auc": within, "loss": within - found["fold_auc"]}
    case.add("forecast", **labels, **found)
