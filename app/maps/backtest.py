"""For each year, train on earlier fires, rank the area itself, and score that year's fires."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.analysis.regional.scores import summary
from embercube.analysis.stats.geo import Regions, cartesian
from embercube.cube.area import project
from embercube.cube.errors import InputError
from embercube.cube.grid import reproject, utm_epsg
from embercube.maps.plan import AreaPlan, Choices, plan_backtest
from embercube.maps.sample import AreaSample, take_sample
from embercube.maps.year_scores import score_year
from embercube.maps.year_tables import Rows, skipped
from embercube.runs import archive
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Job

KEYS = ["year", "region", "descriptor", "learner"]
TABLES = {
    "backtest": [
        *("model", "scope", "background", "fires", "training_fires", "burned_ha", "land_ha"),
        *("fire_auc", "auc", "top10", "top20", "top50", "boyce"),
    ],
    "backtest_fires": ["model", "fire", "burned_ha", "auc", "top20"],
    "backtest_curve": ["model", "scope", "land_share", "burned_share"],
    "backtest_reliability": ["scope", "bin", "land_share", "mean_score", "expected", "observed"],
    "backtest_skipped": ["reason"],
}
NAMES = [*TABLES, "backtest_summary"]
Tables = dict[str, pd.DataFrame]


def _labelled(rows: Rows, **labels: object) -> Rows:
    return {name: [labels | row for row in own] for name, own in rows.items()}


def tested_years(
    plan: AreaPlan, choices: Choices, region: str, sample: Callable[[], AreaSample]
) -> list[Rows]:
    """Return each year's rows. Those that an earlier run made are kept, and need no `sample`."""
    records, found = plan.job.records, {}
    group = fingerprint(plan.area_key, choices.descriptor, choices.learner_key, choices.train)
    targets = {
        year: records.target("backtest year", f"backtests/{group}-{year}", plan=plan.model_key(year, choices))
        for year in plan.tested
    }
    for year, target in targets.items():
        if record := records.reuse(target):
            found[year] = record.facts
    if left := [year for year in reversed(plan.tested) if year not in found]:
        score = partial(score_year, sample(), learner=choices.learner)
        for outcome in plan.job.runner.in_this_process().map(score, left, label="Backtest"):
            records.commit(targets[outcome.item], [], found.setdefault(outcome.item, outcome.result()))

    used = plan.descriptors.static | plan.descriptors.yearly
    newest = max(used.values(), key=lambda own: own.as_of)
    for year in {fire.date.year for fire in plan.fires if fire.inside is not None} - found.keys():
        if year <= newest.as_of:
            found[year] = skipped(f"{newest.name} shows {newest.as_of}, so it may show this year's fires")
        elif all(fire.first_map > year for fire in plan.fires):
            found[year] = skipped("no fire of an earlier year can train a map")
    labels = {
        "region": region,
        "descriptor": choices.descriptor or "+".join(used),
        "learner": choices.learner_name,
    }
    years = [_labelled(found[year], year=year, **labels) for year in sorted(found)]
    for row in (row for rows in years for row in rows.get("backtest_fires", ())):
        row["fire"] = plan.fires[row["number"]].name
    return years


def tables_of(years: Iterable[Rows]) -> Tables:
    years = list(years)
    tables = {
        name: pd.DataFrame([row for rows in years for row in rows.get(name, ())], columns=KEYS + columns)
        for name, columns in TABLES.items()
    }
    fires = tables["backtest_fires"]
    return tables | {"backtest_summary": summary(fires.assign(id=fires.groupby(["region", "fire"]).ngroup()))}


def _regions(job: Job) -> list[tuple[str, BaseGeometry, list[int]]]:
    """Join fires into regions by their neighbours. Return each one's name, land and years."""
    fires = job.burns[job.burns["studied"]]
    names = [name if isinstance(name, str) else None for name in fires["region"]]
    middles = shapely.get_coordinates(shapely.centroid(fires.geometry.to_numpy()))
    regions = Regions(cartesian(*middles.T), names, job.study.evaluate.region_km)
    group, waiting = np.full(len(fires), -1), []
    for start in range(len(fires)):
        waiting += [start] * int(group[start] < 0)
        while waiting:
            joined = np.flatnonzero(regions.around(waiting.pop()) & (group < 0))
            group[joined] = start
            waiting += joined.tolist()
    found = []
    for _, own in fires.groupby(group):
        hull = shapely.convex_hull(shapely.geometrycollections(own.geometry.to_numpy()))
        epsg, largest = utm_epsg(*hull.centroid.coords[0]), own.loc[own["area_ha"].idxmax()]
        land = project(hull, epsg).buffer(job.study.labels.margin_m).segmentize(2000)
        name = largest["region"] if isinstance(largest["region"], str) else largest["name"]
        found.append((name, reproject(land, epsg, 4326), sorted(set(own["date"].dt.year))))
    return found


def backtest(job: Job, choices: Choices, area: tuple[str, BaseGeometry] | None = None) -> Tables:
    """Bring `results/backtest*` up to date, for a named area or else for each region of fires."""
    years: list[Rows] = []
    plans: list[AreaPlan] = []
    regions = _regions(job) if area is None else [(*area, _years_in(job, area[1]))]
    for name, outline, burned in regions:
        labels = {
            "year": burned[-1],
            "region": name,
            "descriptor": choices.descriptor,
            "learner": choices.learner_name,
        }
        if len(burned) < 2 and area is None:
            years.append(_labelled(skipped("no fire of an earlier year can train a map"), **labels))
            continue
        try:
            plans.append(plan := plan_backtest(job, outline, burned[-1], choices))
            job.records.inputs |= plan.local_files
            years += tested_years(plan, choices, name, partial(take_sample, plan))
            reasons = (f"{own} is left out: {why}" for own, why in plan.descriptors.left_out.items())
            years += [_labelled(skipped(reason), **labels) for reason in reasons]
        except (InputError, OSError) as error:
            if area is not None:
                raise
            job.report_problem(name, "backtest", error)
            years.append(_labelled(skipped(f"failed: {job.problems[-1].cause}"), **labels))
    return _save(job, tables_of(years), plans)


def _years_in(job: Job, outline: BaseGeometry) -> list[int]:
    fires = job.burns[job.burns["studied"] & job.burns.intersects(outline)]
    if fires.empty:
        raise InputError("area: no fire of the study burned in it, so there is nothing to test a map on.")
    return sorted(set(fires["date"].dt.year))


def _save(job: Job, tables: Tables, plans: Sequence[AreaPlan]) -> Tables:
    records, values = job.records, [table.to_json(double_precision=15) for table in tables.values()]
    upstream = archive.names(records, {path for plan in plans for path in plan.local_files})
    archive.expect(records, job.burns, upstream)
    keys = sorted({key for plan in plans for key in plan.input_keys})
    target = records.target("backtest", "results/backtest", upstream, tables=[values, keys])
    if not records.reuse(target):
        draft = records.draft(target)
        files = [path for name, table in tables.items() for path in draft.write_result(name, table)]
        whole = not any(problem.step == "backtest" for problem in job.problems)
        records.commit(target, files, {"tables": list(tables), "area_inputs": keys}, whole=whole)
    return tables
