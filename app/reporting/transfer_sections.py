"""The sections on what carries over to other places and later years."""

from collections.abc import Sequence

import pandas as pd

from embercube.maps.verdict import verdict
from embercube.reporting.charts import Chart, Section
from embercube.reporting.layouts import OVER_FIRES, SCOPES, matrix, per_fire, stack, wide
from embercube.reporting.results import StudyResults, count, over_fires, same_fires

SAME_FIRES = (
    " Each curve is a mean over the same fires at every point; steps that few fires reach are left out."
)


def _curve(table: pd.DataFrame, x: str) -> pd.DataFrame:
    data = over_fires(same_fires(table, x), [x, "descriptor"]).sort_values(x, kind="stable")
    return data.rename(columns={x: "x"}).drop(columns=["low", "high"])


def _curves(panels: dict[str, pd.DataFrame], x_labels: Sequence[str], label: str = "ROC AUC") -> Chart:
    """Chart curves on logarithmic axes, each panel titled with its number of fires."""
    titled, labels = {}, {}
    for (title, curve), x_label in zip(panels.items(), x_labels, strict=False):
        fewest, most = (curve["fires"].min(), curve["fires"].max()) if len(curve) else (0, 0)
        title += f" ({f'{fewest:,} to ' * int(fewest < most)}{count(most, 'fire')})"
        titled[title], labels[title] = curve, x_label
    return Chart("curves", stack(titled), label, x_labels=labels, log_x=tuple(titled))


def transfer(found: StudyResults) -> Section:
    table = found.rows("transfer").rename(columns={"auc": "value"})
    pairs = table[table["kind"] == "pair"].rename(columns={"source": "row", "fire": "column"})
    chart, shown = matrix(pairs, x_labels={"row": "Trained on", "column": "Scored on"})
    text = "A probe trained on one whole fire scores another. Below 0.5, it ranks the land backwards."
    keys = {"source": "trained on", "fire": "scored on"}
    tables = {
        "Several fires together": wide(found, table[table["kind"] != "pair"], keys),
        "Pairs": wide(found, table[table["kind"] == "pair"], keys),
    }
    return Section("transfer", "Transfer matrix", text + shown, chart, tables, ("transfer",))


def sources(found: StudyResults) -> Section:
    curve = _curve(found.rows("transfer_sources"), "sources")
    panels = {"By number of source fires": curve}
    tables = {"By source fires": wide(found, curve, {"x": "source fires"})}
    if found.has("transfer_regularisation"):
        panels["By regularisation"] = curve = _curve(found.rows("transfer_regularisation"), "c")
        tables["By regularisation"] = wide(found, curve, {"x": "C"})
        tables["C chosen on the sources"] = found.rows("transfer_regularisation", chosen=True).drop(
            columns="chosen"
        )
    chart = _curves(panels, ("Source fires", "C (smaller is stronger)"), "Held-out ROC AUC")
    text = "Whether more training fires, or a more cautious probe, help in another region." + SAME_FIRES
    files = ("transfer_sources", "transfer_regularisation")
    return Section("sources", "Source fires and regularisation", text, chart, tables, files)


def decay(found: StudyResults) -> Section:
    bins = found.rows("decay_bins")
    data = bins.assign(x=(bins["from"] + bins["to"]) / 2, value=bins["auc"])
    axes = {
        "distance_km": ("By distance", "Kilometres apart"),
        "dissimilarity": ("By landscape", "Dissimilarity (standard deviations)"),
        "years_apart": ("By time", "Years apart"),
    }
    data = stack({title: data[data["against"] == column] for column, (title, _) in axes.items()})
    chart = Chart("curves", data, x_labels=dict(axes.values()))
    text = (
        "Pairs of fires, grouped by how far apart they are; each point is in the middle of its group. "
        "Bars are 95 % intervals that resample fires."
    )
    tables = {"Slopes of AUC": found.rows("decay"), "Groups": bins}
    return Section("decay", "Decay", text, chart, tables, ("decay", "decay_bins", "decay_pairs"))


def adaptation(found: StudyResults) -> Section:
    titles = {"local": "Local blocks alone", "pooled": "With other regions"}
    panels = {
        title: _curve(found.rows("adaptation", training=kind), "blocks") for kind, title in titles.items()
    }
    if found.has("forecast_adaptation"):
        panels["With earlier neighbours"] = _curve(found.rows("forecast_adaptation"), "blocks")
    data, chart = stack(panels), _curves(panels, ["Local blocks"] * len(panels))
    text = (
        "Some of the new fire's blocks join the training rows, and its other blocks are scored." + SAME_FIRES
    )
    tables = {"Mean AUC": wide(found, data, {"panel": "training", "x": "local blocks"})}
    return Section(
        "adaptation", "Adaptation curves", text, chart, tables, ("adaptation", "forecast_adaptation")
    )


