"""What a trained model says of itself. It goes into `model.zip`, and so to every map that it draws."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy.spatial import KDTree

from embercube.maps import drivers
from embercube.maps.plan import Choices
from embercube.maps.training import Training
from embercube.maps.verdict import verdict
from embercube.runs.statements import perimeter_credits

FAR_M = 20_000
"""Land this far from every training fire may lie beyond the archive's border."""


def as_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table as JSON values, with null for what is missing."""
    return json.loads(table.to_json(orient="records", double_precision=10))


def model_facts(
    training: Training, choices: Choices, backtest: Mapping[str, pd.DataFrame] | None
) -> dict[str, Any]:
    plan, last = training.sample.plan, training.stages[-1].fit
    static = [term.name for term in training.terms]
    numbers = training.fire_numbers
    used, aucs = plan.descriptors.static | plan.descriptors.yearly, last.fire_aucs()
    credits = {used[name].found.credit for name in (*static, *training.yearly)} - {""}
    facts: dict[str, Any] = {
        "descriptor": choices.descriptor or "+".join([*static, *training.yearly]),
        "learner": choices.learner_name,
        "background": training.background,
        "simulated": plan.job.study.simulated,
        "credits": sorted(credits) + perimeter_credits(plan.job),
        "fires": [
            {"name": f.name, "date": f.when, "area_ha": round(f.area_ha, 1), "bounds": f.geometry.bounds}
            for f in (plan.fires[number] for number in numbers)
        ],
        "unused_fires": len(plan.training_fires) - len(numbers),
        "is_forced": plan.job.study.map.background is not None,
        "yearly": [
            {"descriptors": list(stage.yearly), "fires": stage.fit.rows.query("burned")["fire"].nunique()}
            | {"years": sorted(set(stage.fit.rows["year"].tolist()))}
            for stage in training.stages
            if stage.yearly
        ],
        "left_out": plan.descriptors.left_out | training.left_out,
        "validation": {
            "auc": float(aucs.mean()) if len(aucs) else None,
            "held_out": last.held_out.by,
            "folds": last.held_out.count,
            "rows": len(last.rows),
            "burned": int(last.burned.sum()),
        },
        "drivers": as_rows(drivers.importance(training)),
        "responses": as_rows(drivers.responses(training)),
    }
    if training.background == "area":
        xy = training.sample.xy
        gaps = KDTree(xy[training.past_burns.index]).query(xy[training.land.index[:2000]])[0]
        facts["far_from_fires_share"] = float((gaps > FAR_M).mean())
    if backtest is not None:
        facts |= {name: as_rows(table) for name, table in backtest.items()}
        facts["verdict"] = verdict(backtest["backtest_summary"], backtest["backtest"])
    return facts
