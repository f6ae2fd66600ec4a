"""For each year, train on a region's earlier fires, map the region, and score that year's fires.

Nothing about a year is taken from a later fire: not the regions, the land, the rows or the random draws.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.analysis.stats import map_metrics
from embercube.analysis.stats.geo import Regions, cartesian
from embercube.analysis.stats.metrics import auc
from embercube.cube.errors import InputError
from embercube.cube.maps.land import Land, lattice, near, pixel_hectares, project, stride_for
from embercube.cube.maps.stream import Feed, cover
from embercube.maps.inputs import Inputs, find_inputs, having
from embercube.maps.models import Model
from embercube.maps.training import Training
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Job
from embercube.runs.recipe import Fire
from embercube.study.descriptors import main_descriptor, parts_of
from embercube.version import VERSION

SAMPLE = 250_000
"""The pixels of the land, and of the scars, that are ranked. Larger areas are sampled on a lattice."""
KEYS = ["year", "region", "descriptor", "learner"]
TABLES = {
    "backtest": [
        *("scope", "fires", "training_fires", "burned_ha", "land_ha"),
        *("top10", "top20", "top50", "auc", "boyce"),
    ],
    "backtest_curve": ["scope", "land_share", "burned_share"],
    "backtest_reliability": ["scope", "bin", "land_share", "mean_score", "expected", "observed"],
    "backtest_skipped": ["reason"],
}
Rows = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True, eq=False)
class Trial:
    """One year's fires in one region, largest first, and the region's fires of earlier years."""

    targets: list[Fire]
    earlier: list[Fire]

    @property
    def year(self) -> int:
        return self.targets[0].date.year

    @property
    def region(self) -> str:
        return self.targets[0].region or self.targets[0].name

    @property
    def name(self) -> str:
        return f"backtests/{self.targets[0].slug}"


def trials(job: Job, names: Sequence[str], per_fire: bool) -> Iterator[Trial]:
    """Yield regions, each around the largest fire of its year that no region has taken yet."""
    fires = sorted(job.fires, key=lambda fire: (fire.date.year, -fire.area_ha, fire.area.window))
    centres = cartesian(*shapely.get_coordinates(shapely.centroid([fire.geometry for fire in fires])).T)
    years = np.array([fire.date.year for fire in fires])
    regions = Regions(centres, [fire.region for fire in fires], job.study.evaluate.region_km)
    waiting = np.ones(len(fires), bool)
    for first in range(len(fires)):
        if waiting[first]:
            region = regions.around(first)
            targets = (
                [first] if per_fire else np.flatnonzero(region & waiting & (years == years[first])).tolist()
            )
            waiting[targets] = False
            earlier = [fires[k] for k in np.flatnonzero(region & (years < years[first]))]
            yield Trial([fires[k] for k in targets], having(job, earlier, names))


@dataclass(frozen=True, eq=False)
class _Plan:
    trial: Trial
    inputs: Inputs
    training: Training
    scars: list[BaseGeometry]
    seen: BaseGeometry
    """The training fires' study areas, and the gap around them."""
    key: str


def _around(fires: Sequence[Fire], epsg: int, distance: float) -> BaseGeometry:
    parts = shapely.get_parts([project(fire.geometry, epsg).simplify(distance / 200) for fire in fires])
    return shapely.union_all(shapely.buffer(parts, distance, quad_segs=16))


def _plan(job: Job, trial: Trial, descriptor: str, learner: str, per_fire: bool) -> _Plan:
    epsg, margin = trial.targets[0].area.window.epsg, job.study.labels.margin_m
    land = Land.of(_around(trial.targets + ([] if per_fire else trial.earlier), epsg, margin), epsg)
    name = trial.targets[0].name if per_fire else None
    inputs = find_inputs(job, land, trial.year, parts_of(job.study)[descriptor], name)
    training = Training.of(job, trial.earlier, descriptor, learner, epsg)
    scars = [project(fire.geometry, epsg) for fire in trial.targets]
    seen = _around(trial.earlier, epsg, margin + job.study.evaluate.gap_m)
    shapes = [shape.wkb_hex for shape in (*scars, seen)]
    return _Plan(
        trial,
        inputs,
        training,
        scars,
        seen,
        fingerprint(VERSION, inputs.key, training.key, shapes),
    )


