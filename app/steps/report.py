"""Write `report.html`, and its figures under `figures/`."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from embercube.reporting.charts import AnyChart
from embercube.reporting.fire_map import FireMap
from embercube.reporting.page import page
from embercube.reporting.quality import count_columns
from embercube.reporting.results import StudyResults, Style
from embercube.reporting.sections import chapters
from embercube.runs.freshness import Target, fingerprint, setting
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.study.descriptors import main_descriptor, parts_of
from embercube.zarr_store.location import Location

PAGE = "report.html"
SUFFIXES = ("png", "pdf")
MOST_MAPS = 200
"""In a larger study, the largest fires get a map on the page."""
MAP_BYTES = 16_000_000
"""Shared by all the maps."""


def write_report(job: Job, tables: Mapping[str, pd.DataFrame]) -> None:
    """Bring the page up to date. A figure or map that fails is left out, and listed in `job.problems`."""
    records, found = job.records, StudyResults.of(job, tables)
    fire_maps = _fire_maps(job, found)
    results = {name: own for name, own in sorted(records.current().items()) if name.startswith("results/")}
    target = records.target(
        "report",
        "report",
        ["fires", "credits", *results],
        shown=[
            records.expected,
            [own.key for own in results.values()],
            [setting(job.study, field) for field in type(job.study).model_fields],
        ],
        tables={name: _digest(table) for name, table in tables.items()},
        problems=sorted(map(str, job.problems)),
        maps=[own.key for own in fire_maps.values()],
    )
    if records.reuse(target):
        return
    earlier_problems = len(job.problems)
    parts = chapters(found, lambda name, error: job.report_problem(f"section {name}", "report", error))
    charts = {section.name: section.chart for own in parts.values() for section in own if section.chart}
    files = [PAGE, *(f"figures/{name}.{suffix}" for name in charts for suffix in SUFFIXES)]
    records.require_free(target.name, files)
    draft = records.draft(target)
    figures, drawn = _draw(job, found, charts, fire_maps, draft)
    (draft / PAGE).write(page(job, found, parts, figures, drawn).encode())
    files = [PAGE, *(f"figures/{name}.{suffix}" for name in figures for suffix in SUFFIXES)]
    records.commit(target, files, whole=len(job.problems) == earlier_problems)


def _draw(
    job: Job,
    found: StudyResults,
    charts: Mapping[str, AnyChart],
    fire_maps: Mapping[FireMap, Target],
    draft: Output,
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return each figure's PNG by section, and each map's layers by slug. Unchanged maps are not redrawn."""
    records = job.records
    paths = {fire_map: f"state/report-maps/{fire_map.slug}.json" for fire_map in fire_maps}
    records.release(set(records.names("atlas")) - {target.name for target in fire_maps.values()})
    stale = [fire_map for fire_map, target in fire_maps.items() if not records.reuse(target)]
    tasks: dict[Callable[[], Any], FireMap | str] = {fire_map.draw: fire_map for fire_map in stale}
    for name, chart in charts.items():
        files = {suffix: draft / f"figures/{name}.{suffix}" for suffix in SUFFIXES}
        tasks[partial(_write_figure, chart, files, found.styles, job.study.simulated)] = name

    figures, failed = {}, set()
    for outcome in job.runner.map(operator.call, tasks, label="Drawing the report"):
        subject = tasks[outcome.item]
        if isinstance(subject, FireMap) and outcome.error is None:
            records.draft(fire_maps[subject]).write_json(paths[subject], outcome.value)
            records.commit(fire_maps[subject], [paths[subject]])
        elif isinstance(subject, FireMap):
            assert outcome.error is not None
            failed.add(subject)
            job.report_problem(job.recipes[subject.slug].fire.name, "report", outcome.error)
        elif outcome.error is None:
            figures[subject] = outcome.value
        else:
            job.report_problem(f"figure {subject}", "report", outcome.error)
    return figures, {
        fire_map.slug: job.output.read_json(paths[fire_map])
        for fire_map in fire_maps
        if fire_map not in failed
    }


def _write_figure(
    chart: AnyChart, files: Mapping[str, Location], styles: Mapping[str, Style], simulated: bool
) -> bytes:
    """Draw a figure into files, given by suffix, and return the PNG. Only this loads Matplotlib."""
    from embercube.reporting.drawing import render

    drawn = render(chart, styles, simulated)
    for suffix, file in files.items():
        file.write(drawn[suffix])
    return drawn["png"]


def _digest(table: pd.DataFrame) -> str:
    """Fingerprint a table's values, whether it was just computed or read back from Parquet."""
    plain = table.infer_objects()
    plain = plain.astype(dict.fromkeys(plain.select_dtypes(["number", "bool"]), float))
    return fingerprint(list(table), int(pd.util.hash_pandas_object(plain, index=False).sum()))


def _fire_maps(job: Job, found: StudyResults) -> dict[FireMap, Target]:
    """Return what each map is made from, and the record that it is to have."""
    fires = sorted(job.fires, key=lambda fire: -fire.area_ha)[:MOST_MAPS]
    # Sizes change in steps, so that one more fire seldom redraws the others.
    shares = min(MOST_MAPS, 2 ** math.ceil(math.log2(max(len(fires), 16))))
    side, most_bytes = round(4096 / shares**0.5 / 32) * 32, MAP_BYTES // shares
    folds, scores = {}, {}
    if found.has("folds"):
        first = found.rows("folds", allocation=0).groupby("fire")
        folds = {
            name: dict(zip(own["block"].tolist(), own["fold"].tolist(), strict=True)) for name, own in first
        }
    if found.has("maps"):
        bands = found.rows("maps", band=1).itertuples()
        scores = {row.fire: (row.path, row.descriptor, row.note) for row in bands}
    favourites = [*parts_of(job.study)[main_descriptor(job.study)], *found.embeddings, *found.descriptors]

    fire_maps = {}
    for fire in fires:
        stored = {} if job.study.table_only else job.recipes[fire.slug].found
        fire_map = FireMap(
            job.output,
            fire.slug,
            fire.area,
            job.study.labels.block_m,
            job.samples[fire.slug].path,
            tuple(count_columns(job, fire.slug)),
            folds.get(fire.name, {}),
            next((name for name in favourites if name in stored and name not in found.classes), None),
            next((name for name in found.classes if name in stored), None),
            scores.get(fire.name),
            side,
            most_bytes,
        )
        upstream = [f"samples/{fire.slug}", *([f"maps/{fire.slug}"] if fire_map.score else [])]
        settings = vars(fire_map) | {"output": None, "area": None}
        fire_maps[fire_map] = job.records.target(
            "map on the page", f"atlas/{fire.slug}", upstream, plan=settings
        )
    return fire_maps
