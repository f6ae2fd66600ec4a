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
from embercube.runs import outdated
from embercube.runs.job import Job
from embercube.runs.output import fingerprint
from embercube.study.descriptors import main_descriptor, parts_of
from embercube.version import VERSION
from embercube.zarr_store.location import Location

PAGE = "report.html"
SUFFIXES = ("png", "pdf")
MOST_MAPS = 200
"""In a larger study, the largest fires get a map on the page."""
MAP_BYTES = 16_000_000
"""Shared by all the maps."""


def write_report(job: Job, tables: Mapping[str, pd.DataFrame]) -> None:
    """Bring the page up to date. A figure or map that fails is left out, and listed in `job.problems`."""
    output, found = job.output, StudyResults.of(job, tables)
    plates, origin = _plates(job, found), outdated.report_origin(job)
    digests = {name: _digest(table) for name, table in tables.items()}
    key = fingerprint(origin, digests, sorted(map(str, job.problems)), [*plates.values()])
    if output.fresh("report", key):
        return

    earlier_problems = len(job.problems)
    parts = chapters(found, lambda name, error: job.report_problem(f"section {name}", "report", error))
    charts = {section.name: section.chart for own in parts.values() for section in own if section.chart}
    files = [PAGE, *(f"figures/{name}.{suffix}" for name in charts for suffix in SUFFIXES)]
    output.clear("report")
    output.reserve("report", files)
    figures, drawn = _draw(job, found, charts, plates)
    (output / PAGE).write(page(job, found, parts, figures, drawn).encode())
    output.stamp("report", key if len(job.problems) == earlier_problems else "", files, origin)
    outdated.discard_report(output)


def _draw(
    job: Job, found: StudyResults, charts: Mapping[str, AnyChart], plates: Mapping[FireMap, str]
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return each figure's PNG by section, and each map's layers by slug. Unchanged maps are not redrawn."""
    output = job.output
    for stamp in set(output.stamps("atlas")) - {f"atlas/{plate.slug}" for plate in plates}:
        output.clear(stamp)
    stale = [plate for plate, key in plates.items() if not output.fresh(f"atlas/{plate.slug}", key)]
    for plate in stale:
        output.reserve(f"atlas/{plate.slug}", [plate.path])
    tasks: dict[Callable[[], Any], FireMap | str] = {plate.write: plate for plate in stale}
    for name, chart in charts.items():
        files = {suffix: output / f"figures/{name}.{suffix}" for suffix in SUFFIXES}
        tasks[partial(_write_figure, chart, files, found.styles, job.study.simulated)] = name

    figures, failed = {}, set()
    for outcome in job.runner.map(operator.call, tasks, label="Drawing the report"):
        subject = tasks[outcome.item]
        if isinstance(subject, FireMap) and outcome.error is None:
            output.stamp(f"atlas/{subject.slug}", plates[subject], [subject.path])
        elif isinstance(subject, FireMap):
            failed.add(subject)
            job.report_problem(job.recipes[subject.slug].fire.name, "report", outcome.error)
        elif outcome.error is None:
            figures[subject] = outcome.value
        else:
            job.report_problem(f"figure {subject}", "report", outcome.error)
    return figures, {plate.slug: output.read_json(plate.path) for plate in plates if plate not in failed}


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


def _plates(job: Job, found: StudyResults) -> dict[FireMap, str]:
    """Return what each map is made from, and its fingerprint."""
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

    plates = {}
    for fire in fires:
        stored = {} if job.study.table_only else job.recipes[fire.slug].found
        plate = FireMap(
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
        mapped = plate.score and (job.output.stamped(f"maps/{fire.slug}") or {}).get("key")
        settings = vars(plate) | {"output": None, "area": None}
        plates[plate] = fingerprint(VERSION, settings, job.samples[fire.slug].key, mapped)
    return plates
