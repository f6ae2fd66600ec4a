"""Means of result tables."""

from collections.abc import Mapping, Sequence

import pandas as pd


def mean_by(table: pd.DataFrame, keys: Sequence[str], column: str = "auc") -> pd.Series:
    """Average a column by group. One missing value makes the mean missing: no fold drops out unseen."""
    groups = table[column].astype(float).groupby([table[key] for key in keys], sort=False)
    return groups.mean().where(groups.count() == groups.size())


def rows_where(table: pd.DataFrame, **where: object) -> pd.DataFrame:
    """Return the rows of a table that have these values, with its `target` column called `fire`."""
    table = table.rename(columns={"target": "fire"})
    for column, value in where.items():
        table = table[table[column] == value]
    return table


def fire_means(tables: Mapping[str, pd.DataFrame], name: str, column: str, **where: object) -> pd.Series:
    """Average a column by fire and descriptor, over the rows with these values. Empty without the table."""
    keys = ["fire", "descriptor"]
    if not len(tables.get(name, ())):
        return pd.Series([], pd.MultiIndex([[], []], [[], []], names=keys), float)
    return mean_by(rows_where(tables[name], **where), keys, column)
