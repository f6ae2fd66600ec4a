"""How well a map's scores foretold where it burned. `land` is all burnable land, burned or not.

Each burned pixel has a `weight`: the area that it stands for.
"""

import numpy as np
import pandas as pd
import scipy


def _weight_below(
    scores: np.ndarray, weight: np.ndarray, cuts: np.ndarray, inclusive: bool = False
) -> np.ndarray:
    order = np.argsort(scores)
    totals = np.append(0, weight[order].cumsum())
    return totals[scores[order].searchsorted(cuts, "right" if inclusive else "left")]


def prediction_rate(
    land: np.ndarray, burned: np.ndarray, weight: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Return the share of the burned area in each top share of the land. Tied scores count in proportion."""
    cuts = np.unique(land)[::-1]
    land_above = 1 - np.sort(land).searchsorted(cuts) / len(land)
    burned_above = 1 - _weight_below(burned, weight, cuts) / weight.sum()
    burned_above[-1] = 1
    return np.interp(shares, np.append(0, land_above), np.append(0, burned_above))


def boyce(land: np.ndarray, burned: np.ndarray, weight: np.ndarray) -> float:
    """Return the continuous Boyce index, or NaN if the scores give too few ratios.

    It is the rank correlation of score with the ratio of burned share to land share, in a window of a tenth
    of the range at 100 positions. Of successive equal ratios, only the last counts.
    """
    low, high = float(min(land.min(), burned.min())), float(max(land.max(), burned.max()))
    width = (high - low) / 10
    starts, ends = np.linspace(low, high - width, 100), np.linspace(low + width, high, 100)
    expected, observed = (
        (_weight_below(scores, own, ends, inclusive=True) - _weight_below(scores, own, starts)) / own.sum()
        for scores, own in ((land, np.ones(len(land))), (burned, weight))
    )
    ratios = observed[expected > 0] / expected[expected > 0]
    ratios = ratios[np.append(np.abs(np.diff(ratios)) > 1e-12, True)]
    if len(ratios) < 3:
        return float("nan")
    return float(np.corrcoef(pd.Series(ratios).rank(), np.arange(len(ratios)))[0, 1])


def reliability(
    land: np.ndarray, burned: np.ndarray, weight: np.ndarray, rate: float, bins: int = 10
) -> pd.DataFrame:
    """Compare the expected and the observed burned share of each tenth of the land, lowest scores first.

    A score is relative, so its log-odds are first shifted until they add up to `rate`, the share that burned.
    """
    land = land.astype(float)
    low, high = -land.max() - 40, -land.min() + 40
    for _ in range(40):
        shift = (low + high) / 2
        low, high = (shift, high) if scipy.special.expit(land + shift).mean() < rate else (low, shift)
    edges = np.quantile(land, np.arange(1, bins) / bins)
    place = edges.searchsorted(land)
    counts = np.bincount(place, minlength=bins)
    used = np.flatnonzero(counts)
    observed = np.bincount(edges.searchsorted(burned), weight, bins) * rate * len(land) / weight.sum()
    sums = {
        "mean_score": np.bincount(place, land),
        "expected": np.bincount(place, scipy.special.expit(land + shift)),
    }
    means = {name: total[used] / counts[used] for name, total in (sums | {"observed": observed}).items()}
    return pd.DataFrame({"bin": used + 1, "land_share": counts[used] / len(land), **means})
