"""The tables that sum up an evaluation: `summary`, `limits` and, where fires have roles, `paper`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from embercube.analysis.protocol.case import ONE_REGION
from embercube.analysis.protocol.study import Study

SUMMARY_COLUMNS = [
    *("fire", "descriptor", "within_auc", "held_out_auc", "neighbour_auc", "forecast_auc", "held_out_loss"),
    *("within_low", "within_high", "held_out_low", "held_out_high"),
    *("placebo_real_auc", "placebo_auc", "p_value"),
    *("rows", "burned", "blocks", "burned_blocks", "notes"),
]


def mean_by(table: pd.DataFrame, keys: Sequence[str], column: str = "auc") -> pd.Series:
    """Average a column by group. One missing value makes the mean missing: no fold drops out unseen."""
    groups = table[column].astype(float).groupby([table[key] for key in keys], sort=False)
    return groups.mean().where(groups.count() == groups.size())


def fire_means(tables: Mapping[str, pd.DataFrame], name: str, column: str, **where: object) -> pd.Series:
    """Average a column by fire and descriptor, over the rows with these values. Empty without the table."""
    keys = ["fire", "descriptor"]
    table = tables.get(name, pd.DataFrame(columns=list({*keys, column, *where})))
    table = table.rename(columns={"target": "fire"})
    for key, value in where.items():
        table = table[table[key] == value]
    return mean_by(table, keys, column)


def overview(tables: Mapping[str, pd.DataFrame], study: Study) -> dict[str, pd.DataFrame]:
    found = {"summary": _summary(tables, study), "limits": _limits(study)}
    if any(site.fire.role for site in study.sites):
        from embercube.analysis.protocol.paper import beside_paper

        found["paper"] = beside_paper({**tables, **found}, study)
    return found


def _summary(tables: Mapping[str, pd.DataFrame], study: Study) -> pd.DataFrame:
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
    unconverged = lookup("within", "converged", converged=False) | lookup(
        "transfer", "converged", converged=False
    )

    rows = []
    for index, site in enumerate(study.sites):
        notes = [f"no within-fire score: {site.no_folds}"] if site.no_folds else []
        alone = not study.remote(index).any()
        for descriptor in site.descriptors:
            key = (site.name, descriptor)
            row = {name: values.get(key, np.nan) for name, values in columns.items()}
            more = []
            if np.isnan(row["held_out_auc"]):
                why = "see the skipped table" if "transfer" in tables else "transfer was not run"
                more.append(f"no held-out score: {ONE_REGION if alone else why}")
            if key in unconverged:
                more.append("a fit did not converge")
            row["held_out_loss"] = row["within_auc"] - fold_auc.get(key, np.nan)
            counts = {name: getattr(site, name) for name in ("rows", "burned", "blocks", "burned_blocks")}
            rows.append(
                {"fire": site.name, "descriptor": descriptor, "notes": "; ".join(notes + more)} | row | counts
            )
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def _limits(study: Study) -> pd.DataFrame:
    """State each cap, with how much of the study it let through."""
    everyone = range(len(study.sites))
    neighbours = [int(study.region(index).sum()) - 1 for index in everyone]
    pairs = sum(int((study.benchmark | study.region(index)).sum()) - 1 for index in everyone)
    nearest = sum(min(count, study.settings.max_neighbours) for count in neighbours)
    sites = study.sites
    rows = [
        (
            "max_pooled_rows",
            sum(s.pooled for s in sites),
            sum(s.rows for s in sites),
            "rows that train pooled models",
        ),
        ("max_pairs", sum(len(study.partners(index)) for index in everyone), pairs, "source-to-target pairs"),
        ("max_neighbours", nearest, sum(neighbours), "neighbours that train neighbour models"),
        ("max_detailed", len(study.detailed), len(sites), "fires that get the costly extras"),
    ]
    return pd.DataFrame(
        [
            (name, getattr(study.settings, name), used, offered, used < offered, what)
            for name, used, offered, what in rows
        ],
        columns=["setting", "value", "used", "available", "reached", "counts"],
    )
