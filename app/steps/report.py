"""Write `report.html`, and its figures under `figures/`."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import pandas as pd

from embercube.cluster.runner import Runner
from embercube.reporting.about import About
from embercube.reporting.charts import AnyChart, Section
from embercube.reporting.fire_map import FireMap
from embercube.reporting.page import page
from embercube.reporting.quality import count_columns
from embercube.reporting.results import StudyResults, Style
from embercube.reporting.sections import chapters
from embercube.runs.freshness import Target, fingerprint, setting
from embercube.runs.job import Job, Problem
from embercube.runs.records import Records
from embercube.steps.map_page import link_map_pages
from embercube.study.descriptors import main_descriptor, parts_of
from embercube.zarr_store.location import Location

PAGE = "report.html"
SUFFIXES = ("png", "pdf")
SHOWN = ("fires", "credits", "samples/")
"""The expected keys that shape the page. Others belong to area maps."""
MOST_MAPS = 200
"""In a larger study, the largest fires get a map on the page."""
MAP_BYTES = 16_000_000
"""Shared by all the maps."""
DIGEST_ROWS = 250_000
"""Hashed at once, so that a long table is never copied whole."""
Failed = Callable[[str, BaseException], None]


class _Drawing(NamedTuple):
    """A figure or map: its name in a message, what a worker calls, and what takes the result."""

    subject: str
    draw: Callable[[], Any]
    keep: Callable[[Any], None]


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
            {name: key for name, key in records.expected.items() if name.startswith(SHOWN)},
            [own.key for own in results.values()],
            [setting(job.study, field) for field in type(job.study).model_fields],
        ],
        tables={name: _digest(table) for name, table in tables.items()},
        problems=sorted(map(str, job.problems)),
        maps=[own.key for own in fire_maps.values()],
    )
    if not records.reuse(target):
        earlier_problems = len(job.problems)

        def failed(subject: str, error: BaseException) -> None:
            job.report_problem(subject, "report", error)

        paths, stale = _stored_maps(job, fire_maps)
        parts, figures = _draw(records, job.runner, target, found, job.study.simulated, failed, stale)
        drawn = {slug: job.output.read_json(path) for slug, path in paths.items()}
        maps = [
            drawn[fire.slug] | {"name": fire.name, "about": f"{fire.when}, {fire.area_ha:,.0f} ha"}
            for fire in job.fires
            if fire.slug in drawn
        ]
        text = page(About.of(job, found, drawn), found, parts, figures, maps, _maps_note(job, len(maps)))
        _commit(records, target, text, figures, whole=len(job.problems) == earlier_problems)
    link_map_pages(records)


def write_table_report(records: Records, runner: Runner, about: About, found: StudyResults) -> list[Problem]:
    """Write the page of a labelled table's results, and return what could not be drawn."""
    target = records.target("table report", "report", records.names("results"), run=uuid4().hex)
    problems: list[Problem] = []

    def failed(subject: str, error: BaseException) -> None:
        problems.append(Problem.of(subject, "report", error))

    parts, figures = _draw(records, runner, target, found, about.simulated, failed)
    text = page(replace(about, problems=[*about.problems, *problems]), found, parts, figures)
    _commit(records, target, text, figures, whole=not problems)
    return problems


def _files(figures: Iterable[str]) -> list[str]:
    return [PAGE, *(f"figures/{name}.{suffix}" for name in figures for suffix in SUFFIXES)]


def _commit(records: Records, target: Target, text: str, figures: Iterable[str], whole: bool) -> None:
    (records.draft(target) / PAGE).write(text.encode())
    records.commit(target, _files(figures), whole=whole)


