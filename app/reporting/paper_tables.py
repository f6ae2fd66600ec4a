"""The paper's main tables: descriptor by fire, with means and intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from embercube.analysis.protocol.means import fire_means
from embercube.reporting.results import count, interval, same_fires
from embercube.reporting.table_formats import FORMATS, ScoreRow, ScoreTable

FOLDER = "results/tables"
TITLES = {
    "within": "ROC AUC within each fire",
    "held_out": "ROC AUC of models that never saw the fire",
    "adaptation": "ROC AUC by the number of the fire's own blocks in training",
    "forecast": "ROC AUC of models of earlier years",
}
MEANS = (
    "Means are over the fires that have every descriptor, with 95% t intervals that treat fires as "
    "independent."
)
JACKKNIFE = "A fire's interval is a 95% jackknife over its blocks."
Groups = dict[str, pd.DataFrame]
"""By what the model was trained on: `fire, descriptor, auc`, and perhaps `low, high`."""


def paper_files(tables: Mapping[str, pd.DataFrame], simulated: bool) -> dict[str, str]:
    """Return the text of each file by its path. A table without a score is left out."""
    descriptors = list(tables["summary"]["descriptor"].unique())
    files: dict[str, str] = {}
    for name, groups in _groups(tables).items():
        scored = {group: own.dropna(subset="auc") for group, own in groups.items()}
        shown = [d for d in descriptors if any(own["descriptor"].eq(d).any() for own in scored.values())]
        if rows := [row for group, own in scored.items() if len(own) for row in _rows(group, own, shown)]:
            has_intervals = any(not (row.is_mean or math.isnan(row.scores[0][1])) for row in rows)
            caption = " ".join([f"{TITLES[name]}.", *[JACKKNIFE] * has_intervals, MEANS])
            table = ScoreTable(name, caption, shown, rows, simulated)
            files |= {f"{FOLDER}/{name}.{suffix}": write(table) for suffix, write in FORMATS.items()}
    return files


def _groups(tables: Mapping[str, pd.DataFrame]) -> dict[str, Groups]:
    def summed_up(scope: str) -> pd.DataFrame:
        return tables["summary"].rename(columns={f"{scope}_{end}": end for end in ("auc", "low", "high")})

    def forecast(training: str, gap: bool = True) -> pd.DataFrame:
        return fire_means(tables, "forecast", "auc", training=training, gap=gap).reset_index(name="auc")

    return {
        "within": {"the fire's other blocks": summed_up("within")},
        "held_out": {"other regions": summed_up("held_out"), "neighbouring fires": summed_up("neighbour")},
        "adaptation": _adaptation(tables["adaptation"]) if len(tables.get("adaptation", ())) else {},
        "forecast": {
            "all earlier fires": summed_up("forecast"),
            "earlier neighbours": forecast("nearby"),
            "earlier neighbours, with their pixels beside the fire": forecast("nearby", gap=False),
            "earlier fires of other regions": forecast("remote"),
        },
    }


def _adaptation(table: pd.DataFrame) -> Groups:
    groups = {}
    for training, others in (("local", ""), ("pooled", "other regions and ")):
        for blocks, own in same_fires(table[table["training"] == training], "blocks").groupby("blocks"):
            groups[others + count(blocks, "local block")] = own
    return groups


def _rows(group: str, scores: pd.DataFrame, descriptors: Sequence[str]) -> Iterator[ScoreRow]:
    fires = scores["fire"].unique()
    ends = scores.set_index(["fire", "descriptor"]).reindex(columns=["auc", "low", "high"]).astype(float)
    ends = ends.reindex(pd.MultiIndex.from_product([fires, descriptors]))
    values = ends.to_numpy().reshape(len(fires), len(descriptors), 3)
    for fire, own in zip(fires, values.tolist(), strict=True):
        yield ScoreRow(group, fire, own)
    aucs = pd.DataFrame(values[:, :, 0])
    complete = aucs[aucs.dropna(axis=1, how="all").notna().all(axis=1)]
    if len(complete) > 1:
        means = [(own.mean(), *np.clip(interval(own) or [math.nan] * 2, 0, 1)) for _, own in complete.items()]
        yield ScoreRow(group, f"Mean of {len(complete):,} fires", means, is_mean=True)