def _train(task: tuple[int, Training]) -> Model:
    return task[1].run(applicability=False)


@dataclass(frozen=True, eq=False)
class _Share:
    """Some tiles of a trial, and the strides at which its land and its scars are sampled."""

    number: int
    feed: Feed
    model: Model
    scars: tuple[BaseGeometry, ...]
    seen: tuple[BaseGeometry, ...]
    strides: dict[str, int]


def _rank(share: _Share) -> list[dict[str, Any]]:
    """Return each tile's sampled scores, which of them are outside the training areas, and pixel counts."""
    found = []
    for ground in share.feed:
        tile = ground.tile
        score = share.model.score_tile(tile, ground.pixels, ground.inside & ~ground.non_burnable)["score"]
        valid, outside = np.isfinite(score), ~cover(share.seen, tile)
        entry = {"tile": tile, "skipped": ground.skipped, "hectares": pixel_hectares(tile)}
        for kind, mask in (("land", valid), ("burned", valid & cover(share.scars, tile))):
            few = lattice(tile, share.strides[kind])
            entry[kind] = score[few][mask[few]], outside[few][mask[few]]
            entry[f"{kind} pixels"] = np.count_nonzero(mask), np.count_nonzero(mask & outside)
        found.append(entry)
    return found


def _judge(plan: _Plan, tiles: list[dict[str, Any]]) -> Rows:
    tiles.sort(key=lambda entry: entry["tile"])
    plan.inputs.check(entry["skipped"] for entry in tiles)
    rows: Rows = {name: [] for name in TABLES}
    shares = np.arange(101) / 100
    for number, scope in enumerate(("overall", "outside training areas")):
        land, burned = (
            np.concatenate([t[kind][0][t[kind][1]] if number else t[kind][0] for t in tiles])
            for kind in ("land", "burned")
        )
        if not len(land) or not len(burned):
            rows["backtest_skipped"].append({"reason": f"{scope}: no burned pixel has a score"})
            continue
        row = {
            f"{k}_ha": sum(t[f"{k} pixels"][number] * t["hectares"] for t in tiles)
            for k in ("burned", "land")
        }
        curve = map_metrics.prediction_rate(land, burned, shares)
        row |= {f"top{top}": curve[top] for top in (10, 20, 50)}
        row |= {"auc": auc(np.arange(len(land) + len(burned)) >= len(land), np.append(land, burned))}
        row |= {"boyce": map_metrics.boyce(land, burned), "scope": scope}
        rows["backtest"].append(row | {"fires": len(plan.scars), "training_fires": len(plan.trial.earlier)})
        points = pd.DataFrame({"land_share": shares, "burned_share": curve})
        bins = map_metrics.reliability(land, burned, row["burned_ha"] / row["land_ha"])
        for name, table in (("backtest_curve", points), ("backtest_reliability", bins)):
            rows[name] += table.assign(scope=scope).to_dict("records")
    return rows