def cosines(found: StudyResults) -> Section:
    data = found.rows("cosines").rename(columns={"other": "row", "fire": "column", "cosine": "value"})
    chart, shown = matrix(data, label="Cosine", line=0, x_labels={"row": "Fire", "column": "Fire"})
    text = "Between two fires' probe weights, 1 is the same rule, 0 an unrelated one and -1 its opposite."
    tables = {"Cosines": wide(found, data, {"column": "fire", "row": "other fire"})}
    return Section("cosines", "Weight cosines", text + shown, chart, tables, ("cosines",))


def weights(found: StudyResults) -> Section:
    table = found.rows("weights")
    parts = {"full weights": "auc", "shared part": "shared_auc", "remainder": "remainder_auc"}
    norms = {"shared part": "shared_norm", "remainder": "remainder_norm"}
    panels = {
        title: pd.concat(
            [over_fires(table, ["descriptor"], column).assign(row=row) for row, column in own.items()]
        )
        for title, own in (("Score", parts), ("Size", norms))
    }
    data = stack(panels)
    chart = Chart("dots", data, x_labels={"Size": "Share of the weights' norm"}, own_scales=True)
    text = (
        "Each fire's weights are split into the part along the direction learned in other regions, and the "
        "fire's own remainder."
    )
    tables = {"Means": wide(found, data, {"panel": "measure", "row": "part"})}
    return Section("weights", "Shared and local weights", text + OVER_FIRES, chart, tables, ("weights",))


def rank(found: StudyResults) -> Section:
    panels = {title: _curve(found.rows("rank", scope=scope), "components") for scope, title in SCOPES.items()}
    data, chart = stack(panels), _curves(panels, ["Principal components"] * len(panels))
    text = "The probe on the first principal components, which are fitted on training rows." + SAME_FIRES
    tables = {"Mean AUC": wide(found, data, {"panel": "scored", "x": "components"})}
    return Section("rank", "Rank curves", text, chart, tables, ("rank",))


def forecast(found: StudyResults) -> Section:
    titles = {"nearby": "Earlier, nearby", "remote": "Earlier, remote", "pooled": "Earlier, pooled"}
    titles["reverse"] = "Later (no forecast)"
    data = stack({title: found.rows("forecast", training=kind, gap=True) for kind, title in titles.items()})
    data = data.rename(columns={"auc": "value", "within_auc": "other"})
    chart, more = per_fire(data, "", keys=("other years", "within the fire"))
    text = (
        "Each panel is a choice of training fires. Training pixels near the target's study area are dropped; "
        "the table also gives the scores with them (gap: no)."
    )
    table = found.rows("forecast").drop(columns=["converged", "train_rows"])
    return Section("forecast", "Forecast", text + more, chart, {"By fire": table}, ("forecast",))


BACKTEST_STYLES = {"map": ("#d55e00", "o"), "forest": ("#009e73", "s"), "history": ("#0072b2", "^")}


def backtest(found: StudyResults) -> Section:
    table, keys = found.rows("backtest"), ["year", "region", "model", "scope"]
    points = found.rows("backtest_curve").merge(table[[*keys, "burned_ha"]], on=keys)
    points = points.assign(
        panel=points["scope"].str.capitalize(), hit=points["burned_share"] * points["burned_ha"]
    )
    points = points.assign(x=points["land_share"], descriptor=points["model"])
    groups = points.groupby(["panel", "descriptor", "x"], sort=False)
    data = groups["burned_share"].agg(low="min", high="max")
    data = data.assign(value=groups["hit"].sum() / groups["burned_ha"].sum()).reset_index()
    labels = dict.fromkeys(data["panel"], "Share of burnable land, highest scores first")
    chart = Chart(
        "curves", data, "Share of the burned area", None, labels, diagonal=True, styles=BACKTEST_STYLES
    )
    text = " These prediction-rate curves are weighted by burned area, and bands span the years and regions."
    summary, reliability = found.rows("backtest_summary"), found.rows("backtest_reliability")
    tables = {"All years": summary, "By year and region": table, "Reliability": reliability}
    kinds = ("", "_summary", "_fires", "_curve", "_reliability", "_skipped")
    files = tuple(f"backtest{kind}" for kind in kinds)
    return Section("backtest", "Backtest", verdict(summary, table) + text, chart, tables, files)


def paper(found: StudyResults) -> Section:
    table = found.rows("paper")
    data = table[table["descriptor"].isin(found.descriptors)].dropna(subset="ours")
    data = data.assign(
        row=data["result"], value=data["ours"], other=(data["paper_low"] + data["paper_high"]) / 2
    )
    data = data.rename(columns={"paper_low": "low", "paper_high": "high"})
    chart = Chart("dots", data, "Value", None, keys=("this study", "the paper"))
    text = (
        "Beside the figures of Stark, Sopasakis and Hall (arXiv:2609.34602). Their code and pixels were not "
        "available and their control area is not known, so expect likeness, not equality. Bars are the "
        "paper's range over fires."
    )
    return Section("paper", "Beside the paper", text, chart, {"Figures": table}, ("paper",))
