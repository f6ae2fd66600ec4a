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
SCORES = {
    "within_auc": ("within-fire score", "within", ()),
    "held_out_auc": ("held-out score", "transfer", ("held out",)),
    "neighbour_auc": ("neighbours' score", "transfer", ("neighbours",)),
    "forecast_auc": ("forecast", "forecast", ("pooled", "remote")),
    "p_value": ("placebo", "placebo", ()),
}
"""For each column whose absence the notes explain: its name, its experiment, and the parts that give it."""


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

    skipped: dict[tuple[str, str], list[str]] = {}
    for experiment, name, reason in tables["skipped"].itertuples(index=False):
        skipped.setdefault((experiment, name), []).append(reason)
    # A score that no fire has needs no note on each, unless it is one of the two that are always shown.
    explained = [column for column in SCORES if columns[column] or column in ("within_auc", "held_out_auc")]

    rows = []
    for index, fire in enumerate(study.fires):
        for descriptor in fire.descriptors:
            key = (fire.name, descriptor)
            row = {name: values.get(key, np.nan) for name, values in columns.items()}
            notes = []
            for column in (column for column in explained if np.isnan(row[column])):
                score, experiment, part = SCORES[column]
                reasons = skipped.get((experiment, fire.name), [])
                why = _by_design(study, index, descriptor, column) or _first(reasons, part)
                otherwise = "a model gave no score" if experiment in tables else f"{experiment} was not run"
                notes.append(f"no {score}: {why or otherwise}")
            if key in unconverged:
                notes.append("a fit did not converge")
            row["held_out_loss"] = row["within_auc"] - fold_auc.get(key, np.nan)
            row |= {name: getattr(fire, name) for name in COUNTS}
            rows.append(row | {"fire": fire.name, "descriptor": descriptor, "notes": "; ".join(notes)})
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def _by_design(study: StudyDesign, index: int, descriptor: str, column: str) -> str:
    """Return the reason for a missing score that lies in the fire's size or place, if there is one."""
    if column == "within_auc":
        return study.fires[index].no_folds
    if column == "held_out_auc" and not study.remote(index).any():
        return ONE_REGION
    if column == "neighbour_auc" and not len(study.neighbours(index, study.having(descriptor))):
        return "no other fire of its region can train for it"
    return ""


def _first(reasons: list[str], parts: tuple[str, ...]) -> str:
    """Return the first reason that concerns one of these parts of an experiment, or else the whole of it."""
    led = [reason.partition(": ")[2] for reason in reasons if reason.partition(": ")[0] in parts]
    whole = [reason for reason in reasons if ": " not in reason or reason.startswith("failed: ")]
    return next(iter(led + whole[::-1]), "").replace("; ", ", ")


def _limits(study: StudyDesign) -> pd.DataFrame:
    """State each cap, with how much of the study it let through."""
    regions = map(study.region, range(len(study.fires)))
    counts = [(np.count_nonzero(region), np.count_nonzero(study.benchmark | region)) for region in regions]
    neighbours, sources = np.transpose(counts) - 1
    nearest = np.minimum(neighbours, study.settings.max_neighbours).sum()
    pairs = np.minimum(sources, study.most_partners).sum()
    pooled, sampled = sum(fire.pooled for fire in study.fires), sum(fire.rows for fire in study.fires)
    rows = [
        ("max_pooled_rows", pooled, sampled, "rows that train pooled models"),
        ("max_pairs", pairs, sources.sum(), "source-to-target pairs"),
        ("max_neighbours", nearest, neighbours.sum(), "neighbours that train neighbour models"),
        ("max_detailed", len(study.detailed), len(study.fires), "fires that get the costly extras"),
    ]
    table = pd.DataFrame(rows, columns=["setting", "used", "available", "counts"])
    table.insert(1, "value", [getattr(study.settings, name) for name in table["setting"]])
    table.insert(4, "reached", table["used"] < table["available"])
    return table
