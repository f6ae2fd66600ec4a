"""Fill the templates, which escape every value."""

from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd

MOST_ROWS = 300
HEADINGS = {"auc": "AUC", "p_value": "p", "c": "C"}


def headline_scores(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the summary's scores and notes, without the columns that are empty."""
    more = ("neighbour_auc", "forecast_auc", "placebo_real_auc", "placebo_auc", "p_value", "notes")
    filled = [name for name in more if name in summary and summary[name].dropna().ne("").any()]
    return summary[["fire", "descriptor", "within_auc", "held_out_auc", *filled]]


def cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        size = abs(float(value))
        return format(value, ",.0f" if size >= 1000 else ".1e" if 0 < size < 5e-4 else ".3f")
    return str(value)


def grid(table: pd.DataFrame, keep: Any = (), most: int = MOST_ROWS) -> dict[str, Any]:
    """Return a table's headings and first rows as text. Headings in `keep` are the user's, and stay as is."""
    headings, columns = [], []
    for name, values in table.head(most).items():
        words = str(name).replace("held_out", "held-out").split("_")
        plain = HEADINGS.get(str(name)) or " ".join(HEADINGS.get(word, word) for word in words)
        numeric = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
        if numeric and (values.dropna().abs().max() > 1) and (values.dropna() % 1 == 0).all():
            values = values.astype("Int64")
        headings.append((name if name in keep else plain, numeric))
        columns.append([str(value) for value in values] if name == "year" else list(map(cell, values)))
    return {"headings": headings, "rows": list(zip(*columns, strict=True)), "total": len(table)}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("embercube.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"grid": grid, "cell": cell, "percent": "{:.0%}".format}
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)
