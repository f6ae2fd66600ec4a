"""A backtest's result in words, for the page, the command line and each area map."""

import numpy as np
import pandas as pd


def verdict(table: pd.DataFrame) -> str:
    """Say in a few sentences how the maps of a `backtest` table did."""
    if table.empty:
        return "Untested on later fires: no fire here could be scored by a map of its region's earlier fires."
    sentences = []
    for scope, own in table.groupby("scope", sort=False):
        share = np.average(own["top20"], weights=own["burned_ha"])
        if scope != "overall":
            sentences.append(f"Outside the training fires' areas the figure is {share:.0%}.")
            continue
        years = "–".join(map(str, sorted({own["year"].min(), own["year"].max()})))
        span = f"; {own['top20'].min():.0%} to {own['top20'].max():.0%} by year and region" * (len(own) > 1)
        sentences.append(
            f"On later fires ({own['fires'].sum()} in {years}), maps trained on the region's earlier fires "
            f"had {share:.0%} of the burned area in their top 20% of burnable land (chance is 20%{span})."
        )
    few = table.loc[table["scope"] == "overall", "fires"].sum() < 10
    return " ".join(sentences + ["With so few fires, a smooth map can do well or badly by luck."] * bool(few))
