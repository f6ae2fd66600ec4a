"""The order of the experiments on the page."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from embercube.analysis import registry
from embercube.cube.errors import InputError
from embercube.reporting import transfer_sections as across
from embercube.reporting import within_sections as inside
from embercube.reporting.charts import Chart, ExperimentChart, Section
from embercube.reporting.results import StudyResults

CHAPTERS: dict[str, list[tuple[Callable[[StudyResults], Section], str]]] = {
    "Scores": [(inside.scores, "summary"), (inside.differences, "bootstrap"), (across.paper, "paper")],
    "Inside a fire": [
        (inside.within, "within"),
        (inside.placebo, "placebo"),
        (inside.baselines, "baselines"),
        (inside.matched, "matched matched_classes"),
        (inside.buffers, "buffers"),
        (inside.models, "models"),
        (inside.ablations, "ablations"),
        (inside.land_cover, "land_cover"),
        (inside.separation, "describe"),
    ],
    "In other places": [
        (across.transfer, "transfer"),
        (across.sources, "transfer_sources"),
        (across.decay, "decay_bins"),
        (across.adaptation, "adaptation forecast_adaptation"),
        (across.cosines, "cosines"),
        (across.weights, "weights"),
        (across.rank, "rank"),
    ],
    "In later years": [(across.forecast, "forecast"), (across.backtest, "backtest")],
}
"""Each section, and the tables of which it needs one."""
SHOWN_ELSEWHERE = ("folds", "limits", "skipped", "backtest_skipped", "maps")


def chapters(found: StudyResults, failed: Callable[[str, Exception], None]) -> dict[str, list[Section]]:
    """Return the sections that have results. A table that none of them knows is shown as it is."""
    made: dict[str, list[Section]] = {title: [] for title in CHAPTERS}
    known = set(SHOWN_ELSEWHERE)
    for title, makers in CHAPTERS.items():
        for make, needs in makers:
            try:
                if any(map(found.has, needs.split())):
                    section = _trimmed(found, make(found))
                    known.update(section.files)
                    made[title] += [section] if section.tables else []
            except Exception as error:
                failed(make.__name__, error)
    rest = {name: table for name, table in found.tables.items() if name not in known and len(table)}
    made["More"] = []
    for name in registry.plug_ins() if rest else ():
        with suppress(InputError):  # One that cannot be loaded made none of these tables.
            made["More"] += _plug_in(found, registry.load(name), rest)
    if rest:
        made["More"].append(Section("other", "Other tables", "", None, rest, tuple(rest)))
    return {title: own for title, own in made.items() if own}


def _plug_in(
    found: StudyResults, experiment: registry.Experiment, rest: dict[str, pd.DataFrame]
) -> list[Section]:
    """Return the section of another package's experiment, if any, and take its tables from `rest`."""
    tables = {name: rest.pop(name) for name in experiment.tables if name in rest}
    if not tables:
        return []
    names = [table for own in registry.with_needs([experiment.name]) for table in own.tables]
    chart = ExperimentChart(
        experiment.name, {name: found.tables[name] for name in names if name in found.tables}
    )
    title = experiment.name.replace("_", " ").capitalize()
    drawn = chart if experiment.figure else None
    return [
        Section(f"experiment_{experiment.name}", title, experiment.description, drawn, tables, tuple(tables))
    ]


def _trimmed(found: StudyResults, section: Section) -> Section:
    """Leave out the chart, tables, columns and files that hold nothing."""
    tables = {
        caption: table.loc[:, table.notna().any().to_numpy()] for caption, table in section.tables.items()
    }
    has_values = isinstance(section.chart, Chart) and section.chart.data["value"].notna().any()
    return replace(
        section,
        chart=section.chart if has_values else None,
        tables={caption: table for caption, table in tables.items() if table.size},
        files=tuple(filter(found.has, section.files)),
    )