def _run(job: Job, plans: list[_Plan]) -> Iterator[tuple[_Plan, Rows | BaseException]]:
    shares: list[_Share] = []
    for trained in job.runner.map(
        _train, list(enumerate(p.training for p in plans)), label="Backtest: training"
    ):
        plan = plans[number := trained.item[0]]
        try:
            trained.result().require(*plan.inputs.descriptors)
            plan.inputs.require_readable(job)
        except Exception as error:
            yield plan, error
            continue
        feed = plan.inputs.feed
        areas = {"land": feed.land.outline.area, "burned": sum(scar.area for scar in plan.scars)}
        strides = {kind: stride_for(area, SAMPLE) for kind, area in areas.items()}
        for part in feed.split(feed.land.tiles, max(1, job.runner.slots // len(plans))):
            scars, seen = (near(own, part.land.window) for own in (plan.scars, [plan.seen]))
            shares.append(_Share(number, part, trained.value, scars, seen, strides))
    left = np.bincount(np.array([share.number for share in shares], int))
    gathered: dict[int, list[Any]] = defaultdict(list)
    for outcome in job.runner.map(_rank, shares, label="Backtest: mapping"):
        gathered[number := outcome.item.number].append(outcome)
        left[number] -= 1
        if not left[number]:
            try:
                yield (
                    plans[number],
                    _judge(plans[number], [t for own in gathered.pop(number) for t in own.result()]),
                )
            except Exception as error:
                yield plans[number], error


def run_trials(
    job: Job, descriptor: str, learner: str, around: Sequence[Fire] | None = None
) -> dict[str, pd.DataFrame]:
    """Return the tables of all trials, or of those that score one of some fires. Finished ones are kept."""
    records, names = job.records, parts_of(job.study)[descriptor]
    sources = [job.study.water, *(job.study.descriptors[name] for name in names)]
    per_fire = any(source is not None and source.per_fire for source in sources)
    every = list(trials(job, names, per_fire))
    records.release(set(records.names("backtests")) - {trial.name for trial in every})
    slugs = {fire.slug for fire in (job.fires if around is None else around)}
    found: dict[Trial, Rows] = {trial: {} for trial in every if any(f.slug in slugs for f in trial.targets)}

    def fail(trial: Trial, error: BaseException) -> None:
        job.report_problem(trial.region, f"backtest {trial.year}", error)
        found[trial] = {"backtest_skipped": [{"reason": f"failed: {job.problems[-1].cause}"}]}

    plans = []
    for trial in found:
        if not trial.earlier or not having(job, trial.targets[:1], names):
            reason = "no fire of an earlier year in the region has" if not trial.earlier else "the fire lacks"
            found[trial] = {"backtest_skipped": [{"reason": f"{reason} {descriptor}"}]}
            continue
        try:
            plan = _plan(job, trial, descriptor, learner, per_fire)
        except (InputError, OSError) as error:
            fail(trial, error)
            continue
        if record := records.reuse(records.target("backtest year", trial.name, plan=plan.key)):
            found[trial] = record.facts
        else:
            plans.append(plan)
    for plan, rows in _run(job, plans):
        if isinstance(rows, BaseException):
            fail(plan.trial, rows)
        else:
            records.commit(records.target("backtest year", plan.trial.name, plan=plan.key), [], rows)
            found[plan.trial] = rows
    labels = {
        trial: dict(zip(KEYS, (trial.year, trial.region, descriptor, learner), strict=True))
        for trial in found
    }
    return {
        name: pd.DataFrame(
            [labels[t] | row for t, own in found.items() for row in own.get(name, [])], columns=KEYS + columns
        )
        for name, columns in TABLES.items()
    }


def backtest(job: Job, descriptor: str | None = None, learner: str | None = None) -> dict[str, pd.DataFrame]:
    """Bring `results/backtest*` up to date, for a job whose fires are sampled."""
    tables = run_trials(job, main_descriptor(job.study, descriptor), learner or job.study.map.learner)
    values = [table.to_json(double_precision=15) for table in tables.values()]
    target = job.records.target("backtest", "results/backtest", ["fires"], tables=values)
    if not job.records.reuse(target):
        draft = job.records.draft(target)
        files = [path for name, table in tables.items() for path in draft.write_result(name, table)]
        whole = not any(problem.step.startswith("backtest") for problem in job.problems)
        job.records.commit(target, files, {"tables": list(tables)}, whole=whole)
    return tables
