"""How the descriptors stand against their placebo and against the reference."""

import pandas as pd

from embercube.reporting.results import StudyResults

PATCHES_CAVEAT = (
    " Without cubes the made-up scars are patches of the sample, and that test can pass too often where "
    "the rows are clustered. Build the cubes to confirm a pass."
)


def has_patches(found: StudyResults) -> bool:
    return found.has("placebo") and len(found.rows("placebo", method="patches")) > 0


def margins(found: StudyResults) -> pd.Series:
    """Return by descriptor the mean over fires of the real scar's AUC less that of the made-up ones."""
    if not found.has("placebo"):
        return pd.Series(dtype=float)
    table = found.rows("placebo")
    return (table["auc"] - table["placebo_auc"]).groupby(table["descriptor"]).mean().dropna()


def ranked(found: StudyResults) -> list[str]:
    """Return the descriptors by their margin over the placebo or, without that test, by their local AUC."""
    scores = margins(found)
    if scores.empty and found.has("summary"):
        table = found.rows("summary")
        scores = table["within_auc"].fillna(table["neighbour_auc"]).groupby(table["descriptor"]).mean()
    return scores.reindex(found.descriptors).sort_values(ascending=False, kind="stable").index.tolist()


def gains(found: StudyResults) -> pd.DataFrame:
    """Return each descriptor's difference from the reference by fire and scope, with its interval."""
    columns = ["fire", "descriptor", "scope", "difference", "low", "high"]
    if not found.has("bootstrap_differences"):
        return pd.DataFrame(columns=columns)
    turned = found.rows("bootstrap_differences", descriptor=found.reference)
    turned = turned.assign(
        descriptor=turned["reference"],
        difference=-turned["difference"],
        low=-turned["high"],
        high=-turned["low"],
    )
    return pd.concat([found.rows("bootstrap_differences", reference=found.reference), turned])[columns]
