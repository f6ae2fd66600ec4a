"""A backtest's result in words, for the page, the command line and each area map."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

BASELINES = {"forest": "the usual random forest", "history": "fire density alone"}
UNTESTED = "Untested on later fires: no fire here could be scored by a map of earlier fires."
FEW_FIRES = 10


def _interval(row: Mapping[str, Any], name: str, sign: str = "") -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return "one fire" if pd.isna(low) else f"{low:{sign}.2f} to {high:{sign}.2f}"


def _lead(row: Mapping[str, Any]) -> str:
    return f"{row['fire_auc_lead']:+.3f} ({_interval(row, 'fire_auc_lead', '+')})"


def _headline(rows: Mapping[str, Mapping[str, Any]]) -> str:
    behind = [label for model, label in BASELINES.items() if rows[model]["fire_auc_lead"] <= 0]
    unclear = [label for model, label in BASELINES.items() if not rows[model]["fire_auc_lead_low"] > 0]
    if behind:
        return f"The map did not beat {' or '.join(behind)} on later fires."
    if unclear:
        return f"The map did not clearly beat {' or '.join(unclear)} on later fires."
    return f"The map beat {' and '.join(BASELINES.values())} on later fires."


def verdict(summary: pd.DataFrame, years: pd.DataFrame) -> str:
    """Say how maps did, given the tables `backtest_summary` and `backtest`. A failure comes first."""
    if summary.empty:
        return UNTESTED
    rows = {row["model"]: row for row in summary.to_dict("records")}
    own, forest, history = rows["map"], rows["forest"], rows["history"]
    span = "–".join(map(str, sorted({years["year"].min(), years["year"].max()})))
    sentences = [
        _headline(rows),
        f"On the {own['fires']} fire{'s' * (own['fires'] > 1)} of {span}, maps made from earlier years had a "
        f"fire AUC of {own['fire_auc']:.3f} (95% interval {_interval(own, 'fire_auc')}; chance is 0.5), "
        f"the forest {forest['fire_auc']:.3f} and fire density {history['fire_auc']:.3f}: leads of "
        f"{_lead(forest)} and {_lead(history)}.",
        f"By burned area, the AUCs were {own['auc']:.3f}, {forest['auc']:.3f} and {history['auc']:.3f}, and "
        f"{own['top20']:.0%} of it lay in the maps' top 20% of burnable land.",
    ]
    if static := rows.get("static"):
        sentences.append(
            f"The yearly descriptors added {_lead(static)} to the fire AUC, on the {static['fires']} later "
            "fires that have them."
        )
    if own["fires"] < FEW_FIRES:
        sentences.append("With so few fires, a smooth map can do well or badly by luck.")
    return " ".join(sentences)
