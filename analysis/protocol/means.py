"""Means of result tables."""

from collections.abc import Mapping, Sequence

import pandas as pd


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