def _draw(
    records: Records,
    runner: Runner,
    target: Target,
    found: StudyResults,
    simulated: bool,
    failed: Failed,
    maps: Iterable[_Drawing] = (),
) -> tuple[dict[str, list[Section]], dict[str, bytes]]:
    """Draw the maps, and the figures into the draft. Return the chapters, and each section's PNG."""
    parts = chapters(found, lambda name, error: failed(f"section {name}", error))
    charts = {section.name: section.chart for own in parts.values() for section in own if section.chart}
    records.require_free(target.name, _files(charts))
    figures: dict[str, bytes] = {}
    tasks = {drawing.draw: drawing for drawing in maps}  # First, since a large fire's takes the longest.
    for name, chart in charts.items():
        files = {suffix: records.draft(target) / f"figures/{name}.{suffix}" for suffix in SUFFIXES}
        draw = partial(_write_figure, chart, files, found.styles, simulated)
        tasks[draw] = _Drawing(f"figure {name}", draw, partial(figures.__setitem__, name))
    for outcome in runner.map(operator.call, tasks, label="Drawing the report"):
        if outcome.error is None:
            tasks[outcome.item].keep(outcome.value)
        else:
            failed(tasks[outcome.item].subject, outcome.error)
    return parts, figures


def _stored_maps(job: Job, fire_maps: Mapping[FireMap, Target]) -> tuple[dict[str, str], list[_Drawing]]:
    """Return the files of the unchanged maps by slug, and the drawings that will add the others' files."""
    records, stale = job.records, []
    paths: dict[str, str] = {}
    records.release(set(records.names("atlas")) - {target.name for target in fire_maps.values()})

    def keep(slug: str, target: Target, path: str, drawn: Any) -> None:
        records.draft(target).write_json(path, drawn)
        records.commit(target, [path])
        paths[slug] = path

    for fire_map, target in fire_maps.items():
        slug, path = fire_map.slug, f"state/report-maps/{fire_map.slug}.json"
        if records.reuse(target):
            paths[slug] = path
        else:
            name = job.recipes[slug].fire.name
            stale.append(_Drawing(name, fire_map.draw, partial(keep, slug, target, path)))
    return paths, stale


def _maps_note(job: Job, shown: int) -> str:
    note = "The scores of every pixel are in the folder maps."
    if job.study.table_only:
        note = "A table-only run keeps no cubes, so there are no pictures of the land."
    if shown < len(job.fires):
        note += f" Shown are {shown:,} of {len(job.fires):,} fires, chosen by size."
    return note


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
    plain, sums = table.infer_objects(), []
    floats = dict.fromkeys(plain.select_dtypes(["number", "bool"]), float)
    for start in range(0, len(plain), DIGEST_ROWS):
        rows = plain.iloc[start : start + DIGEST_ROWS].astype(floats)
        sums.append(int(pd.util.hash_pandas_object(rows, index=False).sum()))
    return fingerprint(list(table), sum(sums) % 2**64)


def _fire_maps(job: Job, found: StudyResults) -> dict[FireMap, Target]:
    """Return what each map is made from, and the record that it is to have."""
    fires = sorted(job.fires, key=lambda fire: -fire.area_ha)[:MOST_MAPS]
    # Sizes change in steps, so that one more fire seldom redraws the others.
    shares = min(MOST_MAPS, 2 ** math.ceil(math.log2(max(len(fires), 8))))
    side, most_bytes = min(1024, round(4096 / shares**0.5 / 32) * 32), MAP_BYTES // shares
    folds = {}
    scores: dict[str, list[tuple[str, int, str, str]]] = {}
    if found.has("folds"):
        first = found.rows("folds", allocation=0).groupby("fire")
        folds = {
            name: dict(zip(own["block"].tolist(), own["fold"].tolist(), strict=True)) for name, own in first
        }
    if found.has("maps"):
        for row in found.rows("maps").dropna(subset="band").sort_values("band").itertuples():
            scores.setdefault(row.fire, []).append((row.path, int(row.band), row.descriptor, row.note))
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
            tuple(scores.get(fire.name, ())),
            side,
            most_bytes,
        )
        upstream = [f"samples/{fire.slug}", *([f"maps/{fire.slug}"] if fire_map.scores else [])]
        settings = vars(fire_map) | {"output": None, "area": None}
        fire_maps[fire_map] = job.records.target(
            "map on the page", f"atlas/{fire.slug}", upstream, plan=settings
        )
    return fire_maps
