"""The ways in which several experiments' tables become charts and tables of the page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from embercube.reporting.charts import Chart
from embercube.reporting.results import StudyResults

MOST_FIRES = 12
"""With more, a figure shows the spread over fires instead of a row for each."""
MOST_IN_MATRIX = 24
MOST_IN_CLOUD = 300
SCOPES = {"within": "Within the fire", "held_out": "Held out"}
OVER_FIRES = " Markers are means over fires, and bars span the fires."


def per_fire(data: pd.DataFrame, bars: str, **options: Any) -> tuple[Chart, str]:
    """Chart `fire, descriptor, value` a fire to a row or, if there are many, a descriptor to a row.

    Returns
    -------
    chart, text
        The text explains the bars: `bars`, unless the fires were gathered.
    """
    data = data.dropna(subset="value")
    if data["fire"].nunique() <= MOST_FIRES:
        return Chart("dots", data.assign(row=data["fire"]), **options), f" {bars}"

    def spread(values: pd.Series) -> list[float]:
        return np.quantile(values, np.linspace(0, 1, min(len(values), MOST_IN_CLOUD))).tolist()

    groups = data.groupby([key for key in ("panel", "descriptor") if key in data], sort=False)
    rows = groups["value"].agg(value="mean", low="min", high="max", cloud=spread)
    if "other" in data:
        rows["other"] = groups["other"].mean()
    rows = rows.reset_index()
    text = f" Markers are means over up to {data['fire'].nunique():,} fires, and ticks show how they spread."
    return Chart("dots", rows.assign(row=rows["descriptor"]), **options), text


def matrix(data: pd.DataFrame, **options: Any) -> tuple[Chart, str]:
    """Chart `descriptor, row, column, value`. Of many fires, show some that share many pairs."""
    ends, fires = pd.factorize(data[["column", "row"]].to_numpy().ravel())
    ends, shown = ends.reshape(-1, 2), np.zeros(len(fires), bool)
    pairs = np.bincount(ends.ravel())
    for _ in range(min(MOST_IN_MATRIX, len(fires))):
        links = np.bincount(ends[shown[ends].any(axis=1)].ravel(), minlength=len(fires))
        shown[np.lexsort((pairs, links, ~shown))[-1]] = True
    data = data[shown[ends].all(axis=1)]
    text = f" Shown are {shown.sum()} of {len(fires):,} fires, chosen to share many pairs." * (
        not shown.all()
    )
    return Chart("matrix", data.assign(panel=data["descriptor"]), **options), text


def stack(panels: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Join tables, each as a panel."""
    parts = [rows.assign(panel=name) for name, rows in panels.items()]
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)


def wide(found: StudyResults, data: pd.DataFrame, keys: Mapping[str, str] | Sequence[str]) -> pd.DataFrame:
    """Give each descriptor's `value` a column. `keys` are the rows' columns, or map them to headings."""
    names = dict(keys) if isinstance(keys, Mapping) else {key: key for key in keys}
    groups = data.groupby(list(names), sort=False)
    values = data.set_index([*names, "descriptor"])["value"].unstack().reindex(groups.size().index)
    values = values[[name for name in found.descriptors if name in values]]
    if "fires" in data:
        fewest, most = groups["fires"].min(), groups["fires"].max()
        counts = most.astype(str).where(fewest == most, fewest.astype(str) + " to " + most.astype(str))
        values.insert(len(values.columns), "fires", counts, allow_duplicates=True)
    return values.rename_axis(list(names.values())).reset_index(allow_duplicates=True)
