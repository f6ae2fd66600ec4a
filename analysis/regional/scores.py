"""Score maps on later fires. A fire's AUC is the chance that one of its pixels outranks a pixel of land."""

import numpy as np
import pandas as pd
import scipy

LEVEL = 0.95
MAP = "map"


def percentiles(land: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the share of the land that each score outranks, with ties counting half."""
    land = np.sort(land)
    return (land.searchsorted(scores, "left") + land.searchsorted(scores, "right")) / (2 * len(land))


def borrowed(
    known: np.ndarray, values: np.ndarray, asked: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Give each `asked` score the value of a row whose `known` score is next to it, at random among ties."""
    order = np.argsort(known, kind="stable")
    first, last = (known[order].searchsorted(asked, side) for side in ("left", "right"))
    untied = first == last
    chosen = rng.integers(first - untied, last + untied)
    return values[order[np.clip(chosen, 0, len(order) - 1)]]


def mean_interval(values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Return a weighted mean over fires, and its interval from leaving out one fire at a time.

    The degrees of freedom are those of the effective number of fires, which a few large ones make small.
    """
    count, total = len(values), weights.sum()
    mean = float(values @ weights / total)
    if count < 2:
        return mean, np.nan, np.nan
    others = (mean * total - values * weights) / (total - weights)
    error = np.sqrt((count - 1) * others.var())
    reach = float(scipy.special.stdtrit(max(1, total**2 / (weights @ weights) - 1), (1 + LEVEL) / 2) * error)
    return mean, mean - reach, mean + reach


def summary(fires: pd.DataFrame) -> pd.DataFrame:
    """Sum up a table of `id`, `model`, `burned_ha`, `auc` and `top20`, with one row per fire and model.

    Returns
    -------
    pandas.DataFrame
        By model: `fire_auc` and area `auc`, and the map's `_lead` in each on the same fires, all with `_low`
        and `_high` ends; `fires`, and `top20`, the share of the burned area in the top fifth of the land.
    """
    of_map, rows = fires[fires["model"] == MAP].set_index("id")["auc"], []
    for model, own in fires.groupby("model", sort=False):
        aucs, hectares = own["auc"].to_numpy(float), own["burned_ha"].to_numpy(float)
        row = {"model": model, "fires": len(own), "top20": np.average(own["top20"], weights=hectares)}
        for name, weights in (("fire_auc", np.ones(len(own))), ("auc", hectares)):
            found = {name: np.clip(mean_interval(aucs, weights), 0, 1)}
            if model != MAP:
                found[f"{name}_lead"] = np.clip(
                    mean_interval(of_map[own["id"]].to_numpy() - aucs, weights), -1, 1
                )
            for label, (mean, low, high) in found.items():
                row |= {label: mean, f"{label}_low": low, f"{label}_high": high}
        rows.append(row)
    figures = ("fire_auc", "auc", "fire_auc_lead", "auc_lead")
    columns = [f"{name}{end}" for name in figures for end in ("", "_low", "_high")]
    return pd.DataFrame(rows, columns=["model", "fires", *columns, "top20"])
