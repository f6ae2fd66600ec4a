"""The tables that sum up an evaluation: `summary`, `limits` and, where fires have roles, `paper`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.means import fire_means
from embercube.analysis.protocol.paper import beside_paper
from embercube.analysis.protocol.target import ONE_REGION

COUNTS = ("rows", "burned", "blocks", "burned_blocks")
SUMMARY_COLUMNS = [
    *("fire", "descriptor", "within_auc", "held_out_auc", "neighbour_auc", "forecast_auc", "held_out_loss"),
    *("within_low", "within_high", "held_out_low", "held_out_high"),
    *("placebo_real_auc", "placebo_auc", "p_value"),
    *(*COUNTS, "notes"),
]


def overview(tables: Mapping[str, pd.DataFrame], study: StudyDesign) -> dict[str, pd.DataFrame]:
    found = {"summary": _summary(tables, study), "limits": _limits(study)}
    if any(fire.data.role for fire in study.fires):
        found["paper"] = beside_paper({**tables, **found}, study)
    return found


def _summary(tables: Mapping[str, pd.DataFrame], study: StudyDesign) -> pd.DataFrame:
    def lookup(name: str, column: str, **where: object) -> dict[tuple[str, str], float]:
        return fire_means(tables, name, column, **where).to_dict()

    columns = {
        "within_auc": lookup("within", "auc"),
        "held_out_auc": lookup("transfer", "auc", kind="held_out"),
        "neighbour_auc": lookup("transfer", "auc", kind="neighbours"),
        "placebo_real_auc": lookup("placebo", "auc"),
        "placebo_auc": lookup("placebo", "placebo_auc"),
        "p_value": lookup("placebo", "p_value"),
        "forecast_auc": lookup("forecast", "auc", training="remote", gap=True)
        | lookup("forecast", "auc", training="pooled", gap=True),
    }
    for scope in ("within", "held_out"):
        columns |= {f"{scope}_{end}": lookup("bootstrap", end, scope=scope) for end in ("low", "high")}
    fold_auc = lookup("transfer", "fold_auc", kind="held_out")
    unconverged = {key for name in ("within", "transfer") for key in lookup(name, "auc", converged=False)}

    rows = []
    for index, fire in enumerate(study.fires):
        notes = [f"no within-fire score: {fire.no_folds}"] if fire.no_folds else []
        alone = not study.remote(index).any()
        for descriptor in fire.descriptors:
            key = (fire.name, descriptor)
            row = {name: values.get(key, np.nan) for name, values in columns.items()}
            more = []
            if np.isnan(row["held_out_auc"]):
                why = "see the skipped table" if "transfer" in tables else "transfer was not run"
                more.append(f"no held-out score: {ONE_REGION if alone else why}")
            if key in unconverged:
                more.append("a fit did not converge")
            row["held_out_loss"] = row["within_auc"] - fold_auc.get(key, np.nan)
            row |= {name: getattr(fire, name) for name in COUNTS}
            rows.append(row | {"fire": fire.name, "descriptor": descriptor, "notes": "; ".join(notes + more)})
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def _limits(study: StudyDesign) -> pd.DataFrame:
    """State each cap, with how much of the study it let through."""
    everyone = range(len(study.fires))
    neighbours = [int(study.region(index).sum()) - 1 for index in everyone]
    pairs = sum(int((study.benchmark | study.region(index)).sum()) - 1 for index in everyone)
    nearest = sum(min(count, study.settings.max_neighbours) for count in neighbours)
    pooled, sampled = sum(fire.pooled for fire in study.fires), sum(fire.rows for fire in study.fires)
    rows = [
        ("max_pooled_rows", pooled, sampled, "rows that train pooled models"),
        ("max_pairs", sum(len(study.partners(index)) for index in everyone), pairs, "source-to-target pairs"),
        ("max_neighbours", nearest, sum(neighbours), "neighbours that train neighbour models"),
        ("max_detailed", len(study.detailed), len(study.fires), "fires that get the costly extras"),
    ]
    table = pd.DataFrame(rows, columns=["setting", "used", "available", "counts"])
    table.insert(1, "value", [getattr(study.settings, name) for name in table["setting"]])
    table.insert(4, "reached", table["used"] < table["available"])
    return table
