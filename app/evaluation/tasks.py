"""What runs on workers. Each task takes a few fires; one that fails does not lose the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg  # noqa: F401 (a BLAS that is first loaded within a task would escape its thread limit)

from embercube.analysis import registry
from embercube.analysis.errors import Unsupported
from embercube.analysis.models.learner import Fits
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.sample import Features, FireData, Sample
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.survey import FireSurvey, survey
from embercube.analysis.protocol.target import ExperimentOutput, TargetFire
from embercube.analysis.protocol.transfer_models import TransferModels
from embercube.evaluation import saved
from embercube.evaluation.arrays import pack, unpack
from embercube.evaluation.reports import Report, failure
from embercube.zarr_store.location import Location


@dataclass(frozen=True, eq=False)
class ExperimentTask:
    """Some experiments on the `targets` among a `group` of fires; see `TransferModels`."""

    experiments: Sequence[str]
    targets: Sequence[int]
    group: Mapping[int, FireData]
    whole_fire: Mapping[int, Mapping[str, Fits]]


def survey_fires(
    item: tuple[Location, Sequence[FireData]],
    *,
    features: Features,
    settings: Settings,
    seed: int,
    quota: int,
) -> list[FireSurvey]:
    """Survey some fires, and write their pooled rows to the file in `item`."""
    path, fires = item
    surveys = []
    for fire in fires:
        try:
            sample = Sample(fire.read(), features)
        except Exception as error:
            surveys.append(FireSurvey([failure(error)]))
        else:
            surveys.append(survey(fire, sample, settings, seed, quota))
    if parts := [found.pooled for found in surveys if found.summary]:
        path.write(pack({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}))
    return [replace(found, pooled={}) for found in surveys]


def fit_whole_fires(
    indices: Sequence[int], *, study: StudyDesign
) -> dict[int, tuple[dict[str, Fits], list[int]]]:
    """Return each fire's own models, which serve all the fires it is transferred to, and its partners."""
    found = {}
    for index in indices:
        sample = Sample(study.fires[index].data.read(), study.features)
        models = {name: study.learner.fit(sample.matrix(name), sample.burned) for name in sample.descriptors}
        found[index] = models, study.partners(index).tolist()
    return found


def run_experiments(
    task: ExperimentTask, *, study: StudyDesign, pooled_files: Sequence[Location], keep: Location | None
) -> dict[str, Report]:
    experiments = {name: registry.load(name) for name in task.experiments}
    models = TransferModels(
        study, task.group, task.whole_fire, lambda: [unpack(path.read()) for path in pooled_files]
    )
    reports = {name: Report() for name in experiments}
    rows: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for index in task.targets:
        fire = TargetFire(models, index)
        for name, report in reports.items():
            fire.output = ExperimentOutput(experiments[name].tables)
            try:
                experiments[name].run(fire)
                if keep is not None:
                    report.files += saved.save(keep, fire.data.slug, name, fire.output)
            except Unsupported as reason:
                fire.skip(str(reason))
            except Exception as error:
                fire.output.rows.clear()
                fire.skip(failure(error))
            report.skipped += [(fire.name, reason) for reason in fire.output.skipped]
            for table, added in fire.output.rows.items():
                rows.setdefault((name, table), []).extend(added)
    for (name, table), added in rows.items():
        reports[name].tables[table] = _frame(added, experiments[name].tables[table])
    return reports


def _frame(added: list[dict[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """Join calls of `TargetFire.add`. A column that a call left out is NaN there."""
    data: dict[str, list[Any]] = {column: [] for column in columns}
    arrays, numpy_types = (np.ndarray, list), (np.ndarray, np.generic)
    for row in added:
        length = max([len(value) for value in row.values() if isinstance(value, arrays)], default=1)
        for column in columns:
            value = row.get(column, np.nan)
            value = value.tolist() if isinstance(value, numpy_types) else value
            data[column] += value if isinstance(value, list) else [value] * length
    return pd.DataFrame(data)
