"""What the report says of its inputs, be they a study or a labelled table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import pandas as pd
from pydantic import BaseModel

from embercube.analysis.protocol.sample import FireData
from embercube.analysis.protocol.settings import Settings
from embercube.cube.reasons import too_small_note
from embercube.reporting import quality
from embercube.reporting.paper_tables import FOLDER, TITLES
from embercube.reporting.results import StudyResults, count
from embercube.runs.job import Job, Problem
from embercube.runs.records import Records
from embercube.runs.statements import perimeter_credits
from embercube.study.descriptors import file_name
from embercube.study.file import Study, public

LIBRARIES = ("embercube", "numpy", "pandas", "dask", "zarr", "rasterio", "scikit-learn", "lightgbm")
PROBE = "logistic regression"
MAIN_SETTINGS = {
    "labels.interior_m": "Burned pixels lie at least this far inside the perimeter (m)",
    "labels.exclusion_m": "Controls lie at least this far outside it (m)",
    "labels.margin_m": "Controls lie at most this far outside it (m)",
    "labels.burned": "Burned pixels per fire, at most",
    "labels.controls": "Controls per fire, at most",
    "labels.block_m": "Side of a block (m)",
    "evaluate.folds": "Folds of whole blocks",
    "evaluate.allocations": "Times that the blocks are dealt into folds",
    "evaluate.region_km": "Fires are neighbours within (km)",
    "evaluate.placebos": "Made-up scars per fire",
}
"""These are always shown; any other setting only if it differs from its default."""


@dataclass(frozen=True, eq=False)
class About:
    """The inputs in words and tables.

    Attributes
    ----------
    scope
        The number, years and area of the fires.
    controls, model
        A sentence on where the controls lie, and the name of the model that was fitted.
    quality
        Tables by caption. None is empty.
    paper_tables
        The title of each of the paper's tables that the output holds, by its path without the suffix.
    """

    name: str
    scope: str
    simulated: bool
    seed: int
    too_small: str
    problems: Sequence[Problem]
    controls: str
    model: str
    quality: Mapping[str, pd.DataFrame]
    provenance: pd.DataFrame
    settings: pd.DataFrame
    credits: Sequence[str]
    paper_tables: Mapping[str, str]

    @property
    def versions(self) -> str:
        return ", ".join(f"{name} {version(name)}" for name in LIBRARIES)

    @classmethod
    def of(cls, job: Job, found: StudyResults, drawn: Mapping[str, Mapping[str, Any]]) -> "About":
        """Describe a study. `drawn` holds the saved maps by slug."""
        study, labels = job.study, job.study.labels
        model, paper_tables = _evaluated(job.records)
        area = sum(fire.area_ha for fire in job.fires)
        settings = _inputs(study) + _settings("labels", labels) + _settings("evaluate", study.evaluate)
        return cls(
            study.name,
            f"{_scope(len(job.fires), (fire.date.year for fire in job.fires))}, {area:,.0f} ha",
            study.simulated,
            study.seed,
            too_small_note(list(job.too_small)) if job.too_small else "",
            job.problems,
            f"They lie from {labels.exclusion_m:,g} to {labels.margin_m:,g} m outside the perimeter.",
            model,
            quality.tables(job, found, drawn),
            quality.provenance(job),
            _settings_table([*settings, *_settings("map", study.map)], model, found),
            _credits(job),
            paper_tables,
        )

    @classmethod
    def of_table(
        cls,
        name: str,
        fires: Sequence[FireData],
        found: StudyResults,
        settings: Settings,
        seed: int,
        records: Records,
        problems: Sequence[Problem],
    ) -> "About":
        model, paper_tables = _evaluated(records)
        columns = [(key, ", ".join(own)) for key, own in found.columns.items()]
        return cls(
            name,
            _scope(len(fires), (fire.date.year for fire in fires if fire.date)),
            False,
            seed,
            "",
            problems,
            "They are the table's unburned rows.",
            model,
            quality.of_table(found),
            pd.DataFrame(columns, columns=["descriptor", "columns"]),
            _settings_table(_settings("evaluate", settings), model, found),
            ["The table's data keeps its own credits and licences."],
            paper_tables,
        )


def _scope(fires: int, years: Iterable[int]) -> str:
    known = sorted(set(years))
    span = " to ".join(map(str, dict.fromkeys(known[:1] + known[-1:])))
    return ", ".join(filter(None, [count(fires, "fire"), span]))


def _evaluated(records: Records) -> tuple[str, dict[str, str]]:
    """Return the model behind the results in place, and the paper's tables among them."""
    if (record := records.current().get("results/overview")) is None:
        return PROBE, {}
    paths = {f"{FOLDER}/{name}": title for name, title in TITLES.items()}
    written = {path: title for path, title in paths.items() if f"{path}.csv" in record.files}
    return record.facts.get("estimator") or PROBE, written


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key} = {_text(own)}" for key, own in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:,g}" if isinstance(value, float) else str(value)


def _inputs(study: Study) -> list[tuple[str, str]]:
    """Return a row for each table of fires and each descriptor, as the study file gives them."""
    tables: list[tuple[str, BaseModel]] = [("fires", entry) for entry in study.fires]
    tables += [(f"descriptors.{name}", source) for name, source in study.descriptors.items()]
    rows = []
    for key, table in tables:
        given = study.portable(key, public(table.model_dump(mode="json", exclude_defaults=True)))
        rows.append((key, _text(given) or "the defaults"))
    return rows


def _settings(table: str, settings: BaseModel) -> list[tuple[str, str]]:
    changed, rows = settings.model_dump(exclude_defaults=True), []
    for name, value in public(settings).items():
        key = f"{table}.{name}"
        if key in MAIN_SETTINGS or (name in changed and name != "reference"):
            rows.append((MAIN_SETTINGS.get(key, key), _text(value)))
    return rows


def _settings_table(rows: Sequence[tuple[str, str]], model: str, found: StudyResults) -> pd.DataFrame:
    first = [("Model", model), ("Gains are measured against", found.reference)]
    return pd.DataFrame([*first, *rows], columns=["setting", "value"])


def _credits(job: Job) -> list[str]:
    """Return the wording that each provider asks for, and name each of the user's files that has none."""
    lines, uncredited = set(), []
    for fire in job.fires:
        for name, layer in job.samples[fire.slug].facts["provenance"].items():
            if credit := layer.get("credit"):
                is_typed = hasattr(job.study.descriptors.get(name), "credit")
                lines.add(f"{name}: {credit}" if is_typed else credit)
    for name in job.layers:
        source = job.study.descriptors[name]
        if source.own_files and not getattr(source, "credit", ""):
            uncredited.append(f"{name} ({file_name(source)})")
    if "" in set(job.burns["credit"]):
        uncredited.append("fire perimeters")
    note = f"Supplied without a credit: {', '.join(uncredited)}. To give one, add `credit` to the study file."
    return sorted(lines) + perimeter_credits(job) + [note] * bool(uncredited)
