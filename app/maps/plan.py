"""Settle an area map's model, and gather the evidence that goes with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import shapely

from embercube.analysis.stats.advice import expected_auc
from embercube.cube.errors import InputError
from embercube.maps.backtest import run_trials
from embercube.maps.inputs import Inputs, are_near, having, nearby
from embercube.maps.models import Model, require_same
from embercube.maps.training import Training
from embercube.maps.verdict import verdict
from embercube.runs.job import Job
from embercube.runs.recipe import Fire
from embercube.study.descriptors import parts_of

EVIDENCE = (
    "verdict",
    "backtest",
    "backtest_curve",
    "backtest_reliability",
    "backtest_skipped",
    "expected_auc",
)


@dataclass(frozen=True, eq=False)
class MapPlan:
    """A map to make.

    Parameters
    ----------
    model
        A saved model, or the way to train one.
    evidence
        The backtest's `verdict`, and the rows of the tables that go into the map's folder, by name.
    nearby, typical
        Whether a training fire is near the area, and whether the model is trained as the backtest's were.
    """

    name: str
    year: int
    inputs: Inputs
    model: Model | Training
    evidence: Mapping[str, Any]
    nearby: bool
    typical: bool

    @property
    def folder(self) -> str:
        return f"maps/{self.name}"


def saved_order(job: Job, name: str, year: int, inputs: Inputs, model: Model) -> MapPlan:
    """Order a map from a saved model, which brings its own evidence."""
    model.require(*inputs.descriptors)
    close = are_near(job, inputs.feed.land, [shapely.box(*fire["bounds"]) for fire in model.facts["fires"]])
    evidence = {key: model.facts[key] for key in EVIDENCE if key in model.facts}
    return MapPlan(name, year, inputs, model, evidence, any(close), all(close))


def training_order(
    job: Job,
    name: str,
    year: int,
    inputs: Inputs,
    fires: Sequence[Fire],
    descriptor: str,
    learner: str,
    backtest: bool,
    adaptation: Callable[[], pd.DataFrame],
) -> MapPlan:
    """Order a map from those of some fires that could be sampled."""
    land = inputs.feed.land
    if not (usable := having(job, fires, parts_of(job.study)[descriptor])):
        causes = "".join(f"\n{p}" for p in job.problems if p.fire in {fire.name for fire in fires})
        kind = InputError if all(problem.bad_input for problem in job.problems) else OSError
        raise kind(
            f"No training fire has a sample with {descriptor}. Name other fires or descriptors.{causes}"
        )
    training = Training.of(job, usable, descriptor, learner, land.window.epsg)
    require_same(training.layers, training.identities, *inputs.descriptors)
    close = are_near(job, land, [fire.geometry for fire in usable])
    evidence: dict[str, Any] = {}
    if backtest:
        tables = run_trials(job, descriptor, learner, nearby(job, land))
        evidence = {name: table.to_dict("records") for name, table in tables.items()}
        failed = (
            tables["backtest"].empty and tables["backtest_skipped"]["reason"].str.startswith("failed").any()
        )
        evidence["verdict"] = (
            "Untested on later fires: the backtest failed." if failed else verdict(tables["backtest"])
        )
    if not any(close):
        evidence["expected_auc"] = expected_auc(adaptation(), descriptor).to_dict("records")
    return MapPlan(name, year, inputs, training, evidence, any(close), all(close))
