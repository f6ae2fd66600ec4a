"""What runs on workers. Each task takes a few fires; one that fails does not lose the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis import experiments
from embercube.analysis.errors import Unsupported
from embercube.analysis.models.learner import Fits
from embercube.analysis.models.solver import reusing_memory
from embercube.analysis.protocol.case import Case, Findings, saved_folds
from embercube.analysis.protocol.crew import Crew
from embercube.analysis.protocol.pool import thin
from embercube.analysis.protocol.sample import Features, Fire, Sample
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.shelf import Shelf, pack
from embercube.analysis.protocol.study import Site, Study
from embercube.analysis.stats.seeds import stream

FAILED = "failed: "


def failure(error: BaseException) -> str:
    """Return the reason that `skipped` gives for work that broke."""
    return f"{FAILED}{type(error).__name__}: {error}"


@dataclass
class Survey:
    """A first look at some fires. `notes` are rows of `skipped`; `classes` the codes found in each column."""

    sites: list[Site] = field(default_factory=list)
    folds: list[pd.DataFrame] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)
    classes: dict[str, set[int]] = field(default_factory=dict)


def survey(
    item: tuple[str, Sequence[Fire]],
    *,
    features: Features,
    settings: Settings,
    seed: int,
    quota: int,
    scratch: Shelf,
) -> Survey:
    """Count each fire's rows, draw its folds, and write its share of the pool to the path in `item`."""
    path, fires = item
    found, shares = Survey(), []
    for fire in fires:
        try:
            sample = Sample(fire.read(), features)
        except Exception as error:
            found.notes.append((fire.name, failure(error)))
            continue
        found.notes += [(fire.name, note) for note in _losses(sample)]
        if not sample.descriptors or not 0 < sample.burned.sum() < len(sample):
            continue
        try:
            folds, no_folds = saved_folds(sample, fire.name, settings, seed).of_block, ""
            found.folds.append(_fold_table(fire.name, sample, folds))
        except Unsupported as reason:
            no_folds = str(reason)
        for column in features.classes:
            codes = np.unique(sample.values[:, features.used.index(column)])
            found.classes.setdefault(column, set()).update(codes[np.isfinite(codes)].astype(int).tolist())
        rows = thin(sample.burned, quota, stream(seed, "pool", fire.name))
        shares.append((sample.values[rows], sample.burned[rows], sample.position[rows]))
        centre = sample.position.mean(axis=0)
        site = Site(
            replace(fire, perimeter=None, placements=None),
            centre,
            radius=float(np.linalg.norm(sample.position - centre, axis=1).max()),
            rows=len(sample),
            burned=int(sample.burned.sum()),
            blocks=len(sample.block_names),
            burned_blocks=len(np.unique(sample.block[sample.burned])),
            pooled=len(rows),
            descriptors=tuple(sample.descriptors),
            no_folds=no_folds,
        )
        found.sites.append(site)
    if shares:
        arrays = map(np.concatenate, zip(*shares, strict=True))
        scratch.write(path, pack(dict(zip(("values", "burned", "position"), arrays, strict=True))))
    return found


def _losses(sample: Sample) -> list[str]:
    notes = [
        f"it has no values for {name}" for name in sample.features.columns if name not in sample.descriptors
    ]
    if sample.incomplete:
        notes.append(f"{sample.incomplete} rows with a missing feature were left out of every descriptor")
    if not 0 < sample.burned.sum() < len(sample):
        notes.append(f"it has no {'control' if sample.burned.any() else 'burned'} rows")
    return notes


def _fold_table(name: str, sample: Sample, of_block: np.ndarray) -> pd.DataFrame:
    allocation, block = np.indices(of_block.shape).reshape(2, -1)
    burned = np.bincount(sample.block[sample.burned], minlength=of_block.shape[1])
    columns = {
        "fire": name,
        "allocation": allocation,
        "block": sample.block_names[block],
        "fold": of_block.ravel(),
    }
    return pd.DataFrame(
        columns | {"burned": burned[block], "controls": (np.bincount(sample.block) - burned)[block]}
    )


def fit_whole_fires(indices: Sequence[int], *, study: Study) -> dict[int, dict[str, Fits]]:
    """Fit each fire's own model on all its rows, once for all the fires to which it is transferred."""
    models = {}
    for index in indices:
        sample = Sample(study.sites[index].fire.read(), study.features)
        models[index] = {
            name: study.learner.fit(sample.x(name), sample.burned) for name in sample.descriptors
        }
    return models


@dataclass(frozen=True, eq=False)
class Assignment:
    """Some experiments on the `targets` among a `group` of fires; see `Crew`."""

    experiments: Sequence[str]
    targets: Sequence[int]
    group: Mapping[int, Fire]
    models: Mapping[int, Mapping[str, Fits]]


@dataclass
class Report:
    """What one experiment made. `skipped` holds (fire, reason), and `files` the paths kept."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


@reusing_memory()
def run_experiments(assignment: Assignment, *, study: Study) -> dict[str, Report]:
    crew = Crew(study, assignment.group, assignment.models)
    reports = {name: Report() for name in assignment.experiments}
    rows: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for index in assignment.targets:
        case = Case(crew, index)
        for name, report in reports.items():
            case.findings = found = Findings()
            try:
                experiments.load(name).run(case)
            except Unsupported as reason:
                case.skip(str(reason))
            except Exception as error:
                found.rows.clear()
                case.skip(failure(error))
            report.skipped += [(case.name, reason) for reason in found.skipped]
            report.files += found.files
            for table, added in found.rows.items():
                rows.setdefault((name, table), []).extend(added)
    for (name, table), added in rows.items():
        reports[name].tables[table] = _frame(added, experiments.load(name).TABLES[table])
    return reports


def _frame(added: list[dict[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """Join calls of `Case.add`. A column that a call left out is NaN there."""
    data: dict[str, list[Any]] = {column: [] for column in columns}
    for row in added:
        length = max(
            (len(value) for value in row.values() if isinstance(value, np.ndarray | list)), default=1
        )
        for column in data.keys() | row.keys():
            value = row.get(column, np.nan)
            value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            data[column] += value if isinstance(value, list) else [value] * length
    return pd.DataFrame(data)
